"""Lost output stops a command before the first change, and never after it."""

import os
import sys

import pytest

from tuning.cli import streams


@pytest.fixture
def losing(nodetune, fleet, tmp_path):
    """Runs a command whose standard output breaks at an event of the first host."""
    first, *_ = fleet.add("a", "b")
    fleet.write(1)

    def losing(command, event):
        with (
            (tmp_path / "out").open("w") as out,
            open(os.devnull) as read_only,
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setattr(sys, "stdout", out)
            patch.setattr(sys, "__stdout__", out)
            streams.guard()
            first.hooks[event] = lambda: os.dup2(read_only.fileno(), out.fileno())
            return nodetune(command, text=True)

    return losing


def test_a_plan_that_cannot_be_shown_is_not_applied(losing, fleet):
    done = losing("apply -y", "probe")
    assert (done.code, fleet.reserved) == (2, [0, 0])
    assert "standard output is incomplete" in done.err


def test_a_rollout_under_way_finishes_and_does_not_claim_that_nothing_changed(losing, fleet):
    done = losing("apply -y", "change")
    assert (done.code, all(fleet.reserved)) == (1, True)
    assert "changes were not affected" in done.err.splitlines()[-1]


def test_every_host_is_paused(nodetune, losing, fleet):
    assert nodetune("apply -y").code == 0
    assert losing("pause", "connect").code == 1
    assert all(host.is_paused for host in fleet.hosts.values())
