"""The kinds of value in a profile, each read as people type it.

A ValueError's first line is the cause, and the rest is the fix.
"""

import ipaddress
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator
from pydantic_core import CoreSchema, core_schema

from tuning.features.cpu.nearness import NAME_THE_DISKS
from tuning.model.blkio import is_bytes, parse_limit
from tuning.model.idset import IdSet, parse_list
from tuning.model.intent import REST, Amount
from tuning.model.layout import is_safe_path
from tuning.model.quantity import MIB, parse_bytes

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DURATION_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "min": 60, "h": 3600}
_SCALAR = ["integer", "string"]
_MOST_DEVICES = 256


class Reader:
    """Annotated metadata: how to read a kind of value, and how editors should check it."""

    def __init__(self, parse: Callable[[Any], Any], title: str, **schema: Any) -> None:
        self._parse, self._schema = parse, {**schema, "title": title}

    def __get_pydantic_core_schema__(self, *_: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self._read)

    def _read(self, value: Any) -> Any:
        try:
            return self._parse(value)
        except ValueError:
            items = value if isinstance(value, list) else [value]
            if any(isinstance(each, str) and "\n" in each for each in items):
                # Quoted in the cause, its second line would pass for the fix.
                raise ValueError("the value has a line break\nWrite it on one line.") from None
            raise

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, Any]:
        return dict(self._schema)


def scalar_text(value: Any, expected: str) -> str:
    if isinstance(value, (bool, dict, list)) or value is None:
        word = "keys" if isinstance(value, dict) else str(value).lower()
        kind = "a list" if isinstance(value, list) else word
        raise ValueError(f"expected {expected}, not {kind}\nWrite {expected}.")
    return str(value).strip()


def whole_number(low: int, high: int) -> Reader:
    def parse(value: Any) -> int:
        text = scalar_text(value, "a whole number")
        if not re.fullmatch(r"[0-9]{1,12}(\.0+)?", text) or not low <= int(float(text)) <= high:
            fix = "Write one that is."
            raise ValueError(f"{text} is not a whole number from {low} to {high}\n{fix}")
        return int(float(text))

    title = f"{low} to {high}"
    return Reader(parse, title, type=_SCALAR, minimum=low, maximum=high, pattern="^[0-9]+$")


def _version(value: Any) -> int:
    if re.fullmatch(r"[2-9]|[1-9][0-9]", text := scalar_text(value, "1")):
        fix = "Upgrade nodetune, or write `version: 1`."
        raise ValueError(f"version {text} is unknown: it is for a newer nodetune\n{fix}")
    if text not in ("1", "1.0"):
        raise ValueError(f"version {value} is unknown\nWrite `version: 1`.")
    return 1


def truth(value: Any) -> bool | None:
    """None if it is neither true nor false."""
    return _TRUTH.get(str(value).strip().lower())


def _switch(value: Any) -> bool:
    if (is_on := truth(value)) is None:
        raise ValueError(f"{value} is neither true nor false\nWrite `true` or `false`.")
    return is_on


def _amount(value: Any) -> Amount:
    if isinstance(value, list) or re.fullmatch(r"\d+([-–,\s]+\d+)+", str(value).strip()):
        listed = ",".join(map(str, value)) if isinstance(value, list) else value
        fix = f'Write `cpuset: "{listed}"`.'
        raise ValueError(f"`cpus` is an amount, and {listed} is a list\n{fix}")
    text = re.sub(r"(?<=\d)\s+%", "%", scalar_text(value, "a count or a percentage")).lower()
    if text == REST.text:
        return REST
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,6})?)(%?)", text)
    number = Fraction(match[1]) if match else Fraction(0)
    if match and match[2] and 0 < number <= 100:
        return Amount(f"{float(number):.6f}".rstrip("0").rstrip(".") + "%")
    if match and not match[2] and number > 0 and number.denominator == 1:
        return Amount(str(number))
    fix = "Write a whole number above 0, or a percentage up to 100%. For none, leave the key out."
    raise ValueError(f"{text} is not an amount of CPUs\n{fix}")


def id_list(value: Any) -> IdSet:
    items = value if isinstance(value, list) else [value]
    try:
        ids = parse_list(",".join(scalar_text(item, "ids") for item in items))
    except ValueError as error:
        raise ValueError(f'{str(error).splitlines()[0]}\nWrite a list such as "0-3,8".') from None
    if not ids:
        raise ValueError("the list is empty\nFill it, or leave the key out.")
    return ids


def _memory(value: Any) -> int:
    text = re.sub(r"(?<=\d)\s+(?=[A-Za-z])", "", scalar_text(value, "a size such as 4Gi"))
    text = re.sub(r"(?<=[KMGT]i)B$", "", text)
    number, unit = re.findall(r"^([0-9.]*)(.*)$", text, re.DOTALL)[0]
    meant = f"{number}{unit[:1].upper() or 'M'}i"
    try:
        size = parse_bytes(text)
    except ValueError:
        is_near = number and unit[:1].upper() in "KMGT"
        fix = f"Did you mean {meant}?" if is_near else "Write a size such as 4Gi."
        raise ValueError(f"{text} is not a size\n{fix}") from None
    if unit == "m":
        raise ValueError(f"{text} means {number} thousandths of a byte\nDid you mean {meant}?")
    if size < MIB:
        fix = f"Did you mean {number}Mi or {number}Gi?" if size else "For none, leave the key out."
        raise ValueError(f"{text} is less than 1Mi\n{fix}")
    return size


def _memory_or_share(value: Any) -> int | Fraction:
    """Bytes, or a percentage."""
    text = scalar_text(value, "a size such as 4Gi, or a percentage")
    if not text.endswith("%"):
        return _memory(value)
    match = re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]{1,4})?|\.[0-9]{1,4})\s*%", text)
    if not (match and Fraction(match[1])):
        raise ValueError(
            f"{text} is not a percentage above 0% and below 100%\nWrite one such as 3%."
        )
    return Fraction(match[1])


def _devices(value: Any) -> str:
    what = "a device's name, a PCI address, a glob, or a kind such as gpu"
    items = value if isinstance(value, list) else [value]
    words = [word.strip() for item in items for word in scalar_text(item, what).split(",")]
    if not 0 < len(words) <= _MOST_DEVICES:
        fix = "Name fewer, with a glob or a kind." if words else "Fill it, or leave the key out."
        raise ValueError(
            f"the list has {len(words)} devices, and takes 1 to {_MOST_DEVICES}\n{fix}"
        )
    for word in words:
        if not re.fullmatch(r"(/dev/)?[\w*?\[][\w.:@*?\[\]!-]{0,254}", word, re.ASCII):
            fix = "Write one such as eth0, 0000:3b:00.0, ens* or gpu."
            if word.startswith("/"):
                fix = f"Write a disk's own name, such as nvme0n1.\n{NAME_THE_DISKS}"
            raise ValueError(f"{word[:63]!r} is not {what}\n{fix}")
    return ",".join(dict.fromkeys(words))


def io_limit(name: str, least: int = 0) -> Reader:
    def parse(value: Any) -> int:
        amount = parse_limit(name, scalar_text(value, "a rate"))
        if amount < least:
            raise ValueError(f"{value} is less than {least}\nWrite what the disk achieves.")
        return amount

    return Reader(parse, "bytes a second" if is_bytes(name) else "count a second", type=_SCALAR)


def micros(least: int, least_text: str) -> Reader:
    def parse(value: Any) -> int:
        text = scalar_text(value, "a time such as 5ms")
        match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,6})?)\s*(us|µs|μs|ms|s)", text)
        number = round(float(match[1]) * {"s": 1e6, "ms": 1e3}.get(match[2], 1)) if match else -1
        if not least <= number <= 10**7:
            fix = "Write one with its unit, such as 500us or 5ms."
            raise ValueError(f"{text} is not a time from {least_text} to 10s\n{fix}")
        return number

    return Reader(parse, "time", type="string")


def duration(low: float, high: float) -> Reader:
    def parse(value: Any) -> float:
        text = scalar_text(value, "a time such as 5s")
        match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*(ms|s|min|m|h|)", text)
        seconds = float(match[1]) * _DURATION_UNITS[match[2]] if match else -1
        if not low <= seconds <= high:
            fix = "Write one such as 30s or 2m."
            raise ValueError(f"{text} is not a time from {low:g}s to {high:g}s\n{fix}")
        return seconds

    return Reader(parse, "time", type=["string", "number"])


def percentage(low: int, high: int) -> Reader:
    def parse(value: Any) -> float:
        text = scalar_text(value, "a percentage")
        match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,6})?|\.[0-9]{1,6})\s*(%?)", text)
        number = float(match[1]) if match else -1
        if match and "." in text and not match[2] and 0 < number <= max(1, high / 100):
            fix = f"Did you mean {number * 100:g}%? Write it with the sign."
            raise ValueError(f"{text} could be a ratio or a percentage\n{fix}")
        if not low <= number <= high:
            fix = "Write one that is."
            raise ValueError(f"{text} is not a percentage from {low}% to {high}%\n{fix}")
        return number

    title, types = f"{low}% to {high}%", ["number", "string"]
    return Reader(parse, title, type=types, minimum=low, maximum=high, pattern="^[0-9.]+ *%?$")


def matching(pattern: str, what: str) -> Reader:
    def parse(value: Any) -> str:
        text = scalar_text(value, what)
        if not re.fullmatch(pattern, text, re.ASCII):
            fix = "Remove spaces and special characters from it."
            raise ValueError(f"{text!r} is not {what}\n{fix}")
        return text

    return Reader(parse, "text", type="string", pattern=f"^({pattern})$")


def _absolute_path(value: Any) -> str:
    text = scalar_text(value, "a path")
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if not text.startswith("/") or ".." in parts or not re.fullmatch(r"[\w/.:@+=, -]+", text):
        fix = "Start at /, with no `..` or special characters."
        raise ValueError(f"{text!r} is not a plain absolute path\n{fix}")
    return "/" + "/".join(parts)


def _local_path(value: Any) -> str:
    text = scalar_text(value, "a path")
    if not text or not text.isprintable():
        raise ValueError(f"{text!r} is not a path\nName a file, with no control characters.")
    return text


def _local_paths(value: Any) -> list[str]:
    return [_local_path(each) for each in (value if isinstance(value, list) else [value])]


def _plain_folder(value: Any) -> str:
    path = _absolute_path(value)
    if not is_safe_path(path) or path.startswith(("/proc", "/sys", "/dev", "/tmp", "/var/tmp")):
        fix = "Use a folder such as /var/lib/node_exporter."
        raise ValueError(f"{path} cannot hold the agent's file\n{fix}")
    return path


def _metrics_address(value: Any) -> str:
    """Empty for none."""
    if _TRUTH.get(str(value).lower()) is False:
        return ""
    host, _, port = scalar_text(value, "IP:PORT").rpartition(":")
    try:
        address = ipaddress.ip_address(host.strip("[]").replace("localhost", "") or "127.0.0.1")
        if not 0 < int(port) < 65536:
            raise ValueError
    except ValueError:
        fix = "Write one such as 127.0.0.1:9781, or `off`."
        raise ValueError(f"{value} is not IP:PORT\n{fix}") from None
    return f"[{address}]:{int(port)}" if address.version == 6 else f"{address}:{int(port)}"


def any_case(*words: str) -> BeforeValidator:
    """Kubelet writes `static` for CPUs and `Static` for memory, and people mix them up."""
    spellings = {word.lower(): word for word in words}
    if "yes" in words:
        spellings.update({word: "yes" if truth else "no" for word, truth in _TRUTH.items()})
    return BeforeValidator(lambda value: spellings.get(str(value).strip().lower(), value))


class AnyCase:
    """Annotated metadata: `any_case` of a Literal's own words."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return any_case(*get_args(source)).__get_pydantic_core_schema__(source, handler)


def _auto_or_off(value: Any) -> str:
    word = str(value).strip().lower()
    if word not in ("auto", "off", "false"):
        raise ValueError("expected auto or off\nWrite `auto` to use it wherever it is offered.")
    return "auto" if word == "auto" else "off"


Version = Annotated[int, Reader(_version, "1", enum=[1, "1"])]
Switch = Annotated[bool, Reader(_switch, "true or false", enum=[True, False, *_TRUTH])]
AutoOrOff = Annotated[str, Reader(_auto_or_off, "auto or off", enum=["auto", "off", False])]
CpuAmount = Annotated[
    Amount,
    Reader(_amount, "amount", type=_SCALAR, minimum=1, pattern=r"^([0-9]+|[0-9.]+ *%|rest)$"),
]
IdList = Annotated[
    IdSet, Reader(id_list, "list", type=[*_SCALAR, "array"], items={"type": _SCALAR})
]
Memory = Annotated[int, Reader(_memory, "size", type=_SCALAR)]
MemoryOrShare = Annotated[
    int | Fraction, Reader(_memory_or_share, "size or percentage", type=_SCALAR)
]
# An editor that reads YAML 1.1 takes the address 00:02.0 for a number.
_DEVICE = ["string", "number"]
Devices = Annotated[
    str, Reader(_devices, "devices", type=[*_DEVICE, "array"], items={"type": _DEVICE})
]
Micros = Annotated[int, micros(50, "50us")]
AbsolutePath = Annotated[str, Reader(_absolute_path, "path", type="string", pattern="^/")]
LocalPath = Annotated[str, Reader(_local_path, "path", type="string")]
LocalPaths = Annotated[list[str], Reader(_local_paths, "paths", type=["string", "array"])]
PlainFolder = Annotated[str, Reader(_plain_folder, "path", type="string", pattern="^/")]
MetricsAddress = Annotated[str, Reader(_metrics_address, "address", type=[*_SCALAR, "boolean"])]
