"""A constructed node: two NUMA nodes of four cores, where CPUs n and n + 8 are siblings."""

from dataclasses import replace

from tuning.engine import planner
from tuning.model.idset import parse_list as ids
from tuning.model.intent import Amount, Intent, Isolated, KubeletIntent, Reserved, Size
from tuning.model.kube.kubelet_config import configured, own_fields
from tuning.model.ledger import Ledger
from tuning.model.setting import Kind
from tuning.model.snapshot import Disk, FlagHome, Kubelet, Snapshot, Storage
from tuning.model.topology import NumaNode, Topology

MI, GI = 1 << 20, 1 << 30
HALVES = (ids("0-3,8-11"), ids("4-7,12-15"))
TOPOLOGY = Topology(
    ids("0-15"),
    tuple(frozenset({cpu, cpu + 8}) for cpu in range(8)),
    HALVES,
    HALVES,
    tuple(NumaNode(id_, cpus, True, 16 * GI) for id_, cpus in enumerate(HALVES)),
    32 * GI,
)
STORAGE = Storage(
    disks=(
        Disk("nvme0n1", False, ("bfq", "iocost")),
        Disk("sda", True, ("bfq", "iocost")),
        Disk("vda"),
    ),
    devices={"/dev/sda1": ("sda",), "/dev/vda": ("vda",)},
    mounts={"/": ("nvme0n1",), "/data": ("sda",), "/nfs": ()},
    volume_groups={"both": ("nvme0n1", "sda")},
    links={"/var/lib/containerd": "/data/containerd"},
)
MINIMAL = Intent(Reserved(Amount("2")))
PARTITIONED = Intent(
    Reserved(Amount("2"), confine=True),
    Isolated(numa_nodes=ids("1")),
    {"reclaimed": Size(Amount("2"))},
    reclaim_best_effort=True,
)


def with_kubelet(memory=None, **wanted):
    return Intent(Reserved(Amount("2"), memory_bytes=memory), kubelet=KubeletIntent(**wanted))


def node(**fields):
    home = FlagHome("/etc/default/kubelet", "KUBELET_EXTRA_ARGS")
    kubelet = Kubelet(**{"version": "1.34.1", "flag_home": home, **fields})
    return Snapshot(
        1, "", TOPOLOGY, kubelet=replace(kubelet, running=configured(kubelet, {})), storage=STORAGE
    )


def plan(intent, snapshot=None):
    return planner.plan(intent, snapshot or node(), "sha256:0")


def values(intent, snapshot=None, kind=None):
    settings = plan(intent, snapshot).desired.settings
    return {str(each.target): each.value for each in settings if kind in (None, each.target.kind)}


def fields(intent, snapshot=None):
    planned = plan(intent, snapshot)
    assert not planned.conflicts
    return own_fields(planned.desired)


def tuned(intent, snapshot=None):
    """The node as an apply leaves it."""
    snapshot = snapshot or node()
    desired = plan(intent, snapshot).desired
    return replace(
        snapshot,
        kubelet=replace(
            snapshot.kubelet, running=configured(snapshot.kubelet, own_fields(desired))
        ),
        values={
            str(each.target): each.value
            for each in desired.settings
            if each.target.kind is not Kind.KUBELET
        },
        ledger=Ledger(current=desired),
    )


def rewritten(snapshot, main):
    """Kubelet's main file, after an upgrade."""
    return replace(snapshot, kubelet=replace(snapshot.kubelet, main=main))
