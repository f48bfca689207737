from dataclasses import replace

import pytest

from tests.support.machines import GIB, regular
from tuning.features.cpu.allocate import allocate
from tuning.features.pods.place import place
from tuning.model.idset import EMPTY, format_list
from tuning.model.idset import parse_list as ids
from tuning.model.intent import Amount, Intent, Isolated, Qos, Reserved, Size
from tuning.model.kube.placement import PodRequest

# Node n has the cores 2n and 2n + 1, and 8Gi. CPUs c and c + 8 are siblings.
TOPOLOGY = regular(1, 4, 8, 2, node_gib=8)
INTENT = Intent(Reserved(Amount("2")), Isolated(numa_nodes=ids("1-3")))
BOUND, EXCLUSIVE = {"numa_binding": True}, {"numa_binding": True, "numa_exclusive": True}
SHARED = ("1,9", None)


def asks(cpus, uid="z", gib=0, **wishes):
    millis = int(cpus * 1000)
    return PodRequest(uid, uid, "Guaranteed", "dedicated", "", None, millis, gib * GIB, **wishes)


def placed(*claims, held=None, policy="best-effort", topology=TOPOLOGY, busy=EMPTY, intent=INTENT):
    intent = replace(intent, qos=Qos(topology_policy=policy))
    earlier = {uid: ids(cpus) for uid, cpus in (held or {}).items()}
    return place(intent, allocate(intent, topology), topology, claims, earlier, busy)


def sets(placement):
    return format_list(placement.cpus), placement.mems and format_list(placement.mems)


def with_node(id_, **fields):
    nodes = [replace(each, **fields) if each.id == id_ else each for each in TOPOLOGY.nodes]
    return replace(TOPOLOGY, reported_nodes=tuple(nodes))


@pytest.mark.parametrize(
    ("claim", "wanted"),
    [
        (asks(0), ("2,10", None)),
        (asks(2.1), ("2-3,10-11", None)),
        (asks(1, **BOUND), ("2,10", "1")),
        (asks(5, **BOUND), SHARED),
        (asks(1, **EXCLUSIVE), ("2-3,10-11", "1")),
        (asks(4, **EXCLUSIVE), ("2-3,10-11", "1")),
        (asks(5, **EXCLUSIVE), ("2-3,6-7,10-11,14-15", "1,3")),
        (asks(13, **EXCLUSIVE), SHARED),
        (asks(1, gib=9, **EXCLUSIVE), ("2-3,6-7,10-11,14-15", "1,3")),
        (asks(1, gib=9, **BOUND), SHARED),
        (asks(1, gib=9), ("2,10", None)),
    ],
)
def test_one_pod_on_an_empty_node(claim, wanted):
    (found,) = placed(claim)
    assert sets(found) == wanted
    assert bool(found.problem) == (wanted == SHARED)


def test_small_pods_fill_one_node_so_that_others_stay_whole():
    found = placed(asks(1, "a"), asks(1, "b"), asks(1, "c", **EXCLUSIVE), held={"a": "4,12"})
    assert list(map(sets, found)) == [("4,12", None), ("5,13", None), ("2-3,10-11", "1")]


@pytest.mark.parametrize(
    ("policy", "one_free_node", "scattered", "large"),
    [
        ("none", ("3-4,11-12", None), ("3,5,11,13", None), ("2-4,10-12", None)),
        ("best-effort", ("4-5,12-13", None), ("3,5,11,13", None), ("2-4,10-12", None)),
        ("restricted", ("4-5,12-13", "2"), SHARED, ("2-4,10-12", "1-2")),
        ("single-numa-node", ("4-5,12-13", "2"), SHARED, SHARED),
    ],
)
def test_topology_policies(policy, one_free_node, scattered, large):
    def last(cpus, **held):
        others = [asks(1, uid) for uid in held]
        return sets(placed(*others, asks(cpus), held=held, policy=policy)[-1])

    assert last(4, a="2,10") == one_free_node
    assert last(4, a="2,10", b="4,12", c="6,14") == scattered
    assert last(6) == large


def test_a_refusal_shows_the_arithmetic():
    found = placed(asks(1, "a"), asks(5, **EXCLUSIVE), held={"a": "2,10"}, busy=ids("4,12"))
    assert found[-1].problem == (
        "it needs 5 CPUs in whole NUMA nodes of its own; 12 isolated − 2 assigned − 2 that "
        "another pod has yet to leave leaves 8 (in whole cores, node 1: 2 of 4, node 2: 2 of 4, "
        "node 3: 4 of 4)"
    )
    assert "isolates none" in placed(asks(1), intent=Intent())[0].problem


def test_a_refusal_counts_pods_that_were_placed_after_it():
    assert "12 isolated − 2 assigned leaves 10" in placed(asks(14, "a"), asks(1, "b"))[0].problem


def test_a_node_without_memory_lends_the_nearest():
    distances = {0: 30, 1: 10, 2: 30, 3: 12}
    topology = with_node(1, has_memory=False, memory_bytes=0, distances=distances)
    (found,) = placed(asks(1, gib=1, **BOUND), topology=topology)
    assert sets(found) == ("2,10", "3")


def test_bound_memory_adds_up_and_huge_pages_do_not_count():
    claims = [asks(1, uid, gib=5, **BOUND) for uid in "abc"]
    found = placed(*claims, topology=with_node(1, hugepages={"hugepages-1Gi": 4 * GIB}))
    assert list(map(sets, found)) == [("4,12", "2"), ("6,14", "3"), SHARED]
    assert "needs 5Gi of memory beside its CPUs, and NUMA node 1 has 4Gi" in found[2].problem


@pytest.mark.parametrize(
    ("claim", "held", "wanted", "is_short"),
    [
        (asks(4, **BOUND), "5,13", ("4-5,12-13", "2"), False),
        (asks(6, **BOUND), "5,13", ("5,13", "2"), True),
        (asks(1), "4-5,12-13", ("4-5,12-13", None), False),
        (asks(5, **EXCLUSIVE), "4-5,12-13", ("2-5,10-13", "1-2"), False),
        (asks(14), "5,13", ("5,13", None), True),
    ],
)
def test_a_resized_pod_keeps_what_it_holds(claim, held, wanted, is_short):
    (found,) = placed(claim, held={"z": held})
    assert (sets(found), bool(found.problem), found.is_dedicated) == (wanted, is_short, True)


def test_a_growing_pod_stays_on_as_few_nodes_as_it_can():
    for policy in ("best-effort", "restricted"):
        (found,) = placed(asks(6), held={"z": "7,15"}, policy=policy)
        assert sum(bool(node.cpus & found.cpus) for node in TOPOLOGY.nodes) == 2
        assert (len(found.cpus), found.problem) == (6, "")


def test_the_oldest_waiting_pod_goes_first_but_displaces_nobody():
    old, new = replace(asks(12, "b"), created="2025"), replace(asks(12, "a"), created="2026")
    assert [each.request.uid for each in placed(new, old) if each.is_dedicated] == ["b"]
    found = placed(new, old, held={"a": "2-7,10-15"})
    assert [each.request.uid for each in found if each.is_dedicated] == ["a"]


@pytest.mark.parametrize(
    ("pod_class", "pool", "wanted"),
    [
        ("system", None, ("system", "0-1,3,8-9,11")),
        ("shared", None, ("shared", "1,3,9,11")),
        ("shared", "web", ("web", "2,10")),
        ("reclaimed", None, ("shared", "1,3,9,11")),
    ],
)
def test_other_classes_go_to_their_pools(pod_class, pool, wanted):
    isolated = Isolated(numa_nodes=ids("2-3"), exclusive_memory=True)
    intent = replace(INTENT, isolated=isolated, pools={"web": Size(cpuset=ids("2,10"))})
    (found,) = placed(replace(asks(1), pod_class=pod_class, pool=pool), intent=intent)
    assert (found.home, *sets(found)) == (*wanted, "0-1")


def test_a_pod_goes_where_its_huge_pages_are():
    topology, wish = with_node(3, hugepages={"hugepages-2Mi": GIB}), {"hugepages-2Mi": GIB}
    first, second, unbound = placed(
        asks(1, "a", huge_pages=wish, **BOUND),
        asks(1, "b", huge_pages=wish, **BOUND),
        asks(1, "c", huge_pages=wish),
        topology=topology,
    )
    assert (sets(first), sets(second)) == (("6,14", "3"), SHARED)
    assert "1Gi of hugepages-2Mi" in second.problem
    assert unbound.is_dedicated
