"""Which pods ask for no interrupts, and which of them can have that."""

from collections.abc import Iterable

from tuning.features.pods.partitions import why_ineligible
from tuning.model.idset import IdSet, union
from tuning.model.kube.placement import Placement
from tuning.model.ledger import Desired


def obstacle(placement: Placement, desired: Desired) -> str:
    why = why_ineligible(placement, desired.kubelet_pins_pods)
    return why or ("" if desired.pod_scheme else "the profile divides no CPUs")


def quiet_cpus(placements: Iterable[Placement], desired: Desired) -> IdSet:
    asking = (each for each in placements if each.request.quiet_irqs)
    return union(each.cpus for each in asking if not obstacle(each, desired))
