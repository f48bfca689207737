"""Colocation has no setting: the agent does it all. A plan only checks that it can."""

from tuning.features.colocation.values import VALUES
from tuning.features.contract import Draft
from tuning.model.errors import refusal
from tuning.model.intent import RECLAIMED, Intent


def plan(draft: Draft) -> None:
    require_a_reclaimed_class(draft.intent)
    for file, _, key in VALUES:
        for name in [each for each in draft.options if each.rpartition(".")[0] == key]:
            del draft.options[name]
            if draft.snapshot.system.cgroup_version == 1 and not file.v1:
                raise refusal(name, f"cgroup v1 has no {file.v2}", "Leave it out for this host.")


def require_a_reclaimed_class(intent: Intent) -> None:
    qos = intent.qos
    has_rule = any(RECLAIMED in (each.pod_class, each.pool) for each in qos.rules)
    if intent.colocation.is_on and not (qos.use_defaults or has_rule or intent.reclaim_best_effort):
        cause = "no pod can be reclaimed, so batch pods would count as production"
        fix = "Add a rule for the class `reclaimed`, or turn `qos.builtInRules` on."
        raise refusal("colocation", cause, fix)
