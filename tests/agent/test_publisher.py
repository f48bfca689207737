# ruff: noqa: F811
from dataclasses import replace
from unittest.mock import Mock

import pytest

from tests.support.fake_api import (
    api,  # noqa: F401
    client,  # noqa: F401
    keys,  # noqa: F401
    manifest,
)
from tuning.features.reporting.publisher import (
    BURST,
    BURST_SECONDS,
    QUIET_SECONDS,
    REPEAT_SECONDS,
    Publisher,
)
from tuning.features.reporting.report import CONDITION, NodeReport
from tuning.model.intent import ISOLATED_RESOURCE
from tuning.model.kube.agent_status import Event
from tuning.model.kube.node_status import NodeStatus, published_status

TUNED = NodeReport("edge", "abc", {"type": CONDITION, "status": "True"}, 4)


@pytest.fixture
def publish(client):
    publisher = Publisher(lambda: client)

    def publish(report=TUNED, events=(), now=0):
        publisher.offer(report, events)
        publisher.step(now)

    return publish


def event(name, message="no room", namespace="shop"):
    return Event("PlacementFailed", message, namespace, name, name)


def told(api):
    return [each["involvedObject"]["name"] for each in api.events]


def test_the_node_is_patched_only_where_it_differs(api, publish):
    publish()
    publish()
    publish(replace(TUNED, profile="other"))
    node = "nodes/worker-1"
    assert [call.path for call in api.writes] == [node, f"{node}/status", node]
    assert api.writes[-1].body == {"metadata": {"labels": {"nodetune.io/profile": "other"}}}


def test_a_node_that_registered_again_is_told_again(api, publish):
    publish()
    api.node = {"metadata": {}, "status": {}}
    publish()
    assert api.node["status"]["capacity"] == {ISOLATED_RESOURCE: "4"}


def test_withdrawal_takes_back_ours_and_nothing_else(api, publish):
    api.node["metadata"]["labels"] = {"zone": "a"}
    publish()
    publish(NodeReport())
    assert api.node == {
        "metadata": {"labels": {"zone": "a"}},
        "status": {"conditions": [{"type": "Ready"}], "capacity": {}, "allocatable": {}},
    }


def test_an_event_is_repeated_rarely_and_changed_after_a_quiet_time(api, publish):
    times = [0, 1, QUIET_SECONDS, 3 * QUIET_SECONDS, QUIET_SECONDS + REPEAT_SECONDS]
    counts = []
    for now in times:
        publish(events=[event("a", "new" if now else "old")], now=now)
        counts.append(len(api.events))
    assert counts == [1, 1, 2, 2, 3]


def test_a_flood_is_spread_out(api, publish):
    events = [event(f"p{index}") for index in range(BURST + 3)]
    publish(events=events)
    publish(events=events, now=BURST_SECONDS - 1)
    assert len(api.events) == BURST
    publish(events=events, now=BURST_SECONDS)
    assert told(api) == [each.name for each in events]


@pytest.mark.parametrize("refused", [1, BURST])
def test_refused_events_hold_up_no_other(api, publish, refused):
    api.refuse = lambda call: "ending" in call.path and 403
    events = [*(event(f"p{n}", namespace="ending") for n in range(refused)), event("a")]
    publish(events=events)
    publish(events=events, now=BURST_SECONDS)
    assert told(api) == ["a"]
    api.refuse = lambda call: None
    publish(events=events, now=3 * BURST_SECONDS)
    assert len(api.events) == len(events)


def test_a_refused_patch_is_logged_once_and_holds_up_no_event(api, publish, caplog):
    api.refuse = lambda call: call.method == "PATCH" and 403
    publish(events=[Event("TuningDrift", "why")])
    publish()
    assert (told(api), caplog.text.count("403")) == (["worker-1"], 1)


@pytest.mark.parametrize("method", ["GET", "PATCH", "POST"])
def test_a_busy_server_is_left_alone_even_with_news(api, client, monkeypatch, method):
    monkeypatch.setattr("tuning.host.kube.backoff.time", clock := Mock())
    api.refuse, api.retry_after = lambda call: call.method == method and 429, "40"
    publisher = Publisher(lambda: client)
    publisher.offer(TUNED, [event("a"), event("b")])
    publisher.step(0)
    publisher._wait()
    clock.sleep.assert_called_once_with(40)
    assert [call for call in api.calls if call.method == method] == api.calls[-1:]


def test_retries_slow_down_at_random_until_one_works(api, client):
    publisher = Publisher(lambda: client)
    publisher.offer(TUNED, [])
    publisher._changed = Mock()
    for status in (503, 503, 503, 503, 503, None, 503):
        api.refuse = Mock(return_value=status)
        publisher.step(0)
        publisher._wait()
    pauses = [call.args[0] for call in publisher._changed.wait.call_args_list]
    assert all(most / 2 <= each <= most for each, most in zip(pauses, (5, 10, 20, 30, 30, 240, 5)))
    assert len(set(pauses)) == 7


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"metadata": null}'])
def test_a_malformed_node_is_survived(api, publish, caplog, body):
    api.body = body
    publish()
    assert "the cluster cannot be told" in caplog.text


BATCH = "kubernetes.io/batch-cpu"
OFFERING = replace(TUNED, status=NodeStatus(), offers={BATCH: 5000})


def batch(api):
    return api.node["status"]["allocatable"].get(BATCH)


def test_an_offer_and_its_arithmetic_are_one_write(api, publish):
    publish(OFFERING)
    api.calls.clear()
    publish(replace(OFFERING, offers={BATCH: 0}, status=NodeStatus(withheld="why")))
    assert (len(api.writes), batch(api), published_status(api.node).withheld) == (1, "0", "why")


def test_no_less_is_published_than_pods_hold_until_they_have_gone(api, publish):
    publish(OFFERING)
    seen = []
    for report in (
        replace(OFFERING, offers={BATCH: 1}, may_shrink=False),
        replace(OFFERING, offers={BATCH: 1}, held={BATCH: 3000}),
        replace(OFFERING, offers={}, held={BATCH: 2000}),
        replace(OFFERING, offers={}),
    ):
        publish(report)
        seen.append(batch(api))
    assert seen == ["5000", "3000", "2000", None]


def test_koordinators_own_figure_is_left_alone(api, publish):
    api.node["status"].update(capacity={BATCH: "7"}, allocatable={BATCH: "7"})
    publish(replace(OFFERING, offers={}, held={BATCH: 3}))
    publish(NodeReport())
    assert batch(api) == "7"


def test_a_stopped_agent_offers_only_what_pods_hold(api, client, publish):
    publish(OFFERING)
    api.pods = [manifest("job", {BATCH: "1500"})]
    client.withhold("it has stopped")
    assert (batch(api), published_status(api.node).withheld) == ("1500", "it has stopped")
    assert api.node["status"]["capacity"][ISOLATED_RESOURCE] == "4"


@pytest.mark.parametrize(("refusal", "paths"), [(None, 2), (429, 1)])
def test_a_pod_hears_of_its_eviction_only_if_its_budget_allows_it(api, publish, refusal, paths):
    api.refuse = lambda call: call.path.endswith("/eviction") and refusal
    publish(events=[replace(event("job"), evicts=True)])
    posts = [call.path for call in api.writes if call.method == "POST"]
    assert posts == ["namespaces/shop/pods/job/eviction", "namespaces/shop/events"][:paths]


def test_only_a_new_zero_cuts_the_wait_short(client):
    publisher = Publisher(lambda: client)
    publisher._changed = Mock()
    wakes = []
    for zeroed in ((), ("a",), ("a",), (), ("a",)):
        publisher.notice_zeroed(zeroed)
        wakes.append(publisher._changed.set.call_count)
    assert wakes == [0, 1, 1, 1, 2]
