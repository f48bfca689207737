# yaml-language-server: $schema=schema.json
# One NUMA node kept free of host work and ordinary pods. The machine needs at least two.
version: 1
extends: minimal.yaml # maps merge, lists replace, null removes

reserved:
  memory: 1Gi
  confine: true # host work may not borrow shared CPUs

isolated:
  numaNodeCount: 1 # from the far end; or name them with `numaNodes: [1]`
  # near: eth0 # take this device's NUMA node instead; also a PCI address, or gpu
  # memory: exclusive # keep everything else off that node's memory too

qos:
  namespaces:
    dedicated: [trading] # its pods get isolated cores with `nodetune.io/class: dedicated`
