"""API servers on loopback that only list objects."""

import gzip
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.cluster_nodes import plain_node, tuned_node


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        query, name = dict(parse_qsl(url.query)), url.path.removeprefix("/api/v1/nodes")[1:]
        api.requests.append(query)
        if self.headers["Authorization"] != "Bearer sesame":
            self.answer(401, {"message": "Unauthorized"})
        elif answer := api.answers.get(len(api.requests)):
            self.answer(*answer)
        elif name:
            found = [each for each in api.nodes if each["metadata"]["name"] == name]
            self.answer(*((200, found[0]) if found else (404, {"message": "not found"})))
        else:
            start = int(query.get("continue", 0))
            end = start + int(query["limit"])
            more = {"continue": str(end)} if end < len(api.nodes) else {}
            self.answer(200, {"metadata": more, "items": api.nodes[start:end]})

    def date_time_string(self):
        return super().date_time_string(getattr(self.server, "clock", time.time)())

    def answer(self, code, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        if "gzip" in self.headers["Accept-Encoding"]:
            data = gzip.compress(data)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def kubeconfig(port):
    return f"""\
current-context: good
clusters: [{{name: mock, cluster: {{server: "http://127.0.0.1:{port}"}}}}]
users: [{{name: good, user: {{token: sesame}}}}, {{name: bad, user: {{token: barley}}}}]
contexts:
  - {{name: good, context: {{cluster: mock, user: good}}}}
  - {{name: bad, context: {{cluster: mock, user: bad}}}}
"""


@pytest.fixture
def api(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.nodes = [tuned_node("a.example.com"), plain_node("bare")]
        server.requests, server.answers = [], {}  # answers: by the request's number
        (tmp_path / "config").write_text(kubeconfig(server.server_port))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


class OnePerPage(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, items = dict(parse_qsl(url.query)), self.server.lists[url.path.split("/")[-1]]
        status, page = items, {}
        if isinstance(items, list):
            start = int(query.get("continue", 0))
            end = start + int(query["limit"])
            more = {"continue": str(end)} if items[end:] else {}
            status, page = 200, {"items": items[start:end], "metadata": more}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(page).encode())

    def log_message(self, *_):
        pass
