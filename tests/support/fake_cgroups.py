"""A cgroup tree in memory, with the kernel's rules for v1 or v2, and systemd's drop-ins."""

import posixpath
import re
from dataclasses import dataclass, field

from tests.support import fake_partitions
from tuning.host.cgroups.tree import ROOT
from tuning.host.machine import Machine
from tuning.model import layout
from tuning.model.errors import HostError
from tuning.model.idset import EMPTY, format_list, parse_list

_PROPERTIES = {layout.CPUS: "cpus", layout.MEMS: "mems"}


@dataclass
class Group:
    sets: dict = field(default_factory=lambda: {"cpus": EMPTY, "mems": EMPTY})
    has_tasks: bool = False
    quota: str = ""


class FakeTree(Machine):
    def __init__(self, version, has_units, topology):
        super().__init__()
        self.version, self.through_systemd = version, has_units and version == 2
        self.groups = {"": Group({"cpus": topology.online, "mems": topology.memory_nodes})}
        self.files, self.writes = {}, []
        self.birth_sets = lambda unit: {}  # what the plan's drop-ins say
        self.after_write = lambda: None
        self.has_partitions = version == 2
        self.partitions = fake_partitions.PartitionRules(
            lambda: self.groups, lambda cgroup: self.groups[cgroup].sets["cpus"]
        )

    def below(self, cgroup):
        return [each for each in self.groups if each and posixpath.dirname(each) == cgroup]

    def within(self, cgroup):
        return [each for each in self.groups if f"{each}/".startswith(f"{cgroup}/")]

    def effective(self, cgroup, name="cpus"):
        own = self.groups[cgroup].sets[name]
        if self.version == 1:
            return own
        above = self.effective(posixpath.dirname(cgroup), name) if cgroup else own
        if name == "cpus":
            return self.partitions.effective(cgroup, own, above)
        return own & above or above

    def create(self, cgroup):
        """As kubelet and the runtime do: on v1, they fill an empty set from the parent."""
        if cgroup:
            parent = posixpath.dirname(cgroup)
            self.create(parent)
            is_new = cgroup not in self.groups
            sets = self.groups.setdefault(cgroup, Group()).sets
            if self.version == 1:
                sets.update({name: sets[name] or self.groups[parent].sets[name] for name in sets})
            elif is_new:
                self._load(cgroup)

    def remove(self, cgroup):
        for each in self.within(cgroup):
            del self.groups[each]
            self.partitions.forget(each)

    def reload(self):
        for cgroup in self.groups:
            self._load(cgroup)

    def _load(self, cgroup):
        unit = posixpath.basename(cgroup)
        if self.through_systemd:
            text = self.files.get(f"{layout.RUNTIME_UNIT_DIR}/{unit}.d/{layout.POD_DROP_IN}", "")
            values = {**self.birth_sets(unit), **dict(re.findall(r"(\w+)=(.+)", text))}
            self._assign(cgroup, values)

    def _assign(self, cgroup, values):
        for name in values.keys() & _PROPERTIES:
            self.groups[cgroup].sets[_PROPERTIES[name]] = parse_list(values[name])
        self.partitions.check(cgroup)

    def _cgroup(self, path):
        top = ROOT if self.version == 2 else f"{ROOT}/(?:cpuset|cpu)"
        match = re.fullmatch(f"{top}(/.*)?", path)
        return re.sub("/+", "/", match[1] or "").strip("/") if match else None

    def _kernel_file(self, cgroup, name):
        group = self.groups[cgroup]
        kind = "mems" if "mems" in name else "cpus"
        if name in fake_partitions.FILES:
            return self.partitions.read(cgroup, name)
        if name.startswith("cpuset."):
            return format_list(
                self.effective(cgroup, kind) if "effective" in name else group.sets[kind]
            )
        populated = any(self.groups[each].has_tasks for each in self.within(cgroup))
        return {
            "cgroup.events": f"populated {int(populated)}",
            "cgroup.procs": "1" if group.has_tasks else "",
            "cpu.max": f"{group.quota or 'max'} 100000",
            "cpu.cfs_quota_us": group.quota or "-1",
            "cpu.cfs_period_us": "100000",
            "cpu.max.burst": "0",
            "cpu.cfs_burst_us": "0",
        }[name]

    # What nodetune calls.

    def exists(self, path):
        if path == f"{ROOT}/cgroup.controllers":
            return self.version == 2
        if posixpath.basename(path) in fake_partitions.FILES:
            return self.has_partitions and self.exists(posixpath.dirname(path))
        return path in self.files or self._cgroup(path) in self.groups

    def read_bytes(self, path):
        cgroup = self._cgroup(posixpath.dirname(path))
        if cgroup in self.groups:
            return self._kernel_file(cgroup, posixpath.basename(path)).encode()
        return self.files[path].encode() if path in self.files else None

    def line(self, path):
        return self.value(path)

    def names(self, directory):
        paths = (each for each in self.files if each.startswith(f"{directory}/"))
        return sorted({each[len(directory) + 1 :].split("/")[0] for each in paths})

    def folders(self, directory):
        return [posixpath.basename(each) for each in self.below(self._cgroup(directory))]

    def make_folder(self, directory):
        self.writes.append(directory)
        cgroup = self._cgroup(directory)
        while cgroup not in self.groups:
            self.groups[cgroup], cgroup = Group(), posixpath.dirname(cgroup)

    def write(self, path, content, mode=0o644):
        self.writes.append(path)
        self.files[path] = content

    def delete(self, path):
        if self.files.pop(path, None) is not None:
            self.writes.append(path)

    def delete_if_empty(self, directory):
        """Folders are only implied by the files in them."""

    def write_kernel(self, path, value):
        self.writes.append(path)
        cgroup, name = self._cgroup(posixpath.dirname(path)), posixpath.basename(path)
        if cgroup not in self.groups:
            raise FileNotFoundError(2, "No such file or directory", path)
        if name in ("cpu.max", "cpu.cfs_quota_us"):
            self.groups[cgroup].quota = "" if value in ("max", "-1") else value.split()[0]
        elif name in fake_partitions.FILES:
            self.partitions.write(cgroup, name, value)
            self.after_write()
        elif name != "cpuset.memory_migrate":
            kind, ids = name.removeprefix("cpuset."), parse_list(value)
            if not ids:
                raise OSError(28, "No space left on device", path)
            if self.version == 1:
                if not ids <= self.effective(posixpath.dirname(cgroup), kind):
                    raise OSError(13, "Permission denied", path)
                if not all(self.effective(each, kind) <= ids for each in self.below(cgroup)):
                    raise OSError(16, "Device or resource busy", path)
            self.groups[cgroup].sets[kind] = ids
            self.partitions.check(cgroup)
            self.after_write()

    def run(self, *command, timeout=0, env=None):
        if command[0] == "systemd-run":
            self.writes.append(" ".join(command))
            self.partitions.run(command)
            self.after_write()
            return ""
        assert command[:2] == ("systemctl", "set-property"), command
        unit, *assignments = command[4:]
        self.writes.append(" ".join(command))
        cgroup = next((each for each in self.groups if each.endswith(f"/{unit}")), None)
        if cgroup is None:
            raise HostError(f"Unit {unit} not found.")
        values = dict(each.split("=") for each in assignments)
        assert all(values[name] for name in values.keys() & _PROPERTIES)
        self._assign(cgroup, values)
        self.after_write()
        return ""
