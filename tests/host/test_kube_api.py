import base64
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fake_api import (
    api,  # noqa: F401
    keys,  # noqa: F401
    manifest,
)
from tuning.host.kube.api import KubeApi
from tuning.host.kube.credentials import load_kubeconfig
from tuning.host.kubelet.documents import load_yaml
from tuning.host.machine import Machine
from tuning.model.errors import HostError

FILES = {"client-certificate": "node.crt", "client-key": "node.key"}


@pytest.fixture
def server(api):  # noqa: F811
    api.pods = [manifest(f"p{index}") for index in range(30)] + [manifest("far", node="edge-1")]
    return api


@pytest.fixture
def connect(server):
    home = server.keys

    def connect(user, name=None, authority="api.crt", port=server.server_port):
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": authority}
        config = {
            "current-context": "it",
            "contexts": [
                {"name": "other", "context": {}},
                {"name": "it", "context": {"cluster": "c", "user": "u"}},
            ],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        }
        (home / "kubeconfig").write_text(json.dumps(config))
        return KubeApi(Machine(home), "/kubeconfig", name)

    return connect


@pytest.mark.parametrize("embedded", [False, True])
def test_a_certificate_names_the_node_and_every_page_is_read(server, connect, embedded):
    data = {
        f"{key}-data": base64.b64encode((server.keys / file).read_bytes()).decode()
        for key, file in FILES.items()
    }
    pods, version = connect(data if embedded else FILES).list_pods()
    assert (list(pods), version) == ([f"p{index}" for index in range(30)], "100")
    assert server.calls[1].query == {
        "fieldSelector": "spec.nodeName=worker-1",
        "limit": "25",
        "continue": "from 25",
    }


def test_a_list_drops_a_pods_bulk_and_keeps_labels_of_the_same_names(server, connect):
    labels = {"env": "prod", "managedFields": "yes"}
    server.pods[0]["metadata"].update(labels=labels, managedFields=[{"manager": "kubelet"}])
    server.pods[0]["spec"]["containers"][0]["env"] = [{"name": "A", "value": "b"}]
    seen = []
    connect(FILES).list_pods(seen.append)
    assert seen[0]["metadata"]["labels"] == labels
    assert "managedFields" not in seen[0]["metadata"]
    assert "env" not in seen[0]["spec"]["containers"][0]


def test_an_exec_plugin_gives_the_token(server, connect):
    code = "import json, os; print(json.dumps({'status': {'token': os.environ['T']}}))"
    plugin = {
        "apiVersion": "v1",
        "command": sys.executable,
        "args": ["-c", code],
        "env": [{"name": "T", "value": "SECRET\n"}],
    }
    assert list(connect({"exec": plugin}, "Edge-1").list_pods()[0]) == ["far"]


def test_a_refusal_is_reported(connect):
    with pytest.raises(HostError, match="401"):
        connect({"token": "other"}).list_pods()


def test_an_unknown_server_gets_no_token(server, connect):
    with pytest.raises(HostError, match="CERTIFICATE_VERIFY_FAILED"):
        connect({"token": "SECRET"}, authority="node.crt").list_pods()
    assert server.calls == []


@pytest.mark.parametrize("body", [b"<html>", b"{}", b"[]"])
def test_a_malformed_answer_is_an_error(server, connect, body):
    server.body = body
    with pytest.raises(HostError, match="the API server"):
        connect(FILES).list_pods()


@pytest.mark.parametrize(
    "fault",
    [{"user": None}, {"user": FILES, "port": "x"}, {"user": {**FILES, "client-key": "api.key"}}],
)
def test_an_unusable_kubeconfig_is_an_error(connect, fault):
    with pytest.raises(HostError, match="cannot be used"):
        connect(**fault)


KUBEADM = """\
apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: LS0tLS1CRUdJTi+/==
    server: https://192.0.2.1:6443
  name: default-cluster
current-context: default-context
preferences: {}
users:
- name: system:node:a
  user:
    client-key: /var/lib/kubelet/pki/kubelet-client-current.pem
"""


def test_kubeadms_kubeconfig_needs_no_yaml_library(monkeypatch):
    expected = load_yaml(KUBEADM)
    monkeypatch.setitem(sys.modules, "yaml", None)
    assert load_kubeconfig(KUBEADM) == expected


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(KUBEADM.splitlines()) - 1),
            st.sampled_from(["", " ", "  ", "    ", "- ", "  - ", "- - "]),
            st.sampled_from(
                ["", "-", "a", "a:", "a: b", "a: No", "on: b", "a: 1", "a: b:", "a: b #c", "a: 'b'"]
            ),
        ),
        max_size=3,
    )
)
def test_any_kubeconfig_reads_as_the_yaml_library_reads_it(insertions):
    lines = KUBEADM.splitlines()
    for index, indent, text in insertions:
        lines.insert(index, indent + text)

    def outcome(load):
        try:
            return load("\n".join(lines))
        except ValueError as error:
            return str(error)

    assert outcome(load_kubeconfig) == outcome(load_yaml)
