import jsonschema
import pytest
import yaml

from tuning.model.errors import InputError
from tuning.model.intent import Qos, Rule, Trait
from tuning.profile.loader import load_profile
from tuning.profile.models import ProfileFile
from tuning.profile.schema import json_schema

HEAD = "version: 1\npools: {web: {cpus: 2}}\n"
FULL = """\
qos:
  namespaces: {dedicated: "*", web: [a, b], system: []}
  topologyPolicy: restricted
  builtInRules: false
  resourceNames: {example.com/cores: cpu}
  rules:
    - {class: dedicated, labels: {db: true, tier: 1}, namespaces: a}
    - {pool: web, annotations: {a.b/c: ""}, priorityClasses: [high], resources: a.b/c}
  traits:
    - {name: numaBinding, annotation: a.b/numa, jsonKey: bind}
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "p.yaml").write_text(HEAD + text)
        return load_profile(tmp_path / "p.yaml").intent

    return load


def test_every_qos_key_loads_and_suits_editors(load):
    jsonschema.validate(yaml.safe_load(HEAD + FULL), json_schema(ProfileFile))
    assert load(FULL).qos == Qos(
        (
            Rule("dedicated", labels={"db": "true", "tier": "1"}, namespaces=("a",)),
            Rule("shared", "web", {"a.b/c": ""}, {}, (), ("high",), ("a.b/c",)),
        ),
        (Trait("numaBinding", "a.b/numa", "bind"),),
        {"example.com/cores": "cpu"},
        False,
        {"dedicated": ("*",), "web": ("a", "b"), "system": ()},
        "restricted",
    )


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("off", None),
        ("false", None),
        ("9100", "127.0.0.1:9100"),
        ("localhost:9100", "127.0.0.1:9100"),
        ('"[::1]:9100"', "[::1]:9100"),
    ],
)
def test_agent_keys(load, typed, address):
    intent = load(f"agent:\n  events: no\n  metricsFolder: /var/x/\n  metrics: {typed}\n")
    found = (intent.agent_events, intent.metrics_folder, intent.metrics_address)
    assert found == (False, "/var/x", address)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("qos:\n  namespaces:\n    dedicated: *\n", 'in quotes: "*"'),
        ("qos:\n  namespaces:\n    dedicated: [a, *]\n", 'in quotes: "*"'),
        ("qos:\n  namespaces:\n    dedicated:\n      - *  # all\n", 'in quotes: "*"'),
        ("qos: {namespaces: {dedicated: *}}", 'in quotes: "*"'),
        ("qos: {namespaces: {dedicated: [team-*]}}", 'not a namespace or "*"'),
        ("qos: {namespaces: {dedicted: [a]}}", "Did you mean `dedicated`?"),
        ("qos: {namespaces: {reclaimed: [a]}}", "nothing that needs a grant"),
        ("qos: {topologyPolicy: single-numa}", "Did you mean `single-numa-node`?"),
        ("qos: {resourceNames: {a.b/c: cores}}", "cpu, millicpu, memory"),
        ("qos: {rules: [{class: system}]}", "would match every pod"),
        ("qos: {rules: [{namespaces: a}]}", "gives nothing"),
        ("qos: {rules: [{class: system, pool: web, namespaces: a}]}", "has no pool"),
        ("qos: {rules: [{pool: wbe, namespaces: a}]}", "there is no pool wbe"),
        ("qos: {rules: [{class: system, labels: {a: [b]}}]}", "expected one value"),
        ("qos: {rules: [{class: system, namespaces: a, labels: {b: }}]}", "value is missing"),
        ("qos: {rules: [{class: system, label: {a: b}}]}", "Did you mean `labels`?"),
        ("qos: {traits: [{name: pool}]}", "Add `annotation`"),
        ("agent: {metrics: example.com:80}", "not IP:PORT"),
        ("agent: {metrics: 70000}", "not IP:PORT"),
        ("agent: {metricsFolder: /tmp/x}", "cannot hold the agent's file"),
        ("agent: {events: sometimes}", "neither true nor false"),
    ],
)
def test_errors_say_what_to_do(load, text, words):
    with pytest.raises(InputError) as caught:
        load(text)
    (problem,) = caught.value.problems
    assert words in f"{problem.cause} {problem.fix}"
