"""The plan as a reviewer reads it: short, within the page, and with nothing risky folded away."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.text import Text

from tests.cli.test_offline import nodetune  # noqa: F401
from tests.support import fake_node as fake
from tests.support import nodes
from tests.support.fake_node import STATIC, bare, node  # noqa: F401
from tests.support.machines import regular, unpack_capture
from tests.support.pods import DEDICATED
from tuning.cli.documents import plan_entry
from tuning.engine import diff, planner
from tuning.fleet.job import Goal, Job
from tuning.fleet.views.columns import wrapped
from tuning.fleet.views.fleet_plan import fleet_lines
from tuning.fleet.views.plan import plan_lines
from tuning.model import layout
from tuning.model.intent import Amount, Size
from tuning.model.setting import Change, Impact, Kind, Target

TUNED = nodes.tuned(nodes.PARTITIONED)


def job_for(goal, snapshot, live=None, name="n"):
    plan = planner.plan_removal(snapshot) if goal == "remove" else nodes.plan(goal, snapshot)
    changes = diff.changes_to(plan.desired, snapshot, live)
    return Job(name, Goal.APPLY, snapshot=snapshot, live=live, plan=plan, changes=changes)


def text_of(lines):
    return "".join(f"{str(line).rstrip()}\n" for line in lines)


def changes_in(job):
    """From the first change to the end, without empty lines."""
    text = text_of(filter(None, plan_lines(job)))
    return text[re.search(r"^  ([~+-] |No changes)", text, re.M).start() :]


def with_values(snapshot, values):
    return replace(snapshot, values={**snapshot.values, **values})


def widest(text):
    return max(map(cell_len, text.splitlines()))


def squeezed(text):
    return "".join(text.split())


def test_the_example_fleet_is_short_and_keeps_every_warning(nodetune):  # noqa: F811
    out = nodetune("plan --offline").out
    assert len(out.splitlines()) < 100 and widest(out) <= 100
    assert ".slice" not in out and out.count("~ kubelet restarts") == 5
    assert "cpu_manager_state deleted" in out and "memory_manager_state deleted" in out
    for host in nodetune("plan --offline --format json").hosts:
        assert all(squeezed(warning) in squeezed(out) for warning in host["warnings"])
    assert out.endswith("\n5 of 5 hosts would change.\n")
    assert out.partition("Impact: may drain")[0].endswith("""
On each of these 5 hosts
  ~ /etc/default/kubelet  KUBELET_EXTRA_ARGS unset → --config-dir=/etc/kubernetes/kubelet.conf.d
  ! Pods are unknown offline. The impact is drain if they no longer fit, or are pinned.

Impact: live             5 hosts
Impact: kubelet restart  5 hosts; pods keep running unless drained
""")


@pytest.mark.parametrize("flag", ["-v", "--verbose", "--diff"])
def test_the_full_plan_names_every_target(nodetune, flag):  # noqa: F811
    out = nodetune(f"plan --offline {flag}").out
    for host in nodetune("plan --offline --format json").hosts:
        assert all(f" {change['target']}" in out for change in host["changes"])
    assert ("+++ b/etc/" in out) == (flag == "--diff")
    assert widest(re.sub(r"(?m)^ {6}[-+@].*", "", out)) <= 100


def test_a_first_apply(nodetune):  # noqa: F811
    assert (
        nodetune("plan --offline --limit worker-01.example.com").out
        == """\
worker-01.example.com  colocation  2 sockets · 2 NUMA nodes · 16 cores · 32 CPUs

  node 0   R S S S b b b b   R reserved    2  0,16                  5% of 32, rounded up to 1 core
  node 1   S S S S S S S S   S shared     22  1-3,8-15,17-19,24-31  the rest
                             b reclaimed   8  4-7,20-23             25% of 30, rounded up to 4 cores

  batch: offers kubernetes.io/batch-cpu and kubernetes.io/batch-memory, up to 60% and 65% in use
  suppression: reclaimed pods borrow shared CPUs by cpuset, up to 65% in use
  memory: shared pods keep 100% of their request; reclaimed pods are throttled at 80% of their limit
  burst: shared pods may save up 100% of their CPU quota
  /var/lib/containerd: reclaimed pods together, on nvme0n1, writeBps 100Mi, readIops 2000

  ~ host work              CPUs 0-31 → 0-3,8-19,24-31
  ~ ordinary pods          CPUs unset → 1-3,8-15,17-19,24-31
  ~ batch pods             CPUs unset → 4-7,20-23
  ~ disk weights, nvme0n1  batch pods unset → 10; ordinary pods unset → 300; host work unset → 500;
                           iocost off → on
  ~ /etc/default/kubelet   KUBELET_EXTRA_ARGS unset → --config-dir=/etc/kubernetes/kubelet.conf.d
  + nodetune's own files   17 added; agent unset → active
  ~ kubelet restarts       reserved CPUs unset → 0,16; systemReserved unset → {memory: 1Gi}

  ! This snapshot is constructed, not recorded: two sockets with SMT, and one NVMe disk.
  ! The scheduler can place 30 CPUs of requests on shared, which has 22. A placeholder pod that
    requests 8 more would keep its books right.
  ! Pods are unknown offline. The impact is drain if they no longer fit, or are pinned.

Impact: live             1 host
Impact: kubelet restart  1 host; pods keep running unless drained
Impact: may drain        1 host: worker-01.example.com
                         less allocatable CPU; less allocatable memory;
                         shared shrinks from 32 to 22 CPUs
"""
    )


@pytest.mark.parametrize("capture", ["power7-256cpu", "xeon-6330-2s-interleaved"])
def test_large_machines_and_long_names_fit_the_page(nodetune, tmp_path, capture):  # noqa: F811
    machine = unpack_capture(capture, tmp_path).rename("host-" * 30)
    pools = {"reclaimed": {"cpus": "25%"}, "p" * 40: {"cpus": 6}}
    profile = {"version": 1, "extends": "profiles/colocation.yaml", "pools": pools}
    Path("p.yaml").write_text(json.dumps(profile))
    command = f"plan -p p.yaml --machine {machine}"
    cpus = nodetune(f"{command} --format json").hosts[0]["cpus"]
    for flag in ("", "-v"):
        out = nodetune(f"{command} {flag}").out
        assert widest(out) <= 100
        assert all(each in squeezed(out) for each in (str(machine), *cpus.values()))


def test_a_legend_too_wide_for_the_map_goes_below_it():
    pools = {"odd": Size(cpuset=frozenset(range(3, 128, 2)))}
    snapshot = replace(nodes.node(), topology=regular(2, 2, 128, 1))
    text = text_of(plan_lines(job_for(replace(nodes.MINIMAL, pools=pools), snapshot)))
    assert "\n  R reserved" in text and widest(text) <= 100


def test_no_change():
    assert changes_in(job_for(nodes.PARTITIONED, TUNED)) == "  No changes.\n"


def test_a_pool_is_resized():
    resized = replace(nodes.PARTITIONED, pools={"reclaimed": Size(Amount("4"))})
    assert (
        changes_in(job_for(resized, TUNED))
        == """\
  ~ ordinary pods         CPUs 1-2,9-10 → 1,9
  ~ batch pods            CPUs 3,11 → 2-3,10-11
  ~ nodetune's own files  3 changed
Impact: live       1 host
Impact: may drain  1 host: n
                   shared shrinks from 4 to 2 CPUs
"""
    )


def test_a_removal():
    assert (
        changes_in(job_for("remove", TUNED))
        == """\
  ~ host work             CPUs 0,8 → unset
  ~ pods' parent cgroups  CPUs 0-15 → unset
  ~ ordinary pods         CPUs 1-2,9-10 → unset
  ~ batch pods            CPUs 3,11 → unset
  ~ /etc/default/kubelet  KUBELET_EXTRA_ARGS --config-dir=/etc/kubernetes/kubelet.conf.d → unset
  - nodetune's own files  16 deleted; agent active → unset
  ~ kubelet restarts      reserved CPUs 0,8 → unset
Impact: live             1 host
Impact: kubelet restart  1 host; pods keep running
"""
    )


def test_drift_in_one_unit_or_one_file_is_named():
    drift = {"user.slice AllowedCPUs": "0-15", layout.drop_in("init.scope"): "edited\n"}
    assert (
        changes_in(job_for(nodes.PARTITIONED, with_values(TUNED, drift)))
        == """\
  ~ host work             CPUs 0-15 → 0,8 (in user.slice)
  ~ nodetune's own files  drifted /etc/systemd/system/init.scope.d/10-nodetune.conf changed
Impact: live  1 host
"""
    )


def test_a_unit_that_differs_from_the_rest_is_named():
    before = {f"{unit} AllowedCPUs": "0-15" for unit in layout.HOST_UNITS}
    snapshot = with_values(nodes.node(), {**before, "user.slice AllowedCPUs": "3"})
    row = "host work CPUs 0-15 → 0,8; CPUs 3 → 0,8 (in user.slice)"
    assert squeezed(row) in squeezed(changes_in(job_for(nodes.PARTITIONED, snapshot)))


@pytest.mark.parametrize(("version", "driver"), [(1, "systemd"), (1, "cgroupfs"), (2, "cgroupfs")])
def test_other_cgroup_layouts_get_the_same_words(version, driver):
    snapshot = nodes.node(cgroup_driver=driver)
    snapshot = replace(snapshot, system=replace(snapshot.system, cgroup_version=version))
    assert changes_in(job_for(nodes.PARTITIONED, snapshot)).startswith("""\
  ~ host work             CPUs unset → 0,8
  ~ ordinary pods         CPUs unset → 1-2,9-10
  ~ batch pods            CPUs unset → 3,11
""")


def test_a_drain_shows_with_its_reason_and_its_host(node):  # noqa: F811
    node.run_pod("db", "2", annotations=DEDICATED)
    node.apply(fake.FULL)
    assert changes_in(job_for("remove", *node.look())).endswith("""\
  ~ pod kube-system/db    CPUs 4-5 → unset
      drain: the dedicated pod kube-system/db would lose CPUs 4-5
Impact: live             1 host
Impact: kubelet restart  1 host
Impact: drain            1 host: n
""")


def test_a_restart_that_needs_a_drain_is_still_a_restart():
    change = Change(Target(Kind.KUBELET, "kubelet", "maxPods"), "110", "9", Impact.DRAIN, "10 run")
    assert (
        changes_in(replace(job_for(nodes.PARTITIONED, TUNED), changes=[change]))
        == """\
  ~ kubelet restarts  maxPods 110 → 9
      drain: 10 run
Impact: kubelet restart  1 host
Impact: drain            1 host: n
"""
    )


def test_hosts_that_differ_only_in_what_is_folded_are_shown_apart():
    def job(name, *paths):
        changes = [Change(Target(Kind.FILE, each), None, "", Impact.LIVE, "") for each in paths]
        return replace(job_for(nodes.MINIMAL, nodes.node(), name=name), changes=changes)

    first, second, third = map(layout.drop_in, layout.HOST_UNITS[:3])
    jobs = [job("a", first, second), job("b", first, third), job("c", first, second)]
    text = text_of(fleet_lines(jobs, False, None))
    assert text.count("2 added") == 2 and "The same for 1 more host: c\n" in text


@given(st.text("ab ,;\n日", max_size=400), st.integers(0, 60))
def test_wrapping_fits_and_loses_nothing(text, indent):
    lines = [line.plain for line in wrapped(Text(text), " " * indent)]
    assert max(map(cell_len, lines)) <= 100 and squeezed("".join(lines)) == squeezed(text)


KNOWN = [each.target for each in TUNED.ledger.current.settings]
NEW = [Target(kind, f"/new/{kind.value}" * times, "knob") for kind in Kind for times in (1, 12)]
FILES = (Kind.FILE, Kind.PROGRAM, Kind.LINK, Kind.STATE)


@settings(deadline=None, max_examples=60)
@given(st.dictionaries(st.sampled_from(KNOWN + NEW), st.sampled_from(Impact), min_size=1))
def test_every_change_is_accounted_for(impacts):
    changes = [
        Change(target, f"<{index}>", f"[{index}]", impact, f"reason {index}.")
        for index, (target, impact) in enumerate(impacts.items())
    ]
    job = replace(job_for(nodes.PARTITIONED, nodes.node()), changes=changes)
    brief, full = (text_of(plan_lines(job, verbose=each)) for each in (False, True))
    assert widest(brief) <= 100 and widest(full) <= 100
    text, folded = squeezed(brief), 0
    for change in changes:
        name = squeezed(str(change.target))
        assert name in squeezed(full)
        if change.target.kind not in FILES:
            assert f"{change.before}→{change.after}" in text
        elif name not in text:
            assert layout.is_ours(change.target.name)
            folded += 1
        assert name in text or change.target in KNOWN
        assert change.impact.value.replace("-", "") in text.partition("Impact:")[2]
        if change.impact in (Impact.DRAIN, Impact.REBOOT):
            assert squeezed(f"{change.impact.value}: {change.reason}") in text
    assert folded == sum(map(int, re.findall(r" (\d+) changed", brief)))


BEFORE, AS = "containers: placed before they start, through NRI", "containers: placed as they start"
NO_NRI = [
    f"{AS}, since the runtime offers no NRI",
    'for NRI, containerd 1.7 needs [plugins."io.containerd.nri.v1.nri"] disable = false',
]
ON_V1 = "on cgroup v1, a pod that names its containers has them moved after they start"


@pytest.mark.parametrize(
    ("is_on", "system", "wanted", "is_used"),
    [
        (True, {"offers_nri": True}, [BEFORE], True),
        (True, {"offers_nri": True, "cgroup_version": 1}, [BEFORE, ON_V1], True),
        (True, {"offers_nri": False}, NO_NRI, False),
        (True, {}, [], None),
        (False, {"offers_nri": True}, [f"{AS}, since agent.nri is off"], False),
        (False, {}, [f"{AS}, since agent.nri is off"], False),
    ],
)
def test_the_plan_says_which_path_containers_take(is_on, system, wanted, is_used):
    snapshot = replace(TUNED, system=replace(TUNED.system, **system))
    job = job_for(replace(nodes.PARTITIONED, agent_nri=is_on), snapshot)
    lines = (str(line).strip() for line in plan_lines(job))
    assert [line for line in lines if "NRI" in line or "containers" in line] == wanted
    assert plan_entry(job)["nri"] is is_used


@pytest.mark.parametrize("goal", ["remove", STATIC])
def test_where_the_agent_places_no_pod_the_plan_is_silent_on_nri(goal):
    job = job_for(goal, replace(TUNED, system=replace(TUNED.system, offers_nri=True)))
    assert "NRI" not in text_of(plan_lines(job)) and plan_entry(job)["nri"] is None
