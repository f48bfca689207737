"""A node in a folder: files, a cgroup tree, and as much of systemd and kubelet as nodetune meets.

It has CPUs 0-3 on NUMA node 0, CPUs 4-7 on node 1, and one disk, vda.
"""

from __future__ import annotations

import json
import os
import posixpath
import re
import shutil

import pytest
import yaml

from tests.support.pods import manifest
from tuning.agent import serve
from tuning.agent.loop import PackedProgram
from tuning.engine import planner
from tuning.engine.diff import fingerprint
from tuning.engine.verify import verify
from tuning.host.drivers import program_digest
from tuning.host.kube.api import RefusedError
from tuning.host.kubelet import health as kubelet_health
from tuning.host.kubelet.unit import read_unit
from tuning.host.machine import Machine
from tuning.model import codec, layout
from tuning.model.errors import HostError
from tuning.model.idset import format_list, parse_list
from tuning.model.intent import Amount, BlockIo, Intent, Isolated, KubeletIntent, Reserved, Size
from tuning.model.kube.node_status import node_facts
from tuning.model.kube.pod import pod_from_manifest
from tuning.model.wire import Order, Reply, Request

PROGRAM = b"the node's code"
DIGEST, PACKED = program_digest(PROGRAM), PackedProgram(PROGRAM)
HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
MAIN = "/var/lib/kubelet/config.yaml"
CPU_STATE = "/var/lib/kubelet/cpu_manager_state"
FLAGS = "/etc/default/kubelet"
DROP_IN = f"{layout.CONFIG_DIR}/{layout.KUBELET_DROP_IN}"
CGROUP = "/sys/fs/cgroup"
SCHEDULER = "/sys/block/vda/queue/scheduler"
GUARANTEED = "kubepods.slice/kubepods-pod1.slice"
BURSTABLE = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod2.slice"
BEST_EFFORT = "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod3.slice"
CONTAINER = f"{GUARANTEED}/cri-containerd-a.scope"
_FILES = {"AllowedCPUs": "cpuset.cpus", "AllowedMemoryNodes": "cpuset.mems"}

MINIMAL = Intent(Reserved(Amount("1")))
STATIC = Intent(Reserved(Amount("1")), kubelet=KubeletIntent(cpu_policy="static"))
FULL = Intent(
    Reserved(Amount("1"), memory_bytes=1 << 30, confine=True),
    Isolated(numa_nodes=frozenset({1}), exclusive_memory=True),
    {"reclaimed": Size(cpuset=frozenset({3}))},
    blkio=(BlockIo("path", "/var/lib", {"system": 500, "reclaimed": 10}, "auto"),),
    reclaim_best_effort=True,
)


class Killed(BaseException):
    """The process died: no handler runs."""


class FakeNode(Machine):
    systemd = "252.39-1"

    def __init__(self, root):
        super().__init__(root)
        self.clock, self.pid, self.version = 0.0, 100, "Kubernetes v1.34.1"
        self.steps = []  # everything that changed the node
        self.trap = None  # (how many steps go well first, what the next one raises)
        self.log, self.manifests, self.cgroups, self.properties = [], [], [], {}
        self.rejects = None  # kubelet exits if its drop-ins hold this text
        self.healthy, self.exits_at = True, None
        self.units, self.published = {}, []
        self.node_object = {"metadata": {"annotations": {}}}
        self.put("/proc/sys/kernel/random/boot_id", "first")
        self.put("/proc/meminfo", "MemTotal: 16777216 kB")
        self.put("/proc/self/mountinfo", "1 0 254:0 / / rw - ext4 /dev/vda rw")
        for directory in ("/run/systemd/system", layout.UNIT_DIR, "/var/lib/kubelet"):
            self.path(directory).mkdir(parents=True)
        self.put(f"{CGROUP}/cgroup.controllers", "cpuset cpu io memory")
        self._forget_iocost()
        self.add_block("vda", "254:0")
        self.resize(8)
        for unit in ("init.scope", "system.slice", "user.slice"):
            self.add_cgroup(unit)

    def put(self, path, text):
        """Somebody else's write."""
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_bytes(text.encode())

    def resize(self, cpus):
        self.put("/sys/devices/system/cpu/online", f"0-{cpus - 1}")
        self.put(f"{CGROUP}/cpuset.cpus.effective", f"0-{cpus - 1}")
        self.put(f"{CGROUP}/cpuset.mems.effective", "0-1")
        for id_ in (0, 1):
            home = f"/sys/devices/system/node/node{id_}"
            self.put(f"{home}/cpulist", format_list(range(id_ * cpus // 2, (id_ + 1) * cpus // 2)))
            self.put(f"{home}/meminfo", "MemTotal: 8388608 kB")

    def add_block(self, name, number, parent=None, members=()):
        home = f"/sys/block/{parent}/{name}" if parent else f"/sys/block/{name}"
        self.put(f"{home}/dev", number)
        self.put(f"{home}/partition" if parent else f"{home}/queue/scheduler", "[none] bfq")
        for member in members:
            self.put(f"{home}/slaves/{member}", "")
        self.path("/sys/class/block").mkdir(parents=True, exist_ok=True)
        self.path(f"/sys/class/block/{name}").symlink_to(self.path(home))

    def add_process(self, pid, name, arguments=(), cpus=None):
        self.put(f"/proc/{pid}/stat", f"{pid} ({name}) S 1 1 1 0 -1 0 0")
        self.put(f"/proc/{pid}/cmdline", "\0".join(arguments))
        if cpus:
            self.put(f"/proc/{pid}/task/{pid}/status", f"Cpus_allowed_list:\t{cpus}\n")

    def add_unit(self, name, command, environment="", files=()):
        self.units[name] = {
            "LoadState": "loaded",
            "ActiveState": "inactive",
            "UnitFileState": "enabled",
            "ExecStart": f"{{ path={command.split()[0]} ; argv[]={command} ; ignore_errors=no }}",
            "Environment": environment,
            "EnvironmentFiles": [f"{file} (ignore_errors=yes)" for file in files],
        }

    def join(self):
        """As kubeadm leaves a node, with one pod of each class."""
        self.add_unit(
            "kubelet.service",
            "/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS "
            "$KUBELET_EXTRA_ARGS",
            '"KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap.conf '
            f'--kubeconfig=/etc/kubernetes/kubelet.conf" KUBELET_CONFIG_ARGS=--config={MAIN}',
            ["/var/lib/kubelet/kubeadm-flags.env", FLAGS],
        )
        self.put("/var/lib/kubelet/kubeadm-flags.env", 'KUBELET_KUBEADM_ARGS="--v=2"\n')
        self.put("/etc/kubernetes/kubelet.conf", "token: SECRET")
        self.put(MAIN, f"{HEADER}cgroupDriver: systemd\n")
        if not self.exists(FLAGS):
            self.put(FLAGS, "KUBELET_EXTRA_ARGS=\n")
        self.start("kubelet.service")
        for cgroup in (CONTAINER, BURSTABLE, BEST_EFFORT):
            self.add_cgroup(cgroup)
        return self

    def request(self, cpu):
        self.manifests.append(manifest("2", cpu, namespace="a"))

    def run_pod(self, uid, cpu="1", **fields):
        """A Guaranteed pod with one container, whose cgroup is returned."""
        self.manifests.append(manifest(uid, cpu, qos="Guaranteed", **fields))
        pod = f"kubepods.slice/kubepods-pod{uid}.slice"
        container = f"{pod}/cri-containerd-{uid}.scope"
        self.add_cgroup(container)
        for cgroup in (pod, container):
            self.put(f"{CGROUP}/{cgroup}/cpu.max", "100000 100000")
        return container

    def pods(self):
        return [pod_from_manifest(each) for each in self.manifests]

    def reboot(self):
        for unit in self.units:
            self.stop(unit)
        for path in ("/run", *(f"{CGROUP}/{each}" for each in self.cgroups)):
            shutil.rmtree(self.path(path), ignore_errors=True)
        self.path("/run/systemd/system").mkdir(parents=True)
        self.put("/proc/sys/kernel/random/boot_id", f"after {len(self.steps)}")
        self._forget_iocost()
        self.put(SCHEDULER, "[none] bfq")
        self.cgroups = []
        for unit in ("init.scope", "system.slice", "user.slice"):
            self.add_cgroup(unit)

    # The kernel and systemd.

    def _forget_iocost(self):
        for name in (layout.IOCOST, layout.IOCOST_MODEL):
            self.put(f"{CGROUP}/{name}", "")

    def add_cgroup(self, cgroup):
        if cgroup and cgroup not in self.cgroups:
            self.add_cgroup(posixpath.dirname(cgroup))
            self.cgroups.append(cgroup)
            for name in (*_FILES.values(), "io.weight", "io.bfq.weight", "io.max"):
                self.put(f"{CGROUP}/{cgroup}/{name}", "")
            self.put(f"{CGROUP}/{cgroup}/cgroup.events", "populated 1")
            self._load(cgroup)

    def cpus(self, cgroup):
        return self.value(f"{CGROUP}/{cgroup}/cpuset.cpus.effective")

    def _load(self, cgroup):
        """A drop-in hides one of the same name under a shorter prefix."""
        unit = posixpath.basename(cgroup)
        prefixes = [f"{unit[: dash.end()]}.slice" for dash in re.finditer("-", unit)]
        files = {}
        for name in (*prefixes, unit):
            for home in (layout.RUNTIME_UNIT_DIR, layout.UNIT_DIR, layout.RUNTIME_PROPERTIES):
                directory = f"{home}/{name}.d"
                files.update({each: f"{directory}/{each}" for each in self.names(directory)})
        self.properties[unit] = {}
        for name in sorted(each for each in files if each.endswith(".conf")):
            for key, value in re.findall(r"^(\w+)=(.+)", self.value(files[name]), re.MULTILINE):
                self._set(cgroup, key, value)
        self._inherit(cgroup)

    def _set(self, cgroup, name, value):
        self.properties[posixpath.basename(cgroup)][name] = value
        if name in _FILES:
            self._kernel_write(f"{CGROUP}/{cgroup}/{_FILES[name]}", value)
        elif name == layout.WEIGHT and value:
            disk, weight = value.removeprefix("/dev/").split()
            number = self.value(f"/sys/block/{disk}/dev")
            if number and number in self.value(f"{CGROUP}/io.cost.qos"):
                self._kernel_write(f"{CGROUP}/{cgroup}/io.weight", f"{number} {weight}")

    def _inherit(self, top):
        for cgroup in (f"{CGROUP}/{each}" for each in self.cgroups if each.startswith(top)):
            for name in _FILES.values():
                above = parse_list(self.value(f"{posixpath.dirname(cgroup)}/{name}.effective"))
                own = format_list(parse_list(self.value(f"{cgroup}/{name}")) & above or above)
                if own != self.value(f"{cgroup}/{name}.effective"):
                    self.put(f"{cgroup}/{name}.effective", own)

    def _kernel_write(self, path, value):
        if path.endswith("/queue/scheduler"):
            value = " ".join(f"[{each}]" if each == value else each for each in ("none", "bfq"))
            self.put(path.replace("scheduler", "iosched/low_latency"), "1")
            strict = self.path(path.replace("scheduler", "iosched/strict_guarantees"))
            if "[bfq]" not in value:
                strict.unlink(missing_ok=True)
            elif not strict.exists():
                strict.write_text("0")
        elif "/io." in path:
            value = _by_device(self.value(path), value, path.endswith("/io.max"))
        if value != self.value(path):
            self.put(path, value)
            if "/cpuset." in path:
                self._inherit(posixpath.dirname(path)[len(CGROUP) + 1 :])

    def stop(self, name):
        unit = self.units.setdefault(name, {})
        shutil.rmtree(self.path(f"/proc/{unit.get('MainPID', 0)}"), ignore_errors=True)
        unit.update(ActiveState="inactive", MainPID=0)

    def start(self, name):
        self.stop(name)
        arguments = read_unit(self, name).arguments()
        refusal = arguments and self._start_kubelet(name, arguments)
        if refusal:
            self.log += [f'E0101 00:00:00 1 run.go:72] "command failed" err="{refusal}"', "Exited."]
        else:
            self.pid += 1
            self.add_process(self.pid, "kubelet" if arguments else "python3", arguments)
            self.units[name].update(ActiveState="active", MainPID=self.pid)

    def _start_kubelet(self, unit, arguments):
        flags = dict(each.partition("=")[::2] for each in arguments)
        copy = re.search(r"cp -rpL (\S+) (\S+)", self.value(layout.drop_in(unit)))
        if copy:
            shutil.rmtree(self.path(copy[2]), ignore_errors=True)
            if self.exists(copy[1]):
                shutil.copytree(self.path(copy[1]), self.path(copy[2]))
        paths = self.glob(f"{flags['--config-dir']}/*.conf") if "--config-dir" in flags else ()
        texts = [self.value(path) for path in (flags.get("--config", "/none"), *paths)]
        if self.rejects and self.rejects in "".join(texts):
            return f"cannot use {self.rejects}"
        config = {}
        for text in texts:
            config.update(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {})
        policy = config.get("cpuManagerPolicy", "none")
        shared = parse_list(
            self.value("/sys/devices/system/cpu/online") if policy != "none" else ""
        )
        if config.get("cpuManagerPolicyOptions"):
            shared -= parse_list(config["reservedSystemCPUs"])
        state = {"policyName": policy, "defaultCpuSet": format_list(shared), "checksum": 0}
        if not self.exists(CPU_STATE):
            self.put(CPU_STATE, json.dumps(state))
        found = json.loads(self.value(CPU_STATE))
        if found["policyName"] != policy or (found != state and "entries" not in found):
            return "could not restore state from checkpoint"
        return None

    # What nodetune calls.

    def _step(self, *what):
        if self.trap and self.trap[0] == len(self.steps):
            error, self.trap = self.trap[1], None
            if error is Killed and what[0] == "write":
                directory, name = posixpath.split(what[1])
                self.put(f"{directory}/.{name}.new", "half a fi")
            raise error
        self.steps.append(" ".join(what))

    def write(self, path, content, mode=0o644):
        self._step("write", path)
        super().write(path, content, mode)

    def delete(self, path):
        if os.path.lexists(self.path(path)):
            self._step("delete", path)
        super().delete(path)

    def write_kernel(self, path, value):
        self._step("write_kernel", path, value)
        if not self.exists(path):
            raise FileNotFoundError(2, "No such file or directory", path)
        self._kernel_write(path, value)

    def run(self, *command, timeout=0, env=None):
        program, verb = command[:2]
        if verb == "--version":
            return self.version
        if program == "journalctl":
            after = re.search(r"--after-cursor=(\d+)", " ".join(command))
            return "\n".join(self.log[int(after[1]) :]) if after else f"-- cursor: {len(self.log)}"
        if command[-1] == "--property=Version":
            return f"Version={self.systemd}"
        if verb == "show":
            return "\n\n".join(map(self._shown, command[4:]))
        self._step(*command)
        if program == "systemd-run":
            return ""
        assert program == "systemctl", command
        if verb == "daemon-reload":
            for cgroup in self.cgroups:
                self._load(cgroup)
        elif verb == "set-property":
            unit, *assignments = (word for word in command[2:] if not word.startswith("--"))
            for assignment in assignments:
                name, _, value = assignment.partition("=")
                if not unit.startswith("cri-") and name != layout.QUOTA:
                    self.put(f"{layout.RUNTIME_PROPERTIES}/{unit}.d/50-{name}.conf", assignment)
                self._set(next(each for each in self.cgroups if each.endswith(unit)), name, value)
        elif verb == "stop":
            self.stop(command[-1])
        elif command[-1] == layout.AGENT_UNIT and not self.exists(layout.PROGRAM):
            raise HostError("the agent's code is missing")
        else:
            self.start(command[-1])
        return ""

    def _shown(self, unit):
        values = {"Id": unit, "LoadState": "not-found", "ActiveState": "inactive"}
        values.update(self.units.get(unit) or self.properties.get(unit, {}))
        return "\n".join(
            f"{name}={each}"
            for name, value in values.items()
            for each in (value if isinstance(value, list) else [value])
        )

    def now(self):
        return self.clock

    def sleep(self, seconds):
        self.clock += seconds
        if self.exits_at is not None and self.clock >= self.exits_at:
            self.exits_at = None
            self.log.append("F0101 00:00:00 1 kubelet.go:1] Failed to start ContainerManager")
            self.stop("kubelet.service")

    # The controller's side.

    def ask(self, request):
        """Both ways through JSON, as over SSH."""
        reply = serve.answer(
            self, codec.decode(Request, json.loads(codec.to_json(request))), PROGRAM
        )
        return codec.decode(Reply, json.loads(codec.to_json(reply)))

    def look(self, kernel=None):
        reply = self.ask(Request("probe", kernel=kernel))
        assert reply.error is None
        return reply.snapshot, reply.live

    def order(self, goal, allow_drain=False):
        """`goal` is an intent, "rollback" or "remove"."""
        snapshot, _ = self.look(getattr(goal, "kernel", None))
        if goal == "remove":
            plan = planner.plan_removal(snapshot)
        elif goal == "rollback":
            plan = planner.plan_rollback(snapshot, DIGEST)
        else:
            plan = planner.plan(goal, snapshot, DIGEST)
        assert not plan.conflicts
        return Order(plan.desired, fingerprint(snapshot), allow_drain, goal == "rollback")

    def apply(self, goal, allow_drain=False):
        reply = self.ask(Request("converge", self.order(goal, allow_drain)))
        assert reply.error is None
        return reply.outcome

    def faults(self):
        snapshot, live = self.look()
        checks = verify(snapshot.ledger.current, snapshot, live)
        return {each.target: each.status.value for each in checks if each.status.value != "ok"}

    def state(self):
        """Every lasting file and folder, and every effect."""
        state = {}
        for top in ("/etc", "/usr", "/var", layout.RUNTIME_PROPERTIES):
            for home, folders, files in os.walk(self.path(top)):
                for name in folders + files:
                    path = f"{home[len(str(self.root)) :]}/{name}"
                    state[path] = self.link(path) or self.read(path)
        for cgroup in self.cgroups:
            for name in ("cpuset.cpus.effective", "cpuset.mems.effective", "io.weight", "io.max"):
                state[f"{cgroup} {name}"] = self.value(f"{CGROUP}/{cgroup}/{name}")
        state["iocost"] = "enable=1" in self.value(f"{CGROUP}/io.cost.qos")
        state["scheduler"] = self.value(SCHEDULER)
        for name, unit in self.units.items():
            if unit["ActiveState"] == "active":
                state[name] = self.read(f"/proc/{unit['MainPID']}/cmdline")
        return state


def _by_device(text, written, merges):
    """A file with a line for each device, after one write."""
    lines = dict(line.split(" ", 1) for line in text.splitlines())
    number, value = written.split(" ", 1)
    if merges:
        pairs = dict(each.split("=") for each in f"{lines.get(number, '')} {value}".split())
        value = " ".join(f"{key}={each}" for key, each in sorted(pairs.items()) if each != "max")
    lines[number] = value
    return "\n".join(f"{key} {each}" for key, each in lines.items() if each not in ("", "default"))


class _Api:
    def __init__(self, machine, *_):
        self._machine, self.node_name = machine, "worker-1"

    def list_pods(self):
        if self._machine.manifests is None:
            raise HostError("the API server is away")
        return {pod.uid: pod for pod in self._machine.pods()}, "1"

    def read_node(self):
        return node_facts(self._machine.node_object)

    def request(self, *_):
        raise RefusedError("there is no such resource", 404)

    def publish(self, report):
        self._machine.published.append(report)


@pytest.fixture
def bare(tmp_path, monkeypatch, request):
    """A node with no kubelet. A test module may name another class as its NODE."""
    node = getattr(request.module, "NODE", FakeNode)(tmp_path / "node")
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(kubelet_health, "answers", lambda config: node.healthy)
    monkeypatch.setattr("tuning.engine.probe.KubeApi", _Api)
    monkeypatch.setattr("tuning.features.reporting.transaction.NodeApi", _Api)
    return node


@pytest.fixture
def node(bare):
    return bare.join()
