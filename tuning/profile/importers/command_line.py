"""Kernel arguments, as the profile's own keys wherever those give the same words."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import ValidationError

from tuning.model.idset import EMPTY, IdSet, format_list, parse_list
from tuning.model.kernel import key_of
from tuning.model.quantity import exact_bytes
from tuning.profile.importers.draft import Draft, Value
from tuning.profile.importers.fields import Field
from tuning.profile.kernel_models import BootSection

_ISOLCPUS = {"managed_irq,": "managed_irq", "managed_irq,domain,": "domain"}
_SWITCHES = {"nohz_full": "nohzFull", "rcu_nocbs": "rcuNocbs", "irqaffinity": "irqAffinity"}
_HUGE_PAGES = ("default_hugepagesz", "hugepagesz", "hugepages")


class Word(NamedTuple):
    text: str
    origin: Field | None = None
    why: str = ""

    @property
    def key(self) -> str:
        return key_of(self.text)

    @property
    def value(self) -> str:
        return self.text.partition("=")[2]

    @property
    def field(self) -> Field:
        origin = self.origin or Field.lone("kernel argument")
        return Field.lone(origin.name, self.text, origin.source)


def words(line: str, why: str) -> list[Word]:
    return [Word(each, why=why) for each in line.split()]


def listed_cpus(word: Word) -> IdSet:
    """Empty for the kernel's rarer spellings, such as `0-N` and `0-7:2/4`."""
    try:
        return parse_list(re.sub(r"^([a-z_]+,)*", "", word.value))
    except ValueError:
        return EMPTY


def page_size(text: str) -> str:
    """The kernel's 2M is the profile's 2Mi. Empty if it is no size."""
    match = re.fullmatch(r"([0-9]{1,15}) ?(?:([KMG])I?B?)?", text.upper())
    return exact_bytes(int(match[1]) << 10 * " KMG".index(match[2] or " ")) if match else ""


def carry_command_line(
    draft: Draft, line: Sequence[Word], quiet: IdSet, online: IdSet = EMPTY
) -> None:
    """`quiet` is what the profile will keep quiet. Without `online`, its complement is unknown."""
    _carry_huge_pages(draft, [each for each in line if each.key in _HUGE_PAGES])
    distinct: dict[str, Word] = {}
    for word in line:
        if word.key not in _HUGE_PAGES:
            distinct.setdefault(word.text, word)
    plain = []
    for word in distinct.values():
        is_alone = sum(each.key == word.key for each in distinct.values()) == 1
        wanted = online - quiet if word.key == "irqaffinity" else quiet
        # To the letter: a plan takes another spelling in the boot loader for another value.
        is_derived = is_alone and quiet and wanted and word.value.endswith(format_list(wanted))
        flags = word.value.removesuffix(format_list(wanted))
        if is_derived and word.key in _SWITCHES and not flags:
            draft.put(f"kernel.boot.{_SWITCHES[word.key]}", True, word.origin, word.why)
        elif is_derived and word.key == "isolcpus" and flags in _ISOLCPUS:
            draft.put("kernel.boot.isolcpus", _ISOLCPUS[flags], word.origin, word.why)
        elif objection := _objection(word):
            draft.lose(word.field, f"A profile refuses it: {objection}.")
        else:
            plain.append(word)
    for index, word in enumerate(plain):
        draft.put(("kernel", "boot", "arguments", index), word.text, word.origin, word.why)


def _objection(word: Word) -> str:
    """Asked of each word, because the loader would refuse the whole list for one."""
    try:
        BootSection.model_validate({"arguments": word.text})
    except ValidationError as failure:
        return str(failure.errors()[0]["ctx"]["error"]).partition("\n")[0]
    return ""


def _carry_huge_pages(draft: Draft, line: Sequence[Word]) -> None:
    defaults = [each for each in line if each.key == "default_hugepagesz"]
    # A count belongs to the size before it. The first may go without, and has the default size.
    size = page_size(defaults[0].value) if defaults else "2Mi"
    counted: set[str] = set()
    for word in line:
        if word.key != "hugepages":
            size = page_size(word.value)
        if not size or (word.key == "hugepages" and not any(_counts(word.value))):
            draft.lose(word.field, "The size or the count of these pages cannot be read.")
        elif word.key == "default_hugepagesz" and size != page_size(defaults[0].value):
            draft.lose(word.field, "An earlier argument sets the default size.")
        elif word is next(iter(defaults), None):
            draft.put("kernel.boot.defaultHugePageSize", size, word.origin, word.why)
        elif word.key == "hugepages" and size in counted:
            draft.lose(word.field, f"The kernel takes only the first count of {size} pages.")
        elif word.key == "hugepages":
            counted.add(size)
            for node, count in _counts(word.value):
                put_huge_pages(draft, size, count, node, word.origin, at_boot=True)


def _counts(value: str) -> Iterator[tuple[int | None, int]]:
    """Either a total, or NODE:COUNT pairs."""
    if re.fullmatch(r"[0-9]{1,12}", value):
        yield None, int(value)
    elif re.fullmatch(r"([0-9]{1,5}:[0-9]{1,12}(,|$))+", value):
        yield from ((int(node), int(count)) for node, count in re.findall(r"(\d+):(\d+)", value))


def put_huge_pages(
    draft: Draft, size: str, count: int, node: int | None, origin: Field | None, at_boot: bool
) -> None:
    item = draft.next_item("kernel.hugePages")
    draft.put((*item, "size"), size, origin)
    draft.put((*item, "count"), count)
    if node is not None:
        draft.put((*item, "numaNodes"), node)
    if at_boot:
        draft.put((*item, "atBoot"), True)


def huge_page_homes(draft: Draft) -> set[tuple[Value, Value | None]]:
    """The size and NUMA node of each entry so far. None stands for all nodes."""
    values = {place: each.value for place, each in draft.entries.items()}
    return {
        (size, values.get((*place[:-1], "numaNodes")))
        for place, size in values.items()
        if place[:2] == ("kernel", "hugePages") and place[-1] == "size"
    }
