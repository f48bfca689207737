"""From what a node was seen to do, to what would help. Pure."""
