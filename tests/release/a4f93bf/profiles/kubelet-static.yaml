# yaml-language-server: $schema=schema.json
# Kubelet pins Guaranteed pods itself. nodetune reserves the CPUs, works out
# reservedMemory, and clears kubelet's state files when a change needs it.
version: 1

reserved:
  cpus: 4
  memory: 1Gi
  placement: spread # evenly over the NUMA nodes

kubelet:
  cpuManagerPolicy: static
  cpuManagerPolicyOptions:
    full-pcpus-only: true # admit only pods that take whole cores
  memoryManagerPolicy: Static
  topologyManagerPolicy: single-numa-node
