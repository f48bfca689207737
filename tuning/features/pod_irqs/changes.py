"""What an apply does for pods that ask for no interrupts, and what it cannot."""

from collections.abc import Iterator

from tuning.features.contract import Diff
from tuning.features.pod_irqs.asking import obstacle
from tuning.features.pod_irqs.checks import LEFT_OVER, checks
from tuning.features.pods.placements import planned_placements
from tuning.model.idset import EMPTY
from tuning.model.setting import Change, Impact, Kind, Status, Target


def changes(diff: Diff) -> None:
    for each in checks(diff.desired, diff.snapshot, diff.live, {}) if diff.live else ():
        if each.status is Status.DRIFT:
            is_over = each.target == LEFT_OVER
            why = "no longer wanted" if is_over else "it asks for no interrupts"
            name, _, attribute = (each.target, "", "") if is_over else each.target.rpartition(" ")
            target = Target(Kind.POD, name, attribute)
            diff.changes.append(Change(target, each.found, each.wanted, Impact.LIVE, why))


def warnings(diff: Diff) -> Iterator[str]:
    desired, live = diff.desired, diff.live
    if not (live and live.pod_irqs and desired.intent):
        return
    facts, told = live.pod_irqs, desired.quiet_cpus if desired.intent.kernel.irqs else EMPTY
    for pod in planned_placements(desired, diff.snapshot, live):
        if not pod.request.quiet_irqs:
            continue
        if why := obstacle(pod, desired):
            yield f"Interrupts stay on the CPUs of the pod {pod.name}: {why}."
            continue
        cpus, place = pod.cpus - told, f"the CPUs of the pod {pod.name}"
        if staying := ", ".join(name for name, each in facts.fixed.items() if each & cpus):
            yield f"Only the kernel can move these IRQs, and they stay on {place}: {staying}."
        unmoved = [each for each in facts.unmoved if each.cpus & cpus]
        if stuck := ", ".join(f"{each.name} ({each.refusal})" for each in unmoved if each.refusal):
            yield f"The kernel would not move these IRQs off {place}: {stuck}."
        if late := ", ".join(each.name for each in unmoved if not each.refusal):
            yield f"These IRQs leave {place} only after their next interrupt: {late}."
