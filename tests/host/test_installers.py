"""Kubelets that another program starts: k3s's configuration, and those that are refused."""

import os
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import fake_node as fake
from tests.support.fake_node import MINIMAL
from tuning.agent import local
from tuning.engine import planner
from tuning.features.kubelet.checks import checks
from tuning.model import layout
from tuning.model.errors import InputError
from tuning.model.intent import Intent, KubeletIntent
from tuning.model.kernel import HugePages, KernelIntent
from tuning.model.setting import Impact
from tuning.model.wire import Result

USUAL = "/etc/rancher/k3s/config.yaml"
POLICY, CPUS = "cpu-manager-policy=static", "reserved-cpus=0-1"
BOTH = f"kubelet-arg: [{POLICY}, {CPUS}]"


def k3s(node, words="server", files=(), environment="", unit="k3s.service"):
    node.add_unit(unit, f"/usr/local/bin/k3s {words}", environment)
    for path, text in dict(files).items():
        node.put(path, text)
    return node.look()[0].kubelet


@pytest.mark.parametrize(
    ("words", "files", "environment"),
    [
        (f"server --kubelet-arg --{POLICY} --debug -kubelet-arg={CPUS}", {}, ""),
        (f"server --kubelet-arg {CPUS}", {USUAL: f"kubelet-arg: {POLICY}"}, ""),
        (f"agent --kubelet-arg {CPUS}", {USUAL: f"kubelet-arg: [{POLICY}, reserved-cpus=3]"}, ""),
        ("server -c /a.yaml", {"/a.yaml": BOTH, USUAL: "kubelet-arg: [reserved-cpus=3]"}, ""),
        ("server --config=/a.yaml", {"/a.yaml.d/b.yaml": BOTH}, ""),
        ("server --config /b.yaml", {"/a.yaml": BOTH}, "K3S_CONFIG_FILE=/a.yaml"),
        ("server --kube-apiserver-arg --config=/b", {USUAL: BOTH}, ""),
        ("server", {USUAL: "kubelet-arg: [healthz-port=1]", f"{USUAL}.d/a.YML": BOTH}, ""),
        ("server", {USUAL: BOTH, f"{USUAL}.d/a.yaml.bak": "kubelet-arg: []"}, ""),
        ("server", {USUAL: BOTH, f"{USUAL}.d/a.yml": "kubelet-arg+:\n1: 2"}, ""),
        (f"server --kubelet-arg reserved-cpus-=3 --kubelet-arg {CPUS}", {USUAL: BOTH}, ""),
        ("server", {USUAL: f"kubelet-arg: [{POLICY}, reserved-cpus+=0-1, reserved-cpus-=3]"}, ""),
        ("server", {USUAL: f"token:\tabc\t# ours\n{BOTH}"}, ""),
    ],
)
def test_k3s_is_read_as_it_reads_itself(bare, words, files, environment):
    kubelet = k3s(bare, words, files, environment)
    assert kubelet.flags == {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0-1"}
    assert kubelet.faults == ()


@pytest.mark.parametrize(
    ("words", "files", "environment"),
    [
        ("server -d /data", {USUAL: "data-dir: /other"}, ""),
        ("server", {USUAL: "data-dir: /data"}, "K3S_DATA_DIR=/other"),
        ("server", {}, "K3S_DATA_DIR=/data"),
    ],
)
def test_the_drop_in_follows_the_data_folder(bare, words, files, environment):
    kubelet = k3s(bare, words, files, environment, "k3s-node.service")
    assert (kubelet.distribution, kubelet.config_dir) == ("k3s", "/data/agent/etc/kubelet.conf.d")


@pytest.mark.parametrize("text", ["token: [SECRET", "- a list"])
def test_a_file_that_k3s_cannot_read_stops_the_plan(bare, text):
    k3s(bare, files={USUAL: text})
    [conflict] = planner.plan(MINIMAL, bare.look()[0], fake.DIGEST).conflicts
    assert conflict.cause.endswith(f"{USUAL}: it is not a YAML mapping")


CONFIG_DIR = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d"
UNIT = "/etc/systemd/system/k3s.service"
STARTED = f"--config-dir={CONFIG_DIR} --node-labels= --reserved-cpus=3"


def start_k3s(node, monkeypatch, edited, log="", family="k3s"):
    """It has run for a minute, and of all files only `edited` is younger."""
    node.add_unit(
        f"{family}-agent.service" if family == "rke2" else "k3s.service", f"/bin/{family}"
    )
    next(e for name, e in node.units.items() if family in name).update(
        ActiveState="active", MainPID=400
    )
    node.put(f"/var/lib/rancher/{family}/agent/kubelet.kubeconfig", "")
    node.put("/proc/400/stat", f"400 (k3s (a) b) S {'0 ' * 18}{40 * os.sysconf('SC_CLK_TCK')} 0")
    node.put("/proc/uptime", "100.00 7.00")
    real = Path.stat

    def stat(path, **options):
        age = 50 if str(path) == str(node.path(edited)) else 70
        return os.stat_result((*real(path, **options)[:9], time.time() - age))

    monkeypatch.setattr(Path, "stat", stat)
    run = node.run
    monkeypatch.setattr(node, "run", lambda *e, **k: log if "_PID=400" in e else run(*e, **k))


def cpus_check(node):
    snapshot, live = node.look()
    desired = planner.plan(MINIMAL, snapshot, fake.DIGEST).desired
    return next(e for e in checks(desired, snapshot, live, {}) if "reservedSystemCPUs" in e.target)


@pytest.mark.parametrize(
    ("edited", "status"),
    [
        (USUAL, "unknown"),
        (f"{USUAL}.d", "unknown"),
        (f"{USUAL}.d/a.yml", "unknown"),
        (UNIT, "unknown"),
        (f"{UNIT}.d/override.conf", "unknown"),
        (layout.drop_in("k3s.service"), "ok"),
        ("/etc/rancher/k3s", "ok"),
    ],
)
def test_an_edit_since_k3s_started_is_not_taken_for_running(bare, monkeypatch, edited, status):
    for path in (
        f"{USUAL}.d/a.yml",
        UNIT,
        f"{UNIT}.d/override.conf",
        layout.drop_in("k3s.service"),
    ):
        bare.put(path, "")
    bare.put(USUAL, "kubelet-arg: [reserved-cpus=0]")
    start_k3s(bare, monkeypatch, edited)
    check = cpus_check(bare)
    assert (check.status.value, f"{edited} changed" in check.advice) == (status, status != "ok")


@pytest.mark.parametrize("edited", [USUAL, "/etc/rancher/k3s"])
def test_its_journal_then_says_what_runs(bare, monkeypatch, edited):
    bare.put(USUAL, "kubelet-arg: [reserved-cpus=0]")
    start_k3s(bare, monkeypatch, edited, f'level=info msg="Running kubelet {STARTED}"\n')
    check = cpus_check(bare)
    assert (check.status.value, check.found, bare.look()[0].kubelet.edited) == ("drift", "3", ())


def test_rke2s_kubelet_shows_its_own_flags(bare, monkeypatch):
    bare.put("/etc/rancher/rke2/config.yaml", "kubelet-arg: [reserved-cpus=0]")
    start_k3s(bare, monkeypatch, "/etc/rancher/rke2/config.yaml", family="rke2")
    run_kubelet(bare, None, None)
    bare.put("/proc/500/cgroup", "0::/system.slice/rke2-agent.service")
    kubelet = bare.look()[0].kubelet
    assert [e["reservedSystemCPUs"] for e in (kubelet.flags, kubelet.running)] == ["0", "3"]


@pytest.mark.parametrize(
    "name", ["00-k3s-defaults.conf", "10-cli-config.conf", "20-cli-config-dir/a.conf"]
)
@pytest.mark.parametrize("is_first_start", [False, True])
def test_k3s_writes_its_own_drop_ins_after_our_copy(bare, monkeypatch, name, is_first_start):
    bare.put(f"{layout.STARTED_DROP_INS}/{layout.KUBELET_DROP_IN}", fake.HEADER)
    if not is_first_start:
        bare.put(f"{layout.STARTED_DROP_INS}/{name}", f"{fake.HEADER}cpuManagerPolicy: none")
    bare.put(f"{CONFIG_DIR}/{name}", f"{fake.HEADER}cpuManagerPolicy: static")
    bare.put(f"{CONFIG_DIR}/50-unread.conf", f"{fake.HEADER}reservedSystemCPUs: '3'")
    start_k3s(bare, monkeypatch, "/nothing")
    running = bare.look()[0].kubelet.running
    assert (running["cpuManagerPolicy"], running["reservedSystemCPUs"]) == ("static", "")


@pytest.mark.parametrize(
    ("argument", "source", "copy"),
    [
        ("config=/etc/k.yaml", "/etc/k.yaml", "10-cli-config.conf"),
        ("config-dir=/etc/k/", "/etc/k/a/b.conf", "20-cli-config-dir/a/b.conf"),
    ],
)
def test_k3ss_next_start_copies_the_source_anew(bare, monkeypatch, argument, source, copy):
    bare.put(USUAL, f"kubelet-arg: [{argument}]")
    bare.put(f"{CONFIG_DIR}/{copy}", fake.HEADER)
    bare.put(source, f"{fake.HEADER}cpuManagerPolicy: static")
    start_k3s(bare, monkeypatch, source)
    kubelet = bare.look()[0].kubelet
    assert kubelet.drop_ins == {copy: {"cpuManagerPolicy": "static"}}
    assert kubelet.running["cpuManagerPolicy"] == "none"
    bare.put(source, "a: [")
    [conflict] = planner.plan(MINIMAL, bare.look()[0], fake.DIGEST).conflicts
    assert f"would not start: {source}" in conflict.cause


def run_kubelet(node, unit, command, process="kubelet"):
    node.add_process(500, process, [process, "--reserved-cpus=3"])
    if unit:
        node.add_unit(unit, command)
        node.put("/proc/500/cgroup", f"0::/system.slice/{unit}")
        node.units[unit].update(ActiveState="active", MainPID=500)


OTHERS = [
    ("k0sworker.service", "/usr/bin/k0s worker", "kubelet", "--kubelet-extra-args"),
    ("k0scontroller.service", "/usr/bin/k0s controller --config=/a", "kubelet", "worker profile"),
    ("snap.k8s.kubelet.service", "/usr/bin/snap run k8s.kubelet", "kubelet", "/var/snap/k8s/"),
    ("snap.microk8s.daemon-kubelite.service", "/usr/bin/snap run", "kubelite", "snap/microk8s/"),
    ("ours.service", "/opt/start --config=/a", "kubelet", "another program"),
    ("k3s.service", "/bin/k3s agent -c https://example.com/a", "k3s-agent", "another program"),
    (None, None, "kubelet", "another program"),
    ("k3s-edge.service", "/bin/k3s agent", "k3s-agent", "another program"),
]


@pytest.mark.parametrize(("unit", "command", "process", "advice"), OTHERS)
def test_a_kubelet_that_cannot_be_configured_is_refused_by_name(
    bare, unit, command, process, advice
):
    run_kubelet(bare, unit, command, process)
    snapshot = bare.look()[0]
    for intent in (MINIMAL, Intent(kernel=KernelIntent(huge_pages=(HugePages(2 << 20, 4),)))):
        with pytest.raises(InputError, match="nodetune cannot configure it") as refused:
            planner.plan(intent, snapshot, fake.DIGEST)
        assert advice in str(refused.value) and "ExecStart" not in str(refused.value)
    assert planner.plan(Intent(), snapshot, fake.DIGEST).conflicts == ()


def test_running_pods_show_that_there_is_a_kubelet(bare):
    assert not bare.look()[0].kubelet.installed
    bare.add_cgroup(fake.CONTAINER)
    with pytest.raises(InputError, match="another program runs kubelet"):
        bare.order(MINIMAL)


def test_its_flags_are_those_of_its_own_process(bare):
    run_kubelet(bare, *OTHERS[0][:3])
    assert bare.look()[0].kubelet.flags == {"reservedSystemCPUs": "3"}


def test_removal_leaves_such_a_kubelet_running(bare):
    assert bare.apply(MINIMAL).result is Result.CHANGED
    run_kubelet(bare, *OTHERS[0][:3])
    bare.put(fake.CPU_STATE, '{"policyName": "static", "defaultCpuSet": "0-7", "checksum": 0}')
    assert bare.apply("remove").result is Result.CHANGED
    assert (bare.units[OTHERS[0][0]]["MainPID"], bare.exists(fake.CPU_STATE)) == (500, True)


def test_what_would_stop_the_control_plane(node):
    assert node.look()[1].control_plane is None
    node.put("/etc/kubernetes/manifests/etcd.yaml", "")
    assert node.look()[1].control_plane is Impact.REBOOT
    node.delete("/etc/kubernetes/manifests/etcd.yaml")
    node.add_process(9, "kube-apiserver")
    assert node.look()[1].control_plane is Impact.REBOOT


def test_a_shell_may_start_k3s(bare):
    bare.add_unit("k3s.service", f"/bin/sh -c exec /usr/local/bin/k3s server --kubelet-arg={CPUS}")
    snapshot, live = bare.look()
    assert (snapshot.kubelet.flags, snapshot.kubelet.faults) == ({"reservedSystemCPUs": "0-1"}, ())
    assert live.control_plane is Impact.KUBELET_RESTART


def test_a_wrapper_that_passes_kubelets_variables_on_is_tuned_and_restored(node):
    unit, wrapper = node.units["kubelet.service"], "/opt/kubelet.sh"
    unit["ExecStart"] = unit["ExecStart"].replace(
        "/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS", wrapper
    )
    node.start("kubelet.service")
    before = node.state()
    static = replace(MINIMAL, kubelet=KubeletIntent("static"))
    assert node.apply(static, allow_drain=True).result is Result.CHANGED
    assert node.look()[0].kubelet.running["cpuManagerPolicy"] == "static"
    assert (node.apply("remove", allow_drain=True).result, node.state()) == (Result.CHANGED, before)


def test_a_unit_of_another_name_is_still_known_at_boot(node):
    node.units["ours.service"] = unit = node.units.pop("kubelet.service")
    node.put(f"/proc/{unit['MainPID']}/cgroup", "0::/system.slice/ours.service")
    assert node.apply(MINIMAL).result is Result.CHANGED
    node.reboot()
    local.boot(node, fake.PROGRAM)
    node.start("ours.service")
    node.put(f"/proc/{unit['MainPID']}/cgroup", "0::/system.slice/ours.service")
    assert node.look()[0].kubelet.running["reservedSystemCPUs"] == "0"


@pytest.mark.parametrize(
    ("process", "cgroup", "distribution"),
    [
        (["kubelet"], "0::/system.slice/docker-a.scope", "another program"),
        (["k3s-agent"], "0::/system.slice/k3s-edge.service", "another program"),
        (["kubelet"], "0::/system.slice/kubelet.service", "kubeadm"),  # it restarts until a join
        (["kubelet"], "", "kubeadm"),
        (["kubelet", "--version"], "0::/user.slice/session-1.scope", "kubeadm"),
    ],
)
def test_an_idle_unit_hides_no_kubelet_that_runs_elsewhere(bare, process, cgroup, distribution):
    bare.add_unit("kubelet.service", f"/usr/bin/kubelet --config={fake.MAIN}")
    bare.add_process(500, process[0], process)
    bare.put("/proc/500/cgroup", cgroup)
    assert bare.look()[0].kubelet.distribution == distribution


def test_the_advice_to_add_the_flag_makes_its_folder_first(bare):
    bare.add_unit("kubelet.service", "/usr/bin/kubelet --kubeconfig=/a")
    with pytest.raises(InputError, match=f"(?s)mkdir -p {layout.CONFIG_DIR}.*ExecStart"):
        bare.order(MINIMAL)


def test_kubelet_is_asked_for_its_version_again_once_it_is_replaced(node):
    node.put("/usr/bin/kubelet", "old")
    node.look()
    node.version = "Kubernetes v1.35.0"
    assert node.look()[0].kubelet.version == "1.34.1"
    node.put("/usr/bin/kubelet", "newer")
    assert node.look()[0].kubelet.version == "1.35.0"
