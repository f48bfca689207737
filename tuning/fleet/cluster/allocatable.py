"""What the scheduler believes about a node, asked of the API server from the controller."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tuning.fleet.cluster.api import ClusterApi
from tuning.fleet.cluster.node import ApiError, by_boot_id
from tuning.fleet.job import Job
from tuning.fleet.rollout.health import node_checks
from tuning.model.setting import Check, Status


def add_cluster_checks(jobs: Sequence[Job], kubeconfig: Path | None, context: str | None) -> None:
    api = ClusterApi(str(kubeconfig) if kubeconfig else None, context)
    try:
        # The boot id ties a Node to the very machine that we read, whatever either is called.
        nodes = by_boot_id(api.nodes())
        advice = "No Node of this cluster reports this machine's boot id. Check the context."
    except ApiError as error:
        nodes, advice = {}, f"The cluster could not be read: {error}"
    for job in jobs:
        if job.live and job.plan and job.snapshot and job.snapshot.kubelet.joined:
            node = nodes.get(job.live.boot_id)
            job.checks += (
                node_checks(node, job.plan.desired, job.snapshot, job.live.boot_id)
                if node
                else [Check("Node", Status.UNKNOWN, "Ready", None, advice)]
            )
