"""Keeping this node's NodeResourceTopology object current, and leaving others' alone."""

from __future__ import annotations

import contextlib
import math
from typing import Any
from urllib.parse import quote

from tuning.features.reporting.zones import GROUP, PINNED_BY, PLURAL, STATE_ANNOTATION, VERSION
from tuning.host.kube.api import KubeApi, RefusedError
from tuning.model.errors import HostError

RECHECK_SECONDS = 300
MOST_REPAIRS = 2  # in a row; whoever overwrites the object a third time means to keep it

_API = f"/apis/{GROUP}/{VERSION}"
_LABEL, _OWNER = "app.kubernetes.io/managed-by", "nodetune"
_NO_GRANT, _ABSENT, _CONFLICT = 403, 404, 409
_MALFORMED = (LookupError, TypeError, AttributeError)
_FOREIGN = (
    "another exporter writes this node's NodeResourceTopology, so it is left alone; "
    "to have nodetune's, stop that exporter and delete the object"
)

_Object = dict[str, Any]


class TopologyPublisher:
    def __init__(self) -> None:
        self._published: _Object | None = None  # the report that the object last matched
        self._next_read = -math.inf
        self._is_waiting = False  # for a CRD, a grant, or another exporter to go
        self._repairs = 0
        self._fault = ""

    def step(self, api: KubeApi, report: _Object | None, now: float) -> str:
        """Returns a fault, or "". With no report, the object stays as it is."""
        if report is None:
            return ""
        if now < self._next_read and (self._is_waiting or report == self._published):
            return self._fault
        self._next_read, self._is_waiting, self._fault = now + RECHECK_SECONDS, True, ""
        try:
            if self._reconcile(api, report):
                self._published, self._is_waiting = report, False
            else:
                self._fault = _FOREIGN
        except HostError as error:
            status = error.status if isinstance(error, RefusedError) else 0
            if status not in (_NO_GRANT, _ABSENT, _CONFLICT):
                self._fault = f"the topology report cannot be written: {error}"
            # A refusal would only be repeated; an outage or a lost race may be over by next time.
            if status in (0, 401, _CONFLICT, 429) or status >= 500:
                asked = error.retry_after if isinstance(error, RefusedError) else 0
                self._next_read, self._published = now + min(asked, RECHECK_SECONDS), None
        except _MALFORMED:
            self._fault = "the topology report cannot be written: the API's answer is malformed"
        return self._fault

    def _reconcile(self, api: KubeApi, report: _Object) -> bool:
        """False where the object is another exporter's."""
        found = _read(api)
        if found is None:
            _create(api, report)
            self._repairs = 0
            return True
        labels = found["metadata"].get("labels") or {}
        if labels.get(_LABEL) != _OWNER and not _is_ours(found):
            return False
        # An exporter that updates the object keeps our label, so only persistence gives it away.
        overwritten = self._published is not None and found != _updated(found, self._published)
        if overwritten and self._repairs >= MOST_REPAIRS:
            return False
        wanted = _updated(found, report)
        if wanted != found:
            api.request("PUT", _path(api), wanted)
        self._repairs = self._repairs + 1 if overwritten else 0
        return True


def withdraw_topology(api: KubeApi) -> None:
    """Raises HostError only where the server is away or failing."""
    try:
        found = _read(api)
        if found is not None and _is_ours(found):
            unchanged = {key: found["metadata"][key] for key in ("uid", "resourceVersion")}
            api.request("DELETE", _path(api), {"preconditions": unchanged})
    except RefusedError as error:
        if error.status not in (_NO_GRANT, _ABSENT, _CONFLICT):
            raise
    except _MALFORMED:
        raise HostError("the API server's answer is malformed") from None


def _path(api: KubeApi) -> str:
    return f"{_API}/{PLURAL}/{quote(api.node_name)}"


def _read(api: KubeApi) -> _Object | None:
    try:
        found: _Object = api.request("GET", _path(api))
    except RefusedError as error:
        if error.status != _ABSENT:
            raise
        return None
    return found


def _is_ours(found: _Object) -> bool:
    """Whoever writes the zones writes the attributes with them."""
    return any(each["name"] == PINNED_BY for each in found.get("attributes") or ())


def _create(api: KubeApi, report: _Object) -> None:
    api.request("GET", _API)  # 404 without the CRD, which spares the server a hopeless write
    metadata: _Object = {"name": api.node_name}
    with contextlib.suppress(RefusedError, KeyError):  # so that the report goes when its Node does
        uid = api.request("GET", f"nodes/{quote(api.node_name)}")["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "Node", "name": api.node_name, "uid": uid}
        metadata["ownerReferences"] = [owner]
    api.request("POST", f"{_API}/{PLURAL}", _updated({"metadata": metadata}, report))


def _updated(found: _Object, report: _Object) -> _Object:
    """Other people's metadata stays, and the version in it makes a write fail on a race."""
    metadata = found["metadata"]
    kept = {k: v for k, v in (metadata.get("annotations") or {}).items() if k != STATE_ANNOTATION}
    labels = {**(metadata.get("labels") or {}), _LABEL: _OWNER}
    annotations = {**kept, **report["metadata"]["annotations"]}
    return {**report, "metadata": {**metadata, "labels": labels, "annotations": annotations}}
