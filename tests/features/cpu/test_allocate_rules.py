"""The allocator's rules, on generated machines."""

import itertools
import math
import random
from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuning.features.cpu.allocate import allocate
from tuning.features.cpu.picking import take_packed
from tuning.model.errors import InputError
from tuning.model.idset import EMPTY, union
from tuning.model.intent import REST, Amount, Intent, Isolated, Reserved, Size
from tuning.model.topology import NumaNode, Topology

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
# Drawing one seed is far quicker than drawing every core, and gives more varied machines.
dice = st.integers(0, 2**32).map(random.Random)


def machine(rng):
    """SMT of any width or mixed, any numbering, offline CPUs, and sparse or odd nodes."""
    widths = rng.choice([[1], [2], [2], [4], [8], [1, 2], [3]])
    node_ids = sorted(rng.sample(range(12), rng.randint(1, 4)))
    threads = [
        (node, cache, core, thread)
        for node in node_ids
        for cache in range(rng.randint(1, 3))
        for core in range(rng.randint(2, 4))
        for thread in range(rng.choice(widths))
    ]
    threads.sort(
        key=rng.choice([tuple, lambda t: (t[3], t), lambda t: t[::-1], lambda _: rng.random()])
    )
    offline = rng.choice([0, 0, 0.2])
    places = {cpu: t for cpu, t in enumerate(threads) if cpu == 1 or rng.random() >= offline}

    def by(key):
        groups = {}
        for cpu, place in places.items():
            groups.setdefault(key(place), set()).add(cpu)
        return tuple(sorted(map(frozenset, groups.values()), key=min))

    ids = node_ids + rng.choice([[], [], [250, 251]])
    nodes = tuple(
        NumaNode(
            id_,
            frozenset(cpu for cpu, place in places.items() if place[0] == id_),
            has_memory=id_ == ids[0] or rng.random() < 0.7,
            distances={other: 10 + abs(other - id_) for other in ids},
        )
        for id_ in ids
    )
    return Topology(
        online=frozenset(places),
        cores=by(lambda place: place[:3]),
        l3=rng.choice([by(lambda place: place[:2])] * 3 + [by(lambda place: place[0] // 4), ()]),
        sockets=by(lambda place: place[0] // 4),
        reported_nodes=nodes if len(ids) > 1 or rng.random() < 0.5 else (),
    )


def amount(rng, topology):
    count = rng.randint(1, max(1, len(topology.online) // 4))
    return Amount(rng.choice([str(count), f"{rng.randint(1, 30)}%", "12.5%"]))


def intent_for(rng, topology):
    def some_cpus():
        return frozenset(rng.sample(sorted(topology.online), min(2, len(topology.online))))

    def size():
        return Size(amount(rng, topology)) if rng.random() < 0.85 else Size(cpuset=some_cpus())

    isolated = rng.choice([None, Isolated(amount(rng, topology)), Isolated(cpuset=some_cpus())])
    if len(topology.cpu_nodes) > 1 and rng.random() < 0.5:
        one = frozenset({rng.choice(topology.cpu_nodes).id})
        isolated = rng.choice([Isolated(numa_node_count=1), Isolated(numa_nodes=one)])
        isolated = replace(isolated, exclusive_memory=rng.random() < 0.5)
    pools = {name: size() for name in ("reclaimed", "ingress", "db") if rng.random() < 0.45}
    if rng.random() < 0.15:
        pools.update(shared=size(), spare=Size(REST))
    own = size()
    reserved = Reserved(own.cpus, own.cpuset, spread=bool(own.cpus) and rng.random() < 0.3)
    return Intent(reserved, isolated, pools, whole_cores=rng.random() < 0.75)


def fitting(rng):
    for _ in range(200):
        topology = machine(rng)
        intent = intent_for(rng, topology)
        allocation = attempt(intent, topology)
        if allocation:
            return topology, intent, allocation
    pytest.fail("nothing fits")


def attempt(intent, topology):
    try:
        return allocate(intent, topology)
    except InputError as error:
        assert all(each.field and each.cause and each.fix for each in error.problems)
        return None


def sizes(intent):
    return {"reserved": intent.reserved, "isolated": intent.isolated or Size(), **intent.pools}


def touched(groups, cpus):
    return [group for group in groups if group & cpus]


def fewest(groups, free, count):
    totals = itertools.accumulate(sorted((len(group & free) for group in groups), reverse=True))
    return 1 + sum(total < count for total in totals)


@seeded
@given(dice)
def test_the_sets_partition_the_online_cpus_and_shared_is_never_empty(rng):
    topology, intent, allocation = fitting(rng)
    assert sorted(itertools.chain(*allocation.cpus.values())) == sorted(topology.online)
    assert allocation.cpus["shared"]
    assert set(allocation.reasons) == {name for name, cpus in allocation.cpus.items() if cpus}
    shuffled = replace(intent, pools=dict(reversed(intent.pools.items())))
    assert allocate(shuffled, topology) == allocation


@seeded
@given(dice)
def test_lists_are_exact_and_amounts_round_up_by_less_than_a_core(rng):
    topology, intent, allocation = fitting(rng)
    left = topology.online - allocation.cpus["reserved"] - allocation.cpus["isolated"]
    for name, size in sizes(intent).items():
        cpus = allocation.cpus[name]
        cores = touched(topology.cores, cpus)
        if size.cpuset:
            warned = any(f"{name}.cpuset splits" in each for each in allocation.warnings)
            assert cpus == size.cpuset
            assert warned == (intent.whole_cores and union(cores) != cpus)
        elif size.cpus and size.cpus != REST:
            base, text = len(left if name in intent.pools else topology.online), size.cpus.text
            wanted = math.ceil(Fraction(text[:-1]) * base / 100) if "%" in text else int(text)
            if intent.whole_cores:
                assert union(cores) == cpus
                assert wanted <= len(cpus) < wanted + max(map(len, cores))
                assert len(cpus) == wanted or "rounded up" in allocation.reasons[name]
            else:
                assert len(cpus) == wanted


@seeded
@given(dice)
def test_reserved_takes_the_lowest_cores_or_what_kubelet_would(rng):
    topology, intent, allocation = fitting(rng)
    intent = replace(intent, reserved=Reserved(Amount(str(rng.randint(1, 5)))))
    allocation = attempt(intent, topology)
    if allocation:
        first = [name for name, size in sizes(intent).items() if size.cpus is None]
        free = topology.online - union(allocation.cpus[name] for name in first)
        cpus = allocation.cpus["reserved"]
        if intent.whole_cores:
            cores = touched(topology.cores, cpus)
            assert cores == [core for core in topology.cores if core <= free][: len(cores)]
        else:
            assert cpus == take_packed(topology, free, len(cpus))


@seeded
@given(dice)
def test_spread_is_even_over_the_nodes_that_are_not_isolated(rng):
    topology = machine(rng)
    *nodes, last = topology.cpu_nodes
    isolated = Isolated(numa_nodes=frozenset({last.id})) if nodes else None
    reserved = Reserved(amount(rng, topology), spread=True)
    allocation = attempt(Intent(reserved, isolated), topology)
    if allocation:
        cpus, widest = allocation.cpus["reserved"], max(map(len, topology.cores))
        most = max(len(node.cpus & cpus) for node in topology.nodes)
        for node in nodes or [last]:
            assert node.cpus <= cpus or len(node.cpus & cpus) >= most - widest


@seeded
@given(dice)
def test_isolation_starts_from_the_far_end_with_memory_first(rng):
    topology = machine(rng)
    far = sorted(topology.cpu_nodes, key=lambda n: (n.has_memory, min(n.cpus)), reverse=True)
    count = rng.randint(1, len(far))
    by_nodes = attempt(Intent(isolated=Isolated(numa_node_count=count)), topology)
    assert bool(by_nodes) == (count < len(far))
    if by_nodes:
        wanted = union(node.cpus for node in far[:count])
        by_count = allocate(Intent(isolated=Isolated(Amount(str(len(wanted))))), topology)
        assert by_nodes.cpus["isolated"] == by_count.cpus["isolated"] == wanted
    if len(topology.cores) > 1:
        one = allocate(Intent(isolated=Isolated(Amount("1"))), topology)
        assert one.cpus["isolated"] == touched(topology.cores, far[0].cpus)[-1]


@seeded
@given(dice)
def test_a_pool_stays_within_as_few_nodes_and_caches_as_it_can(rng):
    topology = machine(rng)
    count = rng.randint(1, max(1, len(topology.online) * 2 // 3))
    pools = {"ingress": Size(Amount(str(count)))}
    intent = Intent(Reserved(Amount("1")), None, pools, whole_cores=rng.random() < 0.7)
    allocation = attempt(intent, topology)
    if allocation:
        cpus, free = allocation.cpus["ingress"], topology.online - allocation.cpus["reserved"]
        nodes = [node.cpus for node in topology.nodes]
        used = fewest(nodes, free, count)
        assert len(touched(nodes, cpus)) == used
        options = [union(each) & free for each in itertools.combinations(nodes, used)]
        if topology.l3:
            best = min(fewest(topology.l3, each, count) for each in options if len(each) >= count)
            assert len(touched(topology.l3, cpus)) == best


@seeded
@given(dice)
def test_percentages_that_total_100_fit_as_long_as_shared_keeps_a_core(rng):
    topology = machine(rng)
    first, second = rng.randint(1, 49), rng.randint(1, 49)
    others = {"ingress": Size(Amount(f"{first}%")), "reclaimed": Size(Amount(f"{second}%"))}
    shared = {"shared": Size(Amount(f"{100 - first - second}%"))}
    with_rest = attempt(Intent(Reserved(Amount("1")), None, others), topology)
    with_share = attempt(Intent(Reserved(Amount("1")), None, {**others, **shared}), topology)
    assert (with_share and with_share.cpus) == (with_rest and with_rest.cpus)


@seeded
@given(dice)
def test_a_count_is_refused_only_when_it_would_leave_shared_nothing(rng):
    topology = machine(rng)
    count = rng.randint(max(1, len(topology.online) - 9), len(topology.online) + 1)
    intent = Intent(Reserved(Amount(str(count))), whole_cores=rng.random() < 0.5)
    kept = len(topology.cores[-1]) if intent.whole_cores else 1
    assert bool(attempt(intent, topology)) == (count <= len(topology.online) - kept)


@seeded
@given(dice)
def test_resizing_a_pool_moves_neither_reserved_nor_isolated(rng):
    topology, intent, before = fitting(rng)
    pools = {**intent.pools, "another": Size(amount(rng, topology))}
    if intent.pools.get("reclaimed", Size()).cpus:
        pools["reclaimed"] = Size(amount(rng, topology))
    after = attempt(replace(intent, pools=pools), topology)
    if after:
        for name in ("reserved", "isolated"):
            assert after.cpus[name] == before.cpus[name]


@seeded
@given(dice)
def test_memory_nodes(rng):
    topology, intent, allocation = fitting(rng)
    ordinary = frozenset(node.id for node in topology.nodes if node.has_memory)
    kept = EMPTY
    if intent.isolated and intent.isolated.exclusive_memory:
        kept = {node.id for node in topology.nodes if node.cpus & allocation.cpus["isolated"]}
    assert set(allocation.mems) == set(allocation.cpus)
    for name, mems in allocation.mems.items():
        assert mems and mems <= ordinary
        if name == "isolated" and kept:
            assert mems >= kept & ordinary
        else:
            assert mems == ordinary - kept
