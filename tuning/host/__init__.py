"""I/O on a node, with no policy."""
