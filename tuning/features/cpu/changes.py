"""Sets that change NUMA node. That is a live change, and it leaves pods far from their memory."""

from __future__ import annotations

from collections.abc import Iterator

from tuning.features.contract import Diff
from tuning.features.cpu.nearness import named
from tuning.model.idset import EMPTY, IdSet
from tuning.model.intent import ISOLATED, RESERVED, REST, SHARED, Anchor, Intent, Size
from tuning.model.ledger import Desired
from tuning.model.quantity import exact_bytes
from tuning.model.topology import Topology


def warnings(diff: Diff) -> list[str]:
    return numa_moves(diff.snapshot.ledger.current, diff.desired, diff.snapshot.topology)


def numa_moves(
    before: Desired, after: Desired, topology: Topology, earlier: Topology | None = None
) -> list[str]:
    """A warning for each set that changes NUMA node, and for huge pages that multiply with one."""
    old, new = (each.own_allocation or each.allocation for each in (before, after))
    if not (old and new and before.intent and after.intent):
        return []
    found, earlier = [], earlier or topology  # the hardware that `before` was planned for
    for name, cpus in new.cpus.items():
        held = old.cpus.get(name, EMPTY)
        was, now = earlier.nodes_of(held), topology.nodes_of(cpus)
        is_spread = name == RESERVED and after.intent.reserved.spread
        # These two have no node of their own, and lie wherever there is room.
        stays = was & now if is_spread or _size(after.intent, name).cpus == REST else was == now
        if was and now and not stays:
            verb = "spreads" if was < now else "narrows" if now < was else "moves"
            found.append(
                f"{name} {verb} from {named('NUMA node', was)} to {named('NUMA node', now)}, and "
                f"memory in use stays where it is. {_advice(after.intent, name, was)}"
            )
    pages = earlier.memory_beside(old.cpus[ISOLATED]), topology.memory_beside(new.cpus[ISOLATED])
    return [*found, *_multiplied_pages(before.intent, after.intent, *pages)]


def _size(intent: Intent, name: str) -> Size:
    sizes = {RESERVED: intent.reserved, ISOLATED: intent.isolated, SHARED: Size(REST)}
    return {**sizes, **intent.pools}.get(name) or Size()


def _listed(ids: IdSet) -> str:
    return str(sorted(ids))


def _advice(intent: Intent, name: str, was: IdSet) -> str:
    size, anchor = _size(intent, name), intent.anchors.get(name, Anchor())
    section = name if name in (RESERVED, ISOLATED) else f"pools.{name}"
    keys = {"cpuset": size.cpuset, "numaNodes": anchor.numa_nodes, "near": anchor.near}
    if name == ISOLATED and (isolated := intent.isolated):
        keys.update(numaNodes=isolated.numa_nodes, sockets=isolated.sockets, near=isolated.near)
    given = next((key for key, value in keys.items() if value), None)
    if given and given != "near":
        return f"It follows `{section}.{given}`."
    if name == RESERVED:
        return "To anchor it, list its CPUs in `reserved.cpuset`."
    anchored = f"`{section}.numaNodes: {_listed(was)}`"
    if given:
        replaced = "`near` and its size" if name == ISOLATED else "`near`"
        follows = f"It follows `{section}.near` as far as there is room."
        return f"{follows} To anchor it, replace {replaced} with {anchored}."
    if name == ISOLATED:
        return f"To anchor it, set `isolated.near`, or take whole nodes with {anchored}."
    return f"To anchor it, {'give it a size and ' if size.cpus == REST else ''}set {anchored}."


def _multiplied_pages(before: Intent, after: Intent, was: IdSet, now: IdSet) -> Iterator[str]:
    held = {each.size_bytes: each.count for each in before.kernel.huge_pages if each.on_isolated}
    for index, entry in enumerate(after.kernel.huge_pages):
        if entry.on_isolated and entry.count and entry.size_bytes in held and len(now) > len(was):
            yield (
                f"Huge pages of {exact_bytes(entry.size_bytes)} go from "
                f"{held[entry.size_bytes] * len(was)} to {entry.count * len(now)}: the count is "
                f"for each NUMA node of isolated, which now has {len(now)}. To anchor "
                f"them, set `kernel.hugePages.{index}.numaNodes: {_listed(was)}`."
            )
