"""Nodes from the API server, for `nodetune status` and for an inventory's selectors."""

import contextlib
import difflib
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import urllib3

from tuning.fleet.cluster.client import JSON, NODES, Client, KubeconfigError, kubeconfig_files
from tuning.fleet.cluster.node import ApiError
from tuning.fleet.cluster.node_view import NodeView, node_view
from tuning.model.errors import HostError, refusal

LIST_ATTEMPTS = 3
# A server-side Table would be smaller still, but lacks allocatable and our condition.
_NAMES_ONLY = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"
# Only "too many requests" is worth waiting for.
_RETRY = urllib3.Retry(
    3, connect=0, read=0, other=0, redirect=False, status_forcelist=[429], raise_on_status=False
)
_ADVICE = {
    401: "Log in again, or check --kubeconfig and --context.",
    403: "`nodetune status` needs `get` and `list` on nodes.",
    410: "The list expired each time. Try again, or narrow it with --selector.",
}


class Cluster(Client):
    def __init__(self, kubeconfig: str | Path | None, context: str | None) -> None:
        files, fix = kubeconfig_files(kubeconfig), "Check --kubeconfig, KUBECONFIG and --context."
        if not any(os.path.exists(os.path.expanduser(each)) for each in files.split(os.pathsep)):
            raise refusal("", f"there is no kubeconfig at {files}", fix)
        try:
            super().__init__(files, context, _RETRY)
        except KubeconfigError as cause:
            raise refusal("", f"the kubeconfig {files} cannot be used: {cause}", fix) from None

    def nodes(self, selector: str = "") -> list[NodeView]:
        attempts = 0
        while True:
            attempts += 1
            try:
                return self.items(self._view, NODES, labelSelector=selector)
            except ApiError as error:
                if error.status == 400 and selector:
                    fix = "Write labels as for kubectl, such as nodetune.io/profile=edge."
                    raise refusal("--selector", error.reason, fix) from None
                # An expired continue token: start again, so that the list is of one moment.
                if error.status != 410 or attempts == LIST_ATTEMPTS:
                    raise HostError("\n  ".join(self.explained(error))) from None

    def node(self, name: str) -> NodeView:
        if not name.strip(".") or set(name) & set("/%"):
            raise refusal("", f"{name!r} is not a node's name", "`nodetune status` lists them.")
        try:
            return self.call(self._view, "GET", f"{NODES}/{quote(name, errors='replace')}")
        except ApiError as error:
            if error.status != 404:
                raise HostError("\n  ".join(self.explained(error))) from None
        raise HostError(f"{self.server} has no node {name}\n  {self._suggestion(name)}")

    def _view(self, node: dict[str, Any]) -> NodeView:
        return node_view(node, self.server_time)

    def addresses(self, selector: str, kind: str) -> dict[str, str]:
        """By Node, its address of that kind, or an empty one. Raises ApiError."""

        def read(node: dict[str, Any]) -> tuple[str, str]:
            name = str(node["metadata"]["name"])
            listed = (node.get("status") or {}).get("addresses") or ()
            found = (str(each["address"]) for each in listed if each["type"] == kind)
            return name, name if kind == "name" else next(found, "")

        return dict(self.items(read, NODES, labelSelector=selector))

    def explained(self, error: ApiError) -> tuple[str, str]:
        """The cause, and the fix."""
        if not error.status:
            fix = "Check the network, --kubeconfig and --context."
            return f"{self.server} is unreachable: {error.reason}", fix
        if error.status == 200:
            fix = "Check the kubeconfig's server, and any proxy in between."
            return f"{self.server} did not answer with Nodes", fix
        fix = _ADVICE.get(error.status, "Check the cluster and --context, and try again.")
        return f"{self.server} answered {error.status}: {error.reason}", fix

    def _suggestion(self, name: str) -> str:
        names = []
        with contextlib.suppress(ApiError):
            names = self.items(lambda node: node["metadata"]["name"], NODES, _NAMES_ONLY)
        close = [each for each in names if each.startswith(f"{name.lower()}.")]
        close = close or difflib.get_close_matches(name.lower(), names, n=1)
        return f"Did you mean `{close[0]}`?" if close else "`nodetune status` lists the nodes."
