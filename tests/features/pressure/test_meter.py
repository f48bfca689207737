import shutil
import subprocess

import pytest

from tests.support.machines import ROOT
from tests.support.valued_node import ValuedNode, home
from tuning.features.pressure.meter import PressureMeter
from tuning.features.reporting.metrics import as_text, metrics
from tuning.model.intent import Intent

NODE = ValuedNode
TOTAL = 'nodetune_pressure_stalled_seconds_total{class="shared",resource="cpu"}'
WORST = 'nodetune_pressure_worst_ratio{class="shared",resource="cpu"}'
PROMTOOL = shutil.which("promtool") or shutil.which("promtool", path=ROOT / ".tools/usr/bin")


def stall(node, uid, seconds, percent=0.0):
    text = f"some avg10=9.00 avg60={percent} avg300=9.00 total={seconds * 10**6}\nfull total=1"
    node.set(home(uid), "cpu.pressure", text)


def scrape(node, meter):
    node.round()
    lines = as_text(meter.families(node.agent.status)).splitlines()
    return dict(line.split() for line in lines if line[0] != "#")


def test_a_class_counts_its_pods_gains_and_never_falls(node):
    node.add("a")
    node.apply(Intent())
    meter = PressureMeter(node)
    assert scrape(node, meter) == {}  # no such files, as on cgroup v1
    stall(node, "a", 100)
    meter = PressureMeter(node)
    assert scrape(node, meter) == {TOTAL: "0.0", WORST: "0"}
    node.add("b")
    stall(node, "a", 103, 10)
    stall(node, "b", 2, 25)
    assert scrape(node, meter) == {TOTAL: "5.0", WORST: "0.25"}
    node.manifests.pop()
    assert scrape(node, meter) == {TOTAL: "5.0", WORST: "0.1"}


@pytest.mark.skipif(not PROMTOOL, reason="promtool is not installed")
def test_promtool_passes_the_metrics_and_the_example_rules(node):
    node.add("a")
    stall(node, "a", 1)
    node.apply(Intent())
    node.round()
    status = node.agent.status
    text = metrics(status) + as_text(PressureMeter(node).families(status))
    for words in (
        ["check", "metrics"],
        ["check", "rules", ROOT / "examples/alerts.yaml"],
        ["test", "rules", ROOT / "tests/features/pressure/alerts_test.yaml"],
    ):
        done = subprocess.run([PROMTOOL, *words], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
