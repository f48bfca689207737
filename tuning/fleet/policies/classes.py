"""The agent's classifier, in CEL. `tests/lab/test_admission.py` holds the two to the same answers.

`$place` is a pod's class, or else its named pool. `$fault` is why its marking is refused.
"""

from collections.abc import Iterator

from tuning.features.pods import qos_defaults as defaults
from tuning.features.pods.classify import known_values, system_namespaces
from tuning.fleet.policies.cel import Variables, first_text, listed, text, texts
from tuning.model.intent import (
    DEDICATED,
    ISOLATED_RESOURCE,
    POOL,
    RECLAIMED,
    SHARED,
    SYSTEM,
    Intent,
    Rule,
    Trait,
)
from tuning.model.kube.pod import LONGEST_VALUE, MAIN_CONTAINER, PINNED_CONTAINERS
from tuning.model.topology import HUGE_PAGES

MIRROR = "kubernetes.io/config.mirror"
_UNREAD = "kubectl.kubernetes.io/"  # the agent keeps no such key

# CEL reads no JSON. An object of strings is regular, if we refuse escapes in its keys.
_GAP = r"[ \t\n\r]*"
_PLAIN = r'[^"\\\x00-\x1f]'
_PAIR = rf'"{_PLAIN}*"{_GAP}:{_GAP}"({_PLAIN}|\\["\\/bfnrt]|\\u[0-9a-fA-F]{{4}})*"'
_OBJECT = rf"^{_GAP}\{{{_GAP}({_PAIR}{_GAP}(,{_GAP}{_PAIR}{_GAP})*)?\}}{_GAP}$"


def quantity(holder: str, resource: str, kind: str = "requests") -> str:
    """`resource` is an expression."""
    return f"quantity({holder}.?resources.?{kind}[?{resource}].orValue('0'))"


def _has(holder: str, resource: str, kind: str = "requests") -> str:
    return f"{quantity(holder, resource, kind)}.isGreaterThan(quantity('0'))"


def _is_in(namespaces: tuple[str, ...] | list[str]) -> str:
    return "true" if "*" in namespaces else f"request.namespace in {texts(namespaces)}"


def _shown(value: str) -> str:
    """A message must be one line, and short."""
    return f"""'"' + {value}.find('^[ -~]{{0,63}}') + '"'"""


def class_variables(intent: Intent) -> Variables:
    qos = intent.qos
    rules = (*qos.rules, *(defaults.RULES if qos.use_defaults else ()))
    traits = [
        each
        for each in (*qos.traits, *(defaults.TRAITS if qos.use_defaults else ()))
        if not (each.true_values or each.annotation.startswith(_UNREAD))
    ]
    names = {ISOLATED_RESOURCE, *(name for rule in rules for name in rule.resources)}
    extended = sorted(name for name in names if "/" in name or name.startswith(HUGE_PAGES))
    pools = (f"$trait{index}.orValue('')" for index, e in enumerate(traits) if e.name == POOL)
    aliases = defaults.POOL_ALIASES if qos.use_defaults else {}
    renames = (
        f"$named == {text(a)} ? {text(b)} : " for a, b in aliases.items() if a not in intent.pools
    )
    grants = (
        f"{_is_in(qos.namespaces.get(what, defaults.NAMESPACES))} ? {text(what)} : ''"
        for what in (DEDICATED, SYSTEM, *sorted(intent.pools.keys() - {SHARED, RECLAIMED}))
    )
    is_believed = "$signsSystem && $trusted" if qos.system_needs_grant else "$signsSystem"
    batch = f"$bestEffort ? '{RECLAIMED}' : " if intent.reclaim_best_effort else ""
    return {
        **_POD,
        "asks": f"{texts(extended)}.filter(r,\n  $all.exists(c, {_has('c', 'r')}))",
        **{f"trait{index}": _trait(each) for index, each in enumerate(traits)},
        "rule": f"{listed([*map(_matches, rules), 'true'])}.indexOf(true)",
        "ruleClass": f"{texts([*(each.pod_class for each in rules), ''])}[$rule]",
        "rulePool": _of_own_rule(intent, [text(each.pool or "") for each in qos.rules], "''"),
        "ruleGrants": _of_own_rule(
            intent, [str(bool(each.namespaces)).lower() for each in qos.rules], "false"
        ),
        "named": first_text(["$rulePool", *pools]),
        "pool": f"$ruleClass in ['', '{SHARED}'] ? ({''.join(renames)}$named) : ''",
        "claim": "$pool != '' ? $pool : $ruleClass",
        "granted": listed([text(SHARED), text(RECLAIMED), *grants]),
        "trusted": _is_in(system_namespaces(qos)),
        "pinned": _PINNED if qos.use_defaults else "$names.filter(n, false)",
        "fault": first_text(f"{when}\n    ? {why} : ''" for when, why in _faults(intent, traits)),
        "place": (
            f"$fault != '' ? '{SHARED}' : $claim != '' ? $claim :\n"
            f"{is_believed} ? '{SYSTEM}' : {batch}'{SHARED}'"
        ),
    }


_POD = {
    "annotations": "$pod.metadata.?annotations.orValue({})",
    "labels": "$pod.metadata.?labels.orValue({})",
    "owners": "$pod.metadata.?ownerReferences.orValue([]).map(o, string(o.?kind.orValue('')))",
    "inits": "$pod.spec.?initContainers.orValue([])",
    "all": "$inits + $pod.spec.containers",
    "names": "$all.map(c, string(c.name))",
    "lasting": "$inits.filter(c, c.?restartPolicy.orValue('') == 'Always') + $pod.spec.containers",
    "mirror": f"$annotations[?'{MIRROR}']",
    "static": "'Node' in $owners && $mirror.orValue('').matches('^[0-9a-f]{32}$')",
    "daemon": "'DaemonSet' in $owners",
    "signsSystem": (
        f"$static || $daemon || $pod.spec.?priority.orValue(0) >= {defaults.CRITICAL_PRIORITY}"
    ),
    "bestEffort": (
        "!($all + [$pod.spec]).exists(c, ['cpu', 'memory'].exists(r,\n"
        f"  {_has('c', 'r')} ||\n  {_has('c', 'r', 'limits')}))"
    ),
}
_LISTED, _MAIN = (f"$annotations[{text(key)}]" for key in (PINNED_CONTAINERS, MAIN_CONTAINER))
_PINNED = (
    f"{text(PINNED_CONTAINERS)} in $annotations\n"
    f"? {_LISTED}.split(',').map(n, n.trim()).filter(n, n != '')\n"
    f": $lasting.map(c, string(c.name)).filter(n, size($lasting) > 1 &&\n"
    f"  {text(MAIN_CONTAINER)} in $annotations && n == {_MAIN})"
)


def _of_own_rule(intent: Intent, values: list[str], otherwise: str) -> str:
    count = len(intent.qos.rules)
    return f"$rule < {count} ? {listed(values)}[$rule] : {otherwise}" if count else otherwise


def _matches(rule: Rule) -> str:
    conditions = [
        "false"
        if key.startswith(_UNREAD)
        else f"${kind}[?{text(key)}] == optional.of({text(value)})"
        for kind, pairs in (("annotations", rule.annotations), ("labels", rule.labels))
        for key, value in pairs.items()
    ]
    if rule.namespaces:
        conditions.append(_is_in(rule.namespaces))
    if rule.priority_classes:
        found = "$pod.spec.?priorityClassName.orValue('')"
        conditions.append(f"{found} in {texts(rule.priority_classes)}")
    if rule.resources:
        conditions.append(f"$asks.exists(r, r in {texts(rule.resources)})")
    return " && ".join(conditions)


def _trait(trait: Trait) -> str:
    """An optional. Of a repeated key, the last counts."""
    value = f"$annotations[?{text(trait.annotation)}]"
    if not trait.json_key:
        return value
    return (
        f"[{value}.orValue('')\n  .findAll(r'{_PAIR}')\n"
        f"""  .map(p, p.split('"')).filter(p, p[1] == {text(trait.json_key)}).map(p, p[3])\n"""
        "].map(found, found[?size(found) - 1])[0]"
    )


def _faults(intent: Intent, traits: list[Trait]) -> Iterator[tuple[str, str]]:
    """Conditions and messages, in the agent's order."""
    qos = intent.qos
    for (kind, key), values in known_values().items() if qos.use_defaults else ():
        found = f"${kind}s[{text(key)}]"
        yield (
            f"$rule >= {len(qos.rules)} && {text(key)} in ${kind}s &&\n"
            f"    !({found} in {texts(values)})",
            f"{text(f'the {kind} {key} is ')} + {_shown(found)} + "
            + text(f", not one of {', '.join(values)}"),
        )
    for key in dict.fromkeys(each.annotation for each in traits if each.json_key):
        found = f"$annotations[{text(key)}]"
        yield (
            f"{text(key)} in $annotations && (size({found}) > {LONGEST_VALUE} ||\n"
            f"    !{found}.matches(r'{_OBJECT}'))",
            text(f"the annotation {key} is not a JSON object of strings"),
        )
    for index, trait in enumerate(traits):
        if trait.name != POOL:
            yield (
                f"!($trait{index}.orValue('true') in ['true', 'false'])",
                text(f"{trait.json_key or trait.annotation} is neither true nor false"),
            )
    pools = sorted({SHARED, *intent.pools})
    yield (
        f"!($pool in {texts(['', *sorted({RECLAIMED, *pools})])})",
        f"'it names the pool ' + {_shown('$pool')} + "
        + text(f", and the profile has: {', '.join(pools)}"),
    )
    yield (
        "$claim != '' && !($claim in $granted) && !($ruleGrants && $pool in ['', $rulePool])",
        "'the namespace ' + request.namespace + ' may not claim ' + $claim +\n"
        "      '; qos.namespaces.' + $claim + ' does not list it'",
    )
    if qos.use_defaults:
        yield (
            f"$claim == '{DEDICATED}' && {text(PINNED_CONTAINERS)} in $annotations &&\n"
            f"    (size({_LISTED}) > {LONGEST_VALUE} || size($pinned) == 0 ||\n"
            "    $pinned.exists(n, !$lasting.exists(c, c.name == n)))",
            text(f"the annotation {PINNED_CONTAINERS} must name some of: ")
            + " + $lasting.map(c, string(c.name)).join(', ')",
        )
