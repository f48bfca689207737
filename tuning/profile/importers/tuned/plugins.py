"""TuneD's units as a profile's keys. Each plugin takes the options that it carries over."""

import re
from collections.abc import Callable, Sequence

from tuning.features.kernel.sysctls import PAIRS
from tuning.profile.importers.command_line import huge_page_homes, page_size, put_huge_pages
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.tuned.bootloader import carry_bootloader
from tuning.profile.importers.tuned.conf import Options
from tuning.profile.importers.tuned.isolation import carry_isolation
from tuning.profile.importers.tuned.merger import Unit
from tuning.profile.importers.tuned.variables import Variables, why_unknown

_THP = "kernel.transparentHugePages"
_PARTNERS = {name: other for pair in PAIRS for name, other in (pair, pair[::-1])}
_CONDITIONS = ("uname_regex", "cpuinfo_regex", "devices_udev_regex", "devices")
_PAGES = (
    r"/sys/(?:kernel/mm|devices/system/node/node([0-9]{1,4}))"
    r"/hugepages/hugepages-([0-9]{1,9})kB/nr_hugepages"
)
_NO_SCRIPTS = "nodetune runs no scripts."
_NO_KEY = {
    "cpu": "Of a CPU's power, a profile sets the governor and the idle latency.",
    "scheduler": "nodetune confines work by cgroup, and sets no thread's affinity or priority.",
    "script": _NO_SCRIPTS,
    "bootloader": "nodetune sets kernel arguments, and leaves the initrd and GRUB's files alone.",
}


def carry_units(draft: Draft, units: Sequence[Unit], variables: Variables) -> None:
    units = [each for each in units if _applies(draft, each, variables)]
    for unit in units:
        if not unit.options and unit.plugin == "rtentsk":  # the one plugin that has no options
            lost = Field.lone(f"[{unit.name}]", "on")
            draft.lose(lost, "nodetune holds no socket open to keep packet timestamps on.")
    quiet = carry_isolation(draft, units, variables)
    booted = carry_bootloader(draft, units, variables, quiet)
    first_cpu = next((each for each in units if each.plugin == "cpu"), None)
    for unit in units:
        given = {key: _expanded(each, variables) for key, each in unit.options.items()}
        known = {key: each for key, each in given.items() if "${" not in each.text()}
        unknown = given.keys() - known.keys()
        reason = _NO_KEY.get(unit.plugin, "A profile has no key for it.")
        if unit.plugin == "cpu" and unit is not first_cpu:
            reason = "An earlier section has taken all CPUs, so TuneD does not use it either."
        elif carry := _PLUGINS.get(unit.plugin):
            carry(draft, known)
        for key, each in given.items():
            if key in unknown and unit.plugin in _PLUGINS:
                draft.lose(each, why_unknown(each.text()))
            elif key in unknown or key in known:
                draft.lose(each, reason)
    if "transparent_hugepage" in booted:
        reason = "TuneD leaves it to the kernel argument transparent_hugepage."
        draft.withdraw(tuple(_THP.split(".")), reason)


def _applies(draft: Draft, unit: Unit, variables: Variables) -> bool:
    if not unit.is_on("enabled", default=True):
        draft.lose(unit.control("enabled"), "The section is off, so TuneD does not use it either.")
        return False
    for key in ("script_pre", "script_post"):
        draft.lose(unit.control(key), _NO_SCRIPTS)
    limits = [key for key in _CONDITIONS if variables.expand(unit.control(key)) not in ("", "*")]
    for given in unit.options.values() if limits else ():
        shown = " and ".join(f"`{each}`" for each in limits)
        reason = f"TuneD applies it only where the section's {shown} match. A profile cannot."
        draft.lose(_expanded(given, variables), reason)
    return not limits


def _expanded(given: Field, variables: Variables) -> Field:
    value = re.sub(r'^"(.*)"$', r"\1", variables.expand(given))
    return Field.lone(given.name, value, given.source)


def _cpu(draft: Draft, options: Options) -> None:
    if (given := options.pop("governor", None)) and given.is_given:
        first, _, others = given.text().partition("|")
        draft.put("kernel.power.all.governor", first.strip(), given)
        reason = "A profile names one governor, and `plan` refuses a machine that lacks it."
        draft.lose(Field.lone(given.name, others, given.source), reason)
    if not (given := options.pop("force_latency", None)):
        return
    choices = [each.strip() for each in given.text().split("|")]
    time = next((each for each in choices if re.fullmatch(r"[0-9]+|[Nn]one", each)), "")
    if time.isdigit():
        why = "" if time == choices[0] else f"{given.name}: its stand-in for {choices[0]}"
        draft.put("kernel.power.all.maxIdleLatency", f"{time}us", given, why)
    elif not time or time != choices[0]:
        fix = "Give a time as `kernel.power.all.maxIdleLatency`."
        draft.lose(given, f"C-states differ between machines. {fix}")


def _vm(draft: Draft, options: Options) -> None:
    """In the order that TuneD writes them, whatever the file's."""
    for key in ("transparent_hugepages", "transparent_hugepage"):
        if (given := options.pop(key, None)) and given.is_given:
            draft.put(_THP, given.text(), given)
    for key in ("dirty_bytes", "dirty_ratio", "dirty_background_bytes", "dirty_background_ratio"):
        if given := options.pop(key, None):
            name = key.replace("bytes", "ratio") if given.text().endswith("%") else key
            _put_sysctl(draft, f"vm.{name}", given.text().removesuffix("%"), given)


def _sysctl(draft: Draft, options: Options) -> None:
    for name, given in options.items():
        _put_sysctl(draft, name, given.text(), given)
    options.clear()


def _put_sysctl(draft: Draft, name: str, value: str, given: Field) -> None:
    if re.match(r"[<>].", value):
        draft.lose(given, "It is a bound on what the machine has. `kernel.sysctls` takes a value.")
    elif "\n" in value:
        draft.lose(given, "The next line is indented, so TuneD takes it for more of this value.")
    elif value:
        if name in _PARTNERS and value != "0":
            reason = f"The kernel zeroes it when TuneD sets {name}, later."
            draft.withdraw(("kernel", "sysctls", _PARTNERS[name]), reason)
        is_number = re.fullmatch(r"0|-?[1-9][0-9]{0,18}", value)
        draft.put(("kernel", "sysctls", name), int(value) if is_number else value, given)


def _sysfs(draft: Draft, options: Options) -> None:
    for path, given in list(options.items()):
        pages = re.fullmatch(_PAGES, path)
        if path == "/sys/kernel/mm/transparent_hugepage/enabled":
            draft.put(_THP, given.text(), options.pop(path))
        elif pages and re.fullmatch(r"[0-9]{1,9}", given.text()):
            size, node = page_size(f"{pages[2]}K"), int(pages[1]) if pages[1] else None
            homes = {home for each, home in huge_page_homes(draft) if each == size}
            if homes and (node is None or homes & {None, node}):
                draft.lose(options.pop(path), f"The profile has a count of {size} pages already.")
            else:
                put_huge_pages(draft, size, given.number(), node, options.pop(path), at_boot=False)


_PLUGINS: dict[str, Callable[[Draft, Options], None]] = {
    "cpu": _cpu,
    "vm": _vm,
    "sysctl": _sysctl,
    "sysfs": _sysfs,
}
