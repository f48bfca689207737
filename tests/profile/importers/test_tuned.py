import pytest

from tests.profile.importers.inputs import TUNED
from tests.support.nodes import plan, values
from tuning.model.errors import InputError
from tuning.model.idset import parse_list as ids
from tuning.model.kernel import by_key
from tuning.profile.importers.tuned import parse_tuned_list


def arguments(intent):
    return by_key(values(intent)["boot loader arguments"].split())


def test_the_isolated_cores_are_spared_as_under_tuned(imported):
    done = imported(TUNED)
    planned, line = values(done.intent), arguments(done.intent)
    for name in ("system.slice AllowedCPUs", "IRQs affinity", "workqueues cpumask"):
        assert planned[name] == "0-4,8-12"
    assert line["nohz_full"] == line["rcu_nocbs"] == ["5-7,13-15"]
    assert (line["isolcpus"], done.losses) == (["6-7"], {})
    assert "Every field was carried over" in done.told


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
        ("isolate_managed_irq=N", None, []),
        ("isolate_managed_irq=Y", ["managed_irq,4-7"], []),
        ("no_balance_cores=${isolated_cores}", ["4-7"], []),
        ("no_balance_cores=4-7\nisolate_managed_irq=y", ["managed_irq,domain,4-7"], []),
        (
            "no_balance_cores=7\nisolate_managed_irq=1",
            ["managed_irq,domain,7"],
            ["isolate_managed_irq"],
        ),
        ("no_balance_cores=${f:cpulist_invert:0-3}", None, ["no_balance_cores"]),
        ("include=/etc/tuned/v.conf", None, ["include"]),
        ("netdev_queue_count=4", None, ["netdev_queue_count"]),
        ("[sysctl]\nvm.swappiness=1", None, ["[sysctl] vm.swappiness"]),
    ],
)
def test_the_other_lines(imported, more, isolcpus, lost):
    done = imported(f"isolated_cores=4-7\n{more}")
    assert (arguments(done.intent).get("isolcpus"), list(done.losses)) == (isolcpus, lost)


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
    assert (done.intent.isolated.cpuset, done.losses) == (ids("4-7"), {})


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
        ("[main]\ninclude=realtime", "in:1: isolated_cores: this variable is required"),
        (
            "[main]\nsummary=x\n[variables]\ninclude=/etc/tuned/v.conf",
            "in:4: include: isolated_cores is not in this file\n  Import /etc/tuned/v.conf.",
        ),
        ("\nisolated_cores=2-x", "in:2: isolated_cores: '2-x' is not a number"),
        ("isolated_cores=0xf,6-7", "in:1: isolated_cores: 0xf,6-7 is not a mask"),
        ("isolated_cores=2,^2", "in:1: isolated_cores: 2,^2 leaves no CPU"),
        ("isolated_cores: 2-7", "in:1: expected NAME=VALUE"),
        ("isolated_cores=2\nisolate_managed_irq=sure", "in:2: isolate_managed_irq: sure is"),
    ],
)
def test_bad_input_names_its_line(refused, text, message):
    assert refused(text).startswith(message)


def test_a_file_that_may_be_for_the_realtime_profile_says_what_differs(imported):
    assert "realtime" in imported("isolated_cores=4-7\nisolate_managed_irq=Y").text
    assert "realtime" not in imported(TUNED).text
