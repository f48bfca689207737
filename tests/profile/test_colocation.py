import jsonschema
import pytest
import yaml

from tuning.model.errors import InputError
from tuning.model.intent import Batch, BatchRule, Colocation, Eviction, Suppression
from tuning.profile.loader import load_profile
from tuning.profile.models import ProfileFile
from tuning.profile.schema import json_schema

EDITOR = jsonschema.Draft202012Validator(json_schema(ProfileFile))
FULL = """\
colocation:
  batch:
    cpuThreshold: 150%
    memoryThreshold: 80
    cpuPolicy: maxusagerequest
    memoryPolicy: request
    maxCpu: 50%
    maxMemory: 12.5%
    names: katalyst
    window: 1h
    damping: 0
    staleAfter: 15s
  suppression: {threshold: 70%, policy: quota, minimum: 5%}
  eviction: {memoryThreshold: 90%, until: 80%}
"""
BASE = "colocation: {batch: {cpuThreshold: 50}, eviction: true}"
OVER_BASE = "extends: base.yaml\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "base.yaml").write_text(f"version: 1\n{BASE}")
        (tmp_path / "p.yaml").write_text(f"version: 1\n{text}")
        return load_profile(tmp_path / "p.yaml").intent.colocation

    return load


def test_every_key_loads_and_suits_editors(load):
    EDITOR.validate(yaml.safe_load(f"version: 1\n{FULL}".replace("maxusager", "maxUsageR")))
    assert load(FULL) == Colocation(
        Batch(
            BatchRule(150, "maxUsageRequest", 50),
            BatchRule(80, "request", 12.5),
            "katalyst",
            window=3600,
            damping=0,
            stale_after=15,
        ),
        Suppression(70, "quota", 5),
        Eviction(90, 80),
    )


@pytest.mark.parametrize("typed", ["{}", "true", "on", '"yes"'])
@pytest.mark.parametrize(
    ("part", "default"),
    [("batch", Batch()), ("suppression", Suppression()), ("eviction", Eviction())],
)
def test_a_part_comes_on_alone_with_its_defaults(load, part, default, typed):
    text = f"colocation: {{{part}: {typed}}}"
    assert load(text) == Colocation(**{part: default})
    assert EDITOR.is_valid(yaml.safe_load(f"version: 1\n{text}"))


@pytest.mark.parametrize(
    "text", ["", "colocation: {batch: false, eviction: off}", f"{OVER_BASE}colocation: null"]
)
def test_all_off(load, text):
    assert load(text) == Colocation()


@pytest.mark.parametrize(
    ("typed", "batch"), [("true", Batch(BatchRule(50))), ("false", None), ("null", None)]
)
def test_a_switch_over_a_base(load, typed, batch):
    found = load(f"{OVER_BASE}colocation: {{batch: {typed}}}")
    assert found == Colocation(batch, eviction=Eviction())


@pytest.mark.parametrize("typed", ["55", '"55"', "55%", "55 %", "55.0", "' 55% '"])
def test_percentages_read_alike(load, typed):
    assert load(f"colocation: {{suppression: {{threshold: {typed}}}}}").suppression.threshold == 55


def test_a_small_percentage_with_its_sign_is_meant(load):
    assert load("colocation: {batch: {damping: 0.5%}}").batch.damping == 0.5


@pytest.mark.parametrize(("start", "until"), [(90, 88), (70.1, 68.1), (1, 0)])
def test_until_follows_the_threshold(load, start, until):
    assert load(f"colocation: {{eviction: {{memoryThreshold: {start}}}}}").eviction.until == until


@pytest.mark.parametrize(
    ("period", "batch", "seconds"),
    [("5s", "{}", 120), ("1m", "{}", 180), ("1h", "{}", 10800), ("0.1", "{staleAfter: 0.3}", 0.3)],
)
def test_staleness_follows_the_period(load, period, batch, seconds):
    found = load(f"agent: {{period: {period}}}\ncolocation: {{batch: {batch}}}")
    assert found.batch.stale_after == seconds


@pytest.mark.parametrize(
    ("section", "field", "words"),
    [
        ("", "", "turns nothing on"),
        ("{}", "", "turns nothing on"),
        ("null", "", "turns nothing on"),
        ("true", "", "batch, suppression, eviction"),
        ("[batch]", "", "batch, suppression, eviction"),
        (f"\n{OVER_BASE}", "", "turns nothing on"),
        ("\n  batch:\n  eviction: true", ".batch", "Write `batch: true`"),
        (f"\n  batch:\n{OVER_BASE}", ".batch", "Write `batch: true`"),
        ("{suppression: null}", ".suppression", "Write `suppression: true`"),
        ("{batch: 60%}", ".batch", "cpuThreshold"),
        ("{supression: true}", ".supression", "Did you mean `suppression`?"),
        ("{batch: {maxCPU: 5}}", ".batch.maxCPU", "Did you mean `maxCpu`?"),
        ("{batch: {cpuThreshold: 0.6}}", ".batch.cpuThreshold", "Did you mean 60%?"),
        ("{batch: {cpuThreshold: 1.5}}", ".batch.cpuThreshold", "Did you mean 150%?"),
        ("{batch: {cpuThreshold: 401}}", ".batch.cpuThreshold", "from 0% to 400%"),
        ("{batch: {cpuThreshold: -1}}", ".batch.cpuThreshold", "from 0% to 400%"),
        ("{batch: {cpuThreshold: .nan}}", ".batch.cpuThreshold", "not a percentage"),
        ("{batch: {cpuThreshold: true}}", ".batch.cpuThreshold", "expected a percentage"),
        ("{batch: {maxMemory: 4Gi}}", ".batch.maxMemory", "not a percentage"),
        ("{batch: {maxCpu: 101}}", ".batch.maxCpu", "from 0% to 100%"),
        ("{batch: {damping: .1}}", ".batch.damping", "Did you mean 10%?"),
        ("{batch: {damping: 51}}", ".batch.damping", "from 0% to 50%"),
        ("{batch: {window: 4s}}", ".batch.window", "from 5s to 3600s"),
        ("{batch: {window: 2h}}", ".batch.window", "from 5s to 3600s"),
        ("{batch: {staleAfter: 14s}}", ".batch.staleAfter", "Write 15s or more"),
        ("{batch: {cpuPolicy: requests}}", ".batch.cpuPolicy", "Did you mean `request`?"),
        ("{batch: {names: volcano}}", ".batch.names", "koordinator, katalyst"),
        ("{suppression: {threshold: 101}}", ".suppression.threshold", "to 100%"),
        ("{suppression: {policy: cfsQuota}}", ".suppression.policy", "Did you mean `quota`?"),
        ("{eviction: {until: 70}}", ".eviction.until", "not below memoryThreshold, 70%"),
        ("{eviction: {memoryThreshold: 0, until: 5}}", ".eviction.memoryThreshold", "from 1%"),
    ],
)
def test_errors_say_what_to_do(load, section, field, words):
    with pytest.raises(InputError) as caught:
        load(f"colocation: {section}")
    (problem,) = caught.value.problems
    assert problem.field == f"colocation{field}"
    assert words in f"{problem.cause} {problem.fix}"
    assert problem.source.endswith(("p.yaml:2", "p.yaml:3"))
