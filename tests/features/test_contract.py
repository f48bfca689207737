"""Features are found by their folders, and a node loads only those that it uses."""

import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.machines import ROOT
from tuning import features
from tuning.features import EVERY_FEATURE, contract

HOME = Path(features.__file__).parent
HOOKS = {name: each for name, each in vars(contract).items() if isinstance(each, contract.Hook)}
OPTIONAL = {"blkio", "burst", "colocation", "kernel", "memory", "noise", "pressure"}

# In an interpreter of its own, since the tests have imported everything.
NODE = """
import json, os, sys
from dataclasses import replace
from pathlib import Path
from tests.support import fake_node
from tuning.agent import local
from tuning.agent.loop import Agent
from tuning.engine import converge, probe
from tuning.host.kubelet import health
from tuning.model.intent import *
from tuning.model.kernel import KernelIntent
from tuning.model.wire import Request

os.fsync, health.answers, probe.KubeApi = lambda _: None, lambda _: True, fake_node._Api
node = fake_node.FakeNode(Path(sys.argv[1])).join()
node.put("/proc/sys/vm/swappiness", "60")
intent = replace(Intent(Reserved(Amount("1")), Isolated(Amount("2"))), **eval(sys.argv[2]))
node.run_pod("db", annotations=json.loads(sys.argv[3]))
assert node.ask(Request("probe", intent=intent)).error is None
assert converge.converge(node, fake_node.PROGRAM, intent, converge.Terms()).error is None
Agent(node, fake_node.PACKED).round(node.pods())
node.reboot()
assert local.boot(node, fake_node.PROGRAM)[0].error is None
print(*{name.split(".")[2] for name in sys.modules if name.startswith("tuning.features.")})
"""


@pytest.mark.parametrize(
    ("fields", "annotations", "loaded"),
    [
        ("{}", {}, set()),
        ("{'kernel': KernelIntent(sysctls={'vm.swappiness': '1'})}", {}, {"kernel"}),
        ("{'colocation': Colocation(Batch())}", {}, {"colocation"}),
        ("{'blkio': (BlockIo('path', '/', {'system': 500}, 'auto'),)}", {}, {"blkio"}),
        ("{'options': {'memory.shared.protect': '1.0'}}", {}, {"memory"}),
        ("{}", {"koordinator.sh/cpuBurst": "{}"}, {"burst"}),
        ("{}", {"nodetune.io/blkio": "{}"}, {"blkio"}),
    ],
)
def test_a_node_imports_only_the_features_that_it_uses(tmp_path, fields, annotations, loaded):
    command = [sys.executable, "-c", NODE, str(tmp_path), fields, json.dumps(annotations)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) & OPTIONAL == loaded


def test_each_folder_with_a_hook_is_in_the_list():
    modules = {f"{hook.module}.py" for hook in HOOKS.values()}
    with_hooks = {each.parent.name for each in HOME.glob("*/*.py") if each.name in modules}
    assert with_hooks == set(EVERY_FEATURE)


@pytest.mark.parametrize("feature", EVERY_FEATURE)
def test_a_hooks_module_has_one_of_its_hooks(feature):
    """A misspelt hook would never be called, and its checks would never fail."""
    for module in {hook.module for hook in HOOKS.values()}:
        if (HOME / feature / f"{module}.py").exists():
            names = dir(importlib.import_module(f"tuning.features.{feature}.{module}"))
            assert {e.name for e in HOOKS.values() if e.module == module} & set(names), module


@pytest.mark.parametrize("name", HOOKS)
def test_hooks_take_what_the_contract_gives(name):
    declared = contract.__annotations__[name].removeprefix("Hook[Callable[[")
    count = declared.replace("Mapping[Target, Change]", "changes").partition("]")[0].count(",") + 1
    found = HOOKS[name].of(EVERY_FEATURE)
    assert {len(inspect.signature(each).parameters) for each in found} == {count}


def test_no_folder_holds_more_than_twenty_files():
    files = [each for each in (ROOT / "tuning").rglob("*") if each.is_file()]
    folders = [each.parent for each in files if each.parent.name != "__pycache__"]
    assert {each: folders.count(each) for each in folders if folders.count(each) > 20} == {}
