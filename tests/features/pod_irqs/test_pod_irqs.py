"""Pods that ask for no interrupts, through the agent, plan, apply, verify and the way back."""

import errno
import itertools
import os
import random
import re
from dataclasses import replace

import pytest

from tests.features.kernel.test_kernel import boot, irqs, tuned
from tests.support.fake_kernel import CPU, KernelNode
from tests.support.fake_node import CGROUP, PACKED, STATIC, Killed
from tests.support.pods import DEDICATED, pod
from tuning.agent.loop import Agent
from tuning.engine.diff import diff_warnings
from tuning.engine.verify import verify
from tuning.features.pod_irqs.checks import LEFT_OVER
from tuning.features.pods.classify import classify
from tuning.host import store
from tuning.host.kubelet.unit import read_unit
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import format_list, parse_mask
from tuning.model.idset import parse_list as ids
from tuning.model.layout import IRQBALANCE
from tuning.model.wire import Result

OURS, CRIO = "nodetune.io/quiet-irqs", "irq-load-balancing.crio.io"
QUIET = {**DEDICATED, OURS: "true"}
DEFAULT, OWN_FILE = "/proc/irq/default_smp_affinity", "/etc/default/irqbalance"
LIST, EFFECTIVE = "/proc/irq/24/smp_affinity_list", "/proc/irq/24/effective_affinity_list"
CHECK, BANS = "pod kube-system/db interrupts", "pod kube-system/db irqbalance"
PLAIN, PARTLY = tuned("5-7"), tuned("5-7", irqs=True, cpuset=ids("7"))
# The default, irqbalance's bans, and IRQs 1, 24, 25 and 30, of which the last is the kernel's.
UNTOUCHED = ["0-7", "", "0-7", "6", "2,5", "7"]
OFF_5_6 = ["0-4,7", "5-6", "0-4,7", "0-4,7", "2", "7"]


class Node(KernelNode):
    """Its irqbalance has the drop-ins of the last reload, and the variables of its last start."""

    can_restart = True

    def __init__(self, root):
        super().__init__(root)
        self.make_folder("/proc/irq/24/eth0")
        self.add_unit(IRQBALANCE, "/usr/sbin/irqbalance", files=[OWN_FILE])
        self.start(IRQBALANCE)

    def reload_irqbalance(self):
        homes = (layout.RUNTIME_UNIT_DIR, layout.UNIT_DIR)
        paths = [path for home in homes for path in self.glob(f"{home}/{IRQBALANCE}.d/*.conf")]
        text = "\n".join(map(self.value, sorted(paths, key=os.path.basename)))
        files = [OWN_FILE, *re.findall("EnvironmentFile=-(.*)", text)]
        self.units[IRQBALANCE]["EnvironmentFiles"] = [f"{e} (ignore_errors=yes)" for e in files]

    def start(self, name):
        if name != IRQBALANCE:
            return super().start(name)
        self.stop(name)
        self.pid += 1
        words = map("=".join, read_unit(self, name).variables().items())
        self.put(f"/proc/{self.pid}/environ", "\0".join(words))
        return self.units[name].update(ActiveState="active", MainPID=self.pid)

    def run(self, *command, timeout=0, env=None):
        if command[1] == "reset-failed":
            return ""
        if command[1] == "try-restart" and not self.can_restart:
            raise HostError("Job for irqbalance.service failed")
        output = super().run(*command)
        if command[1] == "daemon-reload":
            self.reload_irqbalance()
        return output

    def seen(self):
        environment = self.value(f"/proc/{self.units[IRQBALANCE]['MainPID']}/environ")
        bans = re.search("CPULIST=([0-9,-]*)", environment)
        return [format_list(parse_mask(self.value(DEFAULT))), bans[1] if bans else "", *irqs(self)]

    def end_pod(self, uid):
        self.manifests = [each for each in self.manifests if each["metadata"]["uid"] != uid]
        for cgroup in (each for each in self.cgroups if f"pod{uid}." in each):
            self.put(f"{CGROUP}/{cgroup}/cgroup.events", "populated 0")

    def ask_for(self, uid, is_quiet):
        (found,) = (each for each in self.manifests if each["metadata"]["uid"] == uid)
        found["metadata"]["annotations"] = QUIET if is_quiet else DEDICATED

    def leftovers(self):
        return self.glob("/run/*irqs*") + self.glob(f"{layout.RUNTIME_UNIT_DIR}/irqbalance*")


NODE = Node


@pytest.fixture
def held(node):
    node.run_pod("db", "2", annotations=QUIET)
    assert node.apply(PLAIN).result is Result.CHANGED
    assert (node.seen(), node.faults()) == (OFF_5_6, {})
    return node


def one_round(node, agent=None):
    """Gives what it did to IRQs, irqbalance and systemd's units."""
    agent = agent or Agent(node, PACKED)
    node.steps.clear()
    agent.round(None if node.manifests is None else node.pods())
    return [each for each in node.steps if "irq" in each or "reload" in each]


def warnings(node):
    snapshot, live = node.look()
    return " ".join(diff_warnings([], snapshot.ledger.current, snapshot, live))


def check(node, target):
    snapshot, live = node.look()
    (found,) = (e for e in verify(snapshot.ledger.current, snapshot, live) if e.target == target)
    return found


@pytest.mark.parametrize(
    ("annotations", "asks"),
    [
        (QUIET, True),
        ({**DEDICATED, CRIO: "disable"}, True),
        ({**DEDICATED, CRIO: "true"}, True),
        ({**DEDICATED, CRIO: "enable"}, False),
        ({**DEDICATED, CRIO: "disable", OURS: "false"}, False),
        ({CRIO: "disable"}, False),  # the runtime's own business
        (DEDICATED, False),
    ],
)
def test_who_asks(annotations, asks):
    assert classify(pod(annotations=annotations), PLAIN).quiet_irqs is asks


@pytest.mark.parametrize(
    "more",
    [
        {"nodetune.io/containers": "app"},
        {"kubernetes.io/main-container-name": "app"},
        {"nodetune.io/shared-cpus": "true"},
    ],
)
def test_they_leave_the_own_cpus_of_a_pod_that_uses_the_shared_pool_too(node, more):
    sizes = {"app": "2", "log": "0"}
    containers = [{"name": k, "resources": {"requests": {"cpu": v}}} for k, v in sizes.items()]
    node.run_pod("db", "2", annotations={**QUIET, **more}, spec={"containers": containers})
    assert node.apply(PLAIN).result is Result.CHANGED
    assert (node.seen(), node.faults()) == (OFF_5_6, {})


def test_where_no_pod_asks_a_round_reads_nothing(node, monkeypatch):
    node.run_pod("db", "2", annotations=DEDICATED)
    node.apply(PLAIN)
    assert node.look()[1].pod_irqs is None
    agent, pods, asked = Agent(node, PACKED), node.pods(), []
    agent.round(pods)
    for name in ("exists", "line", "names", "read_bytes", "stamp", "run"):
        real = getattr(node, name)
        monkeypatch.setattr(node, name, lambda *a, real=real: asked.append(str(a)) or real(*a))
    agent.round(pods)
    assert asked and [each for each in asked if "irq" in each.replace(str(node.root), "")] == []
    assert (node.seen(), node.leftovers()) == (UNTOUCHED, ())


def test_the_agent_follows_pods_as_they_come_and_go(node):
    node.apply(PLAIN)
    agent = Agent(node, PACKED)
    node.run_pod("db", "2", annotations=QUIET)
    agent.round(node.pods(), only_pods=True)
    assert (node.seen(), node.faults(), one_round(node, agent)) == (OFF_5_6, {}, [])
    node.run_pod("rx", "1", annotations={**DEDICATED, CRIO: "disable"})
    one_round(node, agent)
    assert node.seen() == ["0-4", "5-7", "0-4", "0-4", "2", "7"]
    assert "stay on the CPUs of the pod kube-system/rx: 30 nvme0q8." in warnings(node)
    assert (node.faults(), list(agent.status.faults)) == ({}, [])
    node.end_pod("db")
    one_round(node, agent)
    assert node.seen() == ["0-6", "7", "0-6", "6", "2,5", "7"]
    node.end_pod("rx")
    one_round(node, agent)
    assert (node.seen(), node.leftovers(), node.faults()) == (UNTOUCHED, (), {})


def test_irqbalance_is_told_before_an_irq_moves_and_systemd_reloads_once(node):
    node.run_pod("db", "2", annotations=DEDICATED)
    node.apply(PLAIN)
    done = []
    for is_quiet in (True, False, True):
        node.ask_for("db", is_quiet)
        done += one_round(node)
    kinds = [re.search("reload|restart|/proc/irq|$", each)[0] for each in done]
    order = [kind for kind, _ in itertools.groupby(filter(None, kinds))]
    assert order == ["reload", *["restart", "/proc/irq"] * 3]


def test_the_ban_outlasts_a_restart_of_irqbalance(held):
    held.run("systemctl", "daemon-reload")
    held.start(IRQBALANCE)
    assert (held.seen(), held.faults(), one_round(held)) == (OFF_5_6, {}, [])


@pytest.mark.parametrize(
    ("path", "text", "bans"),
    [
        (OWN_FILE, "IRQBALANCE_BANNED_CPULIST=1", "1,5-6"),
        (OWN_FILE, 'IRQBALANCE_BANNED_CPUS="00000009"\nIRQBALANCE_BANNED_CPULIST=1', "0,3,5-6"),
        (OWN_FILE, "IRQBALANCE_BANNED_CPULIST=nonsense", "5-6"),
        (f"{CPU}/nohz_full", "7", "5-7"),
        (f"{CPU}/isolated", "4", "4-6"),
    ],
)
def test_other_bans_stay_even_those_made_meanwhile(held, path, text, bans):
    agent = Agent(held, PACKED)
    one_round(held, agent)
    held.put(path, text)
    held.sleep(60)
    one_round(held, agent)
    assert held.seen()[1] == bans


def test_an_irqbalance_that_is_stopped_stays_so_and_is_told_for_later(node):
    node.stop(IRQBALANCE)
    node.run_pod("db", "2", annotations=QUIET)
    node.apply(PLAIN)
    assert (node.units[IRQBALANCE]["ActiveState"], node.faults()) == ("inactive", {})
    node.start(IRQBALANCE)
    assert node.seen() == OFF_5_6


def test_it_needs_no_irqbalance(node):
    node.units[IRQBALANCE] = {"MainPID": 0}
    node.run_pod("db", "2", annotations=QUIET)
    node.apply(PLAIN)
    assert (irqs(node), node.faults(), node.leftovers()) == (OFF_5_6[2:], {}, (layout.POD_IRQS,))


def test_a_later_file_that_overrides_the_ban_is_told_and_not_fought(held):
    held.put(f"{layout.UNIT_DIR}/{IRQBALANCE}.d/zzz.conf", "EnvironmentFile=-/etc/mine")
    held.put("/etc/mine", "IRQBALANCE_BANNED_CPUS=1")
    held.run("systemctl", "daemon-reload")
    assert held.faults() == {BANS: "drift"}
    assert "systemctl cat irqbalance" in check(held, BANS).advice
    agent = Agent(held, PACKED)
    one_round(held, agent)
    held.sleep(60)
    assert one_round(held, agent) == []
    assert list(agent.status.faults) == ["irqbalance's unit overrides the ban on CPUs 5-6"]


def test_irqs_move_though_irqbalance_will_not_restart(node):
    node.can_restart = False
    node.run_pod("db", "2", annotations=QUIET)
    assert node.apply(PLAIN).result is Result.CHANGED
    assert (irqs(node), node.faults()) == (OFF_5_6[2:], {BANS: "drift"})
    node.can_restart = True
    one_round(node)
    assert node.faults() == {}


@pytest.mark.parametrize("repair", [one_round, lambda node: node.apply(PLAIN)])
@pytest.mark.parametrize(
    ("path", "text", "target", "found"),
    [
        (LIST, "6", CHECK, "IRQ 24 eth0 may run there"),
        (DEFAULT, "ff", CHECK, "new IRQs may run there"),
        (layout.POD_IRQ_BANS, "", BANS, "bans none of them"),
    ],
)
def test_drift_fails_verify_and_is_repaired(held, repair, path, text, target, found):
    held.put(path, text)
    assert held.faults() == {target: "drift"}
    assert (check(held, target).found, bool(check(held, target).advice)) == (found, True)
    repair(held)
    assert (held.seen(), held.faults()) == (OFF_5_6, {})


def test_without_proc_irq_nothing_is_verified(held):
    held.path(DEFAULT).unlink()
    assert held.faults() == {CHECK: "unknown"}


def test_a_new_agent_gives_back_what_an_old_one_took(held):
    held.end_pod("db")
    assert held.faults() == {LEFT_OVER: "drift"}
    one_round(held)
    assert (held.seen(), held.leftovers(), held.faults()) == (UNTOUCHED, (), {})


def test_what_others_chose_meanwhile_stays_and_a_new_irq_gets_the_old_default(node):
    node.put("/proc/irq/40/smp_affinity_list", "0-4,7")  # by chance, the default to come
    node.run_pod("db", "2", annotations=QUIET)
    node.apply(PLAIN)
    node.put("/proc/irq/41/smp_affinity_list", "0-4,7")
    node.put(LIST, "3")
    node.end_pod("db")
    one_round(node)
    lists = [node.value(f"/proc/irq/{irq}/smp_affinity_list") for irq in (24, 40, 41)]
    assert lists == ["3", "0-4,7", "0-7"]


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_while_the_api_is_away_nothing_goes_back(held, has_checkpoint):
    held.manifests = None
    if not has_checkpoint:
        held.put(store.CHECKPOINT, "damaged")
    held.put(LIST, "6")
    one_round(held)
    assert held.seen() == OFF_5_6


def test_a_boot_moves_them_before_kubelet_starts(held):
    boot(held)
    assert irqs(held) == OFF_5_6[2:]


@pytest.mark.parametrize("goal", ["remove", "rollback"])
def test_going_back_leaves_nothing(held, goal):
    assert held.apply(goal, allow_drain=True).result is Result.CHANGED
    assert (held.seen(), held.leftovers()) == (UNTOUCHED, ())


def test_a_first_apply_that_fails_leaves_nothing(node):
    node.run_pod("db", "2", annotations=QUIET)
    node.rejects = "reservedSystemCPUs"
    assert node.apply(PLAIN).result is Result.ROLLED_BACK
    assert f"write_kernel {LIST} 0-4,7" in node.steps
    assert (node.seen(), node.leftovers()) == (UNTOUCHED, ())


@pytest.mark.parametrize("is_taking", [True, False])
def test_an_agent_that_is_killed_at_any_step_loses_no_first_value(node, is_taking):
    node.run_pod("db", "2", annotations=DEDICATED)
    node.apply(PLAIN)
    for survived in itertools.count():
        node.ask_for("db", not is_taking)
        one_round(node)
        node.ask_for("db", is_taking)
        node.trap = (survived, Killed)
        try:
            one_round(node)
            break
        except Killed:
            node.ask_for("db", False)
            one_round(node)
        assert (node.seen(), node.exists(layout.POD_IRQS)) == (UNTOUCHED, False), survived
    assert survived > 8


@pytest.mark.parametrize("answer", [errno.ENOSPC, errno.EINVAL, 0])
def test_one_that_will_not_move_is_reported_and_tried_again_seldom(node, answer):
    node.refusals[LIST] = answer
    node.run_pod("db", "2", annotations=QUIET)
    assert node.apply(PLAIN).result is Result.CHANGED
    assert irqs(node) == ["0-4,7", "6", "2", "7"]
    assert node.faults() == {"pod kube-system/db IRQ 24 eth0": "not-enforced"}
    assert f"24 eth0 ({errno.errorcode.get(answer, 'the write had no effect')})" in warnings(node)
    assert node.apply(PLAIN).result is Result.UNCHANGED
    agent = Agent(node, PACKED)
    assert one_round(node, agent) == []
    assert "IRQ 24 eth0 cannot leave a pod's CPUs" in agent.status.faults[0]
    node.refusals.clear()
    node.sleep(300)
    one_round(node, agent)
    assert (node.seen(), node.faults(), list(agent.status.faults)) == (OFF_5_6, {}, [])


def test_where_its_own_cpu_is_full_it_takes_another_and_still_goes_back(node):
    node.refusals["/proc/irq/25/smp_affinity_list", "2"] = errno.ENOSPC
    node.run_pod("db", "2", annotations=QUIET)
    node.apply(PLAIN)
    assert (irqs(node)[2], node.faults(), one_round(node)) == ("0-4,7", {}, [])
    node.end_pod("db")
    one_round(node)
    assert node.seen() == UNTOUCHED


def test_one_that_will_not_go_back_fails_no_removal(held):
    held.refusals[LIST] = errno.ENOSPC
    assert held.apply("remove", allow_drain=True).error is None
    assert (irqs(held), held.leftovers()) == (["0-7", "0-4,7", "2,5", "7"], ())


def test_a_move_that_is_put_off_is_a_warning_and_a_fault_if_it_then_fails(node):
    node.put(EFFECTIVE, "6")
    node.run_pod("db", "2", annotations=QUIET)
    node.apply(PLAIN)
    assert (node.faults(), one_round(node)) == ({}, [])
    assert "kube-system/db only after their next interrupt: 24 eth0." in warnings(node)
    node.put(LIST, "6")
    assert node.faults() == {"pod kube-system/db IRQ 24 eth0": "not-enforced"}


@pytest.mark.parametrize(
    ("goal", "annotations", "why"),
    [(PLAIN, {OURS: "true"}, "no dedicated CPUs"), (STATIC, QUIET, "static policy")],
)
def test_a_pod_whose_cpus_are_not_its_own_by_us_is_told_why(node, goal, annotations, why):
    node.run_pod("db", "2", annotations=annotations)
    assert node.apply(goal, allow_drain=True).result is Result.CHANGED
    one_round(node)
    assert (node.faults(), node.seen()) == ({CHECK: "not-enforced"}, UNTOUCHED)
    assert why in check(node, CHECK).advice and why in warnings(node)


def test_where_the_kernel_section_has_done_it_all_irqbalance_is_left_alone(node):
    node.apply(tuned("5-7", irqs=True))
    before = node.seen()
    node.run_pod("db", "2", annotations=QUIET)
    assert {each.split()[1] for each in one_round(node)} == {layout.POD_IRQS}
    assert (node.seen(), node.faults()) == (before, {})


def test_beside_the_kernel_section_it_is_no_drift_and_hides_none(held):
    both = ["0-4", "5-7", "0-4", "0-4", "2", "7"]
    assert held.apply(PARTLY).result is Result.CHANGED
    assert (held.seen(), held.faults(), one_round(held)) == (both, {}, [])
    assert held.apply(PARTLY).result is Result.UNCHANGED
    held.put("/proc/irq/1/smp_affinity_list", "7")
    assert held.faults() == {"IRQs affinity": "drift"}
    assert [e for e in one_round(held) if "/proc" in e] == [
        "write_kernel /proc/irq/1/smp_affinity_list 0-4"  # not by way of the pod's CPUs
    ]
    held.end_pod("db")
    one_round(held)
    assert (held.seen(), held.faults()) == (["0-6", "7", "0-6", "6", "2,5", "7"], {})


@pytest.mark.parametrize("seed", range(6))
def test_in_any_order_of_profiles_and_pods_all_holds_and_all_goes_back(node, seed):
    chance = random.Random(seed)
    goals = [PLAIN, PARTLY, tuned("5-7", irqs=True)]
    goals.append(replace(PARTLY, kernel=replace(PARTLY.kernel, cpuset=ids("2,6"))))
    node.run_pod("db", "2", annotations=QUIET)
    node.run_pod("rx", "1", annotations=DEDICATED)
    for _ in range(5):
        assert node.apply(chance.choice(goals)).error is None
        assert node.faults() == {}
        node.ask_for(chance.choice(["db", "rx"]), chance.random() < 0.6)
        one_round(node)
        assert (node.faults(), one_round(node)) == ({}, [])
    assert node.apply("remove", allow_drain=True).error is None
    assert (node.seen(), node.leftovers()) == (UNTOUCHED, ())
