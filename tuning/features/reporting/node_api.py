"""The agent's writes to the API: its Node, events and evictions."""

from __future__ import annotations

import json
import time
from urllib.parse import quote

from tuning.features.pods.capacity import held_batch
from tuning.features.reporting.node_patch import patches, withholding_patch
from tuning.features.reporting.report import NodeReport
from tuning.host.kube.api import KubeApi
from tuning.host.kube.connection import server_time
from tuning.model.kube.agent_status import Event
from tuning.model.kube.eviction import eviction
from tuning.model.kube.heartbeat import timestamp

_WITHHOLDING_LOOKS = 3


class NodeApi(KubeApi):
    def publish(self, report: NodeReport, round_at: float | None = None) -> None:
        """Patch only what differs. `round_at` is the heartbeat, by the monotonic clock."""
        path = self._node_path
        with self._call("GET", path) as response:
            now = server_time(response.getheader("Date"))
            heartbeat = None if round_at is None else now - (time.monotonic() - round_at)
            node_patch, status_patch = patches(
                report, json.load(response), timestamp(now), heartbeat
            )
        for target, patch in ((path, node_patch), (f"{path}/status", status_patch)):
            if patch:
                with self._call("PATCH", target, patch):
                    pass

    def withhold(self, why: str) -> None:
        """Offer no new batch capacity. A second look catches a pod that came in between."""
        for _ in range(_WITHHOLDING_LOOKS):
            held = held_batch(list(self.list_pods()[0].values()))
            with self._call("GET", self._node_path) as response:
                patch = withholding_patch(json.load(response), held, why)
            if not patch:
                return
            self.request("PATCH", f"{self._node_path}/status", patch)

    def evict(self, event: Event) -> None:
        self.request("POST", *eviction(event.namespace or "", event.name, event.uid))

    def warn(self, event: Event) -> None:
        about = {"kind": "Node", "name": self.node_name, "uid": self.node_name}
        if namespace := event.namespace:
            about = {"kind": "Pod", "namespace": namespace, "name": event.name, "uid": event.uid}
        now = timestamp(time.time())
        body = {
            "metadata": {"generateName": f"{about['name'][:200]}-"},
            "involvedObject": {"apiVersion": "v1", **about},
            "type": "Warning",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "nodetune", "host": self.node_name},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with self._call("POST", f"namespaces/{quote(event.namespace or 'default')}/events", body):
            pass
