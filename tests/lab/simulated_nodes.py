"""Many following nodes on a real API server: the real agent, each on a machine in a folder.

Each has kubelet's kind of credentials. systemd, cgroups and kubelet are those of `FakeNode`.
"""

import contextlib
import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from tests.lab.api_server import ApiServer
from tests.lab.harness import REPOSITORY, run
from tests.support.fake_node import PACKED, PROGRAM, FakeNode
from tuning.agent import node_requests
from tuning.agent.service import Connector, Service
from tuning.host.kubelet import health
from tuning.model.errors import HostError
from tuning.model.kube.node_status import STATUS_ANNOTATION
from tuning.profile.loader import load_profile

BASE = "version: 1\nreserved: {cpus: 1}\nagent: {metrics: off}\n"
_IN_ONE_PROCESS = 50  # select() takes no descriptor above 1023


class SimulatedNode(FakeNode):
    _follow = None

    def now(self):
        return time.monotonic()

    def sleep(self, seconds):
        time.sleep(seconds)

    def run(self, *command, **options):
        if "--unit=nodetune-follow" not in command:
            return super().run(*command, **options)
        if self._follow and self._follow.is_alive():
            raise HostError("the unit is running already")
        self._follow = threading.Thread(target=node_requests.run, args=(self, PROGRAM), daemon=True)
        self._follow.start()
        return ""


def _serve(home, numbers):
    """Until standard input closes."""
    os.fsync, health.answers = lambda descriptor: None, lambda config: True
    logging.basicConfig(level=logging.WARNING)
    intent = load_profile(home / "own.yaml").intent
    for number in numbers:
        first_boot = FakeNode(home / f"node{number}").join()  # its waits take no time
        first_boot.put(
            "/etc/kubernetes/kubelet.conf", (home / f"pki/node{number}.kubeconfig").read_text()
        )
        outcome = first_boot.apply(intent)
        assert not outcome.error, outcome.error
        node = SimulatedNode.__new__(SimulatedNode)
        vars(node).update(vars(first_boot))
        agent = Service(node, PACKED, Connector(node))
        threading.Thread(target=agent.run_forever, args=(lambda: None,), daemon=True).start()
    sys.stdin.read()
    os._exit(0)


def _node(number):
    resources = {"cpu": "7", "memory": "16284Mi"}
    status = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"bootID": "first", "systemUUID": f"machine-{number}"},
        "allocatable": resources,
        "capacity": resources,
    }
    metadata = {"name": f"node{number}"}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


class Fleet(ApiServer):
    def __init__(self, home, count):
        super().__init__(home, NODES=str(count), AUDIT="1")
        self.count = count

    def nodetune(self, arguments, kubeconfig=None, check=True):
        environment = {**os.environ, "HOME": str(self.home / "nobody")}
        environment.update(PYTHONPATH=str(REPOSITORY), KUBECONFIG=kubeconfig or self.kubeconfig)
        command = [sys.executable, "-m", "tuning", *arguments.split()]
        return run(command, check, env=environment, cwd=self.home)

    def manifests(self, text, name="workers"):
        (self.home / f"{name}.yaml").write_text(text)
        return self.nodetune(f"publish {name}.yaml").stdout

    def publish(self, text, name="workers"):
        self.kubectl("apply", "-f", "-", stdin=self.manifests(text, name))

    def standings(self):
        """What each node says on its Node: the profile that it wants, and how it stands."""
        nodes = json.loads(self.kubectl("get", "--raw", "/api/v1/nodes"))["items"]
        return {node["metadata"]["name"]: standing(node) for node in nodes}

    def states(self):
        return Counter(each.get("state") for each in self.standings().values())

    @contextlib.contextmanager
    def requests(self):
        """By the server's audit log, what the nodes ask meanwhile. It is filled in at the end."""
        seen = Counter()
        with (self.home / "log/audit.log").open() as log:
            log.seek(0, os.SEEK_END)
            yield seen
            for event in (json.loads(line) for line in log if line.endswith("\n")):
                about = event.get("objectRef") or {"resource": event["requestURI"]}
                what = "/".join(filter(None, map(about.get, ("resource", "subresource"))))
                seen[f"{event['verb']} {what}"] += 1


def standing(node):
    status = node["metadata"].get("annotations", {}).get(STATUS_ANNOTATION, "{}")
    return json.loads(status).get("follow", {})


@contextlib.contextmanager
def following_fleet(home, count):
    """Its nodes follow `workers`, which is published as BASE."""
    fleet, numbers = Fleet(home, count), range(1, count + 1)
    (home / "own.yaml").write_text(f"{BASE}follow: {{profile: workers}}\n")
    with contextlib.ExitStack() as stack:
        stack.callback(fleet.stop)
        fleet.start()
        fleet.publish(BASE)
        for number in numbers:
            fleet.connection.request("POST", "/api/v1/nodes", json.dumps(_node(number)))
            response = fleet.connection.getresponse()
            assert (answer := response.read()) and response.status == 201, answer
        for start in range(0, count, _IN_ONE_PROCESS):
            some = map(str, numbers[start : start + _IN_ONE_PROCESS])
            command = [sys.executable, "-m", __name__, home, *some]
            stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, cwd=REPOSITORY))
        yield fleet


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2:])
