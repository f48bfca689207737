"""The counters of pods' and of host work's cgroups, under v1 or v2."""

from __future__ import annotations

import os
import re
from dataclasses import fields, replace

from tuning.features.pressure.meter import stall_micros
from tuning.host.cgroups.tree import Cgroups, counter
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.idset import IdSet, parse_list, union
from tuning.model.kube.activity import Counters, Group
from tuning.model.pod_scheme import CPU_BURST, CPU_QUOTA, CgroupFile, PodScheme

_PAGE = os.sysconf("SC_PAGE_SIZE")
_LIMITS = (
    CPU_QUOTA,
    CPU_BURST,
    CgroupFile("MemoryMax", "memory", "memory.max", "memory.limit_in_bytes"),
    CgroupFile("MemoryHigh", "memory", "memory.high"),
    CgroupFile("MemoryLow", "memory", "memory.low"),
)
_RUNNING = re.compile(r"^State:\s+R.*^Cpus_allowed_list:\s*(\S+)", re.MULTILINE | re.DOTALL)
_MAPPED = re.compile(r"^(?:anon|file_mapped|hierarchical_anon=\d+) (.*)", re.MULTILINE)


class GroupReader:
    def __init__(self, machine: Machine, scheme: PodScheme) -> None:
        self._machine, self._scheme, self._cgroups = machine, scheme, Cgroups(machine)
        self._throttled: dict[str, list[int | None]] = {}

    def read(self) -> dict[str, Group]:
        """By cgroup. `gained` has only throttling, and `memory_growth` is from nothing."""
        cgroups, machine = self._cgroups, self._machine
        tops = (e for e in machine.folders(cgroups.path("", "memory")) if e != self._scheme.top)
        host = [
            cgroup
            for top in tops
            for cgroup in (top, *(f"{top}/{e}" for e in machine.folders(self._path(top, "memory"))))
        ]
        pods = {each.cgroup: uid for uid, each in cgroups.pods(self._scheme).items()}
        return {each: self._group(each, pods.get(each, "")) for each in (*host, *pods)}

    def pids(self, pod: str) -> list[str]:
        levels = self._cgroups.with_leaves(*self._cgroups.containers(pod))
        return [pid for each in levels for pid in self._file(each, "cpu", "cgroup.procs").split()]

    def busy_on(self, group: Group) -> IdSet:
        """A program may pin its threads more narrowly than its cpuset does."""
        own = self._file(group.cgroup, "cpu", "cgroup.procs").split()
        homes = (f"/proc/{pid}/task" for pid in (self.pids(group.cgroup) if group.pod_uid else own))
        paths = (f"{home}/{tid}/status" for home in homes for tid in self._machine.names(home))
        found = (_RUNNING.search(self._machine.value(path)) for path in paths)
        return union(parse_list(each[1]) for each in found if each)

    def cpu_micros(self, cgroup: str) -> int | None:
        if self._cgroups.version == 2:
            return counter(self._file(cgroup, "cpu", "cpu.stat"), "usage_usec")
        nanos = self._file(cgroup, "cpuacct", "cpuacct.usage")
        return int(nanos) // 1000 if nanos.isdigit() else None

    def _path(self, cgroup: str, controller: str) -> str:
        return self._cgroups.path(cgroup, controller)

    def _file(self, cgroup: str, controller: str, name: str) -> str:
        return self._machine.value(f"{self._path(cgroup, controller)}/{name}")

    def _group(self, cgroup: str, uid: str) -> Group:
        cgroups, is_v1 = self._cgroups, self._cgroups.version == 1
        levels = cgroups.with_leaves(cgroup, *(cgroups.containers(cgroup) if uid else ()))
        # Of a pod and its containers, the one that is throttled most speaks for all.
        totals = {each: self._throttling(each) for each in levels}
        gains = {
            each: list(map(_gain, self._throttled.get(each, [0] * 4), totals[each]))
            for each in levels
        }
        self._throttled.update(totals)
        tightest = max(levels, key=lambda each: (gains[each][0] or 0, totals[each][0] or 0))
        ever = max(totals.values(), key=lambda each: each[0] or 0)
        limits = {
            file.name: cgroups.limit(tightest if file.controller == "cpu" else cgroup, file)
            for file in (_LIMITS if uid else ())
        }
        limits["IOMax"] = bool(uid and self._file(cgroup, "io", "io.max")) or None
        used = self._file(cgroup, "memory", f"memory.{'usage_in_bytes' if is_v1 else 'current'}")
        allowed = cgroups.effective(cgroup, layout.CPUS) or cgroups.everything(layout.CPUS)
        # Kubelet's static policy narrows containers, and neither pods nor sandboxes.
        inner = {cgroups.effective(each, layout.CPUS) or allowed for each in levels} - {allowed}
        return Group(
            cgroup,
            uid,
            parse_list(",".join(inner) or allowed),
            gained=_with_throttling(Counters(), gains[tightest]),
            total=_with_throttling(self._counters(cgroup, bool(uid)), ever),
            unthrottled_stall=max(_unthrottled_stall(each, gains) for each in levels),
            working_set=cgroups.working_set(cgroup),
            memory_growth=int(used or 0),
            limits={name: int(value) for name, value in limits.items() if value is not None},
            memory_by_node=self._memory_by_node(cgroup) if uid else None,
        )

    def _throttling(self, cgroup: str) -> list[int | None]:
        stat = self._file(cgroup, "cpu", "cpu.stat")
        nanos = counter(stat, "throttled_time")
        micros = counter(stat, "throttled_usec") if nanos is None else nanos // 1000
        stall = stall_micros(self._file(cgroup, "cpu", "cpu.pressure"))
        return [micros, counter(stat, "nr_throttled"), counter(stat, "nr_periods"), stall]

    def _counters(self, cgroup: str, is_pod: bool) -> Counters:
        stat, events = (self._file(cgroup, "memory", f"memory.{e}") for e in ("stat", "events"))
        pages = (counter(stat, name) for name in ("workingset_refault_file", "pgsteal"))
        refaulted, reclaimed = (None if each is None else each * _PAGE for each in pages)
        cpu_stall, memory_stall, io_stall = (
            stall_micros(self._file(cgroup, "cpu", f"{each}.pressure"))
            for each in ("cpu", "memory", "io")
        )
        disks = {
            line.split()[0]: {key: int(n) for key, n in re.findall(r" (\w+)=(\d+)", line)}
            for line in self._file(cgroup, "io", "io.stat").splitlines()
        }
        return Counters(
            cpu=self.cpu_micros(cgroup),
            cpu_stall=cpu_stall,
            memory_stall=memory_stall,
            io_stall=io_stall,
            refaulted=refaulted,
            reclaimed=reclaimed,
            at_memory_limit=counter(events, "max"),
            at_memory_high=counter(events, "high"),
            read=max((each.get("rbytes", 0) for each in disks.values()), default=0),
            packets=self._packets(cgroup) if is_pod else None,
            requests={
                self._disk_name(number): each.get("rios", 0) + each.get("wios", 0)
                for number, each in disks.items()
            },
        )

    def _disk_name(self, number: str) -> str:
        return (self._machine.link(f"/sys/dev/block/{number}") or number).rpartition("/")[2]

    def _packets(self, pod: str) -> int | None:
        machine, pid = self._machine, next(iter(self.pids(pod)), None)
        if pid is None or machine.link(f"/proc/{pid}/ns/net") == machine.link("/proc/1/ns/net"):
            return None
        rows = (
            e.partition(":")[2].split() for e in machine.value(f"/proc/{pid}/net/dev").split("\n")
        )
        return sum(int(row[1]) + int(row[9]) for row in rows if len(row) > 9)

    def _memory_by_node(self, cgroup: str) -> dict[int, int] | None:
        lines = _MAPPED.findall(self._file(cgroup, "memory", "memory.numa_stat"))
        unit, by_node = _PAGE if self._cgroups.version == 1 else 1, dict[int, int]()
        for node, amount in re.findall(r"N(\d+)=(\d+)", " ".join(lines)):
            by_node[int(node)] = by_node.get(int(node), 0) + int(amount) * unit
        return by_node or None


def _gain(old: int | None, new: int | None) -> int | None:
    """A counter that fell is of a container that was made anew."""
    return None if old is None or new is None else max(0, new - old)


def _unthrottled_stall(cgroup: str, gains: dict[str, list[int | None]]) -> int:
    """A quota above it or within it stalls it too."""
    related = (e for e in gains if cgroup.startswith(e) or e.startswith(cgroup))
    return max(0, (gains[cgroup][3] or 0) - sum(gains[each][0] or 0 for each in related))


def _with_throttling(counters: Counters, values: list[int | None]) -> Counters:
    return replace(counters, throttled=values[0], throttled_periods=values[1], periods=values[2])


def with_gains(before: Group | None, after: Group) -> Group:
    """With no `before`, the cgroup was made meanwhile."""
    names = [each.name for each in fields(Counters) if each.name != "requests"]
    before = before or Group(after.cgroup, total=Counters(**dict.fromkeys(names, 0), requests={}))
    old, new, own = before.total, after.total, after.gained
    gained = Counters(
        **{name: _gain(getattr(old, name), getattr(new, name)) for name in names},
        requests={disk: max(0, n - old.requests.get(disk, 0)) for disk, n in new.requests.items()},
    )
    gained = _with_throttling(gained, [own.throttled, own.throttled_periods, own.periods])
    return replace(after, gained=gained, memory_growth=after.memory_growth - before.memory_growth)
