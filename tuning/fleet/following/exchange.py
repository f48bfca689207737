"""One request to a node, and its reply, by way of its Node object."""

import contextlib
import secrets
import time
from collections.abc import Iterator
from http import HTTPStatus

import gevent

from tuning.features.follow.node_request import (
    MAX_PACKED,
    Approval,
    NodeRequest,
    pack,
    request_id,
    unpack,
)
from tuning.fleet.cluster.node import ApiError
from tuning.fleet.following.nodes import ClusterNode, FollowingNodes, advised
from tuning.fleet.rules import format_time
from tuning.fleet.transport.base import UnreachableError
from tuning.model.errors import HostError
from tuning.model.follow import REPLY_ANNOTATION, REQUEST_ANNOTATION, REQUEST_LABEL
from tuning.model.wire import Reply, Request

TAKE_PATIENCE = 180.0  # the node may be in a change of its own
FIRST_POLL, LONGEST_POLL = 0.2, 2.0
ABANDONED_AFTER = 3 * LONGEST_POLL  # its sender would have collected a reply by then
_AGENT = "See `journalctl -u nodetune-agent -u nodetune-follow` on the node."


class Exchange:
    """A Node holds one request at a time. Each write names the version of the Node that it saw."""

    def __init__(self, nodes: FollowingNodes, name: str, timeout: float) -> None:
        self._nodes, self._name, self._timeout = nodes, name, timeout
        self._deadline = time.monotonic() + timeout
        self._id = self._error = ""
        self.may_have_run = False

    def ask(self, request: Request, approval: Approval | None = None) -> Reply:
        """Raises HostError."""
        try:
            self._post(request, approval)
            return self._collect()
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                raise UnreachableError(f"its Node is gone: {error}", "Run it again.") from None
            raise advised(error) from None

    def _polls(self) -> Iterator[ClusterNode]:
        """Until the deadline, and through an outage: a change may restart the API server."""
        pause = FIRST_POLL
        while True:
            try:
                node = self._nodes.read(self._name)
            except ApiError as error:
                if not error.may_pass:
                    raise
                self._error = f": {error}"
            else:
                self._error = ""
                yield node
            if time.monotonic() >= self._deadline:
                return
            gevent.sleep(pause)
            pause = min(1.3 * pause, LONGEST_POLL)

    def _write(self, node: ClusterNode, packed: str | None) -> bool:
        """False if it may be worth another try."""
        metadata = {
            "resourceVersion": node.node.version,
            "labels": {REQUEST_LABEL: packed and request_id(packed)},
            "annotations": {REQUEST_ANNOTATION: packed, REPLY_ANNOTATION: None},
        }
        try:
            self._nodes.patch(self._name, metadata)
        except ApiError as error:
            if not error.may_pass:
                raise
            return False
        return True

    @property
    def _now(self) -> float:
        return self._nodes.api.server_time or time.time()

    def _post(self, request: Request, approval: Approval | None) -> None:
        answered: dict[str, float] = {}
        for node in self._polls():
            if self._id and node.labels.get(REQUEST_LABEL) == self._id:
                return  # only the answer to the write was lost
            self.may_have_run = False
            if self._is_busy(node, answered):
                continue
            expires = self._now + min(TAKE_PATIENCE, self._timeout)
            packed = pack(NodeRequest(secrets.token_hex(8), expires, request, approval))
            if len(packed) > MAX_PACKED:
                raise HostError(f"the request is over the limit of {MAX_PACKED >> 10} KiB")
            self._id = request_id(packed)
            is_posted, self.may_have_run = self._write(node, packed), True
            if is_posted:
                return
        cause = self._error or ": another command's request is on its Node"
        raise UnreachableError(f"it could not be asked in {format_time(self._timeout)}{cause}")

    def _is_busy(self, node: ClusterNode, answered: dict[str, float]) -> bool:
        """`answered` has the time at which each reply to somebody else was first seen."""
        asked, reply = node.labels.get(REQUEST_LABEL), node.annotations.get(REPLY_ANNOTATION, "")
        if not asked or reply == asked:
            return bool(asked)
        if reply.startswith(f"{asked}:"):
            now = time.monotonic()
            return now < answered.setdefault(asked, now) + ABANDONED_AFTER
        try:
            waiting = unpack(NodeRequest, node.annotations.get(REQUEST_ANNOTATION, ""))
        except ValueError:
            return False
        return self._now <= waiting.expires

    def _collect(self) -> Reply:
        patience = min(TAKE_PATIENCE, self._timeout)
        take_by = time.monotonic() + patience
        self._deadline = time.monotonic() + self._timeout
        for node in self._polls():
            taken, is_done, packed = node.annotations.get(REPLY_ANNOTATION, "").partition(":")
            if taken == self._id and is_done:
                self._clear(node)
                return _reply(packed)
            if node.labels.get(REQUEST_LABEL) != self._id:
                raise UnreachableError("its request was taken off its Node", "Run it again.")
            if taken != self._id and time.monotonic() >= take_by and self._write(node, None):
                self.may_have_run = False
                cause = f"its agent did not take the request in {format_time(patience)}"
                raise UnreachableError(cause, _AGENT)
        cause = f"it gave no answer in {format_time(self._timeout)}{self._error}"
        raise UnreachableError(cause, _AGENT)

    def _clear(self, node: ClusterNode) -> None:
        """At worst the next request does it."""
        with contextlib.suppress(ApiError):
            for _ in range(3):
                if node.labels.get(REQUEST_LABEL) != self._id or self._write(node, None):
                    return
                node = self._nodes.read(self._name)


def _reply(packed: str) -> Reply:
    try:
        return unpack(Reply, packed)
    except ValueError as error:
        fix = "Use the node's own version of nodetune."
        raise HostError(f"its reply cannot be read: {error}\n{fix}") from None
