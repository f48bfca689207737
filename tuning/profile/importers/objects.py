"""Which of a file's objects to import, and by which importer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tuning.profile.importers import katalyst, koordinator
from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field
from tuning.profile.importers.katalyst_flags import is_agent
from tuning.profile.importers.performance_profile import import_performance_profile
from tuning.profile.importers.tuned import resource
from tuning.profile.yaml_reader import error_at

_KINDS = (
    "Give a PerformanceProfile, a Tuned, a TuneD profile or its variables, a NodeSLO,\n"
    "Koordinator's slo-controller-config or its colocation configuration, katalyst-agent's\n"
    "DaemonSet or Helm values, an AdminQoSConfiguration, or a file from `nodetune snapshot`."
)
_MOST_NAMES = 10


class _Candidate(NamedTuple):
    root: Field
    name: str
    title: str
    importer: Callable[[Draft, Field], None] | None


def import_object(
    objects: Sequence[tuple[str, Field]], file: str, name: str | None, processor: str | None = None
) -> Draft:
    """Each object comes with its kind. `name` chooses among several."""
    agents = [root for kind, root in objects if is_agent(kind, root)]
    # An AdminQoSConfiguration overrides the agent's flags, so the two are one configuration.
    is_joined = len(agents) == 1 and any(kind == katalyst.ADMIN_QOS for kind, _ in objects)
    agent = agents[0] if is_joined and name != agents[0]["metadata"]["name"].text() else None
    candidates = [
        _candidate(kind, root, processor, agent) for kind, root in objects if root is not agent
    ]
    # A Tuned often comes with the PerformanceProfile that it patches, which is then what is meant.
    if not any(each.importer and name in (None, each.name) for each in candidates):
        tuneds = [root for kind, root in objects if kind == resource.KIND]
        candidates = [
            each
            for one in candidates
            for each in (_of_tuned(one, tuneds, name) if one.root in tuneds else [one])
        ]
    chosen = _chosen(candidates, file, name)
    assert chosen.importer
    draft = Draft(chosen.title)
    chosen.importer(draft, chosen.root)
    for bookkeeping in ("apiVersion", "kind", "metadata", "status"):
        chosen.root[bookkeeping].skip()
    draft.lose_unread(chosen.root)
    for other in candidates if name is None else ():
        if other is not chosen:
            unused = Field.lone("another object", other.title, other.root.source)
            is_tuned = other.title.startswith(f"the {resource.KIND} ")
            reason = "The importer does not read this kind."
            draft.lose(unused, "Import it by itself, with --name." if is_tuned else reason)
    return draft


def _candidate(kind: str, root: Field, processor: str | None, agent: Field | None) -> _Candidate:
    name = root["metadata"]["name"].text()
    title = f"the {kind or 'document'} {name}".strip()
    if kind == "PerformanceProfile":
        return _Candidate(
            root, name, title, partial(import_performance_profile, processor=processor)
        )
    if kind == katalyst.ADMIN_QOS:
        title += " and katalyst-agent's flags" if agent else ""
        return _Candidate(root, name, title, partial(katalyst.import_admin_qos, agent=agent))
    if is_agent(kind, root):
        title = title if kind else "katalyst-agent's Helm values"
        return _Candidate(root, name, title, katalyst.import_agent)
    if kind == "NodeSLO":
        return _Candidate(root, name, title, koordinator.import_node_slo)
    if kind == "ConfigMap" and root["data"].entries().keys() & koordinator.CONFIG_KEYS:
        return _Candidate(root, name, title, koordinator.import_config_map)
    keys = root.entries().keys()
    if not kind and (keys & koordinator.COLOCATION_KEYS or keys == {"enable"}):
        title = "Koordinator's colocation configuration"
        return _Candidate(root, name, title, koordinator.import_colocation)
    return _Candidate(root, name, title, None)


def _of_tuned(whole: _Candidate, tuneds: Sequence[Field], name: str | None) -> list[_Candidate]:
    """One for each profile. An only one also goes by the object's name."""
    profiles = resource.offered(whole.root)
    return [
        _Candidate(
            whole.root,
            whole.name if len(profiles) == 1 and name != each else each,
            f"the profile {each} of {whole.title}",
            partial(resource.import_resource, name=each, resources=tuneds),
        )
        for each in profiles
    ] or [whole]


def _chosen(candidates: Sequence[_Candidate], file: str, name: str | None) -> _Candidate:
    usable = [each for each in candidates if each.importer]
    if not candidates:
        raise error_at(f"{file}:1", "the file is empty", _KINDS)
    if not usable:
        first = candidates[0]
        raise first.root.error(f"{first.title} is nothing that can be imported", _KINDS)
    names = list(dict.fromkeys(each.name for each in usable if each.name))
    listed = ", ".join([*names[:_MOST_NAMES], *(["..."] if names[_MOST_NAMES:] else [])])
    named = [each for each in usable if name in (None, each.name)]
    if not named:
        fix = f"The names are: {listed}." if names else "Leave --name out."
        raise error_at(file, f"nothing to import is named {name}", fix, "--name")
    if len(named) > 1:
        can_choose = name is None and len(names) > 1
        fix = f"Choose with --name: {listed}." if can_choose else "Keep one in the file."
        cause = f"{named[1].title} is a second thing to import, and a profile is made from one"
        raise named[1].root.error(cause, fix)
    return named[0]
