"""A rollout with `--cluster`: each host is its Node, and the records are in the cluster."""

from collections.abc import Sequence

from tuning.cli.output import Output
from tuning.cli.rolling import Rolling
from tuning.cli.rollout_options import Choices
from tuning.fleet.following.nodes import FollowingNodes
from tuning.fleet.following.records import ClusterRecords
from tuning.fleet.inventory.hosts import Host
from tuning.fleet.job import Job
from tuning.fleet.rollout.drain import NodeHandle
from tuning.fleet.transport.base import FleetTransport


class ClusterRolling(Rolling):
    def __init__(
        self, nodes: FollowingNodes, session: FleetTransport, choices: Choices, output: Output
    ) -> None:
        super().__init__([], session, choices, output)
        self._nodes, self._records = nodes, ClusterRecords(nodes)

    def _unchecked_among(self, hosts: Sequence[Host]) -> list[str]:
        return list(self._records.marks({host.name: "" for host in hosts}))

    def _locate(self, jobs: list[Job]) -> dict[str, NodeHandle]:
        api, nodes = self._nodes.api, self._nodes.nodes
        return {job.name: NodeHandle(api, nodes[job.name].node) for job in jobs if job.found.live}
