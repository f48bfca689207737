"""The rules of Linux 6.12 for remote cpuset partitions, to lay over a fake cgroup tree."""

import posixpath
import re

from tuning.model.idset import EMPTY, format_list, parse_list, union

EXCLUSIVE, PARTITION = "cpuset.cpus.exclusive", "cpuset.cpus.partition"
FILES = (EXCLUSIVE, f"{EXCLUSIVE}.effective", PARTITION)
NOT_EXCLUSIVE = "isolated invalid (Cpu list in cpuset.cpus not exclusive)"
NO_CPUS = "isolated invalid (Invalid cpu list in cpuset.cpus.exclusive)"


class PartitionRules:
    def __init__(self, cgroups, configured):
        self._cgroups, self._configured = cgroups, configured
        self.exclusive, self.states = {}, {}
        self.refusal = None  # what every new partition reads, if set

    @property
    def valid(self):
        return {
            cgroup: self._passed_down(cgroup)
            for cgroup, state in self.states.items()
            if state == "isolated"
        }

    def effective(self, cgroup, own, above):
        valid = self.valid
        if not cgroup:
            return own - union(valid.values())
        return valid.get(cgroup) or own & above or above

    def forget(self, cgroup):
        self.exclusive.pop(cgroup, None)
        self.states.pop(cgroup, None)

    def _passed_down(self, cgroup):
        own, parent = self.exclusive.get(cgroup, EMPTY), posixpath.dirname(cgroup)
        return own & self._passed_down(parent) if parent else own

    def _siblings(self, cgroup):
        home = posixpath.dirname(cgroup)
        return [
            e for e in self._cgroups() if e not in ("", cgroup) and posixpath.dirname(e) == home
        ]

    def _claimed(self, cgroup):
        return self.exclusive.get(cgroup) or self._configured(cgroup)

    def check(self, cgroup):
        """After a write to cpuset.cpus."""
        for sibling in self.valid.keys() & self._siblings(cgroup):
            assert not self._claimed(cgroup) & self._claimed(sibling), "the kernel would leak CPUs"

    def read(self, cgroup, name):
        if name == PARTITION:
            return self.states.get(cgroup, "member")
        is_own = name == EXCLUSIVE
        return format_list(self.exclusive.get(cgroup, ()) if is_own else self._passed_down(cgroup))

    def run(self, command):
        """A unit that `systemd-run` starts, and that writes to a cgroup's file."""
        output = re.search(r"StandardOutput=file:/sys/fs/cgroup/(\S+)", " ".join(command))
        self.write(*posixpath.split(output[1]), command[-1], is_admin=True)

    def write(self, cgroup, name, value, is_admin=False):
        if name == EXCLUSIVE:
            self._set_exclusive(cgroup, parse_list(value))
        elif value == "member":
            self.states.pop(cgroup, None)
        elif not is_admin:
            self.states[cgroup] = "isolated invalid (Enable partition not permitted)"
        elif any(self._claimed(cgroup) & self._claimed(each) for each in self._siblings(cgroup)):
            self.states[cgroup] = NOT_EXCLUSIVE
        else:
            self.states[cgroup] = self.refusal or (value if self._passed_down(cgroup) else NO_CPUS)

    def _set_exclusive(self, cgroup, cpus):
        for sibling in self._siblings(cgroup):
            theirs = self._claimed(sibling)
            if sibling in self.valid or (cpus and self.exclusive.get(sibling)):
                is_refused = (cpus or self._configured(cgroup)) & theirs
            else:
                is_refused = cpus and theirs and theirs <= cpus
            if is_refused:
                raise OSError(22, "Invalid argument", f"{cgroup}/{EXCLUSIVE}")
        self.exclusive[cgroup] = cpus
        if not cpus:
            del self.exclusive[cgroup]
        self.states.update({each: NO_CPUS for each, left in self.valid.items() if not left})
