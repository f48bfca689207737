"""The README's picture: a command's own output, in its own colours, as SVG."""

import os
import subprocess
import sys
from html import escape

from rich.console import Console
from rich.text import Text

from tests.support.machines import ROOT

COLUMNS, CELL, LINE, MARGIN = 120, 8, 19, 16
PALETTE = ["#666", "#f66", "#8d5", "#fb4", "#6af", "#c8f", "#5cd", "#ddd"]


def _output(arguments):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS), "PYTHONUTF8": "1"}
    return subprocess.check_output(
        [sys.executable, "-m", "tuning", *arguments.split()],
        cwd=ROOT,
        env={"PATH": os.environ["PATH"], **terminal},
        encoding="utf-8",
    )


def _spans(line, y):
    """Each is stretched to its cells, so that columns line up in any font."""
    column = 0
    for text, style, _ in line.render(Console()):
        if words := text.strip():
            colour = PALETTE[style.color.number % 8 if style and style.color else 7]
            x = MARGIN + CELL * (column + text.index(words))
            look = ' font-weight="bold"' if style and style.bold else ""
            look += ' opacity="0.65"' if style and style.dim else ""
            yield (
                f'<text x="{x}" y="{y}" textLength="{CELL * len(words)}" fill="{colour}"{look}>'
                f"{escape(words).replace(' ', chr(0xA0))}</text>"
            )
        column += len(text)


def picture(arguments):
    lines = [Text(f"$ nodetune {arguments}"), Text(), *Text.from_ansi(_output(arguments)).split()]
    width = 2 * MARGIN + CELL * max(len(line.plain.rstrip()) for line in lines)
    height = 2 * MARGIN + LINE * len(lines)
    spans = (s for row, line in enumerate(lines, 1) for s in _spans(line, MARGIN + LINE * row - 5))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            'font-family="monospace" font-size="13.3">',
            f'<rect width="{width}" height="{height}" rx="6" fill="#16181d"/>',
            *spans,
            "</svg>\n",
        ]
    )
