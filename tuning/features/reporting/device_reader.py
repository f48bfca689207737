"""Device plugins' devices, as kubelet has them.

Its checkpoint says who holds each, init containers too, but has no NUMA node for a free one. Its
pod-resources socket has that, for the healthy ones. Only the Node says whether there are others.
"""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Mapping
from typing import Any

from tuning.features.reporting import grpc_call
from tuning.features.reporting.zones import Device
from tuning.host.kubelet.pod_devices import CHECKPOINT
from tuning.host.machine import Machine, describe
from tuning.host.protobuf import integer, parts
from tuning.model.errors import HostError
from tuning.model.quantity import parse_bytes

log = logging.getLogger("nodetune")

SOCKET = "pod-resources/kubelet.sock"
METHOD = "/v1.PodResourcesLister/GetAllocatableResources"
PATIENCE, RETRY_SECONDS = 2, 30
MOST_DEVICES = 10_000  # some plugins list each MiB as one, and reading those would delay placement

_Devices = dict[str, tuple[Device, ...]]


class DeviceReader:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._seen: object = None
        self._devices: _Devices = {}
        self._retry_at, self._error = math.inf, ""

    def read(self, kubelet_root: str, counts: Mapping[str, str]) -> _Devices:
        """`counts` is the Node's. Kubelet is asked only once that or its checkpoint has changed."""
        machine = self._machine
        seen = machine.stamp(CHECKPOINT), counts
        if seen == self._seen and machine.now() < self._retry_at:
            return self._devices
        self._seen, self._devices, self._retry_at, error = seen, {}, math.inf, ""
        try:
            state = json.loads(machine.read(CHECKPOINT) or '{"Data": {}}')["Data"]
            registered = state.get("RegisteredDevices") or {}
            ids = {name: set(registered.get(name) or ()) for name in counts}
            ids = {
                name: each for name, each in ids.items() if len(each) == parse_bytes(counts[name])
            }
            if sum(len(each or ()) for each in registered.values()) > MOST_DEVICES:
                error = f"kubelet has more than the limit of {MOST_DEVICES}"
            elif ids:
                path = str(machine.path(f"{kubelet_root}/{SOCKET}"))
                homes = _homes(grpc_call.call(path, METHOD, b"", PATIENCE))
                self._devices = _devices(ids, homes, _holders(state.get("PodDeviceEntries") or []))
        except (HostError, OSError) as cause:
            error = f"kubelet's {SOCKET} does not answer: {describe(cause)}"
        except (ValueError, LookupError, TypeError, AttributeError):
            error = "kubelet's account of them is malformed"
        if error:
            self._retry_at = machine.now() + RETRY_SECONDS
        if error not in ("", self._error):
            log.warning("the topology report leaves out devices: %s", error)
        self._error = error
        return self._devices


def _homes(answer: bytes) -> dict[str, dict[str, set[int]]]:
    """By resource and device. One that is on several NUMA nodes comes once for each."""
    homes: dict[str, dict[str, set[int]]] = {}
    for entry in parts(answer, 1):
        (name,), ids, topology = parts(entry, 1), parts(entry, 2), b"".join(parts(entry, 3))
        nodes = {integer(node, 1) for node in parts(topology, 1)}
        for id_ in ids:
            homes.setdefault(name.decode(), {}).setdefault(id_.decode(), set()).update(nodes)
    return homes


def _holders(entries: list[dict[str, Any]]) -> dict[tuple[str, str], set[str]]:
    holders: dict[tuple[str, str], set[str]] = {}
    for entry in entries:
        for id_ in (each for of_node in entry["DeviceIDs"].values() for each in of_node):
            holders.setdefault((entry["ResourceName"], id_), set()).add(entry["PodUID"])
    return holders


def _devices(
    ids: dict[str, set[str]],
    homes: dict[str, dict[str, set[int]]],
    holders: dict[tuple[str, str], set[str]],
) -> _Devices:
    """Counts by zone are true only of a resource whose every device is on exactly one."""
    return {
        name: tuple(
            Device(min(nodes), tuple(sorted(holders.get((name, id_), ()))))
            for id_, nodes in sorted(found.items())
        )
        for name, found in homes.items()
        if found.keys() == ids.get(name) and all(len(nodes) == 1 for nodes in found.values())
    }
