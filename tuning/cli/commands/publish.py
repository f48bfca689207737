"""`nodetune publish`: profiles as ConfigMaps, on standard output."""

import re
from pathlib import Path

import click

from tuning.cli.documents import DONE
from tuning.cli.kubernetes_yaml import manifests_text
from tuning.cli.options import PATH, flag, format_option
from tuning.cli.output import Output
from tuning.fleet.following.manifests import namespace_manifest, profile_manifests
from tuning.model.errors import InputError, Problem, refusal
from tuning.model.follow import DEFAULT_NAMESPACE
from tuning.model.formats import NAMESPACE
from tuning.profile.loader import load_profile


@click.command()
@click.argument("paths", metavar="PROFILE...", nargs=-1, required=True, type=PATH)
@click.option(
    "-n",
    "--namespace",
    default=DEFAULT_NAMESPACE,
    show_default=True,
    help="As the nodes' `follow.namespace`.",
)
@flag("--without-namespace", help="Leave out the Namespace, where something else makes it.")
@format_option
def publish(
    paths: tuple[Path, ...], namespace: str, without_namespace: bool, output: Output
) -> int:
    """Print profiles as ConfigMaps, for nodes that follow.

    Pipe it to `kubectl apply -f -`, or commit it for Kustomize, Argo CD or Flux. A profile is
    published under its file's name.
    """
    if not re.fullmatch(NAMESPACE, namespace):
        fix = "Use up to 63 small letters, digits and dashes."
        raise refusal("--namespace", f"{namespace!r} is not a namespace's name", fix)
    by_name, sources, problems = {}, dict[str, Path](), list[Problem]()
    for path in paths:
        try:
            profile = load_profile(path)
            by_name[profile.intent.name] = list(profile_manifests(profile, namespace))
        except InputError as error:
            problems += error.problems
            continue
        first = sources.setdefault(profile.intent.name, path)
        if first.resolve() != path.resolve():
            cause = f"{first} is published as {profile.intent.name} too"
            problems.append(Problem("", cause, "Rename one, or give each a namespace.", str(path)))
    if problems:
        raise InputError(*dict.fromkeys(problems))
    objects = [] if without_namespace else [namespace_manifest(namespace)]
    objects += [each for name in sorted(by_name) for each in by_name[name]]
    if not output.is_json:
        output.verbatim(manifests_text(objects))
    output.document(apiVersion="v1", kind="List", items=objects)
    return DONE
