import os

import pytest

from tuning.host.devices import read_devices
from tuning.host.machine import Machine
from tuning.model.topology import Device

A, B = "0000:3b:00.0", "0000:af:00.0"


class Sysfs(Machine):
    def put(self, path, text=""):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(f"{text}\n")

    def point(self, path, to):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).symlink_to(os.path.relpath(self.path(to), self.path(path).parent))

    def function(self, address, code, node=0, vendor="0x8086", model="0x1234", driver=None):
        home = f"/sys/devices/pci{address[:-5]}/{address[:-5]}:01.0/{address}"
        for name, text in {
            "class": code,
            "numa_node": node,
            "vendor": vendor,
            "device": model,
        }.items():
            self.put(f"{home}/{name}", text)
        self.point(f"/sys/bus/pci/devices/{address}", home)
        if driver:
            self.point(f"{home}/driver", f"/sys/bus/pci/drivers/{driver}")
        return home

    def interface(self, name, home="/sys/devices/virtual", members=()):
        self.put(f"{home}/net/{name}/type")
        self.point(f"/sys/class/net/{name}", f"{home}/net/{name}")
        for member in members:
            self.point(f"{home}/net/{name}/lower_{member}", f"/sys/class/net/{member}")


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path)


@pytest.mark.parametrize(
    ("code", "vendor", "model", "kind"),
    [
        ("0x030200", "0x10de", "0x2330", "gpu"),
        ("0x030000", "0x10de", "0x2684", "gpu"),
        ("0x038000", "0x1002", "0x740f", "gpu"),
        ("0x120000", "0x1002", "0x74a1", "gpu"),
        ("0x030000", "0x1a03", "0x2000", None),  # ASPEED's BMC
        ("0x030000", "0x102b", "0x0536", None),  # Matrox's
        ("0x030000", "0x1002", "0x515e", None),
        ("0x038000", "0x1af4", "0x1050", None),
        ("0x040300", "0x10de", "0x22ba", None),  # a card's audio function
        ("0x068000", "0x10de", "0x22a3", None),  # NVSwitch
        ("0x120000", "0x1da3", "0x1020", "accelerator"),
        ("0x020700", "0x15b3", "0x101b", "nic"),
        ("0x010802", "0x144d", "0xa80a", "disk"),
        ("0x010601", "0x8086", "0xa182", None),  # SATA ports with no disk
    ],
)
def test_the_kind_needs_no_driver(sysfs, code, vendor, model, kind):
    sysfs.function(A, code, 1, vendor, model)
    assert read_devices(sysfs) == ({}, (Device(A, kind, 1),) if kind else ())


def test_a_virtual_function_on_vfio_names_its_parent(sysfs):
    parent = sysfs.function(A, "0x020000", driver="ice")
    sysfs.point(sysfs.function("0000:3b:02.0", "0x020000", driver="vfio-pci") + "/physfn", parent)
    assert read_devices(sysfs)[1][1] == Device("0000:3b:02.0", "nic", 0, (), "vfio-pci", A)


def test_bonds_and_vlans_are_where_their_ports_are_and_pods_interfaces_are_nowhere(sysfs):
    sysfs.interface("eth0", sysfs.function(A, "0x020000", 0))
    sysfs.interface("eth1", sysfs.function(B, "0x020000", 1) + "/virtio0")
    sysfs.interface("bond0", members=["eth0", "eth1"])
    sysfs.interface("bond0.7", members=["bond0"])
    sysfs.interface("vlan9", members=["eth1"])
    sysfs.interface("veth1")
    sysfs.interface("cni0", members=["veth1"])
    sysfs.put("/sys/class/net/bonding_masters", "bond0")
    nodes, devices = read_devices(sysfs)
    assert nodes == {"bond0": -1, "bond0.7": -1, "eth0": 0, "eth1": 1, "vlan9": 1}
    assert [each.names for each in devices] == [
        ("bond0", "bond0.7", "eth0"),
        ("bond0", "bond0.7", "eth1", "vlan9"),
    ]


def test_a_multipath_disk_is_where_its_controller_is(sysfs):
    subsystem = "/sys/devices/virtual/nvme-subsystem/nvme-subsys0"
    controller = sysfs.function(B, "0x010802", 1) + "/nvme/nvme3"
    sysfs.put(f"{controller}/numa_node", 1)
    sysfs.put(f"{subsystem}/nvme0n1/dev")
    sysfs.point(f"{subsystem}/nvme3", controller)
    sysfs.point("/sys/block/nvme0n1", f"{subsystem}/nvme0n1")
    assert read_devices(sysfs) == ({"nvme0n1": 1}, (Device(B, "disk", 1, ("nvme0n1",)),))


def test_a_nic_on_usb_is_known_by_name_alone(sysfs):
    sysfs.interface("idrac", sysfs.function(A, "0x0c0330") + "/usb1/1-1")
    assert read_devices(sysfs) == ({"idrac": 0}, ())


def test_a_copy_without_the_bus_folder_and_an_unknown_node(sysfs):
    sysfs.function("10000:01:00.0", "0x010802", -1)
    sysfs.path("/sys/bus/pci/devices/10000:01:00.0").unlink()
    assert read_devices(sysfs)[1] == (Device("10000:01:00.0", "disk", -1),)
