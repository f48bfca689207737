"""A pod's class, by the profile's rules. A pod's own text can only ever harm that pod.

`fleet/policies/classes.py` says the same in CEL. Change both.
"""

from __future__ import annotations

import functools
import json
from dataclasses import replace

from tuning.features.pods import qos_defaults as defaults
from tuning.model.intent import (
    CPU_PARTITION,
    DEDICATED,
    ISOLATED_RESOURCE,
    NO_IRQ_BALANCING,
    NO_LOAD_BALANCING,
    NUMA_BINDING,
    NUMA_EXCLUSIVE,
    POOL,
    QUIET_IRQS,
    RECLAIMED,
    SHARED,
    SHARED_CPUS,
    SYSTEM,
    Intent,
    Qos,
    Rule,
    Trait,
)
from tuning.model.kube.placement import PodRequest
from tuning.model.kube.pod import MAIN_CONTAINER, PINNED_CONTAINERS, Pod


class _RefusedError(Exception):
    pass


def classify(pod: Pod, intent: Intent) -> PodRequest:
    millis, memory = _requests(pod, intent.qos)
    request = PodRequest(
        pod.cgroup_uid,
        str(pod),
        pod.qos,
        SHARED,
        "",
        None,
        millis,
        memory,
        created=pod.created,
        huge_pages=pod.huge_pages,
    )
    try:
        return _classified(request, pod, intent)
    except _RefusedError as refusal:
        return replace(request, rule="its marking is refused", fault=str(refusal))


def _requests(pod: Pod, qos: Qos) -> tuple[int, int]:
    """A pod that states its size under two names means it once. A resize counts once granted."""
    millis, memory = _extended_size(pod.resources, qos)
    return (
        max(pod.cpu_millis - pod.awaited_millis, millis),
        max(pod.memory_bytes - pod.awaited_bytes, memory),
    )


def _extended_size(resources: dict[str, int], qos: Qos) -> tuple[int, int]:
    if not resources:
        return 0, 0
    millis = (scale * sum(resources.get(n, 0) for n in names) for names, scale in cpu_names(qos))
    memory = (resources.get(name, 0) for name, unit in _units(qos).items() if unit == "memory")
    return max(millis, default=0), sum(memory)


def _units(qos: Qos) -> dict[str, str]:
    return {**(defaults.RESOURCE_NAMES if qos.use_defaults else {}), **qos.resource_names}


def cpu_names(qos: Qos) -> list[tuple[list[str], int]]:
    """Each way to state a size: the resources that add up to it, and the millicores in one.

    Isolated CPUs stand alone, because admission restates a pod's whole size in them.
    """
    ways: dict[tuple[bool, int], list[str]] = {}
    for name, unit in _units(qos).items():
        if unit != "memory":
            way = name == ISOLATED_RESOURCE, 1000 if unit == "cpu" else 1
            ways.setdefault(way, []).append(name)
    return [(names, scale) for (_, scale), names in ways.items()]


def _classified(request: PodRequest, pod: Pod, intent: Intent) -> PodRequest:
    qos = intent.qos
    rule, reason = _first_match(pod, qos)
    traits = _traits(pod, qos)
    pod_class = rule.pod_class if rule else SHARED
    pool = (rule.pool if rule else None) or traits.get(POOL)
    if pool and pool not in intent.pools and qos.use_defaults:
        pool = defaults.POOL_ALIASES.get(pool, pool)
    if rule is None and pool is None:
        pod_class, reason = _unmarked(pod, intent)
    elif pod_class != SHARED or pool is None:
        pool = None
    elif pool in (SHARED, RECLAIMED):
        pod_class, pool, reason = pool, None, reason or f"it names the pool {pool}"
    elif pool in intent.pools:
        reason = reason or f"it names the pool {pool}"
    else:
        pools = ", ".join(sorted({SHARED, *intent.pools}))
        raise _RefusedError(f"it names the pool {pool[:63]!r}, and this node has: {pools}")
    # A rule that names namespaces is the operator's own grant, and so are its pools.
    is_granted = rule is not None and bool(rule.namespaces) and pool in (None, rule.pool)
    if (rule or pool) and not is_granted:
        _require_permission(pod, pool or pod_class, qos)
    exclusive = traits.get(NUMA_EXCLUSIVE) == "true"
    bound = exclusive or traits.get(NUMA_BINDING) == "true"
    if bound and pod_class != DEDICATED:
        bound = exclusive = False
        reason = f"{reason}; NUMA binding is for dedicated pods only"
    of_runtime = traits if pod_class == DEDICATED else {}
    request = replace(
        request,
        pod_class=pod_class,
        rule=reason,
        pool=pool,
        numa_binding=bound,
        numa_exclusive=exclusive,
        cpu_partition=traits.get(CPU_PARTITION, of_runtime.get(NO_LOAD_BALANCING)) == "true",
        quiet_irqs=traits.get(QUIET_IRQS, of_runtime.get(NO_IRQ_BALANCING)) == "true",
    )
    if pod_class != DEDICATED:
        return request
    pinned = _pinned_containers(pod, qos)
    others = (size["cpu"] for name, size in pod.containers.items() if name not in pinned)
    return replace(
        request,
        containers=pinned,
        sidecar_millis=sum(others) if pinned else 0,
        shared_cpus=traits.get(SHARED_CPUS) == "true",
    )


def _pinned_containers(pod: Pod, qos: Qos) -> dict[str, int]:
    """Katalyst's annotation is not ours to refuse: where it names nothing, it means nothing."""
    listed, main = (pod.annotations.get(key) for key in (PINNED_CONTAINERS, MAIN_CONTAINER))
    if not qos.use_defaults:
        return {}
    if listed is None:
        names = [main] if main in pod.containers and len(pod.containers) > 1 else []
    else:
        names = [each.strip() for each in listed.split(",") if each.strip()] or [""]
    for name in names:
        if name not in pod.containers:
            raise _RefusedError(
                f"the annotation {PINNED_CONTAINERS} names {name[:63]!r}, and the pod's containers "
                f"and native sidecars are: {', '.join(pod.containers)}"
            )
    sizes = ((name, size) for name, size in pod.containers.items() if name in names)
    return {name: max(size["cpu"], _extended_size(size, qos)[0]) for name, size in sizes}


def _first_match(pod: Pod, qos: Qos) -> tuple[Rule | None, str]:
    for index, rule in enumerate(qos.rules):
        if _matches(rule, pod):
            return rule, f"qos.rules.{index}: {_evidence(rule, pod)}"
    if not qos.use_defaults:
        return None, ""
    _refuse_unknown_values(pod)
    matches = ((rule, _evidence(rule, pod)) for rule in defaults.RULES if _matches(rule, pod))
    return next(matches, (None, ""))


def _matches(rule: Rule, pod: Pod) -> bool:
    return (
        rule.annotations.items() <= pod.annotations.items()
        and rule.labels.items() <= pod.labels.items()
        and (not rule.namespaces or pod.namespace in rule.namespaces)
        and (not rule.priority_classes or pod.priority_class in rule.priority_classes)
        and (not rule.resources or any(pod.resources.get(name) for name in rule.resources))
    )


def _evidence(rule: Rule, pod: Pod) -> str:
    parts = [f"{key}={value}" for key, value in {**rule.annotations, **rule.labels}.items()]
    parts += [f"namespace {pod.namespace}"] if rule.namespaces else []
    parts += [f"priority class {pod.priority_class}"] if rule.priority_classes else []
    parts += [f"requests {name}" for name in rule.resources if pod.resources.get(name)][:1]
    return ", ".join(parts)


@functools.cache
def known_values() -> dict[tuple[str, str], list[str]]:
    known: dict[tuple[str, str], list[str]] = {}
    for rule in defaults.RULES:
        for kind, pairs in (("annotation", rule.annotations), ("label", rule.labels)):
            for key, value in pairs.items():
                known.setdefault((kind, key), []).append(value)
    return known


def _refuse_unknown_values(pod: Pod) -> None:
    for (kind, key), values in known_values().items():
        found = (pod.labels if kind == "label" else pod.annotations).get(key)
        if found is not None and found not in values:
            known = ", ".join(values)
            raise _RefusedError(f"the {kind} {key} is {found[:63]!r}, not one of {known}")


def _traits(pod: Pod, qos: Qos) -> dict[str, str]:
    found: dict[str, str] = {}
    for trait in (*qos.traits, *(defaults.TRAITS if qos.use_defaults else ())):
        value = _trait_value(trait, pod)
        if value and (trait.needs is None or found.get(trait.needs) == "true"):
            found.setdefault(trait.name, value)
    return found


def _trait_value(trait: Trait, pod: Pod) -> str | None:
    value = pod.annotations.get(trait.annotation)
    if value is not None and trait.json_key:
        try:
            document = json.loads(value)
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict) or not all(
            isinstance(each, str) for each in document.values()
        ):
            raise _RefusedError(
                f"the annotation {trait.annotation} is not a JSON object of strings"
            )
        value = document.get(trait.json_key)
    if trait.true_values and value is not None:
        return "true" if value in trait.true_values else "false"
    if trait.name != POOL and value not in (None, "true", "false"):
        name = trait.json_key or trait.annotation
        raise _RefusedError(f'{name} is {str(value)[:63]!r}, not "true" or "false"')
    return value


def _unmarked(pod: Pod, intent: Intent) -> tuple[str, str]:
    sign, note = _sign_of_system(pod), ""
    if sign:
        is_granted = {"*", pod.namespace} & set(system_namespaces(intent.qos))
        if is_granted or not intent.qos.system_needs_grant:
            return SYSTEM, sign
        note = f"; {sign}, but qos.namespaces.system lacks {pod.namespace}"
    if pod.qos == "BestEffort" and intent.reclaim_best_effort:
        return RECLAIMED, f"qos.bestEffort{note}"
    return SHARED, f"unmarked{note}"


def _sign_of_system(pod: Pod) -> str:
    if pod.is_static:
        return "a static pod"
    if pod.is_daemon:
        return "a DaemonSet's pod"
    return "critical priority" if pod.priority >= defaults.CRITICAL_PRIORITY else ""


def system_namespaces(qos: Qos) -> list[str]:
    """Where an unmarked pod is believed. No list leaves out the cluster's own."""
    return list(dict.fromkeys((*defaults.NAMESPACES, *qos.namespaces.get(SYSTEM, ()))))


def _require_permission(pod: Pod, what: str, qos: Qos) -> None:
    allowed = qos.namespaces.get(what, defaults.NAMESPACES)
    if what not in (SHARED, RECLAIMED) and not {"*", pod.namespace} & set(allowed):
        raise _RefusedError(
            f"the namespace {pod.namespace} may not claim {what}; "
            f"qos.namespaces.{what} allows: {', '.join(allowed) or 'none'}"
        )
