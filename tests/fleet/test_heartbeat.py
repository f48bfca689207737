"""From the agent's rounds to what `status` believes, on a simulated clock."""
# ruff: noqa: F811

import json
from dataclasses import replace

import pytest

from tests.support.fake_api import api, client, keys  # noqa: F401
from tests.support.fake_node import FULL, PACKED, bare, node  # noqa: F401
from tuning.agent.service import Service
from tuning.fleet.cluster.node_view import node_view
from tuning.host import store


class Story:
    def __init__(self, node, api, client):
        self.node, self.api, self.client = node, api, client
        node.apply(replace(FULL, metrics_address=None, agent_period=3600))
        api.node["metadata"]["name"] = "worker-1"
        api.clock = lambda: 10**9 + node.now()  # decades from the node's wall clock
        self.start()

    def start(self):
        self.service = Service(self.node, PACKED, lambda: self.client)
        self.service._watch.step()
        self.run(1)

    def run(self, seconds, has_rounds=True):
        """Returns the verdicts, each taken just before the agent acts again."""
        end, verdicts = self.node.now() + seconds, []
        while self.node.now() < end:
            pause = self.service.step(False) if has_rounds else None
            assert pause is None or pause > 0
            self.service._publisher.step(self.node.now())
            self.node.sleep(min(pause or 60, 60, end - self.node.now()))
            verdicts.append(self.verdict())
        return verdicts

    def verdict(self):
        tuned = node_view(self.api.node, self.api.clock()).tuned
        return tuned and tuned.reason


@pytest.fixture
def story(node, api, client):
    return Story(node, api, client)


def test_an_idle_agent_with_a_long_period_stays_tuned_for_a_small_write_in_two_minutes(story, api):
    api.calls.clear()
    assert set(story.run(610)) == {"Tuned"}
    assert [call.path for call in api.writes] == ["nodes/worker-1/status"] * 5
    assert max(len(json.dumps(call.body)) for call in api.writes) < 256
    changed_at = {call.body["status"]["conditions"][0]["lastTransitionTime"] for call in api.writes}
    assert len(changed_at) == 1


def test_a_paused_agent_is_not_silent_until_it_stops(story, node):
    node.write(store.PAUSED, "")
    assert story.run(400)[-1] == "Paused"
    node.sleep(300)
    assert story.verdict() == "AgentSilent"


def test_the_publisher_does_not_vouch_for_a_hung_loop(story, api):
    assert story.run(290, has_rounds=False)[-1] == "AgentSilent"
    api.node = {"metadata": {"name": "worker-1"}, "status": {}}  # it registers again
    assert story.run(1, has_rounds=False) == ["AgentSilent"]
    assert story.run(1) == ["Tuned"]


def test_a_heartbeat_that_is_written_late_bears_the_time_of_its_round(story, api):
    api.refuse = lambda call: call.method == "PATCH" and 503
    assert set(story.run(245)) == {"Tuned"}
    story.run(200, has_rounds=False)
    api.refuse = lambda call: None
    assert story.run(90, has_rounds=False) == ["Tuned", "AgentSilent"]


def test_an_agent_that_cannot_get_the_lock_falls_silent(story, node):
    with store.locked(node, 0):
        assert story.run(290)[-1] == "AgentSilent"
    assert story.run(1) == ["Tuned"]


def test_an_agent_that_cannot_see_its_pods_falls_silent(story, api):
    api.refuse = lambda call: call.path == "pods" and 403
    story.service._watch.step()
    assert story.run(290)[-1] == "AgentSilent"
    api.refuse = lambda call: None
    story.service._watch.step()
    assert story.run(1) == ["Tuned"]


def test_an_agent_that_keeps_restarting_writes_one_heartbeat_a_minute(story, node, api):
    api.calls.clear()
    for _ in range(6):
        node.sleep(22)
        story.start()
    assert len(api.writes) == 2


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_servers_clock_is_followed(story, node, api, step):
    api.clock = lambda: 10**9 + step + node.now()
    assert (story.verdict(), story.run(1)) == ("AgentSilent", ["Tuned"])
