"""`nodetune show`: each host's merged profile, and where each value is written."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

import click
from rich.text import Text

from tuning.cli.documents import DONE
from tuning.cli.jobs import jobs_for
from tuning.cli.options import format_option
from tuning.cli.output import Output
from tuning.cli.targets import Target, target_options
from tuning.fleet.job import Goal
from tuning.fleet.views import alike
from tuning.fleet.views.columns import styled, wrapped
from tuning.profile.loader import Profile

_WIDEST = 56  # a longer value pushes only its own source to the right


@click.command()
@target_options
@format_option
def show(target: Target, output: Output) -> int:
    """Print each host's merged profile, with each value's file and line."""
    jobs = jobs_for(target.written_hosts(output), Goal.APPLY, False)
    profiles = {job.name: job.profile for job in jobs if job.profile}
    by_id = {id(each): each for each in profiles.values()}
    if output.is_json:
        shared = functools.cache(lambda key: output.encoded(_entry(by_id[key])))
        hosts = (({"name": n, "error": None}, shared(id(each))) for n, each in profiles.items())
        output.host_document(hosts, {})
        return DONE
    for index, names in enumerate(alike.grouped(profiles, lambda name: id(profiles[name]))):
        profile = profiles[names[0]]
        heading = styled(", ".join(alike.folded(names)), "bold") + styled(f"  {profile.name}")
        output.show([*([""] if index else []), *wrapped(heading), *_lines(profile)])
    return DONE


def _entry(profile: Profile) -> dict[str, Any]:
    values = []
    for key, each in profile.values().items():
        file, _, line = each.source.rpartition(":")
        place = {"file": file, "line": int(line), "override": each.is_override}
        values.append({"key": key, "value": each.value, **place})
    return {"profile": profile.name, "values": values}


def _lines(profile: Profile) -> Iterator[Text]:
    rows = [(f"{key}: {_spelled(each.value)}", each) for key, each in profile.values().items()]
    width = max((len(text) for text, _ in rows if len(text) <= _WIDEST), default=0)
    for text, each in rows:
        mark = styled("  override" if each.is_override else "", "yellow")
        yield styled(f"  {text:{width}}  ") + styled(each.source, "dim") + mark


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    is_plain = isinstance(value, str) and re.fullmatch(r"[\w/][\w./%=-]*", value)
    return str(value) if is_plain else json.dumps(value, ensure_ascii=False)
