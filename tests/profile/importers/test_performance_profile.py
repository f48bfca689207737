"""The expected values are what OpenShift's operator renders for the same object."""

import json

import pytest

from tests.profile.importers.inputs import OPENSHIFT, patched
from tests.support.nodes import fields, plan, values
from tuning.model.idset import parse_list as ids
from tuning.model.kernel import by_key
from tuning.model.kube.kubelet_config import reserved_memory

SNIPPET = "kubeletconfig.experimental"


def with_spec(**spec):
    return patched(OPENSHIFT, spec=spec)


def annotated(name, value):
    return patched(OPENSHIFT, metadata={"annotations": {name: value}})


def boot_line(intent):
    return values(intent)["boot loader arguments"].split()


def test_kubelet_is_planned_as_openshift_renders_it(imported):
    planned = fields(imported(OPENSHIFT).intent)
    assert planned["reservedSystemCPUs"] == "0-1,8-9"
    assert planned["cpuManagerPolicy"] == "static"
    assert planned["cpuManagerPolicyOptions"] == {
        "full-pcpus-only": "true",
        "strict-cpu-reservation": "false",
    }
    assert planned["topologyManagerPolicy"] == "single-numa-node"
    assert planned["memoryManagerPolicy"] == "Static"
    assert reserved_memory(planned) == 1000 << 20
    assert planned["evictionHard"] == {"memory.available": "100Mi"}
    assert planned["reservedMemory"] == [{"numaNode": 0, "limits": {"memory": "1100Mi"}}]


def test_the_kernel_is_planned_as_openshift_renders_it(imported):
    intent = imported(OPENSHIFT).intent
    rendered = (
        "isolcpus=managed_irq,2-7,10-15 nohz_full=2-7,10-15 rcu_nocbs=2-7,10-15 "
        "default_hugepagesz=1G hugepagesz=1G hugepages=4 skew_tick=1 tsc=reliable "
        "rcupdate.rcu_normal_after_boot=1 nohz=on intel_iommu=on iommu=pt nmi_watchdog=0 mce=off "
        "nosoftlockup rcutree.kthread_prio=11 audit=0"
    )
    assert boot_line(intent) == rendered.split()
    planned = values(intent)
    assert {name: count for name, count in planned.items() if " hugepages-" in name} == {
        "node1 hugepages-2048kB": "128"
    }
    assert planned["system.slice AllowedCPUs"] == planned["workqueues cpumask"] == "0-1,8-9"
    assert planned["transparent_hugepage enabled"] == "never"
    assert planned["CPUs governor"] == "performance on 0-15"
    assert planned["sysctl kernel.sched_rt_runtime_us"] == "-1"
    assert "IRQs affinity" not in planned


def test_their_isolated_cpus_stay_open_to_ordinary_pods(imported):
    assert plan(imported(OPENSHIFT).intent).desired.allocation.cpus["shared"] == ids("2-7,10-15")


@pytest.mark.parametrize(
    ("policy", "topology", "memory"),
    [(None, "best-effort", None), ("none", "none", None), ("restricted", "restricted", "Static")],
)
def test_the_topology_policy_decides_the_memory_policy(imported, policy, topology, memory):
    planned = fields(imported(with_spec(numa={"topologyPolicy": policy})).intent)
    assert planned["topologyManagerPolicy"] == topology
    assert planned.get("memoryManagerPolicy") == memory
    assert "full-pcpus-only" not in planned["cpuManagerPolicyOptions"]


@pytest.mark.parametrize(
    ("spec", "gained", "lost"),
    [
        (
            {"cpu": {"balanceIsolated": False}},
            "isolcpus=managed_irq,domain,2-7,10-15",
            "isolcpus=managed_irq,2-7,10-15",
        ),
        (
            {"workloadHints": {"realTime": False, "highPowerConsumption": True}},
            "processor.max_cstate=1 intel_idle.max_cstate=0",
            "nosoftlockup rcutree.kthread_prio=11 nmi_watchdog=0 mce=off",
        ),
        (
            {"workloadHints": {"highPowerConsumption": True}},
            "processor.max_cstate=1 intel_idle.max_cstate=0 idle=poll",
            "",
        ),
        (
            {"workloadHints": {"perPodPowerManagement": True}},
            "intel_pstate=passive",
            "",
        ),
        (
            {"kernelPageSize": "64k"},
            "",
            "iommu=pt intel_iommu=on nmi_watchdog=0 mce=off",
        ),
        ({"hardwareTuning": {"isolatedCpuFreq": 2500000}}, "intel_pstate=active", ""),
        ({"additionalKernelArgs": ['dyndbg="file x.c +p" quiet', "-- x"]}, "quiet", "audit=0"),
        ({"additionalKernelArgs": ["nohz_full=4-7 skew_tick=1"]}, "nohz_full=4-7", "audit=0"),
    ],
)
def test_each_field_changes_its_own_arguments(imported, spec, gained, lost):
    before, after = (
        set(boot_line(imported(each).intent)) for each in (OPENSHIFT, with_spec(**spec))
    )
    assert (after - before, before - after) == (set(gained.split()), set(lost.split()))


@pytest.mark.parametrize(
    ("processor", "hints", "own"),
    [
        ("amd", {}, "iommu=pt amd_pstate=guided"),
        ("amd", {"perPodPowerManagement": True}, "iommu=pt amd_pstate=passive"),
        (
            "AMD",
            {"highPowerConsumption": True},
            "iommu=pt processor.max_cstate=1 amd_pstate=guided",
        ),
        ("intel", {}, "intel_iommu=on iommu=pt"),
        ("arm", {"highPowerConsumption": True}, ""),
    ],
)
def test_a_processor_gets_only_its_own_arguments(imported, processor, hints, own):
    source = with_spec(workloadHints={"realTime": False, **hints}, additionalKernelArgs=None)
    always = "skew_tick=1 tsc=reliable rcupdate.rcu_normal_after_boot=1 nohz=on"
    done = imported(source, "--processor", processor)
    assert done.intent.kernel.boot.arguments == (*always.split(), *own.split())
    assert done.intent.kernel.sysctls["vm.stat_interval"] == "10"
    assert "kernel.sched_rt_runtime_us" not in done.intent.kernel.sysctls


def test_the_processor_is_presumed_aloud_or_told_by_a_page_size(imported):
    assert "--processor amd" in imported(OPENSHIFT).text
    assert "iommu" not in imported(OPENSHIFT.replace("size: 2M", "size: 32M")).text


@pytest.mark.parametrize("is_global", [True, False])
def test_irqaffinity_is_not_invented(imported, is_global):
    assert "irqaffinity" not in imported(with_spec(globallyDisableIrqLoadBalancing=is_global)).text


def test_an_argument_that_is_set_back_ends_with_its_last_value(imported):
    done = imported(with_spec(additionalKernelArgs=["tsc=nowatchdog", "tsc=reliable"]))
    assert boot_line(done.intent)[-2:] == ["tsc=nowatchdog", "tsc=reliable"]


def test_per_pod_power_fixes_no_governor(imported):
    source = with_spec(workloadHints={"perPodPowerManagement": True})
    assert not imported(source).intent.kernel.power


@pytest.mark.parametrize(
    "patch",
    [
        {"spec": {"globallyDisableIrqLoadBalancing": True}},
        {"apiVersion": "performance.openshift.io/v1"},
    ],
)
def test_irqs_leave_the_isolated_cpus_on_request_and_in_the_older_api(imported, patch):
    assert values(imported(patched(OPENSHIFT, **patch)).intent)["IRQs affinity"] == "0-1,8-9"


@pytest.mark.parametrize(("is_mixed", "reserved"), [(True, "0-2,8-10"), (False, "0-1,8-9")])
def test_their_shared_cpus_are_reserved_and_no_pool(imported, is_mixed, reserved):
    cpu = {"isolated": "3-7,11-15", "shared": "2,10"}
    done = imported(with_spec(cpu=cpu, workloadHints={"mixedCpus": is_mixed}))
    assert (fields(done.intent)["reservedSystemCPUs"], done.intent.pools) == (reserved, {})
    assert "irqaffinity" not in by_key(boot_line(done.intent))
    assert "spec.cpu.shared" in done.losses


def test_ovs_cpus_are_reserved_and_isolated_and_take_no_irqs(imported):
    done = imported(with_spec(cpu={"isolated": "3-7,11-15", "ovsDpdk": "2,10"}))
    line = by_key(boot_line(done.intent))
    assert fields(done.intent)["reservedSystemCPUs"] == "0-2,8-10"
    assert (line["nohz_full"], line["irqaffinity"]) == (["2-7,10-15"], ["0-1,3-9,11-15"])
    assert "spec.cpu.ovsDpdk" in done.losses


def test_the_kubelet_snippet_keeps_what_openshift_keeps(imported):
    snippet = {
        "systemReserved": {"memory": "3Gi", "cpu": "500m"},
        "evictionHard": {"memory.available": "200Mi"},
        "cpuManagerPolicy": "none",
        "cpuManagerPolicyOptions": {"full-pcpus-only": "false", "strict-cpu-reservation": "true"},
        "topologyManagerScope": "pod",
        "maxPods": 500,
    }
    done = imported(annotated(SNIPPET, json.dumps(snippet)))
    planned = fields(done.intent)
    assert planned["reservedMemory"][0]["limits"] == {"memory": f"{3072 + 500 + 200}Mi"}
    assert planned["cpuManagerPolicyOptions"] == snippet["cpuManagerPolicyOptions"]
    assert (planned["cpuManagerPolicy"], planned["topologyManagerScope"]) == ("static", "pod")
    assert {name.partition(f"{SNIPPET}.")[2] for name in done.losses if SNIPPET in name} == {
        "cpuManagerPolicy",
        "maxPods",
        "systemReserved.cpu",
    }


def test_under_dra_the_managers_are_off_and_no_pod_is_confined(imported):
    done = imported(annotated("performance.openshift.io/dra-resource-management", "true"))
    planned = fields(done.intent)
    assert [planned[f"{each}ManagerPolicy"] for each in ("cpu", "memory", "topology")] == [
        "none",
        "None",
        "none",
    ]
    assert not any("AllowedCPUs" in name for name in values(done.intent))
    assert "nohz_full=2-7,10-15" in boot_line(done.intent)


def test_all_that_is_left_behind_is_listed_and_counted(imported):
    pages = [{"size": "1G", "count": 2, "nod": 1}, {"size": "1G", "count": 1, "node": 0}]
    done = imported(
        with_spec(
            cpu={"offlined": "16-17", "balanceIsolate": False},
            hugepages={"pages": pages},
            hardwareTuning={"isolatedCpuFreq": 2500000, "reservedCpuFreq": 2800000},
            net={"userLevelNetworking": True},
            additionalKernelArgs=['dyndbg="x"', "audit=0"],
            warpDrive={"factor": 9},
        )
    )
    assert {name.removeprefix("spec.") for name in done.losses} == {
        *("cpu.offlined", "cpu.balanceIsolate", "hugepages.pages.0.nod", "hugepages.pages.1"),
        *("hardwareTuning", "net", "additionalKernelArgs.0", "warpDrive"),
        *("realTimeKernel.enabled", "nodeSelector"),
    }
    assert "Did you mean `balanceIsolated`?" in done.losses["spec.cpu.balanceIsolate"]
    assert "Not carried over: 10 fields" in done.told
    assert "audit=0" in boot_line(done.intent)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2-7,10-15", "1-7", "in:8: spec.cpu.isolated: CPUs 1 are also in spec.cpu.reserved"),
        ("2-7,10-15", "7-2", "in:8: spec.cpu.isolated: the range 7-2 runs backwards"),
        ("    reserved: 0-1,8-9\n", "", "in:6: spec.cpu.reserved: this field is required"),
        ("single-numa-node", "single", "in:10: spec.numa.topologyPolicy: single is not a choice"),
        ("count: 4", "count: -4", "in:15: spec.hugepages.pages.0.count: -4 is not a whole"),
        ("size: 2M", "size: big", "in:16: spec.hugepages.pages.1.size: big is not a page size"),
        ("size: 2M", "size: 2G", "in:16: spec.hugepages.pages.1.size: 2G is not a page size"),
        ("  numa:", "  kernelPageSize: 4Ki\n  numa:", "in:9: spec.kernelPageSize: 4Ki is not a"),
        ("enabled: true", "enabled: maybe", "in:22: spec.realTimeKernel.enabled: maybe is neither"),
        ("    - audit=0", "    audit=0", "in:19: spec.additionalKernelArgs: expected a list"),
        ("io/v2", "io/v3", "in:1: apiVersion: performance.openshift.io/v3 is not a choice"),
    ],
)
def test_bad_input_names_its_line(refused, old, new, message):
    assert refused(OPENSHIFT.replace(old, new)).startswith(message)


@pytest.mark.parametrize(("count", "is_lost"), [("8", True), ("1:8", True), ("0:8", False)])
def test_pages_among_the_arguments_leave_a_profile_that_plans(imported, count, is_lost):
    done = imported(with_spec(additionalKernelArgs=["hugepagesz=2M", f"hugepages={count}"]))
    assert f"hugepages={count}" in boot_line(done.intent)
    assert ("spec.hugepages.pages.1" in done.losses) == is_lost


def test_options_that_kubelet_refuses_together_are_an_error(imported, refused):
    def with_options(**more):
        options = {"distribute-cpus-across-cores": "true", **more}
        return annotated(SNIPPET, json.dumps({"cpuManagerPolicyOptions": options}))

    told = refused(with_options())
    assert "cpuManagerPolicyOptions: kubelet refuses distribute-cpus-across-cores with" in told
    assert "single-numa-node turns full-pcpus-only on" in told
    done = imported(with_options(**{"full-pcpus-only": "false"}))
    assert not any("PolicyOptions" in name for name in done.losses)


def test_under_dra_the_other_cpu_lists_are_not_dropped_in_silence(imported):
    source = patched(
        annotated("performance.openshift.io/dra-resource-management", "true"),
        spec={
            "cpu": {"isolated": "4-7,12-15", "shared": "2,10", "ovsDpdk": "3,11"},
            "workloadHints": {"mixedCpus": True},
        },
    )
    done = imported(source)
    assert {"spec.cpu.shared", "spec.cpu.ovsDpdk"} <= done.losses.keys()
