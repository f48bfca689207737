# yaml-language-server: $schema=schema.json
# Services and batch work on one node, each on its own cores.
version: 1

reserved: # the OS, kubelet and the runtime
  cpus: 5% # of the online CPUs, so one profile suits machines of any size
  memory: 1Gi

pools:
  shared: {cpus: rest} # ordinary pods
  reclaimed: {cpus: 25%} # batch pods; of what reserved leaves

qos:
  bestEffort: reclaimed # pods with no requests count as batch

colocation: # lend batch pods what services leave idle; `nodetune status NODE` shows the sums
  batch: # offer it to the scheduler, as kubernetes.io/batch-cpu and batch-memory
    cpuThreshold: 60% # of the node, less what services and the system use
    memoryThreshold: 65%
  suppression: # batch pods borrow idle shared CPUs, and give them back at once
    threshold: 65%
  # eviction: {memoryThreshold: 70%} # evict batch pods when memory runs short

memory: # needs cgroup v2
  shared: {protect: 100%} # of each pod's request: the kernel reclaims from others first
  reclaimed: {throttle: 80%} # of each pod's limit: past it, a batch pod reclaims from itself

burst: {shared: 100%} # a service may save up one period's CPU quota, for a spike

blkio:
  - path: /var/lib/containerd # the disk that holds this folder
    control: iocost # makes weights count. For a model that fits the disk, see `nodetune calibrate`
    weights: {system: 500, shared: 300, reclaimed: 10}
    limits:
      reclaimed: {writeBps: 100Mi, readIops: 2000} # for all batch pods together
