"""Finding each host's Node, before anything is changed or checked."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Optional

from tuning.fleet.cluster.client import ClusterApi
from tuning.fleet.cluster.node import ApiError, by_boot_id, node_of
from tuning.fleet.job import Job
from tuning.fleet.rollout import unchecked
from tuning.fleet.rollout.drain import NodeHandle
from tuning.fleet.rollout.health import node_checks
from tuning.fleet.transport.base import FleetTransport
from tuning.model.errors import HostError
from tuning.model.setting import Check, Status

ClusterName = tuple[Optional[str], Optional[str]]  # a kubeconfig and a context
_ADVICE = {401: "Log in again.", 403: "A rollout needs `get` and `list` on nodes."}


def locate(
    clusters: Mapping[ClusterName, Sequence[Job]], session: FleetTransport
) -> dict[str, NodeHandle]:
    """By job name. A joined host with no Node fails, if it is to be changed or checked."""
    apis = {name: ClusterApi(*name) for name in clusters}
    handles: dict[str, NodeHandle] = {}
    for name, jobs in clusters.items():
        if joined := [job for job in jobs if not job.state.error and _has_joined(job)]:
            handles |= _locate_in(apis[name], joined, session)
    return handles


def _has_joined(job: Job) -> bool:
    return bool(job.found.snapshot and job.found.snapshot.kubelet.joined)


def _locate_in(
    api: ClusterApi, jobs: Sequence[Job], session: FleetTransport
) -> dict[str, NodeHandle]:
    try:
        nodes = api.nodes()
    except ApiError as error:
        advice = _ADVICE.get(error.status, "Check the context, and the network.")
        for job in jobs:
            job.host_failed(f"{error}\n{advice} `--no-cluster` goes on without it.")
        return {}
    booted, handles = by_boot_id(nodes), {}
    marks = unchecked.find({job.name: session.address(job) for job in jobs})

    def find(job: Job) -> None:
        assert job.found.live
        node, to_drain = booted.get(job.found.live.boot_id), job.allow_drain and job.will_disrupt
        try:
            if to_drain or node is None:
                uuid = session.system_uuid(job)
                node = node_of(nodes, api.name, uuid, job.found.live.boot_id, to_drain)
        except HostError as error:
            if job.has_work or job.name in marks:
                job.host_failed(str(error))
            return
        if node:
            job.found.node, handles[job.name] = node.name, NodeHandle(api, node)

    session.for_each(jobs, find)
    return handles


def add_cluster_checks(jobs: Sequence[Job], kubeconfig: Path | None, context: str | None) -> None:
    """For `verify`: what the scheduler believes about each host."""
    api = ClusterApi(str(kubeconfig) if kubeconfig else None, context)
    try:
        # The boot id ties a Node to the very machine that we read, whatever either is called.
        nodes = by_boot_id(api.nodes())
        advice = "No Node of this cluster reports this machine's boot id. Check the context."
    except ApiError as error:
        nodes, advice = {}, f"The cluster could not be read: {error}"
    for job in jobs:
        if (live := job.found.live) and job.found.plan and _has_joined(job):
            if node := nodes.get(live.boot_id):
                job.found.checks += node_checks(node, *job.planned, live.boot_id)
            else:
                job.found.checks.append(Check("Node", Status.UNKNOWN, "Ready", None, advice))
