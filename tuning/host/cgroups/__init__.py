"""The cgroup tree, and the reconciler of pods' cgroups."""
