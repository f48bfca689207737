"""Pods for tests, as the API server gives them."""

from tuning.model.kube.pod import pod_from_manifest

CLASS = "nodetune.io/class"
DEDICATED = {CLASS: "dedicated"}
BOUND = {**DEDICATED, "nodetune.io/numa-binding": "true"}
EXCLUSIVE = {**DEDICATED, "nodetune.io/numa-exclusive": "true"}
PARTITIONED = {**DEDICATED, "nodetune.io/cpu-partition": "true"}


def manifest(uid, cpu="1", *, qos="Burstable", requests=None, owner=None, spec=None, **metadata):
    """By default in kube-system, which may claim anything."""
    container = {"name": "main", "resources": {"requests": {"cpu": cpu, **(requests or {})}}}
    return {
        "metadata": {
            "namespace": "kube-system",
            "name": uid,
            "uid": uid,
            "ownerReferences": [{"kind": owner}] if owner else [],
            **metadata,
        },
        "spec": {"containers": [container], **(spec or {})},
        "status": {"qosClass": qos},
    }


def pod(uid="a", cpu="1", **fields):
    return pod_from_manifest(manifest(uid, cpu, **fields))
