"""The controller's one way to the API server. Each caller words the failures for its own command.

The kubernetes library supplies the credentials and the connection. Answers are read as plain JSON:
its models take many times longer to build than the request, and refuse what a newer server may
send. It is slow to load, so import this module only when a cluster is to be asked.
"""

import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import urllib3
from kubernetes import config
from kubernetes.client import Configuration, rest

from tuning.fleet.cluster.evictions import NodePod, pod_from
from tuning.fleet.cluster.node import FIELD_MANAGER, MALFORMED, ApiError, Node, node_from
from tuning.host.kube.connection import server_time, tls_context
from tuning.model.errors import InputError, refusal
from tuning.model.kube.eviction import eviction
from tuning.version import __version__

PAGE_SIZE = 500
CONNECTIONS = 32  # that stay open: as many as hosts are read at a time
NODES = "/api/v1/nodes"
JSON = "application/json"
_TIMEOUT = urllib3.Timeout(connect=10, read=70)  # the server itself gives up after 60 s

T = TypeVar("T")


class KubeconfigError(Exception):
    """The message is only the cause."""


def kubeconfig_files(given: str | Path | None) -> str:
    return str(given or os.environ.get("KUBECONFIG") or "~/.kube/config")


def _conflict_in(files: str) -> InputError | None:
    from tuning.profile.yaml_file import is_conflict, read_text  # slow to load, for `status`

    for path in map(os.path.expanduser, files.split(os.pathsep)):
        try:
            if os.path.isfile(path):
                read_text(Path(path))
        except InputError as error:
            if is_conflict(error):
                return error
    return None


class Client:
    """Calls raise ApiError. Each takes `read`, which makes a value of an object in the answer."""

    def __init__(
        self, files: str, context: str | None, retries: urllib3.Retry | None = None
    ) -> None:
        self._settings: Any = Configuration()
        try:
            config.load_kube_config(files, context, self._settings, persist_config=False)
            self._pool = rest.RESTClientObject(self._settings).pool_manager
            self._pool.connection_pool_kw["maxsize"] = CONNECTIONS
            if self._settings.verify_ssl and self._settings.host.startswith("https:"):
                _trust_as_kubectl_does(self._pool.connection_pool_kw)
            self.server: str = self._settings.host.rstrip("/")
        except Exception as error:  # the loader raises whatever a malformed file leads to
            # Later lines may quote a secret.
            raise KubeconfigError(str(_conflict_in(files) or error).partition("\n")[0]) from None
        self.name, self._retries = f"context {context}" if context else self.server, retries
        self.server_time: float | None = None  # of the answer that is being read
        if not self._settings.verify_ssl:  # the user chose it; do not warn at each call
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def call(
        self, read: Callable[[Any], T], method: str, path: str, body: Any = None, **query: str
    ) -> T:
        return self._parsed(read, self._send(method, path, query, body, JSON))

    def items(
        self, read: Callable[[Any], T], path: str, accept: str = JSON, **query: str
    ) -> list[T]:
        """Of every page. The server prepares each while the one before is being read."""
        found: list[T] = []

        def ask(token: str) -> Future[Any]:
            paging = {"limit": str(PAGE_SIZE), "continue": token}
            return _in_background(partial(self._send, "GET", path, query | paging, None, accept))

        def read_page(page: Any) -> Future[Any] | None:
            token = page["metadata"].get("continue")
            following = ask(token) if token else None
            found.extend(map(read, page["items"] or ()))
            return following

        coming: Future[Any] | None = ask("")
        while coming:
            coming = self._parsed(read_page, coming.result())
        return found

    def _send(self, method: str, path: str, query: dict[str, str], body: Any, accept: str) -> Any:
        # Asked for each time, since a rollout can outlast a token.
        headers = {each["key"]: each["value"] for each in self._settings.auth_settings().values()}
        headers |= {
            "Accept": accept,
            "Accept-Encoding": "gzip",
            "Content-Type": "application/strategic-merge-patch+json" if method == "PATCH" else JSON,
            "User-Agent": f"nodetune/{__version__}",
        }
        given = urlencode({key: each for key, each in query.items() if each}, errors="replace")
        url = f"{self.server}{path}?{given}".removesuffix("?")
        options: dict[str, Any] = {
            "headers": headers,
            "timeout": _TIMEOUT,
            "retries": self._retries,
        }
        try:
            text = None if body is None else json.dumps(body)
            return self._pool.urlopen(method, url, body=text, **options)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = getattr(error, "reason", None) or error
            raise ApiError(self.name, 0, str(cause.__cause__ or cause)) from None
        except ValueError:  # its message would quote the token
            raise ApiError(self.name, 0, "the token is not one line of text") from None

    def _parsed(self, read: Callable[[Any], T], response: Any) -> T:
        reason = response.reason or "no reason given"
        try:
            if 200 <= response.status < 300:
                reason = "that is not what a Kubernetes API server sends"
                self.server_time = server_time(response.headers.get("Date"))
                return read(json.loads(response.data))
            reason = _explanation(json.loads(response.data)) or reason
        except MALFORMED:
            pass  # a proxy's page
        raise ApiError(self.name, response.status, " ".join(reason.split())[:500])


def _trust_as_kubectl_does(pool_options: dict[str, Any]) -> None:
    context = pool_options["ssl_context"] = tls_context()
    if not pool_options.get("ca_certs"):
        context.load_default_certs()
    # Once, here: urllib3 would load it for each connection, into a context that threads share.
    certificate, key = pool_options.pop("cert_file", None), pool_options.pop("key_file", None)
    if certificate:
        context.load_cert_chain(certificate, key)


def _in_background(call: Callable[[], T]) -> Future[T]:
    answer: Future[T] = Future()

    def run() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # an executor would delay Ctrl-C
    return answer


def _explanation(status: dict[str, Any]) -> str:
    """A refused eviction names its disruption budget only among the causes."""
    causes = [each.get("message", "") for each in status.get("details", {}).get("causes", ())]
    message = status["message"]
    return " ".join([message, *(each for each in causes if each not in message)])


class ClusterApi(Client):
    """The few calls that a rollout makes."""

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
        path, body = eviction(pod.namespace, pod.name, pod.uid)
        self.call(dict, "POST", path, body, dryRun="All" if dry_run else "")
