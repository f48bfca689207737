"""Block I/O weights and limits, by class and by pod."""
