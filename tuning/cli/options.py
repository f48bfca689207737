"""Options that many commands share."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from tuning.cli.output import Output
from tuning.fleet.rules import parse_time

PATH = click.Path(path_type=Path)
Command = Callable[..., int]
Option = Callable[[Command], Command]

flag = functools.partial(click.option, is_flag=True)
path_option = functools.partial(click.option, type=PATH)


def with_options(command: Command, options: Sequence[Option]) -> Command:
    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), command)


def taken(kind: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Takes a dataclass's fields out of a command's options."""
    return {each.name: options.pop(each.name) for each in fields(kind) if each.name in options}


def output_option(name: str, text: str, required: bool = True) -> Option:
    return path_option("-o", "--output", name, required=required, help=text)


def seconds_callback(least: int, most: int) -> Callable[[Any, Any, str | None], float]:
    """An option that is not given is 0."""

    def parse(_context: click.Context, _option: click.Parameter, text: str | None) -> float:
        if text is None:
            return 0
        with contextlib.suppress(ValueError):
            seconds = parse_time(text, may_be_zero=False)
            if least <= seconds <= most:
                return seconds
        raise click.BadParameter(f"{text!r} is not a number of seconds from {least} to {most}.")

    return parse


def formats_option(text: str, *more: str) -> Option:
    """--format, which is passed on as an `output`."""
    return click.option(
        "--format",
        "output",
        type=click.Choice(["text", "json", *more]),
        default="text",
        callback=lambda _context, _option, name: Output(name),
        help=text,
    )


format_option = formats_option("With json, one document on standard output.")
verbose_option = flag("-v", "--verbose", help="Show every setting and file by its own name.")
diff_option = flag("--diff", "with_diff", help="As -v, with the text of each file's change.")
