"""Hosts that answer the controller's scripts with the real node code, each on a folder."""

import ast
import json
import re

from tests.support.fake_node import DROP_IN, FakeNode
from tuning.agent import serve
from tuning.engine.probe import BOOT_ID
from tuning.fleet.packaging.program import node_program
from tuning.fleet.transport import link
from tuning.host import store
from tuning.model import codec
from tuning.model.idset import parse_list
from tuning.model.wire import REPLY_MARK, Request


class FakeHost:
    """`hooks` run at "connect", "probe", "change", "changed", "reboot" and "foreign"."""

    def __init__(self, name, home, events):
        self.name, self.events, self.hooks = name, events, {}
        self.uuid, self.port = f"UUID-OF-{name.upper()}", 22
        self.node = FakeNode(home / name).join()
        self.node.put(BOOT_ID, f"{name} boot 0")

    def happen(self, what):
        self.events.append(f"{what} {self.name}")
        self.hooks.get(what, lambda: None)()

    def answer(self, script):
        if script.strip() == "foreign command":  # of an operation that is not nodetune's
            self.happen("foreign")
            return ""
        if link.READ_SYSTEM_UUID in script:
            return f"nodetune-answer {self.uuid}"
        if link.REBOOT in script:
            self.happen("reboot")
            return "nodetune-answer started"
        arguments = ast.literal_eval(script.splitlines()[-1].removeprefix("launch(*")[:-1])
        request = codec.decode(Request, json.loads(arguments[4]))
        self.happen("probe" if request.action == "probe" else "change")
        reply = serve.answer(self.node, request, node_program())
        if request.action != "probe":
            self.happen("changed")
        return REPLY_MARK + json.dumps(codec.encode(reply))

    @property
    def reserved(self):
        """How many CPUs kubelet's drop-in reserves."""
        match = re.search(r"reservedSystemCPUs\W+([-,0-9]+)", self.node.value(DROP_IN))
        return len(parse_list(match[1])) if match else 0

    @property
    def is_paused(self):
        return self.node.exists(store.PAUSED)

    def break_kubelet(self):
        self.node.stop("kubelet.service")

    def mend_kubelet(self):
        self.node.start("kubelet.service")


class FakeFleet:
    def __init__(self, home):
        self.home, self.events, self.hosts = home, [], {}

    def add(self, *names):
        self.hosts.update(
            {name: FakeHost(name, self.home / "hosts", self.events) for name in names}
        )
        return [self.hosts[name] for name in names]

    def write(self, cpus, **keys):
        """The profile, and an inventory whose group has `keys`."""
        (self.home / "p.yaml").write_text(f"version: 1\nreserved: {{cpus: {cpus}}}\n")
        hosts = [
            {"name": name, "address": "127.0.0.1", "port": host.port}
            for name, host in self.hosts.items()
        ]
        groups = {"all-of-them": {"profile": "../p.yaml", "hosts": hosts, **keys}}
        (self.home / "inventory").mkdir(exist_ok=True)
        (self.home / "inventory/hosts.yaml").write_text(
            json.dumps({"version": 1, "groups": groups})
        )

    @property
    def reserved(self):
        return [host.reserved for host in self.hosts.values()]

    def order_of(self, *kinds):
        return [event for event in self.events if event.split()[0] in kinds]
