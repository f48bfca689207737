"""Following a published profile: the owner's bounds, the names in the cluster, and the states."""

from dataclasses import dataclass
from typing import Optional

from tuning.model.setting import Impact

# The NodeRestriction admission plugin keeps kubelet's credentials from writing these two labels.
WANTED_LABEL = "node-restriction.kubernetes.io/nodetune-profile"
REQUEST_LABEL = "node-restriction.kubernetes.io/nodetune-request"
REQUEST_ANNOTATION, REPLY_ANNOTATION = "nodetune.io/request", "nodetune.io/reply"
DEFAULT_NAMESPACE = "nodetune"

IN_FORCE, UPDATING, PENDING = "InForce", "Updating", "Pending"
MISSING, REFUSED, ROLLED_BACK = "Missing", "Refused", "RolledBack"


@dataclass(frozen=True)
class Follow:
    """The lists after `allow` hold globs."""

    namespace: str = DEFAULT_NAMESPACE
    profile: Optional[str] = None  # until the Node has WANTED_LABEL
    allow: tuple[Impact, ...] = (Impact.LIVE,)
    sysctls: tuple[str, ...] = ()
    boot_arguments: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    source: str = ""  # the published profile that the rest of the intent is; empty for the owner's


@dataclass(frozen=True)
class FollowStatus:
    """What a node says of the profile that it should be running."""

    namespace: str
    fallback: Optional[str]  # `follow.profile`
    wanted: Optional[str]
    wanted_hash: Optional[str]
    state: str
    why: str = ""


@dataclass(frozen=True)
class Attempt:
    """What became of the last published profile that did not go in."""

    version: int
    profile: str  # its name and hash
    basis: str  # the intent and the boot that it was judged on
    state: str
    why: str = ""


def config_map_name(profile: str) -> str:
    return f"nodetune-profile-{profile}"


def open_request(labels: dict[str, str], annotations: dict[str, str]) -> str:
    """The id of a request on the Node that has no answer yet."""
    asked = labels.get(REQUEST_LABEL, "")
    return "" if annotations.get(REPLY_ANNOTATION, "").startswith(f"{asked}:") else asked
