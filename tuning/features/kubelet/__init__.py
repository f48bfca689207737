"""Kubelet's drop-in, and what a restart with it costs."""
