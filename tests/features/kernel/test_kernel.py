"""The `kernel` section, through plan, apply, verify, the agent, a reboot and the way back."""

import itertools
import shutil
from dataclasses import replace
from unittest import mock

import pytest

from tests.support import fake_kernel as fake
from tests.support.fake_kernel import CPU, FIRST_ARGUMENTS, KernelNode, pages
from tests.support.fake_node import DIGEST, PACKED, PROGRAM, Killed
from tuning.agent import image, local
from tuning.agent.kernel_repair import repair_kernel
from tuning.agent.loop import Agent
from tuning.engine import incidents, planner
from tuning.engine.diff import changes_to, diff_warnings
from tuning.engine.transaction import Transaction
from tuning.engine.verify import verify
from tuning.model import codec, layout
from tuning.model.errors import InputError
from tuning.model.idset import format_mask, parse_list, parse_mask
from tuning.model.intent import Amount, Intent, Isolated, KubeletIntent, Reserved
from tuning.model.kernel import BootIntent, HugePages, KernelIntent, Power, clashes
from tuning.model.layout import GRUB_DROP_IN
from tuning.model.setting import Impact
from tuning.model.wire import Result

NODE = KernelNode
MIB2, GIB = 2 << 20, 1 << 30
BOOT = BootIntent(True, True, True, ("managed_irq",), arguments=("nosoftlockup",))
OURS = "isolcpus=managed_irq,4-7 nohz_full=4-7 rcu_nocbs=4-7 irqaffinity=0-3 nosoftlockup"
LIVE = {
    "low_latency": True,
    "irqs": True,
    "workqueues": True,
    "transparent_huge_pages": "never",
    "huge_pages": (HugePages(MIB2, 64, on_isolated=True),),
    "power": {"reserved": Power("performance", 0)},
    "sysctls": {"vm.dirty_bytes": "8192", "net.ipv4.conf.eth0/5.rp_filter": "2"},
}
PENDING = {"/proc/cmdline": "pending"}


def tuned(isolated="4-7", **kernel):
    cpus = Isolated(cpuset=parse_list(isolated))
    return Intent(Reserved(Amount("1")), cpus, kernel=KernelIntent(**kernel))


def boot(node):
    node.reboot()
    outcome, untuned = local.boot(node, PROGRAM) if node.exists(layout.PROGRAM) else (None, "")
    assert not (untuned or (outcome and outcome.error))
    node.start("kubelet.service")
    if outcome:
        node.start(layout.AGENT_UNIT)


def planned(node, intent):
    snapshot, live = node.look(intent.kernel)
    plan = planner.plan(intent, snapshot, DIGEST)
    checks = {each.target: each for each in verify(plan.desired, snapshot, live)}
    return (
        plan,
        {str(each.target): each for each in changes_to(plan.desired, snapshot, live)},
        checks,
    )


def irqs(node):
    return [node.value(f"/proc/irq/{irq}/smp_affinity_list") for irq in (1, 24, 25, 30)]


@pytest.fixture(params=["GRUB", "grubby"])
def either(node, request):
    if request.param == "grubby":
        node.use_grubby()
    return node


def test_live_knobs_are_written_and_every_one_goes_back(node):
    before = node.state()
    assert node.apply(tuned(**LIVE)).result is Result.CHANGED
    assert irqs(node) == ["0-3", "0-3", "2", "7"]
    for path, value in {
        "/proc/irq/default_smp_affinity": "f",
        fake.WORKQUEUE: "f",
        fake.THP: "always madvise [never]",
        pages(0): "0",
        pages(1): "64",
        "/proc/sys/vm/stat_interval": "10",
        "/proc/sys/vm/dirty_bytes": "8192",
        "/proc/sys/net/ipv4/conf/eth0.5/rp_filter": "2",
    }.items():
        assert node.value(path) == value, path
    files = ("cpufreq/scaling_governor", "power/pm_qos_resume_latency_us")
    assert [[node.value(f"{CPU}/cpu{cpu}/{each}") for each in files] for cpu in (0, 1, 4)] == [
        ["performance", "n/a"],
        ["powersave", "0"],
        ["performance", "10"],
    ]
    assert node.faults() == {}
    node.steps.clear()
    assert (node.apply(tuned(**LIVE)).result, node.steps) == (Result.UNCHANGED, [])
    assert node.apply("remove").error is None
    assert node.state() == before


def test_deleting_a_key_restores_the_first_value_after_two_changes(node):
    before = {path: node.value(path) for path in fake.KNOBS}
    for intent in (tuned(**LIVE), tuned("6-7", **LIVE), tuned("6-7")):
        assert node.apply(intent).error is None
    assert {path: node.value(path) for path in fake.KNOBS} == before


@pytest.mark.parametrize(("isolated", "moved_to"), [("4-7", "0-3"), ("6-7", "4-5")])
def test_memory_daemons_leave_quiet_cpus_and_stay_on_their_node_if_they_can(
    node, isolated, moved_to
):
    node.put("/proc/99/comm", "kswapd1")
    node.put("/proc/99/status", fake.status("0", parent=1))
    assert node.apply(tuned(isolated, workqueues=True)).error is None
    found = [node.value(f"/proc/{pid}/status").split()[-1] for pid in (*fake.DAEMONS, 99)]
    assert found == ["0-3", "0-3", moved_to, moved_to, "0"]


def test_a_kernel_without_compaction_has_no_fault(node):
    shutil.rmtree(node.path("/proc/13"))
    assert (node.apply(tuned(workqueues=True)).error, node.faults()) == (None, {})


def test_irqbalance_learns_of_the_ban_before_irqs_move_and_keeps_its_own(node):
    node.put("/etc/default/irqbalance", '#IRQBALANCE_BANNED_CPUS=ff\nIRQBALANCE_BANNED_CPULIST="1"')
    node.apply(tuned(irqs=True))
    assert "CPULIST=1,4-7\n" in node.read(layout.IRQBALANCE_BANS)
    assert "CPUS=f2\n" in node.read(layout.IRQBALANCE_BANS)
    first_move = next(n for n, step in enumerate(node.steps) if "/proc/irq" in step)
    assert node.steps.index("systemctl restart -- irqbalance.service") < first_move


def test_a_stopped_irqbalance_stays_stopped(node):
    node.stop("irqbalance.service")
    node.apply(tuned(irqs=True))
    assert node.units["irqbalance.service"]["ActiveState"] == "inactive"


def test_a_managed_irq_is_listed_and_no_fault(node):
    node.apply(tuned(irqs=True))
    snapshot, live = node.look()
    assert node.faults() == {}
    assert (
        "Only the kernel can move these IRQs, and they stay on quiet CPUs: 30 nvme0q8."
        in diff_warnings([], snapshot.ledger.current, snapshot, live)
    )


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("/proc/irq/24/smp_affinity_list", "5"),
        ("/proc/irq/default_smp_affinity", "ff"),
        (fake.WORKQUEUE, "ff"),
        (fake.THP, "always"),
        (pages(1), "3"),
        ("/proc/sys/vm/dirty_ratio", "30"),
        (f"{CPU}/cpu5/cpufreq/scaling_governor", "powersave"),
        (f"{CPU}/cpu5/power/pm_qos_resume_latency_us", "0"),
    ],
)
def test_the_agent_repairs_a_knob(node, path, value):
    node.apply(tuned(**LIVE))
    before = node.state()
    node.write_kernel(path, value)
    assert node.faults()
    node.steps.clear()
    Agent(node, PACKED).round()
    assert node.state() == before
    assert not [step for step in node.steps if "kubelet" in step]


def test_what_the_kernel_lacks_is_not_enforced_and_stops_no_apply(node):
    shutil.rmtree(node.path(f"{CPU}/cpuidle"))
    node.can_stop_the_tick = False
    boot(node)
    intent = tuned(
        power={"all": Power(None, 5)}, sysctls={"vm.nope": "1"}, boot=BootIntent(nohz_full=True)
    )
    assert len([each for each in planned(node, intent)[0].warnings if "enforced" in each]) == 3
    assert node.apply(intent).error is None
    boot(node)
    lacking = ("CPUs max idle latency", "sysctl vm.nope", "nohz_full")
    assert node.faults() == dict.fromkeys(lacking, "not-enforced")
    assert node.apply(intent).result is Result.UNCHANGED


def test_power_for_a_set_with_no_cpus_is_not_skipped_in_silence(node):
    power = dict.fromkeys(("all", "isolated", "reclaimed"), Power("performance"))
    (warning,) = [e for e in planned(node, tuned(power=power))[0].warnings if "kernel.power" in e]
    assert "reclaimed has no CPUs" in warning


def test_the_preset_asks_only_for_what_the_machine_has(node):
    shutil.rmtree(node.path(f"{CPU}/cpuidle"))
    assert "no idle states" in " ".join(planned(node, tuned(low_latency=True))[0].warnings)
    node.apply(tuned(low_latency=True))
    assert node.faults() == {}


def test_arguments_go_from_not_configured_to_pending_to_active_and_back(either):
    node, intent = either, tuned(boot=BOOT)
    boot(node)
    before = node.state()
    _, changes, checks = planned(node, intent)
    assert changes["/proc/cmdline"].impact is Impact.REBOOT
    assert checks["/proc/cmdline"].status.value == "drift"
    assert node.apply(intent).awaits_reboot
    assert (node.next_arguments(), node.faults()) == (f"{FIRST_ARGUMENTS} {OURS}", PENDING)
    node.steps.clear()
    assert (node.apply(intent).awaits_reboot, node.steps) == (True, [])
    boot(node)
    assert (node.faults(), node.apply(intent).awaits_reboot) == ({}, False)
    assert not [each for each in planned(node, intent)[0].warnings if "isolcpus" in each]
    assert node.apply("remove").awaits_reboot
    boot(node)
    assert (node.value("/proc/cmdline"), node.state()) == (FIRST_ARGUMENTS, before)


def test_a_dropped_argument_is_pending_until_the_reboot(either):
    either.apply(tuned(boot=BootIntent(arguments=("odd=1",))))
    boot(either)
    for intent in (tuned(), tuned("6-7"), tuned("5-7")):
        assert either.apply(intent).awaits_reboot
        assert either.faults() == PENDING
    boot(either)
    assert either.faults() == {}


def test_a_change_taken_back_before_the_reboot_needs_none(either):
    either.apply(tuned(boot=BOOT))
    assert not either.apply("rollback").awaits_reboot
    assert either.next_arguments() == FIRST_ARGUMENTS


def test_after_a_resize_the_arguments_follow(node):
    intent = replace(tuned(boot=BOOT), isolated=Isolated(numa_node_count=1))
    node.apply(intent)
    node.resize(6)
    boot(node)
    repair_kernel(node)
    assert "nohz_full=3-5" in node.next_arguments()
    assert node.faults() == PENDING


def test_a_providers_file_does_not_erase_them(node):
    for name in ("50-cloudimg-settings", "hetzner", "zz-vendor"):
        text = 'GRUB_CMDLINE_LINUX="root=/dev/sda"\nGRUB_CMDLINE_LINUX_DEFAULT="quiet"\n'
        node.put(f"/etc/default/grub.d/{name}.cfg", text)
    node.apply(tuned(boot=BOOT))
    assert node.next_arguments() == f"root=/dev/sda {OURS} quiet"


@pytest.mark.parametrize("file", ["/etc/default/grub.d/zzzz.cfg", "/etc/grub.d/broken"])
def test_a_menu_that_would_not_have_them_fails_the_apply(node, file):
    node.put(file, f'GRUB_CMDLINE_LINUX="{FIRST_ARGUMENTS}"')
    assert node.apply(tuned(boot=BOOT)).error
    assert node.next_arguments() == FIRST_ARGUMENTS
    assert not node.exists(GRUB_DROP_IN)


def test_a_boot_loader_that_fails_at_boot_leaves_the_rest_tuned(node):
    node.apply(tuned(boot=BOOT, workqueues=True))
    node.put("/etc/default/grub.d/zzzz.cfg", f'GRUB_CMDLINE_LINUX="{FIRST_ARGUMENTS}"')
    node.update_grub()
    node.put("/etc/grub.d/broken", "")
    boot(node)
    assert (node.value(fake.WORKQUEUE), node.cpus("system.slice")) == ("f", "0-3")
    assert node.faults()["boot loader arguments"] == "drift"


def test_the_agent_has_lost_arguments_put_back(either):
    either.apply(tuned(boot=BOOT))
    either.put(fake.MENU, f"linux /vmlinuz {FIRST_ARGUMENTS}")
    if either.exists(fake.ENTRIES):
        either.put(f"{fake.ENTRIES}/new.conf", f"{FIRST_ARGUMENTS} nohz_full=4-7")
    Agent(either, PACKED).round()
    assert either.steps[-1].endswith("nodetune-node repair")
    repair_kernel(either)
    assert either.next_arguments() == f"{FIRST_ARGUMENTS} {OURS}"


def test_a_stuck_knob_does_not_keep_the_arguments_from_repair(node):
    node.apply(tuned(boot=BOOT, huge_pages=(HugePages(MIB2, 64, on_isolated=True),)))
    node.put(fake.MENU, f"linux /vmlinuz {FIRST_ARGUMENTS}")
    node.put(pages(1), "3")
    with mock.patch.object(fake, "MOST_PAGES", 3):
        assert "granted 3" in repair_kernel(node).error
    assert node.next_arguments() == f"{FIRST_ARGUMENTS} {OURS}"


@pytest.mark.parametrize("theirs", ["quiet", "nohz_full=1"])
def test_an_image_gets_its_arguments_unless_they_override_somebody_elses(node, theirs):
    node.put("/etc/default/grub.d/50-theirs.cfg", f"GRUB_CMDLINE_LINUX={theirs}")
    node.update_grub()
    node.put("/usr/bin/python3", "")
    image.install(node, image.image_settings(node, tuned(boot=BOOT, **LIVE), PROGRAM), PROGRAM)
    boot(node)
    assert (node.value(fake.WORKQUEUE), node.value(pages(1))) == ("f", "64")
    error = repair_kernel(node).error
    if theirs == "quiet":
        assert (error, node.next_arguments(), node.faults()) == (None, f"quiet {OURS}", PENDING)
    else:
        assert (theirs in error, node.next_arguments()) == (True, theirs)


def test_grubby_leaves_a_word_that_was_there_first(node):
    node.use_grubby("nosoftlockup")
    for goal in (tuned(boot=BOOT), tuned("6-7", boot=BOOT), "remove"):
        assert node.apply(goal).error is None
        assert node.next_arguments().count("nosoftlockup") == 1


def test_grubby_takes_out_a_word_that_does_not_match_itself_as_a_pattern(node):
    node.use_grubby()
    node.apply(tuned(boot=BootIntent(arguments=("odd=a+b",))))
    assert node.apply("remove").error is None
    assert node.next_arguments() == FIRST_ARGUMENTS


def test_grubby_replaces_nothing_in_another_entry(node):
    node.use_grubby()
    node.put(f"{fake.ENTRIES}/old.conf", "nohz_full=1")
    before = node.state()
    outcome = node.apply(tuned(boot=BOOT))
    assert "somebody else's nohz_full=1" in outcome.error
    assert (outcome.result, node.state()) == (Result.ROLLED_BACK, before)


def test_somebody_elses_value_for_our_key_is_a_conflict(node):
    node.use_grubby("nohz-full=2-7")
    (conflict,) = planned(node, tuned(boot=BOOT))[0].conflicts
    assert "nohz-full=2-7" in conflict.cause


@pytest.mark.parametrize(
    ("theirs", "size", "conflicts"),
    [
        ("hugepages=1024", GIB, 1),
        ("hugepages=1024", MIB2, 0),
        ("hugepagesz=2M hugepages=1024", GIB, 0),
        ("default_hugepagesz=1G hugepages=2", GIB, 0),
    ],
)
def test_a_default_size_may_not_enlarge_somebody_elses_pages(node, theirs, size, conflicts):
    node.use_grubby(theirs)
    intent = tuned(boot=BootIntent(default_huge_page_bytes=size))
    assert len(planned(node, intent)[0].conflicts) == conflicts


def test_with_no_boot_loader_it_names_the_words_and_accepts_them(node):
    node.put("/run/ostree-booted", "")
    intent = tuned(boot=BootIntent(nohz_full=True))
    (conflict,) = planned(node, intent)[0].conflicts
    assert conflict.fix.endswith(": nohz_full=4-7")
    assert planned(node, intent)[2]["/proc/cmdline"].status.value == "drift"
    node.put("/proc/cmdline", "nohz_full=4-7")
    node.put(f"{CPU}/nohz_full", "4-7")
    assert (node.apply(intent).awaits_reboot, node.faults()) == (False, {})


def test_a_snapshot_holds_no_foreign_argument(either):
    assert "SECRET" not in codec.to_json(either.look())


def test_a_kill_at_any_step_is_undone(either):
    node = either
    node.apply(tuned("6-7", boot=replace(BOOT, arguments=()), irqs=True))
    for goal in (tuned(boot=BOOT, **LIVE), "remove"):
        before = node.state()
        for count in itertools.count():
            order, seen = node.order(goal), node.look(tuned(**LIVE).kernel)
            node.steps, node.trap = [], (count, Killed)
            try:
                Transaction(node, PROGRAM).run(order.desired, *seen)
                break
            except Killed:
                if not Transaction(node, PROGRAM).settle() and count > 9:
                    break  # it had committed
            state = node.state()
            state.pop(incidents.LASTING, None)
            before.pop(incidents.LASTING, None)
            assert state == before, node.steps[count - 1 : count + 1]
        node.trap = None
        assert count > 20


def test_huge_pages_come_before_kubelet_starts_again(node):
    node.apply(tuned())
    node.steps.clear()
    outcome = node.apply(tuned(huge_pages=(HugePages(MIB2, 5),)))
    assert (node.value(pages(0)), node.value(pages(1))) == ("3", "2")
    assert Impact.KUBELET_RESTART in {each.impact for each in outcome.changes}
    start = node.steps.index("systemctl start -- kubelet.service")
    assert node.steps.index(f"write_kernel {pages(1)} 2") < start
    boot(node)
    assert (node.value(pages(0)), node.faults()) == ("3", {})


def test_more_pages_than_the_kernel_grants_fails_with_both_counts(node):
    before = node.state()
    outcome = node.apply(tuned(huge_pages=(HugePages(MIB2, 1500, on_isolated=True),)))
    assert "needs 1500 huge pages of 2Mi, and the kernel granted 1000" in outcome.error
    assert (outcome.result, node.state()) == (Result.ROLLED_BACK, before)


def test_pages_are_freed_before_another_size_takes_their_memory(node):
    def of(small, big):
        counts = {MIB2: small, GIB: big}
        return tuple(HugePages(size, n, on_isolated=True) for size, n in counts.items())

    node.apply(tuned(huge_pages=of(0, 2)))
    node.steps.clear()
    node.put("/etc/grub.d/broken", "")
    assert node.apply(tuned(huge_pages=of(900, 0), boot=BOOT)).result is Result.ROLLED_BACK
    small, big = f"write_kernel {pages(1)}", f"write_kernel {pages(1, 1048576)}"
    writes = [step for step in node.steps if step.startswith((small, big))]
    assert writes == [f"{big} 0", f"{small} 900", f"{small} 0", f"{big} 2"]


def test_taking_pages_from_a_running_pod_needs_a_drain(node):
    node.apply(tuned(huge_pages=(HugePages(MIB2, 64),)))
    node.request("1")
    node.manifests[0]["spec"]["containers"][0]["resources"]["requests"]["hugepages-2Mi"] = "100Mi"
    assert node.apply(tuned(huge_pages=(HugePages(MIB2, 50),))).error is None
    for goal in (tuned(huge_pages=(HugePages(MIB2, 49),)), "remove"):
        assert "100Mi of hugepages-2Mi" in node.apply(goal).error


def test_pages_at_boot_are_arguments_and_are_counted_after_it(either):
    small = HugePages(MIB2, 0, at_boot=True)
    big = [HugePages(GIB, n, frozenset({id_}), at_boot=True) for id_, n in ((1, 4), (0, 2))]
    either.apply(tuned(huge_pages=(small, *big), boot=BootIntent(default_huge_page_bytes=GIB)))
    assert either.next_arguments().endswith(
        " default_hugepagesz=1G hugepagesz=2M hugepages=0 hugepagesz=1G hugepages=0:2,1:4"
    )
    boot(either)
    assert either.faults() == {"huge pages of 1Gi on NUMA node 1": "drift"}


BACKPORT = "0 t hugepages_setup\n0 W hugetlb_node_alloc_supported\n0 T hugetlb_add_hstate"


@pytest.mark.parametrize(
    ("release", "symbols", "nodes", "word"),
    [
        ("5.16.0", "", "1", "hugepages=1:2"),
        ("6.1.0-18-amd64", "", "0-1", "hugepages=0:2,1:2"),
        ("5.14.0-427.el9.x86_64", BACKPORT, "1", "hugepages=1:2"),
        ("5.10.0-28-amd64", "0 t hugepages_setup", "0-1", "hugepages=4"),
        ("5.10.0-28-amd64", "0 t hugepages_setup", "1", None),
        ("5.4.0", "", "0", None),
    ],
)
def test_only_a_kernel_that_has_counts_by_node_gets_them(node, release, symbols, nodes, word):
    node.put("/proc/sys/kernel/osrelease", release)
    node.put("/proc/kallsyms", symbols)
    intent = tuned(huge_pages=(HugePages(GIB, 2, parse_list(nodes), at_boot=True),))
    if word:
        assert node.apply(intent).error is None
        assert node.next_arguments().endswith(f" hugepagesz=1G {word}")
    else:
        (conflict,) = planned(node, intent)[0].conflicts
        assert "needs Linux 5.16" in conflict.cause


@pytest.mark.parametrize(
    ("kernel", "field", "cause"),
    [
        ({"cpuset": parse_list("0-2")}, "cpuset", "CPUs 0 are reserved"),
        ({"cpuset": parse_list("7-9")}, "cpuset", "CPUs 8-9 are not online"),
        ({"power": {"all": Power("fast")}}, "power.all.governor", "no governor fast"),
        ({"huge_pages": (HugePages(4 << 20, 1),)}, "hugePages.0.size", "no huge pages of 4Mi"),
        ({"huge_pages": (HugePages(GIB, 1, parse_list("2")),)}, "hugePages.0.numaNodes", "node 2"),
        ({"boot": BootIntent(default_huge_page_bytes=2 * GIB)}, "boot.defaultHugePageSize", "2Gi"),
        ({"huge_pages": (HugePages(GIB, 2),) * 2}, "hugePages.1", "already"),
        ({"huge_pages": (HugePages(GIB, 9, on_isolated=True),)}, "hugePages.0.count", "for 8"),
        ({"huge_pages": (HugePages(GIB, 16, at_boot=True),)}, "hugePages.0.count", "room for 7"),
    ],
)
def test_what_cannot_be_met_is_refused(node, kernel, field, cause):
    with pytest.raises(InputError) as caught:
        planned(node, tuned(**kernel))
    (problem,) = caught.value.problems
    assert (problem.field, cause in problem.cause) == (f"kernel.{field}", True)


def test_the_quiet_cpus_under_the_static_policy_are_the_unreserved(node):
    intent = Intent(Reserved(Amount("2")), kernel=KernelIntent(workqueues=True))
    with pytest.raises(InputError, match="no CPUs to keep quiet"):
        planned(node, intent)
    node.apply(replace(intent, kubelet=KubeletIntent(cpu_policy="static")))
    assert node.value(fake.WORKQUEUE) == "3"


@pytest.mark.parametrize(
    ("cpus", "mask"), [("0", "1"), ("0-31", "ffffffff"), ("0,56-63", "ff000000,00000001")]
)
def test_masks(cpus, mask):
    assert (format_mask(parse_list(cpus)), parse_mask(mask)) == (mask, parse_list(cpus))


@pytest.mark.parametrize("size", ["1G", "1GB", "1g", "1024M", "1048576k", "1073741824"])
@pytest.mark.parametrize("key", ["default_hugepagesz", "hugepagesz"])
def test_one_size_in_any_spelling_is_no_clash(key, size):
    assert clashes([f"{key}=1G"], [f"{key}={size}"]) == []
    assert clashes([f"{key}=2M"], [f"{key}={size}"]) == [f"{key}={size}"]


def test_a_paused_node_boots_with_its_huge_pages_and_no_other_knob(node):
    node.apply(tuned(huge_pages=(HugePages(MIB2, 6),), transparent_huge_pages="never"))
    local.set_paused(node, True)
    boot(node)
    assert (node.value(pages(0)), node.value(pages(1))) == ("3", "3")
    assert "[never]" not in node.value(fake.THP)


@pytest.mark.parametrize(("offered", "is_fault"), [("12Mi", False), ("0", True), ("14Mi", True)])
def test_pages_that_kubelet_has_not_counted_fail_verify(node, offered, is_fault):
    node.apply(tuned(huge_pages=(HugePages(MIB2, 6),)))
    node.node_object["status"] = {"capacity": {"memory": "16Gi", "hugepages-2Mi": offered}}
    assert node.faults() == ({"huge pages that kubelet offers": "drift"} if is_fault else {})


def test_the_agent_does_not_call_the_node_tuned_until_the_reboot(node):
    def agents_faults():
        agent = Agent(node, PACKED)
        agent.round()
        return agent.status.faults

    node.apply(tuned(boot=BOOT))
    assert agents_faults() == [f"a reboot is pending, for {OURS}"]
    boot(node)
    assert agents_faults() == []
