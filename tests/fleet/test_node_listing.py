import pytest

from tests.support.fake_node_list import api  # noqa: F401
from tuning.fleet.cluster import client
from tuning.fleet.inventory.node_groups import NodeQuery, ask_cluster, record_nodes, recorded_nodes
from tuning.model.errors import HostError, InputError


def query(address_type="InternalIP", context=None):
    return NodeQuery("g", "pool=a", address_type, None, context, "hosts.yaml:4")


@pytest.fixture
def cluster(api):  # noqa: F811
    api.nodes = [
        {
            "metadata": {"name": f"n{index}"},
            "status": {"addresses": [{"type": "InternalIP", "address": f"192.0.2.{index}"}]},
        }
        for index in (3, 1, 2)
    ]
    return api


def test_nodes_come_from_every_page_in_order(cluster, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    assert list(ask_cluster(query()).items()) == [(f"n{n}", f"192.0.2.{n}") for n in (1, 2, 3)]
    assert ask_cluster(query("name"))["n1"] == "n1"


@pytest.mark.parametrize(
    ("asked", "answer", "kind", "words"),
    [
        (query("ExternalIP"), None, InputError, "n3 has no ExternalIP"),
        (query(context="gone"), None, InputError, "cannot be used"),
        (query(), (400, {"message": "unable to parse"}), InputError, "as for kubectl"),
        (query(context="bad"), None, HostError, "401"),
        (query(), (200, b"<html>"), HostError, "did not answer with Nodes"),
    ],
)
def test_a_failure_points_at_the_selector(cluster, asked, answer, kind, words):
    cluster.answers[1] = answer
    with pytest.raises(kind, match=r"hosts\.yaml:4: groups\.g\.selector") as caught:
        ask_cluster(asked)
    assert words in str(caught.value)
    assert "barley" not in str(caught.value)


@pytest.mark.parametrize("text", ["{", "[]", '{"selector": "pool=a", "context": null, "nodes": 1}'])
def test_a_damaged_record_is_refused(tmp_path, text):
    record_nodes(tmp_path, query(), {"b": "127.0.0.2", "a": "127.0.0.1"})
    assert list(recorded_nodes(tmp_path, query())) == ["a", "b"]
    (tmp_path / "groups/g.json").write_text(text)
    with pytest.raises(InputError, match="not a record"):
        recorded_nodes(tmp_path, query())
