"""The admission policies, each with its binding."""

from collections.abc import Iterator
from typing import Any

from tuning.fleet.policies import charges
from tuning.fleet.policies.cel import declared, expanded, text, texts
from tuning.fleet.policies.classes import MIRROR, class_variables
from tuning.model.intent import BATCH_NAMES, DEDICATED, ISOLATED_RESOURCE, POOLS_LABEL, Intent

Manifest = dict[str, Any]

GROUP = "admissionregistration.k8s.io"
MUTATING_VERSIONS = ("v1", "v1beta1")  # the alpha compiles no variable in a patch
LABELS = {"app.kubernetes.io/part-of": "nodetune"}
_CONTROLLERS = (
    "system:serviceaccount:kube-system:daemon-set-controller",
    "system:kube-controller-manager",
)
_COLLECTOR = "system:serviceaccount:kube-system:generic-garbage-collector"
_OLD = "old_"


def policies(intent: Intent, mutating_version: str | None) -> list[Manifest]:
    """Without a version, nothing is charged."""
    if not (mutating_version and intent.scheduler.pools):
        return _guard(intent, is_charging=False)
    return [
        *_charge(intent, mutating_version),
        *_keep(intent, mutating_version),
        *_guard(intent, is_charging=True),
    ]


def _bound(kind: str, version: str, name: str, spec: Manifest, **binding: Any) -> list[Manifest]:
    head = {"apiVersion": f"{GROUP}/{version}"}
    return [
        {**head, "kind": each, "metadata": {"name": name, "labels": dict(LABELS)}, "spec": body}
        for each, body in ((kind, spec), (f"{kind}Binding", {"policyName": name, **binding}))
    ]


def _watching(operations: list[str], *resources: str) -> Manifest:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": operations}
    return {"resourceRules": [{**rule, "resources": list(resources)}]}


def _mutating(version: str, name: str, patch: str, spec: Manifest) -> list[Manifest]:
    mutation = {"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}
    return _bound("MutatingAdmissionPolicy", version, name, {**spec, "mutations": [mutation]})


def _charge(intent: Intent, version: str) -> list[Manifest]:
    variables = class_variables(intent) | charges.charge_variables(intent)
    patch = expanded(charges.charging_patch())
    spec = {
        "failurePolicy": "Fail",
        "reinvocationPolicy": "IfNeeded",
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {POOLS_LABEL: "true"}},
            **_watching(["CREATE"], "pods"),
        },
        # The API server has a better message for a pod with none.
        "matchConditions": [
            {
                "name": "has-containers",
                "expression": "size(object.spec.?containers.orValue([])) > 0",
            }
        ],
        "variables": declared(variables, "object", [patch]),
    }
    return _mutating(version, "nodetune-charge-pools", patch, spec)


def _keep(intent: Intent, version: str) -> list[Manifest]:
    """Takes kubelet's zeroes out of its write. The agent deletes a pool, and never writes a zero
    for one, which tells the two apart although they have the same credentials."""
    batch = intent.colocation.batch
    others = [ISOLATED_RESOURCE, *(BATCH_NAMES[batch.names] if batch else ())]

    def zeroed(table: str) -> str:
        new, old = (f"{each}.status.?{table}.orValue({{}})" for each in ("object", "oldObject"))
        return f"{new}.filter(r, {new}[r] == '0' &&\n  {old}[?r].orValue('0') != '0')"

    patch = " +\n".join(
        f"{zeroed(table)}\n.filter(r, {charges.is_pool_resource('r')} || r in {texts(others)})\n"
        f".map(r, JSONPatch{{op: 'replace', value: oldObject.status.{table}[r],\n"
        f"  path: '/status/{table}/' + jsonpatch.escapeKey(r)}})"
        for table in ("capacity", "allocatable")
    )
    condition = (
        f"'system:nodes' in request.userInfo.groups &&\n{zeroed('capacity')}\n"
        f".exists(r, {charges.is_pool_resource('r')})"
    )
    spec = {
        "failurePolicy": "Ignore",  # nothing of ours may keep a node from reporting
        "reinvocationPolicy": "Never",
        "matchConstraints": _watching(["UPDATE"], "nodes/status"),
        "matchConditions": [{"name": "kubelet-zeroes-a-pool", "expression": condition}],
    }
    return _mutating(version, "nodetune-keep-resources", patch, spec)


def _guard(intent: Intent, is_charging: bool) -> list[Manifest]:
    variables = class_variables(intent) | charges.charge_variables(intent)
    validations = [
        {
            "expression": expanded(rule.replace("$old.", f"variables.{_OLD}")),
            "reason": "Forbidden",
            "messageExpression": expanded(message),
        }
        for rule, message in _rules(is_charging)
    ]
    users = [each for validation in validations for each in validation.values()]
    changes = (
        f"object.metadata.?{key} != oldObject.metadata.?{key}"
        for key in ("annotations", "labels", "ownerReferences")
    )
    conditions = {
        # Kubelet runs a static pod whatever we say, and only its mirror tells the agent of it.
        "not-kubelets-mirror": "oldObject != null || !('system:nodes' in request.userInfo.groups)",
        "more-than-a-status": " ||\n".join(
            ["request.?subResource.orValue('') != 'status'", *changes]
        ),
    }
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": _watching(["CREATE", "UPDATE"], "pods", "pods/status", "pods/resize"),
        "matchConditions": [{"name": name, "expression": e} for name, e in conditions.items()],
        "variables": [
            *declared(variables, "object", users),
            *declared(variables, "oldObject", users, _OLD),
        ],
        "validations": validations,
    }
    kind = "ValidatingAdmissionPolicy"
    return _bound(kind, "v1", "nodetune-guard-classes", spec, validationActions=["Deny"])


def _rules(is_charging: bool) -> Iterator[tuple[str, str]]:
    """What must hold, and the message. `$old.name` is of the pod before an update, which may keep
    whatever it had: a pod older than the policy can still be labelled, and deleted."""
    is_controller = f"request.userInfo.username in {texts(_CONTROLLERS)}"
    yield "$fault == '' || oldObject != null && $fault == $old.fault", "$fault"
    yield (
        "oldObject == null ? !$mirror.hasValue() :\n"
        "$mirror == $old.mirror && (!$static || $old.static)",
        text(f"only kubelet may mark a pod with {MIRROR}"),
    )
    yield (
        f"!$daemon || $trusted || oldObject != null && $old.daemon ||\n{is_controller}",
        text("only the DaemonSet controller may name a DaemonSet as owner, outside the ")
        + " +\n'namespaces of qos.namespaces.system'",
    )
    yield (
        f"!$signsSystem || $claim != '' || $trusted || {is_controller} ||\n"
        "oldObject != null && $old.signsSystem && $old.claim == ''",
        "($daemon || $static ? 'without a class' : 'by its critical priority') +\n"
        "' this passes for a system pod, and qos.namespaces.system does not list ' +\n"
        "request.namespace + '; mark it nodetune.io/class: shared, or grant the namespace'",
    )
    yield (
        f"oldObject != null || !({text(ISOLATED_RESOURCE)} in $asks) ||\n"
        f"'{DEDICATED}' in $granted + [$place]",
        f"'the namespace ' + request.namespace + ' may not ask for {ISOLATED_RESOURCE}; ' +\n"
        f"'qos.namespaces.{DEDICATED} does not list it'",
    )
    yield (
        "oldObject != null || $all.all(c, c.?resources.?requests.orValue({}).all(r,\n"
        f"  !{charges.is_pool_resource('r')} ||\n"
        f"  ($granted + [$place]).exists(p, r == {charges.pool_resource('p')})))",
        "'it asks for the resource of a pool that qos.namespaces does not grant to ' +\n"
        "request.namespace",
    )
    if is_charging:
        # A pod that its DaemonSet lets go of is no system pod any more. Refusing that would stall
        # the DaemonSet, or its deletion with --cascade=orphan.
        releasers = texts([*_CONTROLLERS, _COLLECTOR])
        yield (
            f"namespaceObject.metadata.?labels[?'{POOLS_LABEL}'].orValue('') != 'true' ||\n"
            f"oldObject != null && request.userInfo.username in {releasers} ||\n"
            "($unpaid <= 0 ||\n"
            "  oldObject != null && $resource == $old.resource && $unpaid <= $old.unpaid) &&\n"
            "$lacking.sum() <= (oldObject == null ? 0 : $old.lacking.sum())",
            "'it needs ' + ($unpaid > 0 ? string($unpaid) + ' more of ' + $resource\n"
            f"  : string($lacking.sum()) + ' more of {ISOLATED_RESOURCE}') +\n"
            "' than it is charged; ' + (oldObject == null\n"
            "  ? 'check that the policy nodetune-charge-pools is installed'\n"
            "  : 'a charge cannot change, so replace the pod')",
        )
