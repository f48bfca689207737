"""The few calls that a rollout makes of the API server."""

from __future__ import annotations

from tuning.fleet.cluster.client import NODES, Client, KubeconfigError, kubeconfig_files
from tuning.fleet.cluster.evictions import NodePod, pod_from
from tuning.fleet.cluster.node import FIELD_MANAGER, Node, node_from
from tuning.model.errors import refusal


class ClusterApi(Client):
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        files = kubeconfig_files(kubeconfig)
        try:
            super().__init__(files, context)
        except KubeconfigError as cause:
            fix = (
                "Check --kubeconfig and --context, and the inventory's `kubeconfig` and `context`."
            )
            raise refusal("", f"the kubeconfig {files} cannot be used: {cause}", fix) from None

    def nodes(self) -> list[Node]:
        return self.items(node_from, NODES)

    def node(self, name: str) -> Node:
        return self.call(node_from, "GET", f"{NODES}/{name}")

    def set_cordon(self, node: Node, is_on: bool) -> None:
        """Fails with 409 if the Node has changed since it was read."""
        spec = {"unschedulable": is_on or None}
        patch = {"metadata": {"resourceVersion": node.version}, "spec": spec}
        self.call(dict, "PATCH", f"{NODES}/{node.name}", patch, fieldManager=FIELD_MANAGER)

    def pods(self, node: str) -> list[NodePod]:
        return self.items(pod_from, "/api/v1/pods", fieldSelector=f"spec.nodeName={node}")

    def evict(self, pod: NodePod, dry_run: bool) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            # A StatefulSet's next pod has the same name, and may be on another node.
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction"
        self.call(dict, "POST", path, eviction, dryRun="All" if dry_run else "")
