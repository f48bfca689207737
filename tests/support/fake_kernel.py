"""The fake node, with the kernel's knobs, irqbalance and a boot loader."""

import errno
import os
import re
import shlex
import subprocess

from tests.support.fake_node import FakeNode
from tuning.model.errors import HostError
from tuning.model.idset import format_list

FIRST_ARGUMENTS = "root=/dev/vda ro iscsi_password=SECRET"
MENU, ENTRIES = "/boot/grub/grub.cfg", "/boot/loader/entries"
CPU = "/sys/devices/system/cpu"
THP = "/sys/kernel/mm/transparent_hugepage/enabled"
WORKQUEUE = "/sys/devices/virtual/workqueue/cpumask"
MANAGED = "/proc/irq/30/smp_affinity_list"
MOST_PAGES = 1000
DAEMONS = {10: "kswapd0", 11: "kcompactd0", 12: "kswapd1", 13: "kcompactd1"}


def status(cpus, parent=2):
    return f"PPid:\t{parent}\nCpus_allowed_list:\t{cpus}"


KNOBS = {
    **{f"/proc/{pid}/status": status(["0-3", "4-7"][int(n[-1])]) for pid, n in DAEMONS.items()},
    "/proc/irq/default_smp_affinity": "ff",
    "/proc/irq/1/smp_affinity_list": "0-7",
    "/proc/irq/24/smp_affinity_list": "6",
    "/proc/irq/25/smp_affinity_list": "2,5",
    MANAGED: "7",
    WORKQUEUE: "ff",
    "/sys/bus/workqueue/devices/writeback/cpumask": "ff",
    THP: "[always] madvise never",
    "/proc/sys/vm/stat_interval": "1",
    "/proc/sys/vm/dirty_ratio": "20",
    "/proc/sys/vm/dirty_bytes": "0",
    "/proc/sys/kernel/timer_migration": "1",
    "/proc/sys/net/ipv4/tcp_rmem": "4096 131072 6291456",
    "/proc/sys/net/ipv4/conf/eth0.5/rp_filter": "0",
    **{f"{CPU}/cpu{cpu}/cpufreq/scaling_governor": "powersave" for cpu in range(8)},
    **{f"{CPU}/cpu{cpu}/power/pm_qos_resume_latency_us": "0" for cpu in range(8)},
    **{
        f"/sys/devices/system/node/node{node}/hugepages/hugepages-{size}kB/nr_hugepages": "0"
        for node in (0, 1)
        for size in (2048, 1048576)
    },
}


def pages(node, size=2048):
    return f"/sys/devices/system/node/node{node}/hugepages/hugepages-{size}kB/nr_hugepages"


class KernelNode(FakeNode):
    def __init__(self, root):
        super().__init__(root)
        self.can_stop_the_tick = True
        self.refusals = {}  # by path and value, or by path: an errno, or 0 to ignore the write
        self.put(f"{CPU}/cpuidle/current_driver", "intel_idle")
        self.put(f"{CPU}/cpu0/cpufreq/scaling_available_governors", "performance powersave")
        self.put("/usr/lib/systemd/system/irqbalance.service", "")
        self.units["irqbalance.service"] = {"ActiveState": "active", "MainPID": 0}
        self.put("/usr/sbin/grub-mkconfig", "for x in ${sysconfdir}/default/grub.d/*.cfg")
        self.put("/etc/default/grub", f'GRUB_CMDLINE_LINUX="{FIRST_ARGUMENTS}"\n')
        self.make_folder("/etc/default/grub.d")
        self.update_grub()
        self._start_kernel()

    def use_grubby(self, more=""):
        self.put("/usr/sbin/grubby", "")
        for name in ("new", "old"):
            self.put(f"{ENTRIES}/{name}.conf", f"{FIRST_ARGUMENTS} {more}".strip())
        self._start_kernel()

    def update_grub(self, path=MENU):
        """A real shell reads the files, in grub-mkconfig's order."""
        script = """for x in etc/default/grub etc/default/grub.d/*.cfg; do
            [ ! -e $x ] || . ./$x; done; echo $GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT"""
        line = subprocess.check_output(["sh", "-c", script], cwd=self.root, text=True)
        self.put(path, f"menuentry Linux {{\n\tlinux\t/vmlinuz {line}}}\n")

    def next_arguments(self):
        if self.exists("/usr/sbin/grubby"):
            return self.value(f"{ENTRIES}/new.conf")
        return re.search(r"/vmlinuz (.*)", self.value(MENU))[1]

    def _start_kernel(self):
        line = self.next_arguments()
        given = dict(word.partition("=")[::2] for word in line.split())
        for path, value in {**KNOBS, "/proc/cmdline": line}.items():
            self.put(path, value)
        self.path(f"{CPU}/nohz_full").unlink(missing_ok=True)
        if self.can_stop_the_tick:
            self.put(f"{CPU}/nohz_full", given.get("nohz_full", "      (null)"))
        self.make_folder("/proc/irq/30/nvme0q8")
        for pid, name in DAEMONS.items():
            self.put(f"/proc/{pid}/comm", name)
        self.put("/proc/9/comm", "rcuog/4" if "rcu_nocbs" in given else "rcu_preempt")
        for node, count in re.findall(r"(\d+):(\d+)", given.get("hugepages", "")):
            self.put(pages(node, 1048576), str(min(int(count), 3)))

    def reboot(self):
        super().reboot()
        self._start_kernel()
        self.start("irqbalance.service")

    def set_affinity(self, pid, cpus):
        self.write_kernel(f"/proc/{pid}/status", status(format_list(cpus)))

    def error_of_empty_write(self, path):
        return errno.EIO if path == MANAGED else errno.EINVAL

    def _kernel_write(self, path, value):
        if path == MANAGED or (path.endswith("dirty_bytes") and value == "0"):
            raise OSError(errno.EINVAL, "Invalid argument", path)
        refusal = self.refusals.get((path, value), self.refusals.get(path))
        if refusal:
            raise OSError(refusal, os.strerror(refusal), path)
        if refusal == 0:
            return
        if path == THP:
            value = "always madvise never".replace(value, f"[{value}]")
        elif path.endswith("nr_hugepages"):
            value = str(min(int(value), MOST_PAGES))
        elif "/vm/dirty_" in path:
            for name in ("bytes", "ratio"):
                self.put(f"/proc/sys/vm/dirty_{name}", "0")
        super()._kernel_write(path, value)

    def run(self, *command, timeout=0, env=None):
        program = command[0].rpartition("/")[2]
        if program == "grubby" and command[1].startswith("--info"):
            names = ["new"] if command[1] == "--info=DEFAULT" else ["new", "old"]
            return "".join(f'args="{self.value(f"{ENTRIES}/{n}.conf")}"\n' for n in names)
        if program not in ("grub-mkconfig", "grubby", "sync"):
            return super().run(*command)
        self._step(program, shlex.join(command[1:]))
        if program == "grub-mkconfig":
            if self.exists("/etc/grub.d/broken"):
                raise HostError("grub-mkconfig failed")
            self.update_grub(command[2])
        elif program == "grubby":
            self._grubby(dict(each.split("=", 1) for each in command[1:]))
        return ""

    def _grubby(self, options):
        """A new argument replaces every old one of its key. So does the removal of a bare key."""
        assert options["--update-kernel"] == "ALL"
        added, removed = (options.get(name, "").split() for name in ("--args", "--remove-args"))
        keys = {word.partition("=")[0] for word in added} | set(removed)
        for path in self.glob(f"{ENTRIES}/*.conf"):
            words = self.value(path).split()
            for word in removed:
                if word in words and re.fullmatch(word, word):  # it is a pattern for sed -E
                    words.remove(word)
            self.put(path, " ".join([w for w in words if w.partition("=")[0] not in keys] + added))

    def state(self):
        state = {**super().state(), **{path: self.value(path) for path in KNOBS}}
        state.pop("irqbalance.service", None)
        return {**state, **{path: self.read(path) for path in self.glob("/boot/*/**/*.*")}}
