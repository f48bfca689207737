"""Each fault, at every step of a first apply, an upgrade with a change, and a removal."""

import contextlib
import errno
import io
import itertools
import os
import signal
import sys
import tempfile

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import FULL, MINIMAL, PROGRAM, STATIC, Killed
from tuning.agent import local, main
from tuning.engine import incidents
from tuning.engine.diff import diff_warnings
from tuning.engine.transaction import Transaction
from tuning.host import store
from tuning.model import codec, layout
from tuning.model.errors import HostError
from tuning.model.wire import Request, Result

COMMIT = f"delete {store.JOURNAL}"
OPENING = f"write {store.JOURNAL}"
KUBELET = "kubelet.service"
RESOURCES = f"/run/systemd/system/{KUBELET}.d/20-nodetune-resources.conf"


class Trial:
    """One change, tried again and again on a node that each fault must leave as it was."""

    def __init__(self, node, goal):
        self.node, self.goal = node, goal
        self.plan()

    def plan(self):
        self.old, self.order, self.seen = self.state(), self.node.order(self.goal), self.node.look()

    def run(self):
        self.node.steps = []
        return Transaction(self.node, PROGRAM).run(self.order.desired, *self.seen)

    def state(self):
        state = self.node.state()
        state.pop(incidents.LASTING, None)
        return state

    def assert_wholly_old(self):
        """The state includes the running kubelet and agent."""
        assert self.state() == self.old, self.node.steps

    def assert_wholly_new(self):
        snapshot, _ = self.node.look()
        assert (snapshot.ledger.current, self.node.faults()) == (self.order.desired, {})
        assert snapshot.kubelet.running
        assert not [path for path in self.state() if path.endswith((".old", ".new"))]


@pytest.fixture(
    params=[(None, FULL), (MINIMAL, STATIC), (STATIC, "remove")], ids=["first", "change", "remove"]
)
def trial(node, request):
    start, goal = request.param
    if start:
        node.apply(start)
        node.put(layout.PROGRAM, "an older release")
    return Trial(node, goal)


def word(node):
    """What the next command says."""
    snapshot, live = node.look()
    return " ".join(diff_warnings([], snapshot.ledger.current, snapshot, live))


def settle(node):
    return Transaction(node, PROGRAM).settle()


def before_each_step(node, monkeypatch, action):
    step = node._step

    def hooked(*what):
        action(*what)
        step(*what)

    monkeypatch.setattr(node, "_step", hooked)


class Disk:
    """All but /run and the kernel's files. From some step on, it is full or read-only."""

    def __init__(self, node, monkeypatch, folder="/"):
        self._node, self._folder, self._code, self._from = node, folder, 0, 0
        before_each_step(node, monkeypatch, self._check)
        for name in ("link", "rename", "unlink"):
            monkeypatch.setattr(os, name, self._guarded(getattr(os, name)))
        probe = tempfile.TemporaryFile

        def temporary_file(dir, **options):
            self._check("write", f"/{dir.relative_to(node.root)}/")
            return probe(dir=dir, **options)

        monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)

    def fail(self, code, from_step=0):
        self._code, self._from = code, from_step

    def heal(self):
        self._code = 0

    def _guarded(self, call):
        def guarded(path, *more, **options):
            if str(path).startswith(str(self._node.root)):
                self._check("rename", str(path).removeprefix(str(self._node.root)), is_step=False)
            return call(path, *more, **options)

        return guarded

    def _check(self, verb, path, *_, is_step=True):
        has_begun = len(self._node.steps) >= self._from + (not is_step)
        refused = {0: (), errno.ENOSPC: ("write",), errno.EROFS: ("write", "delete", "rename")}
        is_here = path.startswith(self._folder) and not path.startswith(("/run", "/sys", "/proc"))
        if has_begun and is_here and verb in refused[self._code]:
            self._from = -1
            raise OSError(self._code, os.strerror(self._code), path)


def kills(trial):
    """Yields after a kill at each step up to the commit, and ends after one just past it."""
    for step in itertools.count():
        trial.node.trap = (step, Killed)
        with pytest.raises(Killed):
            trial.run()
        if COMMIT in trial.node.steps:
            assert step > 15
            return
        yield OPENING in trial.node.steps
        incidents.clear(trial.node)


def test_a_killed_process(trial):
    node = trial.node
    for had_begun in kills(trial):
        assert not had_begun or any("nodetune guard" in each for each in node.steps)
        assert ("was interrupted and will be undone" in word(node)) == had_begun
        assert settle(node) == had_begun
        trial.assert_wholly_old()
        assert ("was interrupted, and has been undone" in word(node)) == had_begun
    # The one file that is written after the commit. `verify` misses it until an apply or a boot.
    unwritten = [RESOURCES] if trial.goal is FULL else []
    assert node.faults() == dict.fromkeys(unwritten, "drift")
    trial.plan()
    assert [str(each.target) for each in trial.run().changes] == unwritten
    trial.assert_wholly_new()


def test_a_step_that_fails_once(trial):
    for step in itertools.count():
        trial.node.trap = (step, OSError(errno.EIO, "Input/output error"))
        outcome = trial.run()
        if COMMIT in trial.node.steps[:step]:
            break
        assert "Input/output error" in outcome.error
        assert (outcome.result is Result.ROLLED_BACK) == (OPENING in trial.node.steps)
        trial.assert_wholly_old()
        incidents.clear(trial.node)
    assert (outcome.result, step > 15) == (Result.CHANGED, True)
    trial.assert_wholly_new()


def test_a_disk_that_fills_up_and_stays_full(trial, monkeypatch):
    disk = Disk(trial.node, monkeypatch)
    for step in itertools.count():
        disk.fail(errno.ENOSPC, step)
        outcome = trial.run()
        if outcome.result is Result.CHANGED:
            break
        assert "No space left" in outcome.error
        trial.assert_wholly_old()
        if OPENING in trial.node.steps:
            assert outcome.result is Result.ROLLED_BACK
            assert "has been undone. The cause: " in word(trial.node)
        incidents.clear(trial.node)
    assert step > 8
    trial.assert_wholly_new()


def test_a_disk_that_turns_read_only(trial, monkeypatch):
    node, disk = trial.node, Disk(trial.node, monkeypatch)
    for step in itertools.count():
        disk.fail(errno.EROFS, step)
        outcome = trial.run()
        if outcome.result is Result.CHANGED:
            break
        assert (outcome.result, "Read-only file system" in outcome.error) == (Result.FAILED, True)
        if OPENING in node.steps:
            assert "cannot be undone yet" in word(node)
            with pytest.raises(HostError, match="Make that disk writable"):
                taken = len(node.steps)
                settle(node)
            assert not [each for each in node.steps[taken:] if "stop" in each or "reload" in each]
            orders = [each for each in node.steps if each.endswith(KUBELET)]
            assert not orders or "start" in orders[-1]
        disk.heal()
        assert not settle(node) or "has been undone. The cause: " in word(node)
        trial.assert_wholly_old()
        incidents.clear(node)
    assert step > 15


def test_a_dropped_connection(trial, monkeypatch):
    class Gone(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    def die(*_):
        raise Killed

    before_each_step(trial.node, monkeypatch, lambda *_: signal.raise_signal(signal.SIGHUP))
    request = codec.to_json(Request("converge", trial.order))
    monkeypatch.setattr(sys, "stdin", io.StringIO(request))
    handlers = {each: signal.signal(each, die) for each in (signal.SIGHUP, signal.SIGINT)}
    try:
        with contextlib.redirect_stdout(Gone()):
            main._serve(trial.node, PROGRAM)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    trial.assert_wholly_new()
    assert "finished after its connection was lost" in word(trial.node)


def test_a_second_apply(trial, monkeypatch):
    node, rival, refusals = trial.node, Request("converge", trial.node.order(MINIMAL)), []
    before_each_step(node, monkeypatch, lambda *_: refusals.append(node.ask(rival).error))
    node.steps = []
    assert node.ask(Request("converge", trial.order)).outcome.result is Result.CHANGED
    assert len(refusals) == len(node.steps) > 15
    assert all("another nodetune command is changing this node" in each for each in refusals)
    assert "changed after it was planned" in node.ask(rival).outcome.error
    trial.assert_wholly_new()


def power_on(node):
    """As systemd would: the boot unit, if it is whole, then kubelet and the agent."""
    node.reboot()
    unit = layout.wants_link(layout.BOOT_UNIT)
    parts = (layout.PROGRAM, node.link(unit) or unit)
    if all(map(node.exists, parts)):
        assert local.boot(node, PROGRAM)[0].error is None
    node.start(KUBELET)
    assert node.units[KUBELET]["ActiveState"] == "active"
    if node.exists(layout.PROGRAM) and node.link(layout.wants_link(layout.AGENT_UNIT)):
        node.start(layout.AGENT_UNIT)


def test_a_power_cut(trial):
    node = trial.node
    if node.exists(layout.PROGRAM):
        node.write(layout.PROGRAM, PROGRAM)
    power_on(node)
    trial.plan()
    for had_begun in kills(trial):
        power_on(node)
        if node.exists(store.JOURNAL):  # before the boot unit was there, or after it had gone
            assert node.cpus("system.slice") == "0-7" and not node.exists(fake.DROP_IN)
            assert "was interrupted and will be undone" in word(node)
        settle(node)
        trial.assert_wholly_old()
        assert ("a power cut, and has been undone" in word(node)) == had_begun
        trial.seen = node.look()
    power_on(node)
    trial.assert_wholly_new()


def interrupt(node, goal, at):
    def kill(*what):
        if at in " ".join(what):
            raise Killed

    order = node.order(goal)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        before_each_step(node, patch, kill)
        node.ask(Request("converge", order))


def test_the_word_lasts_over_a_reboot_until_an_apply(node):
    node.apply(MINIMAL)
    interrupt(node, STATIC, "start -- kubelet")
    settle(node)
    power_on(node)
    assert "has been undone" in word(node) and node.look()[1].interrupted
    assert node.apply(MINIMAL).result is Result.UNCHANGED
    assert (word(node), node.look()[1].interrupted) == ("", False)


def test_an_apply_that_finds_a_journal_says_that_it_undid_it(node):
    node.apply(MINIMAL)
    interrupt(node, STATIC, "start -- kubelet")
    assert "was interrupted, and has been undone" in node.apply(FULL).error
    assert node.apply(FULL).result is Result.CHANGED
    assert "undone" not in word(node)


@pytest.mark.parametrize("folder", ["/etc", "/var/lib/kubelet", layout.STATE_DIR])
def test_the_journal_stays_open_while_any_one_disk_is_read_only(node, monkeypatch, folder):
    node.apply(MINIMAL)
    trial, disk = Trial(node, STATIC), Disk(node, monkeypatch, folder)
    interrupt(node, STATIC, COMMIT)
    disk.fail(errno.EROFS, -1)
    stops = []
    for _ in range(3):
        with pytest.raises(HostError, match=f"cannot be undone yet: {folder}"):
            settle(node)
        stops.append(node.steps.count(f"systemctl stop -- {KUBELET}"))
    assert len(set(stops)) == 1
    disk.heal()
    assert settle(node)
    trial.assert_wholly_old()


def test_a_kubelet_that_booted_with_the_new_files_is_restarted_by_the_undo(node, monkeypatch):
    node.apply(MINIMAL)
    disk = Disk(node, monkeypatch, "/etc")
    interrupt(node, FULL, "daemon-reload")
    node.reboot()
    disk.fail(errno.EROFS, -1)
    with pytest.raises(HostError, match="cannot be undone yet"):
        local.boot(node, PROGRAM)
    for unit in (KUBELET, layout.AGENT_UNIT):
        node.start(unit)
    disk.heal()
    assert settle(node)
    assert node.faults() == {}


def test_an_old_kubelet_that_fails_too_does_not_block_the_next_apply(node):
    node.rejects = "cgroupDriver"
    outcome = node.apply(MINIMAL)
    assert (outcome.result, node.exists(store.JOURNAL)) == (Result.FAILED, False)
    assert "going back failed in part: kubelet exited" in outcome.error
    assert "going back met a fault" in word(node)
