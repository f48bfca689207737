"""A node plans for itself, and refuses what it did not plan or cannot read."""

import io
import json
import sys
from dataclasses import replace

import pytest

from tests.support.fake_node import FULL, MINIMAL, PACKED, PROGRAM
from tests.support.pods import DEDICATED
from tuning.agent import local, main
from tuning.agent.loop import Agent
from tuning.engine.converge import Terms, converge
from tuning.host import store
from tuning.model import codec, layout
from tuning.model.errors import HostError, InputError
from tuning.model.setting import Kind, Setting, Target
from tuning.model.wire import REPLY_MARK, Request, Result


def test_an_order_with_a_setting_that_its_intent_does_not_give_is_refused(node):
    order = node.order(MINIMAL)
    extra = Setting(Target(Kind.FILE, layout.drop_in("ssh.service")), "[Service]\n", "")
    desired = replace(order.desired, settings=(*order.desired.settings, extra))
    outcome = node.ask(Request("converge", replace(order, desired=desired))).outcome
    assert (outcome.result, node.steps) == (Result.FAILED, [])


def test_a_slice_that_came_after_the_plan_asks_for_a_fresh_one(node):
    order = node.order(FULL)
    node.add_cgroup("backup.slice")
    outcome = node.ask(Request("converge", order)).outcome
    assert (outcome.result, node.steps) == (Result.FAILED, [])
    assert "changed after it was planned" in outcome.error
    assert (node.apply(FULL).result, node.cpus("backup.slice")) == (Result.CHANGED, "0")


def test_an_invalid_intent_gets_an_answer_and_changes_nothing(node, monkeypatch, capsys):
    request = codec.encode(Request("converge", node.order(MINIMAL)))
    request["order"]["desired"]["intent"]["kernel"]["boot"]["arguments"] = ["$(reboot)"]
    monkeypatch.setattr(sys, "stdin", io.StringIO(json.dumps(request)))
    main._serve(node, PROGRAM)
    reply = json.loads(capsys.readouterr().out.strip().removeprefix(REPLY_MARK))
    assert "intent.kernel.boot.arguments cannot be '$(reboot)'" in reply["error"]
    assert node.steps == []


@pytest.mark.parametrize("key", ["kernel.nothing", "colocation.nothing.shared", "nothing.at.all"])
def test_an_option_that_no_feature_takes_is_refused(node, key):
    with pytest.raises(InputError, match=f"{key}: no feature"):
        converge(node, PROGRAM, replace(MINIMAL, options={key: "1"}), Terms())
    assert node.steps == []


@pytest.mark.parametrize("news", [{"version": 2}, {"more": 1}])
@pytest.mark.parametrize("path", [store.LEDGER, store.CHECKPOINT, store.RESERVATION])
def test_a_newer_releases_file_is_named_and_left_as_it_is(node, path, news):
    container = node.run_pod("db", annotations=DEDICATED, namespace="kube-system")
    node.apply(FULL)
    text = json.dumps({**json.loads(node.value(path) or "{}"), **news})
    node.put(path, text)
    cpus, node.steps = node.cpus(container), []
    agent, words = Agent(node, PACKED), f"{path} was written by a newer nodetune"
    agent.round(node.pods())
    assert words in node.ask(Request("probe")).error
    assert words in agent.status.faults[0]
    assert (node.steps, node.read(path), node.cpus(container)) == ([], text, cpus)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 2', "was written by a newer nodetune"),
        ('"text": "1"', '"text": "some"', "is damaged: .*cpus.text cannot be 'some'"),
    ],
)
def test_an_images_settings_are_checked_at_boot(node, old, new, words):
    node.apply(MINIMAL)
    node.delete(store.LEDGER)
    node.put(layout.AGENT_CONFIG, node.value(layout.AGENT_CONFIG).replace(old, new))
    node.reboot()
    with pytest.raises(HostError, match=f"{layout.AGENT_CONFIG} {words}"):
        local.boot(node, PROGRAM)


def test_an_agent_that_has_lost_its_ledger_leaves_pods_where_they_are(node):
    container = node.run_pod("db", annotations=DEDICATED, namespace="kube-system")
    node.apply(FULL)
    node.delete(store.LEDGER)
    cpus, node.steps = node.cpus(container), []
    Agent(node, PACKED).round(node.pods())
    assert (node.steps, node.cpus(container), len(cpus)) == ([], cpus, 1)
