"""Reading and changing nodes through the API server. gevent must have patched the process."""

from collections.abc import Sequence
from dataclasses import replace

from tuning.features.follow.node_request import Approval, plan_digest
from tuning.features.follow.ownership import HAND_OVER
from tuning.fleet.cluster.node import ApiError
from tuning.fleet.cluster.node_view import SILENT
from tuning.fleet.following.exchange import Exchange
from tuning.fleet.following.nodes import NOT_FOLLOWING, FollowingNodes, advised
from tuning.fleet.following.profile_check import profile_check
from tuning.fleet.job import Goal, Job
from tuning.fleet.rollout.drain import with_retries
from tuning.fleet.rollout.health import node_checks
from tuning.fleet.transport.base import IN_DOUBT, FleetTransport, UnreachableError, failing
from tuning.model.errors import HostError
from tuning.model.kube.node_status import STATUS_ANNOTATION
from tuning.model.kube.pod import pod_from_manifest
from tuning.model.live import Live
from tuning.model.wire import Outcome, Reply, Request, Result


class ClusterSession(FleetTransport):
    def __init__(self, nodes: FollowingNodes, jobs: Sequence[Job]) -> None:
        self.nodes, self._jobs = nodes, jobs

    def address(self, job: Job) -> str:
        """An autoscaler may give a new machine an old name."""
        return f"Node {self.nodes.nodes[job.name].uid}"

    def reach(self, job: Job) -> None:
        try:
            node = with_retries(lambda: self.nodes.read(job.name))
        except ApiError as error:
            raise UnreachableError(*str(advised(error)).split("\n", 1)) from None
        if node.follow is None:
            if node.view.error or STATUS_ANNOTATION not in node.annotations:
                cause = node.view.error or "its agent has not reported"
                raise UnreachableError(cause, f"See `nodetune status {job.name}`.")
            raise UnreachableError(f"it {NOT_FOLLOWING}", HAND_OVER)
        if node.view.tuned and node.view.tuned.reason == SILENT:
            raise UnreachableError("its agent is silent", f"See `nodetune status {job.name}`.")

    def read(self, job: Job) -> None:
        """A job with no profile of its own gets the one that is published for its node."""
        is_for_published, job.found.node = job.profile is None, job.name
        with failing(job):
            if is_for_published and job.goal is Goal.APPLY and self.nodes.nodes[job.name].follow:
                job.profile = self.nodes.profile(job.name)
            super().read(job)
            if job.goal is Goal.VERIFY and job.found.plan and job.found.live:
                node, (desired, snapshot) = self.nodes.read(job.name), job.planned
                if is_for_published and node.follow:
                    wanted, held = self.nodes.published(job.name), snapshot.ledger.current
                    job.found.checks.append(profile_check(wanted, held, node.follow))
                job.found.checks += node_checks(
                    node.node, desired, snapshot, job.found.live.boot_id
                )

    def _send(self, job: Job, request: Request, timeout: float) -> Reply:
        reply = Exchange(self.nodes, job.name, timeout).ask(request)
        if reply.error:
            raise HostError(reply.error)
        is_whole = reply.live and (reply.noise if request.watch else reply.snapshot)
        if request.action == "probe" and not (reply.activity if request.sampling else is_whole):
            raise HostError("its reply is incomplete\nUse the node's own version of nodetune.")
        return replace(reply, live=reply.live and self._with_pod_metadata(job, reply.live))

    def _with_pod_metadata(self, job: Job, live: Live) -> Live:
        """The node keeps it off its Node. A pod that the API no longer has is left out."""
        if not live.pods:
            return live
        api, selector = self.nodes.api, f"spec.nodeName={job.name}"
        try:
            found = with_retries(
                lambda: api.items(pod_from_manifest, "/api/v1/pods", fieldSelector=selector)
            )
        except ApiError as error:
            raise advised(error) from None
        listed = {each.uid: each for each in found}
        pairs = ((pod, listed[pod.uid]) for pod in live.pods if pod.uid in listed)
        pods = (replace(pod, labels=its.labels, annotations=its.annotations) for pod, its in pairs)
        return replace(live, pods=tuple(pods))

    def carry_out(self, job: Job) -> None:
        request, approval = job.request(), None
        if order := request.order:
            terms = order.fingerprint, order.allow_drain, order.is_rollback
            approval = Approval(plan_digest(order.desired), *terms)
        exchange = Exchange(self.nodes, job.name, self.timeout)
        job.state.is_in_doubt = True
        job.record(Outcome(Result.FAILED, f"nodetune left during the change\n{IN_DOUBT}"))
        try:
            reply = exchange.ask(replace(request, order=None), approval)
        except HostError as error:
            job.state.is_in_doubt = exchange.may_have_run
            in_doubt = f"{str(error).splitlines()[0]} during the change\n{IN_DOUBT}"
            job.record(Outcome(Result.FAILED, in_doubt if exchange.may_have_run else str(error)))
            return
        job.state.is_in_doubt = reply.outcome is None
        job.record(reply.outcome or Outcome(Result.FAILED, reply.error or "its reply is empty"))

    def system_uuid(self, job: Job) -> str:
        """A request reaches the Node's own machine. A drain still compares their boot ids."""
        return self.nodes.nodes[job.name].node.system_uuid

    def start_reboot(self, job: Job) -> None:
        self._send(job, Request("reboot"), self._read_timeout)

    def hang_up(self, job: Job) -> None:
        """There is no connection to a node."""

    def close(self) -> None:
        """Nor one to close."""
