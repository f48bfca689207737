# These hosts do not exist, and their snapshots are constructed.
version: 1
defaults:
  user: ops
  overrides: {agent: {period: 2s}}
groups:
  colocation:
    profile: ../profiles/colocation.yaml
    hosts:
      - prod-colo-[1:4]
      - name: prod-colo-3 # also runs the log shipper
        overrides: {reserved: {cpus: 6}}
  dpdk:
    profile: ../profiles/dpdk.yaml
    hosts: ["prod-dpdk-[1:3]"]
  gpu:
    profile: ../profiles/gpu.yaml
    hosts: ["prod-gpu-[1:2]"]
