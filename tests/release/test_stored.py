"""Today's code takes over what the release left: on the controller, and on nodes."""

import json
import shutil

import pytest

from tests.release import nodes
from tests.release.frozen import AGENT_SETTINGS, DATA, PROGRAM
from tests.release.nodes import DB, JOB, TARGET
from tuning.model.idset import format_list
from tuning.profile.documents import load_snapshot
from tuning.profile.loader import load_profile

GATEWAY = "kubepods.slice/kubepods-podgateway.slice"
KUBELET, AGENT = "kubelet.service", "nodetune-agent.service"
DROP_IN = "/etc/kubernetes/kubelet.conf.d/90-nodetune.conf"
RESOURCES = "/run/systemd/system/kubelet.service.d/20-nodetune-resources.conf"
THP = "/sys/kernel/mm/transparent_hugepage/enabled"
STATE = "/var/lib/nodetune"
SETS = {"reserved": "0-1", "isolated": "5-7", "shared": "2", "reclaimed": "3", "ingress": "4"}
PLACES = {DB: "6", GATEWAY: "4", JOB: "2-3"}


@pytest.fixture
def run(nodetune):
    def run(command, exits=0):
        done = nodetune(f"{command} {TARGET}")
        (host,) = done.document["hosts"]
        assert done.code == exits, (host["error"], faults(host))
        return host

    return run


def targets(host):
    return [each["target"] for each in host["changes"]]


def faults(host):
    return {e["target"]: e["status"] for e in host.get("checks", ()) if e["status"] != "ok"}


def places(node):
    return {cgroup: node.cpus(cgroup) for cgroup in PLACES}


def pids(node):
    return {unit: node.units[unit]["MainPID"] for unit in (KUBELET, AGENT)}


def assert_has_the_earlier_profile(node):
    assert '{"memory": "768Mi"}' in node.value(DROP_IN)  # with the Node's own 256Mi
    assert "[never]" in node.value(THP)
    assert (node.cpus(DB), node.cpus(GATEWAY)) == ("6", "2-3")


# On the controller


def test_the_profile(project):
    intent = load_profile(project / "profiles/everything.yaml").intent
    assert (intent.reserved.memory_bytes, intent.reserved.confine) == (1 << 30, True)
    assert {name: each.cpus.text for name, each in intent.pools.items()} == {
        "shared": "rest",
        "ingress": "1",
        "reclaimed": "10%",
    }
    assert intent.blkio[0].limits == {"reclaimed": {"writeBps": 100 << 20, "readIops": 2000}}
    assert (intent.qos.rules[0].pool, intent.qos.topology_policy) == ("ingress", "restricted")
    assert intent.colocation.batch.memory.threshold == 62.5
    assert (intent.kubelet.health_timeout, intent.agent_period) == (90, 10)
    assert intent.kernel.sysctls["vm.stat_interval"] == "20"


def test_the_inventory(nodetune, project):
    done = nodetune("plan --offline")
    reserved = [cpus["reserved"] for cpus in done.each("cpus")]
    assert done.code == 0
    assert dict(zip(done.each("name"), reserved)) == {
        "worker-01.example.com": "0,16",
        "worker-02.example.com": "0-1,32-33",
        "trading-1.example.com": "0-1",
        "db-1.example.com": "0,16,32,48",
        "edge-1": "0-1",
    }


def test_the_snapshot_and_the_ledger_in_it(project):
    snapshot = load_snapshot(project / "inventory/snapshots/tuned.json")
    ledger = snapshot.ledger
    assert (format_list(snapshot.topology.online), snapshot.kubelet.version) == ("0-7", "1.34.1")
    assert ledger.current.intent == load_profile(project / "profiles/everything.yaml").intent
    assert ledger.previous.intent == load_profile(project / "profiles/earlier.yaml").intent
    assert {
        name: format_list(each) for name, each in ledger.current.allocation.cpus.items()
    } == SETS
    assert ledger.originals["transparent_hugepage enabled"] == "always"
    assert (snapshot.reservation.cpu_millis, snapshot.reservation.memory_bytes) == (1000, 256 << 20)


def test_the_saved_plan_applies_with_the_program_that_it_was_made_for(run, thaw, project):
    node = thaw("tuned", "earlier")
    shutil.copy(DATA / "plan.json", project)
    with nodes.stand_in_program():
        assert run("apply -y --plan plan.json")["result"] == "changed"
    assert_has_the_earlier_profile(node)


def test_with_another_program_the_saved_plan_is_refused_for_that_alone(run, thaw, project):
    node = thaw("tuned", "earlier")
    shutil.copy(DATA / "plan.json", project)
    assert "nodetune's version changed" in run("apply -y --plan plan.json", exits=1)["error"]
    assert node.steps == []


def test_the_recorded_run_is_undone(nodetune, run, thaw, project):
    node = thaw("tuned")
    (record,) = shutil.copytree(DATA / "runs", project / "runs").iterdir()
    unknown = nodetune(f"rollback -y --run 20000101-000000-0000 {TARGET}")
    assert f"The latest runs are {record.stem}." in unknown.err
    assert run(f"rollback -y --run {record.stem}")["result"] == "changed"
    assert_has_the_earlier_profile(node)


def test_the_stopped_run_is_resumed_and_its_host_checked(nodetune, thaw, project):
    thaw("untuned", "minimal")
    folder = shutil.copytree(DATA / "stopped-runs", project / "runs")
    record, mark = sorted(each.name for each in folder.iterdir())
    assert mark.startswith("unchecked-")
    done, id_ = nodetune(f"apply -y {TARGET}"), record.removesuffix(".open.jsonl")
    assert (done.code, done.document["run"]) == (0, id_)
    assert [each.name for each in folder.iterdir()] == [f"{id_}.jsonl"]


# On nodes


def test_only_the_program_and_a_drop_in_that_it_writes_are_out_of_date(run, thaw):
    node = thaw("tuned")
    planned = run("plan")
    assert (planned["cpus"], targets(planned)) == (SETS, [PROGRAM, RESOURCES])
    assert faults(run("verify", exits=1)) == {PROGRAM: "drift", RESOURCES: "drift"}
    assert node.steps == []


def test_the_takeover_restarts_the_agent_and_moves_nothing(run, thaw):
    node = thaw("tuned")
    before = pids(node)
    assert targets(run("apply -y")) == [PROGRAM, RESOURCES]
    assert [unit for unit, pid in pids(node).items() if pid != before[unit]] == [AGENT]
    assert node.cpus(DB) == "6"
    assert [each for each in node.steps if "poddb" in each] == []
    assert node.agent()() == []
    assert (places(node), node.file(DB, "cpuset.cpus.partition")) == (PLACES, "isolated")
    assert faults(run("verify")) == {}


def test_the_agent_holds_the_node_by_the_old_files(thaw):
    node = thaw("tuned")
    node.write_kernel(f"/sys/fs/cgroup/{DB}/cpu.max", "5000 100000")
    node.write_kernel("/sys/fs/cgroup/system.slice/cpuset.cpus", "0-7")
    assert node.agent()() == []
    assert (node.file(DB, "cpu.max"), node.cpus("system.slice")) == ("max", "0-1")
    assert (places(node), node.file(JOB, "io.max")) == (PLACES, "254:0 riops=2000 wbps=104857600")


@pytest.mark.parametrize("is_taken_over", [False, True])
def test_a_rollback_leads_to_the_apply_before(run, thaw, is_taken_over):
    node = thaw("tuned")
    if is_taken_over:
        run("apply -y")
    assert run("rollback -y --all")["result"] == "changed"
    assert_has_the_earlier_profile(node)
    assert (node.agent()(), node.file(JOB, "cpu.weight")) == ([], "1")


@pytest.mark.parametrize("is_taken_over", [False, True])
def test_a_removal_restores_every_first_value(run, thaw, is_taken_over):
    untuned, node = thaw("untuned"), thaw("tuned")
    if is_taken_over:
        run("apply -y")
    removed = run("remove -y --all --allow drain", exits=3)
    assert [e["target"] for e in removed["changes"] if e["impact"] == "reboot"] == ["/proc/cmdline"]
    assert node.state() == untuned.state()
    assert (node.file(DB, "cpu.max"), node.rules.valid) == ("100000 100000", {})
    limits = [node.file(JOB, name).split()[0] for name in ("cpu.weight", "cpu.max", "memory.max")]
    assert limits == ["1", "max", "max"]
    assert node.glob("/run/nodetune*") == ("/run/nodetune.lock",)


def test_the_checkpoint_and_the_reservation_last_over_a_reboot(thaw):
    """A fresh placement would give the pod CPU 5."""
    node = thaw("tuned")
    node.manifests, node.node_object = None, {"metadata": {}}
    node.power_cycle()
    for cgroup in (DB, GATEWAY):
        node.add_cgroup(cgroup)
    assert (node.cpus(DB), node.cpus(GATEWAY), node.cpus("system.slice")) == ("6", "4", "0-1")


def test_the_last_good_reservation_stands_in_for_a_bad_one(thaw):
    """On a node whose ledger has none, or that could stand in for the file."""
    node, path = thaw("paused"), f"{STATE}/reservation.json"
    node.put(path, nodes.entries_of("tuned")[path])
    node.node_object["metadata"]["annotations"]["node.koordinator.sh/reservation"] = "{oops"
    kept = node.look()[0].reservation
    assert (kept.cpu_millis, kept.memory_bytes, format_list(kept.cpus)) == (1000, 256 << 20, "1")


def test_the_agents_settings_tune_a_node_that_has_no_ledger(run, thaw):
    node, image = thaw("untuned"), nodes.entries_of("tuned")
    for path in (AGENT_SETTINGS, PROGRAM):
        node.put(path, image[path])
    node.power_cycle()
    assert (node.cpus("system.slice"), "[madvise]" in node.value(THP)) == ("0", True)
    assert targets(run("plan")) == ["boot loader arguments", PROGRAM, "/proc/cmdline"]


@pytest.mark.parametrize("who", ["apply", "boot"])
def test_the_open_journal_is_undone(run, thaw, who):
    """It is of a change to earlier.yaml, killed while kubelet was stopped."""
    tuned, node = thaw("tuned"), thaw("interrupted")
    assert json.loads(node.value(f"{STATE}/journal.json"))["kubelet_stopped"]
    assert_has_the_earlier_profile(node)
    if who == "apply":
        assert "was interrupted, and has been undone" in run("apply -y", exits=1)["error"]
        assert (node.cpus(DB), node.cpus(GATEWAY)) == ("6", "4")
    else:
        node.power_cycle()
    assert not node.exists(f"{STATE}/journal.json")
    assert node.units[KUBELET]["ActiveState"] == "active"
    assert [node.value(each) for each in (DROP_IN, THP)] == [tuned.value(DROP_IN), tuned.value(THP)]
    assert run("apply -y")["result"] == "changed"


def test_a_paused_static_node_tells_of_its_incident_and_is_taken_over(run, thaw):
    node = thaw("paused", "static-bfq")
    kubelet = pids(node)[KUBELET]
    assert "by a reboot or a power cut, and has been undone" in " ".join(run("plan")["warnings"])
    assert run("apply -y", exits=3)["result"] == "skipped"
    run("resume")
    assert (targets(run("apply -y")), pids(node)[KUBELET]) == ([PROGRAM], kubelet)
    assert node.next_arguments().endswith(" rcu_nocbs=1-3,5-7")
    run("remove -y --all", exits=3)
    assert "rcu_nocbs" not in node.next_arguments()
    assert node.value("/sys/block/vda/queue/scheduler") == "[none] bfq"
    assert not node.exists(STATE)
