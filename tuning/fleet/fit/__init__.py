"""Whether a pod would fit a node."""
