"""Our own parsers give a result or a clear error, whatever they are given. All of it is seeded."""

import fnmatch
import json
import random
import re
from pathlib import Path

import pytest

from tests.fleet.test_ansible import INI, YAML
from tests.support.machines import ROOT
from tuning.fleet.inventory.formats import read_hosts
from tuning.fleet.inventory.hosts import Host, parse_host, select
from tuning.fleet.inventory.ranges import count_of, expand
from tuning.fleet.job import Goal, Job
from tuning.fleet.views.fleet_plan import fleet_lines
from tuning.model.errors import InputError
from tuning.model.idset import format_list, parse_list
from tuning.model.quantity import exact_bytes, parse_bytes
from tuning.profile.documents import load_snapshot
from tuning.profile.loader import load_profile

ODD = ["", " ", "\t", "\n", "\0", "٣", "²", "é", "\\", "'", '"', "9" * 40, "-", "0", "1", "7", "12"]
VALUES = [None, True, -1, 0, 3, 10**400, 1.5, "", "banana", "a\nb", "/a b", "99", [], [0], {}]


def texts(pieces, count):
    chance = random.Random(count)
    for _ in range(count):
        yield "".join(chance.choices([*ODD, *pieces * 3], k=chance.randrange(1, 7)))


def results(parse, given, own_words):
    """A ValueError must be one of ours, and not one of Python's."""
    found = {}
    for text in given:
        try:
            found[text] = parse(text)
        except ValueError as error:
            assert re.search(own_words, str(error)), text
    assert len(found) > 50
    return found.items()


def test_cpu_lists():
    given = texts([",", "-", "–", "3", "64", "0x1"], 3000)
    for _, ids in results(parse_list, given, "not a number|backwards|highest possible"):
        assert parse_list(format_list(ids)) == ids


def test_quantities():
    given = texts([".", "e", "E", "+", "Ki", "Gi", "m", "5", "99"], 3000)
    for _, count in results(parse_bytes, given, "is not a quantity"):
        assert count >= 0
        assert count >= 10**30 or parse_bytes(exact_bytes(count)) == count


def test_host_names():
    given = texts(["@", ":", "[", "]", "::1", "node", ".", "22"], 3000)
    for text, host in results(parse_host, given, r"is not \[USER@\]"):
        assert host.name in text and host.name.isprintable() and host.name[0] != "-"


def test_a_limit_chooses_the_hosts_that_its_ranges_expand_to():
    names = ["w", "w1", "w01", "w12", "w123", "wa1", "wb", "1w2", "012"]
    hosts, chosen = [Host(name) for name in names], 0
    pieces = ["w", "w", "*", "?", "[1:12]", "[01:13:11]", "[:3]", "[a:c]", "[3:1]", "[A:C]"]
    for text, count in results(count_of, texts(pieces * 2, 1000), "backwards"):
        if count < 200 and text == text.strip():
            globs = list(expand(text))
            wanted = [name for name in names if any(fnmatch.fnmatchcase(name, e) for e in globs)]
            try:
                found = [host.name for host in select(hosts, [text])]
            except InputError:
                found = []
            assert (len(globs), found) == (count, wanted), text
            chosen += bool(found)
    assert chosen > 20


def assert_is_clear(error, path):
    for problem in error.problems:
        assert problem.source.startswith(str(path)) and problem.cause and problem.fix, problem


@pytest.mark.parametrize(("text", "count"), [(INI, 300), (YAML, 80)], ids=["ini", "yaml"])
def test_ansibles_inventories(tmp_path, text, count):
    chance, path, read = random.Random(count), tmp_path / "hosts", 0
    pieces = [*ODD, *"[]:=#;{},", "{{", "}}", "\n[all:children]\n", "\nall\n", "[0:999999999]"]
    for _ in range(count):
        damaged = text
        for _ in range(chance.randrange(1, 3)):
            at = chance.randrange(len(damaged))
            damaged = damaged[:at] + chance.choice(pieces) + damaged[at + chance.randrange(9) :]
        path.write_text(damaged, "utf-8")
        try:
            read += bool(read_hosts(path, pytest.fail, lambda _: None))
        except InputError as error:
            assert_is_clear(error, path)
    assert 0 < read < count


def places(data, shape=()):
    """Each container and key, with the field that it is."""
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        field = (*shape, key if re.fullmatch("[A-Za-z_]+", str(key)) else "*")
        yield field, data, key
        if isinstance(data[key], (dict, list)):
            yield from places(data[key], field)


def plan_damaged(path: Path, profile, whole, container, key, value):
    """Whether it gave a plan. The value ... deletes the key."""
    before = container.copy()
    container.pop(key) if value is ... else container.__setitem__(key, value)
    path.write_text(json.dumps(whole))
    container.clear()
    container.update(before) if isinstance(before, dict) else container.extend(before)
    try:
        snapshot = load_snapshot(path)
    except InputError as error:
        assert_is_clear(error, path)
        return False
    job = Job("a", Goal.APPLY, profile)
    job.examine(snapshot, None)
    return bool(job.found.plan and list(fleet_lines([job], False, None)))


def test_snapshots(tmp_path):
    home, chance = ROOT / "tests/release/a4f93bf", random.Random(1)
    whole = json.loads((home / "inventory/snapshots/tuned.json").read_text())
    profile = load_profile(ROOT / "profiles/numa-isolated.yaml")
    fields = list({field: place for field, *place in places(whole)}.values())
    planned = [
        plan_damaged(tmp_path / "s.json", profile, whole, *place, chance.choice([*VALUES, ...]))
        for place in chance.sample(fields, 100)
    ]
    assert set(planned) == {True, False}
