"""Programs written against the release run unchanged, each in an interpreter of its own."""

import subprocess
import sys

import pytest

from tests.release.frozen import DATA
from tests.support.machines import ROOT

PROGRAMS = {
    "plan": (
        """
from pathlib import Path
import tuning.plan.planner
from tuning.model.idset import format_list
from tuning.plan import diff
from tuning.policy.allocate import allocate
from tuning.profile.documents import load_snapshot
from tuning.profile.loader import load_profile

intent = load_profile(Path("profiles/minimal.yaml")).intent
snapshot = load_snapshot(Path("inventory/snapshots/edge-1.json"))
desired = tuning.plan.planner.plan(intent, snapshot, program_digest="x").desired
impacts = {each.impact.value for each in diff.changes_to(desired, snapshot, None)}
print(format_list(allocate(intent, snapshot.topology).cpus["reserved"]), sorted(impacts))
""",
        "0-1 ['kubelet-restart', 'live']",
    ),
    "old keywords and attributes": (
        """
from dataclasses import replace
from pathlib import Path
from tuning.model.blkio import IoFacts
from tuning.model.intent import Amount, Intent, Isolated
from tuning.model.placement import Claim, Placement
from tuning.policy.allocate import allocate
from tuning.policy.place import *
from tuning.profile.documents import load_snapshot

topology = load_snapshot(Path("inventory/snapshots/edge-1.json")).topology
intent = Intent(isolated=Isolated(Amount("2")))
claim = Claim("1", "a/db", "Guaranteed", "dedicated", "a rule", cpu_millis=1000)
(placed,) = place(intent, allocate(intent, topology), topology, claims=[claim], earlier={})
other = replace(placed, claim=replace(claim, name="a/other"))
made = Placement(claim=claim, home="shared", cpus=frozenset())
print(placed.claim.name, len(placed.cpus), other.claim.name, made.claim.uid)
print(IoFacts(firsts=(1,)).firsts, birth_pool("Burstable", intent, allocate(intent, topology)))
""",
        "a/db 1 a/other 1\n(1,) shared",
    ),
    "a patch": (
        """
from unittest import mock
from tuning.model.snapshot import Kubelet
from tuning.plan import kubelet_config

with mock.patch("tuning.plan.kubelet_config.merge_layers", return_value="patched"):
    print(kubelet_config.configured(Kubelet(), {}))
print(kubelet_config.configured(Kubelet(), {})["cpuManagerPolicy"])
""",
        "patched\nnone",
    ),
    "what init wrote": (
        """
from tuning.fleet.deploy import tune
from tuning.fleet.ssh import pyinfra_groups
import tuning
print(tune is tuning.tune, pyinfra_groups is tuning.pyinfra_groups)
""",
        "True True",
    ),
    "a module that is a package now": (
        """
from tuning.fleet.rollout import runs
print(runs.__name__, "pyinfra" in sys.modules)
from tuning.fleet.rollout import Rollout
print(Rollout.__name__)
""",
        "tuning.fleet.rollout.runs False\nRollout",
    ),
    "all names": (
        """
from tuning.model.blkio import *
from tuning.fleet.inventory import *
from tuning.plan import planner
print(Knob("a", "vda", "bfq").device, Location().disks, Host.__name__, "plan" in dir(planner))
""",
        "vda () Host True",
    ),
    "a subclass": (
        """
from pathlib import Path
from tuning.model.setting import Kind, Target
from tuning.node.kernel_driver import KernelDriver
from tuning.node.machine import Machine

class Dry(Machine):
    def poke(self, path, value):
        print(path, value)

KernelDriver(Dry(Path("nowhere"))).write(Target(Kind.KERNEL, "sysctl", "vm.swappiness"), "1")
""",
        "/proc/sys/vm/swappiness 1",
    ),
    "a module in a package that was a module": (
        "\nfrom tuning.fleet.turn import Turn\nprint(callable(Turn.take))",
        "True",
    ),
    "a name that never was": (
        """
for line in ("import tuning.plan.nothing", "from tuning.plan.planner import nothing"):
    try:
        exec(line)
    except ImportError as error:
        print(type(error).__name__)
""",
        "ModuleNotFoundError\nImportError",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_prints_what_it_did(name):
    program, printed = PROGRAMS[name]
    prelude = f"import sys; sys.path.insert(0, {str(ROOT)!r})"
    done = subprocess.run(
        [sys.executable, "-c", prelude + program], cwd=DATA, capture_output=True, text=True
    )
    assert (done.stderr, done.stdout.strip()) == ("", printed)
