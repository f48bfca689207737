"""`calibrate`, with a scratch folder for the disk. The lab checks its figures."""

import io
import os
import sys

import pytest

from tests.support.fake_node import CGROUP
from tuning.features.blkio import calibration
from tuning.profile.loader import load_profile

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")
COMMAND = "calibrate /var/lib --size 32Mi --seconds 1"


@pytest.fixture
def node(fleet, monkeypatch):
    (host,) = fleet.add("a")
    fleet.write(1)
    space = os.statvfs_result((4096, 4096, 1 << 20, 1 << 19, 1 << 19, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: space)
    monkeypatch.setattr(os, "O_DIRECT", 0)  # not every scratch folder has it
    monkeypatch.setattr(calibration, "_rate", lambda *_: 300.0)
    return host.node


def test_its_lines_go_into_a_profile_that_holds_iocost_to_the_model(nodetune, fleet, node):
    before = node.state()
    done = nodetune(f"{COMMAND} -y", text=True)
    assert (done.code, node.state()) == (0, before)
    (fleet.home / "p.yaml").write_text(f"version: 1\n{done.out}")
    (entry,) = load_profile(fleet.home / "p.yaml").intent.blkio
    assert (entry.name, entry.model["rbps"], entry.model["wrandiops"]) == (
        "/var/lib",
        300 << 20,
        300,
    )
    assert nodetune("apply -y").code == 0
    assert node.value(f"{CGROUP}/io.cost.qos").endswith("min=95.00 max=95.00")
    assert "iocost is on for vda" in nodetune(f"{COMMAND} -y", text=True).err


@pytest.mark.parametrize(("answer", "code"), [("n\n", 0), ("", 2)])
def test_it_asks_first(nodetune, node, monkeypatch, answer, code):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    monkeypatch.setattr(os, "pwritev", None)
    done = nodetune(COMMAND, text=True)
    assert (done.code, done.out) == (code, "") and "Write 32Mi to vda on a" in done.err


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("var/lib", 2, "not an absolute path"),
        ("/var/lib --size 1", 2, "from 32Mi to 64Gi"),
        ("/nowhere", 1, "is no folder"),
        ("/var/lib --size 2Gi", 1, "under 20% free"),
    ],
)
def test_what_it_refuses(nodetune, node, words, code, said):
    done = nodetune(f"calibrate -y {words}", text=True)
    assert done.code == code and said in done.err
