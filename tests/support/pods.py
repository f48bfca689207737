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


def with_containers(uid, named, sizes, annotations=(), ids=None, **fields):
    """`sizes` has each container's CPU limit, and `ids` the IDs that the status lists."""
    marking = {**DEDICATED, "nodetune.io/containers": named, **dict(annotations)}
    found = manifest(uid, annotations={k: v for k, v in marking.items() if v is not None}, **fields)
    found["spec"]["containers"] = [
        {"name": name, "resources": {"requests": {"cpu": cpu}, "limits": {"cpu": cpu}}}
        for name, cpu in sizes.items()
    ]
    found["status"]["containerStatuses"] = [
        {"name": name, "containerID": f"containerd://{id_}"} for name, id_ in (ids or {}).items()
    ]
    return found
