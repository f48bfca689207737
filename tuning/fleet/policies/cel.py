"""Writing CEL. In an expression, `$name` is a variable of the policy."""

import re
from collections.abc import Iterable, Mapping

Variables = dict[str, str]


def text(value: str) -> str:
    """A literal. Whatever a profile holds, it ends no string and names no variable."""
    escaped = re.sub(r"[^\w ./:,;*()-]", lambda m: f"\\U{ord(m[0]):08x}", value, flags=re.ASCII)
    return f"'{escaped}'"


def listed(expressions: Iterable[str]) -> str:
    items = list(expressions)
    is_short = sum(map(len, items)) < 80
    return f"[{', '.join(items)}]" if is_short else "[\n  " + ",\n  ".join(items) + "\n]"


def texts(values: Iterable[str]) -> str:
    return f"[{', '.join(map(text, values))}]"


def first_text(expressions: Iterable[str]) -> str:
    """The first that is not empty, if any."""
    return f"({listed(expressions)}.filter(s, s != '') + [''])[0]"


def expanded(expression: str, prefix: str = "") -> str:
    return re.sub(r"\$(?=[a-z])", f"variables.{prefix}", expression)


def declared(
    variables: Mapping[str, str], source: str, users: Iterable[str], prefix: str = ""
) -> list[dict[str, str]]:
    """Those that the expanded `users` need, about the pod that `source` names."""
    known, needed = {"pod": f"dyn({source})", **variables}, " ".join(users)
    found = []
    for name, expression in reversed(known.items()):
        if re.search(rf"variables\.{prefix}{name}\b", needed):
            found.append({"name": prefix + name, "expression": expanded(expression, prefix)})
            needed += f" {found[-1]['expression']}"
    return found[::-1]
