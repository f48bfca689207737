"""The kinds of value in the `kernel` section. A ValueError has the cause, and then the fix."""

import re
from typing import Annotated, Any, Union

from tuning.model.formats import KERNEL_ARGUMENT, SYSCTL_NAME
from tuning.model.idset import IdSet
from tuning.model.intent import ISOLATED
from tuning.model.kernel import key_of
from tuning.profile.values import Reader, id_list, micros, scalar_text, truth

ISOLCPUS = {"off": (), "managed_irq": ("managed_irq",), "domain": ("managed_irq", "domain")}
_NEEDED_TO_BOOT = ("root", "rootflags", "rootfstype", "init", "rdinit", "initrd", "ro", "rw")
_STOPS_AT_A_CONSOLE = ("single", "s", "S", "emergency", "rescue", "rd.break", "systemd.unit")


def _page_size(value: Any) -> int:
    """The kernel's 2M and Kubernetes' 2Mi are the same page."""
    text = scalar_text(value, "a page size such as 2Mi")
    match = re.fullmatch(r"([0-9]{1,9})\s*([KMG])I?B?", text.upper())
    size = int(match[1]) << 10 * (1 + "KMG".index(match[2])) if match else 0
    if size < 1 << 16 or size & (size - 1):
        raise ValueError(f"{text} is not the size of a huge page\nWrite one such as 2Mi or 1Gi.")
    return size


def _isolcpus(value: Any) -> tuple[str, ...]:
    word = {True: "managed_irq", False: "off", None: str(value)}[truth(value)]
    flags = ISOLCPUS.get(word.strip().lower().replace("-", "_"))
    if flags is None:
        fix = f"Write one of {', '.join(ISOLCPUS)}. nodetune adds the CPUs."
        raise ValueError(f"{value} is not a choice here\n{fix}")
    return flags


def _numa_choice(value: Any) -> IdSet | str:
    word = value[0] if isinstance(value, list) and len(value) == 1 else value
    return ISOLATED if str(word).strip().lower() == ISOLATED else id_list(value)


def _arguments(value: Any) -> tuple[str, ...]:
    """A list, or one line as on a command line."""
    items = value if isinstance(value, list) else [value]
    words = [word for item in items for word in scalar_text(item, "kernel arguments").split()]
    for word in words:
        if re.fullmatch(r"[0-9-]+", word):
            fix = "Inside [ ], a comma ends the value. Quote it."
            raise ValueError(f"{word} is not a kernel argument\n{fix}")
        if not re.fullmatch(KERNEL_ARGUMENT, word):
            fix = "Write KEY or KEY=VALUE, with letters, digits and _ . , : / @ + - only."
            raise ValueError(f"{word!r} is not a plain kernel argument\n{fix}")
        if key_of(word) in (*_NEEDED_TO_BOOT, *_STOPS_AT_A_CONSOLE):
            raise ValueError(f"{word} decides whether the node boots at all\nLeave it out.")
    return tuple(words)


def _sysctl_name(value: Any) -> str:
    """As sysctl(8) has it: in the dotted form, a `/` stands for a dot in a name."""
    text = scalar_text(value, "the name of a sysctl")
    if not re.fullmatch(SYSCTL_NAME, text):
        fix = "Write it whole, such as `vm.swappiness: 10`."
        raise ValueError(f"{text!r} is not the name of a sysctl\n{fix}")
    is_path = re.match(r"\w+/", text)
    return text.translate(str.maketrans("./", "/.")) if is_path else text


def _sysctl_value(value: Any) -> str:
    if isinstance(value, bool):
        return str(int(value))
    items = value if isinstance(value, list) else [value]
    text = " ".join(word for item in items for word in scalar_text(item, "a value").split())
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError(f"{text!r} is no value for a sysctl\nWrite it as `sysctl` prints it.")
    # The kernel takes flags in hex, and reads them back in decimal.
    return str(int(text, 16)) if re.fullmatch(r"0x[0-9a-fA-F]{1,16}", text) else text


PageSize = Annotated[int, Reader(_page_size, "page size", type="string")]
IsolcpusFlags = Annotated[
    tuple[str, ...], Reader(_isolcpus, "off, managed_irq or domain", enum=[*ISOLCPUS, True, False])
]
IdleLatency = Annotated[int, micros(0, "0us")]
NumaChoice = Annotated[
    Union[IdSet, str],
    Reader(_numa_choice, "list or isolated", type=["integer", "string", "array"]),
]
Arguments = Annotated[
    tuple[str, ...], Reader(_arguments, "words", type=["array", "string"], items={"type": "string"})
]
SysctlName = Annotated[str, Reader(_sysctl_name, "text", type="string", pattern=f"^{SYSCTL_NAME}$")]
SysctlValue = Annotated[
    str, Reader(_sysctl_value, "value", type=["integer", "string", "boolean", "array"])
]
