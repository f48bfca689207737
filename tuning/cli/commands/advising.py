"""The commands that watch a node for a few seconds, and say what would help."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from tuning.cli.connecting import connected
from tuning.cli.documents import DONE, error_code
from tuning.cli.jobs import examined_offline
from tuning.cli.options import format_option, seconds_callback
from tuning.cli.output import Output
from tuning.cli.targets import Target, target_options
from tuning.engine.diff import needs_drain
from tuning.features.pods.classify import classify
from tuning.features.pods.placements import planned_placements
from tuning.fleet.advice.recommend import recommended
from tuning.fleet.advice.remedies import Situation
from tuning.fleet.advice.why import Diagnosis
from tuning.fleet.inventory.hosts import Host
from tuning.fleet.job import Goal, Job
from tuning.fleet.rules import Rules, format_time
from tuning.fleet.transport.base import FleetTransport
from tuning.fleet.views.why import why_lines
from tuning.model.errors import HostError, InputError, one_line, refusal
from tuning.model.idset import format_list
from tuning.model.intent import DEDICATED, Intent
from tuning.model.kube.activity import LONGEST_SAMPLING, Activity, Sampling
from tuning.model.kube.pod import Pod
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.text import settled_text
from tuning.profile.loader import load_profile

_seconds_option = click.option(
    "--seconds",
    default="5",
    metavar="SECONDS",
    show_default=True,
    callback=seconds_callback(1, LONGEST_SAMPLING),
    help="How long to watch.",
)


@contextlib.contextmanager
def _read(
    target: Target, hosts: list[Host], output: Output
) -> Iterator[tuple[list[Job], FleetTransport]]:
    with connected(hosts, Goal.SNAPSHOT, False, Rules.host_timeout, target.cluster) as opened:
        with output.progress("Reading", len(hosts)) as advance:
            opened[1].examine(advance)
        yield opened


def _sampled(session: FleetTransport, job: Job, asked: Sampling, output: Output) -> Activity:
    with output.progress("Watching", 1, f"{one_line(job.name)} for {format_time(asked.seconds)}"):
        try:
            return session.sample(job, asked)
        except HostError as error:
            raise HostError(f"{job.name}: {error}") from None


@click.command()
@click.argument("pod", metavar="NAMESPACE/POD")
@target_options
@_seconds_option
@format_option
def why(pod: str, target: Target, seconds: float, output: Output) -> int:
    """Say what a pod waits for, who takes it, and what would help.

    It changes nothing, and needs neither a profile nor a tuned node.
    """
    if not re.fullmatch(r"[a-z0-9-]{1,63}/[a-z0-9.-]{1,253}", pod):
        raise refusal("", f"{pod!r} is not NAMESPACE/POD", "Write it as default/web.")
    target.require_live("why")
    hosts, _ = target.hosts(output)
    if target.cluster:
        hosts = _running(pod, target, hosts)
    with _read(target, hosts, output) as (jobs, session):
        job, found = _located(pod, jobs)
        activity = _sampled(session, job, Sampling(seconds, found.cgroup_uid), output)
    snapshot, live = job.found.snapshot, job.found.live
    assert snapshot and live, "its pods were read"
    own = next((each for each in activity.groups if each.pod_uid == found.cgroup_uid), None)
    if own is None or found.cgroup_uid not in live.cgroups:
        raise HostError(f"{pod} is on {job.name}, but does not run\nSee `kubectl describe pod`.")
    held = snapshot.ledger.current
    intent = held.intent if held.intent and held.allocation else Intent()
    requests = {each.cgroup_uid: classify(each, intent) for each in live.pods or ()}
    placed = {each.uid: each for each in planned_placements(held, snapshot, live)}
    request, rule = requests[own.pod_uid], "the node is untuned, so no rule places it"
    if placement := placed.get(own.pod_uid):
        rule = "; ".join(filter(None, [placement.request.rule, placement.problem]))
    classes = {each.name: each.pod_class for each in requests.values()}
    names = {uid: each.name for uid, each in requests.items()}
    situation = Situation(intent, request.pod_class, classes)
    diagnosis = Diagnosis(own, activity, snapshot.topology, names, situation)
    findings, unknown = diagnosis.findings()
    where = {
        "pod": pod,
        "host": job.name,
        "class": request.pod_class,
        "cpus": format_list(own.cpus),
    }
    output.show(why_lines({**where, "rule": rule}, diagnosis, findings, unknown))
    output.document(
        **where,
        rule=rule,
        seconds=round(activity.seconds, 3),
        findings=[
            {
                **each._asdict(),
                "share": round(each.share, 3),
                "neighbours": [neighbour.name for neighbour in each.neighbours],
            }
            for each in findings
        ],
        unknown=[each._asdict() for each in unknown],
    )
    return DONE


def _running(pod: str, target: Target, hosts: list[Host]) -> list[Host]:
    """The API knows the pod's node, which saves asking each."""
    from tuning.fleet.cluster.node import ApiError
    from tuning.fleet.following.nodes import advised

    assert target.cluster
    namespace, _, name = pod.partition("/")
    try:
        nodes = target.cluster.following.api.items(
            lambda each: each["spec"].get("nodeName"),
            f"/api/v1/namespaces/{namespace}/pods",
            fieldSelector=f"metadata.name={name}",
        )
    except ApiError as error:
        raise advised(error) from None
    if found := [host for host in hosts if host.name in nodes]:
        return found
    raise _not_found(pod)


def _not_found(pod: str) -> InputError:
    fix = "`kubectl get pods -A -o wide` shows each pod's node."
    return refusal("", f"no host of this target has the pod {pod}", fix)


def _located(name: str, jobs: list[Job]) -> tuple[Job, Pod]:
    lives = [(job, job.found.live) for job in jobs if job.found.live]
    found = [(job, pod) for job, live in lives for pod in live.pods or () if str(pod) == name]
    if len(found) > 1:
        cause = f"{name} is on {found[0][0].name}, and on {found[1][0].name}"
        raise refusal("", cause, "Choose one with --limit.")
    if found:
        return found[0]
    unread = [job.state.error for job in jobs if job.state.error]
    unread += [
        f"{j.name}: its pods could not be read: {e.pods_error}" for j, e in lives if e.pods is None
    ]
    if unread:
        raise HostError("\n".join([f"{name} was not found, but may be on this host:", *unread]))
    raise _not_found(name)


@click.command()
@target_options
@_seconds_option
def recommend(target: Target, seconds: float) -> int:
    """Write a starting profile for one node, with the reason for each number.

    It goes to standard output. It fits the node, and needs no drain there.
    """
    output, activity = Output("text"), None
    hosts, _ = target.hosts(output)
    if len(hosts) > 1:
        fix = f"Choose a typical one, as with --limit {hosts[0].name}."
        raise refusal("", f"a profile is recommended from one host, and this is {len(hosts)}", fix)
    if target.is_recorded:
        (job,) = examined_offline(target, hosts, Goal.SNAPSHOT)
    else:
        with _read(target, hosts, output) as ((job,), session):
            if not job.state.error:
                activity = _sampled(session, job, Sampling(seconds), output)
    snapshot, live = job.found.snapshot, job.found.live
    if job.state.error or snapshot is None:
        output.tell([job.state.error or ""])
        return error_code(job)
    if live and live.pods is None:
        raise HostError(f"{job.name}: its pods could not be read: {live.pods_error}")
    with tempfile.TemporaryDirectory(prefix="nodetune-") as scratch:
        path = Path(scratch, "recommended.yaml")

        def obstacle(draft: Draft) -> str:
            path.write_text(settled_text(draft, lambda _: ()), "utf-8")
            try:
                trial = Job(job.name, Goal.APPLY, load_profile(path), takes_over=True)
            except InputError as error:
                return f"A profile refuses it: {error.problems[0].cause}."
            trial.examine(snapshot, live)
            if trial.state.error:
                return re.sub(rf"{re.escape(str(path))}(:\d+)?: ", "", trial.state.error)
            placed = planned_placements(*trial.planned, live) if live else []
            unfit = [e for e in placed if e.request.pod_class == DEDICATED and e.problem]
            if unfit and any(place[0] == "isolated" for place in draft.entries):
                return f"{unfit[0].name} would not fit: {unfit[0].problem}."
            why = needs_drain(trial.found.changes)
            return f"It would need a drain: {why}." if why else ""

        draft = recommended(job.name, snapshot, live.pods if live else None, activity, obstacle)
        if why := obstacle(draft):
            fix = "Start from the profile that it has, or from one of `nodetune init`."
            raise refusal("", f"no starting profile suits {job.name} as it is. {why}", fix)
    if live is None:
        draft.notes.append("Pods are unknown offline, so `plan` on the node may yet find a drain.")
    output.verbatim(settled_text(draft, lambda _: ()))
    return DONE
