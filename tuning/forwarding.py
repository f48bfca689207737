"""Old module paths and names lead to today's code, so that released programs keep working."""

from __future__ import annotations

import functools
import importlib
import operator
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any

from tuning.old_names import MEMBERS, MODULES, NAMES


def _rows(table: str) -> Iterator[tuple[str, str, dict[str, str]]]:
    for first, second, words in re.findall(r"^(\S+) (\S+): (.*(?:\n .*)*)", table, re.MULTILINE):
        pairs = (word.split("=") for word in words.split())
        yield f"tuning.{first}", second, {each[0]: each[-1] for each in pairs}


_MODULES = {
    f"{old_home}.{old}": f"tuning.{new_home}.{new}"
    for old_home, new_home, words in _rows(MODULES)
    for old, new in words.items()
}
_NAMES = {
    (old_home, old): (f"tuning.{new_home}", new)
    for old_home, new_home, words in _rows(NAMES)
    for old, new in words.items()
}
_MEMBERS = list(_rows(MEMBERS))
_EDITED = {each[0] for each in (*_NAMES, *_MEMBERS)}
_PACKAGES = {each.rpartition(".")[0] for each in _MODULES}


def _home(module: str, name: str) -> tuple[str, str]:
    # Some old modules are packages now, and `from PACKAGE import MODULE` asks here first.
    is_own = name.startswith("__") or PathFinder.find_spec(
        name, getattr(sys.modules[module], "__path__", [])
    )
    if (module, name) not in _NAMES and (module not in _MODULES or is_own):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return _NAMES.get((module, name)) or (_MODULES[module], name)


def _find(module: str, name: str) -> Any:
    if name == "__all__":
        return [each for each in _names(module) if each[0] != "_"]
    home, new_name = _home(module, name)
    return getattr(importlib.import_module(home), new_name)


def _names(module: str) -> list[str]:
    home = importlib.import_module(_MODULES.get(module, module))
    moved = (name for old, name in _NAMES if old == module)
    return sorted({*vars(sys.modules[module]), *vars(home), *moved})


def _forward(module: ModuleType) -> None:
    vars(module)["__getattr__"] = functools.partial(_find, module.__name__)
    vars(module)["__dir__"] = functools.partial(_names, module.__name__)


class _MovedModule(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or self.__name__ not in _MODULES:
            super().__setattr__(name, value)
        else:  # a patch must reach the code that reads it
            home, new_name = _home(self.__name__, name)
            setattr(importlib.import_module(home), new_name, value)

    def __delattr__(self, name: str) -> None:
        home, new_name = _home(self.__name__, name)
        delattr(importlib.import_module(home), new_name)


def _with_old_keywords(function: Callable[..., Any], words: dict[str, str]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        # `dataclasses.replace` passes the new name too, with the value that is being replaced.
        keywords.update({words[each]: keywords.pop(each) for each in words.keys() & keywords})
        return function(*arguments, **keywords)

    return call


def _alias(path: str) -> property:
    *above, last = path.split(".")
    return property(
        operator.attrgetter(path),
        lambda self, value: setattr(functools.reduce(getattr, above, self), last, value),
    )


def _add_old_members(module: ModuleType, name: str, words: dict[str, str]) -> None:
    value = getattr(module, name)
    if not isinstance(value, type):
        setattr(module, name, _with_old_keywords(value, words))
        return
    methods = {key: each for key, each in vars(value).items() if isinstance(each, FunctionType)}
    for key, method in methods.items():
        if set(words.values()).intersection(method.__code__.co_varnames):
            setattr(value, key, _with_old_keywords(method, words))
    for old, new in words.items():
        setattr(value, old, methods.get(new) or _alias(new))

    def follow_overrides(subclass: type) -> None:
        for old, new in (*words.items(), *zip(words.values(), words)):
            if {old, new} & methods.keys() and old in vars(subclass):
                setattr(subclass, new, vars(subclass)[old])

    value.__init_subclass__ = classmethod(follow_overrides)  # type: ignore[assignment]


class _Finder:
    """Makes a module that has moved, and adds its old names to one that has not."""

    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> Any:
        if name not in _MODULES and name not in _PACKAGES and name not in _EDITED:
            return None
        spec: Any = PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:  # a checkout may have an empty folder left
            return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]
        execute = spec.loader.exec_module

        def execute_and_add(module: ModuleType) -> None:
            execute(module)
            _forward(module)
            for home, member, words in _MEMBERS:
                if home == name:
                    _add_old_members(module, member, words)

        spec.loader.exec_module = execute_and_add
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        _forward(module)


def pod_checks(desired: Any, snapshot: Any, live: Any) -> Any:
    """The one released function whose work is now two features'."""
    for name in ("colocation", "pods"):
        module = importlib.import_module(f"tuning.features.{name}.checks")
        yield from module.checks(desired, snapshot, live, {})


def install() -> None:
    sys.meta_path.insert(0, _Finder())
