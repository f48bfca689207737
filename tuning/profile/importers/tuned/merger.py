"""Profiles laid over one another, by TuneD's rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.tuned.conf import MAIN, VARIABLES, Options, Sections

# A section that is named again goes back to the defaults of these. It inherits the others.
_RESET = ("type", "enabled", "devices")
_INHERITED = (
    *("priority", "devices_udev_regex", "cpuinfo_regex", "uname_regex"),
    *("script_pre", "script_post"),
)
_CONTROLS = (*_RESET, *_INHERITED, "replace", "prepend", "drop")


@dataclass
class Unit:
    """A section: an instance of a plugin."""

    name: str
    controls: Options
    options: Options

    def control(self, key: str) -> Field:
        return self.controls.get(key) or Field.lone(key)

    def is_on(self, key: str, default: bool = False) -> bool:
        return (
            self.control(key).text() in ("True", "true", "1") if key in self.controls else default
        )

    @property
    def plugin(self) -> str:
        return self.control("type").text(self.name)

    @property
    def priority(self) -> int:
        given = self.control("priority")
        if not re.fullmatch(r"[+-]?[0-9]{1,9}", given.text("0")):
            raise given.error(f"{given.text()} is not a whole number", "Write one such as 10.")
        return int(given.text("0"))


def merge(draft: Draft, layers: Sequence[Sections]) -> tuple[list[Unit], Options]:
    """The units in the order that TuneD applies them, and the variables in theirs."""
    units: dict[str, Unit] = {}
    variables: Options = {}
    for sections in layers:
        for name, given in sections.items():
            if name == MAIN:
                for key, each in given.items():
                    if key not in ("summary", "description"):
                        draft.lose(each, "TuneD does not use it in [main].")
                continue
            controls = {key: each for key, each in given.items() if key in _CONTROLS}
            options = {key: each for key, each in given.items() if key not in _CONTROLS}
            unit = Unit(name, controls, options)
            if unit.plugin == VARIABLES:
                variables = _with_variables(variables, unit)
            elif name in units and not unit.is_on("replace"):
                units[name] = _overlaid(units[name], unit)
            else:
                units[name] = unit
    return sorted(units.values(), key=lambda each: each.priority), variables


def _with_variables(earlier: Options, unit: Unit) -> Options:
    """One that is set again keeps its place, so that those below it get the new value."""
    earlier = {} if unit.is_on("replace") else earlier
    first = [key for key in unit.options if key not in earlier and unit.is_on("prepend")]
    merged = {**earlier, **unit.options}
    return {key: merged[key] for key in (*first, *merged)}


def _overlaid(earlier: Unit, unit: Unit) -> Unit:
    dropped = re.split(r"\s*[,;]\s*", unit.control("drop").text())
    options = {key: each for key, each in earlier.options.items() if key not in dropped}
    if unit.name == "script" and "script" in options.keys() & unit.options:  # scripts add up
        options[f"script {len(options)}"] = options.pop("script")
    controls = {key: each for key, each in earlier.controls.items() if key in _INHERITED}
    return Unit(unit.name, {**controls, **unit.controls}, {**options, **unit.options})
