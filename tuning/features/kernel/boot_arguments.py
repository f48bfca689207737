"""The kernel's command line: our words, whose they would override, and when a reboot is due."""

import re
from collections.abc import Iterable, Iterator, Sequence

from tuning.features.kernel import knobs
from tuning.features.kernel.huge_pages import Pool
from tuning.model import layout
from tuning.model.errors import Problem
from tuning.model.idset import IdSet, format_list
from tuning.model.kernel import BootIntent, KernelFacts, by_key, clashes, key_of
from tuning.model.ledger import Desired
from tuning.model.quantity import exact_bytes
from tuning.model.setting import Change, Impact, Setting
from tuning.model.snapshot import Snapshot

_FIELD = "kernel.boot"
_DEFAULT_SIZE = "default_hugepagesz"


def arguments(boot: BootIntent, quiet: IdSet, online: IdSet, pools: Sequence[Pool]) -> list[str]:
    listed, default = format_list(quiet), boot.default_huge_page_bytes
    words = [
        f"isolcpus={','.join(boot.isolcpus)},{listed}" if boot.isolcpus else "",
        f"nohz_full={listed}" if boot.nohz_full else "",
        f"rcu_nocbs={listed}" if boot.rcu_nocbs else "",
        f"irqaffinity={format_list(online - quiet)}" if boot.irq_affinity else "",
        f"{_DEFAULT_SIZE}={_size(default)}" if default else "",
    ]
    at_boot = [each for each in pools if each.entry.at_boot]
    for size in dict.fromkeys(each.entry.size_bytes for each in at_boot):
        first, *more = (each for each in at_boot if each.entry.size_bytes == size)
        counts = sorted(pair for each in (first, *more) for pair in each.counts.items())
        by_node = ",".join(f"{node}:{count}" for node, count in counts)
        count = first.entry.count if first.is_spread else by_node
        words += [f"hugepagesz={_size(size)}", f"hugepages={count}"]
    return [*filter(None, words), *boot.arguments]


def for_this_kernel(words: Sequence[str], snapshot: Snapshot) -> list[str]:
    """Any kernel spreads a plain count evenly, so that does for equal counts on all nodes."""

    def plain(word: str) -> str:
        counts = _by_node(word)
        is_even = counts.keys() == snapshot.topology.memory_nodes and len({*counts.values()}) == 1
        return f"hugepages={sum(counts.values())}" if is_even else word

    return list(words if _facts(snapshot).takes_pages_by_node else map(plain, words))


def _by_node(word: str) -> dict[int, int]:
    pairs = re.findall(r"(\d+):(\d+)", word) if key_of(word) == "hugepages" else []
    return {int(node): int(count) for node, count in pairs}


def _size(size_bytes: int) -> str:
    return exact_bytes(size_bytes).removesuffix("i")


def _facts(snapshot: Snapshot) -> KernelFacts:
    return snapshot.kernel or KernelFacts()


def boot_settings(words: Sequence[str], snapshot: Snapshot) -> list[Setting]:
    targets = [layout.BOOT_LOADER] if _facts(snapshot).loader else []
    line = " ".join(words)
    return [Setting(each, line, _FIELD) for each in (*targets, layout.COMMAND_LINE) if words]


def boot_conflicts(words: Sequence[str], snapshot: Snapshot) -> Iterator[Problem]:
    facts = _facts(snapshot)
    if theirs := clashes(words, facts.configured):
        fix = "Take that out of the boot loader's configuration, or turn that key off here."
        yield Problem(_FIELD, f"somebody else boots the kernel with {' '.join(theirs)}", fix)
    elif unsized := _unsized_count(words, facts.configured):
        yield Problem(
            f"{_FIELD}.defaultHugePageSize",
            f"somebody else boots the kernel with {unsized}, which would then count such pages",
            "Put `hugepagesz=` before that in the boot loader's configuration, or take it out.",
        )
    elif not facts.takes_pages_by_node and (word := next(filter(_by_node, words), "")):
        yield Problem(
            "kernel.hugePages",
            f"this kernel would misread {word}: a count for each NUMA node needs Linux 5.16",
            "Drop `atBoot`, ask for the same count on every NUMA node, or boot a newer kernel.",
        )
    elif not facts.loader and (missing := [each for each in words if each not in facts.running]):
        yield Problem(
            _FIELD,
            "there is neither GRUB with drop-ins nor a working grubby",
            f"Boot it with these in your own way, or set `kernel.boot: false`: {' '.join(missing)}",
        )


def _unsized_count(words: Sequence[str], others: Sequence[str]) -> str:
    """1024 pages of 2Mi would become 1024 of 1Gi, and leave no memory to boot with."""
    if by_key(words).get(_DEFAULT_SIZE, ["2M"]) == ["2M"] or _DEFAULT_SIZE in by_key(others):
        return ""
    first = next(iter(_about(("hugepagesz", "hugepages"), others)), "")
    return first if key_of(first) == "hugepages" else ""


def boot_warnings(boot: BootIntent, quiet: IdSet, snapshot: Snapshot) -> Iterator[str]:
    if boot.nohz_full and _facts(snapshot).nohz_full is None:
        yield "This kernel is built without NO_HZ_FULL, so nohz_full will not be enforced."
    elif boot.nohz_full and 0 in quiet:
        yield "The kernel keeps its tick on CPU 0, whatever nohz_full says."
    if "domain" in boot.isolcpus:
        yield f"With isolcpus=domain, no pod's threads are spread over {format_list(quiet)}."


def wanted_arguments(desired: Desired) -> list[str]:
    lines = (each.value for each in desired.settings if each.target == layout.COMMAND_LINE)
    return next(lines, "").split()


def keys_of_ours(desired: Desired, snapshot: Snapshot) -> tuple[str, ...]:
    """Those that are wanted, and those that we gave the running kernel."""
    written = knobs.our_arguments(snapshot.values.get(str(layout.BOOT_LOADER)))
    earlier = {*snapshot.ledger.boot_keys, *map(key_of, written)}
    running = set(map(key_of, _facts(snapshot).running))
    return tuple(sorted({*map(key_of, wanted_arguments(desired)), *(earlier & running)}))


def _about(keys: Sequence[str], words: Iterable[str]) -> list[str]:
    return [word for word in words if key_of(word) in keys]


def reboot_changes(desired: Desired, snapshot: Snapshot) -> Iterator[Change]:
    facts, keys = _facts(snapshot), keys_of_ours(desired, snapshot)
    wanted = wanted_arguments(desired)
    running = _about(keys, facts.running)
    coming = [*wanted, *(each for each in _about(keys, facts.configured) if each not in wanted)]
    if by_key(running) != by_key(coming):
        before, after = (" ".join(words) or None for words in (running, coming))
        yield Change(layout.COMMAND_LINE, before, after, Impact.REBOOT, _FIELD)
