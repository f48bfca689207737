"""OpenShift's PerformanceProfile, as a profile that gives what its operator renders."""

from itertools import combinations
from typing import NamedTuple

from tuning.features.kubelet.rules import FULL_CORES, STRICT, option_clashes
from tuning.model.idset import EMPTY, IdSet, format_list
from tuning.profile.importers import command_line, kubelet_fields
from tuning.profile.importers.command_line import (
    Word,
    carry_command_line,
    page_size,
    split_line,
    words,
)
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field

_GROUP = "performance.openshift.io"
_ALWAYS = "OpenShift always sets it"
_PAGE_SIZES = ("64k", "2M", "32M", "512M", "1G", "16G")
_ARM_PAGE_SIZES = ("64k", "32M", "512M", "16G")
PROCESSORS = ("intel", "amd", "arm")
# From TuneD's network-latency, in the release that the operator carries.
_INHERITED_ARGUMENTS = "skew_tick=1 tsc=reliable rcupdate.rcu_normal_after_boot=1"
_SYSCTLS = {
    "kernel.hung_task_timeout_secs": 600,
    "kernel.nmi_watchdog": 0,
    "kernel.timer_migration": 1,
    "net.ipv4.tcp_fastopen": 3,
    "vm.dirty_background_ratio": 3,
    "vm.dirty_ratio": 10,
    "vm.stat_interval": 10,
    "vm.swappiness": 10,
}
# From TuneD's network-latency, which OpenShift builds on. A real-time kernel has none of them.
_INHERITED_SYSCTLS = {
    "kernel.numa_balancing": 0,
    "net.core.busy_poll": 50,
    "net.core.busy_read": 50,
}
_REAL_TIME_SYSCTLS = {"kernel.sched_rt_runtime_us": -1}
_WIRING = "This is OpenShift's own wiring. An inventory says which hosts get a profile."
_NO_KEY = {
    "nodeSelector": "Give it as the `selector` of a group in the inventory.",
    "machineConfigLabel": _WIRING,
    "machineConfigPoolSelector": _WIRING,
    "hardwareTuning": "A profile sets governors and idle states, but no highest frequency.",
}


class _Cpus(NamedTuple):
    reserved: IdSet
    isolated: IdSet
    shared: IdSet
    ovs: IdSet


class _Hints(NamedTuple):
    real_time: bool
    high_power: bool
    per_pod_power: bool
    mixed_cpus: bool


def import_performance_profile(draft: Draft, root: Field, processor: str | None = None) -> None:
    spec, annotations = root["spec"], root["metadata"]["annotations"]
    versions = [f"{_GROUP}/{each}" for each in ("v2", "v1", "v1alpha1")]
    is_v2 = root["apiVersion"].choice(*versions) == versions[0]
    cpus, hints = _cpus(spec["cpu"]), _hints(spec["workloadHints"])
    snippet = annotations["kubeletconfig.experimental"].open_json()
    uses_dra = kubelet_fields.go_switch(annotations[f"{_GROUP}/dra-resource-management"])
    if uses_dra:
        _leave_to_dra(draft, spec, snippet, hints)
    else:
        _reserved(draft, spec["cpu"], cpus, hints)
        _kubelet(draft, spec["numa"]["topologyPolicy"], snippet)
    if not hints.mixed_cpus:
        draft.lose(spec["cpu"]["shared"], "Without `mixedCpus`, OpenShift reserves none of these.")
    _live_knobs(draft, spec, cpus, hints, irqs_by_default=not is_v2)
    by_vendor = _vendor_words(draft, spec, hints, processor or _presumed_processor(draft, spec))
    carry_command_line(draft, _command_line(spec, cpus, hints, by_vendor), cpus.isolated)
    _huge_pages_by_node(draft, spec["hugepages"])
    _leave_behind(draft, spec, hints)
    draft.lose_unread(snippet, "A profile has no key for it. Set it in kubelet's configuration.")
    for name, annotation in annotations.entries().items():
        if name.startswith(f"{_GROUP}/"):
            draft.lose_unread(annotation, "It steers OpenShift's operator or CRI-O.")


def _cpus(cpu: Field) -> _Cpus:
    sets = {name: cpu[name].cpus() for name in ("reserved", "isolated", "shared", "ovsDpdk")}
    for name in ("reserved", "isolated"):
        if not sets[name]:
            raise cpu[name].error("this field is required", 'Add a list such as "0-3,8".')
    listed = {**sets, "offlined": cpu["offlined"].cpus()}
    for first, second in combinations(listed, 2):
        if both := listed[first] & listed[second]:
            cause = f"CPUs {format_list(both)} are also in {cpu[first].name}"
            raise cpu[second].error(cause, "Take them out of one of the two.")
    return _Cpus(*sets.values())


def _hints(given: Field) -> _Hints:
    off_by_default = ("highPowerConsumption", "perPodPowerManagement", "mixedCpus")
    hints = _Hints(given["realTime"].switch(True), *(given[key].switch() for key in off_by_default))
    if hints.high_power and hints.per_pod_power:
        cause = "OpenShift refuses it beside highPowerConsumption"
        raise given["perPodPowerManagement"].error(cause, "Keep one of the two.")
    return hints


def _reserved(draft: Draft, cpu: Field, cpus: _Cpus, hints: _Hints) -> None:
    shared = cpus.shared if hints.mixed_cpus else EMPTY
    parts = {"reserved": cpus.reserved, "shared": shared, "ovsDpdk": cpus.ovs}
    why = " + ".join(cpu[name].name for name, each in parts.items() if each)
    draft.put("reserved.cpuset", format_list(EMPTY.union(*parts.values())), why=why)
    draft.put("reserved.confine", True, why="in place of systemd.cpu_affinity")
    if hints.mixed_cpus:
        draft.lose(
            cpu["shared"],
            "These are reserved, as on OpenShift, but no pinned container can borrow them. They "
            "are not nodetune's shared pool.",
        )
    draft.lose(
        cpu["ovsDpdk"],
        "These are reserved, and in the kernel arguments, as on OpenShift. But host work and "
        "kernel workers may run on them: a profile keeps no reserved CPU quiet.",
    )


def _kubelet(draft: Draft, given: Field, snippet: Field) -> None:
    policy = given.choice("best-effort", "none", "restricted", "single-numa-node")
    draft.put("kubelet.cpuManagerPolicy", "static", why="kubelet pins pods, as on OpenShift")
    draft.put(
        f"{kubelet_fields.CPU_OPTIONS_KEY}.{STRICT}",
        False,
        why="OpenShift lets pods that are not pinned use the reserved CPUs. Delete this line to "
        "keep them off.",
    )
    if policy == "single-numa-node":
        draft.put(f"{kubelet_fields.CPU_OPTIONS_KEY}.{FULL_CORES}", True, why=f"with {policy}")
    kubelet_fields.carry_options(draft, snippet, "cpuManagerPolicyOptions")
    _refuse_clashes(draft, snippet["cpuManagerPolicyOptions"], policy)
    draft.put("kubelet.topologyManagerPolicy", policy, given)
    kubelet_fields.carry_options(draft, snippet, "topologyManagerPolicyOptions")
    for name in ("topologyManagerScope", "memoryManagerPolicy"):
        if snippet[name].text():
            draft.put(f"kubelet.{name}", snippet[name].text(), snippet[name])
    if policy in ("restricted", "single-numa-node"):
        draft.put("kubelet.memoryManagerPolicy", "Static", why=f"with {policy}")
        draft.notes.append(
            "OpenShift takes all reserved memory from NUMA node 0. nodetune divides the same sum "
            "among the NUMA nodes of the reserved CPUs."
        )
    kubelet_fields.carry_memory(draft, snippet, "500Mi")
    kubelet_fields.carry_eviction(draft, snippet, "100Mi")
    draft.lose(snippet["reservedMemory"], "nodetune works it out from `reserved.memory`.")
    for_cpus = ("cpuManagerPolicy", "cpuManagerReconcilePeriod", "reservedSystemCPUs")
    for name in (*for_cpus, "topologyManagerPolicy"):
        draft.lose(snippet[name], "OpenShift overwrites it too.")


def _refuse_clashes(draft: Draft, given: Field, policy: str) -> None:
    """Left to the loader, one clash would take every option with it, OpenShift's own too."""
    options = {
        str(place[-1]): str(each.value).lower()
        for place, each in draft.entries.items()
        if place[:2] == ("kubelet", "cpuManagerPolicyOptions")
    }
    for clash in option_clashes("static", options, policy):
        implied = f" single-numa-node turns {FULL_CORES} on, unless it is false here."
        is_implied = FULL_CORES in clash.cause and not given[FULL_CORES].is_given
        raise given.error(clash.cause, f"Keep one of the two.{implied if is_implied else ''}")


def _leave_to_dra(draft: Draft, spec: Field, snippet: Field, hints: _Hints) -> None:
    why = "a DRA driver manages CPUs and memory"
    for name, off in (("cpu", "none"), ("memory", "None"), ("topology", "none")):
        draft.put(f"kubelet.{name}ManagerPolicy", off, why=why)
    kubelet_fields.carry_memory(draft, snippet)
    kubelet_fields.carry_eviction(draft, snippet)
    draft.lose(spec["numa"], "Under DRA, OpenShift ignores it too.")
    draft.lose(
        spec["cpu"]["reserved"],
        "Under DRA, OpenShift gives kubelet no reserved CPUs. With `reserved`, nodetune would set "
        "pods' CPUs against the driver, so host work is not confined either.",
    )
    draft.lose(spec["cpu"]["ovsDpdk"], "Under DRA, these are only in the kernel arguments.")
    if hints.mixed_cpus:
        draft.lose(spec["cpu"]["shared"], "No pinned container can borrow them.")


def _live_knobs(
    draft: Draft, spec: Field, cpus: _Cpus, hints: _Hints, irqs_by_default: bool
) -> None:
    draft.put(
        "kernel.cpuset",
        format_list(cpus.isolated),
        why="spec.cpu.isolated: the CPUs for all pods, pinned or not. nodetune's `isolated` is "
        "kept empty for dedicated pods, so it is not used here.",
    )
    irqs = spec["globallyDisableIrqLoadBalancing"]
    draft.put("kernel.irqs", irqs.switch(irqs_by_default), why=irqs.name)
    draft.put("kernel.workqueues", True, why=_ALWAYS)
    draft.put("kernel.transparentHugePages", "never", why=_ALWAYS)
    if not hints.per_pod_power:
        why = "unless perPodPowerManagement is on"
        draft.put("kernel.power.all.governor", "performance", why=why)
        draft.put("kernel.power.all.maxIdleLatency", "3us", why="for OpenShift's limit of C1")
    has_real_time_kernel = spec["realTimeKernel"]["enabled"].switch()
    for sysctls, why, applies in (
        (_SYSCTLS, _ALWAYS, True),
        (_INHERITED_SYSCTLS, "unless the kernel is real-time", not has_real_time_kernel),
        (_REAL_TIME_SYSCTLS, "workloadHints.realTime, on by default", hints.real_time),
    ):
        for name, value in sysctls.items() if applies else ():
            draft.put(("kernel", "sysctls", name), value, why=why)


def _size(given: Field) -> str:
    size = page_size(given.text())
    if size not in map(page_size, _PAGE_SIZES):
        cause = f"{given.text()} is not a page size" if given.text() else "this field is required"
        raise given.error(cause, f"Write one that OpenShift takes: {', '.join(_PAGE_SIZES)}.")
    return size


def _huge_pages_by_node(draft: Draft, section: Field) -> None:
    pages: dict[tuple[str, int | None], Field] = {}
    for page in section["pages"].items():
        size, node = _size(page["size"]), page["node"].number() if page["node"].is_given else None
        if pages.setdefault((size, node), page) is not page:
            raise page.error("an earlier entry has the same size and node", "Keep one of the two.")
    at_boot = command_line.huge_page_homes(draft)  # additionalKernelArgs can ask for pages too
    for (size, node), page in pages.items():
        if node is not None and {(size, None), (size, node)} & at_boot:
            reason = f"This node gets {size} pages at boot already. Give each node one count."
            draft.lose(page, reason)
        elif node is not None:
            count = page["count"].number(0)
            command_line.put_huge_pages(draft, size, count, node, page["size"], at_boot=False)


def _presumed_processor(draft: Draft, spec: Field) -> str:
    section = spec["hugepages"]
    sizes = [section["defaultHugepagesSize"], *(each["size"] for each in section["pages"].items())]
    is_arm = {page_size(each.text()) for each in sizes} & set(map(page_size, _ARM_PAGE_SIZES))
    if spec["kernelPageSize"].text().lower() == "64k" or is_arm:
        return "arm"
    draft.notes.append(
        "OpenShift's kernel arguments depend on the processor, which the object does not name. "
        "These are Intel's. For others, import with --processor amd or --processor arm."
    )
    return "intel"


def _vendor_words(draft: Draft, spec: Field, hints: _Hints, processor: str) -> list[Word]:
    if processor == "arm":
        return []
    is_intel = processor == "intel"
    line = words("intel_iommu=on iommu=pt" if is_intel else "iommu=pt", processor)
    if hints.real_time:
        line += words("nmi_watchdog=0 mce=off", f"realTime, {processor}")
    if hints.high_power:
        limits = "processor.max_cstate=1" + (" intel_idle.max_cstate=0" if is_intel else "")
        line += words(limits, f"highPowerConsumption, {processor}")
    if hints.high_power and hints.real_time:
        line += words("idle=poll", f"highPowerConsumption with realTime, {processor}")
    if hints.per_pod_power:
        line += words(f"{processor}_pstate=passive", "perPodPowerManagement")
    elif spec["hardwareTuning"].is_given:
        line += words(f"{processor}_pstate=active", "hardwareTuning")
    elif not is_intel:
        line += words("amd_pstate=guided", processor)
    else:
        draft.notes.append(
            "OpenShift also sets intel_pstate, on the node: to `disable` from Sandy Bridge to "
            "Skylake and where it cannot tell, and otherwise to `active`. Add yours to "
            "`kernel.boot.arguments`."
        )
    return line


def _command_line(spec: Field, cpus: _Cpus, hints: _Hints, by_vendor: list[Word]) -> list[Word]:
    quiet, balance = format_list(cpus.isolated | cpus.ovs), spec["cpu"]["balanceIsolated"]
    flags = "managed_irq" if balance.switch(True) else "managed_irq,domain"
    line = [
        *words(f"{_INHERITED_ARGUMENTS} nohz=on rcu_nocbs={quiet} nohz_full={quiet}", _ALWAYS),
        *by_vendor,
        Word(f"isolcpus={flags},{quiet}", balance),
    ]
    if hints.real_time:
        line += words("nosoftlockup rcutree.kthread_prio=11", "realTime")
    if cpus.ovs:
        for_irqs = format_list(cpus.reserved | cpus.isolated | cpus.shared)
        line.append(Word(f"irqaffinity={for_irqs}", why="all but spec.cpu.ovsDpdk"))
    default = spec["hugepages"]["defaultHugepagesSize"]
    if default.is_given:
        line.append(Word(f"default_hugepagesz={_size(default)}", default))
    for page in spec["hugepages"]["pages"].items():
        if not page["node"].is_given:
            line.append(Word(f"hugepagesz={_size(page['size'])}", page))
            line.append(Word(f"hugepages={page['count'].number(0)}", page))
    for given in spec["additionalKernelArgs"].items():
        line += split_line(given.text(), given)
    return line


def _leave_behind(draft: Draft, spec: Field, hints: _Hints) -> None:
    for name, reason in _NO_KEY.items():
        draft.lose(spec[name], reason)
    reason = "nodetune takes no CPU offline. Pods will use those that are on."
    draft.lose(spec["cpu"]["offlined"], reason)
    no_kernels = "nodetune installs no kernel. Install it with the distribution's packages."
    if spec["realTimeKernel"]["enabled"].switch():
        draft.lose(spec["realTimeKernel"]["enabled"], no_kernels)
    if spec["kernelPageSize"].choice("4k", "64k") != "4k":
        draft.lose(spec["kernelPageSize"], no_kernels)
    if spec["net"]["userLevelNetworking"].switch() or spec["net"]["devices"].is_given:
        draft.lose(spec["net"], "nodetune does not set the number of a NIC's queues.")
    draft.notes += [
        "OpenShift's RuntimeClass is CRI-O's doing. Here, pods' *.crio.io annotations for IRQs, "
        "load balancing, quotas and power do nothing, and pods must not name that class.",
        "OpenShift also sets the energy bias, the lowest P-state, kernel threads' priorities and a "
        "5s reconcile period for kubelet. nodetune leaves those alone.",
        "OpenShift's arguments tuned.non_isolcpus and systemd.cpu_affinity, which keep host work "
        "off the isolated CPUs, are left out. `reserved.confine` does that by cpusets.",
        "Every OpenShift node also has TuneD's openshift-node, with limits for ARP, conntrack and "
        "inotify. For those, import a tuned.conf that includes it.",
    ]
    if hints.real_time:
        draft.notes.append(
            "realTime also runs stalld, which nodetune does not. Install it: with "
            "kernel.sched_rt_runtime_us at -1, a busy real-time task can starve kernel threads."
        )
