import dataclasses
import json
import math
from dataclasses import replace
from typing import get_args, get_type_hints

import pytest

from tuning.model import codec, formats
from tuning.model.formats import NewerFormatError
from tuning.model.intent import (
    Amount,
    Batch,
    BlockIo,
    Colocation,
    Intent,
    Reserved,
    Suppression,
)
from tuning.model.kernel import BootIntent, HugePages, KernelIntent
from tuning.model.kube.placement import Checkpoint
from tuning.model.snapshot import Snapshot

RICH = Intent(
    Reserved(Amount("12.5%"), memory_bytes=1 << 30),
    blkio=(BlockIo("path", "/", {"system": 500}, "auto", {"reclaimed": {"readBps": 100}}),),
    colocation=Colocation(Batch(), Suppression()),
    kernel=KernelIntent(
        huge_pages=(HugePages(2 << 20, 4),),
        sysctls={"vm.swappiness": "1"},
        boot=BootIntent(arguments=("skew_tick=1",)),
    ),
    metrics_folder="/var/lib/node_exporter",
)


def records(kind):
    if dataclasses.is_dataclass(kind):
        yield kind
    for each in get_type_hints(kind).values() if dataclasses.is_dataclass(kind) else get_args(kind):
        yield from records(each)


STORED = {each.__name__: each for top in (Snapshot, Checkpoint) for each in records(top)}


def edited(path, value):
    data = holder = json.loads(codec.to_json(RICH))
    *above, last = (int(part) if part.isdigit() else part for part in path.split("/"))
    for part in above:
        holder = holder[part]
    holder[last] = value
    return data


@pytest.mark.parametrize("name", STORED)
def test_each_stored_record_has_its_keys_and_a_later_field_has_a_default(name):
    keys, fields = formats.keys_of(name), dataclasses.fields(STORED[name])
    assert list(keys) == [each.name for each in fields][: len(keys)]
    for each in fields[len(keys) :]:
        assert (each.default, each.default_factory) != (dataclasses.MISSING,) * 2


def test_each_rule_is_about_a_field():
    for name in formats._RULES:
        record, field = name.removesuffix(" keys").split(".")
        assert field in get_type_hints(STORED[record])


def test_a_field_that_is_not_used_changes_no_hash():
    later = dataclasses.make_dataclass("Intent", [("burst", int, 0)], bases=(Intent,), frozen=True)
    later.__module__ = Intent.__module__
    assert codec.digest(later()) == codec.digest(Intent()) != codec.digest(later(burst=1))
    assert not {"options", "version"} & codec.encode(RICH).keys()


def test_equal_intents_hash_alike():
    assert codec.digest(Intent(agent_period=5)) == codec.digest(Intent(agent_period=5.0))


def test_a_valid_intent_comes_back_whole():
    intent = replace(RICH, options={"kernel.something": "on"})
    assert codec.decode(Intent, json.loads(codec.to_json(intent))) == intent


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("reserved/cpus/text", "banana"),
        ("reserved/cpus/text", "0"),
        ("reserved/cpus/text", "101%"),
        ("reserved/memory_bytes", -1),
        ("pools", {"../a": {"cpus": None, "cpuset": "1"}}),
        ("agent_period", 0),
        ("agent_period", math.nan),
        ("colocation/batch/damping", math.inf),
        ("metrics_folder", "/var/lib\nExecStart=/bin/sh"),
        ("blkio/0/selector", "label"),
        ("blkio/0/weights", {"system": 0}),
        ("blkio/0/weights", {"gold": 5}),
        ("blkio/0/limits", {"reclaimed": {"readBps": -1}}),
        ("blkio/0/limits", {"reclaimed": {"seeks": 1}}),
        ("kubelet/cpu_policy", "Static"),
        ("colocation/suppression/policy", "nice"),
        ("kernel/sysctls", {"../../etc/passwd": "1"}),
        ("kernel/huge_pages/0/count", -4),
        ("kernel/boot/arguments", ['a"; reboot; "']),
        ("version", 0),
    ],
)
def test_a_bad_value_is_refused_by_its_path(path, value):
    with pytest.raises(ValueError, match=rf"^intent\.{path.replace('/', '.')} cannot be") as error:
        codec.decode(Intent, edited(path, value))
    assert error.type is ValueError


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("version", 2, "intent.version is 2, and this nodetune reads up to 1"),
        ("burst", {}, "intent has the unknown key 'burst'"),
        ("reserved/min_cpus", 2, "intent.reserved has the unknown key 'min_cpus'"),
    ],
)
def test_what_a_newer_release_wrote_is_not_dropped(path, value, words):
    with pytest.raises(NewerFormatError, match=words):
        codec.decode(Intent, edited(path, value))


def test_what_other_nodes_publish_may_have_more_keys():
    assert codec.decode(Intent, edited("burst", {}), strict=False) == RICH
