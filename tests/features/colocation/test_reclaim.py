from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.machines import GIB, regular
from tests.support.pods import CLASS, DEDICATED, manifest, pod, with_containers
from tuning.features.colocation import reclaim, suppress
from tuning.features.cpu.allocate import allocate
from tuning.features.cpu.reservation import parse_reservation, resolve, with_reserved
from tuning.features.pods.classify import classify
from tuning.features.pods.place import place, reclaimed_cpus
from tuning.model import layout
from tuning.model.allocation import Reservation
from tuning.model.idset import EMPTY
from tuning.model.idset import parse_list as ids
from tuning.model.intent import (
    BY_QUOTA,
    MAX_USAGE_REQUEST,
    USAGE,
    Amount,
    Batch,
    BatchRule,
    Colocation,
    Eviction,
    Intent,
    Isolated,
    Reserved,
    Size,
    Suppression,
)
from tuning.model.kube.node_status import CPU, MEMORY, Amounts, Figure, Usage
from tuning.model.kube.pod import pod_from_manifest

TOPOLOGY = regular()  # two nodes of 16 CPUs and 64 GiB
INTENT = Intent(
    Reserved(Amount("2"), memory_bytes=GIB),
    Isolated(numa_nodes=ids("1"), exclusive_memory=True),
    {"reclaimed": Size(Amount("2")), "web": Size(Amount("2"))},
    colocation=Colocation(Batch(), Suppression()),
)
OWN = allocate(INTENT, TOPOLOGY)
BATCH_CPU, BATCH_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)


def reach(intent=INTENT, annotation=None, kubelet=(2000, GIB)):
    reservation = resolve(parse_reservation(annotation), OWN, TOPOLOGY, True)
    allocation = with_reserved(OWN, reservation.cpus)
    return reclaim.reach(intent, allocation, TOPOLOGY, reservation, Amounts(*kubelet))


def placed(*pods):
    return place(INTENT, OWN, TOPOLOGY, [classify(each, INTENT) for each in pods], {})


def using(system=0, **millis):
    pods = {uid: Amounts(each, each << 20) for uid, each in millis.items()}
    all_pods = Amounts(*map(sum, zip(Amounts(), *pods.values())))
    return Usage(Amounts(all_pods.cpu_millis + system, all_pods.memory_bytes), all_pods, pods)


def test_what_reclaimed_pods_cannot_reach_is_neither_offered_nor_charged():
    pods = placed(
        pod("db", annotations=DEDICATED),
        pod("web", annotations={"nodetune.io/pool": "web"}),
        pod("api"),
        pod("job", annotations={CLASS: "reclaimed"}),
    )
    usage = using(db=1, web=20, api=300, job=4000)
    assert reach().capacity == (14000, 64 * GIB)
    assert reclaim.batch_load(CPU, USAGE, reach(), pods, usage) == (300, 0)
    assert reclaim.batch_load(MEMORY, USAGE, reach(), pods, usage) == (320 << 20, 0)
    assert reclaim.suppression_figure(Suppression(), reach(), pods, usage).production == 300


@pytest.mark.parametrize(("used", "charged"), [(100, 500), (2400, 500), (5000, 3000)])
def test_what_a_dedicated_pod_runs_on_the_shared_pool_is_charged(used, charged):
    pods = placed(pod_from_manifest(with_containers("db", "app", {"app": "2", "proxy": "500m"})))
    usage = using(db=used)
    assert reclaim.batch_load(CPU, USAGE, reach(), pods, usage) == (charged, 0)
    assert reclaim.suppression_figure(Suppression(), reach(), pods, usage).production == charged


@pytest.mark.parametrize("kubelet", [(2000, GIB), (6000, 3 * GIB)], ids=["pending", "folded"])
def test_a_reservation_is_subtracted_once(kubelet):
    within = reach(annotation='{"resources": {"cpu": 4, "memory": "2Gi"}}', kubelet=kubelet)
    assert (within.capacity.cpu_millis, within.reserved) == (14000, (6000, 3 * GIB))
    budgets = [
        reclaim.suppression_figure(Suppression(100), within, [], using(system)).result
        for system in (0, 6000, 7000)
    ]
    assert budgets == [8000, 8000, 7000]


@pytest.mark.parametrize("policy", [USAGE, MAX_USAGE_REQUEST])
def test_a_pod_with_no_sample_is_charged_its_request(policy):
    assert reclaim.batch_load(CPU, policy, reach(), placed(pod("new", "3")), using()) == (3000, 0)


def test_without_suppression_no_more_is_offered_than_the_pool_holds():
    within = reach(replace(INTENT, colocation=Colocation(Batch())))
    figure = reclaim.batch_figure(CPU, BatchRule(60), within, [(0, 0)])
    assert (figure.result, figure.note.endswith("can run on 2 CPUs")) == (2000, True)


def test_a_rise_in_load_counts_at_once_and_a_fall_slowly():
    rising, falling = [(0, 0), (4000, 0)], [(4000, 0), (0, 0)]
    figures = [reclaim.batch_figure(CPU, BatchRule(100), reach(), w) for w in (rising, falling)]
    assert [each.production for each in figures] == [4000, 2000]


@pytest.mark.parametrize(
    ("offered", "result", "may_rise", "after"),
    [
        (5000, 4600, True, 5000),
        (5000, 4400, False, 4400),
        (5000, 5600, False, 5000),
        (5000, 5600, True, 5600),
        (10, 90, True, 10),
        (90, 0, False, 0),
    ],
)
def test_damping(offered, result, may_rise, after):
    figure = Figure("", 10000, 60, 0, 0, 0, result)
    assert reclaim.damped(offered, figure, 10, may_rise) == after


def test_their_own_pool_is_their_minimum():
    figure = reclaim.suppression_figure(Suppression(), reach(), [], using(api=14000))
    assert (figure.result, figure.note) == (2000, "their own pool is the minimum")


@seeded
@given(st.lists(st.integers(-5000, 40000), max_size=12), st.booleans())
def test_a_loan_shrinks_at_once_grows_slowly_and_is_only_ever_shared(budgets, has_pool):
    allocation = OWN if has_pool else allocate(replace(INTENT, pools={}), TOPOLOGY)
    own, lendable = reclaimed_cpus(Suppression(), allocation, TOPOLOGY)
    assert own and own | lendable == allocation.cpus["shared"] | allocation.cpus["reclaimed"]
    loan = EMPTY
    for budget in budgets:
        before, loan = loan, suppress.next_loan(budget, own, lendable, loan, TOPOLOGY)
        assert loan <= lendable and (loan <= before or before <= loan)
        assert len(loan) == max(0, min(budget // 1000 - 2, len(before) + 4, len(lendable)))


@seeded
@given(
    st.integers(100, 64000),
    st.lists(st.tuples(st.integers(0, 8), st.none() | st.integers(10, 9000)), max_size=9),
)
def test_shares_of_a_quota_use_it_up_and_keep_within_each_limit(total, sizes):
    claims = [classify(pod(str(n), str(cpus)), INTENT) for n, (cpus, _) in enumerate(sizes)]
    ceilings = {str(n): limit for n, (_, limit) in enumerate(sizes) if limit}
    shares = suppress.divide(total, claims, ceilings)
    assert all(shares[uid] <= limit for uid, limit in ceilings.items())
    assert sum(shares.values()) <= total + suppress.LEAST_POD_MILLIS * len(sizes)
    assert sum(shares.values()) >= total or shares == ceilings


def batch_pod(*containers):
    found = manifest("job")
    found["spec"]["containers"] = [{"resources": each} for each in containers]
    return pod_from_manifest(found)


LIMITED = {key: {BATCH_CPU: "1k", BATCH_MEMORY: "1Gi"} for key in ("requests", "limits")}


@pytest.mark.parametrize(
    ("containers", "version", "limits"),
    [
        ([LIMITED], 2, {layout.CPU_WEIGHT: 39, layout.QUOTA: 1000, layout.MEMORY_MAX: GIB}),
        (
            [LIMITED, LIMITED],
            1,
            {layout.CPU_WEIGHT: 2048, layout.QUOTA: 2000, layout.MEMORY_MAX: 2 * GIB},
        ),
        ([LIMITED, {}], 2, {layout.CPU_WEIGHT: 39}),
        ([{}], 2, {}),
    ],
)
def test_batch_resources_become_limits(containers, version, limits):
    assert suppress.own_limits(batch_pod(*containers), INTENT, version) == limits


@pytest.mark.parametrize(("version", "quota"), [(2, 100), (1, 500)])
def test_on_v1_a_quota_stays_above_a_containers_own_limit(version, quota):
    job = replace(batch_pod({"limits": {"cpu": "500m"}}), annotations={CLASS: "reclaimed"})
    intent = replace(INTENT, colocation=Colocation(suppression=Suppression(policy=BY_QUOTA)))
    found = suppress.pod_limits([(job, classify(job, intent))], intent, 100, version)
    assert found == {"job": {layout.QUOTA: quota}}


@pytest.mark.parametrize(("in_use", "names"), [(69, ""), (70, "c"), (73, "cb"), (99, "cba")])
def test_the_least_important_and_largest_leave_first_and_no_more_than_must(in_use, names):
    pods = [
        (replace(pod(name), priority=p), size)
        for name, p, size in (("a", 5, 9), ("b", 0, 2), ("c", 0, 3))
    ]
    assert "".join(each.name for each in suppress.victims(Eviction(), 100, in_use, pods)) == names


def resolved(text, earlier=EMPTY, allocation=OWN):
    return resolve(replace(parse_reservation(text), cpus=earlier), allocation, TOPOLOGY, True).cpus


def test_a_quantity_is_whole_shared_cores_and_keeps_them():
    assert resolved('{"resources": {"cpu": "2500m"}}') == ids("1-2,17-18")
    assert resolved('{"resources": {"cpu": 2}}', ids("5,21")) == ids("5,21")
    assert resolved('{"resources": {"cpu": 2}}', ids("7,23")) == ids("1,17")
    assert resolved('{"resources": {"cpu": 4}}', ids("4,20")) == ids("1,4,17,20")
    assert resolved('{"resources": {"cpu": 2}}', ids("3-4,19-20")) == ids("3,19")
    assert resolved('{"resources": {"cpu": 2}}', ids("8,24")) == ids("1,17")


@pytest.mark.parametrize("text", [None, "", " ", "{}", '{"resources": null, "reservedCPUs": ""}'])
def test_an_empty_reservation(text):
    assert parse_reservation(text) == Reservation()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{", "not a JSON object"),
        ("[" * 100000, "not a JSON object"),
        ('{"resources": 2}', "not a JSON object"),
        ('{"reservedCpus": "1"}', "not one of resources, reservedCPUs"),
        ('{"resources": {"memory": "lots"}}', "memory: 'lots' is not a quantity"),
        ('{"applyPolicy": "all"}', "not Default or ReservedCPUsOnly"),
        ('{"reservedCPUs": "40"}', "not online"),
        ('{"reservedCPUs": "7-8"}', "CPUs 8 are kept for dedicated pods"),
        ('{"reservedCPUs": "6-7,22-23"}', "all of the reclaimed pool"),
        ('{"resources": {"cpu": 10}}', "all of the shared pool"),
        ('{"resources": {"cpu": 11}}', "11 CPUs cannot come out of the shared pool's 10"),
        ('{"resources": {"memory": "1Ti"}}', "1Ti of memory does not fit in 128Gi"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_reservation_says_why(text, said):
    with pytest.raises(ValueError, match=said):
        resolved(text)


def test_huge_pages_on_an_exclusive_node_are_not_memory_pressure():
    near, far = TOPOLOGY.nodes
    topology = replace(
        TOPOLOGY, reported_nodes=(near, replace(far, hugepages={"hugepages-1Gi": 50 * GIB}))
    )
    within = reclaim.reach(INTENT, OWN, topology, Reservation(), Amounts(2000, 51 * GIB))
    usage = Usage(Amounts(0, 52 * GIB), Amounts(), {})
    assert (within.reserved.memory_bytes, reclaim.memory_in_use(within, [], usage)) == (
        GIB,
        2 * GIB,
    )
    assert reclaim.batch_load(MEMORY, USAGE, within, [], usage) == (0, 2 * GIB)
