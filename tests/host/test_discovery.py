import json

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import HEADER, MINIMAL
from tuning.engine.executor import drivers_for
from tuning.model import codec, layout
from tuning.model.errors import HostError
from tuning.model.setting import Kind, Target
from tuning.model.snapshot import FlagHome
from tuning.model.wire import Result


def assert_can_be_tuned_and_restored(node):
    before = node.state()
    assert node.apply(MINIMAL).result is Result.CHANGED
    assert node.look()[0].kubelet.running["reservedSystemCPUs"] == "0"
    assert node.apply("remove").result is Result.CHANGED
    assert node.state() == before


def test_kubeadm(node):
    kubelet = node.look()[0].kubelet
    assert (kubelet.distribution, kubelet.version, kubelet.joined) == ("kubeadm", "1.34.1", True)
    assert kubelet.flag_home == FlagHome(fake.FLAGS, "KUBELET_EXTRA_ARGS")
    node.delete(fake.FLAGS)
    assert_can_be_tuned_and_restored(node)


def test_words_that_the_unit_sets_are_not_lost(node):
    node.delete(fake.FLAGS)
    node.units["kubelet.service"]["Environment"] += " KUBELET_EXTRA_ARGS=--node-ip=192.0.2.1"
    node.start("kubelet.service")
    node.apply(MINIMAL)
    assert "--node-ip=192.0.2.1" in node.state()["kubelet.service"]
    node.apply("remove")
    assert not node.exists(fake.FLAGS)


def test_kubespray(bare):
    env, main = "/etc/kubernetes/kubelet.env", "/etc/kubernetes/kubelet-config.yaml"
    command = "/usr/local/bin/kubelet $KUBE_LOG_LEVEL $KUBELET_ARGS $KUBELET_CLOUDPROVIDER"
    bare.add_unit("kubelet.service", command, files=[env])
    bare.put(
        env, f'KUBE_LOG_LEVEL="--v=2"\n\nKUBELET_ARGS="--config={main} \\\n--max-pods=9 \\\n "\n'
    )
    bare.put(main, f"{HEADER}kubeReservedCgroup: /kube.slice\n")
    bare.start("kubelet.service")
    kubelet = bare.look()[0].kubelet
    assert (kubelet.distribution, kubelet.flag_home) == ("kubespray", FlagHome(env, "KUBELET_ARGS"))
    assert_can_be_tuned_and_restored(bare)


def test_eks(bare):
    env, main = "/etc/eks/kubelet/environment", "/etc/kubernetes/kubelet/config.json"
    bare.add_unit("kubelet.service", "/usr/bin/kubelet $NODEADM_KUBELET_ARGS", files=[env])
    bare.put(env, f'NODEADM_KUBELET_ARGS="--config={main}"')
    config = dict(line.split(": ") for line in HEADER.splitlines())
    bare.put(main, json.dumps({**config, "systemReservedCgroup": "/system"}))
    bare.add_cgroup("runtime.slice")
    bare.start("kubelet.service")
    snapshot = bare.look()[0]
    assert (snapshot.kubelet.distribution, snapshot.kubelet.config_dir) == (
        "EKS",
        layout.EKS_CONFIG_DIR,
    )
    assert "runtime.slice" in snapshot.system.slices
    assert_can_be_tuned_and_restored(bare)


@pytest.mark.parametrize(("family", "unit"), [("k3s", "k3s-agent"), ("rke2", "rke2-server")])
def test_k3s_and_rke2(bare, family, unit):
    home, config = f"/var/lib/rancher/{family}/agent", f"/etc/rancher/{family}/config.yaml"
    bare.version = f"{family} version v1.33.2+{family}1 (abc)\ngo version go1.24.4"
    bare.add_unit(f"{unit}.service", f"/usr/local/bin/{family} agent")
    bare.put(f"{home}/kubelet.kubeconfig", "")
    bare.put(
        f"{home}/etc/kubelet.conf.d/00-defaults.conf",
        f"{HEADER}evictionHard: {{nodefs.available: 5%}}",
    )
    bare.put(config, "token: SECRET\nkubelet-arg: [root-dir=/data/kubelet]")
    bare.put(f"{config}.d/a.yaml", "kubelet-arg+: ['--kube-reserved=cpu=1']")
    bare.start(f"{unit}.service")
    kubelet = bare.look()[0].kubelet
    assert (kubelet.distribution, kubelet.unit, kubelet.version) == (
        family,
        f"{unit}.service",
        "1.33.2",
    )
    assert (kubelet.config_dir, kubelet.reads_config_dir) == (f"{home}/etc/kubelet.conf.d", True)
    assert (kubelet.root_dir, kubelet.flags) == ("/data/kubelet", {"kubeReserved": {"cpu": "1"}})
    assert kubelet.running["evictionHard"] == {"nodefs.available": "5%"}
    assert "SECRET" not in codec.to_json(kubelet)


@pytest.mark.parametrize("home", ["default", "sysconfig"])
def test_no_kubelet(bare, home):
    bare.put(f"/etc/{home}/other", "")
    kubelet = bare.look()[0].kubelet
    assert (kubelet.installed, kubelet.flag_home.file) == (False, f"/etc/{home}/kubelet")


@pytest.mark.parametrize(
    "text",
    [
        f"---\n{HEADER}cpuManagerPolicy: static\n---\n",
        '{\n\t"apiVersion": "kubelet.config.k8s.io/v1beta1",\n\t"kind": "KubeletConfiguration",\n'
        '\t"cpuManagerPolicy": "static"\n}',
    ],
)
def test_other_spellings_of_the_main_file(node, text):
    node.put(fake.MAIN, text)
    kubelet = node.look()[0].kubelet
    assert (kubelet.faults, kubelet.main) == ((), {"cpuManagerPolicy": "static"})


def test_snapshots_are_stable_and_hold_no_secret(node):
    node.put(fake.FLAGS, "TOKEN=SECRET\nKUBELET_EXTRA_ARGS=--node-labels=a=SECRET\n")
    node.put(fake.MAIN, f"{HEADER}staticPodURLHeader: {{Authorization: [SECRET]}}")
    node.apply(fake.FULL)
    node.put(f"{layout.CONFIG_DIR}/20-broken.conf", "a: [SECRET")
    first = codec.to_json(node.look()[0])
    node.add_cgroup("kubepods.slice/kubepods-pod7.slice")
    node.add_process(7, "a) (b", cpus="0")
    node.put(
        "/proc/self/mountinfo",
        node.value("/proc/self/mountinfo")
        + "\n2 1 0:9 / /var/lib/kubelet/pods/7/v rw - tmpfs tmpfs rw",
    )
    assert codec.to_json(node.look()[0]) == first
    assert "SECRET" not in first
    assert "20-broken.conf: it is not valid YAML" in first


def test_other_writers_are_found(node):
    node.add_process(7, "koordlet")
    node.add_process(8, "tuned")
    node.put("/etc/tuned/active_profile", "latency\n")
    for name in ("05-early.conf", "50-late.conf"):
        node.put(f"{layout.UNIT_DIR}/system.slice.d/{name}", "[Slice]\nAllowedCPUs=0\n")
    system = node.look()[0].system
    assert system.writers == ("koordlet", "TuneD, with the profile latency")
    assert [each.file.rpartition("/")[2] for each in system.overrides] == ["50-late.conf"]


@pytest.mark.parametrize("kind", [Kind.FILE, Kind.LINK, Kind.PROGRAM])
@pytest.mark.parametrize("path", [fake.MAIN, "/etc/../var/10-nodetune.conf"])
def test_drivers_touch_only_our_own_files(node, kind, path):
    with pytest.raises(HostError, match="not one of nodetune's files"):
        drivers_for(node, "kubelet.service")[kind].write(Target(kind, path), None)


def test_a_linked_flags_file_keeps_its_link_and_mode(node):
    node.path(fake.FLAGS).rename(node.path("/etc/real"))
    node.path(fake.FLAGS).symlink_to("../real")
    node.path("/etc/real").chmod(0o640)
    node.apply(MINIMAL)
    assert (node.link(fake.FLAGS), node.path("/etc/real").stat().st_mode & 0o777) == (
        "../real",
        0o640,
    )
    assert "--config-dir" in node.read("/etc/real")
