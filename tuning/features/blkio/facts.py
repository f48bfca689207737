"""Reading the disks, and pods' block I/O."""

from dataclasses import replace

from tuning.features.blkio.files import IoFiles
from tuning.features.blkio.settings import disk_targets
from tuning.features.blkio.storage import read_storage
from tuning.features.blkio.volumes import locate_volumes
from tuning.features.contract import Probe
from tuning.host.cgroups.reconciler import load_originals
from tuning.host.cgroups.tree import Cgroups
from tuning.model import layout
from tuning.model.blkio import MOST, IoFacts, IoValue
from tuning.model.kube.kubelet_config import pod_scheme
from tuning.model.pod_scheme import CgroupKey


def read(probe: Probe) -> None:
    machine, kubelet = probe.machine, probe.snapshot.kubelet
    storage, files = read_storage(machine), IoFiles(machine, Cgroups(machine))
    homes = files.homes(pod_scheme(kubelet))
    keys = [CgroupKey(e.cgroup, "", name) for e in homes.values() for name in layout.WEIGHT_FILES]
    throttled = (cgroup for home in homes.values() for cgroup in home.throttled)
    keys += [CgroupKey(cgroup, "", name) for cgroup in throttled for name in MOST]
    io = IoFacts(
        homes,
        locate_volumes(machine, kubelet.root_dir, probe.live.pods or (), storage),
        tuple(IoValue(*key, value) for key, value in files.read(keys).items()),
        tuple(IoValue(*key, value) for key, value in load_originals(machine, files.record).items()),
        tuple(files.escaped(homes.values())),
    )
    probe.targets += disk_targets(storage)
    probe.snapshot = replace(probe.snapshot, storage=storage)
    probe.live = replace(probe.live, io=io)
