"""The commands for writing profiles and inventories."""

import base64
import hashlib
import importlib.metadata
import io
import json
import zipfile
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

import click

import tuning
from tuning.cli.documents import BAD_INPUT, DONE
from tuning.cli.jobs import host_profiles, reference_of
from tuning.cli.options import PATH, flag, format_option
from tuning.cli.output import Output
from tuning.cli.streams import write_whole
from tuning.cli.targets import DEFAULT_INVENTORY
from tuning.fleet.inventory.formats import ansible_tree, inventory_file, read_hosts
from tuning.fleet.inventory.hosts import Host, InventoryFile, is_inventory
from tuning.fleet.inventory.overrides import InventoryOverrides
from tuning.model.errors import InputError, Problem
from tuning.profile.loader import load_profile, own_faults
from tuning.profile.models import ProfileFile
from tuning.profile.schema import json_schema
from tuning.profile.yaml_file import load_yaml

_STARTER = ("deploy.py", "profiles/*.*", "inventory/hosts.*", "inventory/snapshots/*.json")
_CI_FILES = {
    ".github/workflows/nodetune.yml": "workflow.yml",
    ".pre-commit-config.yaml": "pre-commit.yaml",
}
WHEEL_NAME = f"nodetune-{tuning.__version__}-py3-none-any.whl"
_WHEEL = Path("ci", WHEEL_NAME)
_INFO = f"nodetune-{tuning.__version__}.dist-info"
_WHEEL_TEXT = b"Wheel-Version: 1.0\nGenerator: nodetune\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _starter_files() -> dict[Path, bytes]:
    """A wheel carries the examples; in a checkout they are at the top."""
    package = Path(tuning.__file__).parent
    home = package / "starter" if (package / "starter").is_dir() else package.parent
    return {
        path.relative_to(home): path.read_bytes()
        for pattern in _STARTER
        for path in sorted(home.glob(pattern))
    }


def _differing(files: dict[Path, bytes]) -> list[Path]:
    return [path for path, each in files.items() if path.exists() and path.read_bytes() != each]


@click.command()
@click.argument("folder", metavar="[DIR]", type=PATH, default=".")
@flag("--ci", "only_ci", help="Only add missing CI files, and renew the wheel.")
@format_option
def init(folder: Path, only_ci: bool, output: Output) -> int:
    """Write working profiles, an inventory, a deploy.py and CI."""
    starter, templates = _starter_files(), resources.files("tuning.cli") / "ci"
    files = {folder / name: (templates / each).read_bytes() for name, each in _CI_FILES.items()}
    # A repository may have its own hooks already, and its own edits to the workflow.
    kept = _differing(files)
    files = {path: content for path, content in files.items() if path not in kept}
    wheels = list((folder / _WHEEL.parent).glob("nodetune-*.whl"))
    if not only_ci:
        files = {**{folder / name: content for name, content in starter.items()}, **files}
    if taken := _differing(files):
        cause, fix = "exists already, so nothing was written", "Choose an empty folder."
        raise InputError(*(Problem("", cause, fix, str(path)) for path in taken))
    if only_ci or not wheels:
        files[folder / _WHEEL] = own_wheel(starter)
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
    for path in wheels if only_ci else ():
        if path not in files:
            path.unlink()
    output.show(f"Kept {path} as it is" for path in kept)
    step = ("" if folder == Path() else f"cd {folder} && ") + "nodetune plan --offline"
    if not (folder / DEFAULT_INVENTORY).exists():
        step = f"in {' and '.join(_CI_FILES)}, name your inventories"
    output.show([*(f"Wrote {path}" for path in files), "", f"Next: {step}"])
    output.document(files=[str(path) for path in files])
    return DONE


@click.command()
@click.argument("files", metavar="FILE...", type=PATH, nargs=-1, required=True)
@format_option
def validate(files: tuple[Path, ...], output: Output) -> int:
    """Check profiles and inventories, and list every error."""
    errors = {path: [str(each) for each in _problems(path, output)] for path in files}
    output.show(f"{path}: ok" for path, found in errors.items() if not found)
    output.tell(dict.fromkeys(each for found in errors.values() for each in found))
    output.document(files=[{"name": str(path), "errors": found} for path, found in errors.items()])
    return BAD_INPUT if any(errors.values()) else DONE


def _problems(path: Path, output: Output) -> tuple[Problem, ...]:
    try:
        if path.is_dir() or ansible_tree(path) or is_inventory(load_yaml(path)):
            # With no cluster, a stand-in still gets a selector's profile checked.
            hosts = read_hosts(path, lambda _: None, output.warn, with_stand_ins=True)
            _check_profiles(path, hosts)
            for host in hosts:
                if host.is_stand_in and host.reference_snapshot:
                    reference_of(host)
            for each in dict.fromkeys(each for host in hosts for each in host.unknown_access):
                output.warn(f"{each.source}: {each.field}: {each.cause}. Only --offline will work.")
        else:
            load_profile(path)
    except InputError as error:
        return error.problems
    return ()


def _check_profiles(inventory: Path, hosts: list[Host]) -> None:
    """An override that reaches no host today, or that a stronger one hides, is checked too."""
    problems: list[Problem] = []
    try:
        host_profiles(hosts)
    except InputError as error:
        problems += error.problems
    if ansible_tree(inventory):
        written = list(dict.fromkeys(each for host in hosts for each in host.overrides))
    else:
        written = InventoryOverrides(load_yaml(inventory_file(inventory))).written
    if problems := [*problems, *(fault for each in written for fault in own_faults(each))]:
        raise InputError(*dict.fromkeys(problems))


@click.command()
@flag("--inventory", help="The inventory's schema, not the profile's.")
def schema(inventory: bool) -> int:
    """Print the JSON Schema, for editors."""
    click.echo(json.dumps(json_schema(InventoryFile if inventory else ProfileFile), indent=2))
    return DONE


def own_wheel(starter: Mapping[Path, bytes]) -> bytes:
    """The installed nodetune, packed as a wheel again.

    No registry has it, and a name that anyone could claim there must never be installed by CI.
    """
    package, installed = Path(tuning.__file__).parent, importlib.metadata.distribution("nodetune")
    members = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in package.rglob("*")
        if path.is_file() and path.suffix != ".pyc" and not path.name.startswith(".")
    }
    members |= {f"tuning/starter/{path.as_posix()}": each for path, each in starter.items()}
    members = dict(sorted(members.items()))
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if text := installed.read_text(name):
            members[f"{_INFO}/{name}"] = text.encode()
    members[f"{_INFO}/WHEEL"] = _WHEEL_TEXT
    record = [f"{name},sha256={_digest(each)},{len(each)}\n" for name, each in members.items()]
    members[f"{_INFO}/RECORD"] = "".join([*record, f"{_INFO}/RECORD,,\n"]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
