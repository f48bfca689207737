"""A TuneD profile, or the variables of one, as a profile that does what TuneD does with it."""

import re
from collections.abc import Sequence
from pathlib import Path

from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.tuned.conf import VARIABLES, Sections, parse_conf
from tuning.profile.importers.tuned.functions import parse_tuned_list
from tuning.profile.importers.tuned.loader import PROFILE_FILE, Loader
from tuning.profile.importers.tuned.merger import merge
from tuning.profile.importers.tuned.plugins import carry_units
from tuning.profile.importers.tuned.stock import STOCK_VARIABLES
from tuning.profile.importers.tuned.variables import Variables
from tuning.profile.yaml_reader import error_at

__all__ = ["carry_profile", "import_tuned", "is_tuned", "parse_tuned_list"]

_HEADING = r"^[ \t]*\[([\w.-]+)\][ \t]*(?:#.*)?$"
_USUAL = "cpu-partitioning"


def is_tuned(text: str) -> bool:
    """Comments count, so that a file with its one line commented out gets a useful error."""
    names = "isolated_cores|no_balance_cores|isolate_managed_irq"
    is_object = re.search(r'^[ \t-]*"?(apiVersion|kind|customArgs)"? *:|\A\s*\{', text, re.M)
    return not is_object and bool(re.search(rf"^[ \t#;]*({names})\b|{_HEADING}", text, re.M))


def import_tuned(text: str, file: str, name: str | None = None) -> Draft:
    """`name` is the profile that a variables file is for, where the file's name does not say."""
    draft = Draft("a TuneD profile")
    loader = Loader(draft, file)
    own: list[Sections] = []
    if _is_profile(text, file):
        if name is not None:
            fix = "Leave it out. It names the profile that a variables file is for."
            raise error_at(file, "this is a whole TuneD profile", fix, "--name")
        layers = loader.layers(parse_conf(draft, text, file))
    else:
        own = [parse_conf(draft, text, file, heading=VARIABLES)]
        name = name or _owner(draft, loader, Path(file).name)
        draft.title = f"the variables of TuneD's {name}"
        layers = loader.included(name, Field.lone("--name", name, file))
    carry_profile(draft, loader, layers, file, own)
    draft.notes.append("Run `tuned-adm off` before the first apply, or both will write the values.")
    return draft


def carry_profile(
    draft: Draft, loader: Loader, layers: list[Sections], file: str, own: Sequence[Sections] = ()
) -> None:
    """`own` is a variables file that was given by itself."""
    units, defined = merge(draft, layers)
    variables = Variables(draft, file)
    if own:  # it stands in for the file that the profile names
        defined = defined if "include" in defined else {"include": Field.lone(""), **defined}
    for key, given in defined.items():
        if key != "include":
            variables.define(key, given)
            continue
        for sections in own or loader.variables(given):
            variables.define_all(sections)
    carry_units(draft, units, variables)
    variables.lose_unused()
    draft.notes += loader.notes()


def _is_profile(text: str, file: str) -> bool:
    """A variables file needs no heading, and has no use for any but [variables]."""
    first = re.search(r"^[ \t]*[^\s#;]", text, re.M)
    has_units = set(re.findall(_HEADING, text, re.M)) - {VARIABLES}
    return Path(file).name == PROFILE_FILE or bool(has_units and first and first[0][-1] == "[")


def _owner(draft: Draft, loader: Loader, file_name: str) -> str:
    stem, is_usual, _ = file_name.partition("-variables.")
    if is_usual and loader.has(stem):
        return stem
    if named := [each for each in STOCK_VARIABLES if each in file_name]:
        return max(named, key=len)
    draft.notes.append(
        f"The file's name does not say which TuneD profile it is for, so it was read as "
        f"{_USUAL}'s. Give another with --name."
    )
    return _USUAL
