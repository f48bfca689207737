"""`nodetune status`. It avoids the other commands' helpers, which take long to load."""

import gc
import json
from datetime import datetime, timezone
from pathlib import Path

import click

from tuning.fleet.views import status as status_display


@click.command()
@click.argument("name", metavar="[NODE]", required=False)
@click.option(
    "--kubeconfig", type=click.Path(path_type=Path), help="[default: KUBECONFIG, or ~/.kube/config]"
)
@click.option("--context", help="A context other than the current one.")
@click.option("-l", "--selector", default="", help="Only nodes with these labels, as for kubectl.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "json"]),
    default="text",
    help="With json, one document on standard output.",
)
def status(
    name: str | None, kubeconfig: Path | None, context: str | None, selector: str, format_name: str
) -> None:
    """Show the cluster's nodes, or one with its arithmetic. No SSH."""
    if name is not None and selector:
        raise click.UsageError("Give NODE or --selector, not both.")
    gc.disable()  # parsed JSON has no cycles, and looking for them takes longer than the parsing
    try:
        from tuning.fleet.cluster.status import Cluster

        cluster = Cluster(kubeconfig, context)
        nodes = cluster.nodes(selector) if name is None else [cluster.node(name)]
        if format_name == "json":
            # A node to a line: `indent` would take the slow encoder.
            entries = ",\n".join(json.dumps(status_display.json_entry(each)) for each in nodes)
            lines = ['{"version": 1, "nodes": [', entries, "]}"]
        elif name is None:
            lines = status_display.table_lines(nodes)
        else:
            lines = status_display.detail_lines(nodes[0], datetime.now(timezone.utc))
    finally:
        gc.enable()
    click.echo("\n".join(lines))
