"""The NUMA nodes of the devices that kubelet has given to each pod."""

from __future__ import annotations

import json

from tuning.host.machine import Machine
from tuning.model.idset import EMPTY, IdSet

CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"  # whatever its root


class PodDevices:
    """Kubelet writes its checkpoint as it admits a pod, before it makes the pod's cgroup."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._stamp: object = ()
        self._nodes: dict[str, IdSet] = {}

    def read(self) -> dict[str, IdSet]:
        """By UID. They are only a preference, so a checkpoint that cannot be read says nothing."""
        stamp = self._machine.stamp(CHECKPOINT)
        if stamp != self._stamp:
            self._stamp = stamp
            try:
                self._nodes = _nodes(self._machine.value(CHECKPOINT))
            except (ValueError, LookupError, TypeError, AttributeError):
                self._nodes = {}
        return self._nodes


def _nodes(text: str) -> dict[str, IdSet]:
    found: dict[str, IdSet] = {}
    for entry in json.loads(text)["Data"]["PodDeviceEntries"]:
        # A device that is on no NUMA node is filed under -1.
        if nodes := {node for node in map(int, entry["DeviceIDs"].keys()) if node >= 0}:
            found[entry["PodUID"]] = found.get(entry["PodUID"], EMPTY) | nodes
    return found
