"""cgroup v1's files, in a folder."""

import pytest

from tests.support.fake_node import CGROUP
from tuning.features.blkio.files import IoFiles
from tuning.host.cgroups.cpusets import Writes
from tuning.host.cgroups.tree import Cgroups
from tuning.model.pod_scheme import CgroupKey, PodScheme

CONTAINER = f"kubepods/pod1/{'a' * 64}"


@pytest.fixture
def files(bare):
    bare.path(f"{CGROUP}/cgroup.controllers").unlink()
    bare.put(f"{CGROUP}/cpuset/{CONTAINER}/cgroup.procs", "7\n8\n")
    bare.put(f"{CGROUP}/blkio/{CONTAINER}/cgroup.procs", "7\n")
    return IoFiles(bare, Cgroups(bare))


def test_a_process_outside_its_blkio_cgroup_is_found_and_brought_back(bare, files):
    homes = files.homes(PodScheme(driver="cgroupfs")).values()
    assert files.escaped(homes) == {CONTAINER: {"8"}}
    files.bring_back(homes, Writes(Cgroups(bare)))
    assert bare.steps == [f"write_kernel {CGROUP}/blkio/{CONTAINER}/cgroup.procs 8"]


def test_under_crun_the_inner_cgroup_is_the_one_to_throttle(bare, files):
    leaf = f"{CONTAINER}/container"
    for controller, pids in (("cpuset", "7\n8\n"), ("blkio", "7\n")):
        bare.put(f"{CGROUP}/{controller}/{CONTAINER}/cgroup.procs", "")
        bare.put(f"{CGROUP}/{controller}/{leaf}/cgroup.procs", pids)
    [home] = files.homes(PodScheme(driver="cgroupfs")).values()
    assert (home.throttled, files.escaped([home])) == ((leaf,), {leaf: {"8"}})


def test_throttles_and_counters_are_read_by_device(bare, files):
    home, knob = (
        f"{CGROUP}/blkio/{CONTAINER}/blkio.throttle",
        CgroupKey(CONTAINER, "vda", "readIops"),
    )
    bare.put(f"{home}.read_iops_device", "9:9 5\n254:0 50\n")
    bare.put(f"{home}.io_serviced_recursive", "254:0 Read 12\n254:0 Total 12\nTotal 12\n")
    assert files.read([knob]) == {knob: 50}
    assert files.counters(CONTAINER) == {knob: 12}


def test_a_pod_with_no_limit_is_weighed_by_what_bfq_counted(bare, files):
    pod = "kubepods/pod1"
    home = f"{CGROUP}/blkio/{pod}/blkio"
    bare.put(f"{home}.throttle.io_serviced_recursive", "254:0 Read 0\nTotal 0\n")
    bare.put(f"{home}.bfq.io_serviced_recursive", "254:0 Read 1504\nTotal 1504\n")
    bare.put(f"{home}.bfq.io_service_bytes_recursive", "254:0 Write 4096\nTotal 4096\n")
    assert files.counters(pod, for_weights=True) == {
        CgroupKey(pod, "vda", "readIops"): 1504,
        CgroupKey(pod, "vda", "writeBps"): 4096,
    }
