"""Our kernel arguments in the boot loader: a drop-in for GRUB, or grubby's entries."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Sequence

from tuning.features.kernel import knobs
from tuning.host.drivers import Driver
from tuning.host.machine import Machine
from tuning.model.errors import HostError
from tuning.model.kernel import GRUB, GRUBBY, clashes
from tuning.model.layout import GRUB_DROP_IN, GRUBBY_RECORD
from tuning.model.setting import Target

_MENU = "/boot/grub/grub.cfg"
_NEXT_MENU = f"{_MENU}.nodetune"
_MKCONFIG, _GRUBBY = "/usr/sbin/grub-mkconfig", "/usr/sbin/grubby"


def _without(words: Iterable[str], ours: Iterable[str]) -> list[str]:
    """Once each, since somebody else may have the same word."""
    rest = list(words)
    for word in ours:
        if word in rest:
            rest.remove(word)
    return rest


class Grub:
    name = GRUB

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def ours(self) -> list[str] | None:
        text = self._machine.read(GRUB_DROP_IN)
        return None if text is None else " ".join(re.findall(r'\$\w+ ([^"(]*)"', text)).split()

    def added(self) -> list[str]:
        return self.ours() or []

    def entry(self) -> list[str]:
        """The first. Our variable reaches every Linux entry alike."""
        line = re.search(r"^\s*linux(?:efi|16)?\s+\S+(.*)", self._machine.value(_MENU), re.M)
        return line[1].split() if line else []

    def write(self, words: Sequence[str]) -> None:
        machine = self._machine
        # Cloud images overwrite the _DEFAULT variable. With no words, the file stays until the
        # menu is new, so that a removal which is cut short can be told from one that is done.
        line = f'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX {" ".join(words)}"'
        earlier = machine.read(GRUB_DROP_IN)
        machine.write(GRUB_DROP_IN, f"# Written by nodetune. Change the profile.\n{line}\n")
        try:
            # update-grub would rewrite the menu in place, and a power cut could leave it empty.
            machine.run(_MKCONFIG, "-o", _NEXT_MENU, timeout=600)
            menu = machine.read(_NEXT_MENU)
            if not menu or not re.search(r"^\s*linux", menu, re.MULTILINE):
                raise HostError(f"grub-mkconfig made a menu with no kernel, so {_MENU} is kept")
            machine.rewrite(machine.resolve(_MENU), menu)
        except (HostError, OSError):  # the menu is as it was
            if earlier is None:
                machine.delete(GRUB_DROP_IN)
            else:
                machine.write(GRUB_DROP_IN, earlier)
            raise
        finally:
            discard_drafts(machine)
        if not words:
            machine.delete(GRUB_DROP_IN)


class Grubby:
    """It has no drop-ins, so a record says which words are ours to take out."""

    name = GRUBBY

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def _recorded(self, key: str) -> list[str] | None:
        text = self._machine.read(GRUBBY_RECORD)
        try:
            return None if text is None else str(json.loads(text)[key]).split()
        except (ValueError, LookupError, TypeError):
            fix = "Take nodetune's arguments out with grubby, and delete it."
            raise HostError(f"{GRUBBY_RECORD} is damaged\n{fix}") from None

    def _record(self, ours: Sequence[str], added: Sequence[str]) -> None:
        record = {"ours": " ".join(ours), "added": " ".join(added)}
        self._machine.write(GRUBBY_RECORD, json.dumps(record, indent=2) + "\n")

    def ours(self) -> list[str] | None:
        return self._recorded("ours")

    def added(self) -> list[str]:
        return self._recorded("added") or []

    def _entries(self, which: str) -> list[list[str]]:
        text = self._machine.run(_GRUBBY, f"--info={which}")
        return [each.split() for each in re.findall(r'^args="(.*)"$', text, re.MULTILINE)]

    def entry(self) -> list[str]:
        return next(iter(self._entries("DEFAULT")), [])

    def write(self, words: Sequence[str]) -> None:
        old, entries = self.added(), self._entries("ALL")
        for entry in entries:
            if lost := clashes(words, _without(entry, old)):
                fix = "Take that out of the boot entries, or out of the profile."
                raise HostError(f"grubby would replace somebody else's {' '.join(lost)}\n{fix}")
        new = _without(words, _without(self.entry(), old))
        self._record([], [*old, *new])  # should this be cut short, the next write cleans up
        # All in one call: a second would replace the first one's `hugepages=`.
        lists = {"--remove-args": [_removal(word, entries) for word in old], "--args": new}
        if options := [f"{name}={' '.join(each)}" for name, each in lists.items() if each]:
            self._machine.run(_GRUBBY, "--update-kernel=ALL", *options, timeout=600)
            self._machine.run("sync", "-f", "/boot", "/etc")
        if words:
            self._record(words, new)
        else:
            self._machine.delete(GRUBBY_RECORD)


def _removal(word: str, entries: Iterable[Sequence[str]]) -> str:
    """grubby reads it as a regular expression, so a word with `+` can go only by its key."""
    needs_key = "+" in word and any(word in entry for entry in entries)
    return word.partition("=")[0] if needs_key else word


def discard_drafts(machine: Machine) -> None:
    """Remove what grub-mkconfig, or a write that was killed, left beside the loader's files."""
    for path in (GRUB_DROP_IN, GRUBBY_RECORD, machine.resolve(_MENU)):
        machine.discard_draft(path)
    for path in (_NEXT_MENU, f"{_NEXT_MENU}.new"):
        with contextlib.suppress(OSError):
            machine.delete(path)


def find_loader(machine: Machine) -> Grub | Grubby | None:
    if machine.exists("/run/ostree-booted"):
        return None
    if machine.exists(_GRUBBY):
        return Grubby(machine)
    reads_drop_ins = machine.exists(_MENU) and "default/grub.d" in machine.value(_MKCONFIG)
    return Grub(machine) if reads_drop_ins else None


def other_arguments(loader: Grub | Grubby) -> list[str]:
    return _without(loader.entry(), loader.added())


class BootDriver(Driver):
    def __init__(self, machine: Machine) -> None:
        self._machine, self._loader = machine, find_loader(machine)

    def discard_drafts(self) -> None:
        discard_drafts(self._machine)

    def read(self, target: Target) -> str | None:
        ours = self._loader.ours() if self._loader else None
        if self._loader is None or ours is None:
            return None
        missing = _without(ours, self._loader.entry())
        remark = f"(the boot entry lacks {' '.join(missing)})" if ours else "(half removed)"
        return " ".join([*ours, remark] if missing or not ours else ours)

    def write(self, target: Target, value: str | None) -> None:
        if self._loader is None:
            raise HostError("there is neither GRUB nor grubby to take the kernel's arguments")
        self._loader.write(knobs.our_arguments(value))
