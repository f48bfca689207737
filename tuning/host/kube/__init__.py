"""The Kubernetes API, with kubelet's credentials."""
