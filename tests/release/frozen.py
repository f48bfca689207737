"""The forms in which the release's output is kept. Nothing here imports nodetune."""

import dataclasses
import enum
import hashlib
import inspect
import json
import re
from pathlib import Path

DATA = Path(__file__).parent / "a4f93bf"
PROGRAM, AGENT_SETTINGS = "/usr/local/sbin/nodetune-node", "/etc/nodetune/agent.json"
_EXAMPLES = (
    *("db-1.example.com", "edge-1", "trading-1.example.com"),
    *("worker-01.example.com", "worker-02.example.com"),
)
# The machines that each profile is planned on.
GOLDENS = {
    "colocation": (*_EXAMPLES, "cgroup-v1"),
    "kubelet-static": _EXAMPLES,
    "low-latency": _EXAMPLES,
    "minimal": (*_EXAMPLES, "tuned"),
    "numa-isolated": _EXAMPLES,
    "everything": (*_EXAMPLES, "cgroup-v1", "tuned"),
    "static-bfq": ("worker-02.example.com", "cgroup-v1", "tuned"),
}


def pack(texts):
    """Many texts as one, each under a line `=== NAME`."""
    return "".join(f"=== {name}\n{text}\n" for name, text in sorted(texts.items()))


def unpack(path):
    parts = re.split(r"^=== (.+)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {name: text[:-1] for name, text in zip(parts[1::2], parts[2::2])}


# Golden plans


def _without_hashes(text):
    return re.sub(r"sha256:[0-9a-f]{64}", "sha256:PROGRAM", text)


def planned_and_rendered(nodetune, profile, machine):
    """In a folder that holds profiles/ and inventory/."""
    target = f"-p profiles/{profile}.yaml --machine inventory/snapshots/{machine}.json"
    planned, folder = nodetune(f"plan {target}"), Path(f"{profile}@{machine}")
    rendered = nodetune(f"render {target} -o {folder}")
    files = {}
    for path in sorted(folder.rglob("*")):
        name = f"/{path.relative_to(folder)}"
        if path.is_symlink():
            files[name] = f"-> {path.readlink()}"
        elif path.is_file():
            files[name] = "PROGRAM" if name == PROGRAM else path.read_text()
    plan = json.loads(_without_hashes(planned.out))
    return {"exits": [planned.code, rendered.code], "plan": plan, "files": files}


def _mapped(value, convert):
    if isinstance(value, dict):
        return {key: _mapped(each, convert) for key, each in value.items()}
    if isinstance(value, list):
        return [_mapped(each, convert) for each in value]
    return convert(value) if isinstance(value, str) else value


def folded(golden, texts):
    """A line for each change. Long strings recur, so they go to `texts`, and `@KEY` stands in."""

    def refer(text):
        if "\n" not in text:
            return text
        key = f"@{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        assert texts.setdefault(key, text) == text
        return key

    golden = _mapped(golden, refer)
    (host,) = golden["plan"]["hosts"]
    assert all(tuple(each) == _CHANGE for each in host["changes"])
    rows = [list(each.values()) for each in host.pop("changes")]
    return "".join(f"{json.dumps(each, ensure_ascii=False)}\n" for each in (golden, *rows))


def unfolded(text, texts):
    golden, *rows = map(json.loads, text.splitlines())
    golden["plan"]["hosts"][0]["changes"] = [dict(zip(_CHANGE, row)) for row in rows]
    return _mapped(golden, lambda each: texts.get(each, each))


_CHANGE = ("target", "before", "after", "impact", "reason")


# Public names


def parameters(function):
    """As in a signature, but with `=` alone for a default."""
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(word[0] == "*" for word in words):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        words.append(f"{stars}{each.name}{'' if each.default is each.empty else '='}")
    return words


def shape(value):
    """What callers rely on: the members of an enum, or the parameters of what can be called."""
    if isinstance(value, enum.EnumMeta):
        return "enum", [f"{each.name}={each.value}" for each in value]
    if not inspect.isclass(value):
        return ("call", parameters(value)) if callable(value) else ("value", [])
    if hasattr(value, "model_fields"):
        fields = value.model_fields.items()
        return "call", ["*", *(name + ("" if each.is_required() else "=") for name, each in fields)]
    is_ours = dataclasses.is_dataclass(value) or hasattr(value, "_fields")
    if is_ours or inspect.isfunction(value.__init__):
        return "call", parameters(value)
    return "class", []
