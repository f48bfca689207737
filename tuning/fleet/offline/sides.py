"""A host before its plan, and after it and any reboot: its sets, and what pods can have."""

from dataclasses import dataclass, replace

from tuning.features.kernel.huge_pages import changed_counts, plan_pools, wanted_counts
from tuning.fleet.job import Job
from tuning.fleet.offline.hardware import EarlierHardware
from tuning.fleet.offline.risks import kubelet_configs
from tuning.model.errors import InputError
from tuning.model.idset import IdSet
from tuning.model.intent import ISOLATED
from tuning.model.kube import kubelet_config as config_of
from tuning.model.ledger import Desired
from tuning.model.snapshot import Fields, Snapshot
from tuning.model.topology import Counts, Topology, with_counts


@dataclass(frozen=True)
class Side:
    desired: Desired
    topology: Topology
    config: Fields

    @property
    def sets(self) -> dict[str, IdSet]:
        cpus = self.desired.allocation.cpus if self.desired.allocation else {}
        return {name: each for name, each in cpus.items() if each}

    @property
    def allocatable_millis(self) -> int:
        return config_of.allocatable_millis(self.config, self.topology)

    def allocatable_memory(self, total: int | None) -> int | None:
        """Hosts that share a plan each have their own `total`."""
        return config_of.allocatable_memory(self.config, replace(self.topology, memory_bytes=total))


def sides(job: Job, earlier: EarlierHardware | None) -> tuple[Side, Side]:
    desired, snapshot = job.planned
    held, changes = snapshot.ledger.current, job.found.changes
    configs = kubelet_configs(desired, snapshot, changes)
    # Pages that are taken at boot are in no change but the command line's.
    booted = _pages(held, snapshot, at_boot_only=True)
    before = with_counts(snapshot.topology, booted)
    if earlier:
        before = with_counts(earlier.snapshot.topology, _pages(held, earlier.snapshot))
    counts = {**dict.fromkeys(booted, 0), **changed_counts(changes), **_pages(desired, snapshot)}
    after = with_counts(snapshot.topology, counts)
    return Side(held, before, configs[0]), Side(desired, after, configs[1])


def _pages(desired: Desired, snapshot: Snapshot, at_boot_only: bool = False) -> Counts:
    allocation = desired.own_allocation or desired.allocation
    if not (desired.intent and allocation):
        return {}
    entries = (
        each for each in desired.intent.kernel.huge_pages if each.at_boot or not at_boot_only
    )
    try:
        return wanted_counts(plan_pools(entries, allocation.cpus[ISOLATED], snapshot))
    except InputError:  # an applied profile that the machine no longer fits
        return {}
