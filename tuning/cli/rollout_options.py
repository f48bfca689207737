"""The options that `apply`, `rollback` and `remove` share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from tuning.cli.options import Command, Option, diff_option, taken, verbose_option, with_options
from tuning.fleet import rules
from tuning.fleet.cluster.evictions import EMPTY_DIR, UNMANAGED
from tuning.fleet.rules import DRAIN, REBOOT, Rules
from tuning.model.errors import refusal


@dataclass(frozen=True)
class Choices:
    rules: Rules
    yes: bool
    with_diff: bool
    allow: frozenset[str]
    kubeconfig: str | None
    context: str | None
    no_cluster: bool
    verbose: bool = False


def _parsed(name: str, parse: Callable[[Any], Any], **settings: Any) -> Option:
    def callback(_context: click.Context, _option: click.Parameter, given: Any) -> Any:
        try:
            return parse(given)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return click.option(name, callback=callback, **settings)


def _ruled(name: str, shown: Callable[[Any], str]) -> dict[str, Any]:
    return {"default": shown(getattr(Rules, name[2:].replace("-", "_"))), "show_default": True}


def _count(name: str, least: int, text: str) -> Option:
    kind = click.IntRange(least)
    return click.option(name, type=kind, metavar="N", help=text, **_ruled(name, str))


def _share(name: str, least: int, text: str) -> Option:
    parse = functools.partial(rules.parse_share, least=least)
    return _parsed(name, parse, metavar="N|N%", help=text, **_ruled(name, str))


def _time(name: str, text: str, may_be_zero: bool = False) -> Option:
    parse = functools.partial(rules.parse_time, may_be_zero=may_be_zero)
    return _parsed(name, parse, metavar="TIME", help=text, **_ruled(name, rules.format_time))


def _words(name: str, known: tuple[str, ...], text: str) -> Option:
    def parse(given: tuple[str, ...]) -> frozenset[str]:
        return rules.parse_words(",".join(given), known)

    return _parsed(name, parse, multiple=True, metavar=",".join(known), help=text)


host_timeout_option = _time("--host-timeout", "Give up on a host that is silent for this long.")
_OPTIONS = (
    click.option("-y", "--yes", is_flag=True, help="Do not ask."),
    verbose_option,
    diff_option,
    _count("--canary", 0, "Hosts of each profile that go first. If one fails, no other starts."),
    _share("--wave", 1, "Hosts in each later wave."),
    _count("--parallel", 1, "Hosts that change at one time, within a wave."),
    _time("--soak", "Watch each wave for this long before the next.", may_be_zero=True),
    _share("--max-failures", 0, "Stop once more hosts than this have failed."),
    click.option("--skip-unreachable", is_flag=True, help="Go on past dead hosts, and list them."),
    _time("--health-timeout", "How long a changed host has to become healthy."),
    host_timeout_option,
    _words(
        "--allow",
        (DRAIN, REBOOT),
        "Go on where pods may be harmed. nodetune drains only where a cluster is named.",
    ),
    click.option("--kubeconfig", metavar="FILE", help="Check and drain Nodes in this cluster."),
    click.option("--context", metavar="NAME", help="Check and drain Nodes in this context."),
    click.option("--no-cluster", is_flag=True, help="Use no cluster that the inventory names."),
    _count("--max-unavailable", 1, "Nodes that are drained or rebooted at one time."),
    _time("--drain-timeout", "How long a drain may take."),
    _words(
        "--evict", (UNMANAGED, EMPTY_DIR), "Also evict pods with no controller, or with local data."
    ),
)


def rollout_options(command: Command) -> Command:
    """Adds the options, and passes them on as one `choices`."""

    @functools.wraps(command)
    def gathered(**options: Any) -> int:
        choices = Choices(Rules(**taken(Rules, options)), **taken(Choices, options))
        if choices.no_cluster and (choices.kubeconfig or choices.context):
            raise refusal("--no-cluster", "a cluster is named too", "Leave one of them out.")
        if "" in (choices.kubeconfig, choices.context):  # as from a variable that is not set
            raise refusal("", "--kubeconfig or --context is empty", "Name one, or leave it out.")
        return command(choices=choices, **options)

    return with_options(gathered, _OPTIONS)
