# These hosts do not exist, and their snapshots are constructed.
version: 1
defaults:
  user: ops
  overrides: {reserved: {memory: 1Gi}}
groups:
  colocation:
    profile: ../profiles/colocation.yaml
    overrides: {pools: {reclaimed: {cpus: 40%}}}
    hosts: ["stage-colo-[1:2]"]
  dpdk:
    profile: ../profiles/dpdk.yaml
    hosts: [stage-dpdk-1]
  gpu:
    profile: ../profiles/gpu.yaml
    hosts: [stage-gpu-1]
