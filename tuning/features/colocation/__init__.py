"""Idle capacity for batch pods: offers, suppression, eviction and limits."""
