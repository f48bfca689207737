"""The kernel arguments that TuneD's bootloader plugin adds up from its `cmdline*` options."""

import contextlib
import re
from collections.abc import Sequence

from tuning.model.idset import EMPTY, parse_list
from tuning.model.kernel import by_key
from tuning.profile.importers.command_line import Word, carry_command_line, own_key, split_line
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.tuned.functions import inverted, packed, split_outside
from tuning.profile.importers.tuned.merger import Unit
from tuning.profile.importers.tuned.variables import Variables, why_unknown

_WITH_CPUS = r"((?:nohz_full|rcu_nocbs|irqaffinity|isolcpus)=(?:[a-z_]+,)*)(.+)"
_FOR_THE_INITRD = "Only TuneD's own initrd reads it."


def carry_bootloader(
    draft: Draft, units: Sequence[Unit], variables: Variables, quiet: str
) -> set[str]:
    """Returns the arguments' keys."""
    line: list[Word] = []
    for unit in units:
        if unit.plugin == "bootloader" and (later := _line(unit, variables)):
            for word in line:
                draft.lose(word.field, f"[{unit.name}] writes its own line in place of this one.")
            line = later
    others = quiet and inverted(quiet)
    plain, values = [], by_key(each.text for each in line)
    for word in line:
        cpus = others if word.key == "irqaffinity" else quiet
        if len(values[word.key]) == 1 and (key := own_key(word, cpus)):
            draft.put(*key, word.origin)
        elif word.key == "tuned.non_isolcpus":
            draft.lose(word.field, _FOR_THE_INITRD)
        elif "${" in word.text:
            draft.lose(word.field, why_unknown(word.text))
        else:
            plain.append(word)
    carry_command_line(draft, plain, EMPTY if "${" in quiet else parse_list(quiet))
    return set(values)


def _line(unit: Unit, variables: Variables) -> list[Word]:
    """An option that starts with `-` takes words out, before any variable is expanded."""
    parts: list[tuple[str, Field]] = []
    for key in [each for each in unit.options if each.startswith("cmdline")]:
        given = unit.options.pop(key)
        text = given.text()
        if text.startswith("-"):
            gone = set(text[1:].split())
            parts = [(" ".join(w for w in t.split() if w not in gone), each) for t, each in parts]
        else:
            parts.append((re.sub(r"^(\+|\\(?=[\\+-]))", "", text), given))
    line = []
    for text, given in parts:
        unquoted = re.sub(r'(?s)^"(.*)"$', r"\1", text.strip())
        expanded = variables.expand(Field.lone(given.name, unquoted, given.source))
        # A function that is left over is one word, whatever spaces it holds.
        whole = " ".join(re.sub(r"\s", "_", each) for each in split_outside(expanded, r"\s"))
        line += [Word(_respelled(each.text), given) for each in split_line(whole, given)]
    return line


def _respelled(word: str) -> str:
    if match := re.fullmatch(_WITH_CPUS, word):
        with contextlib.suppress(ValueError):  # one of the kernel's own spellings
            return match[1] + (packed(match[2]) or match[2])
    return word
