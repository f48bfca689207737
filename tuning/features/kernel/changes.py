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
    desired, live, quiet = diff.desired, diff.live, diff.desired.quiet_cpus
    if not (live and desired.intent and desired.intent.kernel.irqs):
        return
    if staying := ", ".join(name for name, cpus in live.fixed_irqs.items() if cpus & quiet):
        yield f"Only the kernel can move these IRQs, and they stay on quiet CPUs: {staying}."
    unmoved = [each for each in live.unmoved_irqs if each.cpus & quiet]
    if stuck := ", ".join(f"{each.name} ({each.refusal})" for each in unmoved if each.refusal):
        yield f"The kernel would not move these IRQs off the quiet CPUs: {stuck}."
    if late := ", ".join(each.name for each in unmoved if not each.refusal):
        yield f"These IRQs leave the quiet CPUs only after their next interrupt: {late}."


def remember(ledger: Ledger, snapshot: Snapshot) -> Ledger:
    return replace(ledger, boot_keys=keys_of_ours(ledger.current, snapshot))
