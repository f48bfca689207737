"""TuneD's `${f:...}` functions. One that needs the machine stays as it is written."""

import re
from collections.abc import Callable, Sequence

from tuning.model.idset import (
    EMPTY,
    HIGHEST_ID,
    IdSet,
    format_list,
    format_mask,
    parse_list,
    parse_mask,
)

_INVERT = "${f:cpulist_invert:"
_LONGEST_SUBJECT = 4096
# A search with groups or two repeats could run for ever. Python warns of the doubled signs.
_RISKY_PATTERN = r"[({]|[*+?].*[*+?]|\[\[|--|&&|\|\||~~"


def parse_tuned_list(text: str) -> IdSet:
    """`^` or `!` takes CPUs out, wherever it stands. A mask has commas, so only `,,` ends it."""
    mask = r"(?i)0x(.*?)(?:,,|$)"
    listed = EMPTY
    for found in re.findall(mask, text):
        digits = re.sub(r"[,\s]", "", found)
        if not re.fullmatch(rf"[0-9a-fA-F]{{1,{HIGHEST_ID // 4}}}", digits):
            raise ValueError(f"0x{found} is not a mask; after a mask, a list needs two commas")
        listed |= parse_mask(digits)
    parts = [each.strip() for each in re.sub(mask, ",", text).split(",")]
    excluded = ",".join(each[1:] for each in parts if each.startswith(("^", "!")))
    included = ",".join(each for each in parts if not each.startswith(("^", "!")))
    return (listed | parse_list(included)) - parse_list(excluded)


def split_outside(text: str, separator: str) -> list[str]:
    """Splits at a pattern, but not inside `${...}`."""
    parts, start, depth = [], 0, 0
    for match in re.finditer(rf"\$\{{|\}}|({separator})", text):
        if match[1] is None:
            depth = max(0, depth + (-1 if match[0] == "}" else 1))
        elif not depth:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def packed(cpus: str) -> str:
    """One spelling for each set, so that two can be compared."""
    return cpus if "${" in cpus else format_list(parse_tuned_list(cpus.strip("\"'“”‘’")))


def inverted(cpus: str) -> str:
    return cpus[len(_INVERT) : -1] if _is_inverted(cpus) else f"{_INVERT}{packed(cpus)}}}"


def as_mask(cpus: str) -> str:
    if "${" in cpus:
        return f"${{f:cpulist2hex:{cpus}}}"
    return ",".join(each.zfill(8) for each in format_mask(parse_list(packed(cpus))).split(","))


def _is_inverted(cpus: str) -> bool:
    return cpus.startswith(_INVERT) and split_outside(cpus, r"(?<=\})")[0] == cpus


def _unpacked(cpus: str) -> str:
    return cpus if "${" in cpus else ",".join(map(str, sorted(parse_list(packed(cpus)))))


def call(name: str, arguments: Sequence[str]) -> str | None:
    """None where only TuneD can tell. A ValueError where TuneD would fail."""
    cpus, joined = ",,".join(arguments), "".join(arguments)
    of_cpus: dict[str, Callable[[str], str]] = {
        "cpulist_unpack": _unpacked,
        "cpulist_pack": packed,
        "cpulist_invert": inverted,
        "cpulist2hex": as_mask,
        "cpulist2hex_invert": lambda each: as_mask(inverted(each)),
    }
    if name in of_cpus:
        return of_cpus[name](cpus)
    if name in ("cpulist_online", "cpulist_present") and _is_inverted(cpus):
        return cpus  # the rest of the online CPUs are online
    if name in ("strip", "log"):
        return joined.strip() if name == "strip" else joined
    if name == "hex2cpulist" and "${" not in joined:
        return _unpacked(f"0x{joined.removeprefix('0x')}")
    if name == "regex_search_ternary" and len(arguments) == 4:
        return _ternary(*arguments)
    is_assertion = name in ("assertion", "assertion_non_equal") and len(arguments) == 3
    if is_assertion and "${f:" not in joined:
        if (arguments[1] == arguments[2]) != (name == "assertion"):
            raise ValueError(f"TuneD would refuse this profile, which asserts: {arguments[0]}")
        return ""
    return None


def _ternary(subject: str, pattern: str, then: str, otherwise: str) -> str | None:
    is_risky = len(subject) > _LONGEST_SUBJECT or re.search(_RISKY_PATTERN, pattern, re.S)
    if is_risky or "${f:" in subject:
        return None
    try:
        return then if re.search(pattern, subject) else otherwise
    except re.error as error:
        raise ValueError(f"{pattern} is not a regular expression: {error.msg}") from None
