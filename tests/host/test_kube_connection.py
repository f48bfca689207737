"""Real handshakes on loopback, by the agent's client and by the controller's."""

import base64
import contextlib
import json
import select
import socket
import socketserver
import subprocess
import threading

import pytest

from tests.support.fake_api import FakeApi, keys  # noqa: F401
from tuning.host.kube.api import KubeApi
from tuning.host.machine import Machine
from tuning.model.errors import HostError

NAME = "kubernetes.default"
# With no key usage and no key identifiers, as older installers made them.
EXTENSIONS = f"""\
[req]
distinguished_name = ca
[ca]
basicConstraints = CA:TRUE
subjectKeyIdentifier = none
authorityKeyIdentifier = none
[leaf]
subjectAltName = DNS:{NAME}
subjectKeyIdentifier = none
authorityKeyIdentifier = none
"""


@pytest.fixture(scope="module")
def home(keys, tmp_path_factory):  # noqa: F811
    home = tmp_path_factory.mktemp("chain")
    (home / "conf").write_text(EXTENSIONS)
    for name, issuer in (("root", ""), ("middle", "root"), ("other", "root"), ("api", "middle")):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
            f"-keyout {name}.key -out {name}.crt -subj /CN={name} -config conf "
            f"-extensions {'leaf' if name == 'api' else 'ca'} "
        ) + (issuer and f"-CA {issuer}.crt -CAkey {issuer}.key")
        subprocess.run(command.split(), cwd=home, check=True, capture_output=True)
    middle = (home / "middle.crt").read_text()
    (home / "api.crt").write_text((home / "api.crt").read_text() + middle)
    (home / "bundle.crt").write_text(f"# Főtanúsítvány\n{middle}", encoding="utf-8")
    for name in ("node.crt", "node.key"):
        (home / name).write_bytes((keys / name).read_bytes())
    return home


@pytest.fixture
def api(home, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FakeApi(home) as server:
        yield server


def kubeconfig(api, changes):
    cluster = {
        "server": f"https://127.0.0.1:{api.server_port}",
        "certificate-authority": "middle.crt",
        "tls-server-name": NAME,
    }
    user = {"client-certificate": "node.crt", "client-key": "node.key"}
    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {k: v for k, v in (cluster | changes).items() if v}}],
        "users": [{"name": "u", "user": user}],
    }
    (api.keys / "kubeconfig").write_text(json.dumps(config))
    return api.keys / "kubeconfig"


def agent(api, changes):
    kubeconfig(api, changes)
    return KubeApi(Machine(api.keys), "/kubeconfig").request("GET", "nodes/a")


def controller(api, changes):
    pytest.importorskip("kubernetes", reason="a node has no controller libraries")
    from tuning.fleet.cluster.client import Client

    return Client(str(kubeconfig(api, changes)), None).call(dict, "GET", "/api/v1/nodes/a")


@pytest.mark.parametrize("read", [agent, controller])
@pytest.mark.parametrize("authority", ["root.crt", "middle.crt", "bundle.crt"])
def test_any_listed_authority_is_trusted_for_the_given_name(api, read, authority):
    assert read(api, {"certificate-authority": authority}) == api.node


@pytest.mark.parametrize("read", [agent, controller])
@pytest.mark.parametrize(
    "fault",
    [
        {"certificate-authority": "other.crt"},
        {"certificate-authority": None},
        {"tls-server-name": "another"},
        {"tls-server-name": ""},
    ],
)
def test_another_authority_or_name_is_refused(api, read, fault):
    with pytest.raises(HostError, match="CERTIFICATE_VERIFY_FAILED"):
        read(api, fault)
    assert api.calls == []


class Tunnel(socketserver.StreamRequestHandler):
    """Notes where it is asked to go, and always goes to the test's API server."""

    def handle(self):
        is_socks = self.rfile.peek(1)[:1] == b"\5"
        if not (self.socks() if is_socks else self.http()):
            return
        with socket.create_connection(self.server.api) as far, contextlib.suppress(OSError):
            peers = {far: self.connection, self.connection: far}
            while data := (ready := select.select(peers, [], [])[0][0]).recv(65536):
                peers[ready].sendall(data)

    def http(self):
        head = list(iter(lambda: self.rfile.readline().strip(), b""))
        self.server.targets.append(head[0].split()[1].decode())
        login = self.server.login
        is_known = not login or b"Proxy-Authorization: Basic " + base64.b64encode(login) in head
        self.wfile.write(b"HTTP/1.1 %s\r\n\r\n" % (b"200 OK" if is_known else b"407 Log in"))
        return is_known

    def socks(self):
        read, write = self.rfile.read, self.wfile.write
        methods, method = read(read(2)[1]), 2 if self.server.login else 0
        write(bytes([5, method if method in methods else 255]))
        if method not in methods:
            return False
        if method:
            is_known = read(read(2)[1]) + b":" + read(read(1)[0]) == self.server.login
            write(bytes([1, not is_known]))
            if not is_known:
                return False
        host = {
            1: lambda: socket.inet_ntoa(read(4)),
            3: lambda: read(read(1)[0]).decode(),
            4: lambda: f"[{socket.inet_ntop(socket.AF_INET6, read(16))}]",
        }[read(4)[3]]()
        self.server.targets.append(f"{host}:{int.from_bytes(read(2), 'big')}")
        write(bytes([5, 0, 0, 1, 127, 0, 0, 1, 0, 0]))
        return True


@pytest.fixture
def proxy(api):
    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.api, server.targets, server.login = api.server_address, [], b""
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "localhost"])
def test_the_proxy_is_asked_for_the_server(api, proxy, scheme, host):
    target = f"{host}:{api.server_port}"
    found = agent(api, {"server": f"https://{target}", "proxy-url": f"{scheme}://{proxy.address}"})
    assert (found, proxy.targets) == (api.node, [target])


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_the_proxy_gets_its_login_and_no_message_does(api, proxy, scheme):
    proxy.login = b"me:p@ss"
    assert agent(api, {"proxy-url": f"{scheme}://me:p%40ss@{proxy.address}"}) == api.node
    for login in ("", "me:SECRET@"):
        with pytest.raises(HostError, match=f"the proxy {proxy.address}: it .*og ?in") as error:
            agent(api, {"proxy-url": f"{scheme}://{login}{proxy.address}"})
        assert "SECRET" not in str(error.value)


@pytest.mark.parametrize("url", ["https://me:SECRET@{}", "{}", "http://", "http://{}x", 7])
def test_an_unusable_proxy_is_refused_and_not_bypassed(api, proxy, url):
    with pytest.raises(HostError, match=r"^/kubeconfig") as error:
        agent(api, {"proxy-url": url if url == 7 else url.format(proxy.address)})
    assert ("SECRET" in str(error.value), api.calls, proxy.targets) == (False, [], [])
