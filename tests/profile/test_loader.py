import random
import re
from pathlib import Path

import pytest

from tuning.model.errors import InputError
from tuning.model.intent import Amount, BlockIo, Intent, Isolated, KubeletIntent, Reserved, Size
from tuning.profile.loader import load_profile

CLEAN = """\
version: 1
reserved:
  cpuset: "0-1,16"
  memory: 4Gi
  confine: true
isolated:
  numaNodes: [1]
pools:
  reclaimed: {cpus: 25%}
  ingress: {cpus: 4}
blkio:
  - path: /var/lib/containerd
    weights: {system: 500}
kubelet:
  topologyManagerPolicy: best-effort
agent:
  period: 60s
"""
INTENT = Intent(
    Reserved(cpuset=frozenset({0, 1, 16}), memory_bytes=4 << 30, confine=True),
    Isolated(numa_nodes=frozenset({1})),
    {"reclaimed": Size(Amount("25%")), "ingress": Size(Amount("4"))},
    blkio=(BlockIo("path", "/var/lib/containerd", {"system": 500}),),
    kubelet=KubeletIntent(topology_policy="best-effort"),
    agent_period=60,
)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(content, name="p.yaml"):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def problems(content):
    with pytest.raises(InputError) as caught:
        load_profile(write(content))
    assert all(each.source and each.cause and each.fix for each in caught.value.problems)
    return caught.value.problems


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_read_like_the_clean_file(encoding, ending):
    text = f"# café\n{CLEAN}".replace("\n", ending)
    assert load_profile(write(text.encode(encoding))).intent == INTENT


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("version: 1", 'version: "1"'),
        ("version: 1", "---\nversion: 1.0"),
        ("cpus: 4", 'cpus: "4"'),
        ("cpus: 4", "cpus: 4.0"),
        ("cpus: 4", "cpus: 04"),
        ("25%", "25 %"),
        ("25%", "'25.0\u00a0%'"),
        ('"0-1,16"', "0-1, 16"),
        ('"0-1,16"', "0 - 1 16"),
        ('"0-1,16"', "[0, 1, 16]"),
        ('"0-1,16"', "\n    - 0-1\n    - '16'"),
        ("[1]", "1"),
        ("[1]", '["1"]'),
        ("4Gi", "4 GiB"),
        ("4Gi", "4294967296"),
        ("true", "Yes"),
        ("true", '"true"'),
        ("500", '"500"'),
        ("containerd", "containerd/"),
        ("best-effort", "Best-Effort"),
        ("60s", "1m"),
        ("60s", "60"),
        ("60s", "60s\n---\n"),
        ("agent:", "qos:\nagent:"),
        ("{cpus: 4}", "{cpus: 4, <<: &a {cpus: &a 9}}"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_spellings_read_like_the_clean_file(clean, typed):
    assert clean in CLEAN
    assert load_profile(write(CLEAN.replace(clean, typed))).intent == INTENT


BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9)
)
BAD = [
    ("reserverd: {cpus: 2}", 2, "unknown key", "`reserved`"),
    ("reserved:\n  cpu: 2", 3, "unknown key", "`cpus`"),
    ("whole_cores: true", 2, "unknown key", "`wholeCores`"),
    ("pools:\n  a:\n    cpus: 1\n    cpuSet: 1", 5, "unknown key", "`cpuset`"),
    ("blkio:\n- path: /\n  weights: {sytem: 5}", 4, "unknown key", "`system`"),
    ("isolatd: null", 2, "unknown key", "`isolated`"),
    ("reserved: {cpuset: 0-1,16-17}", 2, "unknown key", "Quote a list"),
    ("reserved: {cpus:2}", 2, "unknown key", "space after the colon"),
    ("reserved:\n  cpus: 2\n  cpus: 4", 4, "duplicate key, first on line 3", "Keep one"),
    ("reserved: {cpus: 0-3}", 2, "is a list", 'cpuset: "0-3"'),
    ("reserved: {cpus: [0, 1]}", 2, "is a list", 'cpuset: "0,1"'),
    ("reserved: {cpus: 0}", 2, "not an amount", "leave the key out"),
    ("reserved: {cpus: 1.5}", 2, "not an amount", "whole number"),
    ("reserved: {cpus: 101%}", 2, "not an amount", "100%"),
    ("reserved: {cpus: " + "1  " * 60 + "x}", 2, "not an amount", "whole number"),
    ("reserved: {cpus: true}", 2, "not true", "a count"),
    ("reserved: {cpus: rest}", 2, "cannot be `rest`", "a count"),
    ("reserved: {cpus: 2, cpuset: 1}", 2, "together", "null"),
    ("reserved: {cpuset: 3-1}", 2, "backwards", "0-3,8"),
    ("reserved: {confine: true}", 2, "missing", "cpus, cpuset"),
    ("reserved: {memory: 512m}", 2, "thousandths", "512Mi"),
    ("reserved: {memory: 4GB}", 2, "not a size", "4Gi"),
    ("reserved: {memory: 512}", 2, "less than 1Mi", "512Mi"),
    ("reserved: {cpus: 1, placement: spred}", 2, "not a choice", "`spread`"),
    ("reserved: 2", 2, "expected keys", "cpus"),
    ("isolated: {numaNodes: [1], near: eth0}", 2, "needs a count", "numaNodeCount"),
    ("pools: {a: {cpus: rest}}", 2, "`rest` already", "a size"),
    ("pools: {a: {cpus: 60%}, b: {cpus: 60%}}", 2, "120%", "100%"),
    ("pools: {reserved: {cpus: 1}}", 2, "cannot be called", "another name"),
    ("reserved: {cpuset: 0-1}\nisolated: {cpuset: 1-2}", 3, "also in reserved", "one of the two"),
    ("kubelet: {cpuManagerPolicy: static}\nisolated: {cpus: 2}", 3, "static policy", "none"),
    ("blkio: [{path: /, weights: {system: 0}}]", 2, "1 to 10000", "Write"),
    ("agent: {period: 0s}", 2, "not a time", "30s"),
    ("extends: p.yaml", 2, "a cycle", "Remove"),
    ("extends: gone.yaml", 2, "no file gone.yaml", "relative"),
    ("extends: 5", 2, "no file 5", "relative"),
    ("extends: [{a: b}]", 2, "a list of paths", "a path"),
    ("reserved:\n\tcpus: 2", 3, "not valid YAML", "tabs"),
    ("```", 2, "not valid YAML", "Markdown"),
    ("a: \x01", 2, "control character", "Check"),
    ('a: "\\UFFFFFFFF"', 2, "not valid YAML", "quotes"),
    ("a: !!python/object/apply:os.getcwd []", 2, "tag", "Remove"),
    ("---\nversion: 1", 3, "second document", "one document"),
    ("a: " + "[" * 2000, 2, "limit of 20 levels", "Flatten"),
    ("a: &a [*a]", 2, "limit of 20 levels", "contains itself"),
    ("a: &a 1\nb: [" + "*a," * 1001 + "]", 3, "limit of 1000 aliases", "extends"),
    (BOMB, None, "limit of 200000 values", "fewer aliases"),
]


@pytest.mark.parametrize(("text", "line", "cause", "fix"), BAD, ids=[row[0][:40] for row in BAD])
def test_bad_input_gets_file_line_cause_and_fix(text, line, cause, fix):
    (problem,) = problems(f"version: 1\n{text}\n")
    assert re.fullmatch(rf"p\.yaml:{line or '[0-9]+'}", problem.source)
    assert cause in problem.cause
    assert fix in problem.fix


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("- 1", "expected keys"),
        ("version: 2", "version 2 is unknown"),
        ("reserved: {cpus: 2}", "required"),
        ("%YAML 1.1\n---\nversion: 1", "YAML"),
        ("%YAML 1.9\n---\nversion: 1", "YAML"),
        (bytes(range(256)), "not valid YAML"),
        ("#" * (1 << 20) + "\n", "limit of 1 MiB"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_file_that_is_no_profile(content, cause):
    assert cause in problems(content)[0].cause


def test_every_error_comes_at_once_in_the_order_of_the_file():
    found = problems("version: 1\nagnet: {}\nreserved:\n  memory: 5m\n  cpus: x\nversion: 1\n")
    assert [each.source for each in found] == [f"p.yaml:{line}" for line in (2, 4, 5, 6)]


@pytest.mark.parametrize(
    "text", ["a\\nExecStart=x", "$(id)", "`id`", "a;b", "../../x", "a\\0", "%n"]
)
@pytest.mark.parametrize(
    "template",
    [
        'pools: {"@": {cpus: 1}}',
        'isolated: {cpus: 1, near: "@"}',
        'reserved: {cpuset: "0@"}',
        'reserved: {memory: "1Gi@"}',
        'blkio: [{path: "/@", weights: {system: 1}}]',
        'blkio: [{device: "/dev/@", weights: {system: 1}}]',
        'blkio: [{volumeGroup: "@", weights: {system: 1}}]',
        'kubelet: {cpuManagerPolicyOptions: {"@": true}}',
        'kubelet: {topologyManagerScope: "pod@"}',
        'extends: "@"',
    ],
)
def test_text_cannot_become_a_command_a_path_or_a_line(template, text):
    found = problems("version: 1\n" + template.replace("@", text))
    assert [each.source for each in found] == ["p.yaml:2"]


def test_extends_merges_maps_replaces_lists_and_null_removes():
    write(CLEAN, "bases/clean.yaml")
    write("extends: clean.yaml\nisolated: null", "bases/middle.yaml")
    child = """\
version: 1
extends: bases/middle.yaml
reserved: {cpuset: null, cpus: 2}
pools: {ingress: null}
blkio: [{device: /dev/sda, weights: {shared: 5}}]
"""
    intent = load_profile(write(child)).intent
    assert intent.reserved == Reserved(Amount("2"), memory_bytes=4 << 30, confine=True)
    assert (intent.isolated, list(intent.pools)) == (None, ["reclaimed"])
    assert intent.blkio == (BlockIo("device", "/dev/sda", {"shared": 5}),)


def test_errors_name_the_file_that_holds_the_key():
    write("version: 1\n\nreserved: {cpus: x}", "base.yaml")
    found = problems("extends: base.yaml\nisolatd: null")
    assert [each.source for each in found] == ["base.yaml:3", "p.yaml:2"]


def test_a_cycle_is_spelled_out():
    write("version: 1\nextends: ./p.yaml", "base.yaml")
    assert problems("extends: base.yaml")[0].cause == "a cycle: p.yaml → base.yaml → p.yaml"


def test_a_chain_has_a_limit():
    for number in range(20):
        write(f"extends: {number + 1}.yaml", f"{number}.yaml")
    assert "limit of 16" in problems("extends: 0.yaml")[0].cause


def test_a_damaged_file_is_read_or_refused_with_its_line():
    rng, refused = random.Random(1), 0
    junk = ["[]", "{}", "null", "[[1]]", "{a: }", '"\\ud800"', "-1", "''", "*x", "? ", ".", "<<"]
    words = re.split(r"([\w/%-]+)", CLEAN)
    for _ in range(200):
        damaged = list(words)
        damaged[rng.randrange(1, len(words), 2)] = rng.choice(junk)
        try:
            load_profile(write("".join(damaged)))
        except InputError as error:
            refused += 1
            assert all(re.fullmatch(r"p\.yaml:\d+", each.source) for each in error.problems)
    assert refused > 100
