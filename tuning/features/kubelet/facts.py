"""Reading kubelet's state files and its health."""

from dataclasses import replace

from tuning.features.contract import Probe
from tuning.features.kubelet import zeroing
from tuning.features.kubelet.state import parse_cpu_state, parse_memory_state
from tuning.host import store
from tuning.host.cgroups.tree import Cgroups, cgroup_of
from tuning.host.kubelet import health
from tuning.model import layout
from tuning.model.kube.kubelet_config import minor_version, pod_scheme
from tuning.model.setting import Kind, Target


def read(probe: Probe) -> None:
    kubelet = probe.snapshot.kubelet
    cpu = probe.machine.read(f"{kubelet.root_dir}/{layout.CPU_STATE}")
    memory = probe.machine.read(f"{kubelet.root_dir}/{layout.MEMORY_STATE}")
    cgroups, classes = Cgroups(probe.machine), pod_scheme(kubelet).parents.values()
    idle = {each: f"{cgroups.path(cgroup_of(each), 'cpu')}/cpu.idle" for each in classes}
    probe.live = replace(
        probe.live,
        cpu_state=None if cpu is None else parse_cpu_state(cpu, minor_version(kubelet)),
        memory_state=None if memory is None else parse_memory_state(memory),
        kubelet_healthy=kubelet.running is not None and health.answers(kubelet.running),
        idle_classes=tuple(each for each in classes if probe.machine.line(idle[each]) == "1"),
        kubelet_may_zero=zeroing.is_at_risk(probe.snapshot.ledger.current.intent)
        and zeroing.MARKER not in probe.machine.value(zeroing.drop_in(kubelet))
        and not probe.machine.exists(store.JOURNAL),
    )
    probe.targets.append(Target(Kind.FILE, f"{kubelet.config_dir}/{layout.KUBELET_DROP_IN}"))
    if kubelet.flag_home:
        probe.targets.append(Target(Kind.FLAG, kubelet.flag_home.file, kubelet.flag_home.variable))
