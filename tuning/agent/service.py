"""The agent as a service: when rounds run, and where their results go."""

from __future__ import annotations

import contextlib
import ctypes
import logging
import math
import os
import re
import select
import socket
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from tuning.agent.drift_watch import DriftWatch
from tuning.agent.loop import Agent, PackedProgram
from tuning.agent.nri_plugin import NriPlugin
from tuning.agent.watches import NodeWatch, PodWatch
from tuning.features.pressure.meter import PressureMeter
from tuning.features.reporting import report
from tuning.features.reporting.exporter import Exporter
from tuning.features.reporting.metrics import as_text, metrics
from tuning.features.reporting.node_api import NodeApi
from tuning.features.reporting.publisher import Publisher
from tuning.features.reporting.topology_report import topology_report
from tuning.features.reporting.zones import Pinning
from tuning.host.inotify import FolderWatch
from tuning.host.kubelet.discovery import find_credentials
from tuning.host.machine import Machine, describe
from tuning.model.errors import HostError
from tuning.model.intent import Intent
from tuning.model.kube.agent_status import AgentStatus
from tuning.model.kube.heartbeat import HEARTBEAT_SECONDS
from tuning.model.kube.pod import Pod

if TYPE_CHECKING:
    from tuning.agent.follower import Follower
    from tuning.features.reporting.device_reader import DeviceReader

log = logging.getLogger("nodetune")

_LONGEST_SLEEP = 30.0  # the watchdog needs a sign of life, however long the period
_RETRY = 0.2  # while a transaction holds the lock
_SETTLE = 0.5  # the runtime goes on writing a cgroup for a moment after it makes it
_FIRST_RENEWAL, _LONGEST_RENEWAL = 0.5, 30.0
_LIBC = ctypes.CDLL(None)
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


class Connector:
    """Connecting asks systemd and may run an exec plugin, so the threads share one result.

    It is renewed once stale, and ever more slowly while that does not help.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine, self._lock = machine, threading.Lock()
        self._api: NodeApi | None = None
        self._error = ""
        self._tried_at, self._pause = -math.inf, _FIRST_RENEWAL

    def __call__(self) -> NodeApi:
        with self._lock:
            waited = self._machine.now() - self._tried_at
            if (self._api is None or self._api.is_stale()) and waited >= self._pause:
                self._pause = min(self._pause * 2, _LONGEST_RENEWAL)
                if waited > 2 * _LONGEST_RENEWAL:
                    self._pause = _FIRST_RENEWAL
                try:
                    self._api = NodeApi(self._machine, *find_credentials(self._machine))
                except (HostError, OSError) as error:
                    self._api, self._error = None, describe(error)
                self._tried_at = self._machine.now()
            if self._api is None:
                raise HostError(self._error)
            return self._api


class Service:
    def __init__(
        self, machine: Machine, program: PackedProgram, connect: Callable[[], NodeApi]
    ) -> None:
        self._machine, self._agent = machine, Agent(machine, program)
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._watch = PodWatch(connect, self._wake, self._poll_period)
        self._node_watch = NodeWatch(connect, self._wake)
        self._nri = NriPlugin(machine, self._hurry, self._wake)
        self._connect, self._drift = connect, DriftWatch(machine, self._ring)
        self._follower: Follower | None = None
        self._pinning: Pinning | None = None
        self._publisher, self._exporter = Publisher(connect), Exporter(machine, self._pressure)
        self._meter = PressureMeter(machine)
        self._folders: FolderWatch | None = None
        self._exporter_error = ""
        self._reported: AgentStatus | None = None
        self._metrics = ""
        self._resynced_at, self._settle_at = -math.inf, math.inf
        self._beat_at, self._has_news = -math.inf, False

    @property
    def _intent(self) -> Intent:
        return self._agent.status.desired.intent or Intent()

    @cached_property
    def _devices(self) -> DeviceReader:
        """Not even loaded on a node that has none."""
        from tuning.features.reporting.device_reader import DeviceReader

        return DeviceReader(self._machine)

    def _pressure(self) -> str:
        return as_text(self._meter.families(self._agent.status))

    def _poll_period(self) -> float | None:
        return None if self._intent.agent_events else self._intent.agent_period

    def _wake(self) -> None:
        self._has_news = True
        self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._bell.send(b"!")

    def _hurry(self) -> None:
        self._watch.hurry()
        self._wake()

    def run_forever(self, on_alive: Callable[[], None]) -> None:
        try:
            self._folders = FolderWatch()
        except OSError as error:
            log.warning("new cgroups are seen only once a period: %s", error)
        self._agent.round()
        workers = (self._watch, self._node_watch, self._publisher, self._nri)
        threads = [threading.Thread(target=each.run_forever, daemon=True) for each in workers]
        for thread in threads:
            thread.start()
        has_news = True
        while all(thread.is_alive() for thread in threads):
            on_alive()
            pause = self.step(has_news)
            if pause is None:
                self._machine.sleep(_RETRY)
            else:
                self._drift.follow(self._agent.status.desired)
                has_news = self._watch_folders() or self._wait(pause)
        raise HostError("one of the agent's threads has died")

    def step(self, has_news: bool) -> float | None:
        """A round, if one is due. Returns the seconds to the next, or None if the lock is held."""
        now = self._machine.now()
        is_resync = now >= self._resynced_at + self._intent.agent_period
        api_is_up = self._watch.error is None  # first, or it could vouch for older pods
        beats = api_is_up and now >= self._beat_at  # an agent that sees no pods vouches for nothing
        is_following = self._follower and self._follower.has_news()
        is_due = now >= min(self._settle_at, self._drift.due_at)
        if has_news or is_resync or beats or is_following or is_due:
            pods, node, repairs = (
                self._watch.pods,
                self._node_watch.facts,
                self._agent.status.repairs,
            )
            is_unchanged, was_written = self._drift.before_round()
            is_unchanged &= not has_news  # a new cgroup may have yet to reach that watch
            if not self._agent.round(pods, not is_resync, node, is_unchanged, was_written):
                self._report_stale_samples(pods, api_is_up)
                return None
            has_written = self._agent.status.repairs != repairs
            self._drift.after_round(now, has_written, self._intent.agent_period)
            self._watch.notice_period()
            if is_resync:
                self._resynced_at = now
            if has_news and self._intent.agent_events:
                self._settle_at = now + _SETTLE
            elif now >= self._settle_at:
                self._settle_at = math.inf
                _return_free_memory()
            self._report(replace(self._agent.status, api_is_up=api_is_up))
            if beats:
                self._beat_at = now + HEARTBEAT_SECONDS
                self._publisher.beat(now)
        beat_at = self._beat_at if api_is_up else math.inf
        next_at = min(self._resynced_at + self._intent.agent_period, self._settle_at, beat_at)
        next_at = min(next_at, self._drift.due_at)
        patience = self._follower.patience() if self._follower else math.inf
        return min(next_at - self._machine.now(), patience)

    def _report_stale_samples(self, pods: Sequence[Pod] | None, api_is_up: bool) -> None:
        """Nothing is sampled or suppressed while a transaction holds the lock."""
        old = self._agent.status
        if old.reclaiming.offers:
            self._agent.update_status(pods, old.faults, old.paused)
            self._report(replace(self._agent.status, api_is_up=api_is_up))

    def _watch_folders(self) -> bool:
        folders = self._agent.folders_to_watch() if self._intent.agent_events else []
        paths = (str(self._machine.path(each)) for each in folders)
        return bool(self._folders and self._folders.watch(paths))

    def _wait(self, seconds: float) -> bool:
        """True if a pod or a cgroup has changed."""
        sources = [self._alarm.fileno(), *([self._folders.fileno()] if self._folders else [])]
        ready, _, _ = select.select(sources, [], [], max(0, min(seconds, _LONGEST_SLEEP)))
        if self._alarm.fileno() in ready:
            self._alarm.recv(4096)
        if self._folders and self._folders.fileno() in ready:
            self._folders.drain()
            self._watch.hurry()
            self._has_news = True
        has_news = self._has_news
        if has_news:  # the round that follows reads whatever comes meanwhile
            self._has_news = False
        return has_news

    def _report(self, status: AgentStatus) -> None:
        self._nri.offer(status)
        intent = status.desired.intent
        status = replace(status, nri_is_connected=self._nri.is_connected)
        if intent and intent.follow and not self._follower:
            from tuning.agent.follower import Follower

            self._follower = Follower(self._machine, self._connect, self._wake)
        if self._follower:
            status = replace(status, follow=self._follower.step(status, self._node_watch.facts))
        if status != self._reported:
            self._reported, self._metrics = status, metrics(status)
            if intent is None:
                self._publisher.retract()
            elif status.pods is not None:  # or what they hold of the advertised CPUs is unknown
                self._publisher.offer(report.node_report(status), report.events(status))
        pinning, node = self._agent.pinning(), self._node_watch.facts
        self._publisher.notice_zeroed(node.zeroed if node else ())
        self._publisher.notice_node(node.uid if node else "")
        if pinning and node and node.devices:
            devices = self._devices.read(status.desired.kubelet_root, node.devices)
            pinning = replace(pinning, devices=devices)
        if intent and not status.desired.allocation:
            self._pinning = None
            self._publisher.offer_topology({})
        elif pinning != self._pinning:
            self._pinning = pinning
            self._publisher.offer_topology(topology_report(pinning) if pinning else None)
        try:
            # With no profile to read, nobody has agreed to a port.
            self._exporter.show(self._metrics, intent or Intent(metrics_address=None))
            self._exporter_error = ""
        except OSError as error:
            if describe(error) != self._exporter_error:
                log.warning("metrics cannot be offered: %s", describe(error))
            self._exporter_error = describe(error)


def _keep_the_heap_small() -> None:
    """glibc gives each thread a heap of its own, and keeps large blocks once it has freed one."""
    with contextlib.suppress(AttributeError):  # another C library
        mallopt = _LIBC.mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 128 << 10)


def _return_free_memory() -> None:
    with contextlib.suppress(AttributeError):
        _LIBC.malloc_trim(0)


def run_agent(machine: Machine, program: PackedProgram) -> None:
    _keep_the_heap_small()
    address = os.environ.pop("NOTIFY_SOCKET", "")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:

        def tell_systemd() -> None:
            if address:
                with contextlib.suppress(OSError):  # as while systemd executes itself again
                    systemd.sendto(b"READY=1\nWATCHDOG=1", re.sub("^@", "\0", address))

        tell_systemd()
        Service(machine, program, Connector(machine)).run_forever(tell_systemd)
