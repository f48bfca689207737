# What everything.yaml rules out: kubelet's own pinning, and BFQ.
version: 1
extends: kubelet-static.yaml
reserved: {cpus: 2}
blkio:
  - {path: /var/lib/containerd, control: bfq, weights: {system: 400, reclaimed: 20}}
kernel: {irqs: true, boot: {rcuNocbs: true}}
