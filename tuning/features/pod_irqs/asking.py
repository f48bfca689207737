"""Which pods ask for no interrupts, and which of them can have that."""

from collections.abc import Iterable

from tuning.model.idset import IdSet, union
from tuning.model.kube.placement import Placement
from tuning.model.ledger import Desired


def obstacle(placement: Placement, desired: Desired) -> str:
    """A pod that uses the shared pool too has none: interrupts leave its own CPUs."""
    if desired.kubelet_pins_pods:
        return "under kubelet's static policy, pods' CPUs are kubelet's to write"
    if not placement.is_dedicated:
        return "it has no dedicated CPUs"
    return "" if desired.pod_scheme else "the profile divides no CPUs"


def quiet_cpus(placements: Iterable[Placement], desired: Desired) -> IdSet:
    asking = (each for each in placements if each.request.quiet_irqs)
    return union(each.cpus for each in asking if not obstacle(each, desired))
