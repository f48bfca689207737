"""`nodetune calibrate`: an iocost model for one disk."""

import json

import click

from tuning.cli.connecting import connected
from tuning.cli.documents import DONE
from tuning.cli.options import flag, seconds_callback
from tuning.cli.output import Output
from tuning.cli.streams import agrees
from tuning.cli.targets import Target, target_options
from tuning.fleet.job import Goal
from tuning.fleet.rules import Rules
from tuning.model.blkio import LEAST, Calibration, DiskModel
from tuning.model.errors import HostError, one_line, refusal
from tuning.model.quantity import GIB, MIB, exact_bytes, parse_bytes
from tuning.profile.blkio_models import ModelSection

VRATE = 95  # just short of what the disk can do, so that requests wait in iocost, by their weights
_LEAST_SIZE, _MOST_SIZE = 32 * MIB, 64 * GIB
_SLOWEST_FILL = 2 * MIB  # a second


def _size(_context: click.Context, _option: click.Parameter, text: str) -> int:
    try:
        size = parse_bytes(text) // MIB * MIB
    except ValueError:
        size = 0
    if not _LEAST_SIZE <= size <= _MOST_SIZE:
        raise click.BadParameter(f"{text!r} is not a size from 32Mi to 64Gi.")
    return size


@click.command()
@click.argument("path")
@target_options
@click.option(
    "--size", default="1Gi", show_default=True, callback=_size, help="The scratch file's."
)
@click.option(
    "--seconds",
    default="5",
    metavar="SECONDS",
    show_default=True,
    callback=seconds_callback(1, 120),
    help="For each of the six measurements.",
)
@flag("-y", "--yes", help="Do not ask.")
def calibrate(path: str, target: Target, size: int, seconds: float, yes: bool) -> int:
    """Measure the disk under PATH, and print its iocost model.

    It keeps that disk busy through a scratch file, which goes when it ends. It asks first.
    """
    if not (path.startswith("/") and path.isprintable()):
        raise refusal("", f"{path!r} is not an absolute path", "Name a folder on the node.")
    target.require_live("calibrate")
    if target.cluster:
        raise refusal("--cluster", "only a node's owner may load its disk", "Use SSH, or --local.")
    output = Output("text")
    hosts, _ = target.hosts(output)
    if len(hosts) > 1:
        fix = f"Choose an idle one, as with --limit {hosts[0].name}."
        raise refusal("", f"one disk is measured at a time, and this is {len(hosts)} hosts", fix)
    with connected(hosts, Goal.SNAPSHOT, False, Rules.host_timeout) as ((job,), session):

        def ask(asked: Calibration, patience: float) -> DiskModel:
            try:
                return session.calibrate(job, asked, patience)
            except HostError as error:
                raise HostError(f"{job.name}: {error}") from None

        disk, lasting = ask(Calibration(path, size), 0).disk, 6 * 1.2 * seconds
        what = f"Write {exact_bytes(size)} to {disk} on {job.name}, and load it for {lasting:.0f} s"
        if not (yes or agrees(one_line(f"{what}? Its pods will be slowed."))):
            output.tell(["Nothing was measured."])
            return DONE
        with output.progress("Measuring", 1, one_line(disk)):
            model = ask(Calibration(path, size, seconds), lasting + size / _SLOWEST_FILL)
    if min(model.figures.values()) < LEAST:
        raise HostError(f"{job.name}: {disk} hardly answered\nTry again, with more --seconds.")
    if model.others_requests > min(model.figures.values()) / 10:
        busy = f"Other work made {model.others_requests} requests a second on {disk}"
        output.warn(f"{busy}, so these figures are too low. Measure an idle node.")
    output.verbatim(_lines(path, job.name, model))
    return DONE


def _lines(path: str, host: str, model: DiskModel) -> str:
    def shown(key: str) -> object:
        figure = model.figures[key]
        return f"{figure // MIB}Mi" if "bps" in key and figure >= MIB else figure

    lines = [
        f"# Measured by `nodetune calibrate` on {one_line(model.disk)} of {one_line(host)}.",
        "blkio:",
        f"  - path: {json.dumps(path)}",
        f"    vrate: {VRATE}%",
        "    model:",
        *(f"      {each.alias}: {shown(key)}" for key, each in ModelSection.model_fields.items()),
    ]
    return "".join(f"{line}\n" for line in lines)
