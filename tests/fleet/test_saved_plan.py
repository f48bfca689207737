"""A saved plan holds an apply to what was reviewed."""

import pytest

from tests.support.fake_node import (
    FLAGS,
    MAIN,
    bare,  # noqa: F401
    node,  # noqa: F401
)
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline import saved_plan
from tuning.model.errors import InputError
from tuning.profile.loader import load_profile


@pytest.fixture
def machine(node):  # noqa: F811
    return node


@pytest.fixture
def planned(machine, tmp_path):
    def planned(cpus=1, offline=False):
        (tmp_path / "p.yaml").write_text(f"version: 1\nreserved: {{cpus: {cpus}}}\n")
        job = Job("a", Goal.APPLY, load_profile(tmp_path / "p.yaml"))
        snapshot, live = machine.look()
        job.examine(snapshot, None if offline else live)
        return job

    return planned


@pytest.fixture(params=["live", "offline"])
def held(planned, tmp_path, request):
    saved_plan.save([planned(offline=request.param == "offline")], tmp_path / "plan.json")

    def held(**changed):
        job = planned(**changed)
        saved_plan.hold_to(job, saved_plan.load(tmp_path / "plan.json")["a"])
        return job

    return held


def test_the_same_host_and_profile_pass(held):
    job = held()
    assert (job.state.error, job.has_work) == (None, True)


def test_an_edited_profile_is_bad_input(held):
    job = held(cpus=2)
    assert "its profile changed" in job.state.error
    assert job.state.input_is_bad


@pytest.mark.parametrize(
    ("path", "line"),
    [
        (MAIN, "kubeReserved: {memory: 1Gi}"),
        (FLAGS, "KUBELET_EXTRA_ARGS=--kube-reserved=memory=1Gi"),
    ],
)
def test_a_host_that_changed_is_refused(held, machine, path, line):
    machine.put(path, f"{machine.read(path)}{line}\n")
    assert "it changed after the plan was saved" in held().state.error


def test_a_drain_that_nobody_reviewed_is_refused(held, machine):
    machine.request("7500m")
    assert "now needs a drain" in held().state.error


def test_a_host_that_could_not_be_planned_is_left_out(planned, tmp_path):
    saved_plan.save([planned(), Job("b", Goal.APPLY, error="down")], tmp_path / "plan.json")
    assert list(saved_plan.load(tmp_path / "plan.json")) == ["a"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "No such file"),
        ("{\n\n!", r"plan\.json:3: .*not JSON"),
        ('{"version": 1, "hosts": []}', "`plan --out` did not write it"),
        ('{"kind": "nodetune-plan", "version": 2}', "a newer nodetune"),
        ('{"kind": "nodetune-plan", "version": 1, "hosts": {}}', "holds no host"),
        ('{"kind": "nodetune-plan", "version": 1, "hosts": {"a": {}}}', "a.profile is missing"),
    ],
)
def test_a_file_that_is_no_plan_is_refused(tmp_path, text, said):
    if text:
        (tmp_path / "plan.json").write_text(text)
    with pytest.raises(InputError, match=said):
        saved_plan.load(tmp_path / "plan.json")
