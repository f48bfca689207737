"""Nodes from the API server, for `nodetune status`.

The client library supplies the credentials and the connection. Its models are left out: building
them takes many times longer than the request.
"""

from __future__ import annotations

import contextlib
import difflib
import json
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import urllib3
from kubernetes import config
from kubernetes.client import Configuration, rest

import tuning
from tuning.fleet.cluster.node_view import NodeView, node_view
from tuning.model.errors import HostError, refusal

PAGE_SIZE = 500
LIST_ATTEMPTS = 3
_WHOLE = "application/json"
# A server-side Table would be smaller still, but lacks allocatable and our condition.
_NAMES_ONLY = f"{_WHOLE};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{_WHOLE}"
_TIMEOUT = urllib3.Timeout(connect=10, read=70)  # the server itself gives up after 60 s
# Only "too many requests" is worth waiting for.
_RETRY = urllib3.Retry(3, connect=0, read=0, other=0, status_forcelist=[429], raise_on_status=False)
_ADVICE = {
    401: "Log in again, or check --kubeconfig and --context.",
    403: "`nodetune status` needs `get` and `list` on nodes.",
    410: "The list expired each time. Try again, or narrow it with --selector.",
}


class _RefusedError(HostError):
    def __init__(self, server: str, code: int, reason: str) -> None:
        advice = _ADVICE.get(code, "Check the cluster and --context, and try again.")
        super().__init__(f"{server} answered {code}: {reason}\n  {advice}")
        self.code, self.reason = code, reason


class Cluster:
    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        files = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
        fix = "Check --kubeconfig, KUBECONFIG and --context."
        if not any(os.path.exists(os.path.expanduser(each)) for each in files.split(os.pathsep)):
            raise refusal("", f"there is no kubeconfig at {files}", fix)
        settings: Any = Configuration()
        try:
            config.load_kube_config(files, context, settings, persist_config=False)
            self._pool = rest.RESTClientObject(settings).pool_manager
            self._server = settings.host.rstrip("/")
            self._headers = {
                **{each["key"]: each["value"] for each in settings.auth_settings().values()},
                "Accept-Encoding": "gzip",
                "User-Agent": f"nodetune/{tuning.__version__}",
            }
        except Exception as error:  # the loader raises whatever a malformed file leads to
            cause = str(error).partition("\n")[0]  # the rest may quote a secret
            raise refusal("", f"the kubeconfig {files} cannot be used: {cause}", fix) from None
        if not settings.verify_ssl:  # the user chose it; do not warn for each page
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def nodes(self, selector: str = "") -> list[NodeView]:
        attempts = 0
        while True:
            attempts += 1
            try:
                with self._expecting_nodes():
                    return [node_view(each) for each in self._list(selector, _WHOLE)]
            except _RefusedError as error:
                if error.code == 400 and selector:
                    fix = "Write labels as for kubectl, such as nodetune.io/profile=edge."
                    raise refusal("--selector", error.reason, fix) from None
                # An expired continue token: start again, so that the list is of one moment.
                if error.code != 410 or attempts == LIST_ATTEMPTS:
                    raise

    def node(self, name: str) -> NodeView:
        if not name.strip(".") or set(name) & set("/%"):
            raise refusal("", f"{name!r} is not a node's name", "`nodetune status` lists them.")
        try:
            with self._expecting_nodes():
                path = f"/{quote(name, errors='replace')}"
                return node_view(json.loads(self._get(path, _WHOLE)))
        except _RefusedError as error:
            if error.code != 404:
                raise
        raise HostError(f"{self._server} has no node {name}\n  {self._suggestion(name)}")

    def _suggestion(self, name: str) -> str:
        names = []
        with contextlib.suppress(HostError), self._expecting_nodes():
            names = [each["metadata"]["name"] for each in self._list("", _NAMES_ONLY)]
        close = [each for each in names if each.startswith(f"{name.lower()}.")]
        close = close or difflib.get_close_matches(name.lower(), names, n=1)
        return f"Did you mean `{close[0]}`?" if close else "`nodetune status` lists the nodes."

    @contextlib.contextmanager
    def _expecting_nodes(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise HostError(
                f"{self._server} did not answer with Nodes\n"
                "  Check the kubeconfig's server, and any proxy in between."
            ) from None

    def _list(self, selector: str, accept: str) -> Iterator[dict[str, Any]]:
        """The server prepares each page while the caller works on the one before."""
        query = {"limit": str(PAGE_SIZE), **({"labelSelector": selector} if selector else {})}
        coming: Future[bytes] | None = self._ask(query, accept)
        while coming:
            page = json.loads(coming.result())
            token = page["metadata"].get("continue")
            coming = self._ask({**query, "continue": token}, accept) if token else None
            yield from page["items"] or ()

    def _ask(self, query: dict[str, str], accept: str) -> Future[bytes]:
        answer: Future[bytes] = Future()

        def fetch() -> None:
            try:
                answer.set_result(self._get(f"?{urlencode(query, errors='replace')}", accept))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=fetch, daemon=True).start()  # an executor would delay Ctrl-C
        return answer

    def _get(self, suffix: str, accept: str) -> bytes:
        try:
            response = self._pool.request(
                "GET",
                f"{self._server}/api/v1/nodes{suffix}",
                headers={**self._headers, "Accept": accept},
                timeout=_TIMEOUT,
                retries=_RETRY,
                redirect=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = getattr(error, "reason", None) or error
            raise HostError(
                f"{self._server} is unreachable: {cause.__cause__ or cause}\n"
                "  Check the network, --kubeconfig and --context."
            ) from None
        if response.status != 200:
            reason = _message(response.data) or response.reason or "no reason given"
            raise _RefusedError(self._server, response.status, reason)
        return bytes(response.data)


def _message(body: bytes) -> str:
    try:
        return " ".join(json.loads(body)["message"].split())[:500]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return ""  # a proxy's page, not a Status
