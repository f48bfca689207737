"""Finding kubelet, and reading what it runs with."""
