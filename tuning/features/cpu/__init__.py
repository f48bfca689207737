"""The allocation, and the cpusets of host work and of the pools."""
