"""The release's public names still import from their old paths, and take the same arguments."""

import functools
import importlib
import inspect

import pytest

from tests.release import frozen

MODULES = frozen.unpack(frozen.DATA / "names.txt")
RENAMED = {
    "request": ["claim"],
    "requests": ["claims"],
    "status": ["standing"],
    "state": ["books"],
    "room": ["board"],
    "originals": ["firsts"],
    "unexplained": ["haunted"],
}


def as_released(word, old):
    """A renamed parameter counts under its old name. `keywords_of` checks that it is taken."""
    name = word.rstrip("=")
    earlier = (each for each in RENAMED.get(name, ()) if each in {w.rstrip("=") for w in old})
    return next(earlier, name) + word[len(name) :]


def keywords_of(function):
    """Its own, and the old ones that the forwarding has added."""
    added = inspect.getclosurevars(function).nonlocals.get("words", ())
    return {*inspect.signature(function).parameters, *added}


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
        for word in {each.rstrip("=") for each in old} & set().union(*RENAMED.values()):
            call = value.__init__ if isinstance(value, type) else value
            if word not in keywords_of(call):
                broken[name] = f"takes no {word}"
        if kind in ("call", "enum"):
            new = [as_released(word, old) for word in frozen.shape(value)[1]]
            if not (set(old) <= set(new) if kind == "enum" else takes_every_call(old, new)):
                broken[name] = f"had {old}, and has {new}"
    assert broken == {}
