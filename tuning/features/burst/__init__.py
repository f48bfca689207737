"""CPU burst: a container may spend quota that it left unused in earlier periods."""
