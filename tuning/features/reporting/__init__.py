"""What the agent tells the cluster and Prometheus."""
