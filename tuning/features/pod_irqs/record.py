"""The detours on a node. They are in /run, and end with the boot, like the IRQs' numbers."""

import json

from tuning.features.pod_irqs.detours import Detours
from tuning.host import irqs, store
from tuning.host.machine import Machine
from tuning.model import codec, layout
from tuning.model.idset import IdSet, parse_list
from tuning.model.kernel import DEFAULT_AFFINITY


def load(machine: Machine) -> Detours:
    return store.load(machine, layout.POD_IRQS, Detours) or Detours()


def save(machine: Machine, detours: Detours) -> None:
    machine.write(layout.POD_IRQS, json.dumps(codec.encode(detours)))


def read_lists(machine: Machine) -> dict[str, IdSet]:
    return {DEFAULT_AFFINITY: irqs.read_default(machine), **irqs.read_lists(machine)}


def online(machine: Machine) -> IdSet:
    return parse_list(machine.line("/sys/devices/system/cpu/online"))
