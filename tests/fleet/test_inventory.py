import pytest

from tuning.fleet.inventory.hosts import Host, expand, load_inventory, parse_host, select
from tuning.fleet.inventory.passwords import Password
from tuning.model.errors import InputError

FLEET = """\
defaults: {user: ops, sudo: true, profile: base.yaml}
groups:
  workers:
    profile: ../profiles/a.yaml
    port: "2200"
    hosts:
      - worker-[09:11].example.com
      - {name: edge-1, address: 192.0.2.10, port: 2222, key: ~/.ssh/edge, sudo: no}
  canary:
    hostKeyChecking: false
    hosts: [worker-09.example.com, "root@spare:23"]
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "hosts.yaml").write_text(f"version: 1\n{text}\n", encoding)
        return load_inventory(tmp_path / "hosts.yaml")

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_host_beats_its_group_which_beats_the_defaults(load, tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    first, _, _, edge, spare = load(FLEET, encoding)
    assert (first.name, first.groups) == ("worker-09.example.com", ("workers", "canary"))
    assert (first.user, first.port, first.sudo, first.host_key_checking) == (
        "ops",
        2200,
        True,
        "no",
    )
    assert first.profile == tmp_path.parent / "profiles/a.yaml"
    assert (edge.address, edge.port, edge.sudo) == ("192.0.2.10", 2222, False)
    assert edge.key == tmp_path / "home/.ssh/edge"
    assert (spare.name, spare.user, spare.port) == ("spare", "root", 23)
    assert spare.profile == tmp_path / "base.yaml"


def test_a_password_and_a_jump_host_are_inherited_and_overridden(load, tmp_path):
    one, other = load(
        "defaults: {jump: [a, 'ops@b:22'], sudoPasswordEnv: OURS}\n"
        "groups: {a: {hosts: [h]}, b: {jump: none, sudoPasswordFile: pw, hosts: [i]}}"
    )
    assert (one.jump, one.sudo_password) == ("a,ops@b:22", Password(variable="OURS"))
    assert (other.jump, other.sudo_password) == ("none", Password(file=tmp_path / "pw"))


def test_a_selectors_nodes_join_the_listed_hosts(tmp_path):
    path, asked = tmp_path / "hosts.yaml", []
    path.write_text(
        "version: 1\ndefaults: {context: prod}\ngroups:\n"
        "  gpu: {selector: {gpu: true, zone: b}, nodeAddress: externalip, profile: p}\n"
        "  canary: {hosts: [n1]}"
    )
    (host,) = load_inventory(path, lambda query: asked.append(query) or {"n1": "2001:db8::1"})
    assert (host.address, host.groups) == ("2001:db8::1", ("gpu", "canary"))
    assert [(each.selector, each.address_type, each.context) for each in asked] == [
        ("gpu=true,zone=b", "ExternalIP", "prod")
    ]
    for found in ({"../x": "192.0.2.1"}, {"n[1:9]": "192.0.2.1"}, {"n1": "-oX"}):
        with pytest.raises(InputError, match=r"hosts\.yaml:4: .* no usable host"):
            load_inventory(path, lambda _, found=found: found)


def test_each_group_can_name_its_cluster(load, tmp_path):
    one, other = load(
        "defaults: {kubeconfig: kube/config, context: prod}\n"
        "groups: {a: {hosts: [h]}, b: {context: 'arn:aws:eks:x/y', hosts: [i]}}"
    )
    assert (one.kubeconfig, one.context) == (str(tmp_path / "kube/config"), "prod")
    assert (other.kubeconfig, other.context) == (one.kubeconfig, "arn:aws:eks:x/y")


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("w[8:10]", "w8 w9 w10"),
        ("w[09:10]", "w09 w10"),
        ("r[a:b]n[1:2]", "ran1 ran2 rbn1 rbn2"),
        ("w[01:05:2]", "w01 w03 w05"),
        ("r[A:B]", "rA rB"),
    ],
)
def test_ranges(pattern, names):
    assert list(expand(pattern)) == names.split()


@pytest.mark.parametrize(
    ("spec", "address", "user", "port"),
    [
        ("node", "node", None, None),
        ("ops@node:2222", "node", "ops", 2222),
        ("me@corp@node", "node", "me@corp", None),
        ("2001:db8::1", "2001:db8::1", None, None),
        ("ops@[2001:db8::1]:22", "2001:db8::1", "ops", 22),
    ],
)
def test_addresses(spec, address, user, port):
    assert parse_host(spec) == Host(address, address, user=user, port=port)


@pytest.mark.parametrize(
    "spec", ["", "node:0", "node:65536", "node:222222", "node:ssh", "node:", "@local", "-oX", "a b"]
)
def test_bad_addresses(spec):
    with pytest.raises(ValueError, match="ADDRESS"):
        parse_host(spec)


@pytest.mark.parametrize(
    ("groups", "line", "words"),
    [
        ("a: {profile: a, hosts: [h]}\n  b: {profile: b, hosts: [h]}", 4, "h has two profiles"),
        ("a: {hosts: [{name: h, address: x}, {name: h, address: y}]}", 3, "values of address"),
        ("a: {hosts: [h]}\n  a: {hosts: [i]}", 4, "duplicate key"),
        ("a: {host: [h]}", 3, "Did you mean `hosts`"),
        ("a: {hosts: [{name: h, adress: }]}", 3, "Did you mean `address`"),
        ("a: {jump: 'b:ssh', hosts: [h]}", 3, "[USER@]ADDRESS[:PORT]"),
        ("a: {jump: [], hosts: [h]}", 3, "[USER@]ADDRESS[:PORT]"),
        ("a: {sudoPasswordEnv: A, sudoPasswordFile: b}", 3, "two places"),
        ("a: {selector: [x]}", 3, "label selector"),
        ("a: {selector: x, nodeAddress: internal}", 3, "InternalIP"),
        ("a: {hosts: h}", 3, "expected a list"),
        ("a: {hosts: [{address: h}]}", 3, "required"),
        ("a: {hosts: [{name: h, port: 70000}]}", 3, "1 to 65535"),
        ("a: {hosts: [{name: h, address: 'x:22'}]}", 3, "with `port`"),
        ("a: {hosts: ['w[3:1]']}", 3, "backwards"),
        ("a: {hosts: ['w[01-40]']}", 3, "worker-[01:40]"),
        ("a: {hosts: [{name: 'w[1:2]', address: x}]}", 3, "share one address"),
        ("a: {hosts: ['w[0:999999999]', x, y]}", 3, "limit of 100000 hosts"),
        ("a: {hosts: ['w" + "[1:1]" * 2000 + "']}", 3, "limit of 240 characters"),
        ('a: {key: "~\\0", hosts: [h]}', 3, "not a path"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_gets_file_line_cause_and_fix(load, groups, line, words):
    with pytest.raises(InputError) as caught:
        load(f"groups:\n  {groups}")
    (problem,) = caught.value.problems
    assert problem.source.endswith(f"hosts.yaml:{line}")
    assert problem.fix
    assert words in str(problem)


@pytest.mark.parametrize(
    "text", ["-oProxyCommand=x", "$(id)", "a;b", "../x", "..", "a\\nb", "@local"]
)
@pytest.mark.parametrize("entry", ['"#"', '{name: h, address: "#"}', '{name: h, user: "#"}'])
def test_text_cannot_become_an_option_a_path_or_a_connector(load, entry, text):
    with pytest.raises(InputError, match=r"hosts\.yaml:2: groups\.a\.hosts\.0"):
        load("groups: {a: {hosts: [" + entry.replace("#", text) + "]}}")


@pytest.mark.parametrize(
    ("limits", "chosen"),
    [
        ([], [0, 1, 2, 3, 4]),
        (["canary"], [0, 4]),
        (["spare, edge-*"], [3, 4]),
        (["worker-[10:11]*", "spare"], [1, 2, 4]),
        (["worker-[11:999999999].*"], [2]),
        (["w*[09:999999999:2].example.???"], [0, 2]),
        (["[d:f]dge-[:999999999]"], [3]),
    ],
)
def test_limits(load, limits, chosen):
    hosts = load(FLEET)
    assert select(hosts, limits) == [hosts[index] for index in chosen]


@pytest.mark.parametrize(
    "limit", ["", "edge", "spare,typo", "w[2:1]", "w[0:999999999]", "worker-[9:9].*"]
)
def test_a_limit_that_matches_nothing_is_an_error(load, limit):
    with pytest.raises(InputError, match="--limit"):
        select(load(FLEET), [limit])
