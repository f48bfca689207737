"""Doing what a section of a guide says: saving its files, and running its commands."""

import re

from tests.lab.harness import REPOSITORY, eventually, run

_STEP = re.compile(
    r"as `(?P<file>\S+)`:\n\n```yaml\n(?P<text>(?s:.*?))```"
    r"|^(?P<prompt>\$|node#) (?P<command>.*)\n(?P<shown>(?:(?!\$ |node# |```).*\n)*)",
    re.M,
)
_READS = re.compile(r"nodetune (status|verify)")


class Guide:
    def __init__(self, name, folder, environment, on_nodes=None):
        self._text = (REPOSITORY / f"docs/guides/{name}.md").read_text("utf-8")
        self._folder, self._environment, self._on_nodes = folder, environment, on_nodes

    def follow(self, heading):
        section = self._text.split(f"\n## {heading}\n")[1].partition("\n## ")[0]
        steps = list(_STEP.finditer(section))
        assert steps
        for step in steps:
            if step["file"]:
                (self._folder / step["file"]).write_text(step["text"], "utf-8")
            elif step["prompt"] != "$":
                self._on_nodes(step["command"])
            elif _READS.match(step["command"]):  # a reader would try again, too
                eventually(lambda step=step: self._run(step))
            else:
                self._run(step)

    def _run(self, step):
        """A line of `...` stands for any lines, and hashes, ids and times for any others."""
        command = ["bash", "-o", "pipefail", "-c", step["command"]]
        printed = run(command, cwd=self._folder, env=self._environment).stdout
        parts = re.split(r"^\.\.\.\n", _steady(step["shown"]), flags=re.M)
        pattern = "(?:.*\n)*".join(map(re.escape, parts))
        assert re.fullmatch(pattern, _steady(printed)), f"`{step['command']}` printed:\n{printed}"


def _steady(text):
    return re.sub(r"\b[0-9a-f]{12,}\b|\b\d{8}-[\w-]+|\b\d+ KiB|\b[\d.]+ ?s\b", "X", text)
