"""Reading pods' block I/O, for `verify`."""

from __future__ import annotations

from collections.abc import Sequence

from tuning.features.blkio import store as io_store
from tuning.features.blkio.files import IoFiles
from tuning.features.blkio.volumes import locate_volumes
from tuning.host.cgroups.tree import Cgroups
from tuning.host.machine import Machine
from tuning.model.kube.pod import Pod
from tuning.model.kube.pod_scheme import PodScheme
from tuning.model.layout import WEIGHT_FILES
from tuning.model.sections.blkio import MOST, IoFacts, IoValue
from tuning.model.snapshot import Storage


def read_io(
    machine: Machine, scheme: PodScheme, kubelet_root: str, pods: Sequence[Pod], storage: Storage
) -> IoFacts:
    files = IoFiles(machine, Cgroups(machine))
    homes = files.homes(scheme)
    places = [(home.cgroup, name) for home in homes.values() for name in WEIGHT_FILES]
    places += [(each, name) for home in homes.values() for each in home.throttled for name in MOST]
    return IoFacts(
        homes,
        locate_volumes(machine, kubelet_root, pods, storage),
        tuple(IoValue(*knob, value) for knob, value in files.read(places).items()),
        tuple(IoValue(*knob, value) for knob, value in io_store.load_firsts(machine).items()),
        tuple(files.strays(homes.values())),
    )
