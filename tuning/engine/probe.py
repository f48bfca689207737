"""Reading a node: its snapshot, and the live facts beside it. Nothing here writes."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import replace

from tuning.engine import incidents
from tuning.engine.executor import drivers_for
from tuning.features import EVERY_FEATURE, in_use
from tuning.features.contract import READ, Probe
from tuning.host import processes, store
from tuning.host.cgroups.tree import Cgroups
from tuning.host.drivers import Drivers
from tuning.host.kube.api import KubeApi, with_claims_bound
from tuning.host.kubelet.discovery import Discovery, discover
from tuning.host.machine import Machine
from tuning.host.sysfs import read_topology
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import format_list, parse_list
from tuning.model.intent import BATCH_RESOURCES, Intent
from tuning.model.kernel import KernelIntent
from tuning.model.kube.kubelet_config import configured, pod_scheme
from tuning.model.kube.node_status import NodeFacts
from tuning.model.kube.placement import CgroupReading, Checkpoint, PodCgroup
from tuning.model.kube.pod import Pod
from tuning.model.layout import AGENT
from tuning.model.live import Live
from tuning.model.pod_scheme import PodScheme, is_pod_group
from tuning.model.setting import MISSING, Kind, Target
from tuning.model.snapshot import SNAPSHOT_VERSION, FlagHome, Kubelet, Snapshot, System

BOOT_ID = layout.BOOT_ID


def probe(
    machine: Machine,
    with_pods: bool = True,
    kernel: KernelIntent | None = None,
    intent: Intent | None = None,
) -> tuple[Snapshot, Live]:
    """At boot the network may be down, so it goes without `with_pods`.

    With an `intent`, only the features that it or the node uses read their facts. Otherwise all do,
    for a snapshot that suits any profile, and `kernel` names more to read.
    """
    ledger, running = store.load_ledger(machine), processes.user_processes(machine)
    discovery, cgroups = discover(machine, ledger, running), Cgroups(machine)
    system = System(cgroups.version, cgroups.controllers(), sys.executable)
    snapshot = Snapshot(SNAPSHOT_VERSION, "", read_topology(machine), system, discovery.kubelet)
    snapshot = replace(snapshot, ledger=ledger, paused=machine.exists(store.PAUSED))
    pod_cgroups = _pod_cgroups(cgroups, pod_scheme(discovery.kubelet))
    # The agent records a placement before it makes it, so read the record second.
    checkpoint = store.load_checkpoint(machine) or Checkpoint()
    pods, node, pods_error = (
        _ask_api(machine, discovery) if with_pods else (None, None, "kubelet has yet to start")
    )
    # Where the Node cannot say which batch resources are ours, any of them may be.
    batch_resources = BATCH_RESOURCES if ledger.current.intent else ()
    incident = incidents.load(machine)
    live = Live(
        pods=() if pods is None and not pod_cgroups else pods,
        pods_error=pods_error,
        affinities=processes.affinities(machine, running),
        boot_id=machine.value(BOOT_ID),
        interrupted=incident is not None or machine.exists(store.JOURNAL),
        incident=str(incident or ""),
        cgroups=pod_cgroups,
        checkpoint=checkpoint,
        all_mems=parse_list(cgroups.everything(layout.MEMS)),
        control_plane=discovery.control_plane,
        batch_resources=node.batch_resources if node else batch_resources,
        kubelet_huge_page_bytes=node.huge_page_bytes if node else None,
        advertised=node.advertised if node and not machine.exists(store.JOURNAL) else None,
        features=tuple(in_use(None, pods=pods, exists=machine.exists)),
    )
    stored = (each.intent for each in (ledger.current, ledger.previous) if each)
    intents = [intent or Intent(kernel=kernel or KernelIntent()), *filter(None, stored)]
    features = in_use(intent, snapshot, pods, machine.exists) if intent else EVERY_FEATURE
    found = Probe(machine, intents, running, node, snapshot, live)
    for hook in READ.of(features):
        hook(found)
    drop_ins = machine.glob(f"{layout.UNIT_DIR}/*.d/{layout.UNIT_DROP_IN}")
    own_files = (*layout.AGENT_FILES, layout.IRQBALANCE_BANS, *drop_ins)
    targets = [*map(layout.own_target, own_files), *found.targets]
    targets += [each.target for each in ledger.current.settings if each.target != AGENT]
    drivers = drivers_for(machine, discovery.kubelet.unit, (), features)
    return (
        replace(found.snapshot, values=_values(drivers, targets)),
        replace(found.live, values={**found.live.values, **_values(drivers, [AGENT])}),
    )


def _values(drivers: Drivers, targets: Iterable[Target]) -> dict[str, str]:
    values = {}
    for target in dict.fromkeys(targets):
        if target.kind in drivers and not is_pod_group(target.name):
            value = drivers[target.kind].read(target)
            if value is not None or target.kind is Kind.KERNEL:
                values[str(target)] = MISSING if value is None else value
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
        levels = cgroups.with_leaves(cgroup)
        cpus, mems = (cgroups.effective(levels[-1], name) for name in (layout.CPUS, layout.MEMS))
        if not (cpus and mems and cgroups.is_populated(cgroup)):
            return None
        return CgroupReading(parse_list(cpus), parse_list(mems), any(map(cgroups.quota, levels)))

    found = {}
    for uid, pod in cgroups.pods(scheme).items():
        own = reading(pod.cgroup)
        if own:
            names = {each: each.rpartition("/")[2] for each in cgroups.containers(pod.cgroup)}
            running = {name: seen for each, name in names.items() if (seen := reading(each))}
            found[uid] = PodCgroup(uid, pod.qos, own, running, {}, cgroups.partition(pod.cgroup))
    return found


def assumed_snapshot(machine: Machine) -> Snapshot:
    """For a capture of sys/ and proc/, which says nothing of the software."""
    topology = read_topology(machine)
    flag_home = FlagHome("/etc/default/kubelet", "KUBELET_EXTRA_ARGS")
    kubelet = Kubelet(flag_home=flag_home, running=configured(Kubelet(), {}))
    note = "Only the hardware is known. The plan assumes an untuned kubeadm node on cgroup v2."
    system = System(isolcpus=parse_list(machine.value("/sys/devices/system/cpu/isolated")))
    values = {f"{unit} {layout.CPUS}": format_list(topology.online) for unit in layout.HOST_UNITS}
    return Snapshot(SNAPSHOT_VERSION, note, topology, system, kubelet, values=values)
