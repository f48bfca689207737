"""What a pod is charged, in CEL, and the patch that writes it into the pod's resources."""

from collections.abc import Callable

from tuning.features.pods.classify import cpu_names
from tuning.fleet.policies.cel import Variables, listed, text
from tuning.fleet.policies.classes import quantity
from tuning.model.intent import (
    DEDICATED,
    ISOLATED_RESOURCE,
    POOL_PREFIX,
    POOL_SUFFIX,
    RECLAIMED,
    SHARED,
    SYSTEM,
    Intent,
)

_ISOLATED = text(ISOLATED_RESOURCE)


def is_pool_resource(name: str) -> str:
    return f"({name}.startsWith('{POOL_PREFIX}') && {name}.endsWith('{POOL_SUFFIX}'))"


def pool_resource(pool: str) -> str:
    return f"'{POOL_PREFIX}' + {pool} + '{POOL_SUFFIX}'"


def _thousandths(amount: str) -> str:
    """The API server has rounded it up to a whole number of them."""
    return f"int({amount}.asApproximateFloat() * 1000.0 + 0.5)"


def _asked(holder: str, resource: str) -> str:
    """Millicores of `cpu`, and whole units of anything else."""
    amount = _thousandths(quantity(holder, resource))
    return amount if resource == "'cpu'" else f"({amount} + 999) / 1000"


def _at_peak(resource: str) -> str:
    return f"$stages.map(s, s.map(c, {_asked('c', resource)}).sum()).max()"


def _size(intent: Intent, cpu: str, amount: Callable[[str], str]) -> str:
    """In millicores. A pod that states its size under two names means it once."""
    ways = (
        f"{scale} * [{', '.join(map(text, names))}].map(r,\n    {amount('r')}).sum()"
        for names, scale in cpu_names(intent.qos)
    )
    return f"{listed([cpu, *ways])}.max()"


def _whole_cores(intent: Intent, millis: str) -> str:
    threads = intent.scheduler.threads_per_core
    return f"([{millis}, 1].max() + {threads * 1000 - 1}) / {threads * 1000} * {threads}"


def charge_variables(intent: Intent) -> Variables:
    """`$millis` of `$resource` go on the first container. Each container at `$dedicated`, an index
    into `$all`, needs so many more isolated CPUs as `$lacking` has in the same position."""
    batch = RECLAIMED if RECLAIMED in intent.pools else SHARED
    free = [SYSTEM, *([RECLAIMED] if intent.colocation.is_on else [])]
    own_size = _size(intent, _asked("c", "'cpu'"), lambda name: _asked("c", name))
    overhead = _thousandths("quantity($pod.spec.?overhead.?cpu.orValue('0'))")
    return {
        # What runs together: the lasting containers, or an init container and earlier sidecars.
        "stages": (
            "[$lasting] + $inits.map(i,\n"
            "  [i] + $lasting.filter(c, $names.indexOf(c.name) < $names.indexOf(i.name)))"
        ),
        "podLevel": _asked("$pod.spec", "'cpu'"),
        "cpu": f"($podLevel > 0 ? $podLevel :\n  {_at_peak(text('cpu'))}) +\n{overhead}",
        "size": _size(intent, "$cpu", _at_peak),
        "resource": pool_resource(
            f"($place == '{DEDICATED}' ? '{SHARED}' : $place == '{RECLAIMED}' ? '{batch}' : $place)"
        ),
        "millis": (
            f"$place in {listed(map(text, free))} ? 0 : $place != '{DEDICATED}' ? $size :\n"
            "size($pinned) == 0 ? 0 : $lasting.map(c, c.name in $pinned ? 0 :\n"
            f"  {_asked('c', text('cpu'))}).sum()"
        ),
        "unpaid": f"$millis - $lasting.map(c,\n  {_asked('c', '$resource')}).sum()",
        "dedicated": (
            f"$place != '{DEDICATED}' ? [] : size($pinned) == 0 ? [size($inits)] :\n"
            "$names.filter(n, n in $pinned).map(n, $names.indexOf(n))"
        ),
        "lacking": (
            "$dedicated.map(i, $all[i]).map(c, [0, size($pinned) == 0\n"
            f"? {_whole_cores(intent, '$size')} -\n"
            f"  $lasting.map(c, {_asked('c', _ISOLATED)}).sum()\n"
            f": {_whole_cores(intent, own_size)} -\n  {_asked('c', _ISOLATED)}].max())"
        ),
        "indices": "$names.map(n, $names.indexOf(n))",
        "paths": (
            "$indices.map(i, '/spec/' + (i < size($inits)\n"
            "  ? 'initContainers/' + string(i) : 'containers/' + string(i - size($inits))))"
        ),
    }


def charging_patch() -> str:
    """It may run again after a webhook, or on a copy of a pod, so it starts by taking every pool's
    charge off. A JSON patch, since an apply configuration fails on a repeated env name."""
    parts = []
    for kind in ("requests", "limits"):
        table = f"$paths[i] + '/resources/{kind}"
        parts += [
            f"$indices.filter(i, !has($all[i].resources.{kind}) &&\n"
            "    (i in $dedicated || i == size($inits) && $millis > 0))\n"
            f"  .map(i, JSONPatch{{op: 'add', path: {table}', value: {{}}}})",
            # CEL cannot flatten a list, but it can join and split one.
            f"$indices.map(i, $all[i].resources.?{kind}.orValue({{}})\n"
            f"    .filter(r, {is_pool_resource('r')})\n"
            f"    .map(r, {table}/' + jsonpatch.escapeKey(r)).join(' '))\n"
            "  .join(' ').split(' ').filter(p, p != '').map(p, JSONPatch{op: 'remove', path: p})",
            "[size($inits)].filter(i, $millis > 0).map(i, JSONPatch{op: 'add',\n"
            f"  path: {table}/' + jsonpatch.escapeKey($resource), value: string($millis)}})",
            "$dedicated.map(i, JSONPatch{op: 'add',\n"
            f"  path: {table}/' + jsonpatch.escapeKey({_ISOLATED}),\n"
            "  value: string($lacking[$dedicated.indexOf(i)] +\n"
            f"    {_asked('$all[i]', _ISOLATED)})}})",
        ]
    return " +\n".join(parts)
