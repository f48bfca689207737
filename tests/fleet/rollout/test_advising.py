"""`why` and `recommend`, from the command line to the node's own code."""

import pytest

from tests.support.fake_node import CGROUP
from tests.support.machines import ROOT
from tests.support.pods import BOUND, CLASS, DEDICATED, EXCLUSIVE
from tuning.profile.loader import load_profile

SECOND = 10**6


class Busy:
    """Counters that grow while the node sleeps."""

    def __init__(self, node):
        self.node, self.rates, self.host_cpus, sleep = node, {}, 0.2, node.sleep
        node.sleep = lambda seconds: (sleep(seconds), self.write())
        self.write()

    def add(self, uid, cpu="1", rates=None, **fields):
        container = self.node.run_pod(uid, cpu, namespace="shop", **fields)
        self.rates[container.rpartition("/")[0]] = {"usage_usec": 0, **(rates or {})}
        self.write()

    def write(self):
        node, clock = self.node, self.node.clock
        rows = (f"cpu{n} {round(self.host_cpus * clock * 100 / 8)} 0 0 0 0 0 0 0" for n in range(8))
        node.put("/proc/stat", "\n".join(rows))
        for cgroup, rates in self.rates.items():
            counts = {
                "throttled_usec": 0,
                "stall": 0,
                **{k: round(n * clock) for k, n in rates.items()},
            }
            node.put(
                f"{CGROUP}/{cgroup}/cpu.stat", "\n".join(f"{k} {n}" for k, n in counts.items())
            )
            node.put(f"{CGROUP}/{cgroup}/cpu.max.burst", "0")
            pressure = f"some avg10=0 avg60=0 avg300=0 total={counts['stall']}"
            node.put(f"{CGROUP}/{cgroup}/cpu.pressure", pressure)


@pytest.fixture
def busy(fleet):
    _, host = fleet.add("a", "b")
    fleet.write(1)
    return Busy(host.node)


def test_why_finds_the_pods_host_and_changes_nothing(nodetune, busy):
    busy.add("web", rates={"usage_usec": SECOND // 2, "stall": SECOND // 4})
    busy.add("hog", rates={"usage_usec": 7 * SECOND})
    steps = list(busy.node.steps)
    done = nodetune("why shop/web")
    found = done.document
    assert (done.code, busy.node.steps) == (0, steps)
    assert [found[key] for key in ("pod", "host", "class", "cpus")] == [
        "shop/web",
        "b",
        "shared",
        "0-7",
    ]
    (finding,) = found["findings"]
    assert (finding["cause"], finding["share"], finding["neighbours"]) == (
        "cpu-queue",
        0.25,
        ["shop/hog"],
    )
    assert [each["cause"] for each in found["unknown"]] == ["memory", "disk", "remote-memory"]
    text = nodetune("why shop/web", text=True).out
    assert "the node is untuned" in text and "Taken by: shop/hog (7.0 CPUs)" in text
    assert "nothing found" in nodetune("why shop/hog", text=True).out
    nodetune("apply -y")
    assert [nodetune("why shop/web").document[key] for key in ("cpus", "rule")] == [
        "1-7",
        "unmarked",
    ]


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("web", 2, "is not NAMESPACE/POD"),
        ("shop/gone", 2, "no host of this target has the pod shop/gone"),
        ("shop/web --seconds 0", 2, "from 1 to 300"),
        ("shop/web --offline", 2, "needs the real machine"),
        ("a/2", 1, "is on b, but does not run"),
    ],
)
def test_why_says_what_stops_it(nodetune, busy, words, code, said):
    busy.node.request("1")
    busy.node.manifests[-1]["metadata"]["uid"] = "pending"
    done = nodetune(f"why {words}")
    assert (done.code, done.document["findings"]) == (code, []) and said in done.err


def test_the_container_that_is_throttled_now_counts_and_not_one_that_was(nodetune, busy):
    busy.add("web", rates={"usage_usec": SECOND // 2})
    pod = "kubepods.slice/kubepods-podweb.slice"
    busy.node.add_cgroup(earlier := f"{pod}/cri-containerd-side.scope")
    busy.node.put(f"{CGROUP}/{earlier}/cpu.stat", f"throttled_usec {600 * SECOND}")
    rates = {"throttled_usec": SECOND // 2, "nr_throttled": 10, "nr_periods": 10}
    busy.rates[f"{pod}/cri-containerd-web.scope"] = rates
    busy.write()
    assert [each["cause"] for each in nodetune("why shop/web").document["findings"]] == ["quota"]


def findings(nodetune):
    return [(e["cause"], *e["neighbours"]) for e in nodetune("why shop/web").document["findings"]]


@pytest.mark.parametrize(("stall", "more"), [(SECOND // 2, [("cpu-queue", "shop/hog")]), (0, [])])
def test_a_throttled_sidecar_hides_no_other_containers_wait(nodetune, busy, stall, more):
    busy.add("web", rates={"usage_usec": SECOND // 2, "stall": 700000})
    busy.add("hog", rates={"usage_usec": 7 * SECOND})
    pod = "kubepods.slice/kubepods-podweb.slice"
    busy.node.add_cgroup(side := f"{pod}/cri-containerd-side.scope")
    periods = {"nr_throttled": 8, "nr_periods": 10}
    busy.rates[side] = {"throttled_usec": 700000, "stall": 700000, **periods}
    busy.rates[f"{pod}/cri-containerd-web.scope"] = {"stall": stall}
    busy.write()
    assert findings(nodetune) == [("quota",), *more]


def test_a_neighbour_that_starts_during_the_watch_is_named(nodetune, busy):
    busy.add("web", rates={"usage_usec": SECOND // 10, "stall": SECOND // 2})
    sleep = busy.node.sleep

    def start_the_hog(seconds):
        busy.node.sleep = sleep
        busy.add("hog", rates={"usage_usec": 7 * SECOND})
        sleep(seconds)

    busy.node.sleep = start_the_hog
    assert findings(nodetune) == [("cpu-queue", "kubepods-podhog.slice")]


def test_with_no_pressure_a_process_born_during_the_watch_counts_from_birth(nodetune, busy):
    busy.add("web", rates={"usage_usec": SECOND // 2})
    node, sleep, pids = busy.node, busy.node.sleep, iter(range(5000, 6000))
    pod = f"{CGROUP}/kubepods.slice/kubepods-podweb.slice"
    node.put("/proc/self/schedstat", "1 1 1")

    def fork(seconds):
        sleep(seconds)
        node.path(f"{pod}/cpu.pressure").unlink()
        node.put(f"{pod}/cri-containerd-web.scope/cgroup.procs", str(pid := next(pids)))
        node.put(f"/proc/{pid}/task/{pid}/stat", f"{pid} (cgi) R{' 0' * 49}")
        node.put(f"/proc/{pid}/task/{pid}/schedstat", "125000000 125000000 9")

    node.sleep = fork
    assert findings(nodetune) == [("cpu-queue",)]


def test_a_pod_may_be_on_a_host_that_could_not_be_read(nodetune, busy):
    busy.node.manifests = None
    done = nodetune("why shop/web")
    assert done.code == 1 and "b: its pods could not be read" in done.err


def recommend(nodetune, fleet):
    done = nodetune("recommend --limit b", text=True)
    assert done.code == 0, done.err
    (fleet.home / "p.yaml").write_text(done.out)
    lines = done.out.splitlines()
    for before, line in zip(lines, lines[1:]):
        if ": " in line and not line.lstrip().startswith(("#", "version")):
            assert "#" in line or before.lstrip().startswith("#"), line
    return done.out, load_profile(fleet.home / "p.yaml").intent


def test_a_recommendation_follows_the_pods_and_applies_with_no_drain(nodetune, fleet, busy):
    busy.host_cpus = 0.8
    throttled = {"nr_periods": 10, "nr_throttled": 2, "throttled_usec": 9}
    busy.add("web", rates=throttled, requests={"memory": "1Gi"})
    busy.add("db", "1500m", annotations=DEDICATED)
    busy.add("job", "0", rates={"usage_usec": SECOND}, annotations={CLASS: "reclaimed"})
    busy.add("proxy", annotations={"nodetune.io/pool": "ingress"})
    text, intent = recommend(nodetune, fleet)
    assert "host work used 0.80 CPUs" in text
    assert (intent.reserved.cpus.text, intent.isolated.cpus.text) == ("2", "2")
    assert {k: e.cpus.text for k, e in intent.pools.items()} == {"ingress": "1", "reclaimed": "13%"}
    assert intent.qos.namespaces == {"dedicated": ("shop",), "ingress": ("shop",)}
    assert set(intent.options) == {
        "memory.shared.protect",
        "memory.reclaimed.throttle",
        "burst.shared",
    }
    assert nodetune("apply -y --limit b").each("result") == ["changed"]


def test_a_node_that_runs_its_recommendation_is_recommended_the_same(nodetune, fleet, busy):
    busy.add("db", "2", annotations=DEDICATED)
    busy.add("proxy", annotations={"nodetune.io/pool": "ingress"})
    _, first = recommend(nodetune, fleet)
    nodetune("apply -y --limit b")
    text, second = recommend(nodetune, fleet)
    assert second == first and "Left out" not in text


def test_a_pod_that_wants_a_numa_node_gets_one(nodetune, fleet, busy):
    busy.add("db", "2", annotations=EXCLUSIVE)
    text, _ = recommend(nodetune, fleet)
    assert "numaNodes" in text and "Left out" not in text
    nodetune("apply -y --limit b")
    assert nodetune("verify --limit b").code == 0


def test_isolation_that_its_pods_would_not_fit_is_left_out_with_the_reason(nodetune, fleet, busy):
    busy.add("db", "3", annotations=BOUND)
    busy.add("cache", "2", annotations=BOUND)
    text, intent = recommend(nodetune, fleet)
    assert intent.isolated is None and "would not fit" in text


def test_what_would_need_a_drain_is_left_out_with_the_reason(nodetune, fleet, busy):
    busy.add("web", "7500m")
    text, intent = recommend(nodetune, fleet)
    assert intent.reserved.cpus is None and intent.reserved.memory_bytes
    assert "Left out: reserved.cpus: 1. It would need a drain" in text


def test_recommend_takes_one_host_which_may_be_a_snapshot(nodetune, busy):
    done = nodetune("recommend", text=True)
    assert done.code == 2 and "--limit a" in done.err
    snapshot = ROOT / "inventory/snapshots/worker-01.example.com.json"
    text = nodetune(f"recommend --machine {snapshot}", text=True).out
    assert "one for each 32 of 32 CPUs" in text and "Pods are unknown offline" in text
