"""A partitioned node: applied, held, verified and taken back."""

import sys

import pytest

from tests.lab.harness import (
    ALL_CPUS,
    BEST_EFFORT,
    BURSTABLE,
    GUARANTEED,
    KUBECONFIG,
    PROFILE,
    becomes,
    cpu_ids,
    eventually,
    faults,
    impacts,
    run,
)

pytestmark = pytest.mark.lab

RESERVED, SHARED, RECLAIMED, ISOLATED = "0-1", "2-3", "4-5", "6-11"
OLD_PODS = {"guaranteed": SHARED, "burstable": SHARED, "besteffort": RECLAIMED}
DROP_IN = "/etc/kubernetes/kubelet.conf.d/90-nodetune.conf"


@pytest.fixture(scope="module")
def before(lab):
    lab.start_pods(guaranteed=GUARANTEED, burstable=BURSTABLE, besteffort=BEST_EFFORT)
    return lab.state()


def assert_partitioned(lab):
    assert (lab.cpus_of("sshd"), lab.cpus_of("kubelet")) == (RESERVED, RESERVED)
    assert lab.pod_cpus() == OLD_PODS
    affinities = lab.user_task_cpus()
    assert len(affinities) >= 3
    assert not any(cpu_ids(each) & cpu_ids(ISOLATED) for each in affinities)
    becomes(lambda: lab.allocatable("cpu"), "10")
    root, data = lab.ssh("cat /sys/block/vda/dev /sys/block/vdb/dev").split()
    for cgroup, on_root, on_data in (
        ("system.slice", 400, 500),
        ("kubepods.slice", 200, 300),
        ("kubepods.slice/kubepods-besteffort.slice", 20, 10),
    ):
        assert (
            f"{root} {on_root}"
            in lab.ssh(f"cat /sys/fs/cgroup/{cgroup}/io.bfq.weight").splitlines()
        )
        assert f"{data} {on_data}" in lab.ssh(f"cat /sys/fs/cgroup/{cgroup}/io.weight").splitlines()
    assert "[bfq]" in lab.ssh("cat /sys/block/vda/queue/scheduler")
    assert f"{data} enable=1" in lab.ssh("cat /sys/fs/cgroup/io.cost.qos")


def assert_born_in_place(lab):
    lab.start_pods(newg=GUARANTEED, newb=BURSTABLE, newe=BEST_EFFORT)
    assert [lab.first_instruction(pod) for pod in ("newg", "newb", "newe")] == [
        SHARED,
        SHARED,
        RECLAIMED,
    ]
    lab.delete_pods("newg", "newb", "newe")


def test_a_user_without_sudo_is_told_so(lab):
    assert "no sudo" in lab.nodetune("apply", PROFILE, exits=1, user="guest")["error"]


def test_apply_moves_running_pods_without_restarting_them(lab, before):
    assert before["tasks"] == {ALL_CPUS}
    pids = lab.pod_pids()
    host = lab.nodetune("apply", PROFILE)
    assert (host["result"], faults(host)) == ("changed", {})
    assert_partitioned(lab)
    assert lab.pod_pids() == pids


def test_new_pods_are_born_on_their_pool(lab):
    assert_born_in_place(lab)


def test_the_api_server_takes_the_agents_watches(lab):
    journal = lab.ssh("journalctl -u nodetune-agent")
    assert "watching this node's pods" in journal and "the API server answered" not in journal


def test_a_second_apply_costs_one_ssh_command(lab):
    commands, kubelet = lab.ssh_commands_run(), lab.kubelet_pid()
    host = lab.nodetune("apply", PROFILE)
    assert (host["result"], host["changes"]) == ("unchanged", [])
    assert (lab.ssh_commands_run(), lab.kubelet_pid()) == (commands + 1, kubelet)


def test_it_holds_through_a_reload_and_a_kubelet_restart_with_no_agent(lab):
    lab.ssh("systemctl stop nodetune-agent; systemctl daemon-reload")
    assert_partitioned(lab)
    lab.restart_kubelet()
    assert_partitioned(lab)
    lab.ssh("systemctl start nodetune-agent")
    lab.assert_verified(PROFILE, "--kubeconfig", KUBECONFIG)


def test_an_idle_class_takes_no_weight_and_fails_verify(lab):
    home = "/sys/fs/cgroup/kubepods.slice/kubepods-besteffort.slice"
    weight = lab.ssh(f"cat {home}/cpu.weight")
    try:
        written = lab.ssh(f"cd {home}; echo 1 > cpu.idle; echo 5 > cpu.weight || echo refused")
        found = faults(lab.nodetune("verify", PROFILE, exits=1))
    finally:
        lab.ssh(f"cd {home}; echo 0 > cpu.idle; echo {weight} > cpu.weight")
    assert (written, found) == ("refused", {"kubepods-besteffort.slice cpu.idle": "drift"})


def test_verify_catches_tampering_of_every_kind_and_the_agent_repairs_it(lab):
    lab.ssh(
        f"""set -e; systemctl stop nodetune-agent; cd /sys/fs/cgroup
        systemctl set-property --runtime user.slice AllowedCPUs=0-7
        echo 0-3 > system.slice/cpuset.cpus
        echo 6 > $(ls -d kubepods.slice/kubepods-pod*.slice)/cpuset.cpus
        echo 4 > $(ls -d kubepods.slice/*besteffort.slice/*pod*/*.scope | head -1)/cpuset.cpus
        echo "$(cat /sys/block/vdb/dev) 77" > system.slice/io.weight
        echo none > /sys/block/vda/queue/scheduler
        sed -i s/0-1/0-5/ /etc/systemd/system/init.scope.d/10-nodetune.conf {DROP_IN}
        sed -i s/5.0/9.0/ /etc/nodetune/agent.json
        echo KUBELET_EXTRA_ARGS= > /etc/default/kubelet
        rm /etc/systemd/system/multi-user.target.wants/nodetune-boot.service"""
    )
    expected = {
        "user.slice AllowedCPUs": "drift",
        "system.slice AllowedCPUs": "drift",
        "kubepods-.slice AllowedCPUs": "drift",
        "kubepods-besteffort-.slice AllowedCPUs": "drift",
        "system.slice io.weight /dev/vdb": "drift",
        "/dev/vda scheduler": "drift",
        "system.slice io.bfq.weight /dev/vda": "not-enforced",
        "/etc/systemd/system/init.scope.d/10-nodetune.conf": "drift",
        DROP_IN: "drift",
        "/etc/nodetune/agent.json": "drift",
        "/etc/default/kubelet KUBELET_EXTRA_ARGS": "drift",
        "/etc/systemd/system/multi-user.target.wants/nodetune-boot.service": "drift",
        "nodetune-agent.service": "drift",
        "tasks on isolated CPUs": "drift",
    }
    assert expected.items() <= faults(lab.nodetune("verify", PROFILE, exits=1)).items()
    kubelet = lab.kubelet_pid()
    lab.ssh("systemctl start nodetune-agent; echo >> /usr/local/sbin/nodetune-node")
    eventually(lambda: lab.assert_verified(PROFILE))
    assert_partitioned(lab)
    assert lab.kubelet_pid() == kubelet


@pytest.mark.full
def test_a_kubelet_started_with_a_tampered_value_is_reported_not_restarted(lab):
    lab.ssh(
        f"systemctl stop nodetune-agent; sed -i s/0-1/0-3/ {DROP_IN}; echo >> "
        "/usr/local/sbin/nodetune-node"
    )
    lab.restart_kubelet()
    kubelet = lab.kubelet_pid()
    assert "/usr/local/sbin/nodetune-node" in faults(lab.nodetune("verify", PROFILE, exits=1))
    lab.ssh("truncate -s -1 /usr/local/sbin/nodetune-node; systemctl start nodetune-agent")
    eventually(lambda: lab.ssh("journalctl -u nodetune-agent | grep 'kubelet did not start with'"))
    assert faults(lab.nodetune("verify", PROFILE, exits=1)) == {
        "kubelet reservedSystemCPUs": "drift"
    }
    assert lab.kubelet_pid() == kubelet
    assert impacts(lab.nodetune("apply", PROFILE)) == {"kubelet-restart"}
    assert_partitioned(lab)


@pytest.mark.full
def test_a_live_change_and_its_rollback_restart_nothing(lab):
    pids, kubelet = lab.pod_pids(), lab.kubelet_pid()
    wider = PROFILE.replace("isolated: {numaNodes: [1]}\n", "")
    assert impacts(lab.nodetune("apply", wider)) == {"live"}
    assert lab.pod_cpus()["burstable"] != SHARED
    assert lab.nodetune("rollback")["result"] == "changed"
    assert_partitioned(lab)
    assert (lab.pod_pids(), lab.kubelet_pid()) == (pids, kubelet)


def test_it_holds_through_a_reboot(lab):
    lab.reboot()
    becomes(lambda: set(lab.pod_cpus()), set(OLD_PODS), 300)
    assert {pod: lab.first_instruction(pod) for pod in OLD_PODS} == OLD_PODS
    assert_partitioned(lab)
    lab.assert_verified(PROFILE)


@pytest.mark.full
def test_the_console_switch(lab):
    lab.ssh("nodetune-node off")
    assert lab.user_task_cpus() == {ALL_CPUS}
    lab.reboot()
    assert lab.cpus_of("sshd") == ALL_CPUS
    assert faults(lab.nodetune("verify", PROFILE, exits=1))
    becomes(lambda: set(lab.pod_cpus()), set(OLD_PODS), 300)
    lab.ssh("nodetune-node on && nodetune-node status")
    assert_partitioned(lab)


def test_remove_puts_everything_back(lab, before):
    pids = lab.pod_pids()
    assert lab.nodetune("remove")["result"] == "changed"
    assert lab.state() == before
    assert lab.pod_pids() == pids
    becomes(lambda: lab.allocatable("cpu"), "12")


@pytest.mark.full
def test_pyinfra_does_the_same(lab, before):
    project = lab.home / "project"
    run([*lab.command, "init", project], env=lab.environment)
    lab.write_inventory(project, PROFILE)

    def pyinfra(*options):
        command = [sys.executable, "-m", "pyinfra", "inventory/hosts.py", "deploy.py", *options]
        return run(command, env=lab.environment, cwd=project).stderr

    for flags, words in (([], "host work"), (["-v"], "system.slice AllowedCPUs")):
        plan = run([*lab.command, "plan", *flags], env=lab.environment, cwd=project).stdout
        dry = pyinfra("--dry", *flags)
        assert words in plan
        assert all(line in dry for line in plan.splitlines())
    assert lab.state() == before
    pids = lab.pod_pids()
    pyinfra("-y")
    assert_partitioned(lab)
    assert lab.pod_pids() == pids
    assert_born_in_place(lab)
    commands = lab.ssh_commands_run()
    assert "No changes" in pyinfra("-y")
    assert lab.ssh_commands_run() == commands + 1
    lab.ssh("sed -i 's/^KUBELET_EXTRA_ARGS=/&--v=1 /' /etc/default/kubelet")
    lab.nodetune("remove")
    assert lab.ssh("cat /etc/default/kubelet") == "KUBELET_EXTRA_ARGS=--v=1"
    lab.ssh("echo KUBELET_EXTRA_ARGS= > /etc/default/kubelet")
