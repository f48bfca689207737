"""Options that many commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from tuning.cli.output import Output

PATH = click.Path(path_type=Path)
Command = Callable[..., int]
Option = Callable[[Command], Command]


def with_options(command: Command, options: Sequence[Option]) -> Command:
    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), command)


def output_option(name: str, text: str, required: bool = True) -> Option:
    return click.option("-o", "--output", name, type=PATH, required=required, help=text)


format_option = click.option(
    "--format",
    "output",
    type=click.Choice(["text", "json"]),
    default="text",
    callback=lambda _context, _option, name: Output(name),
    help="With json, one document on standard output.",
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Show every setting and file by its own name."
)
diff_option = click.option(
    "--diff", "with_diff", is_flag=True, help="As -v, with the text of each file's change."
)
