"""What the Node offers the scheduler, against what the agent should have published."""

from collections.abc import Iterator, Mapping

from tuning.features.cpu.reservation import in_force
from tuning.features.pods.capacity import advertised_isolated_cpus, advertised_pools
from tuning.model.intent import ISOLATED_RESOURCE
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.setting import Change, Check, Target, drift_check
from tuning.model.snapshot import Snapshot


def checks(
    desired: Desired, snapshot: Snapshot, live: Live, changes: Mapping[Target, Change]
) -> Iterator[Check]:
    """Where the scheduler counts no pools, only kubelet's zero is a fault: it kills pods."""
    if not desired.intent or live.advertised is None or live.pods is None:
        return
    is_counted = desired.intent.scheduler.pools
    desired, _ = in_force(desired, snapshot.reservation, snapshot.topology)
    wanted = advertised_pools(desired, live.pods)
    wanted[ISOLATED_RESOURCE] = advertised_isolated_cpus(desired, live.pods)
    advice = f"The agent publishes it, moments after an apply. {snapshot.agent_advice}"
    for name in sorted({*wanted, *live.advertised}):
        amount, found = wanted.get(name) or None, live.advertised.get(name)
        if (is_counted and (amount or found)) or (amount and found == 0):
            texts = str(amount or "none"), "none" if found is None else str(found)
            yield drift_check(f"Node {name}", amount == found, *texts, advice)
