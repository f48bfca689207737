"""The fake node, frozen and thawed. All that these tests need of nodetune's inside is here."""

import json
import os
import shutil
import sys
from contextlib import contextmanager

from tests.release.frozen import DATA, PROGRAM, unpack
from tests.support.fake_kernel import KernelNode
from tests.support.fake_node import CGROUP
from tests.support.fake_partition_node import PartitionNode
from tests.support.fake_partitions import PartitionRules
from tuning.agent import local
from tuning.agent.loop import Agent, PackedProgram
from tuning.fleet.packaging import program
from tuning.model.kube.node_status import node_facts

TARGET = "-i a.yaml"
DB = "kubepods.slice/kubepods-poddb.slice"
JOB = "kubepods.slice/kubepods-podjob.slice"
_MEMORY = ("clock", "pid", "manifests", "cgroups", "properties", "units", "node_object")
_FOLDER, _LINK, _GONE = "(folder)", "(link) ", "(gone)"
_HARD_LINK = "(hard link) "


class Node(PartitionNode, KernelNode):
    """With the kernel's knobs, a boot loader and CPU partitions."""

    def __init__(self, root):
        self.rules = PartitionRules(lambda: self.cgroups, self.configured)
        super().__init__(root)

    def file(self, cgroup, name):
        return self.value(f"{CGROUP}/{cgroup}/{name}")

    def agent(self):
        """Each call of the result is one round, which returns the faults that are left."""
        agent = Agent(self, PackedProgram(self.read_bytes(PROGRAM)))

        def one_round():
            agent.round(self.pods(), node=node_facts(self.node_object))
            return list(agent.status.faults)

        return one_round

    def power_cycle(self):
        """The boot unit runs, and then kubelet and the agent start. No pod does."""
        self.rules.exclusive, self.rules.states = {}, {}
        self.reboot()
        outcome, untuned = local.boot(self, self.read_bytes(PROGRAM))
        assert (outcome.error, untuned) == (None, "")
        for unit in ("kubelet.service", "nodetune-agent.service"):
            self.start(unit)


@contextmanager
def stand_in_program():
    """The frozen nodes hold this in place of the release's archive, which has 1.4 MB."""

    def swap(old, new):
        for name, module in list(sys.modules.items()):
            if name.startswith(("tuning.", "tests.")) and vars(module).get("node_program") is old:
                module.node_program = new
        program.node_digest.cache_clear()

    real, stand_in = program.node_program, lambda: b"the release's program"
    swap(real, stand_in)
    try:
        yield
    finally:
        swap(stand_in, real)


def freeze(node, base=None):
    """Its files, and what the fake keeps in memory; with `base`, only what differs from that."""
    entries, inodes, root = {}, {}, str(node.root)
    for home, folders, files in os.walk(root):
        if not folders and not files:
            entries[home.removeprefix(root)] = _FOLDER
        for name in sorted(folders + files, reverse=True):  # a file before its `.NAME.old`
            path = f"{home.removeprefix(root)}/{name}"
            if node.path(path).is_symlink():
                entries[path] = _LINK + os.readlink(node.path(path)).replace(root, "ROOT")
            elif name in files:
                first = inodes.setdefault(node.path(path).stat().st_ino, path)
                text = node.path(path).read_text().replace("\0", "␀")
                entries[path] = text if first == path else _HARD_LINK + first
    memory = {name: getattr(node, name) for name in _MEMORY}
    exclusive = {cgroup: sorted(cpus) for cgroup, cpus in node.rules.exclusive.items()}
    entries["memory"] = json.dumps({**memory, "partitions": [exclusive, node.rules.states]})
    if base is None:
        return entries
    old = entries_of(base)
    changed = {path: text for path, text in entries.items() if old.get(path) != text}
    return {**changed, **dict.fromkeys(old.keys() - entries.keys(), _GONE), "base": base}


def entries_of(name):
    entries = unpack(DATA / f"nodes/{name}.txt")
    base = entries_of(entries.pop("base")) if "base" in entries else {}
    return {path: text for path, text in {**base, **entries}.items() if text != _GONE}


def thaw(name, folder):
    """Only the frozen files are in it, whatever the fake would start with today."""
    node, entries = Node(folder), entries_of(name)
    shutil.rmtree(folder)
    memory = json.loads(entries.pop("memory"))
    exclusive, node.rules.states = memory.pop("partitions")
    node.rules.exclusive = {cgroup: frozenset(cpus) for cgroup, cpus in exclusive.items()}
    vars(node).update(memory)
    for path, text in sorted(entries.items(), key=lambda each: each[1].startswith(_HARD_LINK)):
        file = node.root / path[1:]
        (file if text == _FOLDER else file.parent).mkdir(parents=True, exist_ok=True)
        if text.startswith(_LINK):
            file.symlink_to(text.removeprefix(_LINK).replace("ROOT", str(node.root)))
        elif text.startswith(_HARD_LINK):
            os.link(node.path(text.removeprefix(_HARD_LINK)), file)
        elif text != _FOLDER:
            file.write_text(text.replace("␀", "\0"))
    return node
