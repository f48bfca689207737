"""Taking back what the agent published, once a change has committed."""

import contextlib

from tuning.features.reporting.node_api import NodeApi
from tuning.features.reporting.report import CONDITION, NodeReport
from tuning.features.reporting.topology_api import withdraw_topology
from tuning.host import store
from tuning.host.kubelet.discovery import find_credentials
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.intent import ISOLATED_RESOURCE
from tuning.model.ledger import Desired
from tuning.model.snapshot import Kubelet


def after_commit(
    machine: Machine, before: Desired, after: Desired, kubelet: Kubelet
) -> tuple[str, ...]:
    """Returns a warning for what could not be taken back."""
    folder = before.intent and before.intent.metrics_folder
    if folder and not (after.intent and after.intent.metrics_folder == folder):
        with contextlib.suppress(OSError):
            machine.delete(f"{folder}/{layout.METRICS_FILE}")
    if after.intent is None:
        with contextlib.suppress(OSError):
            machine.delete(store.RESERVATION)
            machine.delete_if_empty(layout.STATE_DIR)
    if after.intent is None and kubelet.joined:
        try:
            api = NodeApi(machine, *find_credentials(machine))
            api.publish(NodeReport())
            withdraw_topology(api)
        except HostError as error:
            return (
                f"The Node may still have nodetune.io/ labels, {CONDITION}, "
                f"{ISOLATED_RESOURCE}, pools and batch capacity: "
                f"{error}. Apply and remove again once the API is back.",
            )
    return ()
