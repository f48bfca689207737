import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.support.machines import ROOT
from tuning.fleet.inventory.hosts import InventoryFile
from tuning.profile.models import ProfileFile
from tuning.profile.schema import json_schema

PROFILE = Draft202012Validator(json_schema(ProfileFile))
INVENTORY = Draft202012Validator(json_schema(InventoryFile))


@pytest.mark.parametrize(
    ("validator", "pattern"), [(PROFILE, "profiles/*.yaml"), (INVENTORY, "inventory/*.yaml")]
)
def test_the_schema_is_valid_and_accepts_the_examples(validator, pattern):
    Draft202012Validator.check_schema(validator.schema)
    examples = [yaml.safe_load(path.read_text("utf-8")) for path in ROOT.glob(pattern)]
    assert examples
    assert [error.message for each in examples for error in validator.iter_errors(each)] == []


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("isolated: null", True),
        ("pools: {ingress: null}", True),
        ("reserved: {cpus: null, cpuset: [0, 2-3]}", True),
        ("pools: {reclaimed: {cpus: 25 %}}", True),
        ("reserverd: {}", False),
        ("reserved: {cpus: 0-3}", False),
        ("pools: {a: {cpu: 1}}", False),
        ("pools: {a b: {cpus: 1}}", False),
        ("blkio: [{path: /, weights: {system: 0}}]", False),
        ("kubelet: {cpuManagerPolicy: dynamic}", False),
    ],
)
def test_what_an_editor_flags(text, valid):
    assert PROFILE.is_valid(yaml.safe_load(f"version: 1\n{text}")) == valid


def undescribed(schema):
    for key, each in schema.get("properties", {}).items():
        inner = each.get("items") or each.get("additionalProperties") or each
        if not (each.get("description") or inner.get("description")):
            yield key
        yield from undescribed(inner)


def test_every_key_has_a_description():
    assert [*undescribed(PROFILE.schema), *undescribed(INVENTORY.schema)] == []
