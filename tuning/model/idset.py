"""Sets of CPU or NUMA node ids, and the kernel's spellings of them."""

import functools
import re
from collections.abc import Iterable

IdSet = frozenset[int]

EMPTY: IdSet = frozenset()
HIGHEST_ID = 65535  # far above any kernel's NR_CPUS; stops "0-9999999999" from eating memory


@functools.lru_cache(64)  # hundreds of pods and cgroups have the same few lists
def parse_list(text: str) -> IdSet:
    """Read "0-3,8". Spaces may stand around or instead of the commas."""
    ranges = []
    for part in re.sub(" ?[-–] ?", "-", " ".join(text.split())).replace(",", " ").split():
        match = re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", part)
        if not match:
            raise ValueError(f"{part!r} is not a number or a range such as 0-3")
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise ValueError(f"the range {part} runs backwards")
        if last > HIGHEST_ID:
            raise ValueError(f"{last} is above the highest possible id, {HIGHEST_ID}")
        ranges.append((first, last + 1))
    ids: list[int] = []
    for first, end in sorted(ranges):  # each id once, however often a wide range repeats
        ids += range(max(first, ids[-1] + 1) if ids else first, end)
    return frozenset(ids)


def parse_mask(text: str) -> IdSet:
    """Read comma-separated hex words, highest first."""
    bits = int("".join(word.zfill(8) for word in text.split(",")), 16)
    return frozenset(bit for bit in range(bits.bit_length()) if bits >> bit & 1)


def format_mask(ids: Iterable[int]) -> str:
    """With no zeros in front: the kernel refuses a mask that is wider than its own."""
    digits = f"{sum(1 << each for each in ids):x}"
    return ",".join(digits[max(0, end - 8) : end] for end in range(len(digits), 0, -8)[::-1])


def format_list(ids: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(ids):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def union(sets: Iterable[IdSet]) -> IdSet:
    return EMPTY.union(*sets)
