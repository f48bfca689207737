"""GPUs, NICs and disks, and the NUMA node of each, read from /sys."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from tuning.host.machine import Machine
from tuning.model.topology import ACCELERATOR, DISK, GPU, NIC, PCI_ADDRESS, Device

_PCI, _NET, _BLOCK = "/sys/bus/pci/devices", "/sys/class/net", "/sys/block"
# By the start of the PCI class, which is there whatever driver has the device, or none.
_KINDS = {
    "01": DISK,
    "02": NIC,
    "0302": GPU,  # a 3D controller
    "0b40": ACCELERATOR,  # a co-processor
    "0c04": DISK,  # Fibre Channel
    "0c06": NIC,  # InfiniBand
    "12": ACCELERATOR,
}
_ONBOARD_PORTS = ("0101", "0106")  # IDE and SATA, which a board has with or without disks
# A BMC's or a hypervisor's console has a graphics card's class, so only the vendor tells.
_GPU_CLASSES = {"0x10de": ("03",), "0x1002": ("03", "12"), "0x8086": ("03",)}  # NVIDIA, AMD, Intel
_AMD_CONSOLES = ("0x4752", "0x515e")  # Rage XL and ES1000


def read_devices(machine: Machine) -> tuple[dict[str, int], tuple[Device, ...]]:
    """Each interface's and disk's NUMA node, and the PCI functions."""
    paths = {posixpath.basename(path): path for path in _functions(machine)}
    nodes: dict[str, int] = {}
    names: dict[str, list[str]] = {}
    for name, beneath in _named(machine):
        found = {_node_of(machine, path) for path in beneath}
        nodes[name] = found.pop() if len(found) == 1 else -1
        for function in set(map(_function_above, beneath)) - {""}:
            paths.setdefault(address := posixpath.basename(function), function)
            names.setdefault(address, []).append(name)
    devices = (_device(machine, paths[each], names.get(each, [])) for each in sorted(paths))
    return nodes, tuple(filter(None, devices))


def _functions(machine: Machine) -> list[str]:
    def below(folder: str, pattern: str) -> Iterator[str]:
        for name in machine.folders(folder):
            if re.fullmatch(pattern, name):
                yield f"{folder}/{name}"
                yield from below(f"{folder}/{name}", PCI_ADDRESS)

    listed = [f"{_PCI}/{name}" for name in machine.names(_PCI)]
    return listed or list(below("/sys/devices", "pci.*"))  # a copy of /sys may lack the bus


def _device(machine: Machine, path: str, names: list[str]) -> Device | None:
    code = machine.line(f"{path}/class").removeprefix("0x")
    kind = _KINDS.get(code[:4]) or _KINDS.get(code[:2])
    if code.startswith(("03", "12")):
        vendor, model = machine.line(f"{path}/vendor"), machine.line(f"{path}/device")
        is_console = vendor == "0x1002" and model in _AMD_CONSOLES
        kind = GPU if code.startswith(_GPU_CLASSES.get(vendor, ())) and not is_console else kind
    if kind is None or (code.startswith(_ONBOARD_PORTS) and not names):
        return None
    driver, parent = (machine.link(f"{path}/{name}") or "" for name in ("driver", "physfn"))
    return Device(
        address=posixpath.basename(path),
        kind=kind,
        node=int(machine.value(f"{path}/numa_node") or -1),
        names=tuple(names),
        driver=posixpath.basename(driver),
        parent=posixpath.basename(parent),
    )


def _named(machine: Machine) -> Iterator[tuple[str, list[str]]]:
    """Each name, with its hardware's folders. Pods' interfaces, which come and go, have none."""
    for name in machine.names(_NET):
        if ports := _ports(machine, name, ()):
            yield name, ports
    for name in machine.names(_BLOCK):
        path = machine.resolve(f"{_BLOCK}/{name}")
        if "/nvme-subsystem/" in path:  # multipath: its controllers are linked beside it
            home = posixpath.dirname(path)
            links = (each for each in machine.names(home) if re.fullmatch(r"nvme\d+", each))
            yield name, [machine.resolve(f"{home}/{each}") for each in links] or [path]
        elif ("/virtual/" not in path or "nvme" in path) and machine.path(path).is_dir():
            yield name, [path]


def _ports(machine: Machine, name: str, above: tuple[str, ...]) -> list[str]:
    """A bond, a VLAN or a bridge is where its members are."""
    path = machine.resolve(f"{_NET}/{name}")
    if "/virtual/" not in path:
        return [path] if machine.path(path).is_dir() else []
    links = (each for each in machine.names(path) if each.startswith("lower_"))
    members = {each.removeprefix("lower_") for each in links} - {name, *above}
    return [port for each in sorted(members) for port in _ports(machine, each, (*above, name))]


def _function_above(path: str) -> str:
    match = re.match(rf".*/{PCI_ADDRESS}(?=/)", path)
    return match[0] if match else ""


def _node_of(machine: Machine, path: str) -> int:
    """A SCSI disk has no node of its own: it is on a PCI ancestor."""
    found = machine.value(f"{path}/device/numa_node")
    while not found and path != "/":
        found, path = machine.value(f"{path}/numa_node"), posixpath.dirname(path)
    return int(found or -1)
