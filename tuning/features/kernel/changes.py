"""What the kernel's settings cost: a reboot, or kubelet's count of huge pages."""

from collections.abc import Iterator
from dataclasses import replace

from tuning.features.contract import Diff
from tuning.features.kernel.boot_arguments import keys_of_ours, reboot_changes
from tuning.features.kernel.huge_pages import changed_counts
from tuning.model.ledger import Ledger
from tuning.model.snapshot import Snapshot


def changes(diff: Diff) -> None:
    diff.huge_pages = changed_counts(diff.changes)
    diff.changes += reboot_changes(diff.desired, diff.snapshot)


def warnings(diff: Diff) -> Iterator[str]:
    desired, fixed = diff.desired, diff.live.fixed_irqs if diff.live else {}
    staying = ", ".join(name for name, cpus in fixed.items() if cpus & desired.quiet_cpus)
    if staying and desired.intent and desired.intent.kernel.irqs:
        yield f"Only the kernel can move these IRQs, and they stay on quiet CPUs: {staying}."


def remember(ledger: Ledger, snapshot: Snapshot) -> Ledger:
    return replace(ledger, boot_keys=keys_of_ours(ledger.current, snapshot))
