"""Node objects as kubelet and the agent leave them."""

import json
import time

from tuning.features.reporting.report import CONDITION, HASH_LABEL, PROFILE_LABEL
from tuning.model import codec
from tuning.model.idset import parse_list
from tuning.model.intent import BATCH_NAMES
from tuning.model.kube.heartbeat import timestamp
from tuning.model.kube.node_status import (
    BATCH_CPU,
    BATCH_MEMORY,
    STATUS_ANNOTATION,
    SUPPRESSION,
    Figure,
    NodeStatus,
)

GIB = 1 << 30
SETS = {"reserved": "0-1,16-17", "isolated": "", "shared": "2-11,18-27", "reclaimed": "12-15,28-31"}


def plain_node(name):
    resources = {"cpu": "32", "memory": "100Gi", "pods": "110", "ephemeral-storage": "400Gi"}
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "message": "ready"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name},
        "status": {"capacity": resources, "allocatable": dict(resources), "conditions": [ready]},
    }


def tuned_node(name, production=6000, names="koordinator", **changes):
    cpu, memory = 19200 - production - 4000, 65 * GIB - 20 * GIB - 5 * GIB
    fields = {
        "sets": {key: parse_list(cpus) for key, cpus in SETS.items()},
        "annotated": parse_list("1,17"),
        "resources": BATCH_NAMES[names],
        "figures": (
            Figure(BATCH_CPU, 32000, 60.0, production, 700, 4000, cpu, "production by usage"),
            Figure(BATCH_MEMORY, 100 * GIB, 65.0, 20 * GIB, 5 * GIB, GIB, memory),
            Figure(SUPPRESSION, 32000, 65.0, production, 700, 4000, 16800 - production),
        ),
        "sampled_at": "2026-03-01T12:00:00Z",
        "has_heartbeat": True,
    }
    node = plain_node(name)
    node["metadata"] |= {
        "labels": {PROFILE_LABEL: "colocation", HASH_LABEL: "0123456789ab"},
        "annotations": {
            STATUS_ANNOTATION: json.dumps(codec.encode(NodeStatus(**fields | changes)))
        },
    }
    for table in ("capacity", "allocatable"):
        node["status"][table] |= dict(zip(BATCH_NAMES[names], (str(cpu), str(memory))))
    tuned = {"status": "True", "reason": "Tuned", "message": "The profile is in force."}
    tuned["lastHeartbeatTime"] = timestamp(time.time())
    node["status"]["conditions"].append({"type": CONDITION, **tuned})
    return node
