"""The command that prints what a cluster needs for topology reports."""

from __future__ import annotations

from importlib import resources

import click
import yaml

from tuning.cli.documents import DONE
from tuning.cli.options import format_option
from tuning.cli.output import Output


@click.command()
@click.option("--no-crd", is_flag=True, help="Only the access, where the cluster has the CRD.")
@format_option
def manifests(no_crd: bool, output: Output) -> int:
    """Print what the cluster needs for topology reports.

    Pipe it to `kubectl apply -f -`. It needs Kubernetes 1.30 or later.
    """
    folder = resources.files("tuning.cli") / "manifests"
    names = ["access.yaml"] if no_crd else ["crd.yaml", "access.yaml"]
    text = "---\n".join((folder / name).read_text(encoding="utf-8") for name in names)
    output.show(text.splitlines())
    output.document(apiVersion="v1", kind="List", items=list(yaml.safe_load_all(text)))
    return DONE
