import json
from dataclasses import replace

from tests.support.nodes import fields, node, plan, values
from tuning.model import codec
from tuning.model.idset import parse_list as ids
from tuning.model.kernel import KernelFacts, KernelIntent
from tuning.model.setting import Kind

LINE = (
    "isolcpus=managed_irq,2-7,10-15 nohz_full=2-7,10-15 rcu_nocbs=4-7 irqaffinity=0-1,8-9 "
    "default_hugepagesz=1G hugepagesz=1G hugepages=0:1,1:3 skew_tick=1"
)
KNOBS = {
    "IRQs affinity": "0-1,8-9",
    "workqueues cpumask": "0-1,8-9",
    "workqueues writeback cpumask": "0-1,8-9",
    **{f"{name}{node} affinity": "0-1,8-9" for name in ("kswapd", "kcompactd") for node in (0, 1)},
    "transparent_hugepage enabled": "never",
    "node1 hugepages-2048kB": "64",
    "CPUs governor": "powersave on 0-1,8-9; performance on 2-7,10-15",
    "CPUs max idle latency": "any on 0-1,8-9; 5us on 2-7,10-15",
    "sysctl vm.dirty_bytes": "1048576",
    "sysctl vm.dirty_ratio": "0",
    "sysctl vm.swappiness": "1",
}
UNTOUCHED = {
    "IRQs affinity": "0-15",
    "transparent_hugepage enabled": "madvise",
    "node0 hugepages-2048kB": "0",
    "node0 hugepages-1048576kB": "0",
    "CPUs governor": "schedutil on 0-15",
    "CPUs max idle latency": "not in this kernel",
    "sysctl vm.stat_interval": "1",
    "system.slice AllowedCPUs": "0-15",
}
STATIC = {
    "reservedSystemCPUs": "0-1,8-9",
    "cpuManagerPolicy": "static",
    "cpuManagerPolicyOptions": {"full-pcpus-only": "true"},
    "topologyManagerPolicy": "restricted",
    "systemReserved": {"memory": "1Gi"},
    "kubeReserved": {"memory": "512Mi"},
}


def machine(line="", knobs=(), waiting="", **kubelet):
    facts = KernelFacts(configured=(*line.split(), *waiting.split()), running=tuple(line.split()))
    return replace(node(**kubelet), kernel=facts, values={**UNTOUCHED, **dict(knobs)})


def recorded(snapshot):
    return json.dumps(codec.encode(snapshot))


def test_the_profile_plans_the_node_as_it_runs(imported):
    pages = {"node0 hugepages-1048576kB": "1", "node1 hugepages-1048576kB": "3"}
    snapshot = machine(LINE, {**KNOBS, **pages, "system.slice AllowedCPUs": "0-1,8-9"}, main=STATIC)
    done = imported(recorded(snapshot))
    planned, kubelet = values(done.intent, snapshot), fields(done.intent, snapshot)
    assert sorted(planned["boot loader arguments"].split()) == sorted(LINE.split())
    assert values(done.intent, snapshot, Kind.KERNEL) == KNOBS
    assert planned["system.slice AllowedCPUs"] == kubelet["reservedSystemCPUs"] == "0-1,8-9"
    assert kubelet["systemReserved"] == {"memory": "1536Mi"}
    assert kubelet["topologyManagerPolicy"] == "restricted"
    assert kubelet["cpuManagerPolicyOptions"] == {
        "full-pcpus-only": "true",
        "strict-cpu-reservation": "false",
    }
    assert done.intent.kernel.boot.arguments == ("rcu_nocbs=4-7", "skew_tick=1")
    assert (done.intent.isolated, done.losses) == (None, {})


def test_an_old_kubelet_is_given_no_option_that_it_lacks(imported):
    snapshot = machine(main=STATIC, version="1.30.2")
    options = fields(imported(recorded(snapshot)).intent, snapshot)["cpuManagerPolicyOptions"]
    assert options == {"full-pcpus-only": "true"}


def test_an_untuned_node_gives_an_empty_profile(imported):
    done = imported(recorded(machine()))
    assert [each for each in done.text.splitlines() if each[:1] not in "#"] == ["version: 1"]
    assert (done.intent.kernel, done.losses) == (KernelIntent(), {})


def test_slices_give_reserved_and_isolated(imported):
    slices = {"system": "0,8", "kubepods": "1-3,9-11", "user": "1"}
    snapshot = machine(knobs={f"{name}.slice AllowedCPUs": cpus for name, cpus in slices.items()})
    done = imported(recorded(snapshot))
    cpus = plan(done.intent, snapshot).desired.allocation.cpus
    assert (cpus["reserved"], cpus["isolated"]) == (ids("0,8"), ids("4-7,12-15"))
    assert done.intent.reserved.confine
    assert list(done.losses) == ["user.slice AllowedCPUs"]


def test_what_fits_no_key_is_listed(imported):
    knobs = {"workqueues cpumask": "0-1", "CPUs governor": "powersave on 0-6; performance on 7-15"}
    main = {"kubeReserved": {"cpu": "200m"}, "evictionHard": {"memory.available": "5%"}}
    done = imported(recorded(machine("nohz_full=4-7", knobs, "idle=poll", main=main)))
    assert set(done.losses) == {
        *knobs,
        "kubelet.kubeReserved.cpu",
        "kubelet.evictionHard.memory.available",
        "the boot loader's idle",
    }
    assert done.intent.kernel.cpuset == ids("4-7") and not done.intent.kernel.boot.arguments


def test_a_damaged_snapshot_is_refused_by_its_own_name(refused):
    assert refused('{"version": 1, "topology": {}}').startswith("in: not a usable snapshot")
