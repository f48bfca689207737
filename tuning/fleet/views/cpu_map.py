"""The machine drawn core by core, with each set's size and reason beside it."""

import itertools
import string
from collections import Counter
from collections.abc import Callable

from rich.text import Text

from tuning.fleet.views.columns import WIDTH, side_by_side, styled, table, wrapped
from tuning.model.allocation import Allocation
from tuning.model.idset import IdSet, format_list, union
from tuning.model.intent import ISOLATED, RECLAIMED, RESERVED, SHARED
from tuning.model.quantity import counted, rough_bytes
from tuning.model.topology import Device, Topology

_MARKS = {
    RESERVED: ("R", "red"),
    ISOLATED: ("I", "magenta"),
    SHARED: ("S", "green"),
    RECLAIMED: ("b", "yellow"),
}
_POOL_COLOURS = ("cyan", "blue", "bright_cyan", "bright_blue")
_CORES_IN_A_ROW = (16, 12, 8)


def summary(topology: Topology) -> str:
    nouns = "socket", "NUMA node", "core", "CPU"
    things = topology.sockets, topology.nodes, topology.cores, topology.online
    return " · ".join(counted(len(each), noun) for each, noun in zip(things, nouns))


def _marks(allocation: Allocation) -> dict[str, tuple[str, str]]:
    marks = dict(_MARKS)
    pools = [name for name in allocation.cpus if name not in _MARKS]
    for name, colour in zip(pools, itertools.cycle(_POOL_COLOURS)):
        used = {mark for mark, _ in marks.values()}
        free = (each for each in name.lower() + string.ascii_lowercase if each not in used)
        marks[name] = next(free, "?"), colour
    return marks


def _rows(topology: Topology, draw: Callable[[IdSet], Text], length: int) -> list[Text]:
    rows = []
    for node in topology.cpu_nodes:
        cores = [draw(core) for core in topology.cores if core & node.cpus]
        for start in range(0, len(cores), length):
            label = "" if start else f"node {node.id}"
            rows += wrapped(Text(" ").join(cores[start : start + length]), f"  {label:<9}")
    return rows


def allocation_lines(topology: Topology, allocation: Allocation) -> list[Text]:
    marks = _marks(allocation)
    sets = {name: cpus for name, cpus in allocation.cpus.items() if cpus}

    def draw(core: IdSet) -> Text:
        return Text.assemble(*(marks[name] for name, cpus in sets.items() if cpus & core))

    name_width, entries = max(map(len, sets)), []
    for name, cpus in sets.items():
        label = Text.assemble("  ", marks[name], f" {name:<{name_width}} {len(cpus):>3}")
        entries.append((label, Text(format_list(cpus)), styled(allocation.reasons[name], "dim")))
    legend = [line for lines in table(entries) for line in lines]
    # The legend goes beside the cores, in shorter rows if need be, or else below them.
    below = [*_rows(topology, draw, _CORES_IN_A_ROW[0]), *legend]
    for length in _CORES_IN_A_ROW:
        beside = side_by_side(_rows(topology, draw, length), legend)
        if len(beside) <= len(below) and all(line.cell_len <= WIDTH for line in beside):
            return beside
    return below


def topology_lines(topology: Topology) -> list[Text]:
    lines, devices, ids = [], topology.all_devices, [node.id for node in topology.nodes]

    def home(device: Device) -> int | None:
        return ids[0] if len(ids) == 1 else device.node if device.node in ids else None

    for node in topology.nodes:
        sockets = [index for index, cpus in enumerate(topology.sockets) if cpus & node.cpus]
        memory = "" if node.memory_bytes is None else rough_bytes(node.memory_bytes)
        if not node.has_memory:
            memory = f"no ordinary memory ({memory})" if node.memory_bytes else "no ordinary memory"
        place = f"socket {format_list(sockets)} · CPUs {format_list(node.cpus)}"
        own = [each for each in devices if home(each) == node.id]
        facts = filter(None, [place if node.cpus else "no CPUs", memory, _off_the_bus(own)])
        lines.append(Text.assemble((f"  node {node.id}", "bold"), "   ", " · ".join(facts)))
        for index, cache in enumerate([*topology.l3, topology.online - union(topology.l3)]):
            cores = [core for core in topology.cores if core & cache & node.cpus]
            for start in range(0, len(cores), 8):
                label = f"L3 {index}" if index < len(topology.l3) and not start else ""
                row = " ".join(f"[{format_list(core)}]" for core in cores[start : start + 8])
                lines.append(Text.assemble((f"    {label:<7}", "dim"), (row, "green")))
        lines += _device_lines(own)
    if unplaced := [each for each in devices if home(each) is None]:
        facts = filter(None, ["the firmware does not say", _off_the_bus(unplaced)])
        lines += [Text.assemble(("  node ?", "bold"), "   ", " · ".join(facts))]
        lines += _device_lines(unplaced)
    return lines


def _off_the_bus(devices: list[Device]) -> str:
    return ", ".join(each.label for each in devices if not each.address)


def _device_lines(devices: list[Device]) -> list[Text]:
    """A NIC can have hundreds of virtual functions, so they are counted beside it."""
    lines, addresses = [], {each.address for each in devices if each.address}
    for device in sorted(devices, key=lambda each: each.kind):
        if device.address and device.parent not in addresses:
            drivers = Counter(each.driver for each in devices if each.parent == device.address)
            virtual = [f"{counted(n, 'VF')} ({name or 'no driver'})" for name, n in drivers.items()]
            driver = device.driver or ("" if device.names else "no driver")
            facts = filter(None, [device.address, ", ".join(device.names), driver, *virtual])
            lines += wrapped(styled(" · ".join(facts)), styled(f"    {device.kind:<6} ", "dim"))
    return lines
