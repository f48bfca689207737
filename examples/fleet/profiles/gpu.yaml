# Training, with a pool for the pods that feed the GPUs.
version: 1
reserved: {cpus: 5%, minCpus: 2, maxCpus: 8, memory: 3%}
pools:
  feeders: {cpus: 8, near: gpu}
qos:
  namespaces: {feeders: [training]}
