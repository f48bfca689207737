"""Writing the drop-in that keeps kubelet from zeroing resources."""

import posixpath

from tuning.features.kubelet.zeroing import MARKER, PLUGIN_FOLDER, drop_in, is_at_risk
from tuning.features.render import render
from tuning.host import systemd
from tuning.host.machine import Machine, describe
from tuning.model.errors import HostError
from tuning.model.ledger import Desired
from tuning.model.snapshot import Kubelet


def after_commit(machine: Machine, before: Desired, after: Desired, kubelet: Kubelet) -> list[str]:
    """Each boot commits too. Pods may hold what a profile no longer offers, so only a removal
    takes this away."""
    path = drop_in(kubelet)
    try:
        if after.intent is None:
            machine.delete_if_empty(MARKER)
            if machine.exists(path):
                machine.delete(path)
                machine.delete_if_empty(posixpath.dirname(path))
                systemd.reload(machine)
        elif is_at_risk(after.intent):
            if machine.exists(PLUGIN_FOLDER):
                machine.make_folder(MARKER)
            text = render("kubelet-resources.conf", folder=PLUGIN_FOLDER, marker=MARKER)
            if machine.read(path) != text:
                machine.write(path, text)
                systemd.reload(machine)
    except (HostError, OSError) as error:
        return [f"{path}, which keeps kubelet from zeroing resources, is stale: {describe(error)}"]
    return []
