"""Profiles as the objects that a cluster holds them in."""

from collections.abc import Iterator
from typing import Any

from tuning.features.follow.bounds import SETS_FOLLOW
from tuning.features.follow.published import KEY, MAX_BYTES, unnamed
from tuning.features.reporting.report import HASH_LABEL, PROFILE_LABEL, profile_hash
from tuning.model import codec
from tuning.model.errors import InputError, refusal
from tuning.model.follow import config_map_name
from tuning.profile.loader import Profile

Manifest = dict[str, Any]

_RBAC = "rbac.authorization.k8s.io"
_OURS = {"app.kubernetes.io/part-of": "nodetune"}
# Flux would take a ${...} in a profile's text for one of its variables.
_VERBATIM = {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}


def namespace_manifest(namespace: str) -> Manifest:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}


def profile_manifests(profile: Profile, namespace: str) -> Iterator[Manifest]:
    """Each has a grant of its own, so that several repositories can publish to one namespace."""
    text, name = _text(profile), config_map_name(profile.intent.name)
    labels = {**_OURS, PROFILE_LABEL: profile.intent.name}

    def metadata(**more: dict[str, str]) -> Manifest:
        return {"name": name, "namespace": namespace, "labels": dict(labels), **more}

    rule = {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [name]}
    rules = [{**rule, "verbs": ["list", "watch"]}]
    yield {"apiVersion": f"{_RBAC}/v1", "kind": "Role", "metadata": metadata(), "rules": rules}
    yield {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": metadata(),
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        "subjects": [{"apiGroup": _RBAC, "kind": "Group", "name": "system:nodes"}],
    }
    hashed = {**labels, HASH_LABEL: profile_hash(profile.intent)}
    yield {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(labels=hashed, annotations=dict(_VERBATIM)),
        "data": {KEY: text},
    }


def _text(profile: Profile) -> str:
    intent = profile.intent
    text = codec.to_json(intent)
    try:
        if fault := unnamed(intent.name):
            fix = "Name the file with up to 63 small letters, digits, dashes and dots."
            raise refusal("", fault.why, fix)
        if intent.follow:
            raise InputError(SETS_FOLLOW)
        if len(text) > MAX_BYTES:
            cause = f"flattened, it is over the limit of {MAX_BYTES >> 10} KiB"
            raise refusal("", cause, "Use fewer rules.")
    except InputError as error:
        raise profile.locate(error) from None
    return text
