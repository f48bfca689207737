"""The base of every model that is read from YAML, and its errors in the user's own terms."""

import ast
import difflib
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from tuning.model.errors import InputError, Problem
from tuning.profile.yaml_file import Document

M = TypeVar("M", bound=BaseModel)

UNKNOWN_KEY = "unknown key"
_EXPECTED = {
    "model_type": "keys and values",
    "dict_type": "keys and values",
    "list_type": "a list",
    "string_type": "text",
}


def _describe(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """From the docstring below each key. pydantic would read them at every start, not just here."""
    for kind in reversed(model.__mro__[: model.__mro__.index(Section)]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
        for key, below in itertools.pairwise(getattr(definition, "body", [])):
            if isinstance(key, ast.AnnAssign) and isinstance(below, ast.Expr):
                alias = model.model_fields[ast.unparse(key.target)].alias
                schema["properties"][alias]["description"] = ast.literal_eval(below.value)


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, alias_generator=to_camel, defer_build=True
    )

    # In `Annotated`: the key goes to `Intent.options`, with no field of its own there.
    OPTION: ClassVar[object] = object()

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: Any) -> dict[str, Any]:
        schema: dict[str, Any] = handler(core)
        _describe(handler.resolve_ref_schema(schema), cls)
        return schema

    def given(self, *names: str) -> list[str]:
        return [to_camel(name) for name in names if getattr(self, name) is not None]

    def options(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        for name, field in type(self).model_fields.items():
            key, value = f"{prefix}{field.alias}", getattr(self, name)
            if isinstance(value, Section):
                yield from value.options(f"{key}.")
            elif self.OPTION in field.metadata and isinstance(value, dict):
                for part, each in value.items():
                    is_section, name = isinstance(each, Section), f"{key}.{part}"
                    yield from each.options(f"{name}.") if is_section else [(name, str(each))]
            elif self.OPTION in field.metadata and value is not None:
                yield key, str(value)

    def require_one_of(self, *names: str, optional: bool = False) -> None:
        given = self.given(*names)
        if len(given) > 1:
            fix = "Keep one. To drop one from a base or under `overrides`, set it to null."
            raise ValueError(f"{' and '.join(given)} cannot be used together\n{fix}")
        if not given and not optional:
            fix = f"Add one of: {', '.join(map(to_camel, names))}."
            raise ValueError(f"something is missing\n{fix}")


def _without_nulls(model: type[BaseModel], value: Any, path: tuple[str, ...] = ()) -> Any:
    """Null removes a key. An unknown key stays, to be refused: `{cpuset: 0,2}` has the key `2`."""
    if isinstance(value, list):
        return [_without_nulls(model, item, (*path, "0")) for item in value]
    if not isinstance(value, dict):
        return value
    known = _keys_at(model, path) if None in value.values() else []
    return {
        key: _without_nulls(model, item, (*path, key))
        for key, item in value.items()
        # Lists replace, so a free map in a list inherits nothing that null could remove.
        if item is not None or (key not in known if known else "0" in path)
    }


def validated(model: type[M], document: Document) -> M:
    """Raises InputError with every problem at once."""
    problems = list(document.problems)
    try:
        result = model.model_validate(_without_nulls(model, document.data))
    except ValidationError as failure:
        problems += [_problem(model, error, document) for error in failure.errors()]
    if problems:
        raise InputError(*sorted(problems, key=_place))
    return result


def _place(problem: Problem) -> tuple[str, int]:
    file, _, line = problem.source.rpartition(":")
    return file, int(line) if line.isdigit() else 0  # pyinfra's host data has no lines


def _problem(model: type[BaseModel], error: ErrorDetails, document: Document) -> Problem:
    path = [str(part) for part in error["loc"] if part != "[key]"]
    kind, context = error["type"], error.get("ctx", {})
    if kind == "extra_forbidden" and re.fullmatch(r"[0-9%-]+", path[-1]):
        cause, fix = UNKNOWN_KEY, 'Inside { }, a comma ends the value. Quote a list: "0-3,8".'
    elif kind == "extra_forbidden" and ":" in path[-1]:
        cause, fix = UNKNOWN_KEY, "Put a space after the colon."
    elif kind == "extra_forbidden":
        cause, fix = UNKNOWN_KEY, nearest(path[-1], _keys_at(model, path[:-1]))
    elif kind == "missing":
        missing = "version: 1" if path == ["version"] else path[-1]
        cause, fix = "this key is required", f"Add `{missing}`."
    elif kind == "value_error":
        cause, _, fix = str(context["error"]).partition("\n")
    elif kind == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        cause, fix = f"{error['input']} is not a choice here", nearest(str(error["input"]), choices)
    elif kind in _EXPECTED:
        cause, fix = f"expected {_EXPECTED[kind]}", "Check the indentation and the dashes."
        if keys := _keys_at(model, path):
            fix = f"Its keys are: {', '.join(keys)}."
    else:
        cause, fix = error["msg"], "See `nodetune schema`."
    field = ".".join(path)
    return Problem(field, cause, fix, document.source_of(field))


def nearest(word: str, choices: Sequence[str]) -> str:
    lowered = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), lowered, n=1):
        return f"Did you mean `{lowered[close[0]]}`?"
    return f"The choices are: {', '.join(choices)}."


def _alternatives(annotation: Any) -> Iterator[Any]:
    """What lies under Optional and Annotated."""
    if get_origin(annotation) in (list, dict, None):
        yield annotation
    else:
        for argument in get_args(annotation):
            yield from _alternatives(argument)


def _keys_at(annotation: Any, path: Sequence[str]) -> list[str]:
    for each in _alternatives(annotation):
        if get_origin(each) and path:
            return _keys_at(get_args(each)[-1], path[1:])
        if not get_origin(each) and isinstance(each, type) and issubclass(each, BaseModel):
            fields = {field.alias or name: field for name, field in each.model_fields.items()}
            if not path:
                return list(fields)
            return _keys_at(fields[path[0]].annotation, path[1:]) if path[0] in fields else []
    return []
