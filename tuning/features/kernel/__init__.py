"""The kernel's knobs, huge pages and boot arguments."""
