"""The Node's reservation: from the annotation's text to cores, and out of every pool."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from typing import Any, Callable, TypeVar

from tuning.features.cpu import picking
from tuning.model.allocation import Allocation, Reservation
from tuning.model.idset import EMPTY, IdSet, format_list, parse_list, union
from tuning.model.intent import ISOLATED, RESERVED, SHARED
from tuning.model.ledger import Desired
from tuning.model.quantity import counted, parse_bytes, parse_millis, rough_bytes
from tuning.model.topology import Topology

T = TypeVar("T")
_KEYS = ("resources", "reservedCPUs", "applyPolicy")
_POLICIES = {"": False, "Default": False, "ReservedCPUsOnly": True}


def parse_reservation(text: str | None) -> Reservation:
    """Raises ValueError, with the cause."""
    try:
        document = json.loads((text or "").strip() or "{}")
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or not isinstance(document.get("resources") or {}, dict):
        raise ValueError('it is not a JSON object such as {"resources": {"cpu": "2"}}')
    for key in sorted(document.keys() - set(_KEYS)):
        raise ValueError(f"{key[:63]!r} is not one of {', '.join(_KEYS)}")
    policy = str(document.get("applyPolicy") or "")
    if policy not in _POLICIES:
        raise ValueError(f"applyPolicy is {policy[:63]!r}, not Default or ReservedCPUsOnly")
    resources = document.get("resources") or {}
    listed = _read(document, "reservedCPUs", parse_list, EMPTY)
    return Reservation(
        cpu_millis=len(listed) * 1000 or _read(resources, "cpu", parse_millis, 0),
        memory_bytes=_read(resources, "memory", parse_bytes, 0),
        listed=listed,
        cpus_only=_POLICIES[policy],
    )


def _read(holder: dict[str, Any], key: str, parse: Callable[[str], T], absent: T) -> T:
    try:
        return absent if holder.get(key) is None else parse(str(holder[key]))
    except ValueError as error:
        raise ValueError(f"{key}: {error}"[:200]) from None


def resolve(
    asked: Reservation, allocation: Allocation, topology: Topology, whole_cores: bool
) -> Reservation:
    """`allocation` is the profile's own. A quantity keeps what it can of `asked.cpus`.

    Raises ValueError, with the arithmetic.
    """
    sets = allocation.cpus
    if topology.memory_bytes and asked.memory_bytes >= topology.memory_bytes:
        wanted, there = rough_bytes(asked.memory_bytes), rough_bytes(topology.memory_bytes)
        raise ValueError(f"{wanted} of memory does not fit in {there}")
    cpus = asked.listed or _pick(asked, allocation, topology, whole_cores)
    if cpus - topology.online:
        raise ValueError(f"CPUs {format_list(cpus - topology.online)[:200]} are not online")
    if cpus & sets[ISOLATED]:
        raise ValueError(f"CPUs {format_list(cpus & sets[ISOLATED])} are kept for dedicated pods")
    for name, pool in sets.items():
        if name != RESERVED and pool and cpus >= pool:
            raise ValueError(f"it would take all of the {name} pool, {format_list(pool)}")
    return replace(asked, cpus=cpus)


def _pick(
    asked: Reservation, allocation: Allocation, topology: Topology, whole_cores: bool
) -> IdSet:
    sets, count = allocation.cpus, math.ceil(asked.cpu_millis / 1000)
    kept = (asked.cpus & topology.online) - sets[RESERVED] - sets[ISOLATED]

    if any(pool and kept >= pool for pool in sets.values()):
        kept &= sets[SHARED]  # a pool has since shrunk onto them

    def take(among: IdSet, how_many: int) -> IdSet:
        units = picking.free_units(topology, among, whole_cores)
        cpus = picking.take_packed(topology, union(units), how_many)
        return union(unit for unit in units if unit & cpus)

    if not count:
        return EMPTY
    try:
        if len(union(picking.free_units(topology, kept, whole_cores))) >= count:
            return take(kept, count)
        return kept | take(sets[SHARED] - kept, max(0, count - len(kept)))
    except picking.NotEnoughCpusError:
        cause = f"{counted(count, 'CPU')} cannot come out of the shared pool's {len(sets[SHARED])}"
        raise ValueError(cause) from None


def refit(
    reservation: Reservation, allocation: Allocation, topology: Topology, whole_cores: bool
) -> tuple[Reservation, str]:
    """One that no longer fits reserves nothing, and says why."""
    try:
        return resolve(reservation, allocation, topology, whole_cores), ""
    except ValueError as error:
        return Reservation(), str(error)


def follow(
    text: str | None, last_good: Reservation, desired: Desired, topology: Topology
) -> tuple[Reservation, str]:
    """What the annotation asks for; or the last good value, and why."""
    own = desired.own_allocation or desired.allocation
    try:
        asked = replace(parse_reservation(text), cpus=last_good.cpus)
        if own and desired.intent:
            return resolve(asked, own, topology, desired.intent.whole_cores), ""
        return asked, ""
    except ValueError as error:
        return last_good, str(error)


def with_reserved(allocation: Allocation, cpus: IdSet) -> Allocation:
    if not cpus:
        return allocation
    sets = {name: ids - cpus for name, ids in allocation.cpus.items()}
    sets[RESERVED] |= cpus
    parts = [allocation.reasons.get(RESERVED), f"{format_list(cpus)} by the Node's annotation"]
    reasons = {**allocation.reasons, RESERVED: ", and ".join(filter(None, parts))}
    return replace(allocation, cpus=sets, reasons=reasons)


def for_kubelet(reservation: Reservation) -> Reservation:
    """The part that an apply folds into kubelet's reservation, for the scheduler to count."""
    return Reservation() if reservation.cpus_only else reservation


def in_force(
    desired: Desired, reservation: Reservation, topology: Topology
) -> tuple[Desired, Reservation]:
    """The applied plan with today's reservation, which may have come or gone since."""
    own = desired.own_allocation or desired.allocation
    if not (own and desired.allocation and desired.intent):
        return desired, Reservation()
    reservation, _ = refit(reservation, own, topology, desired.intent.whole_cores)
    if reservation.cpus_only and not desired.pod_scheme:
        return desired, replace(reservation, cpus=EMPTY)  # nobody keeps pods off them
    if reservation.cpus == desired.reservation.cpus or not desired.pod_scheme:
        return desired, reservation
    allocation = replace(with_reserved(own, reservation.cpus), born_on=desired.allocation.cpus)
    return replace(desired, allocation=allocation, own_allocation=own), reservation
