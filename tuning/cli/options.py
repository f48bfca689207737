"""Options that many commands share."""

from __future__ import annotations

import click

from tuning.cli.output import Output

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
