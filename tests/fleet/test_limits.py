"""--limit's `!` and `&`, beside Ansible's own."""

import json
import random
import subprocess
import sys

import pytest

from tuning.fleet.inventory.limits import limited
from tuning.model.errors import InputError

GROUPS = {
    "w1": ["web", "prod"],
    "w2": ["web", "stage"],
    "d1": ["db", "prod"],
    "d2": ["db", "stage", "canary"],
    "2001:db8::1": ["prod"],
}
ANSIBLE = """
import json, sys
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader

groups, limits = json.load(sys.stdin)
manager, found = InventoryManager(DataLoader(), parse=False), []
for host, own in groups.items():
    for group in ["all", *own]:
        manager.add_group(group)
        manager.add_host(host, group)
for limit in limits:
    manager.subset(limit)
    found.append(sorted(host.name for host in manager.get_hosts()))
print(json.dumps(found))
"""


def chosen(*limits):
    try:
        return sorted(limited(GROUPS, limits))
    except InputError as error:
        assert "no host is left" in str(error)
        return []


def test_ansible_chooses_the_same_hosts():
    pytest.importorskip("ansible")
    chance, words = random.Random(5), ["web", "db", "prod", "stage", "canary", "all", "w1", "d*"]

    def term():
        return chance.choice(["", "", "!", "&"]) + chance.choice(words)

    terms = ([term() for _ in range(chance.randint(1, 4))] for _ in range(400))
    limits = [chance.choice([",", ":", ", "]).join(each) for each in terms]
    limits += ["2001:db8::1", "prod,!2001:db8::1"]
    given = json.dumps([GROUPS, limits])
    done = subprocess.run(
        [sys.executable, "-c", ANSIBLE], input=given, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert {each: chosen(each) for each in limits} == dict(zip(limits, json.loads(done.stdout)))


def test_repeated_limits_are_one_list_and_ranges_keep_their_colons():
    assert chosen("!w2", "web", "db", "&stage") == ["d2"]
    assert chosen("w[1:2]:!w[2:9]") == ["w1"]
    assert chosen("!2001:db8::*", "&prod") == ["d1", "w1"]


@pytest.mark.parametrize("limit", ["web,!typo", "web:&typo", "!", "web,", "web:", "!!web", ",!w1"])
def test_a_pattern_that_matches_nothing_lets_no_host_through(limit):
    with pytest.raises(InputError, match="no host or group matches"):
        limited(GROUPS, [limit])
