import json
import re
import subprocess
import sys

import pytest

import tuning
from tests.support.machines import ROOT

MACHINE = ROOT / "inventory/snapshots/trading-1.example.com.json"


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_references_program_prints_what_it_shows():
    page = (ROOT / "docs/reference/python-api.md").read_text("utf-8")
    program, printed = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.S).groups()
    assert python("-c", program) == printed
    assert [name for name in tuning.__all__ if f"`{name}" not in page] == []


def test_a_plan_is_the_commands():
    profile = ROOT / "profiles/low-latency.yaml"
    plan = tuning.plan_machine(tuning.load_profile(profile), tuning.read_machine(MACHINE))
    command = ("-m", "tuning", "plan", "-p", profile, "--machine", MACHINE, "--format", "json")
    (host,) = json.loads(python(*command))["hosts"]
    assert list(plan.warnings) == host["warnings"]
    assert [(str(each.target), each.after, each.impact.value) for each in plan.changes] == [
        (each["target"], each["after"], each["impact"]) for each in host["changes"]
    ]


@pytest.mark.parametrize("call", ["allocate", "plan_machine"])
def test_a_profile_that_does_not_fit_is_an_error_with_its_line(tmp_path, call):
    (tmp_path / "big.yaml").write_text("version: 1\nreserved:\n  cpus: 500\n")
    profile = tuning.load_profile(str(tmp_path / "big.yaml"))
    with pytest.raises(tuning.InputError, match=r"big\.yaml:3: reserved\.cpus: 500 CPUs do not"):
        getattr(tuning, call)(profile, tuning.read_machine(str(MACHINE)))


def test_importing_the_package_loads_no_library():
    loaded = python("-c", "import sys, tuning; print(*sys.modules)").split()
    assert not {"pydantic", "pyinfra", "gevent", "rich"} & set(loaded)
