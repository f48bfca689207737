"""A device plugin's devices reach the report, and `fit` agrees with kubelet about them."""

from pathlib import Path

import pytest

from tests.lab.harness import becomes
from tests.lab.test_fit import (
    REPORTS,
    answers_of_fit,
    container,
    discard,
    manifest,
    submitted,
    tuned,  # noqa: F401
)
from tests.support import fake_devices
from tests.support.fake_devices import GPU
from tuning.model.layout import PROGRAM

pytestmark = [pytest.mark.lab, pytest.mark.full, pytest.mark.usefixtures("tuned")]

FOLDER = "/var/lib/kubelet/device-plugins"


def with_gpus(name, count):
    made = container(name, 100, "32Mi")
    made["resources"]["limits"][GPU] = count
    return made


def reported(lab):
    return {
        zone["name"]: (int(each["capacity"]), int(each["available"]))
        for report in lab.get(REPORTS)["items"]
        for zone in report["zones"]
        for each in zone["resources"]
        if each["name"] == GPU
    }


def test_devices_are_reported_by_zone_and_aligned(lab):
    lab.ssh("cat > /run/plugin.py", Path(fake_devices.__file__).read_text())
    command = f"python3 /run/plugin.py {FOLDER} 0 1 1"
    lab.ssh(f"systemd-run --collect -u fake-plugin -E PYTHONPATH={PROGRAM} {command}")
    try:
        becomes(lambda: reported(lab), {"node-0": (1, 1), "node-1": (2, 2)})
        wide = manifest("wide", [], [with_gpus("app", 3)])
        holder = manifest("holder", [with_gpus("init", 2)], [with_gpus("app", 1)])
        refused, aligned = answers_of_fit(lab, [wide, holder])
        assert (refused["fits"], aligned["reason"]) == (False, "app in node-1")
        assert submitted(lab, wide)["status"]["reason"] == "TopologyAffinityError"
        assert submitted(lab, holder)["status"]["phase"] == "Pending"
        becomes(lambda: reported(lab), {"node-0": (1, 1), "node-1": (2, 0)})  # the init's too
        discard(lab, "holder")
        becomes(lambda: reported(lab), {"node-0": (1, 1), "node-1": (2, 2)})
    finally:
        print(lab.ssh(f"journalctl -u fake-plugin; cat {FOLDER}/kubelet_internal_checkpoint"))
        print(lab.get("node", "node1")["status"]["allocatable"])
        lab.kubectl("delete", "pods", "--all", "--force", "--grace-period=0")
        lab.ssh(f"systemctl stop fake-plugin; rm -f /run/plugin.py {FOLDER}/fake.sock")
    becomes(lambda: reported(lab), {})
    becomes(lambda: lab.ssh("find /sys/fs/cgroup -name 'kubepods*-pod*' 2>/dev/null; true"), "")
    lab.nodetune("remove")
