"""An API server on loopback, with as much behaviour as a drain meets."""

import http.server
import json
import threading
from urllib.parse import parse_qsl, urlsplit

from tuning.engine.probe import BOOT_ID


def pod(name, node, owner="ReplicaSet", metadata=None, phase="Running", **spec):
    owners = {"ownerReferences": [{"kind": owner, "controller": True}]} if owner else {}
    return {
        "metadata": {
            "namespace": "shop",
            "name": name,
            "uid": f"uid-{name}",
            **owners,
            **(metadata or {}),
        },
        "spec": {"nodeName": node, **spec},
        "status": {"phase": phase},
    }


class _Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        parts = url.path.removeprefix("/api/v1/").split("/")
        status, document = self.server.answer(self.command, parts, dict(parse_qsl(url.query)), body)
        text = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_PATCH = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


class FakeCluster(http.server.ThreadingHTTPServer):
    """A host `a` is the Node `node-a`. Lists come one item a page."""

    def __init__(self, hosts, events):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.hosts, self.events = {f"node-{host.name}": host for host in hosts}, events
        self.cordons, self.version = {}, 1  # who cordoned each Node
        self.pods, self.guarded, self.not_ready = [], set(), set()
        self.overrides = {}  # of a Node's nodeInfo
        self.refuse = lambda method, parts: None  # or a status
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def write_kubeconfig(self, path, context="prod"):
        config = {
            "current-context": context,
            "contexts": [{"name": context, "context": {"cluster": "c", "user": "u"}}],
            "clusters": [
                {"name": "c", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}
            ],
            "users": [{"name": "u", "user": {"token": "SECRET"}}],
        }
        path.write_text(json.dumps(config))

    def node(self, name):
        host, manager = self.hosts[name], self.cordons.get(name)
        owned = [{"manager": manager, "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]
        info = {"systemUUID": host.uuid.lower(), "bootID": host.node.value(BOOT_ID)}
        return {
            "metadata": {
                "name": name,
                "resourceVersion": str(self.version),
                "managedFields": owned if manager else [],
            },
            "spec": {"unschedulable": True} if manager else {},
            "status": {
                "nodeInfo": {**info, **self.overrides.get(name, {})},
                "conditions": [{"type": "Ready", "status": str(name not in self.not_ready)}],
                "allocatable": {"cpu": str(8 - host.reserved), "memory": "1Gi"},
            },
        }

    def answer(self, method, parts, query, body):
        status = self.refuse(method, parts)
        if status:
            return status, {"message": "refused by the test"}
        if parts == ["nodes"]:
            return _page([self.node(name) for name in self.hosts], query)
        if parts == ["pods"]:
            node = query["fieldSelector"].removeprefix("spec.nodeName=")
            return _page([each for each in self.pods if each["spec"]["nodeName"] == node], query)
        if method == "POST":
            return self._evict(parts[3], body, query.get("dryRun") == "All")
        if method == "PATCH":
            if body["metadata"]["resourceVersion"] != str(self.version):
                return 409, {"message": "the object has been modified"}
            self.version += 1
            is_on = body["spec"]["unschedulable"]
            self.cordons.pop(parts[1], None)
            self.cordons.update({parts[1]: query["fieldManager"]} if is_on else {})
            self.events.append(f"{'cordon' if is_on else 'uncordon'} {self.hosts[parts[1]].name}")
        return 200, self.node(parts[1])

    def _evict(self, name, eviction, is_dry):
        (found,) = (each for each in self.pods if each["metadata"]["name"] == name)
        assert (eviction["apiVersion"], eviction["kind"]) == ("policy/v1", "Eviction")
        assert eviction["deleteOptions"]["preconditions"] == {"uid": found["metadata"]["uid"]}
        if name in self.guarded:
            causes = [{"message": "The budget `one` has no room."}]
            return 429, {"message": "Not now.", "details": {"causes": causes}}
        if not is_dry:
            self.pods.remove(found)
            self.events.append(f"evict {name}")
        return 201, {"status": "Success"}


def _page(items, query):
    start = int(query.get("continue", 0))
    more = {"continue": str(start + 1)} if items[start + 1 :] else {}
    return 200, {"items": items[start : start + 1], "metadata": more}
