from dataclasses import replace

import pytest

from tests.support.nodes import (
    GI,
    MINIMAL,
    PARTITIONED,
    ids,
    node,
    plan,
    tuned,
    values,
    with_kubelet,
)
from tuning.features.blkio.settings import BFQ_ON, IOCOST_ON
from tuning.model import layout
from tuning.model.errors import InputError
from tuning.model.intent import BlockIo, Intent, Isolated
from tuning.model.setting import Kind
from tuning.model.snapshot import Disk, FlagHome, Override, Storage, System

NOTICE = "# Written by nodetune. Change the profile, not this file.\n"


def test_who_runs_where():
    assert values(PARTITIONED, kind=Kind.CGROUP) == {
        **{f"{unit} AllowedCPUs": "0,8" for unit in layout.HOST_UNITS},
        "kubepods-burstable.slice AllowedCPUs": "0-15",
        "kubepods-besteffort.slice AllowedCPUs": "0-15",
        "kubepods-.slice AllowedCPUs": "1-2,9-10",
        "kubepods-besteffort-.slice AllowedCPUs": "3,11",
    }


def test_by_default_host_work_and_best_effort_pods_use_shared():
    intent = replace(PARTITIONED, reserved=MINIMAL.reserved, reclaim_best_effort=False)
    found = values(intent, replace(node(), system=System(slices=("runtime.slice",))))
    assert found["runtime.slice AllowedCPUs"] == "0-2,8-10"
    assert found["kubepods-besteffort-.slice AllowedCPUs"] == "1-2,9-10"


def test_what_a_profile_leaves_out_is_left_alone():
    assert set(values(Intent())) == {*layout.AGENT_FILES, layout.AGENT_UNIT}
    assert "system.slice AllowedCPUs" not in values(MINIMAL)


def test_the_text_of_the_drop_ins():
    intent = replace(
        PARTITIONED,
        reserved=replace(PARTITIONED.reserved, memory_bytes=GI),
        isolated=Isolated(numa_nodes=ids("1"), exclusive_memory=True),
        blkio=(BlockIo("path", "/", {"system": 500}, "auto"),),
    )
    files = values(intent)
    lists = "AllowedCPUs=\nAllowedCPUs=0,8\nAllowedMemoryNodes=\nAllowedMemoryNodes=0\n"
    assert files[layout.drop_in("init.scope")] == f"{NOTICE}[Scope]\n{lists}"
    assert (
        files[layout.drop_in("system.slice")]
        == f"{NOTICE}[Slice]\n{lists}IODeviceWeight=/dev/nvme0n1 500\n"
    )
    assert files[f"{layout.CONFIG_DIR}/90-nodetune.conf"] == NOTICE + (
        "apiVersion: kubelet.config.k8s.io/v1beta1\n"
        "kind: KubeletConfiguration\n"
        'reservedSystemCPUs: "0,8"\n'
        'systemReservedCgroup: ""\n'
        'kubeReservedCgroup: ""\n'
        'enforceNodeAllocatable: ["pods"]\n'
        'cpuManagerPolicy: "none"\n'
        "cpuManagerPolicyOptions: null\n"
        'systemReserved: {"memory": "1Gi"}\n'
        'kubeReserved: {"memory": "0"}\n'
    )
    assert files["kubepods-.slice AllowedMemoryNodes"] == "0"
    assert files["kubepods-burstable.slice AllowedMemoryNodes"] == "0-1"


def test_static_writes_no_pod_cpuset():
    assert not [name for name in values(with_kubelet(cpu_policy="static")) if "kubepods" in name]


@pytest.mark.parametrize(
    ("driver", "pods"), [("systemd", "kubepods-.slice"), ("cgroupfs", "kubepods/pod*")]
)
def test_cgroup_v1_gets_cpusets_and_no_slice_drop_ins(driver, pods):
    found = values(
        PARTITIONED, replace(node(cgroup_driver=driver), system=System(cgroup_version=1))
    )
    assert found[f"{layout.V1_HOST} AllowedCPUs"] == "0,8"
    assert found[f"{pods} AllowedCPUs"] == "1-2,9-10"
    assert not [name for name in found if ".slice.d/" in name]


def test_a_cgroup_root_renames_the_pod_slices():
    snapshot = replace(
        node(main={"cgroupRoot": "/kubelet"}), system=System(slices=("kubelet.slice",))
    )
    found = values(PARTITIONED, snapshot)
    assert found["kubelet-kubepods-.slice AllowedCPUs"] == "1-2,9-10"
    assert "kubelet.slice AllowedCPUs" not in found


@pytest.mark.parametrize(
    ("snapshot", "said"),
    [
        (replace(node(), system=System(controllers=("cpu",))), "cpuset controller"),
        (node(main={"cgroupsPerQOS": False}), "no pod cgroups"),
        (node(main={"cpuManagerPolicy": "static"}), "static policy"),
        (node(version="1.29.9"), "1.30 or later"),
        (node(version="1.31.0", distribution="k3s"), "1.32 or later"),
        (node(flag_home=None), "ExecStart"),
    ],
)
def test_nodes_that_cannot_be_partitioned(snapshot, said):
    with pytest.raises(InputError, match=said):
        plan(PARTITIONED, snapshot)


def weighing(selector, name, control="auto", weight=300):
    return Intent(blkio=(BlockIo(selector, name, {"shared": weight}, control),))


def test_each_disk_gets_the_control_that_suits_it():
    found = values(weighing("volumeGroup", "both"))
    assert (found["/dev/nvme0n1 io.cost.qos"], found["/dev/sda scheduler"]) == (IOCOST_ON, BFQ_ON)
    assert found["kubepods-burstable.slice io.bfq.weight /dev/sda"] == "300"
    # systemd turns 2300 into BFQ's 300.
    assert found[layout.drop_in("kubepods.slice")].endswith(
        "=/dev/nvme0n1 300\nIODeviceWeight=/dev/sda 2300\n"
    )


@pytest.mark.parametrize(
    ("path", "disk"), [("/data", "sda"), ("/database", "nvme0n1"), ("/var/lib/containerd/a", "sda")]
)
def test_a_path_leads_to_its_disk(path, disk):
    assert [name.split()[0] for name in values(weighing("path", path), kind=Kind.DISK)] == [
        f"/dev/{disk}"
    ]


def test_iocost_that_somebody_tuned_is_kept():
    theirs = {"/dev/sda io.cost.qos": "enable=1 ctrl=user rlat=5"}
    assert (
        values(weighing("device", "/dev/sda1", None), replace(node(), values=theirs), Kind.DISK)
        == theirs
    )


@pytest.mark.parametrize(
    ("intent", "said"),
    [
        (weighing("path", "/", None), "would do nothing"),
        (weighing("path", "/nfs/a"), "not on a local disk"),
        (weighing("device", "/dev/sda2"), "closest are: /dev/sda1"),
        (weighing("device", "/dev/vda"), "offers: neither"),
        (weighing("path", "/data", weight=1001), "end at 1000"),
        (
            Intent(blkio=weighing("path", "/a").blkio + weighing("path", "/b", weight=1).blkio),
            "disagree",
        ),
    ],
)
def test_weights_that_cannot_work(intent, said):
    with pytest.raises(InputError, match=said):
        plan(intent)


def test_other_writers_are_named():
    system = System(writers=("koordlet",), isolcpus=ids("3-4"))
    warnings = "".join(plan(PARTITIONED, replace(node(), system=system)).warnings)
    assert "koordlet" in warnings
    assert "isolcpus=3-4. The scheduler spreads no work over 3," in warnings


@pytest.mark.parametrize(
    ("snapshot", "home", "conflicts"),
    [
        (node(), layout.RUNTIME_PROPERTIES, 1),
        (tuned(PARTITIONED), layout.RUNTIME_PROPERTIES, 0),
        (tuned(PARTITIONED), layout.UNIT_DIR, 1),
    ],
)
def test_a_later_unit_drop_in_is_a_conflict_unless_it_is_drift(snapshot, home, conflicts):
    system = System(overrides=(Override("system.slice", layout.CPUS, f"{home}/50-a.conf"),))
    assert len(plan(PARTITIONED, replace(snapshot, system=system)).conflicts) == conflicts


PLACES = {
    "slice": lambda text: replace(node(), system=System(slices=(f"{text}.slice",))),
    "python": lambda text: replace(node(), system=System(python=f"/{text}")),
    "unit": lambda text: node(unit=f"{text}.service"),
    "config dir": lambda text: node(config_dir=f"/{text}"),
    "cgroup root": lambda text: node(main={"cgroupRoot": text.replace("/", " ")}),
    "flags file": lambda text: node(flag_home=FlagHome(f"/{text}", "A")),
    "variable": lambda text: node(flag_home=FlagHome("/a", text)),
    "disk": lambda text: replace(
        node(), storage=Storage((Disk(text, False, ("iocost",)),), mounts={"/": (text,)})
    ),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("text", ["a\nExecStart=x", "a\n", "a b", "../a", "%h", "$A", "a;b", "a\\"])
def test_a_nodes_text_reaches_no_unit_line_or_path(place, text):
    with pytest.raises(InputError, match="not safe"):
        plan(replace(PARTITIONED, blkio=weighing("path", "/").blkio), PLACES[place](text))
