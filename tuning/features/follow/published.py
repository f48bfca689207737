"""A profile as a ConfigMap holds it: validated, flattened, and in the stored format."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from tuning.features.reporting.report import profile_hash
from tuning.model import codec
from tuning.model.follow import MISSING, REFUSED, WANTED_LABEL, config_map_name
from tuning.model.formats import PUBLISHED_NAME, NewerFormatError
from tuning.model.intent import Intent

KEY = "intent.json"
MAX_BYTES = 128 << 10


@dataclass(frozen=True)
class Published:
    """Either the intent, or why there is none."""

    name: str | None
    intent: Intent | None = None
    state: str = MISSING
    why: str = ""


def identity(intent: Intent) -> str:
    """Of a followed profile, whatever the bounds. Empty for an owner's own."""
    source = intent.follow and intent.follow.source
    return f"{source} {profile_hash(intent)}" if source else ""


def unnamed(name: str | None) -> Published | None:
    """The fault, where `name` could be no published profile's."""
    if not name:
        return Published(None, why=f"neither {WANTED_LABEL} nor `follow.profile` names a profile")
    if not re.fullmatch(PUBLISHED_NAME, name):
        return Published(name, why=f"no profile can be published as {name[:63]!r}")
    return None


def from_config_map(namespace: str, name: str, config_map: dict[str, Any] | None) -> Published:
    """Whatever else the ConfigMap holds is never read."""
    where = f"the ConfigMap {namespace}/{config_map_name(name)}"
    if config_map is None:
        return Published(name, why=f"{where} is not there")
    text = (config_map.get("data") or {}).get(KEY)
    try:
        if text is None or len(text) > MAX_BYTES:
            raise ValueError(f"it has no {KEY} of up to {MAX_BYTES >> 10} KiB")
        return Published(name, replace(codec.decode(Intent, json.loads(text)), name=name))
    except NewerFormatError as error:
        why = f"{where} is not of this nodetune's format: {error}"
    except (ValueError, RecursionError) as error:
        why = f"{where} is not as `nodetune publish` prints it: {error}"
    return Published(name, None, REFUSED, why)
