"""What TuneD's stock profiles set, for a profile that includes one whose file is not at hand.

Options and variables have TuneD's names and order, because a profile overrides them by name. A
value that a profile has no key for is only ever shown, and may be a description.
"""

RELEASE = "2.28"

_Table = dict[str, dict[str, str]]

_QUIET = "${isolated_cores}"
_OTHERS = f"${{f:cpulist_invert:{_QUIET}}}"
_BUT_ONE_A_SOCKET = {"isolated_cores": "${f:calc_isolated_cores:1}"}

# By profile, what its variables file holds until somebody edits it.
STOCK_VARIABLES: _Table = {
    "cpu-partitioning": _BUT_ONE_A_SOCKET,
    "cpu-partitioning-powersave": {
        **_BUT_ONE_A_SOCKET,
        "max_power_state": "cstate.name:C1|10",
        "no_turbo": "true",
    },
    **{
        f"realtime{suffix}": {**_BUT_ONE_A_SOCKET, "isolate_managed_irq": "Y"}
        for suffix in ("", "-virtual-host", "-virtual-guest")
    },
}


def _profile(parent: str = "", **sections: dict[str, str]) -> _Table:
    return {"main": {"include": parent}, **sections}


def _pairs(text: str) -> dict[str, str]:
    return dict(each.split("=", 1) for each in text.split())


def _variables(profile: str, *settable: str, **derived: str) -> dict[str, str]:
    return {
        "include": f"/etc/tuned/{profile}-variables.conf",
        **{name: f"${{{name}}}" for name in ("isolated_cores", *settable)},
        "isolated_cores_expanded": f"${{f:cpulist_unpack:{_QUIET}}}",
        "isolated_cores_online_expanded": f"${{f:cpulist_online:{_QUIET}}}",
        "isolated_cpumask": f"${{f:cpulist2hex:{_QUIET}}}",
        "not_isolated_cpumask": f"${{f:cpulist2hex:{_OTHERS}}}",
        **derived,
    }


def _performance(dirty: int, background: int, **cpu: str) -> _Table:
    fastest = "governor=performance energy_perf_bias=performance min_perf_pct=100 boost=1"
    return _profile(
        cpu={**_pairs(fastest), **cpu},
        acpi={"platform_profile": "performance"},
        vm={"dirty_bytes": f"{dirty}%", "dirty_background_bytes": f"{background}%"},
        sysctl={"vm.swappiness": "10"},
        video={"panel_power_savings": "0"},
    )


def _partitioned(pstate: str) -> dict[str, str]:
    quiet = f"nohz=on ${{cmd_isolcpus}} nohz_full={_QUIET} rcu_nocbs={_QUIET}"
    rest = f"tuned.non_isolcpus=${{not_isolated_cpumask}} intel_pstate={pstate} nosoftlockup"
    return {"cmdline_cpu_part": f"{quiet} {rest}"}


def _virtual_realtime(role: str, **more: dict[str, str]) -> _Table:
    threads = {"ksoftirqd": 2, "ktimers": 2, "rcuc": 4, "rcub": 4, "ktimersoftd": 3}
    line = f"nohz=on nohz_full={_QUIET} rcu_nocbs={_QUIET} irqaffinity=${{non_isolated_cores}}"
    return _profile(
        "realtime",
        variables=_variables(f"realtime-virtual-{role}", non_isolated_cores=_OTHERS),
        scheduler={
            **{f"group.{name}": f"FIFO priority {level}" for name, level in threads.items()},
            "ps_blacklist": "threads that stay on their CPUs",
        },
        bootloader={f"cmdline_rv{role[0]}": line},
        **more,
    )


_POLLING = "net.core.busy_read=50 net.core.busy_poll=50 net.ipv4.tcp_fastopen=3"
_READ_AHEAD = {"readahead": ">4096"}
_THUNDERX = {"uname_regex": "aarch64", "cpuinfo_regex": "a ThunderX processor"}
_ISOLATION = {
    "sysfs": {
        "/sys/bus/workqueue/devices/writeback/cpumask": "${not_isolated_cpumask}",
        "/sys/devices/virtual/workqueue/cpumask": "${not_isolated_cpumask}",
        "/sys/devices/virtual/workqueue/*/cpumask": "${not_isolated_cpumask}",
        "/sys/devices/system/machinecheck/machinecheck*/ignore_ce": "1",
    },
    "irqbalance": {"banned_cpus": _QUIET},
}

STOCK: dict[str, _Table] = {
    "latency-performance": _performance(10, 3, force_latency="cstate.id_no_zero:1|3"),
    "network-latency": _profile(
        "latency-performance",
        vm={"transparent_hugepages": "never"},
        sysctl=_pairs(
            f"{_POLLING} kernel.numa_balancing=0 kernel.hung_task_timeout_secs=600 "
            "kernel.nmi_watchdog=0 vm.stat_interval=10 kernel.timer_migration=0"
        ),
        bootloader={
            "cmdline_network_latency": "skew_tick=1 tsc=reliable rcupdate.rcu_normal_after_boot=1 "
            "rcutree.nohz_full_patience_delay=1000"
        },
        rtentsk={},
        selinux={"avc_cache_threshold": "8192"},
    ),
    "hpc-compute": _profile(
        "latency-performance",
        vm={"transparent_hugepages": "always"},
        disk=_READ_AHEAD,
        sysctl=_pairs(
            f"{_POLLING} kernel.numa_balancing=0 vm.min_free_kbytes=135168 vm.zone_reclaim_mode=1"
        ),
    ),
    "throughput-performance": {
        **_performance(40, 10, energy_performance_preference="performance"),
        "disk": _READ_AHEAD,
        "sysctl": _pairs("vm.swappiness=10 net.core.somaxconn=>2048"),
        "vm.thunderx": {"type": "vm", **_THUNDERX, "transparent_hugepages": "never"},
        "sysctl.thunderx": {"type": "sysctl", **_THUNDERX, "kernel.numa_balancing": "0"},
    },
    "network-throughput": _profile(
        "throughput-performance",
        sysctl={
            **_pairs("net.ipv4.tcp_notsent_lowat=131072 net.ipv4.tcp_slow_start_after_idle=0"),
            "net.ipv4.tcp_rmem": f"4096 {128 << 10} {16 << 20}",
            "net.ipv4.tcp_wmem": f"4096 {16 << 10} {16 << 20}",
        },
    ),
    "virtual-guest": _profile(
        "throughput-performance", vm={"dirty_bytes": "30%"}, sysctl={"vm.swappiness": "30"}
    ),
    "virtual-host": _profile(
        "throughput-performance",
        vm={"dirty_background_bytes": "5%"},
        cpu={"force_latency": "cstate.id_no_zero:3|70"},
    ),
    "openshift": _profile(
        "${f:virt_check:virtual-guest:network-throughput}",
        selinux={"avc_cache_threshold": "8192"},
        net={"nf_conntrack_hashsize": "1048576"},
        sysctl={
            **_pairs(
                "kernel.pid_max=>4194304 fs.aio-max-nr=>1048576 vm.max_map_count=262144 "
                "net.netfilter.nf_conntrack_max=1048576 net.ipv4.conf.all.arp_announce=2"
            ),
            **{
                f"net.{family}.neigh.default.gc_thresh{step}": str(entries << 10)
                for family in ("ipv4", "ipv6")
                for step, entries in enumerate((8, 32, 64), 1)
            },
        },
        sysfs={
            "/sys/module/nvme_core/parameters/io_timeout": "4294967295",
            "/sys/module/nvme_core/parameters/max_retries": "10",
        },
        scheduler={"cgroup_ps_blacklist": "pods' cgroups", "runtime": "0"},
    ),
    "openshift-control-plane": _profile("openshift"),
    "openshift-node": _profile(
        "openshift",
        sysctl=_pairs(
            "net.ipv4.tcp_fastopen=3 fs.inotify.max_user_watches=65536 "
            "fs.inotify.max_user_instances=8192"
        ),
    ),
    "cpu-partitioning": _profile(
        "network-latency",
        variables=_variables(
            "cpu-partitioning",
            "no_balance_cores",
            not_isolated_cores_expanded=_OTHERS,
            not_isolated_cores_online_expanded=_OTHERS,
            no_balance_cores_expanded="${f:cpulist_unpack:${no_balance_cores}}",
            cmd_isolcpus="${f:regex_search_ternary:${no_balance_cores}:[0-9]:"
            " isolcpus=${no_balance_cores}:}",
        ),
        **_ISOLATION,
        systemd={"cpu_affinity": "${not_isolated_cores_expanded}"},
        script={"priority": "5", "script": "turns KSM off, and sets KVM's timers"},
        scheduler={"isolated_cores": _QUIET, "ps_blacklist": "DPDK's and QEMU's threads"},
        bootloader={
            "priority": "10",
            "initrd_add_dir": "keeps early boot off the isolated CPUs",
            **_partitioned("disable"),
        },
    ),
    "cpu-partitioning-powersave": _profile(
        "cpu-partitioning",
        variables=_variables("cpu-partitioning-powersave", "max_power_state"),
        cpu={"force_latency": "${max_power_state}", "no_turbo": "${no_turbo}"},
        bootloader=_partitioned("passive"),
    ),
    "realtime": _profile(
        "network-latency",
        variables=_variables(
            "realtime",
            "isolate_managed_irq",
            disable_pstate="${f:cpuinfo_check:GenuineIntel:intel_pstate=disable:"
            "AuthenticAMD:amd_pstate=disable:}",
            managed_irq=r"${f:regex_search_ternary:${isolate_managed_irq}:\b[1tTyY]\b:"
            "managed_irq,domain,:}",
        ),
        net={"channels": "combined ${f:check_net_queue_count:${netdev_queue_count}}"},
        sysctl={"kernel.sched_rt_runtime_us": "-1"},
        **_ISOLATION,
        bootloader={
            "cmdline_realtime": f"isolcpus=${{managed_irq}}{_QUIET} "
            "${disable_pstate} nosoftlockup"
        },
        scheduler={"isolated_cores": _QUIET},
    ),
    "realtime-virtual-guest": _virtual_realtime("guest"),
    "realtime-virtual-host": _virtual_realtime(
        "host", sysfs={"/sys/kernel/mm/ksm/run": "2"}, script={"script": "sets KVM's timers"}
    ),
}
