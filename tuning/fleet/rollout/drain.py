"""Cordoning a Node, evicting its pods, and uncordoning it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import gevent

from tuning.fleet.cluster.evictions import NodePod, objection, to_evict
from tuning.fleet.cluster.node import FIELD_MANAGER, ApiError, Node, node_of
from tuning.fleet.rollout.stop_signal import StopSignal
from tuning.fleet.rules import Rules, format_time
from tuning.model.errors import HostError
from tuning.model.quantity import counted

if TYPE_CHECKING:
    from tuning.fleet.cluster.client import ClusterApi

POLL = 3.0
_ATTEMPTS = 10

T = TypeVar("T")


class NodeHandle:
    """One Node of one cluster."""

    def __init__(self, api: ClusterApi, node: Node) -> None:
        self._api, self.name, self.cluster = api, node.name, api.name
        self.has_our_cordon = node.has_our_cordon  # at first, one that an earlier run left

    def read(self) -> Node:
        return self._api.node(self.name)

    def require_machine(self, uuid: str, boot_id: str) -> None:
        node_of([with_retries(self.read)], self.cluster, uuid, boot_id, to_drain=True)

    def drain(self, rules: Rules, stop: StopSignal, tell: Callable[[str], None]) -> None:
        deadline = time.monotonic() + rules.drain_timeout
        pods = with_retries(lambda: self._api.pods(self.name))
        first_seen = {pod.uid for pod in pods}
        _require_consent(to_evict(pods, first_seen), rules)
        stop.check()
        with_retries(self._cordon)
        is_ours = self.has_our_cordon
        tell(f"cordoned {self.name}" if is_ours else f"{self.name} was cordoned already")
        said = ""
        while True:
            try:
                pods = to_evict(self._api.pods(self.name), first_seen)
                if not pods:
                    return
                _require_consent(pods, rules)
                obstacles = self._evict(pods)
                news = f"draining: {counted(len(pods), 'pod')} left; {obstacles[0]}"
            except ApiError as error:
                if not error.may_pass:
                    raise
                obstacles, news = [str(error)], f"draining: {error}"
            if time.monotonic() >= deadline:
                cause = f"the drain did not finish in {format_time(rules.drain_timeout)}"
                fix = "Make room for the pod elsewhere, or raise --drain-timeout."
                raise HostError("\n".join([cause, *obstacles, fix]))
            if news != said:
                tell(said := news)
            stop.wait(POLL)
            stop.check()

    def _evict(self, pods: list[NodePod]) -> list[str]:
        """While one pod cannot go, the others stay: a drain that fails should disturb nothing.

        The blocked pod is still asked for real, since some operators move a pod only then.
        """
        staying = [pod for pod in pods if not pod.is_leaving]
        blocked = [pod for pod in staying if self._refusal(pod, dry_run=True)]
        refusals = [(pod, self._refusal(pod, dry_run=False)) for pod in blocked or staying]
        refused = [f"pod {pod} cannot be evicted: {why}" for pod, why in refusals if why]
        return refused or [f"pod {pod} has not ended yet" for pod in pods]

    def _refusal(self, pod: NodePod, dry_run: bool) -> str | None:
        try:
            self._api.evict(pod, dry_run)
        except ApiError as error:
            # A namespace that is being deleted refuses evictions, and removes its pods itself.
            if not (error.may_pass or error.status == 404 or "being terminated" in error.reason):
                fix = "A drain needs `create` on pods/eviction."
                raise HostError(f"pod {pod} cannot be evicted: {error}\n{fix}") from None
            return None if error.status == 404 else error.reason
        return None

    def _cordon(self) -> None:
        node = self.read()
        self.has_our_cordon = node.has_our_cordon or not node.is_cordoned
        if not node.is_cordoned:
            self._api.set_cordon(node, True)

    def uncordon(self) -> None:
        """Somebody else's cordon stays."""

        def attempt() -> None:
            node = self.read()
            if node.is_cordoned and node.cordoned_by <= {FIELD_MANAGER}:
                self._api.set_cordon(node, False)

        if self.has_our_cordon:
            with_retries(attempt)
            self.has_our_cordon = False


def _require_consent(pods: list[NodePod], rules: Rules) -> None:
    if why := objection(pods, rules.evict):
        raise HostError(f"it cannot be drained\n{why}")


def with_retries(call: Callable[[], T]) -> T:
    """Kubelet writes its Node too, and a change may restart the API server itself."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return call()
        except ApiError as error:
            if not error.may_pass:
                raise
        gevent.sleep(POLL)
    return call()
