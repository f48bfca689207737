"""A node part-way through its life, for tests of topology reports."""

from tests.support.machines import regular
from tuning.features.cpu.allocate import allocate
from tuning.features.pods.classify import classify
from tuning.features.pods.place import place
from tuning.features.reporting.zones import Pinning
from tuning.model.allocation import Reservation
from tuning.model.idset import parse_list
from tuning.model.intent import Amount, Intent, Isolated, Reserved
from tuning.model.kube.placement import Checkpoint

# Node n has the cores 4n to 4n + 3, and 8Gi. CPUs c and c + 12 are siblings.
TOPOLOGY = regular(1, 3, 12, 2, l3=6, node_gib=8)
INTENT = Intent(Reserved(Amount("2")), Isolated(numa_nodes=parse_list("1-2")))


def pinning(*pods, intent=INTENT, topology=TOPOLOGY):
    """The pods arrive one at a time, as the agent meets them."""
    allocation, placements = allocate(intent, topology), []
    for count in range(1, len(pods) + 1):
        claims = [classify(pod, intent) for pod in pods[:count]]
        earlier = Checkpoint(placements=tuple(placements)).assignments
        placements = place(intent, allocation, topology, claims, earlier)
    return Pinning(intent, topology, allocation, Reservation(), placements, pods)
