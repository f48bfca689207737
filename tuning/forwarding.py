"""Old module paths and names lead to today's code, so that released programs keep working."""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any

from tuning.old_names import MEMBERS, MODULES, NAMES


def _pairs(words: str) -> dict[str, str]:
    """`OLD=NEW`, or one word for both."""
    return {each.split("=")[0]: each.split("=")[-1] for each in words.split()}


_MODULES = {
    f"tuning.{old_home}.{old}": f"tuning.{new_home}.{new}"
    for (old_home, new_home), words in MODULES.items()
    for old, new in _pairs(words).items()
}
_PACKAGES = {each.rpartition(".")[0] for each in _MODULES}
_EDITED = {f"tuning.{each}" for each, _ in (*NAMES, *MEMBERS)}


def _home(module: str, name: str) -> tuple[str, str]:
    for (old, new), words in NAMES.items():
        if f"tuning.{old}" == module and name in _pairs(words):
            return f"tuning.{new}", _pairs(words)[name]
    if module not in _MODULES or name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return _MODULES[module], name


def _find(module: str, name: str) -> Any:
    home, new_name = _home(module, name)
    return getattr(importlib.import_module(home), new_name)


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name != "__all__" or self.__name__ not in _MODULES:
            return _find(self.__name__, name)
        names = dir(importlib.import_module(_MODULES[self.__name__]))
        moved = (words for (old, _), words in NAMES.items() if f"tuning.{old}" == self.__name__)
        return [*(each for each in names if each[0] != "_"), *_pairs(" ".join(moved))]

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
    for key, member in list(vars(value).items()):
        if isinstance(member, FunctionType) and set(words.values()) & {
            *member.__code__.co_varnames
        }:
            setattr(value, key, _with_old_keywords(member, words))
    for old, new in words.items():
        setattr(value, old, _alias(new))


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
            vars(module)["__getattr__"] = functools.partial(_find, name)
            for (home, member), words in MEMBERS.items():
                if f"tuning.{home}" == name:
                    _add_old_members(module, member, _pairs(words))

        spec.loader.exec_module = execute_and_add
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def pod_checks(desired: Any, snapshot: Any, live: Any) -> Any:
    """The one released function whose work is now two features'."""
    for name in ("colocation", "pods"):
        module = importlib.import_module(f"tuning.features.{name}.checks")
        yield from module.checks(desired, snapshot, live, {})


def install() -> None:
    sys.meta_path.insert(0, _Finder())
