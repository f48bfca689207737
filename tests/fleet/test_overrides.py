"""Which overrides a host gets, from our inventories and from Ansible's."""

from pathlib import Path

import pytest

from tuning.cli.jobs import host_profiles
from tuning.fleet.inventory.formats import read_hosts
from tuning.model.errors import InputError

FLEET = """\
version: 1
defaults:
  profile: p.yaml
  overrides: {reserved: {cpus: 3, memory: 2Gi}}
groups:
  web:
    port: 2200
    overrides:
      reserved: {cpus: 4}
      isolated: null
    hosts:
      - {name: w2, port: 22, overrides: {reserved: {cpus: 6}}}
      - {name: "root@w[1:3]", overrides: {reserved: {cpus: 5}, wholeCores: false}}
      - w4
  other:
    hosts: [x1, x2]
"""
INI = """\
[web]
w1
w2 nodetune_overrides="{'reserved': {'cpus': '{{ n + 1 }}'}, 'agent': {'period': 0.5}}" n=5
[all:vars]
nodetune_profile=p.yaml
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.yaml").write_text("version: 1\nreserved: {cpus: 2}\nisolated: {cpus: 2}\n")
    Path("group_vars").mkdir()

    def read(text, **group_vars):
        Path("hosts").write_text(text)
        for name, content in group_vars.items():
            Path("group_vars", name).write_text(content)
        return read_hosts(Path("hosts"), lambda _: {"n1": "192.0.2.1"}, pytest.fail)

    return read


def each(hosts, key):
    values = {name: one.values()[key] for name, one in host_profiles(hosts).items()}
    return {name: (one.value, one.source, one.is_override) for name, one in values.items()}


def test_a_host_beats_its_range_its_group_and_the_defaults(read):
    hosts = read(FLEET)
    assert each(hosts, "reserved.cpus") == {
        "w2": (6, "hosts:12", True),
        **dict.fromkeys(["w1", "w3"], (5, "hosts:13", True)),
        "w4": (4, "hosts:9", True),
        **dict.fromkeys(["x1", "x2"], (3, "hosts:4", True)),
    }
    profiles = host_profiles(hosts)
    w2, x1 = profiles["w2"], profiles["x1"]
    assert (w2.intent.isolated, w2.intent.whole_cores) == (None, False)
    assert w2.values()["reserved.memory"].source == "hosts:4"
    assert not x1.values()["isolated.cpus"].is_override
    assert w2.values(with_overrides=False)["reserved.cpus"].source == "p.yaml:2"
    assert x1 is profiles["x2"], "hosts that are alike share one plan"


def test_a_host_named_alone_refines_the_access_of_its_range_or_selector(read):
    assert [(e.user, e.port) for e in read(FLEET)[:2]] == [("root", 22), ("root", 2200)]
    (node,) = read("version: 1\ngroups: {a: {selector: a=b, port: 1, hosts: ['n1:2']}}")
    assert (node.address, node.port) == ("192.0.2.1", 2)


def test_two_groups_must_agree_unless_the_host_settles_it(read):
    canary = FLEET + "  canary:\n    overrides: {reserved: {cpus: 8}}\n    hosts: "
    assert each(read(canary + "[w2]"), "reserved.cpus")["w2"][0] == 6
    with pytest.raises(InputError, match=r"^hosts:18: reserved.cpus: w4 has two .* at hosts:9"):
        read(canary + "[w4]")
    hosts = read(canary.replace("cpus: 8", "cpus: 4, confine: true") + "[w4]")
    assert each(hosts, "reserved.cpus")["w4"][0] == 4
    assert host_profiles(hosts)["w4"].values()["reserved.confine"].value is True


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("{reserved: {cpu: 4}}", "^hosts:6: reserved.cpu: unknown key\n  Did you mean `cpus`"),
        ("{isolatd: null}", "^hosts:6: isolatd: unknown key"),
        ("{reserved: {cpus: 0-3}}", "^hosts:6: reserved.cpus"),
        ("{reserved: {cpuset: 0-3}}", "^hosts:6: reserved: cpus and cpuset"),
        ("{colocation: {batch: }}", "^hosts:6: colocation.batch: a key with no value"),
        ("{extends: p.yaml}", "^hosts:6: extends: overrides cannot"),
        ("[reserved]", "^hosts:6: overrides: expected keys"),
        ("{kubelet: {cpuManagerPolicy: static}}", "(?s)hosts:6"),
        ("{pools: {shared: {cpus: 2}, a: {cpus: rest}, b: {cpus: rest}}}", "^hosts:6: pools.b"),
    ],
)
def test_a_fault_names_the_inventorys_line(read, overrides, said):
    text = "version: 1\ngroups:\n  a.b:\n    profile: p.yaml\n    hosts: [h]\n    overrides: "
    with pytest.raises(InputError, match=said):
        host_profiles(read(text + overrides))


def test_a_hosts_overrides_have_a_limit(read):
    with pytest.raises(InputError, match=r"^hosts:81: overrides: x1 has more than the limit of 64"):
        read(FLEET.replace(" [x1, x2]", "\n      - {name: x1, overrides: {agent: {}}}" * 65))


def test_a_fault_of_the_profile_itself_is_told_once(read):
    Path("p.yaml").write_text("version: 1\nresrved: {}")
    with pytest.raises(InputError) as caught:
        host_profiles(read(FLEET))
    assert str(caught.value) == "p.yaml:2: resrved: unknown key\n  Did you mean `reserved`?"


def test_ansibles_levels_are_merged_and_their_templates_filled(read):
    hosts = read(
        INI,
        all="nodetune_overrides:\n  reserved:\n    cpus: 3\n    memory: 2Gi",
        web="nodetune_overrides: {reserved: {cpus: 4, confine: '{{ c | default(omit) }}'}}",
    )
    assert each(hosts, "reserved.cpus") == {
        "w1": (4, "group_vars/web:1", True),
        "w2": (6, "hosts:3", True),
    }
    assert set(each(hosts, "reserved.memory").values()) == {("2Gi", "group_vars/all:4", True)}
    assert host_profiles(hosts)["w2"].intent.agent_period == 0.5


@pytest.mark.parametrize(
    ("web", "said"),
    [
        ("{reserved: {cpus: '{{ nobody }}'}}", "web:1: nodetune_overrides: .*'nobody' is undef"),
        ("{reserved: {cpus: !vault x}}", "web:1: nodetune_overrides: it is in a vault"),
        ("\n  reserved:\n    cpu: 4", "web:3: reserved.cpu: unknown key"),
        ("reserved", "web:1: overrides: expected keys"),
        ("{wholeCores: yes}", "web:1: wholeCores: w1 has two overrides: .* group_vars/db:1"),
    ],
)
def test_ansibles_faults(read, web, said):
    variables = {"web": f"nodetune_overrides: {web}", "db": "nodetune_overrides: {wholeCores: no}"}
    with pytest.raises(InputError, match=said):
        host_profiles(read(INI + "[db]\nw1", **variables))
