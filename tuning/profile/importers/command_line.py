"""Kernel arguments, as the profile's own keys wherever those give the same words."""

import re
from collections import Counter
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
_MOST_WORDS = 512  # x86 and Arm kernels take 2048 characters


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


def split_line(line: str, origin: Field) -> list[Word]:
    """As the kernel does: a space between double quotes belongs to the word."""
    return [Word(each, origin) for each in re.findall(r'(?:[^\s"]+|"[^"]*"?)+', line)]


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
    if len(line) > _MOST_WORDS:
        cause = f"there are more than {_MOST_WORDS} kernel arguments"
        raise line[_MOST_WORDS].field.error(cause, "No kernel takes as many. Remove some.")
    end = next((index for index, each in enumerate(line) if each.text == "--"), len(line))
    for word in line[end:]:
        draft.lose(word.field, "From `--` on, the words are for init and not for the kernel.")
    _carry_huge_pages(draft, [each for each in line[:end] if each.key in _HUGE_PAGES])
    kept: list[Word] = []
    latest: dict[str, str] = {}
    for word in line[:end]:  # a repeat counts if it comes after another value of its key
        if word.key not in _HUGE_PAGES and latest.get(word.key) != word.text:
            latest[word.key] = word.text
            kept.append(word)
    counts, plain = Counter(each.key for each in kept), []
    spared, others = format_list(quiet), format_list(online - quiet) if quiet else ""
    for word in kept:
        cpus = others if word.key == "irqaffinity" else spared
        if counts[word.key] == 1 and (key := own_key(word, cpus)):
            draft.put(*key, word.origin, word.why)
        elif objection := _objection(word):
            draft.lose(word.field, f"A profile refuses it: {objection}.")
        else:
            plain.append(word)
    for index, word in enumerate(plain):
        draft.put(("kernel", "boot", "arguments", index), word.text, word.origin, word.why)


def own_key(word: Word, cpus: str) -> tuple[str, Value] | None:
    """The key and value that give this word, where the profile will list these CPUs in it."""
    # To the letter: a plan takes another spelling in the boot loader for another value.
    flags = word.value.removesuffix(cpus)
    if flags == word.value:
        return None
    if word.key in _SWITCHES and not flags:
        return f"kernel.boot.{_SWITCHES[word.key]}", True
    is_known = word.key == "isolcpus" and flags in _ISOLCPUS
    return ("kernel.boot.isolcpus", _ISOLCPUS[flags]) if is_known else None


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
