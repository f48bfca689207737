"""Any text gives a profile that loads, or an error with a place, a cause and a fix."""

import random

import pytest

from tuning.model.errors import InputError
from tuning.model.idset import parse_list as ids
from tuning.profile.importers.command_line import carry_command_line, split_line
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.tuned import import_tuned

NOISE = [*"\"'\\${}[]:=,;#^!|-+*(%> \n\t\0é²", "${", "${f:", "0x", "9" * 30, "\n "]
ARGUMENTS = (
    "isolcpus=managed_irq,domain,2-7 nohz_full=2-7 rcu_nocbs=0-N irqaffinity=0-1 hugepagesz=1G "
    'hugepages=0:4,1:2 hugepages=8 default_hugepagesz=2M hugepagesz=3K dyndbg="a_b" root=sda --'
)
VALUES = [
    *(
        "2-7",
        "0xf0,,^5",
        "never",
        "10%",
        "-1",
        "true",
        "cstate.id:1|3",
        "${x}",
        "${isolated_cores}",
    ),
    *(f"${{f:{name}:${{x}}}}" for name in ("cpulist_invert", "cpulist2hex", "hex2cpulist", "exec")),
    *("${f:regex_search_ternary:${x}:[0-9]+:1:2}", "${f:assertion:m:${x}:1}", "${f:}"),
]
KEYS = {
    "variables": ("x", "isolated_cores", "no_balance_cores", "include", "prepend"),
    "sysctl": ("vm.swappiness", "vm.dirty_bytes", "vm/dirty_ratio", "drop", "replace", "type"),
    "vm": ("transparent_hugepages", "dirty_bytes", "dirty_ratio", "priority", "enabled"),
    "cpu": ("governor", "force_latency", "devices"),
    "scheduler": ("isolated_cores", "irq_process"),
    "irqbalance": ("banned_cpus",),
    "systemd": ("cpu_affinity",),
    "sysfs": ("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",),
    "bootloader": ("cmdline", "cmdline_cpu_part"),
}


def damaged(rng, text):
    for _ in range(rng.choice((0, 0, 1, 3))):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(NOISE) + text[at + rng.randrange(3) :]
    return text


def command_line(rng):
    return " ".join(damaged(rng, each) for each in rng.choices(ARGUMENTS.split(), k=5))


def tuned_profile(rng):
    lines = ["[main]", f"include={rng.choice(('', '', 'realtime', 'cpu-partitioning'))}"]
    for section in rng.sample(list(KEYS), 3):
        lines.append(f"[{section}]")
        for key in rng.choices(KEYS[section], k=2):
            value = command_line(rng) if section == "bootloader" else rng.choice(VALUES)
            lines.append(f"{key}={damaged(rng, value)}")
    return damaged(rng, "\n".join(lines))


def test_the_tuned_parser():
    rng, problems, results = random.Random(1), [], 0
    for _ in range(600):
        try:
            results += bool(import_tuned(tuned_profile(rng), "fuzzed").entries)
        except InputError as error:
            problems += error.problems
    assert results > 100 and len(problems) > 100
    assert all(each.source.startswith("fuzzed:") and each.cause and each.fix for each in problems)


def test_each_kernel_argument_is_carried_or_listed_and_none_is_made_up():
    rng = random.Random(2)
    for _ in range(600):
        draft, line = Draft(""), split_line(command_line(rng), Field.lone("line"))
        carry_command_line(draft, line, ids("2-7"), ids("0-7"))
        plain = {each.value for place, each in draft.entries.items() if "arguments" in place}
        assert plain <= {each.text for each in line}
        seen = plain | {each.field.data for each in draft.losses}
        keyed = ("isolcpus", "nohz_full", "irqaffinity", "hugepages", "default_hugepagesz")
        assert all(each.text in seen or each.key.startswith(keyed) for each in line)


@pytest.mark.parametrize("seed", range(2))
def test_the_whole_command(attempt, seed):
    rng = random.Random(seed)
    for _ in range(30):
        text = f"[bootloader]\ncmdline={command_line(rng)}" if seed else tuned_profile(rng)
        code, out, err = attempt(text)
        assert (code, bool(out)) in ((0, True), (2, False)), text
        assert code == 0 or (err.startswith("in:") and "\n  " in err), text
