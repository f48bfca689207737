"""`nodetune-node follow`: answer the request on the Node, or else take the published profile."""

from __future__ import annotations

from dataclasses import replace
from http import HTTPStatus
from typing import Any

from tuning.agent import local, serve
from tuning.agent.follow import Following
from tuning.engine.diff import changes_to
from tuning.engine.probe import probe
from tuning.features.follow.bounds import oversteps
from tuning.features.follow.node_request import MAX_PACKED, NodeRequest, pack, request_id, unpack
from tuning.host import store
from tuning.host.kube.api import KubeApi, RefusedError
from tuning.host.kubelet.discovery import find_credentials
from tuning.host.machine import Machine, describe
from tuning.model import follow
from tuning.model.errors import HostError, InputError
from tuning.model.intent import Intent
from tuning.model.kernel import KernelIntent
from tuning.model.setting import Impact
from tuning.model.wire import Outcome, Reply, Request, Result

_CONFLICTS = 5
_REPLY_TRIES, _REPLY_PAUSE = 100, 3.0  # the change may have restarted the API server
_BY_CLUSTER = "cluster"


def run(machine: Machine, program: bytes) -> Outcome:
    return NodeRequests(machine, program, KubeApi(machine, *find_credentials(machine))).run()


class NodeRequests:
    def __init__(self, machine: Machine, program: bytes, api: KubeApi) -> None:
        self._machine, self._program, self._api = machine, program, api
        self._label: str | None = None

    def run(self) -> Outcome:
        for _ in range(_CONFLICTS):
            node, now = self._api.get_node()
            metadata = node["metadata"]
            labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
            self._label = labels.get(follow.WANTED_LABEL)
            asked = follow.open_request(labels, annotations)
            if not asked:
                return self._follow()
            try:
                request = _genuine(asked, annotations, now)
            except ValueError as error:
                return self._send(asked, Reply(error=str(error)))
            if self._take(asked, metadata["resourceVersion"]):
                return self._serve(asked, request)
        raise HostError("the Node keeps changing, so its request could not be taken")

    def _following(self) -> Following:
        return Following(self._machine, self._program, self._api, self._label)

    def _follow(self) -> Outcome:
        with store.locked(self._machine, serve.LOCK_PATIENCE):
            return self._following().by_itself()

    def _take(self, asked: str, version: str) -> bool:
        """Only from the Node as it was read, so a request is either withdrawn or taken."""
        try:
            self._api.patch_node({"resourceVersion": version, **_replying(asked)})
        except RefusedError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return False
        return True

    def _serve(self, asked: str, request: NodeRequest) -> Outcome:
        try:
            reply = self._answer(request)
        except InputError as error:
            reply = Reply(outcome=Outcome(Result.FAILED, str(error)), error=str(error))
        except Exception as error:  # whatever it was, somebody is waiting to hear of it
            reply = Reply(error=describe(error))
        outcome = self._send(asked, reply)
        if request.request.action == "reboot" and not reply.error:
            self._machine.run("systemctl", "--no-block", "reboot")
        return outcome

    def _answer(self, asked: NodeRequest) -> Reply:
        machine, request = self._machine, asked.request
        with store.locked(machine, serve.LOCK_PATIENCE):
            following = self._following()
            if asked.approval:
                return Reply(outcome=following.on_approval(asked.approval))
            if request.action in ("pause", "resume"):
                paused = request.action == "pause"
                return Reply(outcome=local.set_paused(machine, paused, _BY_CLUSTER))
            if request.action == "reboot":
                return self._reboot_refusal()
            try:
                following.by_itself()  # or it would overtake the plan that this reading is for
            except HostError as error:
                print(describe(error))
        if request.action not in ("probe", "topology"):
            return Reply(error="the node takes no such request from the cluster")
        return _without_pod_metadata(serve.answer(machine, self._bounded(request), self._program))

    def _reboot_refusal(self) -> Reply:
        snapshot, live = probe(self._machine, intent=Intent())
        changes = changes_to(snapshot.ledger.current, snapshot, live)
        is_due = any(each.impact is Impact.REBOOT for each in changes) and not snapshot.paused
        return Reply(error=None if is_due else "no reboot is pending there, or it is paused")

    def _bounded(self, request: Request) -> Request:
        """A probe reads the sysctls that its profile names, so the bounds hold for it too."""
        held = store.load_ledger(self._machine).current.intent or Intent()
        intent = request.intent or Intent(kernel=request.kernel or KernelIntent())
        if any(oversteps(intent, held)):
            request = replace(request, kernel=None, intent=request.intent and Intent())
        return replace(request, order=None)

    def _send(self, asked: str, reply: Reply) -> Outcome:
        packed = pack(reply)
        if len(packed) > MAX_PACKED:
            outcome = reply.outcome and replace(reply.outcome, checks=())
            cause = f"its reply is over the limit of {MAX_PACKED >> 10} KiB for a Node\nUse SSH."
            packed = pack(Reply(outcome=outcome) if outcome else Reply(error=cause))
        for tries_left in reversed(range(_REPLY_TRIES)):
            try:
                self._api.patch_node(_replying(f"{asked}:{packed}"))
                break
            except HostError:
                if not tries_left:
                    raise
            self._machine.sleep(_REPLY_PAUSE)
            if self._api.is_stale():
                self._api = KubeApi(self._machine, *find_credentials(self._machine))
        return reply.outcome or Outcome(Result.UNCHANGED, reply.error)


def _replying(text: str) -> dict[str, Any]:
    return {"annotations": {follow.REPLY_ANNOTATION: text}}


def _genuine(asked: str, annotations: dict[str, str], now: float) -> NodeRequest:
    """Raises ValueError, with the answer to give."""
    packed = annotations.get(follow.REQUEST_ANNOTATION, "")
    if annotations.get(follow.REPLY_ANNOTATION) == asked:
        raise ValueError("it took the request, and was interrupted\nRun `nodetune verify`.")
    if request_id(packed) != asked:
        raise ValueError(f"the request is not the one that {follow.REQUEST_LABEL} names")
    try:
        request = unpack(NodeRequest, packed)
    except ValueError as error:
        fix = "Use the node's own version of nodetune."
        raise ValueError(f"the node cannot read the request: {error}\n{fix}") from None
    if now > request.expires:
        raise ValueError("the request had expired when the node saw it\nRun the command again.")
    return request


def _without_pod_metadata(reply: Reply) -> Reply:
    """More people may read Nodes than pods, and an annotation can hold a secret."""
    if not (reply.live and reply.live.pods):
        return reply
    pods = tuple(replace(each, labels={}, annotations={}) for each in reply.live.pods)
    return replace(reply, live=replace(reply.live, pods=pods))
