"""`nodetune bundle`: what is installed without SSH."""

import hashlib
from pathlib import Path

import click

from tuning.cli.documents import DONE
from tuning.cli.options import format_option, output_option, path_option
from tuning.cli.output import Output
from tuning.fleet.packaging.program import HEADER, bundle_text
from tuning.host.machine import Machine
from tuning.model.errors import refusal
from tuning.profile.loader import load_profile


@click.command()
@path_option("-p", "--profile", required=True, help="The profile to carry.")
@output_option("file", "The script to write. Only an earlier bundle is replaced.")
@format_option
def bundle(profile: Path, file: Path, output: Output) -> int:
    """Write one file that tunes the machine it runs on.

    It is for cloud-init and image builds, and needs no pip and no network.
    """
    content = bundle_text(load_profile(profile)).encode("ascii")
    _require_replaceable(file)
    try:
        Machine().write(str(file.resolve()), content, 0o755)
    except OSError as error:
        fix = "Give -o a path that you can write."
        raise refusal(str(file), str(error.strerror), fix) from None
    digest = hashlib.sha256(content).hexdigest()
    output.show([f"Wrote {file} ({len(content) // 1024} KiB)", f"sha256 {digest}"])
    output.document(error=None, hosts=[], file=str(file), bytes=len(content), sha256=digest)
    return DONE


def _require_replaceable(file: Path) -> None:
    """A slip such as `-o profile.yaml` must not cost the profile."""
    if str(file) == "-" or (file.exists() and not file.is_file()):
        raise refusal(str(file), "this is not a file", "Give -o a file's name, such as tune.py.")
    if file.exists():
        with file.open("rb") as existing:
            beginning = existing.read(len(HEADER))
        if beginning not in (b"", HEADER.encode()):
            fix = "Delete it, or give -o another."
            raise refusal(str(file), "this file exists, and is no bundle", fix)
