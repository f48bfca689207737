"""The few calls that a rollout makes of the API server.

Answers are read as plain JSON: the client's models are slow to build, and refuse what a newer
server may send.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import urllib3
from kubernetes import client, config

from tuning.fleet.cluster.node import FIELD_MANAGER, ApiError, Node, node_from
from tuning.fleet.rollout.evictions import Tenant, tenant_from
from tuning.model.errors import refusal

PAGE_SIZE = 500
_TIMEOUT = (10, 70)  # to connect, and to read; the server itself gives up after 60 s

T = TypeVar("T")


class ClusterApi:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        files = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        try:
            connection = config.new_client_from_config(files, context, persist_config=False)
        except Exception as error:  # the loader raises whatever a malformed file leads to
            cause = str(error).partition("\n")[0]  # the rest may quote a secret
            raise refusal(
                "",
                f"the kubeconfig {files} cannot be used: {cause}",
                "Check --kubeconfig and --context, and the inventory's `kubeconfig` and `context`.",
            ) from None
        if not connection.configuration.verify_ssl:  # the user chose it; do not warn at each call
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        self._api: Any = client.CoreV1Api(connection)
        self.name = f"context {context}" if context else str(connection.configuration.host)

    def nodes(self) -> list[Node]:
        return list(self._list(node_from, self._api.list_node))

    def node(self, name: str) -> Node:
        return self._call(node_from, self._api.read_node, name)

    def set_cordon(self, node: Node, is_on: bool) -> None:
        """Fails with 409 if the Node has changed since it was read."""
        patch = {
            "metadata": {"resourceVersion": node.version},
            "spec": {"unschedulable": is_on or None},
        }
        self._call(dict, self._api.patch_node, node.name, patch, field_manager=FIELD_MANAGER)

    def tenants(self, node: str) -> list[Tenant]:
        method = self._api.list_pod_for_all_namespaces
        return list(self._list(tenant_from, method, field_selector=f"spec.nodeName={node}"))

    def evict(self, pod: Tenant, dry_run: bool) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            # A StatefulSet's next pod has the same name, and may be on another node.
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        method = self._api.create_namespaced_pod_eviction
        options = {"dry_run": "All"} if dry_run else {}
        self._call(dict, method, pod.name, pod.namespace, eviction, **options)

    def _list(self, read: Callable[[Any], T], method: Any, **options: Any) -> Iterator[T]:
        def read_page(page: Any) -> tuple[list[T], str | None]:
            return list(map(read, page["items"] or ())), page["metadata"].get("continue")

        while True:
            items, token = self._call(read_page, method, limit=PAGE_SIZE, **options)
            yield from items
            if not token:
                return
            options["_continue"] = token

    def _call(self, read: Callable[[Any], T], method: Any, *arguments: Any, **options: Any) -> T:
        try:
            answer = method(
                *arguments, **options, _preload_content=False, _request_timeout=_TIMEOUT
            )
            status, reason, body = answer.status, answer.reason, answer.data
        except client.ApiException as error:
            status, reason, body = error.status or 0, error.reason, error.body
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = getattr(error, "reason", None) or error
            raise ApiError(self.name, 0, str(cause.__cause__ or cause)) from None
        try:
            if 200 <= status < 300:
                reason = "that is not what a Kubernetes API server sends"
                return read(json.loads(body))
            reason = _explanation(json.loads(body))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass  # a proxy's page
        raise ApiError(self.name, status, " ".join(str(reason).split())[:500])


def _explanation(status: dict[str, Any]) -> str:
    """A refused eviction names its disruption budget only among the causes."""
    causes = [each.get("message", "") for each in status.get("details", {}).get("causes", ())]
    return " ".join(
        [status["message"], *(each for each in causes if each not in status["message"])]
    )
