"""Reaching a host through pyinfra."""
