"""The request that evicts a pod, which a disruption budget may refuse."""

from typing import Any
from urllib.parse import quote


def eviction(namespace: str, name: str, uid: str) -> tuple[str, dict[str, Any]]:
    """The path to post to, and the body."""
    return f"/api/v1/namespaces/{quote(namespace)}/pods/{quote(name)}/eviction", {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        # A StatefulSet's next pod has the same name, and may be on another node.
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
