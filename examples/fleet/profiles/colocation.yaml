# Services, with batch pods on cores of their own.
version: 1
reserved: {cpus: 5%, minCpus: 2, maxCpus: 8, memory: 3%}
pools:
  reclaimed: {cpus: 20%, numaNodes: [1]}
colocation: {batch: true, suppression: true}
