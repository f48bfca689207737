"""A host that was changed and never passed the gate, in the attempts that follow."""

import pytest

from tests.fleet.rollout.test_waves import QUICK, interrupt, refuse
from tuning.fleet.rollout import runs
from tuning.host.kubelet import health as kubelet_health
from tuning.model.errors import HostError
from tuning.model.layout import AGENT

APPLY = f"apply -y {QUICK}"


@pytest.fixture
def canary(nodetune, fleet):
    """The first of three hosts. Going from one reserved CPU to two broke its kubelet."""
    a = fleet.add(*"abc")[0]
    fleet.write(1)
    nodetune("apply -y")
    fleet.write(2)
    a.hooks["changed"] = a.break_kubelet
    assert nodetune(APPLY).each("result") == ["failed", "skipped", "skipped"]
    return a


def test_a_dead_canary_is_not_skipped_but_can_be_left_out(nodetune, fleet, canary):
    canary.hooks["connect"] = refuse
    done = nodetune(f"{APPLY} --skip-unreachable --rollback-on-failure")
    assert (done.code, fleet.reserved, "gone for good" in done.err) == (1, [2, 1, 1], True)
    assert "changed a, which never passed" in done.document["stopped"]
    done = nodetune(f"{APPLY} --limit b,c")
    assert (done.code, fleet.reserved, "! Going on without a" in done.err) == (0, [2] * 3, True)


def test_a_saved_plan_does_not_hide_a_dead_canary(nodetune, fleet, canary):
    canary.hooks["connect"] = refuse
    nodetune("plan --out plan.json")
    assert (nodetune(f"{APPLY} --plan plan.json").code, fleet.reserved) == (3, [2, 1, 1])
    assert nodetune(f"{APPLY} --plan plan.json --limit b,c").code == 0


def test_a_paused_canary_stops_the_rest(nodetune, fleet, canary):
    nodetune("pause --limit a")
    fleet.write(3)
    assert (nodetune(APPLY).code, fleet.reserved) == (3, [2, 1, 1])


@pytest.mark.parametrize("work", ["drift", "edit", "rejected edit"])
def test_a_broken_canary_with_work_goes_first_every_time(nodetune, fleet, canary, work):
    if work == "drift":
        canary.node.stop(AGENT.name)
    else:
        fleet.write(3)
        canary.node.rejects = "reservedSystemCPUs" if work == "rejected edit" else None
    for _ in range(2):
        done = nodetune(f"{APPLY} --canary 0 --max-failures 100%")
        assert (done.code, done.each("wave"), fleet.reserved[1:]) == (1, [1, None, None], [1, 1])


@pytest.mark.parametrize(
    "repair", ["apply", "rollback --run last", "rollback --all", "remove --all"]
)
def test_a_repair_goes_to_it_first_and_ends_the_matter(nodetune, fleet, canary, repair):
    canary.hooks["changed"] = canary.mend_kubelet
    fleet.write(3)
    done = nodetune(f"{repair} -y {QUICK}")
    assert (done.code, fleet.order_of("change")[0]) == (0, "change a")
    canary.hooks["connect"] = refuse
    fleet.write(2)
    assert nodetune("apply -y --skip-unreachable").each("result")[1:] == ["changed"] * 2


def test_a_rollback_that_does_not_mend_it_says_so_and_it_still_stops_the_rest(
    nodetune, fleet, canary
):
    done = nodetune(f"{APPLY} --rollback-on-failure")
    assert (done.each("result")[0], fleet.reserved) == ("failed", [1, 1, 1])
    assert "It was rolled back, but" in done.each("error")[0]
    assert nodetune(APPLY).each("wave") == [1, None, None]


def test_a_namesake_is_not_held_up(nodetune, fleet, canary):
    canary.port, canary.hooks["connect"] = 2222, refuse
    fleet.write(2)
    assert nodetune("apply -y --skip-unreachable").each("result")[1:] == ["changed"] * 2


def test_a_torn_mark_still_counts(nodetune, fleet, canary):
    (path,) = runs.runs_folder().glob("unchecked-*")
    path.write_text("{")
    assert nodetune(APPLY).each("result") == ["failed", "skipped", "skipped"]


def test_a_dead_host_does_not_stop_the_undoing_of_the_run_that_killed_it(nodetune, fleet):
    b = fleet.add(*"ab")[1]
    b.hooks["changed"] = lambda: b.hooks.update(probe=refuse)
    fleet.write(1)
    nodetune(f"{APPLY} --soak 0.001")
    nodetune("rollback -y --run last --skip-unreachable")
    assert fleet.reserved == [0, 1]


def test_an_edit_has_a_canary_among_the_unchecked(nodetune, fleet):
    fleet.add(*"abc")[1].hooks["changed"] = interrupt
    fleet.write(1)
    nodetune("apply -y --canary 0 --wave 2")
    fleet.hosts["b"].hooks.clear()
    fleet.write(2)
    assert nodetune("apply -y --wave 100%").each("wave") == [1, 2, 3]


def test_a_canary_that_could_not_go_back_stays_the_canary(nodetune, fleet, monkeypatch):
    def never_starts(machine, *_):
        machine.stop("kubelet.service")
        raise HostError("kubelet did not start")

    monkeypatch.setattr(kubelet_health, "start_and_watch", never_starts)
    fleet.add(*"ab")
    fleet.write(1)
    assert "going back failed" in nodetune(APPLY).each("error")[0]
    assert runs.run_to_undo(runs.LAST).hosts["a"].stage is runs.Stage.STARTED
    assert (nodetune(APPLY).code, "change b" in fleet.events) == (1, False)
