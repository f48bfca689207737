"""What really ran on the quiet CPUs."""
