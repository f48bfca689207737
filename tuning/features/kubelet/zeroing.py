"""Keeping kubelet from zeroing our extended resources, and then killing the pods that hold them.

It zeroes them when it takes the machine for a new one, by an empty device-plugin folder. So each
start first puts something there: a folder, since some versions delete any file.
"""

from __future__ import annotations

from tuning.model import layout
from tuning.model.intent import Intent
from tuning.model.snapshot import Kubelet

PLUGIN_FOLDER = "/var/lib/kubelet/device-plugins"  # whatever kubelet's root directory
MARKER = f"{PLUGIN_FOLDER}/nodetune"


def drop_in(kubelet: Kubelet) -> str:
    unit = layout.safe_name(kubelet.unit)
    return f"{layout.RUNTIME_UNIT_DIR}/{unit}.d/20-nodetune-resources.conf"


def is_at_risk(intent: Intent | None) -> bool:
    """Kubelet takes Koordinator's names, in kubernetes.io, for native ones, and leaves them be."""
    if intent is None:
        return False
    batch = intent.colocation.batch
    return bool(intent.isolated or intent.scheduler.pools or (batch and batch.names == "katalyst"))
