"""The release's public names still import from their old paths, and take the same arguments."""

import functools
import importlib

import pytest

from tests.release import frozen

MODULES = frozen.unpack(frozen.DATA / "names.txt")


def takes_every_call(old, new):
    """Both are as `frozen.parameters` gives them."""

    def split(words):
        end = next((i for i, word in enumerate(words) if word[0] == "*"), len(words))
        return [word.rstrip("=") for word in words[:end]], {word.rstrip("=") for word in words}

    def required(words):
        return {word for word in words if word[0] != "*" and word[-1] != "="}

    (old_order, old_names), (new_order, new_names) = split(old), split(new)
    return (
        new_order[: len(old_order)] == old_order
        and old_names - {"*"} <= new_names
        and required(new) <= required(old)
    )


@pytest.mark.parametrize(
    ("new", "is_fine"),
    [
        ("a b= * c=", True),
        ("a= b= d= c=", True),
        ("a b * c=", False),
        ("b= a * c=", False),
        ("a * b= c=", False),
        ("a b=", False),
        ("a b= * c= d", False),
    ],
)
def test_only_optional_parameters_may_be_added(new, is_fine):
    assert takes_every_call(["a", "b=", "*", "c="], new.split()) == is_fine


@pytest.mark.parametrize("path", MODULES)
def test_a_module_keeps_its_names(path):
    module, broken = importlib.import_module(path), {}
    for line in MODULES[path].splitlines():
        name, kind, *old = line.split()
        try:
            value = functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            broken[name] = "is gone"
            continue
        if kind in ("call", "enum"):
            new = frozen.shape(value)[1]
            if not (set(old) <= set(new) if kind == "enum" else takes_every_call(old, new)):
                broken[name] = f"had {old}, and has {new}"
    assert broken == {}
