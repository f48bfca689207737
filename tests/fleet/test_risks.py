"""An offline plan names each cause for which a live one could ask for a drain."""

import functools
import itertools
import random
from dataclasses import replace

import pytest

from tests.support.nodes import GI, TOPOLOGY, node
from tuning.engine.diff import changes_to, needs_drain
from tuning.features.kubelet.changes import why_unadmittable
from tuning.features.kubelet.state import presumed_states
from tuning.features.pods.capacity import oversold
from tuning.features.pods.placements import planned_placements
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline.comparison import as_applied
from tuning.fleet.offline.risks import drain_risks
from tuning.model.kube.kubelet_config import reserved_cpus
from tuning.model.kube.pod import Pod
from tuning.model.live import Live
from tuning.profile.loader import load_profile

TWO, FOUR = "reserved: {cpus: 2}\n", "reserved: {cpus: 4}\n"
STATIC = "kubelet: {cpuManagerPolicy: static}\n"
LOOSE = (
    "kubelet: {cpuManagerPolicy: static, cpuManagerPolicyOptions: {strict-cpu-reservation: false}}"
)
BOUND = "reserved: {cpus: 2, memory: 1Gi}\nkubelet: {memoryManagerPolicy: Static}\n"
ELASTIC = "colocation: {suppression: {}}\n"


def pages(count):
    return f"kernel: {{hugePages: [{{size: 1Gi, count: {count}}}]}}\n"


def granted(namespaces):
    return f"{TWO}isolated: {{cpus: 4}}\nqos: {{namespaces: {{dedicated: [{namespaces}]}}}}"


def pool(name, cpus):
    return f"{TWO}pools: {{{name}: {{cpus: {cpus}}}}}\n"


CASES = [
    (granted("a, b"), granted("a"), "qos changes"),
    (TWO, FOUR, "less allocatable CPU"),
    (TWO, "reserved: {cpus: 2, memory: 8Gi}", "less allocatable memory"),
    (TWO, TWO + pages(8), "less allocatable memory"),
    (TWO + pages(8), TWO + pages(2), "less allocatable hugepages-1Gi"),
    (TWO + STATIC, FOUR + STATIC, "cpu_manager_state is deleted, and pods lose their pinning"),
    (TWO + LOOSE, FOUR + LOOSE, "cpu_manager_state is deleted if a pod is pinned to CPUs 1,9"),
    (TWO, TWO + STATIC, "must pass kubelet's new cpuManagerPolicy"),
    (BOUND + pages(2), BOUND + pages(4), "memory_manager_state is deleted"),
    (pool("web", 6), pool("web", 2), "web shrinks from 6 to 2 CPUs"),
    (pool("web", 2), pool("web", 6), "shared shrinks from 12 to 8 CPUs"),
    (pool("web", 2), TWO, "web is removed"),
    (TWO, pool("reclaimed", 2), "reclaimed is new"),
    (pool("reclaimed", 2) + ELASTIC, pool("reclaimed", 2), "colocation ends"),
    (pool("reclaimed", 2), pool("reclaimed", 2) + "qos: {bestEffort: reclaimed}", "qos changes"),
    (TWO + "isolated: {cpus: 4}", TWO + "isolated: {cpus: 2}", "isolated loses CPUs"),
    (TWO + "isolated: {cpus: 4}", TWO, "isolated loses CPUs"),
    (
        TWO + "isolated: {numaNodes: [1]}",
        TWO + "isolated: {numaNodes: [1], memory: exclusive}",
        "lose the memory of NUMA node 1",
    ),
]


@pytest.fixture(scope="module")
def change(tmp_path_factory):
    path = tmp_path_factory.mktemp("risks") / "p.yaml"

    @functools.cache
    def profile(text):
        path.write_text(f"version: 1\n{text}")
        return load_profile(path)

    def planned(text, snapshot):
        job = Job("n", Goal.APPLY, profile(text))
        job.examine(snapshot, None)
        assert job.found.plan, job.state.error
        return job

    applied = functools.cache(lambda text: as_applied(planned(text, node())))
    return lambda before, after: planned(after, applied(before))


@pytest.mark.parametrize(("before", "after", "cause"), CASES)
def test_each_cause_is_named(change, before, after, cause):
    assert any(cause in each for each in drain_risks(change(before, after)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (FOUR, TWO),
        (granted("a"), granted("a, b")),
        (FOUR + LOOSE, TWO + LOOSE),
        (TWO, TWO + "agent: {period: 9s}"),
        (pool("reclaimed", 6) + ELASTIC, pool("reclaimed", 2) + ELASTIC),
    ],
)
def test_a_change_that_takes_nothing_from_pods_has_none(change, before, after):
    job = change(before, after)
    assert (bool(job.found.changes), drain_risks(job)) == (True, [])


def test_there_is_none_where_the_pods_are_known_or_there_are_none(change):
    job = change(TWO, FOUR)
    snapshot = job.found.snapshot
    unjoined = replace(snapshot, kubelet=replace(snapshot.kubelet, joined=False))
    assert drain_risks(replace(job, found=replace(job.found, snapshot=unjoined))) == []
    assert drain_risks(replace(job, found=replace(job.found, live=Live()))) == []


def running(chance, snapshot):
    """Pods that the node has room for as it is, and kubelet's state files with them in."""
    held, config, pods = snapshot.ledger.current, snapshot.kubelet.running, ()
    for index in range(12):
        marks = chance.choice([{}, {}, {"nodetune.io/pool": "reclaimed"}])
        asked = {"hugepages-1Gi": GI} if chance.random() < 0.5 else {}
        millis, memory = 1000 * chance.randint(1, 3), GI * chance.randint(1, 5)
        pod = Pod("a", f"p{index}", "Burstable", millis, memory)
        more = (*pods, replace(pod, uid=f"u{index}", annotations=marks, resources=asked))
        placed = planned_placements(held, snapshot, Live(more))
        if not (why_unadmittable(config, snapshot.topology, more) or oversold(held, placed)):
            pods = more
    cpu, memory = presumed_states(config, snapshot.topology)
    if cpu.policy == "static":
        pinned = frozenset(chance.sample(sorted(TOPOLOGY.online - reserved_cpus(config)), 6))
        cpu = replace(cpu, default=cpu.default - pinned, pinned=pinned)
    if memory.policy == "Static":
        nodes = snapshot.topology.nodes
        totals = {each.id: each.memory_bytes for each in nodes}
        taken = {each.id: each.hugepage_bytes for each in nodes}
        memory = replace(memory, totals=totals, hugepages=taken, has_assignments=True)
    return Live(pods, cpu_state=cpu, memory_state=memory)


def test_no_drain_comes_unannounced(change):
    chance, drains = random.Random(13), 0
    texts = sorted({text for case in CASES for text in case[:2]})
    for before, after in chance.sample(list(itertools.permutations(texts, 2)), 80):
        job = change(before, after)
        desired, snapshot = job.planned
        if why := needs_drain(changes_to(desired, snapshot, running(chance, snapshot))):
            drains += 1
            assert drain_risks(job), (before, after, why)
    assert drains > 25
