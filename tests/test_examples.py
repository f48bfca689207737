"""The manual's worked examples, applied to a copy of the source and tried on the fake node."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.machines import ROOT

PRELUDE = """
import os, sys
from pathlib import Path
sys.path.append(sys.argv[1])
import tuning
from tests.support import fake_node
from tests.support.fake_kernel import KernelNode
from tuning.agent.loop import Agent
from tuning.engine import probe
from tuning.host.kubelet import health

assert tuning.__file__.startswith(os.getcwd())
os.fsync, health.answers, probe.KubeApi = lambda _: None, lambda _: True, fake_node._Api
node = KernelNode(Path("node").resolve()).join()

def apply(text):
    Path("p.yaml").write_text("version: 1\\n" + text)
    assert node.apply(tuning.load_profile("p.yaml").intent).error is None

def one_round():
    Agent(node, fake_node.PACKED).round(node.pods())
"""
KNOB = """
FILE = "/sys/kernel/mm/transparent_hugepage/defrag"
node.write_kernel = lambda path, value: node.put(path, f"some [{value}] others")
node.put(FILE, "always [defer] never")
apply("kernel: {thpDefrag: never}")
assert "[never]" in node.value(FILE) and node.faults() == {}
node.put(FILE, "[always] defer never")
assert node.faults() == {"THP defrag": "drift"}
one_round()
assert node.faults() == {}
apply("")
assert "[defer]" in node.value(FILE)
"""
CLASS_VALUE = """
FILE = "/sys/fs/cgroup/kubepods.slice/kubepods-pod{}.slice/memory.swap.max"
for uid, pod_class in (("job", "reclaimed"), ("web", "shared")):
    node.run_pod(uid, annotations={"nodetune.io/class": pod_class})
    node.manifests[-1]["spec"]["containers"][0]["resources"]["limits"] = {"memory": "1000"}
    node.put(FILE.format(uid), "max")
JOB, WEB = FILE.format("job"), FILE.format("web")
apply("colocation: {swapMax: {reclaimed: 80%}}")
one_round()
assert (node.value(JOB), node.value(WEB), node.faults()) == ("800", "max", {})
assert node.properties["kubepods-podjob.slice"]["MemorySwapMax"] == "800"
node.put(JOB, "max")
assert node.faults() == {"pod kube-system/job MemorySwapMax": "drift"}
one_round()
assert node.faults() == {}
apply("")
one_round()
assert node.value(JOB) == "max"
"""
FEATURE = """
FILE = "/sys/fs/cgroup/system.slice/memory.swap.current"
apply("swap: {forbid: true}")
assert node.faults() == {"host swap": "unknown"}
node.put(FILE, "4096")
assert node.faults() == {"host swap": "drift"}
node.put(FILE, "0")
assert node.faults() == {}
"""


def patch(diff, folder):
    """Hunks have no line numbers, which would go stale. Gives the files."""
    files = re.findall(r"^--- .*\n\+\+\+ b/(.*)\n((?:(?!--- ).*\n)*)", diff, re.MULTILINE)
    for name, hunks in files:
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        text = path.read_text() if path.exists() else ""
        for hunk in re.split(r"^@@.*\n", hunks, flags=re.MULTILINE)[1:]:
            lines = hunk.splitlines(keepends=True)
            old, new = ("".join(e[1:] for e in lines if e[0] != sign) for sign in "+-")
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        path.write_text(text)
    return [name for name, _ in files]


@pytest.mark.parametrize(
    ("page", "index", "trial", "folders"),
    [
        ("add-a-knob", 0, KNOB, {"features/kernel", "profile"}),
        ("add-a-knob", 1, CLASS_VALUE, {"features/colocation", "profile"}),
        ("add-a-feature", 0, FEATURE, {"features/swap", "features", "profile"}),
    ],
    ids=["knob", "class value", "feature"],
)
def test_a_worked_example(tmp_path, page, index, trial, folders):
    text = (ROOT / f"docs/internals/{page}.md").read_text("utf-8")
    shutil.copytree(ROOT / "tuning", tmp_path / "tuning")
    touched = patch(re.findall(r"```diff\n(.*?)```", text, re.DOTALL)[index], tmp_path)
    assert {each.removeprefix("tuning/").rpartition("/")[0] for each in touched} == folders
    command = [sys.executable, "-c", PRELUDE + trial, str(ROOT)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
