import shutil

import pytest

from tests.fleet.rollout.conftest import fleet, nodetune  # noqa: F401
from tests.release import nodes
from tests.release.frozen import DATA
from tests.support.fake_node import bare  # noqa: F401


@pytest.fixture
def project(fleet, tmp_path):  # noqa: F811
    """The working folder holds the frozen profiles and inventory."""
    for name in ("profiles", "inventory"):
        shutil.copytree(DATA / name, tmp_path / name)
    return tmp_path


@pytest.fixture
def host(fleet, project, monkeypatch):  # noqa: F811
    """Puts a node behind the host `a`, which `nodes.TARGET` names."""
    monkeypatch.setenv("NODETUNE_RUNS", str(project / "runs"))
    monkeypatch.setattr("sys.executable", "/usr/bin/python3")  # the node's units name it
    (only,) = fleet.add("a")

    def host(node, profile="everything"):
        only.node = node
        (project / "a.yaml").write_text(
            f"version: 1\ngroups:\n  g:\n    profile: profiles/{profile}.yaml\n"
            "    hosts: [{name: a, address: 127.0.0.1}]\n"
        )
        return node

    return host


@pytest.fixture
def thaw(host, project):
    return lambda name, profile="everything": host(nodes.thaw(name, project / name), profile)
