"""The stored format: each record's keys, its newest version, and the values that it may hold.

A field that `_KEYS` lacks is written only while it differs from its default. So a new field changes
no file and no hash on a node that does not use it. KEY=FIELD keeps a key whose field was renamed.
"""

from __future__ import annotations

import math
import re
from typing import Any, Union

from tuning.model.errors import InputError, Problem

_KEYS = """
Intent: reserved isolated pools whole_cores blkio reclaim_best_effort kubelet agent_period
    agent_events metrics_address metrics_folder qos colocation pod_io kernel name
Reserved: cpus cpuset memory_bytes spread confine
Amount: text
Isolated: cpus cpuset numa_nodes numa_node_count sockets near exclusive_memory
Size: cpus cpuset
Anchor: near numa_nodes
BlockIo: selector name weights control limits latency model
Latency: read_micros write_micros read_percentile write_percentile
KubeletIntent: cpu_policy cpu_options memory_policy topology_policy topology_scope topology_options
    eviction_memory_bytes health_timeout
Qos: rules traits resource_names use_defaults namespaces topology_policy
Rule: pod_class pool annotations labels namespaces priority_classes resources
Trait: name annotation json_key needs true_values
Scheduler: pools
Follow: namespace profile allow
Attempt: version profile basis state why
Colocation: batch suppression eviction
Batch: cpu memory names window damping stale_after
BatchRule: threshold policy most
Suppression: threshold policy least
Eviction: memory_threshold until
PodIoRules: namespaces least_bps least_iops
KernelIntent: low_latency cpuset irqs workqueues transparent_huge_pages huge_pages power sysctls
    boot
HugePages: size_bytes count numa_nodes on_isolated at_boot
Power: governor max_idle_micros
BootIntent: nohz_full rcu_nocbs irq_affinity isolcpus default_huge_page_bytes arguments
Snapshot: version note topology system kubelet storage values ledger paused reservation
    unfit_reservation kernel
Topology: online cores l3 sockets reported_nodes memory_bytes device_nodes
Device: address kind node
NumaNode: id cpus has_memory memory_bytes hugepages distances
System: cgroup_version controllers python slices isolcpus writers overrides
Override: unit attribute file
Kubelet: distribution unit installed joined version root_dir main_file main config_dir
    reads_config_dir drop_ins flags flag_home faults running cgroup_driver
FlagHome: file variable set_in_unit
Storage: disks devices mounts volume_groups links stacked
Disk: name rotational controls
Ledger: version current previous originals made_directories boot_keys
Desired: intent allocation settings pins untuned switched_off pod_scheme kubelet_pins_pods
    kubelet_root kubelet_scheme kubelet_config reservation own_allocation quiet_cpus
Allocation: cpus mems reasons warnings born_on
Setting: target value reason triggers
Target: kind name attribute
PodScheme: cgroup_root driver
Reservation: cpu_millis memory_bytes listed cpus_only cpus
KernelFacts: loader configured running nohz_full offloads_rcu governors irqbalance_bans
Request: action order kernel watch intent
Checkpoint: version placements
Placement: claim=request home cpus mems is_default problem may_borrow
PodRequest: uid name qos pod_class rule pool cpu_millis memory_bytes numa_binding numa_exclusive
    created huge_pages fault cpu_partition
"""


# Without a `version` key, a record is of version 1.
VERSIONS = dict.fromkeys(
    ("Intent", "AgentConfig", "Ledger", "Journal", "Checkpoint", "Reservation", "Snapshot"), 1
) | {"Attempt": 1}

KERNEL_ARGUMENT = r"[A-Za-z0-9_][A-Za-z0-9_.-]*(=[A-Za-z0-9_.,:/@+=-]+)?"
SYSCTL_NAME = r"[a-z0-9_]+([./][A-Za-z0-9_-]+)+"
NAMESPACE = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
# Both a label's value and the end of a ConfigMap's name.
PUBLISHED_NAME = r"(?=.{1,63}$)[a-z0-9]+((\.|-+)[a-z0-9]+)*"
_CLASS = "system|dedicated|shared|reclaimed"
_ALIGNMENT = "none|best-effort|restricted|single-numa-node"
_NAME, _COUNT, _PERCENT = r"[A-Za-z0-9][\w.-]*", (0, math.inf), (0, 100)

# A pattern or a range, for a value or for each of its items. A node runs as root what an intent
# says, so it takes no other program's word that the intent is valid.
_RULES: dict[str, Union[str, tuple[float, float]]] = {
    "Intent.pools keys": _NAME,
    "Intent.agent_period": (0.1, 3600),
    "Intent.metrics_address": r".+:\d{1,5}",
    "Intent.metrics_folder": r"(/[\w.:@+-]+)+",
    "Intent.options": r"[ -~]+",
    "Amount.text": r"rest|[1-9]\d*|(100|\d?\d(\.\d+)?)%",
    "Amount.least": (1, math.inf),
    "Amount.most": (1, math.inf),
    "Reserved.memory_bytes": _COUNT,
    "Reserved.memory_percent": _PERCENT,
    "Isolated.near": r"[!-~]+",
    "Anchor.near": r"[!-~]+",
    "Isolated.numa_node_count": (1, 1024),
    "BlockIo.selector": "path|device|volumeGroup",
    "BlockIo.control": "auto|iocost|bfq",
    "BlockIo.weights keys": _CLASS,
    "BlockIo.weights": (1, 10000),
    "BlockIo.limits keys": f"{_CLASS}|(read|write)(Bps|Iops)",
    "BlockIo.limits": _COUNT,
    "BlockIo.model keys": "[rw](bps|seqiops|randiops)",
    "BlockIo.model": _COUNT,
    "BlockIo.vrate": (10, 1000),
    "KubeletIntent.cpu_policy": "none|static",
    "KubeletIntent.memory_policy": "None|Static",
    "KubeletIntent.topology_policy": _ALIGNMENT,
    "KubeletIntent.topology_scope": "container|pod",
    "KubeletIntent.eviction_memory_bytes": _COUNT,
    "KubeletIntent.health_timeout": (1, 1800),
    "Rule.pod_class": _CLASS,
    "Qos.resource_names": "cpu|millicpu|memory",
    "Qos.topology_policy": _ALIGNMENT,
    "Scheduler.threads_per_core": (1, 8),
    "Follow.namespace": NAMESPACE,
    "Follow.profile": PUBLISHED_NAME,
    "BatchRule.threshold": (0, 400),
    "BatchRule.policy": "usage|request|maxUsageRequest",
    "BatchRule.most": _PERCENT,
    "Batch.names": "koordinator|katalyst",
    "Batch.window": (5, 3600),
    "Suppression.threshold": _PERCENT,
    "Suppression.policy": "cpuset|quota",
    "Suppression.least": _PERCENT,
    "Eviction.memory_threshold": (1, 100),
    "Eviction.until": _PERCENT,
    "KernelIntent.transparent_huge_pages": "always|madvise|never",
    "KernelIntent.sysctls keys": SYSCTL_NAME,
    "KernelIntent.sysctls": r"[ -~]+",
    "HugePages.size_bytes": (1 << 16, math.inf),
    "HugePages.count": _COUNT,
    "Power.governor": "[a-z_]+",
    "Power.max_idle_micros": _COUNT,
    "BootIntent.isolcpus": "managed_irq|domain",
    "BootIntent.arguments": KERNEL_ARGUMENT,
    "Reservation.cpu_millis": _COUNT,
    "Reservation.memory_bytes": _COUNT,
}


class NewerFormatError(ValueError):
    """A newer nodetune wrote it, so it is not damaged, and must not be replaced."""


def require_version(version: Any, newest: int, path: str) -> None:
    """Raises ValueError. Ask first: a newer format may have changed anything else."""
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} cannot be {repr(version)[:63]}")
    if version > newest:
        raise NewerFormatError(f"{path} is {version}, and this nodetune reads up to {newest}")


def newer_file(source: str, error: NewerFormatError) -> InputError:
    cause = f"a newer nodetune seems to have written it: {error}"
    return InputError(Problem("", cause, "Upgrade nodetune.", source))


def keys_of(record: str) -> dict[str, str] | None:
    """By field, the keys that are always written. None for a record that has no stored format."""
    row = re.search(rf"^{record}: (.*(?:\n .*)*)", _KEYS, re.MULTILINE)
    words = (word.split("=") for word in row[1].split()) if row else None
    return None if words is None else {parts[-1]: parts[0] for parts in words}


def require_valid(name: str, data: Any, path: str) -> None:
    """`name` is RECORD.FIELD, and `data` has the right shape. Raises ValueError."""
    rule = _RULES.get(name)
    if data is None or (rule is None and f"{name} keys" not in _RULES):
        return
    if isinstance(data, dict):
        require_valid(f"{name} keys", list(data), path)
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            require_valid(name, item, path)
    elif rule and not (
        re.fullmatch(rule, data, re.ASCII) if isinstance(rule, str) else rule[0] <= data <= rule[1]
    ):
        raise ValueError(f"{path} cannot be {repr(data)[:63]}")
