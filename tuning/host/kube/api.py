"""The Kubernetes API, with kubelet's own credentials and only the standard library."""

from __future__ import annotations

import contextlib
import http.client
import json
import random
import socket
import ssl
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlencode

from tuning.host.kube.connection import server_time
from tuning.host.kube.credentials import Credentials
from tuning.host.machine import Machine
from tuning.model.errors import HostError
from tuning.model.kube.node_status import NodeFacts, node_facts
from tuning.model.kube.pod import Pod, Volume, active_pod

_TIMEOUT = 15
_WATCH_SECONDS = 300, 600  # at random, so that a fleet's watches do not end together
ANY_VERSION = "0"  # whatever the server's cache holds
_PATCH_TYPE = "application/strategic-merge-patch+json"
_KEEPALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in (("TCP_KEEPIDLE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3))
        if hasattr(socket, name)
    ),
]


class RefusedError(HostError):
    """The server answered, and said no."""

    def __init__(self, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class ExpiredError(RefusedError):
    pass


class KubeApi:
    def __init__(self, machine: Machine, kubeconfig: str, node_name: str | None = None) -> None:
        self._credentials = Credentials(machine, kubeconfig, node_name)
        self.node_name = self._credentials.node_name

    def is_stale(self) -> bool:
        return self._credentials.is_stale()

    @contextlib.contextmanager
    def _call(
        self, method: str, path: str, body: Any = None, timeout: float = _TIMEOUT
    ) -> Iterator[http.client.HTTPResponse]:
        credentials, server = self._credentials, self._credentials.server
        connection = credentials.connection(_TIMEOUT)
        headers = {
            "Content-Type": _PATCH_TYPE if method == "PATCH" else "application/json",
            "User-Agent": "nodetune",
        }
        if credentials.token:
            headers["Authorization"] = f"Bearer {credentials.token}"
        try:
            url = server.path.rstrip("/") + (path if path[0] == "/" else f"/api/v1/{path}")
            connection.request(method, url, body and json.dumps(body), headers)
            # A peer that vanishes sends nothing, and neither does a quiet watch.
            for level, option, value in _KEEPALIVE:
                connection.sock.setsockopt(level, option, value)
            connection.sock.settimeout(timeout)
            response = connection.getresponse()
            if response.status == 401:
                credentials.expire()
            _require_success(response.status, response.reason, response.getheader("Retry-After"))
            yield response
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, ssl.SSLError) and "ALERT" in str(error):
                credentials.expire()  # a certificate is refused in the handshake, with no 401
            raise HostError(f"the API server at {server.netloc} did not answer: {error}") from None
        except (LookupError, TypeError, AttributeError):
            raise HostError("the API server's answer is malformed") from None
        finally:
            connection.close()

    def request(self, method: str, path: str, body: Any = None) -> Any:
        """A path without a leading slash is in the core group."""
        with self._call(method, path, body) as response:
            return json.load(response)

    def _pods_path(self, **query: str) -> str:
        return "pods?" + urlencode({"fieldSelector": f"spec.nodeName={self.node_name}", **query})

    def list_pods(
        self, parse: Callable[[dict[str, Any]], Pod | None] = active_pod, not_older_than: str = ""
    ) -> tuple[dict[str, Pod], str]:
        """The active pods by UID, and the version to watch from. Small pages bound the memory.

        The read is consistent, unless `not_older_than` lets the server's cache answer.
        """
        pods: dict[str, Pod] = {}
        cached = {"resourceVersion": not_older_than, "resourceVersionMatch": "NotOlderThan"}
        query = cached if not_older_than else {}
        while True:
            with self._call("GET", self._pods_path(limit="25", **query)) as response:
                page = json.load(response, object_hook=_without_bulk)
                # Popped, or two pages would be in memory at once.
                pods.update((e.uid, e) for e in filter(None, map(parse, page.pop("items") or [])))
                query = {"continue": page["metadata"].get("continue")}
                if not query["continue"]:
                    return pods, str(page["metadata"].get("resourceVersion", ""))

    def watch_pods(
        self, version: str, on_open: Callable[[], None], seconds: int = 0
    ) -> Iterator[dict[str, Any]]:
        """Raises ExpiredError when `version` is too old, and a new list is needed."""
        return self._watch(self._pods_path(), version, on_open, seconds)

    def watch_node(self, version: str = ANY_VERSION) -> Iterator[dict[str, Any]]:
        """From any version, a watch begins with the whole object."""
        query = {"fieldSelector": f"metadata.name={self.node_name}"}
        return self._watch(f"nodes?{urlencode(query)}", version, lambda: None)

    def read_node(self) -> NodeFacts:
        with self._call("GET", self._node_path) as response:
            return node_facts(json.load(response))

    def get_node(self) -> tuple[dict[str, Any], float]:
        """With the server's time."""
        with self._call("GET", self._node_path) as response:
            return json.load(response), server_time(response.getheader("Date"))

    def patch_node(self, metadata: dict[str, Any]) -> None:
        self.request("PATCH", self._node_path, {"metadata": metadata})

    def read_config_map(self, namespace: str, name: str) -> tuple[dict[str, Any] | None, str]:
        """As a list, since that gives a version to watch from even where it is absent."""
        with self._call("GET", _config_map_path(namespace, name)) as response:
            page = json.load(response)
            return next(iter(page["items"] or ()), None), page["metadata"]["resourceVersion"]

    def watch_config_map(self, namespace: str, name: str, version: str) -> Iterator[dict[str, Any]]:
        return self._watch(_config_map_path(namespace, name), version, lambda: None)

    @property
    def _node_path(self) -> str:
        return f"nodes/{quote(self.node_name)}"

    def _watch(
        self, path: str, version: str, on_open: Callable[[], None], seconds: int = 0
    ) -> Iterator[dict[str, Any]]:
        seconds = seconds or random.randint(*_WATCH_SECONDS)
        query = urlencode({"resourceVersion": version, "timeoutSeconds": seconds})
        path += f"&watch=true&{query}"
        # From any version, bookmarks make it a streaming list, which an older etcd cannot serve.
        if version != ANY_VERSION:
            path += "&allowWatchBookmarks=true"
        with self._call("GET", path, timeout=seconds + _TIMEOUT) as response:
            on_open()
            for line in filter(bytes.strip, response):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    status = event["object"]
                    wait = (status.get("details") or {}).get("retryAfterSeconds")
                    _require_success(status.get("code", 500), status.get("message", ""), wait)
                yield event


def _without_bulk(value: dict[str, Any]) -> dict[str, Any]:
    """Most of a pod is who set which field, and its environment. A label's value is no list."""
    for key in ("managedFields", "env"):
        if isinstance(value.get(key), list):
            del value[key]
    return value


def _config_map_path(namespace: str, name: str) -> str:
    query = urlencode({"fieldSelector": f"metadata.name={name}"})
    return f"namespaces/{quote(namespace)}/configmaps?{query}"


def _require_success(status: int, reason: str, retry_after: object) -> None:
    if not 200 <= status < 300:
        kind = ExpiredError if status == 410 else RefusedError
        wait = str(retry_after)  # in seconds: Kubernetes never sends a date
        message = f"the API server answered {status} {reason}"
        raise kind(message, status, float(wait) if wait.isdecimal() else 0)


def with_claims_bound(api: KubeApi, pod: Pod, earlier: Pod | None = None) -> Pod:
    """A node may read claims only one by one. What `earlier` knows is not asked again."""
    if not any(each.is_unbound for each in pod.volumes):
        return pod
    known = {each.name: each for each in earlier.volumes} if earlier else {}
    volumes = (known.get(each.name, each) for each in pod.volumes)
    bound = tuple(_bound(api, pod, each) if each.is_unbound else each for each in volumes)
    return replace(pod, volumes=bound)


def _bound(api: KubeApi, pod: Pod, volume: Volume) -> Volume:
    claims = f"namespaces/{quote(pod.namespace)}/persistentvolumeclaims"
    try:
        name = api.request("GET", f"{claims}/{quote(volume.claim, safe='')}")["spec"]["volumeName"]
        spec = api.request("GET", f"persistentvolumes/{quote(name, safe='')}")["spec"]
    except (HostError, KeyError):  # the grant follows a pod's binding by a moment
        return volume
    return replace(volume, folder=name, host_path=spec.get("hostPath", {}).get("path", ""))
