"""The `nodetune` command."""

import gc
import importlib
import io
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import click

import tuning
from tuning.cli import streams
from tuning.cli.command_list import COMMANDS
from tuning.model.errors import HostError, InputError, Problem, few_lines

_REPORTED = (InputError, HostError, click.ClickException, click.Abort, KeyboardInterrupt, OSError)
_LISTS = {"status": "nodes", "fit": "nodes", "why": "findings"}  # where a document has no hosts


class _Commands(click.Group):
    """Loads only the command that runs: all of them together take half a second."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For an unknown name, load them all, so that click can suggest one.
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            module = importlib.import_module(f"tuning.cli.commands.{COMMANDS[name].module}")
            self.add_command(getattr(module, COMMANDS[name].function or name), name)
        return super().get_command(ctx, cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.summary) for name, each in COMMANDS.items()])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            for option in _repeated(command, rest):
                print(f"! {option} is given more than once. Only the last counts.", file=sys.stderr)
        return name, command, rest


def _repeated(command: click.Command, arguments: list[str]) -> list[str]:
    """The options of which click drops a value."""
    parser = command.make_parser(click.Context(command, resilient_parsing=True))
    counts = Counter(parser.parse_args(list(arguments))[2])
    options = (each for each in counts if isinstance(each, click.Option) and counts[each] > 1)
    return [max(each.opts, key=len) for each in options if not (each.multiple or each.is_flag)]


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(tuning.__version__, prog_name="nodetune")
def nodetune() -> None:
    """Tune Kubernetes nodes from a short profile, with a preview before and proof after."""


def run(arguments: Sequence[str]) -> int:
    """Every failure becomes a message and an exit code, and a document where one was asked for."""
    code = 0
    try:
        try:
            code = int(nodetune.main(list(arguments), "nodetune", standalone_mode=False) or 0)
        except _REPORTED as error:
            code = _report(error, arguments)
        streams.finish()
    except streams.OutputError as error:
        return _report_lost_output(error, code)
    return code


def _report_lost_output(error: streams.OutputError, code: int) -> int:
    """A failure that the command got as far as knowing keeps its own code."""
    from tuning.cli.documents import BAD_INPUT, CLOSED_PIPE, FAILED, INTERRUPTED

    if not error.is_closed_pipe:  # its reader has seen enough, as with `| head`
        print(error, file=sys.stderr)
    if code in (FAILED, BAD_INPUT, INTERRUPTED):
        return code
    return CLOSED_PIPE if error.is_closed_pipe else FAILED if error.is_after_change else BAD_INPUT


def _report(error: BaseException, arguments: Sequence[str]) -> int:
    from tuning.cli.documents import BAD_INPUT, FAILED, INTERRUPTED
    from tuning.cli.output import Output
    from tuning.fleet.views.columns import styled

    listed = _LISTS.get(arguments[0], "") if arguments else ""
    message, code = str(error), BAD_INPUT
    if isinstance(error, HostError):
        message, code = "\n".join(few_lines(message)), FAILED
    elif isinstance(error, click.ClickException):
        text = io.StringIO()
        error.show(text)
        message = "\n".join(few_lines(text.getvalue().rstrip()))
    elif isinstance(error, (click.Abort, KeyboardInterrupt)):
        comfort = " A node that was changing finishes, or goes back, by itself."
        message, code = f"Interrupted.{'' if listed else comfort}", INTERRUPTED
    elif isinstance(error, OSError):
        where = error.filename or "a file could not be read or written"
        fix = "Check the path, its permissions and the free space."
        message = str(Problem("", str(error.strerror or error), fix, str(where)))
    words = [part for each in arguments for part in each.split("=", 1)]
    formats = [value for option, value in pairwise(words) if option == "--format"]
    output = Output("json" if formats[-1:] == ["json"] else "text")
    output.tell([styled(message)])
    output.document(error=message, **{listed or "hosts": []})
    return code


def main() -> None:
    gc.set_threshold(50_000)  # or loading the libraries spends a tenth of its time collecting
    streams.guard()
    code = run(sys.argv[1:])
    gc.freeze()  # and as much again in taking them apart
    sys.exit(code)
