import itertools
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.fake_cgroups import FakeTree
from tests.support.machines import regular
from tests.support.pods import BOUND, CLASS, DEDICATED, EXCLUSIVE, PARTITIONED, pod
from tuning.features.cpu.allocate import allocate
from tuning.features.pods.partition_files import make_way
from tuning.features.pods.placer import PodPlacer
from tuning.host import store
from tuning.host.cgroups.reconciler import Reconciler
from tuning.host.cgroups.tree import Cgroups, cgroup_of
from tuning.model import layout
from tuning.model.allocation import birth_pool
from tuning.model.idset import EMPTY, format_list, union
from tuning.model.idset import parse_list as ids
from tuning.model.intent import Amount, Intent, Isolated, Reserved, Size
from tuning.model.pod_scheme import PodScheme

# Node n has the cores 3n to 3n + 2, and CPUs c and c + 9 are siblings.
TOPOLOGY = regular(1, 3, 9, 2)
BASE = Intent(
    Reserved(Amount("2")),
    Isolated(numa_nodes=ids("2")),
    {"reclaimed": Size(Amount("2")), "web": Size(Amount("2"))},
    reclaim_best_effort=True,
)
INTENTS = [
    BASE,
    replace(BASE, pools={"web": Size(Amount("4"))}),
    replace(BASE, isolated=Isolated(numa_nodes=ids("1-2"), exclusive_memory=True), pools={}),
    replace(BASE, isolated=Isolated(numa_nodes=ids("1"))),
    replace(BASE, isolated=Isolated(cpus=Amount("4"))),
    replace(BASE, isolated=None),
]
WEB = {"nodetune.io/pool": "web"}
MARKINGS = [DEDICATED, BOUND, EXCLUSIVE, {}, WEB, {CLASS: "reclaimed"}, {CLASS: "system"}]
MARKINGS += [PARTITIONED] * 3
KINDS = list(itertools.product((2, 1), ("systemd", "cgroupfs")))
every_kind = pytest.mark.parametrize(("version", "driver"), KINDS)
ID = "ab" * 32
NAMES = {
    "systemd": [f"cri-containerd-{ID}.scope", f"crio-{ID}.scope", f"crio-conmon-{ID}.scope"],
    "cgroupfs": [ID, f"crio-{ID}", f"crio-conmon-{ID}"],
}


class World:
    def __init__(self, version, driver):
        self.scheme = PodScheme("", driver)
        self.tree = FakeTree(version, self.scheme.has_units, TOPOLOGY)
        self.tree.birth_sets = self._birth_sets
        self.listed, self.running, self.api_is_up = {}, {}, True
        self.apply(BASE)
        for parent in self.scheme.parents.values():
            self.tree.create(cgroup_of(parent))
        self.round()

    def _birth_sets(self, unit):
        if not self.scheme.uid_in(unit):
            return {}
        qos = "BestEffort" if "besteffort" in unit else "Burstable"
        pool = birth_pool(qos, self.intent, self.allocation)
        return {
            layout.CPUS: format_list(self.allocation.cpus[pool]),
            layout.MEMS: format_list(self.allocation.mems[pool]),
        }

    def apply(self, intent):
        self.intent, self.allocation = intent, allocate(intent, TOPOLOGY)
        make_way(self.tree, self.allocation)
        self.tree.reload()
        self.restart()

    def restart(self):
        self.keeper = PodPlacer(
            Reconciler(self.tree, self.scheme), self.intent, self.allocation, TOPOLOGY
        )

    def damage(self):
        self.tree.files[store.CHECKPOINT] = '{"version": 1, "placem'
        self.restart()

    def round(self):
        self.tree.writes.clear()
        writes = self.keeper.round(list(self.listed.values()) if self.api_is_up else None)
        assert writes.failures == []
        return self.tree.writes

    def start(self, uid, cpu="1", marking=DEDICATED, qos="Guaranteed", seen_first=True, name=None):
        self.listed[uid] = pod(uid, cpu, qos=qos, annotations=marking)
        if seen_first:
            self.round()
        home = cgroup_of(self.scheme.pod(uid, qos))
        name = name or NAMES[self.scheme.driver][0].replace("ab", f"{int(uid[-2:]):02}", 1)
        self.running[uid] = f"{home}/{name}"
        self.tree.create(self.running[uid])
        self.tree.groups[self.running[uid]].has_tasks = True
        for cgroup in self.tree.within(home):
            self.tree.groups[cgroup].quota = "100000"

    def end(self, uid):
        self.listed.pop(uid, None)
        self.tree.remove(self.running.pop(uid).rpartition("/")[0])

    def cpus(self):
        return {uid: self.tree.effective(cgroup) for uid, cgroup in self.running.items()}

    def quotas(self, uid):
        home = self.running[uid].rpartition("/")[0]
        return {self.tree.groups[each].quota for each in self.tree.within(home)}

    def partitions(self):
        valid = self.tree.partitions.valid
        return {self.scheme.uid_in(each.rpartition("/")[2]): valid[each] for each in valid}

    def assignments(self):
        return {each.request.uid: each.cpus for each in self.keeper.placements if each.is_dedicated}


class Life(RuleBasedStateMachine):
    def __init__(self, version, driver):
        super().__init__()
        self.world, self.serial = World(version, driver), itertools.count(10)
        self.held, self.seen, self.was_blind = {}, {}, False
        self.world.tree.after_write = self.no_write_moves_a_pod_onto_anothers_cpus

    def no_write_moves_a_pod_onto_anothers_cpus(self):
        now, assigned = self.world.cpus(), self.world.assignments()
        for uid, cpus in now.items():
            gained = cpus - self.seen.get(uid, cpus)
            for other in now.keys() - {uid}:
                assert not gained & assigned.get(other, EMPTY), (uid, other)
                assert not gained & assigned.get(uid, EMPTY) & now[other], (uid, other)
        self.seen = now

    def pick(self, index):
        return list(self.world.running)[index % len(self.world.running)]

    @precondition(lambda self: len(self.world.running) < 6)
    @rule(
        cpu=st.sampled_from(["500m", "2", "3", "7"]),
        marking=st.sampled_from(MARKINGS),
        qos=st.sampled_from(["Guaranteed", "Burstable", "BestEffort"]),
        seen_first=st.booleans(),
    )
    def come(self, cpu, marking, qos, seen_first):
        self.world.start(f"p-{next(self.serial)}", cpu, marking, qos, seen_first)

    @precondition(lambda self: self.world.running)
    @rule(index=st.integers(0, 5), lingers=st.booleans())
    def go(self, index, lingers):
        if lingers:
            self.world.listed.pop(self.pick(index), None)
        else:
            self.world.end(self.pick(index))

    @precondition(lambda self: self.world.running)
    @rule(index=st.integers(0, 5), cpus=st.integers(1, 7))
    def resize(self, index, cpus):
        listed, uid = self.world.listed, self.pick(index)
        if uid in listed:
            listed[uid] = replace(listed[uid], cpu_millis=cpus * 1000)

    @rule(index=st.sampled_from(range(len(INTENTS))))
    def change_the_profile(self, index):
        self.world.apply(INTENTS[index])
        isolated = self.world.allocation.cpus["isolated"]
        self.held = {uid: cpus for uid, cpus in self.held.items() if cpus <= isolated}

    @rule(is_up=st.booleans())
    def api(self, is_up):
        self.world.api_is_up = is_up

    @rule(damaged=st.booleans())
    def restart(self, damaged):
        self.world.restart()
        if damaged:
            self.world.damage()
            # Only the checkpoint knew that a pod which has left the API was dedicated.
            self.held = {uid: cpus for uid, cpus in self.held.items() if uid in self.world.listed}

    @invariant()
    def a_round_puts_everything_right(self):
        world = self.world
        self.seen = world.cpus()
        world.round()
        now, assigned = world.cpus(), world.assignments()
        is_blind = store.load_checkpoint(world.tree) is None
        for uid, cpus in self.held.items():
            if uid in now and (uid in world.listed or not self.was_blind):
                assert cpus <= now[uid], "an assigned pod keeps its CPUs"
                assert all(not cpus & now[other] for other in now.keys() - {uid}) or is_blind
        if not is_blind:
            self.held = {uid: cpus for uid, cpus in assigned.items() if uid in now}
            self.check_placements(now, assigned)
        self.was_blind = is_blind
        assert all(world.tree.effective(each) for each in world.tree.groups)
        assert all(world.tree.effective(each, "mems") for each in world.tree.groups)
        assert world.round() == []

    def check_placements(self, now, assigned):
        world = self.world
        isolated = world.allocation.cpus["isolated"]
        assert sum(map(len, assigned.values())) == len(union(assigned.values()) & isolated)
        for uid, cpus in now.items():
            assert cpus & isolated == assigned.get(uid, EMPTY)
        for each in world.keeper.placements:
            if each.request.uid in now:
                assert now[each.request.uid] == each.cpus
                mems = world.tree.effective(world.running[each.request.uid], "mems")
                assert mems == (each.mems or TOPOLOGY.memory_nodes)
                assert not each.is_dedicated or world.quotas(each.request.uid) == {""}
        assert world.partitions() == {
            each.request.uid: each.cpus
            for each in world.keeper.placements
            if each.is_partition and each.request.uid in now and world.tree.has_partitions
        }
        assert bool(world.tree.partitions.exclusive) == bool(world.partitions())


@every_kind
def test_exclusivity_holds_whatever_happens(version, driver):
    run_state_machine_as_test(
        lambda: Life(version, driver),
        settings=settings(
            max_examples=25,
            stateful_step_count=25,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.mark.parametrize(
    ("cgroup", "value"), [("kubepods/burstable", "0-17"), ("kubepods", "1"), ("kubepods", "")]
)
def test_the_v1_tree_refuses_what_the_kernel_does(cgroup, value):
    with pytest.raises(OSError, match="cpuset"):
        Cgroups(World(1, "cgroupfs").tree).configure(cgroup, layout.CPUS, value)


@pytest.mark.parametrize(
    ("scheme", "qos", "cgroup"),
    [
        (PodScheme(), "Guaranteed", "kubepods.slice/kubepods-poda_b.slice"),
        (
            PodScheme(),
            "BestEffort",
            "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-poda_b.slice",
        ),
        (
            PodScheme("/kubelet"),
            "Guaranteed",
            "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-poda_b.slice",
        ),
        (PodScheme("", "cgroupfs"), "Guaranteed", "kubepods/poda-b"),
        (PodScheme("/k", "cgroupfs"), "Burstable", "k/kubepods/burstable/poda-b"),
    ],
)
def test_kubelets_names(scheme, qos, cgroup):
    assert cgroup_of(scheme.pod("a-b", qos)) == cgroup
    assert [scheme.uid_in(name) for name in cgroup.split("/")][-2:] == [None, "a-b"]


@every_kind
@pytest.mark.parametrize("runtime", range(3))
def test_a_quota_is_lifted_and_comes_back_under_every_runtime(version, driver, runtime):
    world = World(version, driver)
    world.start("p-10", marking=EXCLUSIVE, name=NAMES[driver][runtime])
    world.round()
    assert (world.cpus(), world.quotas("p-10")) == ({"p-10": ids("6-8,15-17")}, {""})
    world.apply(replace(BASE, isolated=None))
    world.round()
    assert world.cpus() == {"p-10": world.allocation.cpus["shared"]}
    assert world.quotas("p-10") == {"100000"}


@every_kind
def test_a_quota_that_could_not_be_restored_is_tried_again(version, driver, monkeypatch):
    def refuse(*_):
        raise OSError(5, "Input/output error")

    world = World(version, driver)
    world.start("p-10")
    world.round()
    world.apply(replace(BASE, isolated=None))
    with monkeypatch.context() as patch:
        patch.setattr(Cgroups, "set_limit", refuse)
        assert world.keeper.round(list(world.listed.values())).failures
    world.round()
    assert world.quotas("p-10") == {"100000"}


@every_kind
def test_a_waiting_pod_is_placed_only_once_the_first_has_really_left(version, driver):
    world = World(version, driver)
    for uid in ("p-10", "p-11"):
        world.start(uid, marking=EXCLUSIVE)
    del world.listed["p-10"]
    world.round()
    assert world.cpus() == {"p-10": ids("6-8,15-17"), "p-11": world.allocation.cpus["shared"]}
    world.end("p-10")
    world.round()
    assert world.cpus() == {"p-11": ids("6-8,15-17")}


@every_kind
def test_with_no_checkpoint_and_no_api_nobody_moves(version, driver):
    world = World(version, driver)
    for number, marking in enumerate(MARKINGS[3:], 10):
        world.start(f"p-{number}", marking=marking)
    world.round()
    before = world.cpus()
    world.api_is_up = False
    world.damage()
    assert world.round() == []
    assert world.cpus() == before


@every_kind
def test_a_pod_between_containers_leaves_the_cpus_that_it_lost(version, driver):
    world = World(version, driver)
    world.start("p-10")
    world.round()
    world.tree.groups[world.running["p-10"]].has_tasks = False
    world.listed["p-10"] = replace(world.listed["p-10"], annotations={})
    world.round()
    assert world.cpus() == {"p-10": world.allocation.cpus["shared"]}


def test_a_pod_that_inherits_its_cpus_does_not_follow_a_widening_parent():
    world = World(2, "cgroupfs")
    world.start("p-10", marking={}, qos="Burstable")
    world.round()
    world.start("p-11", marking=EXCLUSIVE, qos="Burstable")
    world.round()
    assert world.cpus() == {"p-10": world.allocation.cpus["shared"], "p-11": ids("6-8,15-17")}


@every_kind
def test_a_containers_memory_nodes_are_left_to_kubelet_where_it_binds_them(version, driver):
    world = World(version, driver)
    world.start("p-10", marking={})
    world.round()
    Cgroups(world.tree).configure(world.running["p-10"], layout.MEMS, "1")
    assert world.keeper.round(list(world.listed.values()), {layout.MEMS}).count == 0
    world.round()
    assert world.tree.effective(world.running["p-10"], "mems") == TOPOLOGY.memory_nodes
