"""Before a transaction's first write, which may give a partition's CPUs to a pool."""

from tuning.features.pods.partition_files import make_way
from tuning.host.machine import Machine
from tuning.model.ledger import Desired


def before_writes(machine: Machine, desired: Desired) -> None:
    make_way(machine, desired.allocation)
