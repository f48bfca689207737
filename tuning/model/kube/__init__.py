"""Pods, the Node and kubelet's configuration, as frozen values."""
