"""Runs and unchecked hosts, kept in the cluster, so that anybody can resume or undo a run.

A run is a ConfigMap, with a key for each host and for each profile. A mark is on the host's Node.
"""

from __future__ import annotations

import contextlib
import json
import secrets
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import gevent
from gevent.lock import Semaphore

from tuning.fleet.cluster.client import ClusterApi
from tuning.fleet.cluster.node import MALFORMED, ApiError
from tuning.fleet.following.nodes import FollowingNodes, advised, config_maps
from tuning.fleet.job import Goal, Transition
from tuning.fleet.rollout import runs
from tuning.fleet.rollout.drain import with_retries
from tuning.fleet.rollout.records import Records
from tuning.fleet.rollout.runs import HostRecord, Run, Stage
from tuning.fleet.rollout.unchecked import Mark
from tuning.model import codec
from tuning.model.errors import HostError, refusal
from tuning.model.formats import NewerFormatError, newer_file, require_version
from tuning.model.intent import Intent

MARK_ANNOTATION = "nodetune.io/unchecked"
RUN_LABEL = "nodetune.io/run"  # open or finished
HOLDER, RENEWED = "nodetune.io/holder", "nodetune.io/renewed"
LEASE_SECONDS, RENEW_SECONDS = 60, 15.0
KEPT_RUNS = 50  # of the finished ones
_PREFIX, _PROFILE = "nodetune-run-", "_profile."  # no Node's name begins with an underscore
_OPEN, _FINISHED = "open", "finished"

_Manifest = dict[str, Any]


class ClusterRun(Run):
    def __init__(self, goal: Goal, nodes: FollowingNodes, stored: _Manifest | None = None) -> None:
        super().__init__(goal)
        metadata = stored["metadata"] if stored else {}
        self._api, self._namespace = nodes.api, metadata.get("namespace") or nodes.namespaces[0]
        self._name: str = metadata.get("name") or f"{_PREFIX}{super().id}"
        self._stored, self._holder = metadata, secrets.token_hex(8)
        self._writing, self._renewal = Semaphore(), None
        if stored:
            self._read(dict(stored.get("data") or {}))

    @property
    def id(self) -> str:
        return self._name.removeprefix(_PREFIX)

    @property
    def _url(self) -> str:
        return config_maps(self._namespace, self._name)

    def _read(self, data: dict[str, str]) -> None:
        where = f"the ConfigMap {self._namespace}/{self._name}"
        try:
            require_version(int(data.pop("_version")), 1, "version")
            self.goal = Goal(data.pop("_goal"))
            for key in [each for each in data if each.startswith(_PROFILE)]:
                intent = codec.decode(Intent, json.loads(data.pop(key)))
                self._profiles[key.removeprefix(_PROFILE)] = intent
            for host, text in data.items():
                stage, address, *keys = json.loads(text)
                before, after = (self._profiles[key] if key else None for key in keys)
                self.hosts[host] = HostRecord(address, Stage(stage), Transition(before, after))
        except NewerFormatError as error:
            raise newer_file(where, error) from None
        except MALFORMED as error:
            raise refusal("", f"{where} is damaged: {error}", "Delete it.") from None

    def _lease(self, holder: str | None) -> _Manifest:
        return {HOLDER: holder, RENEWED: str(int(self._api.server_time or time.time()))}

    def _write(self, data: dict[str, str], holder: str | None, state: str = _OPEN) -> None:
        """Only over the version that this command wrote or read last, or while it is the holder."""

        def attempt() -> None:
            metadata = {"labels": {RUN_LABEL: state}, "annotations": self._lease(holder)}
            try:
                if self._stored:
                    metadata["resourceVersion"] = self._stored["resourceVersion"]
                    call = "PATCH", self._url, {"metadata": metadata, "data": data}
                else:
                    manifest = {"metadata": {"name": self._name, **metadata}, "data": data}
                    call = "POST", config_maps(self._namespace), manifest
                self._stored = self._api.call(lambda each: each["metadata"], *call)
            except ApiError as error:
                if (
                    error.status == HTTPStatus.CONFLICT
                ):  # perhaps with a write whose answer was lost
                    found = self._api.call(lambda each: each["metadata"], "GET", self._url)
                    if found.get("annotations", {}).get(HOLDER) != self._holder:
                        raise HostError(f"another command has taken up run {self.id}") from None
                    self._stored = found
                raise

        with self._writing:
            with_retries(attempt)

    def lock(self) -> None:
        lease = self._stored.get("annotations", {})
        now = self._api.server_time or time.time()
        try:
            if lease.get(HOLDER) and now < _renewed(self._stored) + LEASE_SECONDS:
                raise HostError(f"another command has taken up run {self.id}")
            self._write({"_version": "1", "_goal": self.goal.value}, self._holder)
        except ApiError as error:
            cause, fix = str(advised(error)).split("\n", 1)
            raise refusal("", f"the run cannot be recorded: {cause}", fix) from None
        except HostError as error:
            fix = f"Let it end, and try again. One that was killed lets go in {LEASE_SECONDS} s."
            raise refusal("", str(error), fix) from None
        self._renewal = gevent.spawn(self._keep_renewing)

    def _keep_renewing(self) -> None:
        while True:
            gevent.sleep(RENEW_SECONDS)
            with contextlib.suppress(HostError):  # the next note tells of it
                self._write({}, self._holder)

    def note(self, host: str, record: HostRecord) -> None:
        keys, new = self._keyed(record.transition)
        data = {f"{_PROFILE}{key}": json.dumps(codec.encode(each)) for key, each in new.items()}
        data[host] = json.dumps([record.stage.value, record.address, *keys])
        self._write(data, self._holder)
        self._profiles.update(new)
        self.hosts[host] = record

    def release(self, is_finished: bool) -> None:
        if self._renewal is None:
            return
        self._renewal.kill()
        self._renewal = None
        with contextlib.suppress(HostError):  # at worst, the next run checks these hosts again
            if not self.hosts:
                self._api.call(dict, "DELETE", self._url)
                return
            self._write({}, None, _FINISHED if is_finished else _OPEN)
            for old in _stored_runs(self._api, [self._namespace], _FINISHED)[KEPT_RUNS:]:
                self._api.call(
                    dict, "DELETE", config_maps(self._namespace, old["metadata"]["name"])
                )


def _renewed(metadata: _Manifest) -> int:
    text = metadata.get("annotations", {}).get(RENEWED, "")
    return int(text) if text.isdecimal() else 0


def _stored_runs(api: ClusterApi, namespaces: list[str], state: str = "") -> list[_Manifest]:
    """The latest to be written comes first."""

    def age(stored: _Manifest) -> tuple[int, str]:
        return _renewed(stored["metadata"]), stored["metadata"]["resourceVersion"].zfill(20)

    selector = f"{RUN_LABEL}={state}" if state else RUN_LABEL
    try:
        lists = [api.items(dict, config_maps(each), labelSelector=selector) for each in namespaces]
    except ApiError as error:
        raise advised(error) from None
    return sorted((each for found in lists for each in found), key=age, reverse=True)


class ClusterRecords(Records):
    def __init__(self, nodes: FollowingNodes) -> None:
        self._nodes = nodes

    def _run(self, stored: _Manifest) -> Run:
        return ClusterRun(Goal.APPLY, self._nodes, stored)

    def new_run(self, goal: Goal) -> Run:
        return ClusterRun(goal, self._nodes)

    def resumed_or_new(self, goal: Goal, plans: Mapping[tuple[str, str], Transition]) -> Run:
        unfinished = map(self._run, _stored_runs(self._nodes.api, self._nodes.namespaces, _OPEN))
        resumed = (run for run in unfinished if run.is_resumed_by(goal, plans))
        return next(resumed, None) or self.new_run(goal)

    def run_to_undo(self, wanted: str) -> Run:
        namespaces = self._nodes.namespaces
        stored = _stored_runs(self._nodes.api, namespaces)
        by_id = {each["metadata"]["name"].removeprefix(_PREFIX): each for each in stored}
        where, fix = f"the namespace {', '.join(namespaces)}", "A run over SSH is undone over SSH."
        return runs.chosen_to_undo(wanted, by_id, self._run, where, fix)

    def marks(self, addresses: Mapping[str, str]) -> dict[str, Mark]:
        """As each Node was last read or written."""
        marks = {}
        for host, address in addresses.items():
            node = self._nodes.nodes.get(host)
            if node and (text := node.annotations.get(MARK_ANNOTATION)) is not None:
                try:
                    marks[host] = codec.decode(Mark, json.loads(text))
                except (ValueError, RecursionError):
                    marks[host] = Mark(host, address)
        return marks

    def mark(self, mark: Mark) -> None:
        self._annotate(mark.host, json.dumps(codec.encode(mark)))

    def unmark(self, host: str, address: str) -> None:
        self._annotate(host, None)

    def _annotate(self, host: str, text: str | None) -> None:
        with_retries(lambda: self._nodes.patch(host, {"annotations": {MARK_ANNOTATION: text}}))
