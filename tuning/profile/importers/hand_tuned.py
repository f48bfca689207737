"""A node that was tuned by hand, as a profile that keeps it as it runs now."""

from tuning.features.kernel import knobs
from tuning.features.kubelet.rules import STRICT, why_unusable
from tuning.model import layout
from tuning.model.idset import EMPTY, IdSet, format_list, parse_list
from tuning.model.kernel import key_of
from tuning.model.kube import kubelet_config as config_of
from tuning.model.kube.kubelet_config import pod_scheme
from tuning.model.snapshot import Fields, Snapshot
from tuning.profile.importers import kubelet_fields
from tuning.profile.importers.command_line import Word, carry_command_line, listed_cpus
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.hand_tuned_knobs import carry_knobs, spared_cpus

_POLICIES = ("cpuManagerPolicy", "memoryManagerPolicy", "topologyManagerPolicy")
_COMMAND_LINE = "the kernel's command line"


def import_node(snapshot: Snapshot, title: str) -> Draft:
    draft = Draft(title)
    configured = config_of.configured(snapshot.kubelet, {})
    config = config_of.merge_layers(None, {}, snapshot.kubelet.running or configured)
    running = snapshot.kernel.running if snapshot.kernel else ()
    line = [Word(each, Field.lone(_COMMAND_LINE, each)) for each in running]
    reserved = config_of.reserved_cpus(config) & snapshot.topology.online
    is_static = config["cpuManagerPolicy"] == "static"
    isolated = _partition(draft, snapshot, reserved, is_static)
    _kubelet(draft, snapshot, config)
    quiet = _quiet(snapshot, line) - reserved
    if quiet and quiet != isolated:
        draft.put("kernel.cpuset", format_list(quiet), why="the node keeps the kernel off these")
    carry_command_line(draft, line, quiet or isolated, snapshot.topology.online)
    carry_knobs(draft, snapshot, quiet or isolated)
    if snapshot.ledger.current.intent is None:
        _list_what_waits(draft, snapshot, config, configured)
    draft.notes += _notes(snapshot, is_tuned=bool(draft.entries))
    return draft


def _allowed(snapshot: Snapshot, unit: str) -> IdSet:
    """All CPUs, where the snapshot does not say."""
    try:
        listed = parse_list(snapshot.values.get(f"{unit} {layout.CPUS}", ""))
    except ValueError:
        listed = EMPTY
    return listed & snapshot.topology.online or snapshot.topology.online


def _partition(draft: Draft, snapshot: Snapshot, reserved: IdSet, is_static: bool) -> IdSet:
    """Returns the isolated CPUs."""
    online, top = snapshot.topology.online, pod_scheme(snapshot.kubelet).top
    host, pods = _allowed(snapshot, "system.slice"), _allowed(snapshot, top)
    if reserved:
        draft.put("reserved.cpuset", format_list(reserved), why="kubelet's reservedSystemCPUs")
    elif reserved := host - pods if host != online else EMPTY:
        draft.put("reserved.cpuset", format_list(reserved), why=f"system.slice has them, not {top}")
    if host == reserved:
        draft.put("reserved.confine", True, why="system.slice has only these")
    # Under static, kubelet hands out every CPU that is not reserved, so none is kept empty.
    unused = (online - host - pods) | (snapshot.system.isolcpus & online)
    isolated = EMPTY if is_static or online <= unused | reserved else unused - reserved
    if isolated:
        why = "neither host work nor pods are scheduled there; now they are for dedicated pods"
        draft.put("isolated.cpuset", format_list(isolated), why=why)
    if reserved and not is_static:
        draft.notes.append("nodetune keeps ordinary pods off the reserved CPUs. Kubelet does not.")
    for_host = reserved if host == reserved else online - isolated
    for name, value in snapshot.values.items():
        unit, _, attribute = name.partition(" ")
        if attribute == layout.CPUS:
            is_pods = unit.startswith(top.removesuffix(".slice"))
            planned = (online - isolated, online - isolated - reserved) if is_pods else (for_host,)
            if _allowed(snapshot, unit) not in (online, *planned):
                reason = "A profile gives one set of CPUs to all host work, and pools to pods."
                draft.lose(Field.lone(name, value), reason)
        elif attribute == layout.MEMS and value != format_list(snapshot.topology.memory_nodes):
            reason = "A profile binds memory only through `isolated.memory: exclusive`."
            draft.lose(Field.lone(name, value), reason)
    return isolated


def _kubelet(draft: Draft, snapshot: Snapshot, config: Fields) -> None:
    root = Field(config, lambda _: "", name="kubelet")
    for name in (*_POLICIES, "topologyManagerScope"):
        if config[name] != config_of.FIELDS[name][1]:
            draft.put(f"kubelet.{name}", config[name], root[name], "as kubelet has it")
    minor = config_of.minor_version(snapshot.kubelet)
    if config["cpuManagerPolicy"] == "static":
        if config["reservedSystemCPUs"] and not why_unusable("cpu", STRICT, config, minor):
            why = "as kubelet has it; nodetune's default keeps all pods off the reserved CPUs"
            draft.put(f"{kubelet_fields.CPU_OPTIONS_KEY}.{STRICT}", False, why=why)
        kubelet_fields.carry_options(draft, root, "cpuManagerPolicyOptions")
    kubelet_fields.carry_options(draft, root, "topologyManagerPolicyOptions")
    kubelet_fields.carry_memory(draft, root)
    if config["evictionHard"].get(config_of.MEMORY_SIGNAL) not in ("100Mi", "0"):
        kubelet_fields.carry_eviction(draft, root)
    draft.lose(root["reservedMemory"], "nodetune divides it among the reserved CPUs' NUMA nodes.")
    reason = "It names no CPUs, and stays in kubelet's files. See `reserved.cpus`."
    if config["reservedSystemCPUs"]:
        reason = "Kubelet ignores it beside reservedSystemCPUs."
    for name in ("kubeReserved", "systemReserved"):
        draft.lose(root[name]["cpu"], reason)
        draft.lose_unread(root[name], "A profile has no key for it. It stays in kubelet's files.")
        if ("reserved", "cpuset") in draft.entries:
            draft.lose(root[f"{name}Cgroup"], "Kubelet refuses it beside reserved CPUs.")


def _quiet(snapshot: Snapshot, line: list[Word]) -> IdSet:
    """Where the signs disagree, the first of these decides, and the rest stay as they are."""
    online = snapshot.topology.online
    lists = {word.key: listed_cpus(word) & online for word in line}
    irqs = lists.get("irqaffinity")
    choices = (
        *(lists.get(key) for key in ("nohz_full", "isolcpus", "rcu_nocbs")),
        irqs and online - irqs,
        spared_cpus(snapshot, knobs.WORKQUEUES),
        spared_cpus(snapshot, knobs.IRQS),
    )
    return next((each for each in choices if each and each != online), EMPTY)


def _list_what_waits(draft: Draft, snapshot: Snapshot, config: Fields, configured: Fields) -> None:
    for name, value in configured.items():
        if value != config[name]:
            reason = "It is in kubelet's files, but the running kubelet started without it."
            draft.lose(Field.lone(f"kubelet.{name}", value), reason)
    for word in snapshot.kernel.configured if snapshot.kernel else ():
        if snapshot.kernel and word not in snapshot.kernel.running:
            reason = "It waits for a reboot, and the import takes what runs now."
            draft.lose(Field.lone(f"the boot loader's {key_of(word)}", word), reason)


def _notes(snapshot: Snapshot, is_tuned: bool) -> list[str]:
    notes = [snapshot.note] if snapshot.note else []
    if not is_tuned:
        notes.append("Nothing that a profile can hold was found tuned.")
    if snapshot.kernel is None:
        notes.append("The snapshot has no facts about the kernel. Record it again to import those.")
    elif snapshot.kernel.configured:
        notes.append(
            "The boot loader keeps the arguments that were added by hand. Take them out when you "
            "apply this profile, so that it alone sets them."
        )
    if snapshot.kernel:
        notes.append(
            "A snapshot holds only the kernel arguments and sysctls that are usual in tuning. Look "
            "in /proc/cmdline and /etc/sysctl.d for others."
        )
    if snapshot.ledger.current.intent is not None:
        notes.append("nodetune tunes this node already. Its own profile says more than this one.")
    notes += [f"{each} also tunes this node. Stop it first." for each in snapshot.system.writers]
    notes += [
        f"{each.file} would override nodetune's {each.attribute} for {each.unit}. Delete it."
        for each in snapshot.system.overrides
    ]
    return notes
