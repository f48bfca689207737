"""Canaries, waves, the gate and the budget, through the command line."""

import contextlib
import io
import json
import os
import signal
from collections import Counter
from types import SimpleNamespace

import gevent
import pytest
from gevent.event import Event

from tuning.fleet.rollout import engine as rollout
from tuning.fleet.rollout.engine import next_wave
from tuning.fleet.rules import parse_share
from tuning.fleet.transport import link

QUICK = "--health-timeout 0.001"


def refuse():
    raise ConnectionRefusedError("refused")


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)
    gevent.sleep(0.05)


@pytest.fixture
def hang(monkeypatch):
    """A hook that runs out its own host's deadline. No other host's ever passes."""
    deadlines = {}

    @contextlib.contextmanager
    def timeout(_seconds, exception):
        deadlines[gevent.getcurrent()] = exception
        yield
        del deadlines[gevent.getcurrent()]

    def hang():
        with gevent.Timeout(0.1, deadlines[gevent.getcurrent()]):
            Event().wait()

    monkeypatch.setattr(link, "gevent", SimpleNamespace(Timeout=timeout))
    return hang


@pytest.mark.parametrize(
    ("kinds", "canary", "wave", "expected"),
    [
        ("xxxxxxxxxx", 1, "25%", "0! 123 456 789"),
        ("xxxxx", 2, "2", "01! 23 4"),
        ("xxxx", 0, "100%", "0123"),
        ("xxyyx", 1, "5", "0! 2! 134"),
        ("xx", 5, "1%", "01!"),
    ],
)
def test_the_waves(kinds, canary, wave, expected):
    waiting = {str(number): kind for number, kind in enumerate(kinds)}
    size, passed, waves = parse_share(wave, 1).at_least(len(kinds)), Counter(), []
    while waiting:
        waves.append(next_wave(waiting, passed, canary, size))
        passed.update(waiting.pop(name) for name in waves[-1].hosts)
    assert " ".join("".join(each.hosts) + "!" * each.is_canary for each in waves) == expected


def test_all_are_read_first_and_each_wave_is_checked_before_the_next(nodetune, fleet):
    fleet.add(*"abcd")
    fleet.write(1)
    done = nodetune("apply -y --wave 2")
    assert (done.code, done.each("wave"), fleet.reserved) == (0, [1, 2, 2, 3], [1] * 4)
    assert ", ".join(fleet.order_of("probe", "change")) == (
        "probe a, probe b, probe c, probe d, change a, probe a, "
        "change b, change c, probe b, probe c, change d"
    )
    again = nodetune("apply -y")
    assert (again.each("result"), again.document["run"]) == (["unchanged"] * 4, None)
    assert len(fleet.order_of("probe", "change")) == 4


@pytest.mark.parametrize(("option", "most"), [("", 3), ("--parallel 2", 2)])
def test_a_wave_changes_its_hosts_at_once(nodetune, fleet, option, most):
    for host in fleet.add(*"abc"):
        host.hooks["change"] = lambda: gevent.sleep(0.01)
    fleet.write(1)
    assert nodetune(f"apply -y --canary 0 --wave 100% {option}").code == 0
    assert [each.split()[0] for each in fleet.order_of("change", "changed")].index(
        "changed"
    ) == most


def test_a_canary_that_fails_restores_itself_and_stops_the_run_whatever_the_budget(nodetune, fleet):
    a, b = fleet.add(*"ab")
    a.node.rejects = "reservedSystemCPUs"
    fleet.write(1)
    before = a.node.state()
    done = nodetune("apply -y --max-failures 100%")
    assert (done.code, done.each("result")) == (1, ["rolled-back", "skipped"])
    assert done.document["stopped"] == "the canary a failed"
    assert (a.node.state(), b.node.steps) == (before, [])


@pytest.mark.parametrize(
    ("budget", "results"),
    [
        ("0", "changed rolled-back skipped skipped skipped"),
        ("39%", "changed rolled-back changed rolled-back skipped"),
        ("2", "changed rolled-back changed rolled-back changed"),
    ],
)
def test_the_failure_budget(nodetune, fleet, budget, results):
    for host in fleet.add(*"abcde")[1::2]:
        host.node.rejects = "reservedSystemCPUs"
    fleet.write(1)
    done = nodetune(f"apply -y --wave 1 --max-failures {budget}")
    assert (done.code, done.each("result")) == (1, results.split())


def test_a_broken_canary_stops_every_attempt_until_it_is_well(nodetune, fleet):
    a, _, _ = fleet.add(*"abc")
    a.hooks["changed"] = a.break_kubelet
    fleet.write(1)
    first, second = nodetune(f"apply -y {QUICK}"), nodetune(f"apply -y {QUICK}")
    for done in (first, second):
        assert (done.code, done.each("result")) == (1, ["failed", "skipped", "skipped"])
        assert "kubelet.service is not running, not healthy" in done.each("error")[0]
    a.mend_kubelet()
    third = nodetune("apply -y")
    assert (third.code, third.each("result")) == (0, ["unchanged", "changed", "changed"])
    assert first.document["run"] == second.document["run"] == third.document["run"]


def test_the_soak_catches_a_late_failure_without_waiting_for_its_end(nodetune, fleet, monkeypatch):
    monkeypatch.setattr(rollout, "SOAK_LOOK", 0.001)
    a, b = fleet.add(*"ab")
    a.hooks["probe"] = lambda: fleet.events.count("probe a") == 4 and a.break_kubelet()
    fleet.write(1)
    done = nodetune("apply -y --soak 1h")
    assert (done.each("result"), b.node.steps) == (["failed", "skipped"], [])


def test_the_last_wave_soaks_too(nodetune, fleet):
    (a,) = fleet.add("a")
    a.hooks["changed"] = a.break_kubelet
    fleet.write(1)
    assert nodetune("apply -y --soak 0.001").each("result") == ["failed"]


def test_a_host_whose_kubelet_was_down_is_no_canary_and_no_failure(nodetune, fleet):
    fleet.add(*"ab")[0].break_kubelet()
    fleet.write(1)
    done = nodetune("apply -y")
    assert (done.code, done.each("wave")) == (0, [2, 1])


def test_a_paused_host_is_no_canary(nodetune, fleet):
    fleet.add(*"ab")
    fleet.write(1)
    nodetune("apply -y --limit a")
    nodetune("pause --limit a")
    fleet.write(2)
    done = nodetune("apply -y")
    assert (done.code, done.each("result"), done.each("wave")) == (
        3,
        ["skipped", "changed"],
        [None, 1],
    )


def test_on_request_the_hosts_done_are_rolled_back(nodetune, fleet):
    a, _, c, _ = fleet.add(*"abcd")
    fleet.write(1)
    nodetune("apply -y")
    before = a.node.state()
    c.node.rejects = "0-1"
    fleet.write(2)
    done = nodetune("apply -y --wave 1 --rollback-on-failure")
    assert (done.code, done.each("result")) == (1, [*["rolled-back"] * 3, "skipped"])
    del before["/var/lib/nodetune/ledger.json"]  # its step back is used up
    assert before.items() <= a.node.state().items()
    assert fleet.reserved == [1] * 4
    assert "Wave 1 (canary)" in nodetune("apply -y").err


def test_a_host_that_cannot_be_rolled_back_says_so(nodetune, fleet):
    a, b = fleet.add(*"ab")
    b.node.rejects = "reservedSystemCPUs"
    b.hooks["change"] = lambda: a.hooks.update(probe=refuse)
    fleet.write(1)
    done = nodetune("apply -y --rollback-on-failure")
    assert (done.each("result"), a.reserved) == (["failed", "rolled-back"], 1)
    assert "It was not rolled back: the connection failed" in done.each("error")[0]


def test_a_dead_host_stops_everything_unless_it_may_be_skipped(nodetune, fleet):
    fleet.add(*"abc")[0].hooks["connect"] = refuse
    fleet.write(1)
    done = nodetune("apply -y")
    assert (done.code, fleet.reserved, "--skip-unreachable" in done.err) == (1, [0, 0, 0], True)
    done = nodetune("apply -y --skip-unreachable", text=True)
    assert (done.code, fleet.reserved) == (1, [0, 1, 1])
    assert "2 changed      b, c\n1 unreachable  a\n" in done.out


def test_a_profile_that_does_not_fit_is_never_skipped(nodetune, fleet):
    fleet.add(*"ab")[1].node.resize(4)
    fleet.write(5)
    assert (nodetune("apply -y --skip-unreachable").code, fleet.reserved) == (2, [0, 0])


def test_a_host_that_hangs_while_it_is_read_is_unreachable(nodetune, fleet, hang):
    fleet.add(*"ab")[0].hooks["probe"] = hang
    fleet.write(1)
    done = nodetune("apply -y --skip-unreachable --host-timeout 3s")
    assert (done.each("unreachable"), fleet.reserved) == ([True, False], [0, 1])
    assert "it gave no answer in 3s" in done.each("error")[0]


def test_a_hung_host_holds_up_neither_its_wave_nor_the_next(nodetune, fleet, monkeypatch):
    monkeypatch.setattr(rollout, "LATE_AFTER", 0)
    _, b, _, d = fleet.add(*"abcd")
    freed = Event()
    b.hooks["change"], d.hooks["changed"] = freed.wait, freed.set
    fleet.write(1)
    done = nodetune("apply -y --wave 2 --max-failures 1 --host-timeout 2m")
    assert (done.code, fleet.order_of("changed")) == (0, [f"changed {each}" for each in "acdb"])


def test_with_no_budget_a_hung_host_ends_the_run(nodetune, fleet, monkeypatch, hang):
    for name, value in (("LATE_AFTER", 0), ("_LATE_FACTOR", 0), ("_WATCH", 0.01)):
        monkeypatch.setattr(rollout, name, value)
    _, b, c, _ = fleet.add(*"abcd")
    is_late = Event()
    b.hooks["change"], c.hooks["changed"] = lambda: (is_late.wait(), hang()), is_late.set
    fleet.write(1)
    done = nodetune("apply -y --wave 2 --host-timeout 3s")
    assert done.each("result") == ["changed", "failed", "changed", "skipped"]
    assert "no answer in 3s during the change" in done.each("error")[1]


def test_a_hung_host_does_not_hold_up_a_pause(nodetune, fleet):
    a, b = fleet.add(*"ab")
    freed = Event()
    fleet.write(1)
    nodetune("apply -y")
    a.hooks["change"], b.hooks["changed"] = freed.wait, freed.set
    assert nodetune("pause --host-timeout 2m").code == 0
    assert (a.is_paused, b.is_paused) == (True, True)


def test_ctrl_c_lets_the_hosts_under_way_finish_and_the_same_command_resumes(nodetune, fleet):
    b = fleet.add(*"abcd")[1]
    b.hooks["change"] = interrupt
    fleet.write(1)
    handler = signal.getsignal(signal.SIGINT)
    done = nodetune("apply -y --wave 2 --rollback-on-failure")
    assert (done.code, fleet.reserved) == (130, [1, 1, 1, 0])
    assert done.each("result") == ["changed", "changed", "changed", "skipped"]
    assert signal.getsignal(signal.SIGINT) is handler
    again = nodetune("apply -y --wave 2")
    assert (again.code, again.document["run"], fleet.reserved) == (0, done.document["run"], [1] * 4)
    assert "canary" not in again.err


def test_a_second_ctrl_c_leaves_at_once_and_says_what_is_in_doubt(nodetune, fleet):
    fleet.add(*"ab")[0].hooks["change"] = lambda: (interrupt(), interrupt(), Event().wait())
    fleet.write(1)
    done = nodetune("apply -y --host-timeout 2m")
    assert (done.code, done.each("result")) == (130, ["failed", "skipped"])
    assert "nodetune left during the change" in done.each("error")[0]


@pytest.mark.parametrize(("answer", "code", "reserved"), [("y\n", 0, 1), ("n\n", 3, 0), ("", 2, 0)])
def test_the_outline_comes_before_the_question(
    nodetune, fleet, monkeypatch, answer, code, reserved
):
    fleet.add(*"abc")
    fleet.write(1)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    done = nodetune("apply", text=True)
    assert (done.code, fleet.reserved) == (code, [reserved] * 3)
    assert done.err.index("canary a, then 2 waves of up to 1 host") < done.err.index(
        "Change 3 hosts?"
    )


def test_a_saved_plan_reaches_only_its_hosts_and_can_be_resumed(nodetune, fleet):
    fleet.add(*"abc")
    fleet.write(1)
    nodetune("plan --limit a,b --out plan.json")
    assert nodetune("apply -y --plan plan.json --limit a").each("result") == ["changed"]
    assert nodetune("apply -y --plan plan.json").each("result") == ["unchanged", "changed"]
    assert (fleet.reserved, "connect c" in fleet.events) == ([1, 1, 0], False)


def test_one_host_that_changed_since_the_saved_plan_stops_it_all(nodetune, fleet):
    fleet.add(*"ab")
    fleet.write(2)
    nodetune("plan --limit a,b --out plan.json")
    fleet.write(1)
    nodetune("apply -y --limit b")
    assert nodetune("apply -y --plan plan.json").code == 2
    fleet.write(2)
    done = nodetune("apply -y --plan plan.json")
    assert (done.code, fleet.reserved) == (1, [0, 1])
    assert "b: it changed after the plan was saved" in done.err


@pytest.mark.parametrize("name", ["p.yaml", "inventory/hosts.yaml", "inventory"])
def test_a_plan_is_saved_over_no_other_file(nodetune, fleet, name):
    fleet.add("a")
    fleet.write(1)
    done = nodetune(f"plan --out {name}")
    assert (done.code, "is not a plan" in done.err, fleet.events) == (2, True, [])
    (fleet.home / "plan.json").touch()
    assert [nodetune("plan --out plan.json").code for _ in range(2)] == [0, 0]


def test_two_profiles_with_one_file_name_each_have_a_canary(nodetune, fleet):
    fleet.add(*"abc")
    fleet.write(1)
    (fleet.home / "inventory/p.yaml").write_text("version: 1\nreserved: {cpus: 2}\n")
    path = fleet.home / "inventory/hosts.yaml"
    inventory = json.loads(path.read_text())
    hosts = inventory["groups"]["all-of-them"]["hosts"]
    inventory["groups"]["other"] = {"profile": "p.yaml", "hosts": [hosts.pop(1), hosts.pop(1)]}
    path.write_text(json.dumps(inventory))
    assert nodetune("apply -y --wave 100%").each("wave") == [1, 2, 3]


def test_an_inventorys_folder_is_validated(nodetune, fleet):
    fleet.add("a")
    fleet.write(1)
    assert nodetune("validate inventory").code == 0
    (fleet.home / "p.yaml").write_text("version: 1\nreserved: {cpu: 1}\n")
    done = nodetune("validate inventory")
    assert (done.code, "p.yaml:2" in done.err) == (2, True)


def test_a_saved_plan_for_another_inventory_is_refused(nodetune, fleet):
    fleet.add(*"ab")
    fleet.write(1)
    nodetune("plan --limit a,b --out plan.json")
    del fleet.hosts["b"]
    fleet.write(1)
    done = nodetune("apply -y --plan plan.json")
    assert (done.code, fleet.events, "the saved plan has b" in done.err) == (2, [], True)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--wave 0", "not a count from 1"),
        ("--wave 101%", "a percentage such as"),
        ("--max-failures -1", "not a count from 0"),
        ("--canary x", "--canary"),
        ("--max-unavailable 0", "--max-unavailable"),
        ("--soak soon", "not a time"),
        ("--host-timeout 0", "above zero"),
        ("--allow drain,rebot", "'rebot' is not drain or reboot"),
        ("--evict all", "unmanaged or emptydir"),
        ("--no-cluster --context x", "a cluster is named too"),
        ("--context=", "is empty"),
        ("--plan nowhere.json", "nowhere.json: cannot be read"),
    ],
)
def test_a_bad_option_reaches_no_host(nodetune, fleet, options, said):
    done = nodetune(f"apply -y {options}")
    assert (done.code, fleet.events) == (2, [])
    assert said in done.document["error"]
