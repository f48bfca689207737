"""A Kubernetes API on a loopback port, over TLS, with as much behaviour as the agent meets."""

from __future__ import annotations

import contextlib
import http.server
import json
import queue
import shutil
import ssl
import subprocess
import sys
import threading
import time
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml

from tuning.features.reporting.node_api import NodeApi
from tuning.host.machine import Machine

NODE = "worker-1"
KUBECONFIG = "/etc/kubernetes/kubelet.conf"


class Call(NamedTuple):
    method: str
    path: str
    query: dict
    body: object
    token: str


def make_keys(home):
    for name, subject in (("api", "/CN=api"), ("node", f"/O=system:nodes/CN=system:node:{NODE}")):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
            f"-keyout {name}.key -out {name}.crt -subj {subject} -addext "
            "subjectAltName=IP:127.0.0.1"
        )
        subprocess.run(command.split(), cwd=home, check=True, capture_output=True)
    return home


def manifest(name, requests=None, annotations=None, node=NODE, qos="Burstable"):
    return {
        "metadata": {
            "namespace": "shop",
            "name": name,
            "uid": name,
            "resourceVersion": "1",
            "annotations": annotations or {},
        },
        "spec": {
            "nodeName": node,
            "containers": [{"name": "main", "resources": {"requests": requests or {}}}],
        },
        "status": {"phase": "Running", "qosClass": qos},
    }


def merge(target, patch):
    """A strategic merge, where every list is keyed by `type`."""
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            merge(target.setdefault(key, {}), value)
        elif isinstance(value, list):
            items = {each["type"]: each for each in [*target.get(key, []), *value]}
            target[key] = [each for each in items.values() if "$patch" not in each]
        else:
            target[key] = value


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        api, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(
            self.command,
            url.path.removeprefix("/api/v1/"),
            dict(parse_qsl(url.query)),
            json.loads(body or "null"),
            self.headers.get("Authorization", "").removeprefix("Bearer "),
        )
        api.calls.append(call)
        is_known = self.connection.getpeercert() or call.token == api.token
        refusal = api.refuse(call) if is_known else 401
        if refusal:
            self.send({"kind": "Status", "code": refusal}, refusal)
        elif call.path.startswith("/apis/") and not api.serves_topology:
            self.send({"kind": "Status", "code": 404}, 404)
        elif call.path.endswith("/v1alpha2"):
            self.send({})
        elif call.path.startswith("/apis/"):
            api.topology = call.body or api.topology
            self.send(api.topology or {}, 200 if api.topology else 404)
        elif "persistentvolume" in call.path:
            self.send(api.storage.get(call.path, {}), 200 if call.path in api.storage else 403)
        elif call.path == "nodes":
            if call.query.get("resourceVersion", "0") == "0":
                api.node_stream.put({"type": "ADDED", "object": api.node})
            self.stream(api.node_stream)
        elif "watch" in call.query:
            self.stream(api.stream)
        elif call.path == "pods":
            self.send(api.page(call.query))
        elif call.method == "POST":
            api.events.append(call.body)
            self.send(call.body, 201)
        else:
            for part in ("metadata", "status") if call.path.endswith("/status") else ("metadata",):
                merge(api.node[part], (call.body or {}).get(part, {}))
            self.send(api.node)

    do_GET = do_PATCH = do_POST = do_PUT = do_DELETE = answer

    def send(self, document, status=200):
        body = self.server.body or json.dumps(document).encode()
        self.send_response(status)
        if status >= 400 and self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def stream(self, events):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with contextlib.suppress(queue.Empty):
            while event := events.get(block=self.server.holds_watches):
                line = json.dumps(event).encode() + b"\n"
                self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
                if isinstance(event, dict) and event.get("type") == "ERROR":
                    break  # as a server does; or this thread would take the next watch's events
        self.wfile.write(b"0\r\n\r\n")

    def date_time_string(self):
        return super().date_time_string(self.server.clock())

    def log_message(self, *_):
        pass


class FakeApi(http.server.ThreadingHTTPServer):
    """A watch gives what was `tell`-ed, and then ends, unless `holds_watches`."""

    def __init__(self, keys):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(keys / "api.crt", keys / "api.key")
        context.load_verify_locations(keys / "node.crt")
        context.verify_mode = ssl.CERT_OPTIONAL
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.keys, self.token, self.version = keys, "SECRET", 100
        self.pods, self.calls, self.events = [], [], []
        self.node = {"metadata": {}, "status": {"conditions": [{"type": "Ready"}]}}
        self.stream, self.holds_watches = queue.Queue(), False
        self.node_stream = queue.Queue()
        self.serves_topology, self.topology = False, None
        self.storage = {}  # claims and volumes, by path
        self.refuse = lambda call: None  # or a status
        self.retry_after = ""  # with each refusal
        self.clock = time.time
        self.body = None  # in place of every document
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self):
        self.stream.put(None)
        self.node_stream.put(None)
        self.shutdown()
        super().server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # a client may hang up
            super().handle_error(request, client_address)

    def page(self, query):
        node = query.get("fieldSelector", "").removeprefix("spec.nodeName=")
        pods = [each for each in self.pods if node in ("", each["spec"]["nodeName"])]
        start = int(query.get("continue", "from 0").split()[1])
        end = start + int(query.get("limit", len(pods)))
        more = {"continue": f"from {end}"} if end < len(pods) else {}
        return {
            "items": pods[start:end],
            "metadata": {"resourceVersion": str(self.version), **more},
        }

    def tell(self, kind, pod=None):
        self.version += 1
        pod = pod or {"metadata": {}}
        metadata = {**pod["metadata"], "resourceVersion": str(self.version)}
        self.stream.put({"type": kind, "object": {**pod, "metadata": metadata}})

    @property
    def writes(self):
        return [each for each in self.calls if each.method != "GET"]

    def install(self, machine, user=None):
        """Give the machine a kubeconfig for this server, by default with a certificate."""
        for name in ("api.crt", "node.crt", "node.key"):
            machine.write(f"/etc/kubernetes/{name}", (self.keys / name).read_text())
        user = user or {"client-certificate": "node.crt", "client-key": "node.key"}
        server = f"https://127.0.0.1:{self.server_port}"
        config = {
            "apiVersion": "v1",
            "clusters": [
                {"name": "c", "cluster": {"server": server, "certificate-authority": "api.crt"}}
            ],
            "contexts": [
                {"name": "u@c", "context": {"cluster": "c", "user": f"system:node:{NODE}"}}
            ],
            "current-context": "u@c",
            "kind": "Config",
            "preferences": {},
            "users": [{"name": f"system:node:{NODE}", "user": user}],
        }
        machine.write(KUBECONFIG, yaml.safe_dump(config))  # in blocks, as kubeadm writes it


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    if not shutil.which("openssl") or sys.platform != "linux":
        pytest.skip("needs Linux and openssl")
    return make_keys(tmp_path_factory.mktemp("keys"))


@pytest.fixture
def api(keys):
    with FakeApi(keys) as server:
        yield server


@pytest.fixture
def client(api, tmp_path):
    machine = Machine(tmp_path / "client")
    api.install(machine)
    return NodeApi(machine, KUBECONFIG)
