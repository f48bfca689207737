"""Seeded pods and nodes, against a plain model of kubelet that deals in real CPU ids."""

import json
import random
from collections import Counter

import pytest

from tests.support.fit_inputs import a_pod, box, kubelets_report
from tests.support.pinnings import pinning
from tests.support.pods import BOUND, DEDICATED, pod
from tuning.features.reporting.topology_report import topology_report


def picked(cpus, count):
    """Whole cores while they are no more than is needed, then the threads of the emptiest."""
    taken = set()
    for cpu in sorted(cpus):
        if cpu % 2 == 0 and cpu + 1 in cpus and count - len(taken) >= 2:
            taken |= {cpu, cpu + 1}
    left = cpus - taken
    return taken | set(sorted(left, key=lambda cpu: (cpu ^ 1 in left, cpu))[: count - len(taken)])


def is_admitted(steps, zones, scope):
    """Zone z has the CPUs 16z to 16z + 15, and 8Gi. A step is (CPUs to pin, Gi, runs on)."""
    free, reusable, memory = set().union(*zones), set(), [8] * len(zones)
    cpus_of = [set(range(16 * z, 16 * z + 16)) for z in range(len(zones))]

    def offered(cpus, gib):
        return [
            z
            for z, own in enumerate(cpus_of)
            if memory[z] >= gib
            and (not cpus or (reusable <= own and len((free | reusable) & own) >= cpus))
        ]

    def peak(part):
        return max(
            step[part] + sum(each[part] for each in steps[:index] if each[2])
            for index, step in enumerate(steps)
        )

    for_pod = offered(peak(0), peak(1))
    for cpus, gib, runs_on in steps:
        choice = for_pod if scope == "pod" else offered(cpus, gib)
        if not choice:
            return False
        taken = picked((free | reusable) & cpus_of[choice[0]], cpus)
        free -= taken
        reusable = reusable - taken if runs_on else reusable | taken
        memory[choice[0]] -= gib * runs_on
    return True


def some_pod(chance):
    kinds = chance.choices(["init", "sidecar"], k=chance.randrange(4))
    kinds += ["app"] * chance.randint(1, 3)
    steps, init, apps = [], [], []
    for index, kind in enumerate(kinds):
        cpus, gib = chance.choice([0, 1, 1, 2, 2, 3, 4, 5, 7]), chance.choice([1, 1, 1, 2, 5])
        steps.append((cpus, gib, kind != "init"))
        made = box(f"c{index}", cpus or "1500m", kind == "sidecar", memory=f"{gib}Gi")
        (apps if kind == "app" else init).append(made)
    return steps, a_pod(*apps, init=init)


@pytest.mark.parametrize("scope", ["container", "pod"])
def test_fit_agrees_with_the_model(fit, scope):
    chance, nodes, reports = random.Random(scope), [], []
    for index in range(40):
        zones = [
            set(chance.sample(range(16 * z, 16 * z + 16), chance.randint(3, 14)))
            for z in range(chance.randint(1, 3))
        ]
        counts = [(len(each), sum(cpu ^ 1 in each for cpu in each) // 2) for each in zones]
        nodes.append(zones)
        reports.append(kubelets_report(*counts, memory="Static", scope=scope, name=f"n{index:02}"))
    steps, pods = zip(*(some_pod(chance) for _ in range(150)))
    found = [each["fits"] for each in fit(json.dumps(pods), topology=json.dumps(reports))["nodes"]]
    assert found == [is_admitted(each, zones, scope) for each in steps for zones in nodes]
    assert min(Counter(found)[fits] for fits in (True, False)) > len(found) // 5


def test_a_node_gets_the_same_answer_among_others_as_alone(fit):
    held = [(), (), [pod("a", "8", annotations=BOUND)], [pod("a", "14", annotations=DEDICATED)]]
    reports = [topology_report(pinning(*pods)) for pods in held]
    reports += [
        kubelets_report((cpus, 3), policy=policy, full_cores=full_cores)
        for cpus in (6, 6, 9)
        for policy in ("none", "single-numa-node")
        for full_cores in (False, True)
    ]
    for index, report in enumerate(reports):
        report["metadata"]["name"] = f"n{index:02}"
    pods = json.dumps(
        [
            a_pod(box("app", cpus), metadata={"annotations": marking, "namespace": "kube-system"})
            for cpus in (1, 8)
            for marking in ({}, BOUND)
        ]
    )
    alone = [fit(pods, topology=json.dumps(report))["nodes"] for report in reports]
    together = fit(pods, topology=json.dumps(reports))["nodes"]
    assert together == [answer for answers in zip(*alone) for answer in answers]
