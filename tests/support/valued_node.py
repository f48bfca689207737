"""A fake node whose cgroups have memory and burst files, with the kernel's rule for the two."""

import errno
from dataclasses import replace

from tests.support.fake_node import CGROUP, PACKED, FakeNode
from tests.support.pods import CLASS
from tuning.agent.loop import Agent
from tuning.features.reporting import report
from tuning.model.intent import Intent

MIB = 1 << 20
DEFAULTS = {"memory.low": "0", "memory.high": "max", "memory.max": "max", "cpu.max.burst": "0"}


def intent(options, **fields):
    return replace(Intent(options={k: str(float(v)) for k, v in options.items()}), **fields)


def home(uid):
    return f"kubepods.slice/kubepods-pod{uid}.slice"


class ValuedNode(FakeNode):
    def __init__(self, root):
        super().__init__(root)
        mount = f"2 1 0:26 / {CGROUP} rw - cgroup2 cgroup2 rw,nsdelegate,memory_recursiveprot"
        self.put("/proc/self/mountinfo", f"{self.value('/proc/self/mountinfo')}\n{mount}")
        self.agent = Agent(self, PACKED)

    def add_cgroup(self, cgroup):
        is_new = cgroup and cgroup not in self.cgroups
        super().add_cgroup(cgroup)
        for name, value in DEFAULTS.items() if is_new else ():
            self.set(cgroup, name, value)

    def add(self, uid, pod_class="shared", request="100Mi", annotations=(), **limits):
        container = self.run_pod(uid, annotations={CLASS: pod_class, **dict(annotations)})
        resources = {"requests": {"memory": request}, "limits": {"cpu": "1", **limits}}
        self.manifests[-1]["spec"]["containers"][0]["resources"] = resources
        status = {"name": "main", "containerID": f"containerd://containerd-{uid}"}
        self.manifests[-1]["status"]["containerStatuses"] = [status]
        return container

    def get(self, cgroup, name):
        return self.value(f"{CGROUP}/{cgroup}/{name}")

    def set(self, cgroup, name, value):
        self.put(f"{CGROUP}/{cgroup}/{name}", str(value))

    def write_kernel(self, path, value):
        folder, _, name = path.rpartition("/")
        if name in ("cpu.max", "cpu.max.burst"):
            found = {each: self.value(f"{folder}/{each}") for each in ("cpu.max", "cpu.max.burst")}
            quota, burst = (text.split(" ")[0] for text in {**found, name: value}.values())
            if quota.isdigit() and int(burst or 0) > int(quota):
                raise OSError(errno.EINVAL, "Invalid argument", path)
        super().write_kernel(path, value)

    def round(self):
        self.agent.round(self.pods())
        assert self.agent.status.faults == []

    def events(self):
        return {each.name: each.message for each in report.events(self.agent.status)}
