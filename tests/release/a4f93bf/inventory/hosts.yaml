# An example fleet. Its hosts do not exist, and their snapshots are constructed:
# try `nodetune plan --offline`, then put your own hosts here and run `nodetune snapshot`.
version: 1

defaults: {user: ops, sudo: true}

groups:
  workers:
    profile: ../profiles/colocation.yaml
    hosts:
      - worker-[01:02].example.com

  latency:
    profile: ../profiles/numa-isolated.yaml
    hosts:
      - trading-1.example.com

  databases:
    profile: ../profiles/kubelet-static.yaml
    hosts:
      - db-1.example.com

  edge:
    profile: ../profiles/minimal.yaml
    hosts:
      - {name: edge-1, address: 192.0.2.10, port: 2222}
