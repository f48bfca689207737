"""Pods' classes, and each pod's CPUs and memory nodes."""
