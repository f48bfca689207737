"""Reading a NodeResourceTopology object, whichever exporter wrote it."""

import json
import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tuning.features.reporting import zones as names
from tuning.features.reporting.zones import NegativeCounterError, PlacementState, Zone, ZoneReport
from tuning.fleet.fit.alignment import is_memory
from tuning.model import codec
from tuning.model.idset import HIGHEST_ID, parse_list
from tuning.model.intent import ISOLATED, RECLAIMED, RESERVED, SHARED
from tuning.model.quantity import parse_millis
from tuning.profile.kube_files import Value

HIGHEST_ZONE = 63

_POLICIES = ("none", "best-effort", "restricted", "single-numa-node")
_SCOPES = ("container", "pod")
_OLD_SPELLINGS = {
    f"{old_policy}{old_scope}": {names.POLICY: policy, names.SCOPE: scope}
    for old_policy, policy in zip(("BestEffort", "Restricted", "SingleNUMANode"), _POLICIES[1:])
    for old_scope, scope in zip(("ContainerLevel", "PodLevel"), _SCOPES)
}


def read_report(value: Value, warnings: list[str]) -> ZoneReport:
    old = [each.text() for each in value["topologyPolicies"].items()]
    settings = {names.POLICY: "none", names.SCOPE: "container", names.PINNED_BY: ""}
    settings.update(_OLD_SPELLINGS.get(old[0], {}) if old else {})
    valid = {
        names.POLICY: _POLICIES,
        names.SCOPE: _SCOPES,
        names.DEVICE_POLICY: _POLICIES,
        names.DEVICE_SCOPE: _SCOPES,
        names.MEMORY_POLICY: ("None", "Static"),
        names.PINNED_BY: (names.AGENT, names.KUBELET),
        names.FULL_CORES: ("true", "false"),
    }
    for attribute in value["attributes"].items():
        name, text = attribute["name"].text(), attribute["value"].text()
        if text in valid.get(name, ()):
            settings[name] = text
        elif name in valid:
            warnings.append(f"{name} is {text!r}, not one of {', '.join(valid[name])}; ignored")
    policy, scope, pinner = settings[names.POLICY], settings[names.SCOPE], settings[names.PINNED_BY]
    state = _placement_state(value) if pinner == names.AGENT else None
    ignored = [] if state else warnings  # the agent knows no highest zone
    of_devices = settings.get(names.DEVICE_POLICY, "none")
    zones = _zones(value["zones"], ignored, is_restricted="restricted" in (policy, of_devices))
    aligns_memory = settings.get(names.MEMORY_POLICY) != "None"
    full_cores = settings.get(names.FULL_CORES) == "true"
    for_devices = of_devices, settings.get(names.DEVICE_SCOPE, "container")
    return ZoneReport(zones, policy, scope, pinner, state, aligns_memory, full_cores, *for_devices)


def _zones(listed: Value, warnings: list[str], is_restricted: bool) -> tuple[Zone, ...]:
    if listed.data is None:
        raise listed.error("is missing", "List the zones at the top level, beside metadata.")
    zones: dict[int, Zone] = {}
    for value in listed.items():
        name = value["name"].text()
        match = re.fullmatch(r"node-([0-9]{1,9})", name)
        if value["type"].text() != "Node":
            continue
        if not match or int(match[1]) > HIGHEST_ZONE:
            warnings.append(f"the zone {name} is ignored: only node-0 to node-{HIGHEST_ZONE} count")
        elif int(match[1]) in zones:
            raise value["name"].error(f"{name} is listed twice", "Keep one of the two.")
        else:
            zone = _with_cores(_zone(int(match[1]), value["resources"]), value["attributes"])
            if is_restricted:
                zone = _with_group(_with_sizes(zone, value["resources"]), value["attributes"])
            zones[zone.id] = zone
    return tuple(zones[id_] for id_ in sorted(zones))


def _zone(id_: int, resources: Value) -> Zone:
    zone = Zone(id_, {})
    for each in resources.items():
        available = each["available"]
        text = available.numeral()
        try:
            amount = -parse_millis(text[1:]) if text.startswith("-") else parse_millis(text)
            zone = Zone(id_, {**zone.available, each["name"].text(): amount})
        except NegativeCounterError as error:
            fix = "Its exporter has lost count. Restart it, and report the fault."
            raise available.error(f"{error}: {text}", fix) from None
        except ValueError as error:
            cause = str(error) if text else "is missing"
            raise available.error(cause, "Say how much is free, as in 2 or 4Gi.") from None
    return zone


def _with_sizes(zone: Zone, resources: Value) -> Zone:
    sizes = {}
    for each in resources.items():
        name = each["name"].text()
        size = each["allocatable" if is_memory(name) else "capacity"]
        try:
            sizes.update({name: parse_millis(size.numeral())} if size.text() else {})
        except ValueError as error:
            raise size.error(str(error), "Write it as in 2 or 4Gi, never negative.") from None
    return replace(zone, sizes=sizes)


def _with_group(zone: Zone, attributes: Value) -> Zone:
    for each in attributes.items():
        if each["name"].text() == names.BOUND_WITH:
            try:
                return replace(zone, bound_with=parse_list(each["value"].text()))
            except ValueError as error:
                raise each["value"].error(str(error), "Fetch the whole object again.") from None
    return zone


def _with_cores(zone: Zone, attributes: Value) -> Zone:
    given = {each["name"].text(): each["value"].text() for each in attributes.items()}
    if names.THREADS not in given:
        return zone
    texts = given[names.THREADS], given.get(names.FREE_CORES, "")
    if all(re.fullmatch("[0-9]{1,5}", text) for text in texts):
        threads, cores = map(int, texts)
        if threads and threads * cores <= zone.available.get("cpu", 0) // 1000 <= HIGHEST_ID + 1:
            return replace(zone, threads=threads, free_cores=cores)
    cause = f"{names.THREADS} and {names.FREE_CORES} do not agree with the CPUs available"
    raise attributes.error(cause, "Fetch the whole object again.")


def _placement_state(value: Value) -> PlacementState:
    annotation = value["metadata"]["annotations"][names.STATE_ANNOTATION]
    try:
        if annotation.data is None:
            raise ValueError("it is missing")
        return _decoded(annotation.text())
    except (ValueError, RecursionError) as error:
        fix = "Fetch the whole object again, and use the nodetune release that tuned the node."
        raise annotation.error(f"the agent's record cannot be read: {error}", fix) from None


@lru_cache(maxsize=1024)
def _decoded(text: str) -> PlacementState:
    """Like nodes share their sets of CPUs, which would otherwise be most of a cluster's memory."""
    state = codec.decode(PlacementState, json.loads(text), strict=False)
    if state.version != names.STATE_VERSION:
        raise ValueError(f"its version is {state.version}, not {names.STATE_VERSION}")
    if not {RESERVED, ISOLATED, SHARED, RECLAIMED} <= state.cpus.keys():
        raise ValueError("a set of CPUs is missing")
    machine = state.topology
    nodes = tuple(replace(node, cpus=_shared(node.cpus)) for node in machine.reported_nodes)
    sets = {name: _shared(getattr(machine, name)) for name in ("online", "cores", "l3")}
    return replace(
        state,
        topology=replace(machine, reported_nodes=nodes, **sets),
        cpus={name: _shared(cpus) for name, cpus in state.cpus.items()},
        holdings=tuple(map(_shared, state.holdings)),
    )


@lru_cache(maxsize=4096)
def _shared(value: Any) -> Any:
    """The first that was equal to it."""
    return value
