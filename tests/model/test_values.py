from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.machines import regular
from tuning.model import codec, quantity
from tuning.model.idset import format_list, parse_list, parse_mask
from tuning.model.intent import Amount, BlockIo, Intent, Isolated, Reserved, Size
from tuning.model.topology import NumaNode, Topology

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)


@pytest.mark.parametrize(
    "text", ["0-3,8", " 0 - 3 , 8\n", "8 0-3", "0–3,8,", "0,1,2,3,8", "1-2,0-3,2,8,8"]
)
def test_spellings_of_a_list(text):
    assert parse_list(text) == {0, 1, 2, 3, 8}


@pytest.mark.parametrize("text", ["3-0", "-1", "1-", "a", "1.5", "0-99999999", "0-1-2", "²", "0;1"])
def test_a_bad_list_is_refused(text):
    with pytest.raises(ValueError, match=r"number|backwards|highest"):
        parse_list(text)


def test_a_wide_range_that_repeats_is_expanded_once():
    assert len(parse_list("0-65535," * 20_000 + " " * 200_000)) == 65536


@seeded
@given(st.frozensets(st.integers(0, 70)))
def test_lists_round_trip(ids):
    assert parse_list(format_list(ids)) == ids


@pytest.mark.parametrize(
    ("mask", "ids"), [("", ""), ("f", "0-3"), ("1,00000003", "0-1,32"), ("00000000,80000000", "31")]
)
def test_masks(mask, ids):
    assert format_list(parse_mask(mask)) == ids


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1.5Gi", 3 << 29),
        ("1G", 10**9),
        ("100m", Fraction(1, 10)),
        ("1e3", 1000),
        ("1E", 10**18),
        (".5", Fraction(1, 2)),
        ("+2k", 2000),
        ("9007199254740993", 2**53 + 1),
    ],
)
def test_quantities_are_exact(text, value):
    assert quantity.parse_quantity(text) == value


@pytest.mark.parametrize("text", ["", "Gi", "1GB", "1gi", "1K", "-1", "1e999", "1 Gi", "1.2.3"])
def test_a_bad_quantity_is_refused(text):
    with pytest.raises(ValueError, match="not a quantity"):
        quantity.parse_quantity(text)


def test_fractions_round_up_as_in_kubernetes():
    assert (quantity.parse_bytes("1500m"), quantity.parse_millis("100u")) == (2, 1)


@seeded
@given(st.integers(0, 5000), st.integers(0, 50))
def test_exact_bytes_round_trip(number, shift):
    assert quantity.parse_bytes(quantity.exact_bytes(number << shift)) == number << shift


def test_numbers_for_people():
    assert [quantity.format_millis(n) for n in (0, 250, 10_000)] == ["0", "0.25", "10"]
    assert [quantity.rough_bytes(n) for n in (10, 10 << 20, 3 << 29)] == ["10", "10Mi", "1.5Gi"]


def test_records_round_trip():
    intent = Intent(
        Reserved(Amount("5%"), memory_bytes=1 << 30),
        Isolated(numa_nodes=frozenset({1, 3})),
        {"ingress": Size(cpuset=frozenset({4}))},
        blkio=(BlockIo("path", "/", {"system": 500}),),
    )
    for value in (intent, regular(devices={"eth0": -1})):
        assert codec.decode(type(value), codec.encode(value)) == value


def test_a_digest_depends_on_values_and_not_on_their_order():
    assert codec.digest({"a": 1, "b": 2}) == codec.digest({"b": 2, "a": 1})
    assert codec.digest({"a": 1}) != codec.digest({"a": 2})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "numanode should be dict"),
        ({"id": 0}, "numanode.cpus is missing"),
        ({"id": True, "cpus": ""}, "numanode.id should be int"),
        ({"id": 0, "cpus": "3-1"}, "numanode.cpus: the range"),
        ({"id": 0, "cpus": "", "distances": {"x": 1}}, "numanode.distances"),
    ],
)
def test_a_wrong_shape_names_its_field(data, message):
    with pytest.raises(ValueError, match=message):
        codec.decode(NumaNode, data)


def test_a_machine_without_numa_has_one_node():
    cpus = frozenset({1, 2})
    topology = Topology(cpus, (cpus,), (), (cpus,), ())
    assert [(node.id, node.cpus) for node in topology.cpu_nodes] == [(0, cpus)]
    assert topology.memory_nodes == {0}


def test_a_node_without_memory_uses_the_nearest():
    cpus = frozenset({0})
    bare = NumaNode(4, cpus, False, distances={0: 32, 8: 12})
    nodes = (NumaNode(0, frozenset()), bare, NumaNode(8, frozenset()))
    topology = Topology(cpus, (cpus,), (), (cpus,), nodes)
    assert [topology.nearest_memory(node) for node in nodes] == [0, 8, 8]
