import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuning.features.blkio.goals import Budget
from tuning.features.blkio.shares import divide, parent_weight, wanted_limits
from tuning.model.blkio import LEAST, IoHome
from tuning.model.pod_scheme import CgroupKey

FREE = dict.fromkeys("ab", 1000)


@pytest.mark.parametrize(
    ("ceilings", "found", "rates", "shares"),
    [
        (FREE, {}, {}, {"a": 500, "b": 500}),
        (FREE, {"a": 500, "b": 500}, {"a": 490, "b": 0}, {"a": 950, "b": 50}),
        (FREE, {"a": 500, "b": 500}, {"a": 490, "b": 100}, {"a": 865, "b": 135}),
        (FREE, {"a": 950, "b": 50}, {"a": 950, "b": 49}, {"a": 500, "b": 500}),
        (FREE, {"a": 950, "b": 50}, {"a": 10, "b": 10}, {"a": 950, "b": 50}),
        ({"a": 100, "b": 1000}, {}, {}, {"a": 100, "b": 900}),
        ({"a": 100, "b": 200}, {}, {}, {"a": 100, "b": 200}),
        (FREE, {"a": 1000}, {}, {"a": 666, "b": 334}),
        ({"a": 1000}, {"a": 50}, {}, {"a": 1000}),
    ],
)
def test_a_total_goes_where_it_is_used(ceilings, found, rates, shares):
    assert divide(1000, ceilings, found, rates) == shares


def test_a_share_so_small_that_the_kernel_falls_short_of_it_still_grows():
    a, b = (CgroupKey(name, "sda", "readIops") for name in "ab")
    homes = {name: IoHome(name, (name,)) for name in "ab"}
    budget = Budget("", "", "readIops", 60, ("a", "b"), ("sda",))
    assert wanted_limits([budget], homes, {a: 57, b: 3}, {a: 49, b: 2}) == {a: 30, b: 30}


amounts = st.integers(LEAST, 10**6)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    total=st.integers(20, 10**6),
    own=st.lists(st.none() | st.integers(20, 10**6), min_size=1, max_size=3),
    data=st.data(),
)
def test_no_total_is_passed_or_wasted_and_a_division_stays(total, own, data):
    uids = tuple(map(str, range(len(own))))
    homes = {
        uid: IoHome(uid, tuple(f"{uid}/{n}" for n in range(data.draw(st.integers(1, 3)))))
        for uid in uids
    }
    budgets = [
        *(Budget("", "", "readIops", n, (uid,), ("sda",)) for uid, n in zip(uids, own) if n),
        Budget("", "", "readIops", total, uids, ("sda",)),
    ]
    knobs = st.sampled_from(
        [CgroupKey(c, "sda", "readIops") for h in homes.values() for c in h.throttled]
    )
    found, rates = (data.draw(st.dictionaries(knobs, amounts)) for _ in range(2))
    limits = wanted_limits(budgets, homes, found, rates)
    assert min(limits.values()) >= LEAST
    assert sum(limits.values()) == min(total, sum(each or total for each in own))
    for uid, most in zip(uids, own):
        assert sum(n for knob, n in limits.items() if knob.cgroup[0] == uid) <= (most or total)
    assert wanted_limits(budgets, homes, limits, {}) == limits


@pytest.mark.parametrize(
    ("now", "pods", "weight"),
    [
        (10, [(300, 0)], 300),
        (10, [(300, 0), (10, 0)], 10),
        (10, [(300, 200), (10, 0)], 300),
        (300, [(300, 0), (10, 200)], 10),
        (10, [(300, 20), (10, 180)], 39),
        (39, [(300, 22), (10, 178)], 39),
        (300, [(300, 1), (10, 1)], 300),
    ],
)
def test_a_parent_weighs_what_its_busy_pods_weigh(now, pods, weight):
    assert parent_weight(now, pods) == weight
