"""The NRI plugin: a thread that gives each new container what the last round decided for it."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable

from tuning.features.pods.containers import environment
from tuning.host import nri, store
from tuning.host.cgroups.reconciler import save_originals
from tuning.host.cgroups.tree import Cgroups
from tuning.host.machine import Machine, describe
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import format_list
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.placement import Placement
from tuning.model.ledger import Desired
from tuning.model.pod_scheme import CgroupKey

log = logging.getLogger("nodetune")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_PATIENCE = 0.75  # of the runtime's, which drops a plugin that is late
_MOST_AWAITED = 256
_MOST_TIMEOUTS = 3  # with no news of pods; more could add up to kubelet's own deadline


def adjustment(
    placement: Placement, container: nri.Container, cpu_limits: tuple[int, ...], sets_cpuset: bool
) -> nri.Adjustment:
    """A quota that is none of the pod's limits is another plugin's."""
    # The pod's cgroup says how many of the CPUs that it may borrow it has now.
    cpus = placement.cpus_of(container.name) | placement.may_borrow
    mems = placement.mems if sets_cpuset and not container.mems else None
    return nri.Adjustment(
        format_list(cpus) if sets_cpuset else "",
        format_list(mems or ()),
        bool(placement.dedicated_to(container.name)) and container.quota_millis in cpu_limits,
        {name: format_list(ids) for name, ids in environment(placement, container.name).items()},
    )


class NriPlugin:
    def __init__(
        self, machine: Machine, hurry: Callable[[], None], on_change: Callable[[], None]
    ) -> None:
        """`hurry` brings a round with the newest pods."""
        self._machine, self._hurry, self._on_change = machine, hurry, on_change
        self._news = threading.Condition()
        self._status = AgentStatus(Desired())
        self._peer: socket.socket | None = None
        self._patience = nri.DEFAULT_TIMEOUT * _PATIENCE
        self._awaited: dict[tuple[str, object], None] = {}
        self._timeouts = 0
        self._quotas: dict[tuple[str, str], nri.Container] = {}
        self._error = ""
        self.is_connected = False

    def offer(self, status: AgentStatus) -> None:
        with self._news:
            if status.pods != self._status.pods:
                self._timeouts = 0
            self._status = status
            self._news.notify_all()
            if self._peer and not self._is_wanted():
                with contextlib.suppress(OSError):
                    self._peer.shutdown(socket.SHUT_RDWR)

    def _is_wanted(self) -> bool:
        desired = self._status.desired
        return bool(desired.pod_scheme and desired.intent and desired.intent.agent_nri)

    def run_forever(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            with self._news:
                self._news.wait_for(self._is_wanted)
            pause = _FIRST_PAUSE if self.step() else min(pause * 2, _LONGEST_PAUSE)
            time.sleep(pause)

    def step(self) -> bool:
        """Serves one connection to its end. False if the plugin was never registered."""
        with socket.socket(socket.AF_UNIX) as peer:
            try:
                peer.connect(str(self._machine.path(layout.NRI_SOCKET)))
                self._peer = peer
                self._serve(nri.Connection(peer), os.fstat(peer.fileno()).st_ino)
            except (FileNotFoundError, ConnectionError):
                pass  # the runtime has no NRI, or is restarting
            except (HostError, OSError, ValueError, LookupError) as error:
                if describe(error) != self._error:
                    self._error = describe(error)
                    log.warning("the runtime's NRI socket cannot be used: %s", self._error)
            with self._news:
                self._peer = None
        was_connected, self.is_connected = self.is_connected, False
        if was_connected:
            log.info("no longer connected to NRI")
            self._on_change()
        return was_connected

    def _serve(self, connection: nri.Connection, inode: int) -> None:
        connection.register()
        for call in connection.calls():
            if call.method in (nri.CREATE, nri.UPDATE):
                connection.answer(call, self._answer(call))
                continue
            answer = nri.plain_answer(call)
            connection.answer(call, answer)
            if call.method == "Configure":
                self._patience = nri.request_timeout(call) * _PATIENCE
            elif call.method == "Synchronize" and not answer:
                log.info("connected to NRI: containers are placed before they start")
                self.is_connected, self._error = True, ""
                with contextlib.suppress(OSError):
                    self._machine.write(layout.NRI_CONNECTION, f"{inode}\n")
                self._on_change()

    def _answer(self, call: nri.Call) -> bytes:
        try:
            container = nri.container_of(call)
            change = self._adjustment(container, call.method == nri.CREATE)
            return nri.adjusting_answer(call, container, change)
        except Exception:  # whatever it is, the container starts, and the reconciler places it
            log.exception("a container could not be adjusted")
            return b""

    def _adjustment(self, container: nri.Container, is_new: bool) -> nri.Adjustment:
        machine, uid = self._machine, container.pod_uid
        # With CPUs already, it is kubelet's static policy's, or another plugin's.
        if container.cpus:
            return nri.Adjustment()
        if is_new and not (machine.exists(store.PAUSED) or machine.exists(store.JOURNAL)):
            self._await_round(uid)
        status = self._status
        placement = next((each for each in status.placements if each.uid == uid), None)
        if not (placement and status.desired.pod_scheme) or machine.exists(store.PAUSED):
            return nri.Adjustment()
        # A transaction's own round, or a removal, may be past this pod.
        is_steady = not machine.exists(store.JOURNAL) and self._is_current(status)
        # A resize also gives the pod's own cgroup a quota, so that is left to the reconciler.
        pods = (status.pods or ()) if is_new and is_steady and placement.is_dedicated else ()
        limits = next((pod.cpu_limits for pod in pods if pod.cgroup_uid == uid), ())
        # On v1, a set that the pod's cgroup has just ceased to cover would fail the container.
        change = adjustment(
            placement, container, limits, is_steady and Cgroups(machine).version == 2
        )
        if change.lifts_quota:
            self._record_quota(container, status)
        return change

    def _is_current(self, status: AgentStatus) -> bool:
        return status.ledger_stamp == self._machine.stamp(store.LEDGER)

    def _await_round(self, uid: str) -> None:
        """A container gets nothing that its pod's cgroup lacks, so a round has to come first.

        Every container on the node waits behind this one, so a pod is awaited once a ledger.
        """

        def is_settled() -> bool:
            status = self._status
            is_placed = uid in status.in_place and self._is_current(status)
            return is_placed or not (status.api_is_up and self._is_wanted())

        key = uid, self._machine.stamp(store.LEDGER)
        with self._news:
            if not is_settled() and key not in self._awaited:
                self._awaited = dict.fromkeys([*self._awaited, key][-_MOST_AWAITED:])
                self._hurry()
                patience = self._patience if self._timeouts < _MOST_TIMEOUTS else 0
                if not self._news.wait_for(is_settled, patience):
                    self._timeouts += 1
                    log.warning("pod %r was not placed in time for its first container", uid)

    def _record_quota(self, container: nri.Container, status: AgentStatus) -> None:
        """So that it can be put back, if the pod loses its CPUs."""
        dedicated = {each.uid for each in status.placements if each.is_dedicated}
        self._quotas = {key: each for key, each in self._quotas.items() if key[0] in dedicated}
        self._quotas[container.pod_uid, container.name] = container
        save_originals(
            self._machine,
            layout.NRI_QUOTAS,
            {CgroupKey(e.cgroup, "", layout.QUOTA): e.quota_millis for e in self._quotas.values()},
        )
