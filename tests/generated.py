"""The files that are made from the code. `make generated` writes them."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path

from tests.support.machines import ROOT, hybrid, regular, with_devices
from tests.support.picture import picture
from tuning.features.kernel import knobs
from tuning.fleet.inventory.hosts import InventoryFile, load_inventory
from tuning.model import codec, layout
from tuning.model.idset import format_list
from tuning.model.kernel import KernelFacts
from tuning.model.kube.kubelet_config import configured
from tuning.model.pod_scheme import PodScheme
from tuning.model.snapshot import (
    SNAPSHOT_VERSION,
    Disk,
    FlagHome,
    Kubelet,
    Snapshot,
    Storage,
    System,
)
from tuning.model.topology import DISK, GPU, NIC, Device, Topology
from tuning.profile.models import ProfileFile
from tuning.profile.schema import json_schema, reference_table

_CONTROLS = ("bfq", "iocost")
_ONBOARD = (
    Device("0000:01:00.0", NIC, 0, ("eno1",), "igb"),
    Device("0000:18:00.0", DISK, 0, ("nvme0n1",), "nvme"),
)


def _one_disk(name: str) -> Storage:
    return Storage((Disk(name, False, _CONTROLS),), {f"/dev/{name}": (name,)}, {"/": (name,)})


_FLASH_AND_LVM = Storage(
    disks=(Disk("nvme0n1", False, _CONTROLS), Disk("sda", True, _CONTROLS)),
    devices={"/dev/nvme0n1": ("nvme0n1",), "/dev/sda": ("sda",), "/dev/data/images": ("sda",)},
    mounts={"/": ("nvme0n1",), "/var/lib/containerd": ("sda",)},
    volume_groups={"data": ("sda",)},
    stacked={"/dev/data/images": ("dm-0",), "/var/lib/containerd": ("dm-0",)},
)


def _untuned_knobs(topology: Topology) -> dict[str, str]:
    online = format_list(topology.online)
    values = {
        **dict.fromkeys((knobs.IRQS, knobs.WORKQUEUES, knobs.WRITEBACK), online),
        knobs.TRANSPARENT_HUGE_PAGES: "always",
        knobs.GOVERNOR: f"powersave on {online}",
        knobs.IDLE_LATENCY: f"{knobs.ANY_LATENCY} on {online}",
        knobs.sysctl("kernel.numa_balancing"): "1",
        knobs.sysctl("kernel.timer_migration"): "1",
        knobs.sysctl("vm.stat_interval"): "1",
    }
    for node in topology.nodes:
        values.update({knobs.huge_pages(node.id, size): "0" for size in (2 << 20, 1 << 30)})
        values.update(dict.fromkeys(knobs.memory_daemons(node.id), format_list(node.cpus)))
    return {str(target): value for target, value in values.items()}


def _snapshot(what: str, topology: Topology, storage: Storage, version: str) -> Snapshot:
    kubelet = Kubelet(
        version=version, flag_home=FlagHome("/etc/default/kubelet", "KUBELET_EXTRA_ARGS")
    )
    slices = PodScheme()
    units = (*layout.HOST_UNITS, slices.top, slices.burstable, slices.best_effort)
    values = _untuned_knobs(topology)
    for unit in units:
        values[f"{unit} {layout.CPUS}"] = format_list(topology.online)
        values[f"{unit} {layout.MEMS}"] = format_list(topology.memory_nodes)
    for disk in storage.disks:
        values[str(layout.disk_target(disk.name, layout.IOCOST))] = layout.IOCOST_OFF
        values[str(layout.disk_target(disk.name, layout.IOCOST_MODEL))] = layout.IOCOST_AUTO
        scheduler = "mq-deadline" if disk.rotational else "none"
        values[str(layout.disk_target(disk.name, layout.SCHEDULER))] = scheduler
    return Snapshot(
        SNAPSHOT_VERSION,
        f"This snapshot is constructed, not recorded: {what}.",
        topology,
        System(slices=("system.slice", "user.slice")),
        replace(kubelet, running=configured(kubelet, {})),
        storage,
        values,
        kernel=KernelFacts(governors=("performance", "powersave")),
    )


def example_snapshots() -> dict[str, Snapshot]:
    return {
        "worker-01.example.com": _snapshot(
            "two sockets with SMT, and one NVMe disk",
            with_devices(
                regular(2, 2, 16, 2),
                *_ONBOARD,
                Device("0000:3b:00.0", GPU, 0, driver="nvidia"),
                Device("0000:af:00.0", GPU, 1, driver="nvidia"),
            ),
            _one_disk("nvme0n1"),
            "1.33.4",
        ),
        "worker-02.example.com": _snapshot(
            "one socket with four L3 groups, and images on a spinning disk",
            regular(1, 1, 32, 2, l3=4, node_gib=256, devices={"eno1": 0, "nvme0n1": 0, "sda": 0}),
            _FLASH_AND_LVM,
            "1.34.1",
        ),
        "trading-1.example.com": _snapshot(
            "two sockets with SMT off, and a NIC on each",
            with_devices(
                regular(2, 2, 24, 1, node_gib=96),
                *_ONBOARD,
                Device("0000:3b:00.0", NIC, 0, driver="vfio-pci"),
                Device("0000:af:00.0", NIC, 1, ("eth0",), "ice"),
            ),
            _one_disk("nvme0n1"),
            "1.34.1",
        ),
        "db-1.example.com": _snapshot(
            "one socket, split into two NUMA nodes",
            regular(1, 2, 32, 2, l3=4, node_gib=192, devices={"eno1": 0, "nvme0n1": 1}),
            _one_disk("nvme0n1"),
            "1.35.0",
        ),
        "edge-1": _snapshot(
            "a small box with two big cores and eight little ones",
            replace(hybrid([2, 2, *[1] * 8]), device_nodes={"enp1s0": -1, "sda": -1}),
            _one_disk("sda"),
            "1.32.8",
        ),
    }


def fleet_snapshots() -> dict[Path, Snapshot]:
    """Of examples/fleet. A pool's machines are all alike."""
    devices = {
        "colocation": (),
        "dpdk": [Device(f"0000:af:00.{port}", NIC, 1, driver="vfio-pci") for port in (0, 1)],
        "gpu": [
            Device(f"0000:{bus}:00.0", GPU, n, driver="nvidia")
            for n, bus in enumerate(("3b", "af"))
        ],
    }
    snapshots = {}
    for inventory in sorted((ROOT / "examples/fleet").glob("*/hosts.yaml")):
        for host in load_inventory(inventory):
            (pool,) = host.groups
            machine = regular(2, 2, 16, 1 if pool == "dpdk" else 2)
            snapshots[inventory.with_name("snapshots") / f"{host.name}.json"] = _snapshot(
                f"a {pool} node with two sockets",
                with_devices(machine, *_ONBOARD, *devices[pool]),
                _one_disk("nvme0n1"),
                "1.34.1",
            )
    return snapshots


def _with_table(name: str, table: str) -> dict[Path, str]:
    page = ROOT / f"docs/reference/{name}.md"
    start, end = f"<!-- generated: {name} -->\n", f"<!-- end: {name} -->"
    pattern = f"{re.escape(start)}.*{re.escape(end)}"
    before, after = re.split(pattern, page.read_text("utf-8"), flags=re.S)
    return {page: before + start + table + end + after}


def generated_files() -> dict[Path, str]:
    profile = json_schema(ProfileFile)
    return {
        ROOT / "profiles/schema.json": json.dumps(profile, indent=2) + "\n",
        ROOT / "docs/plan.svg": picture("plan --offline --limit trading-1.example.com"),
        **_with_table("profile", reference_table(profile)),
        **_with_table("inventory", reference_table(json_schema(InventoryFile))),
        **{
            ROOT / f"inventory/snapshots/{name}.json": codec.to_json(snapshot)
            for name, snapshot in example_snapshots().items()
        },
        **{path: codec.to_json(snapshot) for path, snapshot in fleet_snapshots().items()},
    }


if __name__ == "__main__":
    for _ in range(2):  # the picture is drawn from the snapshots' files
        for path, text in generated_files().items():
            path.write_text(text, "utf-8")
