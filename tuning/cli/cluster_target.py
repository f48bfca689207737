"""`--cluster`: the nodes that follow, as a TARGET."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from tuning.cli.options import Command, Option, flag
from tuning.fleet.inventory.hosts import Host
from tuning.model.errors import refusal

if TYPE_CHECKING:
    from tuning.fleet.following.nodes import FollowingNodes

_WHICH = "kubeconfig", "context"


@dataclass(frozen=True)
class ClusterTarget:
    selector: str
    kubeconfig: str | None
    context: str | None

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> ClusterTarget | None:
        """Takes its own out of a command's. Some commands name a cluster without --cluster too."""
        is_on, selector = options.pop("cluster", False), options.pop("selector", None)
        own = {name: options.pop(f"cluster_{name}", None) for name in _WHICH}
        if not is_on:
            for name, given in {"selector": selector, **own}.items():
                if given is not None:
                    raise refusal(f"--{name}", "this goes with --cluster", "Add it.")
            return None
        named = [options.get(name, own[name]) for name in _WHICH]
        if "" in (selector, *named):  # as from a variable that is not set
            cause = "--selector, --kubeconfig or --context is empty"
            raise refusal("", cause, "Name one, or leave it out.")
        return cls(selector or "", *(each and str(each) for each in named))

    @functools.cached_property
    def following(self) -> FollowingNodes:
        """gevent must have patched the process."""
        from tuning.fleet.following.nodes import FollowingNodes

        return FollowingNodes(self.kubeconfig, self.context, self.selector)

    def hosts(self) -> list[Host]:
        """Each is in a group named for the profile that it wants."""
        nodes = sorted(self.following.nodes.items())
        return [Host(name, name, tuple(filter(None, [node.view.wanted]))) for name, node in nodes]


def cluster_options(command: Command) -> list[Option]:
    options: list[Option] = [
        flag("--cluster", help="The nodes that follow the cluster, through its API. No SSH."),
        click.option("-l", "--selector", help="With --cluster: only these labels, as for kubectl."),
    ]
    if any(each.name == "kubeconfig" for each in getattr(command, "__click_params__", ())):
        return options
    default = "[default: KUBECONFIG, or ~/.kube/config]"
    return [
        *options,
        click.option("--kubeconfig", "cluster_kubeconfig", metavar="FILE", help=default),
        click.option("--context", "cluster_context", metavar="NAME", help="For --cluster."),
    ]
