# Every section that goes with the agent's own pinning.
version: 1
reserved: {cpus: 1, memory: 1Gi, placement: spread, confine: true}
isolated: {cpus: 3}
pools:
  shared: {cpus: rest}
  ingress: {cpus: 1}
  reclaimed: {cpus: 10%}
blkio:
  - path: /var/lib/containerd
    control: iocost
    weights: {system: 500, shared: 300, dedicated: 400, reclaimed: 10}
    limits:
      reclaimed: {writeBps: 100Mi, readIops: 2000}
    latency: {read: 5ms, write: 10ms, readPercentile: 90%}
    model:
      {readBps: 2Gi, readSeqIops: 90000, readRandIops: 80000,
       writeBps: 1Gi, writeSeqIops: 70000, writeRandIops: 60000}
podIo: {namespaces: [trading], leastBps: 1Mi, leastIops: 20}
qos:
  bestEffort: reclaimed
  topologyPolicy: restricted
  namespaces: {dedicated: [trading], ingress: "*"}
  rules:
    - {class: shared, pool: ingress, labels: {app: gateway}}
  traits:
    - {name: numaBinding, annotation: example.com/numa, jsonKey: bind}
  resourceNames: {example.com/cores: cpu}
colocation:
  batch: {cpuThreshold: 75%, memoryThreshold: 62.5%, memoryPolicy: request, maxCpu: 50%, window: 1m}
  suppression: {threshold: 70%, policy: quota, minimum: 5%}
  eviction: {memoryThreshold: 80%, until: 75%}
kubelet:
  cpuManagerPolicy: none
  topologyManagerPolicy: best-effort
  topologyManagerScope: pod
  evictionMemory: 200Mi
  healthTimeout: 90s
kernel:
  lowLatency: true
  transparentHugePages: madvise
  hugePages:
    - {size: 2Mi, count: 64, numaNodes: isolated}
  power:
    reserved: {governor: performance}
    isolated: {maxIdleLatency: 0us}
  sysctls: {vm.stat_interval: 20}
  boot: {arguments: [audit=0]}
agent: {period: 10s, metrics: "127.0.0.1:9900"}
