"""The counters in a fake node's /proc, with threads that run while the node sleeps."""

import shutil
from collections import Counter
from dataclasses import dataclass

KERNEL_THREAD = 0x00208040
SECOND = 10**9


def stat_line(tid, name, cpu=0, flags=0, born=0, user=0, system=0):
    fields = ["R", *[0] * 49]
    fields[6], fields[11], fields[12], fields[19], fields[36] = flags, user, system, born, cpu
    return f"{tid} ({name}) {' '.join(map(str, fields))}"


@dataclass
class FakeThread:
    pid: int
    name: str
    cpu: int
    share: float = 1  # of its CPU
    allowed: str = ""  # by default, that CPU alone
    flags: int = 0
    cgroup: str = "/"
    tid: int = 0
    nanos: int = 50 * SECOND
    born: int = 0


class FakeProc:
    """Each CPU takes 100 ticks a second, and CPU 5 takes 10 interrupts from a disk."""

    def __init__(self, node, has_schedstat=True):
        self.node, self.has_schedstat = node, has_schedstat
        self.cpus, self.threads, self.on_sleep = list(range(8)), [], lambda: None
        self._user, self._system, self._sleep = Counter(), Counter(), node.sleep
        node.sleep = self._pass
        self._write()

    def start(self, *arguments, **fields):
        self.threads.append(FakeThread(*arguments, **fields))
        self._write()
        return self.threads[-1]

    def end(self, thread):
        self.threads.remove(thread)
        shutil.rmtree(self.node.path(f"/proc/{thread.pid}"))

    def _pass(self, seconds):
        self._sleep(seconds)
        for thread in self.threads:
            nanos = round(seconds * thread.share * SECOND)
            thread.nanos += nanos
            (self._system if thread.flags else self._user)[thread.cpu] += nanos
        self.on_sleep()
        self._write()

    def _write(self):
        put, now = self.node.put, self.node.clock
        heading = " ".join(f"CPU{cpu}" for cpu in self.cpus)
        ticks = " ".join(str(round(now * 100)) for _ in self.cpus)
        disk = " ".join(str(round(now * 10) * (cpu == 5)) for cpu in self.cpus)
        put(
            "/proc/interrupts",
            f"{heading}\n 30: {disk} PCI-MSI 1-edge nvme0q6\nLOC: {ticks} Local timer interrupts",
        )
        put("/proc/softirqs", f"{heading}\n BLOCK: {disk}")
        rows = [
            f"cpu{cpu} {round(self._user[cpu] / 1e7)} 0 {round(self._system[cpu] / 1e7)} 9"
            for cpu in self.cpus
        ]
        put("/proc/stat", "\n".join(["cpu  1 1 1 1", *rows]))
        put("/proc/uptime", f"{100 + now:.2f} 0")
        put("/proc/self/schedstat", "1 1 1" if self.has_schedstat else "")
        for each in self.threads:
            tid, jiffies = each.tid or each.pid, round(each.nanos / 1e7)
            home = f"/proc/{each.pid}/task/{tid}"
            put(f"{home}/stat", stat_line(tid, each.name, each.cpu, each.flags, each.born, jiffies))
            put(f"{home}/status", f"Name: x\nCpus_allowed_list:\t{each.allowed or each.cpu}\n")
            put(f"{home}/cgroup", f"0::{each.cgroup}\n")
            if self.has_schedstat:
                put(f"{home}/schedstat", f"{each.nanos} 0 1\n")
