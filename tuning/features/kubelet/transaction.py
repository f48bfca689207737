"""Keeping kubelet from zeroing our extended resources, and then killing the pods that hold them.

It zeroes them when it takes the machine for a new one, by an empty device-plugin folder. So each
start first puts something there: a folder, since some versions delete any file.
"""

from tuning.features.render import render
from tuning.host import systemd
from tuning.host.machine import Machine, describe
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.intent import Intent
from tuning.model.ledger import Desired
from tuning.model.snapshot import Kubelet

PLUGIN_FOLDER = "/var/lib/kubelet/device-plugins"  # whatever kubelet's root directory
MARKER = f"{PLUGIN_FOLDER}/nodetune"


def _offers_extended_resources(intent: Intent) -> bool:
    """Kubelet takes Koordinator's names, in kubernetes.io, for native ones, and leaves them be."""
    batch = intent.colocation.batch
    return bool(intent.isolated or intent.scheduler.pools or (batch and batch.names == "katalyst"))


def after_commit(machine: Machine, before: Desired, after: Desired, kubelet: Kubelet) -> list[str]:
    """Each boot commits too. Pods may hold what a profile no longer offers, so only a removal
    takes this away."""
    folder = f"{layout.RUNTIME_UNIT_DIR}/{layout.safe_name(kubelet.unit)}.d"
    path = f"{folder}/20-nodetune-resources.conf"
    try:
        if after.intent is None:
            machine.delete_if_empty(MARKER)
            if machine.exists(path):
                machine.delete(path)
                machine.delete_if_empty(folder)
                systemd.reload(machine)
        elif _offers_extended_resources(after.intent):
            if machine.exists(PLUGIN_FOLDER):
                machine.make_folder(MARKER)
            text = render("kubelet-resources.conf", folder=PLUGIN_FOLDER, marker=MARKER)
            if machine.read(path) != text:
                machine.write(path, text)
                systemd.reload(machine)
    except (HostError, OSError) as error:
        return [f"{path}, which keeps kubelet from zeroing resources, is stale: {describe(error)}"]
    return []
