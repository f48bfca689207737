from pathlib import Path

import pytest

from tests.profile.importers.inputs import TUNED
from tests.support.nodes import plan, values
from tuning.model.errors import InputError
from tuning.model.idset import parse_list as ids
from tuning.model.kernel import KernelIntent, Power, by_key
from tuning.profile.importers.tuned import parse_tuned_list
from tuning.profile.importers.tuned.stock import STOCK


def arguments(intent):
    return by_key(values(intent)["boot loader arguments"].split())


def own_losses(done):
    """Those from a file, and not from a built-in profile."""
    return [name for name, text in done.losses.items() if text.startswith(f"{name} (line")]


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def child(parent, rest=""):
    return f"[main]\ninclude={parent}\n{rest}"


def test_the_isolated_cores_are_spared_as_under_tuned(imported):
    done = imported(TUNED)
    planned, line = values(done.intent), arguments(done.intent)
    for name in ("system.slice AllowedCPUs", "IRQs affinity", "workqueues cpumask"):
        assert planned[name] == "0-4,8-12"
    assert line["nohz_full"] == line["rcu_nocbs"] == ["5-7,13-15"]
    assert (line["isolcpus"], own_losses(done)) == (["6-7"], [])
    assert "latency-performance [cpu] energy_perf_bias" in done.losses


@pytest.mark.parametrize(
    ("text", "cpus"),
    [
        ("^3,0-5", "0-2,4-5"),
        ("0-9, !2-7", "0-1,8-9"),
        ("0xF0", "4-7"),
        ("0x1,00000003", "0-1,32"),
        ("8,0x3,,6,^0", "1,6,8"),
    ],
)
def test_lists_are_read_as_tuned_reads_them(text, cpus):
    assert parse_tuned_list(text) == ids(cpus)


@pytest.mark.parametrize(
    ("more", "isolcpus", "lost"),
    [
        ("", None, []),
        ("isolate_managed_irq=Y", None, ["isolate_managed_irq"]),
        ("no_balance_cores=${isolated_cores}", ["4-7"], []),
        ("include=/etc/tuned/v.conf", None, ["include"]),
        ("netdev_queue_count=4", None, ["netdev_queue_count"]),
        ("[sysctl]\nvm.swappiness=1", None, ["[sysctl] vm.swappiness"]),
    ],
)
def test_the_other_lines(imported, more, isolcpus, lost):
    done = imported(f"isolated_cores=4-7\n{more}")
    assert (arguments(done.intent).get("isolcpus"), own_losses(done)) == (isolcpus, lost)


@pytest.mark.parametrize(
    "text",
    [
        'isolated_cores = "4-7"  # for DPDK',
        "isolated_cores='4, 5, 6, 7'",
        "isolated_cores=“4-7”",
        "[variables]\nfast=4-5\n; the rest\nisolated_cores=${fast},6-7",
    ],
)
def test_spellings(imported, text):
    done = imported(text)
    assert (done.intent.isolated.cpuset, own_losses(done)) == (ids("4-7"), [])


def test_the_last_of_two_lines_counts(imported):
    done = imported("isolated_cores=2\nisolated_cores=3")
    assert done.intent.isolated.cpuset == {3}
    assert done.losses["isolated_cores"].startswith("isolated_cores (line 1): 2 Line 2")


def test_a_function_is_reported_and_no_cpus_are_guessed(imported):
    done = imported("isolated_cores=${f:calc_isolated_cores:1}")
    assert "${f:calc_isolated_cores:1} Only TuneD" in done.losses["isolated_cores"]
    with pytest.raises(InputError, match="no CPUs to keep quiet"):
        plan(done.intent)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# isolated_cores=2-7", "in:1: isolated_cores: this variable is required"),
        (
            child("realtime", "[variables]\ninclude=/etc/tuned/v.conf"),
            "in:1: isolated_cores: this variable is required",
        ),
        (child("realtme"), "in:2: [main] include: the TuneD profile realtme is neither here nor"),
        (
            child("realtime", "[variables]\nfast=2-3\nisolated_cores=${fast}"),
            "in:5: isolated_cores: fast is not set yet",
        ),
        ("[vm]\npriority=high", "in:2: [vm] priority: high is not a whole number"),
        ("[vm]\n\nnever", "in:3: expected NAME=VALUE"),
        ("[variables]\nx=${f:assertion:same:1:2}", "in:2: x: TuneD would refuse this profile"),
        (
            "isolated_cores=2\n  no_balance_cores=2",
            "in:1: isolated_cores: the next line is indented",
        ),
        pytest.param("[vm]" + "\n" * 2000, "in:2001: the limit is 2000 lines", id="long"),
        pytest.param(
            "[variables]\nv0=x\n" + "".join(f"v{n + 1}=${{v{n}}}${{v{n}}}\n" for n in range(40)),
            "in:19: v17: this value is too long",
            id="doubling",
        ),
        ("\nisolated_cores=2-x", "in:2: isolated_cores: '2-x' is not a number"),
        ("isolated_cores=0xf,6-7", "in:1: isolated_cores: 0xf,6-7 is not a mask"),
        ("isolated_cores=2,^2", "in:1: isolated_cores: 2,^2 leaves no CPU"),
        ("isolated_cores: 2-7", "in:1: expected NAME=VALUE"),
    ],
)
def test_bad_input_names_its_line(refused, text, message):
    assert refused(text).startswith(message)


@pytest.mark.parametrize(
    ("file", "more", "isolcpus", "stops_the_tick"),
    [
        ("realtime-variables.conf", "", "4-7", False),
        ("realtime-variables.conf.bak", "isolate_managed_irq=Y", "managed_irq,domain,4-7", False),
        ("db-realtime-virtual-host-variables.conf", "isolate_managed_irq=N", "4-7", True),
    ],
)
def test_a_variables_file_is_for_the_profile_in_its_name(
    imported, file, more, isolcpus, stops_the_tick
):
    done = imported(f"isolated_cores=4-7\n{more}", file=file)
    line = arguments(done.intent)
    assert line["isolcpus"] == [isolcpus]
    assert {key in line for key in ("nohz_full", "rcu_nocbs", "irqaffinity")} == {stops_the_tick}
    assert done.intent.kernel.sysctls["kernel.sched_rt_runtime_us"] == "-1"
    assert "intel_pstate" not in line and "amd_pstate=disable" in done.text


def test_a_variables_file_with_another_name_says_how_it_was_read(imported):
    assert "was read as" in imported(TUNED).text
    done = imported(TUNED, "--name", "realtime")
    assert "TuneD's realtime" in done.told and own_losses(done) == ["no_balance_cores"]


@pytest.mark.parametrize("parent", ["cpu-partitioning", "realtime"])
def test_a_child_overrides_its_parent(imported, parent):
    rest = (
        "[variables]\nisolated_cores=4-7\n[vm]\ntransparent_hugepages=always\ndirty_bytes=8192000\n"
        "[sysctl]\nvm.swappiness = 5\n[cpu]\nforce_latency=20"
    )
    done = imported(child(parent, rest))
    kernel = done.intent.kernel
    assert (kernel.transparent_huge_pages, kernel.power["all"].max_idle_micros) == ("always", 20)
    assert (kernel.sysctls["vm.swappiness"], kernel.sysctls["vm.dirty_bytes"]) == ("5", "8192000")
    assert "vm.dirty_ratio" not in kernel.sysctls
    assert (done.intent.isolated.cpuset, own_losses(done)) == (ids("4-7"), [])


@pytest.mark.parametrize(
    ("text", "sysctls", "huge_pages"),
    [
        (
            "[main]\n[sysctl]\nvm.swappiness=2\n[vm]\ntransparent_hugepage=never",
            {"vm.swappiness": "2"},
            "never",
        ),
        ('[sysctl]\nnet.ipv4.tcp_rmem="1 2 3" # wide', {"net.ipv4.tcp_rmem": "1 2 3"}, None),
    ],
)
def test_a_profile_that_includes_nothing_gets_nothing_more(imported, text, sysctls, huge_pages):
    done = imported(text)
    assert done.intent.kernel == KernelIntent(transparent_huge_pages=huge_pages, sysctls=sysctls)
    assert not done.intent.isolated and "Every field was carried over" in done.told


@pytest.mark.parametrize("name", STOCK)
def test_each_built_in_profile_imports_and_plans(imported, name):
    done = imported(child(name, "[variables]\nisolated_cores=4-7"))
    planned = values(done.intent)
    assert ("IRQs affinity" in planned) == name.startswith(("realtime", "cpu-partitioning"))
    assert any(each.startswith("sysctl ") for each in planned)
    assert "is not set where" not in done.text


def test_throughput_lists_what_depends_on_the_machine(imported):
    done = imported(child("throughput-performance"))
    assert done.intent.kernel == KernelIntent(
        power={"all": Power("performance")},
        sysctls={"vm.dirty_ratio": "40", "vm.dirty_background_ratio": "10", "vm.swappiness": "10"},
    )
    assert "a bound" in done.losses["throughput-performance [sysctl] net.core.somaxconn"]
    assert (
        "`uname_regex`" in done.losses["throughput-performance [vm.thunderx] transparent_hugepages"]
    )
    assert "virt_check" in imported(child("openshift-node")).losses["openshift [main] include"]


@pytest.mark.parametrize(
    ("include", "rest", "sysctls"),
    [
        ("a,b", "", {"vm.x": "2", "vm.y": "1"}),
        ("b; -absent; a", "", {"vm.x": "1", "vm.y": "1"}),
        ("b,c", "", {"vm.x": "2", "vm.y": "1"}),
        ("a,b,c", "", {"vm.x": "2", "vm.y": "1"}),  # c's include of a is not read again
        ("a", "[sysctl]\ndrop=vm.x", {"vm.y": "1"}),
        ("a", "[sysctl]\nreplace=true\nvm.z=3", {"vm.z": "3"}),
        ("a", "[sysctl]\nenabled=false", {}),
        (
            "a",
            "[early]\ntype=sysctl\npriority=-1\nvm.x=4\nvm.z=4",
            {"vm.x": "1", "vm.y": "1", "vm.z": "4"},
        ),
        ("a", "[variables]\nlow=7", {"vm.x": "1", "vm.y": "7"}),
        ("a", "[variables]\nprepend=1\nnew=8\nlow=${new}", {"vm.x": "1", "vm.y": "8"}),
        ("a", "[variables]\nnew=8\nlow=${new}", {"vm.x": "1"}),
        ("mine,a", "", {"vm.x": "1", "vm.y": "1"}),
        ("virtual-guest", "", {"vm.v": "9"}),
    ],
)
def test_profiles_beside_it_are_merged_in_tuneds_order(imported, include, rest, sysctls):
    write(
        {
            "p/a/tuned.conf": "[variables]\nlow=1\ny=${low}\n[sysctl]\nvm.x=1\nvm.y=${y}",
            "p/b/tuned.conf": child("a" if include == "b,c" else "", "[sysctl]\nvm.x=2"),
            "p/c/tuned.conf": child("a"),
            "p/virtual-guest/tuned.conf": "[sysctl]\nvm.v=9",
        }
    )
    assert imported(child(include, rest), file="p/mine/tuned.conf").intent.kernel.sysctls == sysctls


def test_a_copy_of_a_nodes_folders_is_read_as_on_the_node(imported):
    write(
        {
            "n/usr/lib/tuned/realtime/tuned.conf": "[variables]\ninclude=/etc/tuned/rt.conf\n"
            "[scheduler]\nisolated_cores=${isolated_cores}\n[script]\nscript=a.sh",
            "n/etc/tuned/rt.conf": "isolated_cores=6-7",
        }
    )
    text = child("realtime", "[script]\nscript=b.sh")
    done = imported(text, file="n/etc/tuned/profiles/realtime/tuned.conf")
    assert (done.intent.isolated.cpuset, done.intent.kernel) == ({6, 7}, KernelIntent(irqs=True))
    assert done.losses.keys() == {"realtime [script] script", "[script] script"}


def test_a_variable_that_the_included_file_overrides_is_listed(imported):
    write({"v.conf": "swap=3"})
    done = imported(
        "[variables]\nswap=1\ninclude=/etc/tuned/v.conf\n[sysctl]\nvm.swappiness=${swap}"
    )
    assert (done.intent.kernel.sysctls, own_losses(done)) == ({"vm.swappiness": "3"}, ["swap"])


@pytest.mark.parametrize(
    ("options", "gained", "lost"),
    [
        ("cmdline_more=+audit=0\n  quiet", "audit=0 quiet", ""),
        (
            "cmdline_less=-nosoftlockup nohz_full=${isolated_cores}",
            "",
            "nosoftlockup nohz_full=4-7",
        ),
        (
            "cmdline_network_latency=tsc=reliable skew_tick=1",
            "",
            "rcupdate.rcu_normal_after_boot=1 rcutree.nohz_full_patience_delay=1000",
        ),
        ("cmdline=irqaffinity=${not_isolated_cores_expanded}", "irqaffinity=0-3,8-15", ""),
        (
            'cmdline="hugepagesz=2M hugepages=${f:strip: 8 } a=${unset}"',
            "hugepagesz=2M hugepages=8",
            "",
        ),
    ],
)
def test_kernel_arguments_add_up_by_option(imported, options, gained, lost):
    base = child("cpu-partitioning", "[variables]\nisolated_cores=4-7\n[bootloader]\n")
    before, after = (
        set(values(imported(each).intent)["boot loader arguments"].split())
        for each in (base, base + options)
    )
    assert (after - before, before - after) == (set(gained.split()), set(lost.split()))


@pytest.mark.parametrize(
    ("section", "option"),
    [
        ("cpu]\ndevices=cpu1", "governor=powersave"),
        ("cpu]", "force_latency=cstate.name:C6"),
        ("sysctl]", "kernel.pid_max=${f:exec:touch:ran}"),
        ("sysctl]", "kernel.panic=1"),
        ("sysfs]", "/sys/devices/virtual/workqueue/cpumask=3"),
        ("systemd]", "cpu_affinity=0 1"),
        ("vm]", "transparent_hugepages=sometimes"),
        ("disk]", "elevator=none"),
        ("main]", "includes=realtime"),
    ],
)
def test_an_option_with_no_equivalent_is_listed_and_sets_nothing(imported, section, option):
    done = imported(f"[{section}\n{option}")
    assert list(done.losses) == [f"[{section.partition(']')[0]}] {option.partition('=')[0]}"]
    assert done.intent.kernel == KernelIntent() and not Path("ran").exists()


def test_huge_pages_by_sysfs_and_an_argument_that_outranks_the_vm_plugin(imported):
    done = imported(
        "[vm]\ntransparent_hugepages=never\n[bootloader]\ncmdline=transparent_hugepage=madvise\n"
        "[sysfs]\n/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages=16"
    )
    assert values(done.intent)["node1 hugepages-2048kB"] == "16"
    assert done.intent.kernel.transparent_huge_pages is None
    assert list(done.losses) == ["[vm] transparent_hugepages"]
