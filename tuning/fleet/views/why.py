"""A pod's findings as lines of text."""

from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from tuning.fleet.advice.why import Diagnosis, Finding, Unknown
from tuning.fleet.views.columns import styled, wrapped
from tuning.model.errors import one_line

_MARGIN = 17


def why_lines(
    where: Mapping[str, str],
    diagnosis: Diagnosis,
    findings: Sequence[Finding],
    unknown: Sequence[Unknown],
) -> Iterator[Text]:
    place = one_line("  on {host}, CPUs {cpus}, class {class}: {rule}".format_map(where))
    yield from wrapped(styled(where["pod"], "bold") + styled(place), indent=2)
    used = diagnosis.share(diagnosis.own.gained.cpu)
    watched = f"  Watched for {diagnosis.activity.seconds:.1f} s, in which it used {used:.2f} CPUs"
    yield Text(f"{watched}{'.' if findings else ': nothing found.'}")
    for finding in findings:
        yield Text()
        yield from _entry(finding.cause, finding.evidence, "yellow")
        if finding.neighbours:
            taken = ", ".join(f"{name} ({took})" for name, took in finding.neighbours)
            yield from _entry("", f"Taken by: {taken}.")
        yield from _entry("", finding.advice)
    yield from [Text()] if unknown else []
    for each in unknown:
        yield from _entry(each.cause, f"unknown: {each.why}.", "dim")


def _entry(label: str, text: str, style: str = "") -> list[Text]:
    return list(wrapped(styled(one_line(text)), Text(f"  {label}".ljust(_MARGIN), style)))
