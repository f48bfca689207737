"""`nodetune import`: a peer's configuration, or a node tuned by hand, as a profile."""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path

import click

from tuning.cli.connecting import examined
from tuning.cli.documents import DONE, error_code
from tuning.cli.options import PATH, flag, path_option
from tuning.cli.output import Output
from tuning.cli.streams import write_whole
from tuning.cli.targets import Target
from tuning.fleet.job import Goal
from tuning.model.errors import InputError, Problem, refusal
from tuning.model.quantity import counted
from tuning.profile.documents import MAX_SNAPSHOT_BYTES, load_snapshot
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.hand_tuned import import_node
from tuning.profile.importers.objects import import_object
from tuning.profile.importers.performance_profile import PROCESSORS
from tuning.profile.importers.text import settled_text
from tuning.profile.importers.tuned import import_tuned, is_tuned
from tuning.profile.kube_files import read_objects
from tuning.profile.loader import load_profile
from tuning.profile.yaml_file import read_text


@click.command("import")
@click.argument("file", type=PATH, required=False)
@click.option(
    "--name",
    help="Which object, where FILE holds several; or which TuneD profile its variables are for.",
)
@click.option(
    "--processor",
    type=click.Choice(PROCESSORS, case_sensitive=False),
    help="The nodes', for a PerformanceProfile.",
)
@click.option("--host", metavar="[USER@]ADDRESS[:PORT]", help="Read a node over SSH.")
@path_option("--key", help="The private key for --host.")
@flag("--local", help="Read the machine that this runs on.")
@flag("-K", "--ask-sudo-password", help="Ask for it, for --host.")
def import_(
    file: Path | None,
    name: str | None,
    host: str | None,
    key: Path | None,
    local: bool,
    ask_sudo_password: bool,
    processor: str | None = None,
) -> int:
    """Write a profile from another tuner's configuration.

    FILE is an OpenShift PerformanceProfile or Tuned, a TuneD profile or its variables, a
    Koordinator NodeSLO or slo-controller-config, katalyst-agent's DaemonSet or Helm values, an
    AdminQoSConfiguration, or the snapshot of a node that was tuned by hand; `-` is standard input.
    The profile goes to standard output, and its comments list what could not be carried over.
    """
    output = Output("text")
    if sum([file is not None, host is not None, local]) != 1:
        raise refusal("", "import needs one source", "Give one of FILE, --host and --local.")
    if name is not None and file is None:
        raise refusal("--name", "it chooses among the objects in a FILE", "Leave it out.")
    target = Target(None, (), False, None, host, key, local, None, ask_sudo_password)
    target.check()
    with tempfile.TemporaryDirectory(prefix="nodetune-") as scratch:
        if file is not None:
            draft = _from_file(file, name, processor, Path(scratch, "input"))
        else:
            with examined(target, Goal.SNAPSHOT, output) as ((job,), _):
                if job.state.error or job.found.snapshot is None:
                    output.tell([job.state.error or ""])
                    return error_code(job)
                draft = import_node(job.found.snapshot, f"the node {job.name}")
        if processor and not draft.title.startswith("the PerformanceProfile"):
            raise refusal("--processor", "only a PerformanceProfile needs it", "Leave it out.")
        text = settled_text(draft, functools.partial(_problems, Path(scratch, "imported.yaml")))
    output.verbatim(text)
    ending = "Every field was carried over."
    if draft.losses:
        lost = counted(len(draft.losses), "field")
        ending = f"Not carried over: {lost}, listed at the profile's end."
    output.tell([f"Imported {draft.title}. {ending}"])
    return DONE


def _from_file(file: Path, name: str | None, processor: str | None, copy: Path) -> Draft:
    """Works on a copy: telling the kind takes one reading, and a pipe allows no second."""
    is_piped = str(file) == "-"
    text = read_text(Path("/dev/stdin") if is_piped else file, MAX_SNAPSHOT_BYTES)
    shown = "standard input" if is_piped else str(file)
    if is_tuned(text):
        return import_tuned(text, shown, name)
    write_whole(copy, text.encode())
    try:
        return _by_content(copy, name, processor)
    except InputError as error:
        problems = (
            replace(each, source=each.source.replace(str(copy), shown)) for each in error.problems
        )
        raise InputError(*problems) from None


def _by_content(path: Path, name: str | None, processor: str | None) -> Draft:
    objects = read_objects(path)
    if len(objects) == 1 and {"version", "topology"} <= objects[0][1].data.keys():
        return import_node(load_snapshot(path), "the snapshot of a node")
    roots = [(kind, Field(each.data, each.locate, each.keys)) for kind, each in objects]
    return import_object(roots, str(path), name, processor)


def _problems(path: Path, text: str) -> tuple[Problem, ...]:
    write_whole(path, text.encode())
    try:
        load_profile(path)
    except InputError as error:
        return error.problems
    return ()
