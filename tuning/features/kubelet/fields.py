"""The fields of our kubelet drop-in, and why each is there."""

from typing import Any

from tuning.features.kubelet import rules
from tuning.model.allocation import Allocation
from tuning.model.errors import refusal
from tuning.model.idset import format_list
from tuning.model.intent import RESERVED, Intent
from tuning.model.kube import kubelet_config as config_of
from tuning.model.kube.kubelet_config import cpu_policy
from tuning.model.quantity import MIB, exact_bytes, rough_bytes
from tuning.model.snapshot import Fields, Snapshot

_PINNED = "pinned, so that a rewrite of kubelet's main file cannot break the drop-in"


class DropIn:
    """Works out `fields`, their `reasons`, the `pins` to remember, and `warnings`."""

    def __init__(
        self, intent: Intent, allocation: Allocation, snapshot: Snapshot, pins: Fields
    ) -> None:
        self.fields: Fields = {}
        self.reasons: dict[str, str] = {}
        self.pins: Fields = {}
        self.warnings: list[str] = []
        self._intent, self._allocation, self._snapshot = intent, allocation, snapshot
        self._earlier_pins = pins
        self._base = config_of.configured(snapshot.kubelet, {})
        self._reserve_cpus()
        self._cpu_manager()
        self._reserve_memory()
        self._memory_manager()
        self._topology_manager()

    def _set(self, name: str, value: Any, reason: str) -> None:
        self.fields[name], self.reasons[name] = value, reason

    def _pin(self, key: str, found: Any) -> Any:
        pinned = self.pins[key] = self._earlier_pins.get(key, found)
        if pinned != found:
            self.warnings.append(
                f"kubelet's own files now give {key} as {config_of.shown(found)}, and nodetune's "
                f"drop-in holds it at {config_of.shown(pinned)}. To change it, set it in the "
                "profile, or remove and apply again."
            )
        return pinned

    def _reserve_cpus(self) -> None:
        cpus = self._allocation.cpus[RESERVED]
        if not cpus:
            return
        self._set("reservedSystemCPUs", format_list(cpus), self._allocation.reasons[RESERVED])
        why = "kubelet refuses it beside reservedSystemCPUs"
        for name in ("systemReservedCgroup", "kubeReservedCgroup"):
            self._set(name, "", why)
        enforced = [each for each in self._base["enforceNodeAllocatable"] if "reserved" not in each]
        self._set("enforceNodeAllocatable", self._pin("enforceNodeAllocatable", enforced), why)

    def _cpu_manager(self) -> None:
        intent, wanted = self._intent, self._intent.kubelet
        policy = cpu_policy(intent, self._snapshot, self._earlier_pins)
        options = dict(wanted.cpu_options)
        minor = config_of.minor_version(self._snapshot.kubelet)
        lacking = rules.why_unusable("cpu", rules.STRICT, self._base, minor)
        if lacking and options.get(rules.STRICT) == "false":
            del options[rules.STRICT]  # it only turns our default off, and kubelet would refuse it
        elif policy == "static" and self._allocation.cpus[RESERVED] and rules.STRICT not in options:
            if lacking:
                self.warnings.append(f"Pods can still run on the reserved CPUs: {lacking}.")
            else:
                options[rules.STRICT] = "true"
        if wanted.cpu_policy:
            self._set("cpuManagerPolicy", policy, "kubelet.cpuManagerPolicy")
        elif (
            options or intent.isolated or intent.sized_pools or (policy == "static" and self.fields)
        ):
            found = self._base["cpuManagerPolicy"]
            self._set("cpuManagerPolicy", self._pin("cpuManagerPolicy", found), _PINNED)
        if options:
            name, default = "cpuManagerPolicyOptions", "keeps pods off reserved CPUs"
            self._set(name, options, f"kubelet.{name}" if wanted.cpu_options else default)
        elif self.fields.get("cpuManagerPolicy") == "none":
            self._set("cpuManagerPolicyOptions", None, "policy none takes no options")

    def _reserve_memory(self) -> None:
        size = self._intent.reserved.memory_bytes
        if (threshold := self._intent.kubelet.eviction_memory_bytes) is not None:
            signals = {config_of.MEMORY_SIGNAL: exact_bytes(threshold)}
            self._set("evictionHard", signals, "kubelet.evictionMemory")
        if size is None:
            return
        enforced = {**self._base, **self.fields}["enforceNodeAllocatable"]
        if {"kube-reserved", "system-reserved"} & set(enforced):
            cause = "kubelet enforces its reservations as memory limits, which this could shrink"
            fix = "Reserve CPUs as well, which ends that enforcement, or leave memory out."
            raise refusal("reserved.memory", cause, fix)
        reason, total = "reserved.memory", self._snapshot.topology.memory_bytes
        if total and (percent := self._intent.reserved.memory_percent):
            reason += f": {percent:g}% of {rough_bytes(total)}"
        self._set("systemReserved", {"memory": exact_bytes(size)}, reason)
        self._set("kubeReserved", {"memory": "0"}, "reserved.memory is the whole reservation")

    def _memory_manager(self) -> None:
        policy, found = self._intent.kubelet.memory_policy, self._base["memoryManagerPolicy"]
        if policy:
            self._set("memoryManagerPolicy", policy, "kubelet.memoryManagerPolicy")
        elif {"systemReserved", "evictionHard"} & set(self.fields):
            policy = self._earlier_pins.get("memoryManagerPolicy", found)
            if policy == "Static":
                self._set("memoryManagerPolicy", self._pin("memoryManagerPolicy", found), _PINNED)
        if policy == "Static":
            self._pin_memory_terms()
            self._divide_reserved_memory()

    def _pin_memory_terms(self) -> None:
        for name in ("systemReserved", "kubeReserved"):
            if name not in self.fields:
                size = self._pin(f"{name}.memory", self._base[name].get("memory", "0"))
                self._set(name, {"memory": size}, _PINNED)
        if "evictionHard" not in self.fields:
            signal = config_of.MEMORY_SIGNAL
            found = self._base["evictionHard"].get(signal, "0%")
            threshold = self._pin(f"evictionHard.{signal}", found)
            self._set("evictionHard", {signal: threshold}, _PINNED)

    def _divide_reserved_memory(self) -> None:
        topology = self._snapshot.topology
        config = config_of.configured(self._snapshot.kubelet, self.fields)
        total = config_of.withheld_memory(config, topology)
        if total is None:
            raise refusal(
                "kubelet.memoryManagerPolicy",
                "kubelet's eviction threshold is a percentage, and the machine's memory is unknown",
                "Set `kubelet.evictionMemory`.",
            )
        homes = [node for node in topology.cpu_nodes if node.cpus & self._allocation.cpus[RESERVED]]
        ids = sorted({topology.nearest_memory(node) for node in homes or topology.cpu_nodes[:1]})
        share = total // len(ids) // MIB * MIB
        sizes = [total - share * (len(ids) - 1), *[share] * (len(ids) - 1)]
        entries = [
            {"numaNode": id_, "limits": {"memory": exact_bytes(size)}}
            for id_, size in zip(ids, sizes)
            if size
        ]
        reason = f"reservations plus the eviction threshold, {exact_bytes(total)}"
        self._set("reservedMemory", entries, f"{reason}, beside the reserved CPUs")

    def _topology_manager(self) -> None:
        wanted = self._intent.kubelet
        for name, value in (
            ("topologyManagerPolicy", wanted.topology_policy),
            ("topologyManagerScope", wanted.topology_scope),
            ("topologyManagerPolicyOptions", wanted.topology_options),
        ):
            if value:
                self._set(name, value, f"kubelet.{name}")
