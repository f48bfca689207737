"""What a bundle does where it runs: tune this machine, or prepare an image."""

import argparse
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tuning.agent import image, serve
from tuning.engine import diff
from tuning.engine.converge import Terms, converge, plan_on_terms
from tuning.engine.planner import Plan
from tuning.engine.probe import probe
from tuning.features.follow import ownership
from tuning.host import store, systemd
from tuning.host.machine import Machine, describe
from tuning.model import codec
from tuning.model.errors import HostError, InputError, refusal
from tuning.model.idset import format_list
from tuning.model.intent import Intent
from tuning.model.kernel import BootIntent
from tuning.model.live import Live
from tuning.model.setting import Change, Kind, Status
from tuning.model.snapshot import Snapshot
from tuning.model.wire import BundledProfile, Outcome, Result

DONE, FAILED, BAD_INPUT, WORK_REMAINS = 0, 1, 2, 3
_CODES = dict.fromkeys((Result.UNCHANGED, Result.CHANGED), DONE)
_CODES |= dict.fromkeys((Result.PENDING, Result.SKIPPED), WORK_REMAINS)


def main(archive: str, name: str, words: Sequence[str]) -> int:
    """`archive` is the file that this code runs from. The profile comes on standard input."""
    try:
        profile = codec.decode(BundledProfile, json.load(sys.stdin))
    except ValueError as error:
        print(f"this bundle's profile is invalid: {error}\nMake the bundle again.", file=sys.stderr)
        return BAD_INPUT
    os.umask(0o022)
    return run(Machine(), profile, Path(archive).read_bytes(), [name, *words])


def run(machine: Machine, profile: BundledProfile, program: bytes, command: Sequence[str]) -> int:
    options = _parser(command[0], profile.intent).parse_args(command[1:])
    try:
        if options.image is not None:
            return _prepare_image(options.image, profile.intent, program, options.dry_run)
        _require_a_running_system(machine)
        try:
            return _tune(machine, profile.intent, program, options)
        except InputError as error:
            raise profile.locate(error) from None
    except (HostError, OSError) as error:
        print(describe(error), file=sys.stderr)
        return FAILED
    except InputError as error:
        print(f"{error}\nNothing was changed.", file=sys.stderr)
        return BAD_INPUT


def _parser(name: str, intent: Intent) -> argparse.ArgumentParser:
    purpose = f"Tune this machine to the profile {intent.name!a}. It does not ask."
    parser = argparse.ArgumentParser(os.path.basename(name), None, purpose, allow_abbrev=False)
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and change nothing")
    parser.add_argument("--allow", choices=["drain"], help="go on, although pods may be harmed")
    purpose = "go on, although the node follows the cluster"
    parser.add_argument("--take-over", action="store_true", help=purpose)
    purpose = "only install, under ROOT or /; the image tunes itself at each boot"
    parser.add_argument("--image", nargs="?", const="/", type=_folder, metavar="ROOT", help=purpose)
    return parser


def _folder(text: str) -> Path:
    if not os.path.isdir(text):  # an unset shell variable must not come to mean this machine
        raise argparse.ArgumentTypeError(f"there is no folder {text!r}")
    return Path(text).resolve()


def _require_a_running_system(machine: Machine) -> None:
    try:
        systemd.require_systemd(machine)
    except HostError:
        raise HostError("systemd is not running here\nIn an image build, add --image.") from None
    if not os.access(machine.path("/run"), os.W_OK):
        raise HostError("this needs root\nRun it with sudo.")


def _prepare_image(root: Path, intent: Intent, program: bytes, is_dry: bool) -> int:
    tree = Machine(root)
    settings = image.image_settings(tree, intent, program)
    if not is_dry:
        image.install(tree, settings, program)
    _say(f"  + {tree.path(each.target.name)}" for each in settings)
    if intent.kernel.boot != BootIntent() or any(each.at_boot for each in intent.kernel.huge_pages):
        _say(["  ! The kernel's arguments are written after the first boot, and need a reboot."])
    _say(["Nothing was changed." if is_dry else "installed: the image tunes itself at each boot"])
    return DONE


def _tune(machine: Machine, intent: Intent, program: bytes, options: argparse.Namespace) -> int:
    terms = Terms(allow_drain=bool(options.allow), preview=_show_plan)
    if options.dry_run:
        intent = _as_owned(machine, intent, options.take_over)
        snapshot, live = probe(machine, intent=intent)
        _show_plan(plan_on_terms(intent, snapshot, program, terms), snapshot, live)
        _say(["Nothing was changed."])
        return DONE
    with store.locked(machine, serve.LOCK_PATIENCE):
        outcome = converge(machine, program, _as_owned(machine, intent, options.take_over), terms)
    if outcome.awaits_reboot:
        warnings = (*outcome.warnings, "A reboot is pending.")
        outcome = replace(outcome, result=Result.PENDING, warnings=warnings)
    _say(_outcome_lines(outcome))
    return _CODES.get(outcome.result, FAILED)


def _as_owned(machine: Machine, intent: Intent, takes_over: bool) -> Intent:
    journal = store.load_journal(machine)  # its change is about to be undone
    held = (journal.ledger if journal else store.load_ledger(machine)).current.intent
    if takes_over or not (held and held.follow):
        return intent
    if intent.follow is None:
        raise refusal("", ownership.owner(held.follow), ownership.TAKE_OVER)
    owned = ownership.under_new_bounds(held, intent)
    _say([f"  ! {note}" for note in ownership.notes(intent, owned)])
    return owned


def _show_plan(plan: Plan, snapshot: Snapshot, live: Live) -> None:
    changes = diff.changes_to(plan.desired, snapshot, live)
    warnings = [*plan.warnings, *diff.diff_warnings(changes, plan.desired, snapshot, live)]
    allocation = plan.desired.allocation
    if allocation:
        sets = {name: format_list(cpus) for name, cpus in allocation.cpus.items() if cpus}
        _say(f"{name}: {cpus} ({allocation.reasons[name]})" for name, cpus in sets.items())
    _say([*map(_change_line, changes), *(f"  ! {each}" for each in warnings)])


def _change_line(change: Change) -> str:
    if change.target.kind in (Kind.PROGRAM, Kind.FILE, Kind.LINK):
        sign = "+" if change.before is None else "-" if change.after is None else "~"
        return f"  {sign} {change.target}"
    move = f"{change.before or 'unset'} -> {change.after or 'unset'}"
    return f"  ~ {change.target}  {move}  {change.impact.value}"


def _outcome_lines(outcome: Outcome) -> Iterator[str]:
    faults = [each for each in outcome.checks if each.status is not Status.OK]
    yield from (f"  {each.status.value}: {each.target}. {each.advice}" for each in faults)
    yield from (f"  ! {each}" for each in outcome.warnings)
    held = f"{len(outcome.checks) - len(faults)} of {len(outcome.checks)} checks hold"
    yield f"{outcome.result.value}: {outcome.error or held}"


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, flush=True)
