"""Pods, topology reports and Nodes, as `fit` is given them."""


def box(name, cpu, sidecar=False, **more):
    always = {"restartPolicy": "Always"} if sidecar else {}
    limits = {"cpu": cpu, "memory": "1Gi", **more}
    return {"name": name, "resources": {"limits": limits}, **always}


def a_pod(*containers, init=(), metadata=None, **spec):
    spec = {"containers": list(containers), "initContainers": list(init), **spec}
    return {"kind": "Pod", "metadata": {"name": "web", **(metadata or {})}, "spec": spec}


def zone(name, available, type="Node"):
    resources = [{"name": key, "available": value} for key, value in available.items()]
    return {"name": name, "type": type, "resources": resources}


def a_report(*available, scope="container", policy="single-numa-node", name="n1", **fields):
    return {
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "attributes": [
            {"name": "topologyManagerPolicy", "value": policy},
            {"name": "topologyManagerScope", "value": scope},
        ],
        "zones": [zone(f"node-{id_}", each) for id_, each in enumerate(available)],
        **fields,
    }


def a_node(allocatable, name="n1"):
    return {"kind": "Node", "metadata": {"name": name}, "status": {"allocatable": allocatable}}


def kubelets_report(*zones, full_cores=False, memory="None", **options):
    """As the agent writes it. A zone of 16 CPUs is (free CPUs, whole cores among them)."""
    report = a_report(**options)
    facts = {"nodetune.io/pinned-by": "kubelet", "memoryManagerPolicy": memory}
    facts.update({"nodetune.io/full-pcpus-only": "true"} if full_cores else {})
    report["attributes"] += attributes(facts)
    for id_, (cpus, cores) in enumerate(zones):
        resources = [
            {"name": "cpu", "capacity": "16", "allocatable": "16", "available": str(cpus)},
            {"name": "memory", "capacity": "8Gi", "allocatable": "8Gi", "available": "8Gi"},
        ]
        facts = {"nodetune.io/threads-per-core": "2", "nodetune.io/free-cores": str(cores)}
        listed = {"resources": resources, "attributes": attributes(facts)}
        report["zones"].append({**zone(f"node-{id_}", {}), **listed})
    return report


def attributes(facts):
    return [{"name": name, "value": value} for name, value in facts.items()]
