"""Today's plans and rendered files are the release's."""

import json

import pytest

from tests.release import frozen
from tests.release.frozen import AGENT_SETTINGS, DATA, GOLDENS
from tuning.features.reporting.report import node_report
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.ledger import Desired
from tuning.profile.loader import load_profile

TEXTS = frozen.unpack(DATA / "golden/texts.txt")


def take_agent_settings(golden):
    """Both as planned and as rendered. They are in the stored format, so they are judged apart."""
    changes = golden["plan"]["hosts"][0]["changes"]
    planned = [each.pop("after") for each in changes if each["target"] == AGENT_SETTINGS]
    return planned, golden["files"].pop(AGENT_SETTINGS, None)


@pytest.mark.parametrize(
    ("profile", "machine"), [(name, each) for name in GOLDENS for each in GOLDENS[name]]
)
def test_the_plan_and_the_files_are_the_same(nodetune, project, profile, machine):
    then = frozen.unfolded(frozen.unpack(DATA / f"golden/{profile}.txt")[machine], TEXTS)
    now = frozen.planned_and_rendered(nodetune, profile, machine)
    settings_now, settings_then = take_agent_settings(now), take_agent_settings(then)
    assert now["plan"]["hosts"][0].pop("changes") == then["plan"]["hosts"][0].pop("changes")
    for added_since in ("may_drain", "nri"):
        del now["plan"]["hosts"][0][added_since]
    assert now["plan"] == then["plan"]
    assert now["files"] == then["files"]
    assert now["exits"] == then["exits"]
    assert settings_now == settings_then


@pytest.mark.parametrize("profile", GOLDENS)
def test_a_profile_keeps_its_hashes(nodetune, project, profile):
    """The label is on every Node, and the digest in every saved plan."""
    path = project / f"profiles/{profile}.yaml"
    machine = "inventory/snapshots/trading-1.example.com.json"
    assert nodetune(f"plan -p {path.relative_to(project)} --machine {machine} --out out").code == 0
    (saved,) = json.loads((project / "out").read_text())["hosts"].values()
    label = node_report(AgentStatus(Desired(load_profile(path).intent))).profile_hash
    wanted = json.loads((DATA / "hashes.json").read_text())[profile]
    assert {"label": label, "digest": saved["profile"]} == wanted
