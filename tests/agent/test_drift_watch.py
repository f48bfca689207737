"""Rounds that are woken by a write to a cgroup, and rounds that trust there was none."""

import sys
import threading
import time
from dataclasses import replace

import pytest

from tests.support.fake_node import CGROUP, FULL
from tests.support.valued_node import ValuedNode, home, intent
from tuning.agent.drift_watch import FULL_SECONDS, DriftWatch
from tuning.host.cgroups import write_watch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")
NODE = ValuedNode
ALL_ON = replace(FULL, options=intent({"memory.shared.protect": 50, "burst.shared": 50}).options)


class Watched:
    def __init__(self, node):
        self.node, self.woken = node, threading.Event()
        self.watch = DriftWatch(node, self.woken.set)
        node.round()
        self.watch.follow(node.agent.status.desired)

    def round(self):
        """Gives what the watch said."""
        self.woken.clear()
        self.node.sleep(1)
        said = self.watch.before_round()
        self.node.agent.round(self.node.pods(), False, None, *said)
        return said

    def settle(self):
        for _ in range(100):
            time.sleep(0.1)
            if self.round() == (True, False):
                return
        raise AssertionError("it never comes to rest")


@pytest.fixture
def watched(node):
    node.add("web")
    node.apply(ALL_ON)
    watched = Watched(node)
    watched.settle()
    return watched


@pytest.mark.parametrize(
    ("cgroup", "name", "value"),
    [
        ("system.slice", "cpuset.cpus", "0-7"),
        (home("web"), "cpuset.cpus", "5"),
        (home("web"), "memory.low", "0"),
        (home("web"), "io.weight", "254:0 7"),
        (f"{home('web')}/cri-containerd-web.scope", "cpu.max.burst", "0"),
    ],
)
def test_a_write_wakes_a_round_that_repairs_it(node, watched, cgroup, name, value):
    node.write_kernel(f"{CGROUP}/{cgroup}/{name}", value)
    assert node.faults() and watched.woken.wait(30)
    assert watched.round() == (False, True)
    assert node.faults() == {}


def test_a_cgroup_that_is_made_later_is_watched_too(node, watched):
    container = node.add("late")
    watched.settle()
    node.set(container, "cpu.max.burst", 0)
    assert watched.woken.wait(30)
    watched.round()
    assert node.faults() == {}


def test_an_unchanged_round_reads_no_pods_cgroup_until_a_minute_is_up(node, watched, monkeypatch):
    read, line = [], node.line
    monkeypatch.setattr(node, "line", lambda path: read.append(path) or line(path))
    node.set(home("web"), "memory.events", "high 1")  # the kernel's own news
    time.sleep(0.2)
    assert watched.round() == (True, False)
    assert not [each for each in read if "podweb" in each]
    node.sleep(FULL_SECONDS)
    watched.round()
    assert [each for each in read if "podweb" in each]


def test_what_was_written_during_a_pause_is_repaired_after_it(node, watched):
    node.put("/var/lib/nodetune/paused", "")
    node.set(home("web"), "memory.low", 0)
    watched.settle()
    node.delete("/var/lib/nodetune/paused")
    watched.round()
    assert node.faults() == {}


def test_with_too_few_watches_every_round_reads_all(node):
    node.put(write_watch._MOST_WATCHES, "8")
    node.apply(ALL_ON)
    watched = Watched(node)
    assert [watched.round()[0] for _ in range(3)] == [False] * 3


def test_writes_that_never_end_are_answered_ever_more_slowly(node):
    watch, rests = DriftWatch(node, lambda: None), []
    for has_written in [True] * 8 + [False]:
        watch.after_round(node.now(), has_written, 5)
        watch._written()
        rests.append(round(watch.due_at - node.now(), 2))
    assert rests == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5, 0.05]
