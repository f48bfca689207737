# yaml-language-server: $schema=schema.json
# An isolated NUMA node that IRQs, kernel workers and the timer tick stay off as well.
# The kernel's arguments take a reboot: `apply` says so, or reboots with `--allow drain,reboot`.
version: 1
extends: numa-isolated.yaml

kernel:
  lowLatency: true # docs/guides/low-latency.md lists what this stands for
  hugePages:
    - {size: 2Mi, count: 512, numaNodes: isolated} # on each isolated NUMA node
  # power:
  #   isolated: {maxIdleLatency: 0us} # poll instead of sleeping, at full power
  # boot: false # only what needs no reboot
