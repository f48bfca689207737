"""What nodetune knows about single sysctls."""

LOW_LATENCY = {
    "kernel.numa_balancing": "0",
    "kernel.timer_migration": "1",
    "vm.stat_interval": "10",
}

# The kernel zeroes one of a pair when the other is set. In the order of their names.
PAIRS = (
    ("vm.dirty_background_bytes", "vm.dirty_background_ratio"),
    ("vm.dirty_bytes", "vm.dirty_ratio"),
    ("vm.overcommit_kbytes", "vm.overcommit_ratio"),
)

# Every snapshot holds these, so that an offline plan knows the usual ones.
COMMON = (
    *LOW_LATENCY,
    *(name for pair in PAIRS for name in pair),
    "kernel.hung_task_timeout_secs",
    "kernel.nmi_watchdog",
    "kernel.sched_rt_runtime_us",
    "net.core.busy_poll",
    "net.core.busy_read",
    "net.ipv4.tcp_fastopen",
    "vm.swappiness",
)

_KUBELETS = {
    "kernel.keys.root_maxbytes": "25000000",
    "kernel.keys.root_maxkeys": "1000000",
    "kernel.panic": "10",
    "kernel.panic_on_oops": "1",
    "vm.overcommit_memory": "1",
    "vm.panic_on_oom": "0",
}
_ONE_WAY = {
    "kernel.kexec_load_disabled": "1",
    "kernel.modules_disabled": "1",
    "kernel.unprivileged_bpf_disabled": "1",
    "kernel.yama.ptrace_scope": "3",
}
_ACTIONS = ("vm.compact_memory", "vm.drop_caches", "vm.stat_refresh")


def objection(name: str, value: str) -> str:
    """Why nodetune cannot own this value, with the fix on a second line; or nothing."""
    if _KUBELETS.get(name, value) != value:
        return f"kubelet sets it to {_KUBELETS[name]} at each start\nLeave it out."
    if _ONE_WAY.get(name) == value:
        return "only a reboot could undo this value\nSet it in /etc/sysctl.d instead."
    if name in _ACTIONS or name.endswith(".flush"):
        return "it is an action, with no value to hold\nLeave it out."
    if name.startswith("vm.nr_hugepages"):
        return "kubelet would not learn of these pages\nUse `kernel.hugePages`."
    if name.endswith(("_key", "_secret")):
        return "its value is a secret, and plans and snapshots would show it\nLeave it out."
    return ""


def with_partners(sysctls: dict[str, str]) -> dict[str, str]:
    """The zero that the kernel gives a partner is our doing too, and must be undone."""
    zeroed = {
        other: "0"
        for pair in PAIRS
        for name, other in (pair, pair[::-1])
        if sysctls.get(name, "0") != "0"
    }
    return dict(sorted({**zeroed, **sysctls}.items()))
