"""What the running kubelet started with, and whether it is well."""

from collections.abc import Iterator, Mapping

from tuning.features.kubelet import zeroing
from tuning.model.kube import kubelet_config as config_of
from tuning.model.ledger import Desired
from tuning.model.live import Live
from tuning.model.quantity import exact_bytes
from tuning.model.setting import APPLY, Change, Check, Kind, Setting, Status, Target, drift_check
from tuning.model.snapshot import Kubelet, Snapshot


def checks(
    desired: Desired, snapshot: Snapshot, live: Live, changes: Mapping[Target, Change]
) -> Iterator[Check]:
    for setting in desired.settings:
        if setting.target.kind is Kind.KUBELET and setting.target not in changes:
            yield _field_check(setting, snapshot.kubelet)
    if snapshot.kubelet.joined:
        yield _kubelet_health(snapshot, live)
    counted = live.kubelet_huge_page_bytes
    if desired.intent and desired.intent.kernel.huge_pages and counted is not None:
        held = sum(node.hugepage_bytes for node in snapshot.topology.nodes)
        advice = f"Restart {snapshot.kubelet.unit}: it counts them as it starts."
        sizes = exact_bytes(held), exact_bytes(counted)
        yield drift_check("huge pages that kubelet offers", held == counted, *sizes, advice)
    if live.kubelet_may_zero and zeroing.is_at_risk(desired.intent):
        advice = f"{APPLY} Until then, a restart of kubelet may kill pods that hold our resources."
        yield drift_check(zeroing.drop_in(snapshot.kubelet), False, "present", "missing", advice)
    for name in live.idle_classes if desired.intent else ():
        advice = "Set it to 0: kubelet cannot write an idle cgroup's weight, and may not restart."
        yield drift_check(f"{name} cpu.idle", False, "0", "1", advice)


def _field_check(setting: Setting, kubelet: Kubelet) -> Check:
    """No change is due, so a running kubelet has what its files give. A flag may still beat us."""
    name, ours = setting.target.attribute, config_of.own_fields(Desired(settings=(setting,)))
    found = kubelet.running or config_of.configured(kubelet, ours)
    wanted = config_of.merge_layers(found, {"": ours}, {})
    status = Status.OK if wanted[name] == found[name] else Status.DRIFT
    advice = "" if status is Status.OK else "A flag or a later drop-in overrides it."
    shown = config_of.shown
    if kubelet.edited and status is Status.OK:
        advice = (
            f"{kubelet.edited[0]} changed after {kubelet.unit} started, and its journal does not "
            "show kubelet's flags. Restart it."
        )
        return Check(str(setting.target), Status.UNKNOWN, shown(wanted[name]), None, advice, False)
    return Check(str(setting.target), status, shown(wanted[name]), shown(found[name]), advice)


def _kubelet_health(snapshot: Snapshot, live: Live) -> Check:
    unit = snapshot.kubelet.unit
    if live.kubelet_healthy:
        return Check(unit, Status.OK, "healthy", "healthy", decisive=False)
    found = "unhealthy" if snapshot.kubelet.running else "not running"
    advice = f"See `journalctl -u {unit}`."
    return Check(unit, Status.UNKNOWN, "healthy", found, advice, decisive=False)
