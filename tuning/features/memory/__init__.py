"""Memory by class: protection from reclaim, and a throttle below the limit. cgroup v2 only."""
