"""Where IRQs run, on a node where a pod asks for none or did."""

from dataclasses import replace

from tuning.features.contract import Probe
from tuning.features.pods import qos_defaults
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.intent import NO_IRQ_BALANCING, QUIET_IRQS
from tuning.model.kernel import PodIrqFacts, UnmovedIrq


def read(probe: Probe) -> None:
    live = probe.live
    traits = (*qos_defaults.TRAITS, *(e for intent in probe.intents for e in intent.qos.traits))
    keys = {each.annotation for each in traits if each.name in (QUIET_IRQS, NO_IRQ_BALANCING)}
    if (
        any(keys & pod.annotations.keys() for pod in live.pods or ())
        or any(each.request.quiet_irqs for each in live.checkpoint.placements)
        or probe.machine.exists(layout.POD_IRQS)
    ):
        probe.live = replace(live, pod_irqs=_read(probe.machine))


def _read(machine: Machine) -> PodIrqFacts:
    from tuning.features.pod_irqs import irqbalance, record
    from tuning.host import irqs

    recorded, lists = record.load(machine), irqs.read_lists(machine)
    stuck = recorded.stuck(lists)
    refused = (
        UnmovedIrq(irqs.name(machine, irq), irqs.effective(machine, irq), each.refusal)
        for irq, each in stuck.items()
    )
    return PodIrqFacts(
        held=recorded.cpus,
        default=irqs.read_default(machine),
        movable={
            irqs.name(machine, irq): cpus
            for irq, cpus in lists.items()
            if irq not in stuck and irqs.is_movable(machine, irq)
        },
        fixed=irqs.read_fixed(machine),
        unmoved=(*refused, *irqs.read_deferred(machine)),
        irqbalance_bans=irqbalance.read_bans(machine),
    )
