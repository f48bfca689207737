# What the tuned node had before everything.yaml.
version: 1
extends: everything.yaml
reserved: {memory: 512Mi}
pools: {ingress: null}
qos: {namespaces: {ingress: null}, rules: null}
colocation: null
kernel: {transparentHugePages: never}
