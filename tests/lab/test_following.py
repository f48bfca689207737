"""Two nodes that a bundle made follow, taken through the guide. nodetune has no SSH key."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.lab.guide import Guide
from tests.lab.harness import KUBECONFIG, LAB_DIR, becomes, run, ssh

pytestmark = [pytest.mark.lab, pytest.mark.full]

BOOT = {"CORES": "2"}
NUMBERS = 1, 2
DROP_IN = "/etc/kubernetes/kubelet.conf.d/90-nodetune.conf"
STRAY = "/etc/systemd/system/kubelet.service.d/50-site.conf"
STARTED = "systemctl show -P InvocationID kubelet"


def on_both(command, stdin=""):
    return [ssh(number, command, stdin) for number in NUMBERS]


class Operator:
    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder
        path = [str(LAB_DIR / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
        self.environment = {**lab.environment, "PATH": os.pathsep.join(path)}
        self.environment.update(KUBECONFIG=str(KUBECONFIG), HOME=str(folder))
        self.guide = Guide("follow", folder, self.environment, self._with_the_bundle)

    def _with_the_bundle(self, command):
        on_both(f"cat > tune.py; {command}", (self.folder / "tune.py").read_text())

    def run(self, command, check=True):
        return run(["bash", "-c", command], check, cwd=self.folder, env=self.environment)

    def states(self):
        nodes = json.loads(self.run("nodetune status --format json").stdout)["nodes"]
        return [each["follow"]["state"] for each in nodes]

    def allocatable(self):
        return [each["status"]["allocatable"]["cpu"] for each in self.lab.get("nodes")["items"]]


@pytest.fixture(scope="module")
def operator(lab, tmp_path_factory):
    try:
        lab.script("up.sh", "2", FRESH="1", CORES="2")
        yield Operator(lab, tmp_path_factory.mktemp("repository"))
    finally:
        print(ssh(1, "journalctl -u nodetune-follow -n 60"))
        lab.script("down.sh", "2")
        lab.kubectl("delete", "node", "node2", "--ignore-not-found")


def test_from_an_empty_repository_to_two_following_nodes(operator):
    operator.guide.follow("Publish a profile")
    operator.guide.follow("Make nodes follow it")
    assert operator.allocatable() == ["6", "6"]


def test_a_pool_change_goes_in_by_itself(operator):
    before = on_both(STARTED)
    operator.guide.follow("Change it")
    drop_in = "cat /etc/systemd/system/kubepods-besteffort-.slice.d/*"
    assert all("AllowedCPUs=6-7" in each for each in on_both(drop_in))
    assert on_both(STARTED) == before


def test_a_kubelet_change_waits_and_then_rolls_through_one_node_at_a_time(operator):
    before = on_both(STARTED)
    operator.guide.follow("When a change waits")
    assert (on_both(STARTED), operator.states()) == (before, ["Pending"] * 2)
    operator.guide.follow("Roll it out")
    assert operator.allocatable() == ["4", "4"]
    clock = "journalctl -u nodetune-follow -o short-unix"
    first_is_done = float(ssh(1, f"{clock} | grep ': changed$' | tail -1").split()[0])
    second_stops = ssh(2, 'date +%s -d "$(systemctl show -P ActiveExitTimestamp kubelet)"')
    assert first_is_done < float(second_stops) + 1


def test_it_is_undone_from_an_empty_home_folder(operator, tmp_path):
    Operator(operator.lab, tmp_path).guide.follow("Undo it")
    assert operator.allocatable() == ["6", "6"]
    becomes(operator.states, ["RolledBack"] * 2)


def test_a_change_that_breaks_the_canarys_kubelet_never_reaches_the_second(operator):
    # No plan can foresee a site's own check, which keeps kubelet from starting.
    check = f"! grep -q best-effort {DROP_IN} || {{ echo not on this site; exit 1; }}"
    on_both(f"cat > {STRAY}; systemctl daemon-reload", f"[Service]\nExecStartPre=sh -c '{check}'\n")
    change = "echo 'kubelet: {topologyManagerPolicy: best-effort}' >> workers.yaml"
    operator.run(f"{change}; nodetune publish workers.yaml | kubectl apply -f -")
    becomes(operator.states, ["Pending"] * 2)
    untouched = f"{STARTED}; md5sum /var/lib/nodetune/ledger.json"
    before = ssh(2, untouched)
    done = operator.run("nodetune apply --cluster -y --format json", check=False)
    hosts = json.loads(done.stdout)["hosts"]
    print(hosts[0]["error"])
    assert [each["result"] for each in hosts] == ["rolled-back", "skipped"]
    assert (done.returncode, "kubelet" in hosts[0]["error"]) == (1, True)
    assert (ssh(1, "curl -s 127.0.0.1:10248/healthz"), ssh(2, untouched)) == ("ok", before)
    becomes(operator.states, ["RolledBack", "Pending"])


def test_nodetune_never_logged_in(operator):
    assert not any("for ops" in each for each in on_both("journalctl -t sshd -o cat"))
    ssh(1, f"rm {STRAY}")
    operator.lab.nodetune("remove")
