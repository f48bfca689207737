import json

import pytest

from tests.support.machines import ROOT
from tuning.model.errors import InputError
from tuning.profile.documents import load_snapshot

EXAMPLE = ROOT / "inventory/snapshots/edge-1.json"


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("version", 9, "version is 9"),
        ("topology", None, "snapshot.topology should be dict"),
        ("topology.online", "0-99", "each online CPU once"),
        ("topology.cores", [], "each online CPU once"),
        ("topology.l3", ["0-5", "5-11"], "L3 groups overlap"),
        ("topology.reported_nodes", [{"id": -1, "cpus": "0-11"}], "node ids"),
        ("kubelet.running", {}, "lacks fields"),
    ],
)
def test_a_damaged_snapshot_is_refused(tmp_path, key, value, words):
    data = json.loads(EXAMPLE.read_text())
    section, _, name = key.rpartition(".")
    (data[section] if section else data)[name] = value
    (tmp_path / "s.json").write_text(json.dumps(data))
    with pytest.raises(InputError, match=rf"s\.json: .*{words}.*\n.*nodetune snapshot"):
        load_snapshot(tmp_path / "s.json")


@pytest.mark.parametrize("text", ["", "{\n<<<<<<< HEAD", "[]", "[" * 100_000], ids=len)
def test_other_text_is_refused(tmp_path, text):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(InputError, match="nodetune snapshot"):
        load_snapshot(tmp_path / "s.json")


def test_a_snapshot_that_windows_saved_reads_the_same(tmp_path):
    (tmp_path / "s.json").write_bytes(EXAMPLE.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert load_snapshot(tmp_path / "s.json") == load_snapshot(EXAMPLE)
