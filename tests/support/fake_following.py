"""An API server with Node metadata and ConfigMaps, whose nodes answer with the real node code."""

import copy
import json
import time

from tests.support.fake_cluster import FakeCluster, _page
from tuning.agent.node_requests import NodeRequests
from tuning.features.follow.published import from_config_map, unnamed
from tuning.features.follow.standing import standing
from tuning.fleet.packaging.program import node_program
from tuning.host import store
from tuning.host.kube.api import RefusedError
from tuning.model import codec, layout
from tuning.model.follow import WANTED_LABEL, config_map_name, open_request
from tuning.model.kube.node_status import STATUS_ANNOTATION, NodeStatus


def merge(target, patch):
    for key, value in patch.items():
        if isinstance(value, dict):
            merge(target.setdefault(key, {}), value)
        elif value is None:
            target.pop(key, None)
        else:
            target[key] = value


class OwnApi:
    """What one node sees."""

    def __init__(self, cluster, name):
        self._cluster, self._name = cluster, name

    def get_node(self):
        return self._cluster.node(self._name), time.time()

    def patch_node(self, metadata):
        status, _ = self._cluster.patch_node(self._name, metadata)
        if status != 200:
            raise RefusedError("refused", status)

    def read_config_map(self, namespace, name):
        return self._cluster.config_maps.get((namespace, name)), "1"

    def is_stale(self):
        return False


class FollowingCluster(FakeCluster):
    """A node takes a request when its Node is next read, unless it is `deaf`."""

    def __init__(self, hosts, events):
        super().__init__(hosts, events)
        self.metadata = {
            name: {"uid": f"uid-{name}", "resourceVersion": "1", "labels": {}, "annotations": {}}
            for name in self.hosts
        }
        self.config_maps, self.deaf = {}, set()

    def node(self, name):
        node = super().node(name)
        node["metadata"].update(copy.deepcopy(self.metadata[name]))
        node["status"]["allocatable"]["memory"] = "16284Mi"
        return node

    def take(self, objects):
        for each in (each for each in objects if each["kind"] == "ConfigMap"):
            self.config_maps[each["metadata"]["namespace"], each["metadata"]["name"]] = each

    def follow(self, *names):
        """As the agent does: it runs `follow`, and reports."""
        for name in names or self.hosts:
            machine = self.hosts[name].node
            if store.load_ledger(machine).follows:
                NodeRequests(machine, node_program(), OwnApi(self, name)).run()
            status = NodeStatus(follow=self.standing(name))
            text = json.dumps(codec.encode(status))
            self.patch_node(name, {"annotations": {STATUS_ANNOTATION: text}})

    def standing(self, name):
        machine = self.hosts[name].node
        ledger = store.load_ledger(machine)
        if not ledger.follows:
            return None
        follow = ledger.current.intent.follow
        wanted = self.metadata[name]["labels"].get(WANTED_LABEL, follow.profile)
        found = self.config_maps.get((follow.namespace, config_map_name(wanted)))
        published = unnamed(wanted) or from_config_map(follow.namespace, wanted, found)
        paused, boot_id = machine.exists(store.PAUSED), machine.value(layout.BOOT_ID)
        attempt = store.load_attempt(machine)
        return standing(ledger.current, published, attempt, paused, boot_id).status

    def _patched(self, metadata, patch):
        if any(patch.get(key, metadata.get(key)) != metadata.get(key) for key in _PRECONDITIONS):
            return False
        self.version += 1
        merge(metadata, {**patch, "resourceVersion": str(self.version)})
        return True

    def patch_node(self, name, patch):
        if not self._patched(self.metadata[name], patch):
            return 409, {"message": "the object has been modified"}
        return 200, self.node(name)

    def answer(self, method, parts, query, body):
        if status := self.refuse(method, parts):
            return status, {"message": "refused by the test"}
        if parts[2:3] == ["configmaps"]:
            return self._config_maps(method, parts[1], "".join(parts[3:]), query, body)
        if parts == ["nodes"]:
            nodes = [self.node(name) for name in self.hosts]
            return _page([each for each in nodes if _matches(each, query)], query)
        if parts[0] == "nodes":
            return self._one_node(method, parts[1], query, body)
        if parts == ["pods"]:
            manifests = self.hosts[query["fieldSelector"].partition("=")[2]].node.manifests
            return _page(manifests, query)
        return super().answer(method, parts, query, body)

    def _one_node(self, method, name, query, body):
        if name not in self.hosts:
            return 404, {"message": f'nodes "{name}" not found'}
        metadata = self.metadata[name]
        if method == "GET":
            if open_request(metadata["labels"], metadata["annotations"]) and name not in self.deaf:
                self.follow(name)
            return 200, self.node(name)
        status, answer = self.patch_node(name, body["metadata"])
        if status == 200 and "spec" in body:
            is_on = body["spec"]["unschedulable"]
            self.cordons[name] = query["fieldManager"] if is_on else None
            self.events.append(f"{'cordon' if is_on else 'uncordon'} {self.hosts[name].name}")
        return status, answer

    def _config_maps(self, method, namespace, name, query, body):
        stored = self.config_maps
        if method == "POST":
            stored[namespace, body["metadata"]["name"]] = body
            self._patched(body["metadata"], {"namespace": namespace})
            return 201, body
        if not name:
            here = (each for key, each in stored.items() if key[0] == namespace)
            return _page([each for each in here if _matches(each, query)], query)
        if (found := stored.get((namespace, name))) is None:
            return 404, {"message": f'configmaps "{name}" not found'}
        if method == "DELETE":
            del stored[namespace, name]
        elif method == "PATCH":
            if not self._patched(found["metadata"], body["metadata"]):
                return 409, {"message": "the object has been modified"}
            merge(found["data"], body["data"])
        return 200, found


_PRECONDITIONS = "uid", "resourceVersion"


def _matches(manifest, query):
    key, has_value, value = query.get("labelSelector", "").partition("=")
    labels = manifest["metadata"].get("labels", {})
    return not key or (labels.get(key) == value if has_value else key in labels)
