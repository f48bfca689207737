"""Run ids: their records, and undoing exactly one."""

import errno

import pytest

from tuning.fleet.rollout import runs
from tuning.model.errors import InputError


def apply(nodetune, fleet, cpus, options=""):
    fleet.write(cpus)
    return nodetune(f"apply -y {options}").document["run"]


def test_only_that_runs_hosts_go_back_and_only_once(nodetune, fleet):
    fleet.add(*"abc")
    apply(nodetune, fleet, 1)
    run = apply(nodetune, fleet, 2, "--limit a,b")
    apply(nodetune, fleet, 2)  # the same change on c is another run
    done = nodetune(f"rollback -y --run {run}")
    assert (done.code, done.each("name"), fleet.reserved) == (0, ["a", "b"], [1, 1, 2])
    again = nodetune(f"rollback -y --run {run}")
    assert (again.code, again.each("result"), fleet.reserved) == (0, ["unchanged"] * 2, [1, 1, 2])


def test_a_host_that_a_later_run_changed_is_left_alone(nodetune, fleet):
    fleet.add(*"ab")
    run = apply(nodetune, fleet, 1)
    apply(nodetune, fleet, 2, "--limit a")
    done = nodetune(f"rollback -y --run {run}")
    assert (done.code, done.each("result"), fleet.reserved) == (3, ["skipped", "changed"], [2, 0])
    assert "a later run changed it" in done.each("error")[0]


def test_undoing_a_repair_does_not_undo_the_apply_before_it(nodetune, fleet):
    (a,) = fleet.add("a")
    apply(nodetune, fleet, 1)
    a.node.delete("/etc/systemd/system/nodetune-boot.service")
    run = apply(nodetune, fleet, 1)
    assert (nodetune(f"rollback -y --run {run}").each("result"), a.reserved) == (["unchanged"], 1)


def test_a_resumed_run_is_undone_as_one(nodetune, fleet):
    b = fleet.add(*"abc")[1]
    b.node.rejects = "reservedSystemCPUs"
    run = apply(nodetune, fleet, 1)
    b.node.rejects = None
    assert (apply(nodetune, fleet, 1), fleet.reserved) == (run, [1, 1, 1])
    assert (nodetune("rollback -y --run last").code, fleet.reserved) == (0, [0, 0, 0])


def test_another_change_does_not_resume_a_stopped_run(nodetune, fleet):
    fleet.add(*"ab")[1].node.rejects = "0-1"
    assert apply(nodetune, fleet, 2) != apply(nodetune, fleet, 1)


def test_a_change_whose_answer_was_lost_can_be_undone(nodetune, fleet):
    def drop():
        raise ConnectionResetError("reset")

    (a,) = fleet.add("a")
    a.hooks["changed"] = drop
    run = apply(nodetune, fleet, 1)
    assert a.reserved == 1
    a.hooks.clear()
    assert (nodetune(f"rollback -y --run {run}").code, a.reserved) == (0, 0)


def test_a_run_is_not_undone_on_a_namesake(nodetune, fleet):
    (a,) = fleet.add("a")
    run = apply(nodetune, fleet, 1)
    a.port = 2222
    fleet.write(1)
    done = nodetune(f"rollback -y --run {run}")
    assert (done.code, a.reserved, "not at 127.0.0.1:2222" in done.err) == (2, 1, True)


def test_what_is_no_apply_cannot_be_undone(nodetune, fleet):
    fleet.add("a")
    fleet.write(1)
    assert "no record of an apply" in nodetune("rollback -y --run last").err
    run = apply(nodetune, fleet, 1)
    removal = nodetune("remove -y --all").document["run"]
    assert "was a remove" in nodetune(f"rollback -y --run {removal}").err
    unknown = nodetune("rollback -y --run ../x")
    assert (unknown.code, run in unknown.err) == (2, True)


@pytest.fixture
def stopped(nodetune, fleet):
    """The record of a run that stopped after one of two hosts."""
    b = fleet.add(*"ab")[1]
    b.node.rejects = "reservedSystemCPUs"
    apply(nodetune, fleet, 1)
    b.node.rejects = None
    (path,) = runs.runs_folder().glob("*.jsonl")
    return path


def test_a_torn_last_line_is_dropped(nodetune, fleet, stopped):
    stopped.write_text(stopped.read_text() + '{"goal": "app')
    assert stopped.name.startswith(apply(nodetune, fleet, 1))
    assert (nodetune("rollback -y --run last").code, fleet.reserved) == (0, [0, 0])


def test_a_damaged_record_is_named(nodetune, fleet, stopped):
    stopped.write_text(stopped.read_text().replace('"passed"', '"lost"'))
    done = nodetune("apply -y")
    assert (done.code, fleet.reserved) == (2, [1, 0])
    assert f"{stopped}:2: this run's record is damaged" in done.err


def test_a_run_under_way_is_not_resumed_beside_itself(nodetune, fleet, stopped):
    other = runs.Run.read(stopped)
    other.lock()
    done = nodetune("apply -y")
    other.release(False)
    assert (done.code, fleet.reserved, "has taken up run" in done.err) == (2, [1, 0], True)


def test_a_record_that_moved_on_after_it_was_read_is_not_written(nodetune, stopped):
    stale = runs.Run.read(stopped)
    run = nodetune("apply -y").document["run"]
    with pytest.raises(InputError, match="has taken up run"):
        stale.lock()
    assert nodetune(f"rollback -y --run {run}").each("result") == ["changed"] * 2


def test_nothing_changes_that_cannot_be_recorded(nodetune, fleet, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fleet.add(*"ab")
    fleet.write(1)
    with monkeypatch.context() as patch:
        patch.setenv(runs.FOLDER_VARIABLE, "p.yaml/runs")
        done = nodetune("apply -y")
    assert (done.code, "Set NODETUNE_RUNS" in done.err) == (2, True)
    monkeypatch.setattr(runs.Run, "note", full)
    assert "No space left" in nodetune("apply -y").document["stopped"]
    assert fleet.reserved == [0, 0]


def test_verify_tells_of_a_change_that_was_undone(nodetune, fleet):
    (host,) = fleet.add("a")
    fleet.write(1)
    host.node.rejects = "reservedSystemCPUs"
    assert nodetune("apply -y").each("result") == ["rolled-back"]
    assert "failed, and has been undone" in nodetune("verify", text=True).out


def test_each_changing_command_shows_its_plan_in_brief_or_in_full(fleet, nodetune):
    fleet.add("a")
    fleet.write(2)
    for command in ("apply", "rollback --all", "apply", "remove --all"):
        out = nodetune(f"{command} -y", text=True).out
        assert "~ kubelet restarts" in out and "10-nodetune.conf" not in out
    for command in ("apply", "rollback --all", "apply", "remove --all"):
        out = nodetune(f"{command} -y -v", text=True).out
        assert "kubelet reservedSystemCPUs" in out and "10-nodetune.conf" in out
