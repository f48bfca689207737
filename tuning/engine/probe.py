"""Reading a node: its snapshot, and the live facts beside it. Nothing here writes."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator

from tuning.engine import incidents
from tuning.features.blkio.facts import read_io
from tuning.features.blkio.storage import read_storage
from tuning.features.cpu import facts as rivals
from tuning.features.cpu.reservation import follow, parse_reservation
from tuning.features.cpu.settings import pod_scheme
from tuning.features.kernel import facts as kernel_probe
from tuning.features.kernel import irqs, knobs
from tuning.features.kubelet import state as kubelet_state
from tuning.features.pods.placements import group_values
from tuning.features.units.settings import PROGRAM
from tuning.host import processes, store
from tuning.host.cgroups import tree as cgroupfs
from tuning.host.cgroups.tree import Cgroups
from tuning.host.drivers import drivers_for
from tuning.host.kube.api import KubeApi
from tuning.host.kube.volume_claims import with_claims_bound
from tuning.host.kubelet import health as kubelet_health
from tuning.host.kubelet.discovery import Discovery, discover
from tuning.host.machine import Machine
from tuning.host.sysfs import read_topology
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import format_list, parse_list
from tuning.model.kube.kubelet_config import configured, minor_version
from tuning.model.kube.placement import CgroupReading, Checkpoint, PodCgroup
from tuning.model.kube.pod import Pod
from tuning.model.kube.pod_scheme import PodScheme, is_pod_group
from tuning.model.kube.usage import NodeFacts
from tuning.model.layout import AGENT
from tuning.model.ledger import Ledger
from tuning.model.live import Live
from tuning.model.sections.colocation import BATCH_RESOURCES
from tuning.model.sections.kernel import KernelIntent
from tuning.model.setting import Kind, Target
from tuning.model.snapshot import SNAPSHOT_VERSION, FlagHome, Kubelet, Snapshot, Storage, System

BOOT_ID = "/proc/sys/kernel/random/boot_id"


def probe(
    machine: Machine, with_pods: bool = True, kernel: KernelIntent | None = None
) -> tuple[Snapshot, Live]:
    """At boot the network may be down, so it goes without `with_pods`.

    `kernel` is from the profile about to be planned, and names more to read.
    """
    ledger = store.load_ledger(machine)
    interests = kernel_probe.interests(ledger, kernel)
    running = processes.user_processes(machine)
    discovery = discover(machine, ledger, running)
    kubelet = discovery.kubelet
    slices = pod_scheme(kubelet)
    cgroups = Cgroups(machine)
    tops = [
        name
        for name in machine.names(cgroupfs.ROOT)
        if name.endswith(".slice") and name != slices.top
    ]
    tops = [name for name in tops if layout.is_safe_name(name)]
    units = sorted({*layout.HOST_UNITS, *tops, slices.top, slices.burstable, slices.best_effort})
    units = (
        [unit for unit in units if layout.is_unit(unit)]
        if cgroups.version == 2
        else [layout.V1_HOST]
    )
    groups = [slices.pods, slices.best_effort_pods]
    storage = read_storage(machine)
    targets = [
        *_ownable(machine, units, kubelet, storage),
        *kernel_probe.knob_targets(machine, interests),
        *(each.target for each in ledger.current.settings),
    ]
    system = System(
        cgroup_version=cgroups.version,
        controllers=cgroups.controllers(),
        python=sys.executable,
        slices=tuple(tops),
        isolcpus=parse_list(machine.value("/sys/devices/system/cpu/isolated")),
        writers=rivals.other_writers(machine, running),
        overrides=rivals.overrides(machine, units + groups),
    )
    values = _read(
        machine,
        kubelet,
        (each for each in targets if each != AGENT and not is_pod_group(each.name)),
    )
    topology = read_topology(machine)
    pod_cgroups = _pod_cgroups(cgroups, slices)
    # The agent records a placement before it makes it, so read the record second.
    checkpoint = store.load_checkpoint(machine) or Checkpoint()
    pods, node, pods_error = (
        _ask_api(machine, discovery) if with_pods else (None, None, "kubelet has yet to start")
    )
    reservation, reservation_problem = store.load_reservation(machine, ledger.current), ""
    if node:
        reservation, reservation_problem = follow(
            node.reservation, reservation, ledger.current, topology
        )
    unfit = None
    if node and reservation_problem:
        with contextlib.suppress(ValueError):
            unfit = parse_reservation(node.reservation)
    # Where the Node cannot say which batch resources are ours, any of them may be.
    batch_resources = BATCH_RESOURCES if ledger.current.intent else ()
    snapshot = Snapshot(
        SNAPSHOT_VERSION,
        "",
        topology,
        system,
        kubelet,
        storage,
        values,
        ledger,
        machine.exists(store.PAUSED),
        reservation,
        unfit,
        kernel_probe.read_kernel(machine, ledger, interests),
    )
    cpu, memory = (
        machine.read(f"{kubelet.root_dir}/{name}")
        for name in (layout.CPU_STATE, layout.MEMORY_STATE)
    )
    incident = incidents.load(machine)
    live = Live(
        pods=() if pods is None and not pod_cgroups else pods,
        pods_error=pods_error,
        cpu_state=None
        if cpu is None
        else kubelet_state.parse_cpu_state(cpu, minor_version(kubelet)),
        memory_state=None if memory is None else kubelet_state.parse_memory_state(memory),
        values={
            **_read(machine, kubelet, [AGENT]),
            **group_values(slices, pod_cgroups, checkpoint),
        },
        affinities=processes.affinities(machine, running),
        kubelet_healthy=kubelet.running is not None and kubelet_health.answers(kubelet.running),
        boot_id=machine.value(BOOT_ID),
        interrupted=incident is not None or machine.exists(store.JOURNAL),
        incident=str(incident or ""),
        cgroups=pod_cgroups,
        checkpoint=checkpoint,
        all_mems=parse_list(cgroups.everything(layout.MEMS)),
        reservation_problem=reservation_problem,
        batch_resources=node.batch_resources if node else batch_resources,
        io=read_io(machine, slices, kubelet.root_dir, pods or (), storage),
        fixed_irqs=irqs.read_fixed(machine) if any(each.irqs for each in interests) else {},
    )
    return snapshot, live


def _ownable(
    machine: Machine, units: list[str], kubelet: Kubelet, storage: Storage
) -> Iterator[Target]:
    yield from (PROGRAM, knobs.BOOT_LOADER)
    files = (
        *layout.AGENT_FILES,
        layout.IRQBALANCE_BANS,
        *machine.glob(f"{layout.UNIT_DIR}/*.d/{layout.UNIT_DROP_IN}"),
        f"{kubelet.config_dir}/{layout.KUBELET_DROP_IN}",
    )
    for path in files:
        if path != layout.PROGRAM:
            yield Target(Kind.LINK if ".wants/" in path else Kind.FILE, path)
    if kubelet.flag_home:
        yield Target(Kind.FLAG, kubelet.flag_home.file, kubelet.flag_home.variable)
    for unit in units:
        yield from (Target(Kind.CGROUP, unit, name) for name in cgroupfs.CPUSET_FILES)
    for disk in storage.disks:
        yield from (layout.disk_target(disk.name, knob) for knob in layout.DISK_KNOBS)


def _read(machine: Machine, kubelet: Kubelet, targets: Iterable[Target]) -> dict[str, str]:
    drivers = drivers_for(machine, kubelet.unit)
    values = {}
    for target in dict.fromkeys(each for each in targets if each.kind in drivers):
        value = drivers[target.kind].read(target)
        if value is not None or target.kind is Kind.KERNEL:
            values[str(target)] = knobs.MISSING if value is None else value
    return values


def _ask_api(
    machine: Machine, discovery: Discovery
) -> tuple[tuple[Pod, ...] | None, NodeFacts | None, str]:
    """The pods, the Node, and why the pods could not be read."""
    if not (discovery.kubelet.joined and discovery.kubeconfig):
        return None, None, "kubelet has no kubeconfig"
    try:
        api = KubeApi(machine, discovery.kubeconfig, discovery.node_name)
        pods = tuple(with_claims_bound(api, pod) for pod in api.list_pods()[0].values())
    except HostError as failure:
        return None, None, str(failure)
    try:
        return pods, api.read_node(), ""
    except HostError:  # it may have yet to register
        return pods, None, ""


def _pod_cgroups(cgroups: Cgroups, scheme: PodScheme) -> dict[str, PodCgroup]:
    def reading(cgroup: str) -> CgroupReading | None:
        cpus, mems = (cgroups.effective(cgroup, name) for name in (layout.CPUS, layout.MEMS))
        if not (cpus and mems and cgroups.is_populated(cgroup)):
            return None
        return CgroupReading(parse_list(cpus), parse_list(mems), cgroups.quota(cgroup) is not None)

    found = {}
    for uid, pod in cgroups.pods(scheme).items():
        own = reading(pod.cgroup)
        containers = {
            each.rpartition("/")[2]: reading(each) for each in cgroups.containers(pod.cgroup)
        }
        limits = {name: cgroups.limit(pod.cgroup, name) for name in layout.LIMITS}
        if own:
            found[uid] = PodCgroup(
                uid,
                pod.qos,
                own,
                {name: each for name, each in containers.items() if each},
                {name: each for name, each in limits.items() if each is not None},
                cgroups.partition(pod.cgroup),
            )
    return found


def assumed_snapshot(machine: Machine) -> Snapshot:
    """For a capture of sys/ and proc/, which says nothing of the software."""
    topology = read_topology(machine)
    kubelet = Kubelet(
        flag_home=FlagHome("/etc/default/kubelet", "KUBELET_EXTRA_ARGS"),
        running=configured(Kubelet(), {}),
    )
    return Snapshot(
        SNAPSHOT_VERSION,
        "Only the hardware is known. The plan assumes an untuned kubeadm node on cgroup v2.",
        topology,
        System(isolcpus=parse_list(machine.value("/sys/devices/system/cpu/isolated"))),
        kubelet,
        values={
            f"{unit} {layout.CPUS}": format_list(topology.online) for unit in layout.HOST_UNITS
        },
        ledger=Ledger(),
    )
