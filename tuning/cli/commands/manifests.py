"""`nodetune manifests`: what a cluster needs, on standard output."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import yaml

from tuning.cli.documents import DONE
from tuning.cli.kubernetes_yaml import manifests_text
from tuning.cli.options import flag, format_option, path_option, taken
from tuning.cli.output import Output
from tuning.engine import planner
from tuning.features.reporting.report import profile_label
from tuning.fleet.offline.examine import Snapshots
from tuning.fleet.policies import placeholder
from tuning.fleet.policies.admission import MUTATING_VERSIONS, Manifest, policies
from tuning.model.errors import HostError, InputError, refusal
from tuning.model.intent import POOLS_LABEL
from tuning.profile.loader import Profile, load_profile

if TYPE_CHECKING:
    from tuning.fleet.policies.cluster import Cluster

_NONE, _ASSUMED = "none", "v1beta1"
_PAUSE = "registry.k8s.io/pause:3.10"


@dataclass(frozen=True)
class _Admission:
    """The options that go with --admission."""

    profile: Path | None
    api_version: str | None
    machine: Path | None
    image: str | None
    kubeconfig: Path | None
    context: str | None

    @property
    def names_a_cluster(self) -> bool:
        return bool(self.kubeconfig or self.context)

    @cached_property
    def cluster(self) -> "Cluster":
        from tuning.fleet.policies.cluster import Cluster  # slow to load

        return Cluster(self.kubeconfig, self.context)


@click.command()
@flag("--no-crd", help="Only the access, where the cluster has the CRD.")
@flag("--admission", help="The policies that guard classes and charge pools, in its place.")
@path_option("-p", "--profile", help="The profile to make the policies from.")
@click.option(
    "--api-version",
    type=click.Choice([*MUTATING_VERSIONS, _NONE]),
    help=f"Of the cluster's mutating policies. [default: ask it, or else {_ASSUMED}]",
)
@path_option("--machine", help="A snapshot or a folder, to size the placeholder offline.")
@click.option("--image", help="For the placeholder. [default: Kubernetes' pause image]")
@path_option("--kubeconfig", help="[default: KUBECONFIG, or ~/.kube/config]")
@click.option("--context", help="A context other than the current one.")
@format_option
def manifests(no_crd: bool, output: Output, admission: bool = False, **options: Any) -> int:
    """Print what the cluster needs for topology reports, or for counting pools.

    Pipe it to `kubectl apply -f -`. It needs Kubernetes 1.30 or later.
    """
    if admission:
        given = _Admission(**taken(_Admission, options))
        if no_crd:
            raise refusal("--no-crd", "the policies come with no CRD", "Leave it out.")
        if given.profile is None:
            raise refusal("--admission", "the policies are made from a profile", "Add -p PROFILE.")
        objects = _for_admission(load_profile(given.profile), given, output)
        text = manifests_text(objects)
    else:
        for name in filter(options.get, options):
            option = f"--{name.replace('_', '-')}"
            raise refusal(option, "this is for the admission policies", "Add --admission.")
        folder = resources.files("tuning.cli") / "manifests"
        names = ["access.yaml"] if no_crd else ["crd.yaml", "access.yaml"]
        text = "---\n".join((folder / name).read_text(encoding="utf-8") for name in names)
    output.show(text.splitlines())
    output.document(apiVersion="v1", kind="List", items=list(yaml.safe_load_all(text)))
    return DONE


def _for_admission(profile: Profile, given: _Admission, output: Output) -> list[Manifest]:
    intent = profile.intent
    if not intent.scheduler.pools and given.api_version != _NONE:
        output.warn(
            f"{given.profile} lacks `scheduler: {{pools: true}}`, so this guards classes, and "
            "charges no pod to its pool."
        )
        return policies(intent, None)
    version = given.api_version or _asked_version(given, output)
    if version != _NONE:
        output.tell([f"Pods are charged in namespaces labelled {POOLS_LABEL}=true."])
        return policies(intent, version)
    output.warn(
        "The cluster has no mutating admission policies, so no pod is charged to its pool. They "
        "need Kubernetes 1.36, or 1.34 with the MutatingAdmissionPolicy gate and its v1beta1 API."
    )
    label = profile_label(intent)
    excesses = list(_excesses(profile, given))
    stand_ins = placeholder.placeholders(label, excesses, given.image or _PAUSE)
    if stand_ins:
        output.warn(
            "A placeholder DaemonSet keeps the shared pool from being oversold instead. On a "
            "node that is full already, it preempts pods."
        )
    elif excesses:
        output.tell(["Allocatable is no more than the shared pool, so no placeholder is needed."])
    else:
        output.warn(
            f"There is no placeholder DaemonSet, since no node with the profile {label} is known "
            "to size it by. Give --machine, or --kubeconfig once the profile is applied."
        )
    return [*policies(intent, None), *stand_ins]


def _asked_version(given: _Admission, output: Output) -> str:
    try:
        return given.cluster.mutating_version() or _NONE
    except (InputError, HostError) as error:
        if given.names_a_cluster:
            raise
        output.warn(
            f"No cluster could be asked, so this is for {_ASSUMED}, as in Kubernetes 1.34 and "
            f"1.35. --api-version chooses another. ({str(error).splitlines()[0]})"
        )
        return _ASSUMED


def _excesses(profile: Profile, given: _Admission) -> Iterator[placeholder.Excess]:
    if given.machine:
        snapshot = Snapshots().load(given.machine)
        try:
            desired = planner.plan(profile.intent, snapshot, program_digest="").desired
        except InputError as error:
            raise profile.locate(error, given.machine.name) from None
        yield placeholder.of_plan(desired, snapshot)
    elif given.names_a_cluster or not given.api_version:
        yield from given.cluster.excesses(profile_label(profile.intent))
