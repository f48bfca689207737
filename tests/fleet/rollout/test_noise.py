"""`verify --noise`, from the command line to the node's own code."""

import sys

import gevent.event
import pytest

from tests.support.fake_proc import KERNEL_THREAD, SECOND, FakeProc
from tuning.features.noise.report import CHECK
from tuning.fleet.transport import base, link, session

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")
PROFILE = "version: 1\nreserved: {cpus: 1}\nisolated: {numaNodes: [1]}\n"


@pytest.fixture
def procs(fleet):
    hosts = fleet.add("a", "b")
    fleet.write(1)
    (fleet.home / "p.yaml").write_text(PROFILE)
    return [FakeProc(host.node) for host in hosts]


def verdicts(done):
    return [
        next((each["found"] for each in checks if each["target"] == CHECK), None)
        for checks in done.each("checks")
    ]


def test_only_a_foreign_task_fails_a_tuned_node(nodetune, procs):
    assert nodetune("apply -y").code == 0
    assert nodetune("verify").each("noise") == [None, None]
    procs[0].start(900, "ksoftirqd/5", 5, share=0.1, flags=KERNEL_THREAD)
    assert nodetune("verify --noise 2").code == 0
    procs[1].start(910, "stray", 7, share=0.5)
    done = nodetune("verify --noise 2")
    assert (done.code, verdicts(done)) == (1, ["none", "stray[910]"])
    noise = done.each("noise")[1]
    assert (noise["cpus"], noise["seconds"]) == ("4-7", 2)
    assert noise["tasks"] == [
        {
            "name": "stray",
            "pid": 910,
            "role": "foreign",
            "pod": None,
            "nanos": SECOND,
            "by_cpu": {"7": SECOND},
            "estimated": False,
        }
    ]
    assert noise["interrupts"] == [
        {"id": "30", "name": "nvme0q6", "count": 20, "by_cpu": {"5": 20}}
    ]
    assert noise["total"] == {
        "ticks": 800,
        "interrupts": 20,
        "softirqs": 20,
        "foreign_nanos": SECOND,
        "kernel_nanos": 0,
        "owner_nanos": 0,
        "unattributed_nanos": 0,
    }
    assert [each["interrupts"] for each in noise["by_cpu"].values()] == [0, 20, 0, 0]


def test_an_untuned_node_is_shown_to_people(nodetune, procs):
    for pid in range(900, 910):
        procs[0].start(pid, "job", 6, share=(pid - 899) / 100, allowed="0-7")
    out = nodetune("verify --noise 2 --limit a", text=True).out
    rows = [" ".join(line.split()) for line in out.splitlines()]
    for row in (
        "On CPUs 4-7, in 2.0 s:",
        "5 200 20 20 0 0 0 0",
        "all 800 20 20 1.10 s 0 0 0",
        "foreign job 909 ~200.0 ms 6",
        "nvme0q6 (30) 20 5",
        "Add -v for the 2 smaller ones.",
    ):
        assert row in rows, out
    assert " 900 " not in out
    assert " 900 " in nodetune("verify --noise 2 --limit a -v", text=True).out


def test_hosts_are_watched_together_however_few_are_read_at_once(
    nodetune, fleet, procs, monkeypatch
):
    monkeypatch.setattr(session, "PARALLEL", 1)
    has_begun, met = gevent.event.Event(), []
    procs[0].on_sleep = lambda: met or met.append(has_begun.wait(30))
    procs[1].on_sleep = has_begun.set
    nodetune("verify --noise 1")
    assert met == [True]


def test_the_deadline_allows_for_the_watch(nodetune, procs, monkeypatch):
    deadlines, answering = [], link._answering
    monkeypatch.setattr(
        link, "_answering", lambda host, wait: deadlines.append(wait) or answering(host, wait)
    )
    procs[0].on_sleep = lambda: setattr(procs[0].node, "clock", procs[0].node.clock + 300)
    nodetune("verify --noise 20m --limit a")
    assert max(deadlines) == 1200 + base.READ_TIMEOUT


def test_a_failed_watch_costs_only_its_own_host(nodetune, procs):
    procs[0].on_sleep = lambda: setattr(procs[0], "cpus", list(range(7)))
    done = nodetune("verify --noise 1")
    assert done.each("error")[0].startswith("a: CPUs 7 went offline")
    assert verdicts(done) == [None, "none"]


def test_a_profile_with_no_quiet_cpus_is_refused(nodetune, fleet, procs):
    fleet.write(1)
    done = nodetune("verify --noise 1")
    assert done.code == 2
    assert "--noise has no CPUs to watch on a\n  Add `isolated`" in done.err
    assert fleet.order_of("probe") == ["probe a", "probe b"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        *((f"--noise={bad}", "from 1 to 3600") for bad in ("0", "0.5", "-1", "3601", "nan", "")),
        ("--noise 5 --offline", "needs the real machine"),
    ],
)
def test_bad_input_reaches_no_host(nodetune, fleet, procs, options, said):
    done = nodetune(f"verify {options}")
    assert (done.code, fleet.events) == (2, [])
    assert said in done.document["error"]
