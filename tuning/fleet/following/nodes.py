"""The Nodes that `--cluster` chooses, and the profile that each one wants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tuning.features.follow.ownership import HAND_OVER
from tuning.features.follow.published import Published, from_config_map, unnamed
from tuning.fleet.cluster.client import NODES, ClusterApi
from tuning.fleet.cluster.node import ApiError, Node, node_from
from tuning.fleet.cluster.node_view import NodeView, node_view
from tuning.model.errors import HostError, refusal
from tuning.model.follow import FollowStatus, config_map_name
from tuning.model.kube.node_status import STATUS_ANNOTATION
from tuning.model.quantity import counted
from tuning.profile.loader import Profile
from tuning.profile.yaml_file import Document

NOT_FOLLOWING = "does not follow the cluster, so it is reached by SSH alone"
_NAMED = 5
_ADVICE = {401: "Log in again.", 403: "The guide to following nodes lists what `--cluster` needs."}


@dataclass(frozen=True)
class ClusterNode:
    uid: str
    labels: dict[str, str]
    annotations: dict[str, str]
    node: Node
    view: NodeView

    @property
    def follow(self) -> FollowStatus | None:
        return self.view.status.follow

    @property
    def may_follow(self) -> bool:
        """One that ought to, or whose report is lost, must fail: `verify` would pass without it."""
        has_no_report = self.view.has_nodetune and STATUS_ANNOTATION not in self.annotations
        return bool(self.follow or self.view.wanted or self.view.error or has_no_report)


def advised(error: ApiError) -> HostError:
    return HostError(f"{error}\n{_ADVICE.get(error.status, 'Check the context, and the network.')}")


def config_maps(namespace: str, name: str = "") -> str:
    return f"/api/v1/namespaces/{namespace}/configmaps/{name}".removesuffix("/")


class FollowingNodes:
    """Each profile is read once, so one command plans all nodes from the same one."""

    def __init__(self, kubeconfig: str | None, context: str | None, selector: str) -> None:
        self.api = ClusterApi(kubeconfig, context)
        self._published: dict[tuple[str, str], Published] = {}
        self._profiles: dict[tuple[str, str], Profile] = {}
        try:
            found = self.api.items(self._parsed, NODES, labelSelector=selector)
        except ApiError as error:
            if error.status == 400 and selector:
                fix = "Write labels as for kubectl, such as pool=batch."
                raise refusal("--selector", error.reason, fix) from None
            raise advised(error) from None
        self.nodes = {each.node.name: each for each in found if each.may_follow}
        others = [each.node.name for each in found if each.node.name not in self.nodes]
        self.note = _left_out(others)
        if not self.nodes:
            where = f"{self.api.name} has no Node" + (f" with {selector}" if selector else "")
            raise refusal("--cluster", self.note or where, HAND_OVER if others else "Check -l.")

    def _parsed(self, manifest: dict[str, Any]) -> ClusterNode:
        metadata = manifest["metadata"]
        labels, annotations = (metadata.get(key) or {} for key in ("labels", "annotations"))
        view = node_view(manifest, self.api.server_time)
        return ClusterNode(metadata["uid"], labels, annotations, node_from(manifest), view)

    @property
    def namespaces(self) -> list[str]:
        return sorted({each.follow.namespace for each in self.nodes.values() if each.follow})

    def _call(self, name: str, call: Callable[[str], ClusterNode]) -> ClusterNode:
        found = call(f"{NODES}/{name}")
        if found.uid != self.nodes[name].uid:
            raise ApiError(self.api.name, 404, f"the Node {name} was replaced by another")
        self.nodes[name] = found
        return found

    def read(self, name: str) -> ClusterNode:
        """Raises ApiError."""
        return self._call(name, lambda path: self.api.call(self._parsed, "GET", path))

    def patch(self, name: str, metadata: dict[str, Any]) -> ClusterNode:
        """Raises ApiError. The uid keeps it from a new Node of the same name."""
        body = {"metadata": {"uid": self.nodes[name].uid, **metadata}}
        return self._call(name, lambda path: self.api.call(self._parsed, "PATCH", path, body))

    def published(self, name: str) -> Published:
        """What the Node `name` wants. Raises ApiError."""
        node = self.nodes[name]
        assert node.follow, "only a node that follows wants a profile"
        if fault := unnamed(node.view.wanted):
            return fault
        key = namespace, wanted = node.follow.namespace, str(node.view.wanted)
        if key not in self._published:
            try:
                found = self.api.call(dict, "GET", config_maps(namespace, config_map_name(wanted)))
            except ApiError as error:
                if error.status != 404:
                    raise
                found = None
            self._published.setdefault(key, from_config_map(namespace, wanted, found))
        return self._published[key]

    def profile(self, name: str) -> Profile:
        """Raises HostError where there is none."""
        published, follow = self.published(name), self.nodes[name].follow
        if not (published.intent and published.name and follow):
            raise HostError(f"{published.why}\nPublish it with `nodetune publish`.")
        source = f"{follow.namespace}/{config_map_name(published.name)}"
        profile = Profile(published.name, published.intent, Document({}, {"": source}))
        return self._profiles.setdefault((follow.namespace, published.name), profile)


def _left_out(names: Sequence[str]) -> str:
    if len(names) < 2:
        return f"{names[0]} {NOT_FOLLOWING}" if names else ""
    listed = ", ".join(names[:_NAMED]) + (", ..." if names[_NAMED:] else "")
    nodes = counted(len(names), "Node")
    return f"{nodes} do not follow the cluster, so they are reached by SSH alone: {listed}"
