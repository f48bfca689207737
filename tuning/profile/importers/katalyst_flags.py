"""katalyst-agent's flags, from its DaemonSet or from the values of its Helm chart."""

import re
import shlex

from tuning.profile.importers.draft import Draft
from tuning.profile.importers.fields import Field

_AGENT = "katalyst-agent"
_SHELLS = ("sh", "bash")


class Flags(dict[str, Field]):
    """By name, without the dashes. One that is not given is an empty field."""

    def __missing__(self, name: str) -> Field:
        return Field.lone(f"--{name}")


def is_agent(kind: str, root: Field) -> bool:
    if kind == "DaemonSet":
        return _container(root) is not None
    return not kind and bool(root.entries().keys() & {"customArgs", _AGENT})


def read_flags(draft: Draft, root: Field) -> Flags:
    flags = Flags()
    container = _container(root)
    pairs = _from_pod(draft, root, container) if container else _from_values(draft, root)
    for name, value, source in pairs:
        if name.endswith("-selector") and name in flags:  # lists add up
            value = f"{flags[name].data},{value}"
        elif flags[name].data != value:
            draft.lose(flags[name], "The flag is given again, and the last counts.")
        flags[name] = Field.lone(f"--{name}", value, source)
    for name in [name for name, each in flags.items() if "$(" in each.data]:
        draft.lose(flags.pop(name), "Its value comes from the pod's environment.")
    return flags


def _container(root: Field) -> Field | None:
    """Katalyst's components share one image, so that does not tell."""
    for each in root["spec"]["template"]["spec"]["containers"].items():
        signs = [each["name"], *each["command"].items(), *each["args"].items()[:2]]
        if any(re.search(rf"(^|[/\s]){_AGENT}($|\s)", sign.text()) for sign in signs):
            return each
    return None


def _from_values(draft: Draft, root: Field) -> list[tuple[str, str, str]]:
    values = root[_AGENT] if _AGENT in root.entries() else root
    given = values["customArgs"].entries()
    reason = "It is about Katalyst's own pods. An inventory says which hosts get a profile."
    pairs = [(name, each.text(), each.source) for name, each in given.items()]
    draft.lose_unread(root, reason)
    draft.notes.append(
        "Helm lays these values over the chart's own, which turn reclaiming on. For all flags, "
        "import the DaemonSet, or what `helm get values --all` prints."
    )
    return pairs


def _from_pod(draft: Draft, root: Field, container: Field) -> list[tuple[str, str, str]]:
    for name in ("nodeSelector", "affinity"):
        reason = "Give it as the `selector` of a group in the inventory."
        draft.lose(root["spec"]["template"]["spec"][name], reason)
    root["spec"].skip()
    pairs: list[tuple[str, str, str]] = []
    is_open = False  # the last flag had no `=`, so the next word may be its value
    for word, source in _words(container):
        name, equals, value = word.lstrip("-").partition("=")
        if word.startswith("-"):
            pairs.append((name, value if equals else "true", source))
        elif is_open:
            pairs[-1] = (pairs[-1][0], word, source)
        elif word != "exec" and not word.endswith(_AGENT):
            draft.lose(Field.lone("an argument", word, source), "It is no flag of the agent's.")
        is_open = word.startswith("-") and not equals
    return pairs


def _words(container: Field) -> list[tuple[str, str]]:
    given = [*container["command"].items(), *container["args"].items()]
    if len(given) < 3 or given[0].text().rpartition("/")[2] not in _SHELLS:
        return [(each.text(), each.source) for each in given]
    script = given[2]
    try:
        words = shlex.split(script.text().replace("\\\n", " "), comments=True)
    except ValueError:
        raise script.error("a quote in this command is not closed", "Close it.") from None
    return [(each, script.source) for each in words]
