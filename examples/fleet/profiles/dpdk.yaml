# Packet forwarding, beside the NIC that vfio-pci holds.
version: 1
reserved: {cpus: 2, memory: 2Gi}
isolated: {cpus: 6, near: "0000:af:00.0"}
kernel:
  hugePages: [{size: 2Mi, count: 2048, numaNodes: isolated}]
qos:
  namespaces: {dedicated: [dataplane]}
