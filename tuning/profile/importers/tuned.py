"""The variables of TuneD's cpu-partitioning, as a profile that does what TuneD does with them."""

import re

from tuning.model.idset import EMPTY, HIGHEST_ID, IdSet, format_list, parse_list, parse_mask
from tuning.profile.importers.command_line import Word, carry_command_line, words
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.yaml_reader import error_at

_ALWAYS = "cpu-partitioning always sets it"
_ARGUMENTS = (
    "nohz=on skew_tick=1 tsc=reliable intel_pstate=disable nosoftlockup "
    "rcupdate.rcu_normal_after_boot=1 rcutree.nohz_full_patience_delay=1000"
)
_SYSCTLS = {
    "kernel.hung_task_timeout_secs": 600,
    "kernel.nmi_watchdog": 0,
    "kernel.numa_balancing": 0,
    "kernel.timer_migration": 0,
    "net.core.busy_poll": 50,
    "net.core.busy_read": 50,
    "net.ipv4.tcp_fastopen": 3,
    "vm.dirty_background_ratio": 3,
    "vm.dirty_ratio": 10,
    "vm.stat_interval": 10,
    "vm.swappiness": 10,
}
_QUOTES = "\"'“”‘’"
_LONGEST_VALUE = 1 << 16
_IDLE_FIX = "Give a time as `kernel.power.all.maxIdleLatency`; C-states differ between machines."
_LIST_FIX = "Write a list such as 2-23,^12, or a mask such as 0xfffffc."


def is_tuned(text: str) -> bool:
    """Comments count, so that a file with its one line commented out gets a useful error."""
    names = "isolated_cores|no_balance_cores|isolate_managed_irq"
    is_object = re.search(r'^\s*"?(apiVersion|kind)"?\s*:|\A\s*\{', text, re.MULTILINE)
    sign = rf"^[\s#;]*({names})\b|^\[(main|variables)\]"
    return not is_object and bool(re.search(sign, text, re.MULTILINE))


def import_tuned(text: str, file: str) -> Draft:
    draft = Draft("the variables of TuneD's cpu-partitioning")
    variables = _variables(draft, text, file)
    isolated, no_balance, managed = (
        variables.pop(name, Field.lone(name, source=f"{file}:1"))
        for name in ("isolated_cores", "no_balance_cores", "isolate_managed_irq")
    )
    included = variables.pop("include", Field.lone("include"))
    if included.is_given and not isolated.is_given:
        raise included.error("isolated_cores is not in this file", f"Import {included.text()}.")
    draft.lose(included, "The importer opens no other file. Copy its variables into this one.")
    if not isolated.is_given:
        raise isolated.error("this variable is required", "Add a line such as isolated_cores=2-7.")
    quiet = _cpus(draft, isolated)
    if quiet:
        draft.put(
            "isolated.cpuset",
            format_list(quiet),
            why="isolated_cores. nodetune keeps these empty for dedicated pods, and ordinary pods "
            "get only the others. If kubelet's static policy pins your pods, give this list as "
            "`kernel.cpuset` instead, and the others as `reserved.cpuset` with `confine: true`.",
        )
    else:
        draft.notes.append("Add an `isolated` section. Until then, `plan` refuses this profile.")
    _implied_knobs(draft)
    isolcpus = _isolcpus(draft, quiet, no_balance, managed)
    carry_command_line(draft, [*isolcpus, *words(_ARGUMENTS, _ALWAYS)], quiet)
    for name, unused in variables.items():
        reason = "It is not one of the variables that cpu-partitioning asks for."
        if name == "max_power_state":
            reason = _IDLE_FIX
        draft.lose_unread(unused, reason)
    draft.notes += [
        "cpu-partitioning also sets the energy bias, the lowest P-state, KSM and machine-check "
        "polling, and moves running kernel threads. nodetune leaves those alone.",
        "Run `tuned-adm off` before the first apply, or both will write the same values.",
    ]
    return draft


def _implied_knobs(draft: Draft) -> None:
    draft.put("kernel.irqs", True, why=_ALWAYS)
    draft.put("kernel.workqueues", True, why=_ALWAYS)
    draft.put("kernel.transparentHugePages", "never", why=_ALWAYS)
    draft.put("kernel.power.all.governor", "performance", why=_ALWAYS)
    draft.put("kernel.power.all.maxIdleLatency", "3us", why="for TuneD's limit of C1")
    for name, value in _SYSCTLS.items():
        draft.put(("kernel", "sysctls", name), value, why=_ALWAYS)
    draft.put("kernel.boot.nohzFull", True, why=_ALWAYS)
    draft.put("kernel.boot.rcuNocbs", True, why=_ALWAYS)


def _isolcpus(draft: Draft, quiet: IdSet, no_balance: Field, managed: Field) -> list[Word]:
    answer = managed.text("n").lower()
    if "${" in answer:
        draft.lose(managed, "Only TuneD can work it out. Set `kernel.boot.isolcpus`.")
    elif answer not in ("y", "1", "t", "yes", "true", "n", "0", "f", "no", "false"):
        raise managed.error(f"{managed.text()} is neither Y nor N", "Write Y or N.")
    steers_irqs, unbalanced = answer[0] in "y1t", _cpus(draft, no_balance)
    if steers_irqs:
        draft.notes.append(
            "isolate_managed_irq comes from TuneD's realtime profiles; stock cpu-partitioning "
            "ignores it. This is cpu-partitioning with that flag. For realtime's isolation, set "
            "`kernel.boot.isolcpus: domain` and the sysctl kernel.sched_rt_runtime_us to -1."
        )
    if not unbalanced:
        if steers_irqs:
            draft.put("kernel.boot.isolcpus", "managed_irq", managed)
        return []
    if steers_irqs and unbalanced != quiet:
        draft.lose(managed, "isolcpus takes one list, so this covers only no_balance_cores.")
    flags = "managed_irq,domain," if steers_irqs else ""
    return [Word(f"isolcpus={flags}{format_list(unbalanced)}", no_balance)]


def _variables(draft: Draft, text: str, file: str) -> dict[str, Field]:
    """In a tuned.conf, only [variables] holds any. A variables file needs no heading."""
    variables: dict[str, Field] = {}
    section = "variables"
    for number, raw in enumerate(text.split("\n"), 1):
        line, source = re.sub(r"(^|\s)#.*|^\s*;.*", "", raw).strip(), f"{file}:{number}"
        name, equals, value = (each.strip() for each in line.partition("="))
        if heading := re.fullmatch(r"\[(.*)\]", line):
            section = heading[1].strip()
        elif line and section != "variables":
            reason = "Only the variables are read, and the rest is taken to be cpu-partitioning."
            draft.lose(Field.lone(f"[{section}] {name}", value or line, source), reason)
        elif line and not (equals and re.fullmatch(r"\w+", name)):
            fix = "Write it as in isolated_cores=2-7, or start a comment with #."
            raise error_at(source, "expected NAME=VALUE", fix)
        elif line:
            value = _expanded(value.strip(_QUOTES), variables, source)
            if name in variables and variables[name].data != value:
                draft.lose(variables[name], f"Line {number} sets it again, and the last counts.")
            variables[name] = Field.lone(name, value, source)
    return variables


def _expanded(value: str, variables: dict[str, Field], source: str) -> str:
    parts = re.split(r"\$\{(\w+)\}", value)
    parts[1::2] = [
        variables[name].text() if name in variables else f"${{{name}}}" for name in parts[1::2]
    ]
    if sum(map(len, parts)) > _LONGEST_VALUE:
        raise error_at(source, "this value is too long", "Write the list itself.")
    return "".join(parts)


def _cpus(draft: Draft, given: Field) -> IdSet:
    text = given.text()
    if "${" in text:
        hint = (
            " It keeps some cores of each socket for the host. The nearest is `reserved.cpus` with "
            "`placement: spread`, a size for `pools.shared`, and `isolated: {cpus: rest}`."
        )
        reason = "Only TuneD can work this out, on the machine. Write the list in its place."
        draft.lose(given, reason + (hint if "calc_isolated_cores" in text else ""))
        return EMPTY
    try:
        cpus = parse_tuned_list(text)
    except ValueError as error:
        raise given.error(str(error), _LIST_FIX) from None
    if text and not cpus:
        raise given.error(f"{text} leaves no CPU", _LIST_FIX)
    return cpus


def parse_tuned_list(text: str) -> IdSet:
    """`^` or `!` takes CPUs out, wherever it stands. A mask has commas, so only `,,` ends it."""
    mask = r"(?i)0x(.*?)(?:,,|$)"
    listed, excluded = EMPTY, EMPTY
    for found in re.findall(mask, text):
        digits = re.sub(r"[,\s]", "", found)
        if not re.fullmatch(rf"[0-9a-fA-F]{{1,{HIGHEST_ID // 4}}}", digits):
            raise ValueError(f"0x{found} is not a mask; after a mask, a list needs two commas")
        listed |= parse_mask(digits)
    for part in map(str.strip, re.sub(mask, ",", text).split(",")):
        if part.startswith(("^", "!")):
            excluded |= parse_list(part[1:])
        else:
            listed |= parse_list(part)
    return listed - excluded
