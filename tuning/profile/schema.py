"""The JSON Schema for editors, and the reference page made from it."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

Schema = dict[str, Any]


def json_schema(model: type[BaseModel]) -> Schema:
    schema = model.model_json_schema(by_alias=True)
    root = _inlined(schema, schema.pop("$defs", {}))
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root}


def _inlined(schema: Schema, definitions: Schema) -> Schema:
    """One flat description for each key, which also allows null: that removes an inherited key."""
    schema = dict(schema)
    for option in schema.pop("anyOf", []):
        if option.get("type") != "null":
            schema = {**schema, **option}
    if "$ref" in schema:
        schema = {**definitions[schema.pop("$ref").rpartition("/")[2]], **schema}
    if schema.get("default") is None or isinstance(schema["default"], dict):
        schema.pop("default", None)
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if "properties" in schema:
        schema["properties"] = {
            key: _nullable(_inlined(each, definitions))
            for key, each in schema["properties"].items()
        }
    for pattern, each in schema.pop("patternProperties", {}).items():
        schema.update(propertyNames={"pattern": pattern}, additionalProperties=each)
    if isinstance(schema.get("additionalProperties"), dict):
        values = _inlined(schema["additionalProperties"], definitions)
        schema["additionalProperties"] = _nullable(values)
    if "items" in schema:
        schema["items"] = _inlined(schema["items"], definitions)
        if schema["type"] == "array" and schema["items"].get("type") == "string":
            # The loader takes one name for a list of one.
            schema = {**schema, **schema["items"], "type": ["array", "string"], "title": "list"}
    return schema


def _nullable(schema: Schema) -> Schema:
    if "type" in schema:
        types = schema["type"]
        schema["type"] = [*types, "null"] if isinstance(types, list) else [types, "null"]
    if "enum" in schema:
        schema["enum"] = [*schema["enum"], None]
    return schema


def reference_table(schema: Schema) -> str:
    rows = ["| Key | Value | Default | Meaning |", "|---|---|---|---|", *_rows(schema, "", set())]
    return "\n".join(rows) + "\n"


def _rows(schema: Schema, prefix: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    """A key that several sections share is listed under the first."""
    for key, each in schema.get("properties", {}).items():
        name, inner = f"{prefix}{key}", each
        if isinstance(each.get("additionalProperties"), dict):
            name, inner = f"{name}.NAME", each["additionalProperties"]
        elif "properties" in each.get("items", {}):
            name, inner = f"{name}[]", each["items"]
        if "properties" in inner:
            meaning = each.get("description") or inner["description"]
            yield f"| **`{name}`** | | | {meaning} |"
            yield from _rows(inner, f"{name}.", seen)
        elif (key, each["description"]) not in seen:
            seen.add((key, each["description"]))
            yield f"| `{name}` | {_value(inner)} | {_default(inner)} | {each['description']} |"


def _value(schema: Schema) -> str:
    if "enum" in schema and "type" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"] if choice is not None)
    return str(schema.get("title", "text"))  # pydantic drops the title of a map's values


def _default(schema: Schema) -> str:
    default = schema.get("default")
    if isinstance(default, float):
        return f"`{default:g}s`"
    if isinstance(default, bool):
        return f"`{str(default).lower()}`"
    return "" if default is None else f"`{default}`"
