"""Changing hosts in waves, behind gates."""
