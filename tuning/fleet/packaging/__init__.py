"""The node's code as one file."""
