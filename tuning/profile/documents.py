"""Checks of the documents that no pydantic model owns: snapshots and kubelet's drop-in."""

import json
from pathlib import Path

import jsonschema
import yaml

from tuning.model import codec, layout
from tuning.model.errors import refusal
from tuning.model.formats import NewerFormatError, newer_file
from tuning.model.kube.kubelet_config import API_VERSION, KIND
from tuning.model.ledger import Desired
from tuning.model.snapshot import Snapshot
from tuning.profile.snapshot_checks import check_snapshot
from tuning.profile.yaml_file import read_text
from tuning.profile.yaml_reader import error_at

MAX_SNAPSHOT_BYTES = 16 << 20

_TEXT_MAP = {"type": ["object", "null"], "additionalProperties": {"type": "string"}}
_DROP_IN = {
    "type": "object",
    "required": ["apiVersion", "kind"],
    "additionalProperties": False,
    "properties": {
        "apiVersion": {"const": API_VERSION},
        "kind": {"const": KIND},
        "reservedSystemCPUs": {"type": "string", "pattern": "^[0-9,-]+$"},
        "systemReserved": _TEXT_MAP,
        "kubeReserved": _TEXT_MAP,
        "evictionHard": _TEXT_MAP,
        "systemReservedCgroup": {"const": ""},
        "kubeReservedCgroup": {"const": ""},
        "enforceNodeAllocatable": {"type": "array", "items": {"enum": ["pods", "none"]}},
        "cpuManagerPolicy": {"enum": ["none", "static"]},
        "cpuManagerPolicyOptions": _TEXT_MAP,
        "memoryManagerPolicy": {"enum": ["None", "Static"]},
        "reservedMemory": {
            "type": "array",
            "items": {
                "required": ["numaNode", "limits"],
                "properties": {"numaNode": {"type": "integer"}, "limits": _TEXT_MAP},
            },
        },
        "topologyManagerPolicy": {
            "enum": ["none", "best-effort", "restricted", "single-numa-node"]
        },
        "topologyManagerScope": {"enum": ["container", "pod"]},
        "topologyManagerPolicyOptions": _TEXT_MAP,
    },
}


def check_kubelet_drop_in(desired: Desired) -> None:
    """A drop-in that kubelet cannot parse stops it, so check the very text that it will read."""
    for setting in desired.settings:
        if setting.target.name.endswith(f"/{layout.KUBELET_DROP_IN}"):
            drop_in = yaml.safe_load(setting.value)
            for error in jsonschema.Draft202012Validator(_DROP_IN).iter_errors(drop_in):
                key, fix = error.json_path[2:], "Correct that value in kubelet's own configuration."
                cause = f"kubelet would refuse {key} in the drop-in: {error.message}"
                raise refusal("kubelet", cause, fix)


def load_snapshot(path: Path) -> Snapshot:
    fix = "Record it again with `nodetune snapshot`."
    try:
        data = json.loads(read_text(path, MAX_SNAPSHOT_BYTES))
        snapshot = codec.decode(Snapshot, data)
        check_snapshot(snapshot, data)
    except json.JSONDecodeError as error:
        raise error_at(f"{path}:{error.lineno}", f"not valid JSON: {error.msg}", fix) from None
    except NewerFormatError as error:
        raise newer_file(str(path), error) from None
    except (ValueError, RecursionError) as error:
        raise error_at(str(path), f"not a usable snapshot: {error}", fix) from None
    return snapshot
