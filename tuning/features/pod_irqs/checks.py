"""The kernel's lists and irqbalance's bans, against the pods that ask. None fails an apply."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tuning.features.pod_irqs.asking import obstacle, quiet_cpus
from tuning.features.pods.placements import planned_placements
from tuning.model.idset import format_list
from tuning.model.kernel import PodIrqFacts
from tuning.model.kube.placement import Placement
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.setting import Change, Check, Status, Target, drift_check
from tuning.model.snapshot import Snapshot

LEFT_OVER = "CPUs kept free of IRQs for no pod"
_MOST_NAMED = 5


def checks(
    desired: Desired, snapshot: Snapshot, live: Live, changes: Mapping[Target, Change]
) -> Iterator[Check]:
    facts, advice = live.pod_irqs, snapshot.agent_advice
    if facts is None:
        return
    placements = planned_placements(desired, snapshot, live)
    for pod in (each for each in placements if each.request.quiet_irqs):
        if why := obstacle(pod, desired):
            note = f"Interrupts stay, since {why}. Give it dedicated CPUs, or drop the annotation."
            name = f"pod {pod.name} interrupts"
            yield Check(name, Status.NOT_ENFORCED, "none", "any", note, decisive=False)
        elif pod.uid in live.cgroups:
            yield from _pod_checks(pod, facts, advice)
    if idle := facts.held - quiet_cpus(placements, desired):
        yield drift_check(LEFT_OVER, False, "none", format_list(idle), advice)


def _pod_checks(pod: Placement, facts: PodIrqFacts, advice: str) -> Iterator[Check]:
    cpus, target = format_list(pod.cpus), f"pod {pod.name} interrupts"
    wanted = f"off CPUs {cpus}"
    if not facts.default:
        note = "/proc/irq/default_smp_affinity could not be read. Is /proc/irq mounted over?"
        yield Check(target, Status.UNKNOWN, wanted, None, note, decisive=False)
        return
    names = ["new IRQs"] if facts.default & pod.cpus else []
    names += [f"IRQ {name}" for name, each in facts.movable.items() if each & pod.cpus]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    found = f"{', '.join(names[:_MOST_NAMED])}{more} may run there" if names else wanted
    yield drift_check(target, not names, wanted, found, advice)
    for irq in facts.unmoved:
        if irq.refusal and irq.cpus & pod.cpus:
            note = (
                f"The kernel would not move it: {irq.refusal}. Give devices fewer queues "
                "(`ethtool -L`), or boot with `kernel.boot.irqAffinity`. The agent tries again "
                "every five minutes."
            )
            name, found = f"pod {pod.name} IRQ {irq.name}", format_list(irq.cpus)
            yield Check(name, Status.NOT_ENFORCED, wanted, found, note, decisive=False)
    if facts.irqbalance_bans is not None:
        banned = pod.cpus & facts.irqbalance_bans
        note = f"{advice} In `systemctl cat irqbalance`, no file after nodetune's may set bans."
        found = f"bans {format_list(banned) or 'none of them'}"
        name = f"pod {pod.name} irqbalance"
        yield drift_check(name, banned == pod.cpus, f"bans {cpus}", found, note)
