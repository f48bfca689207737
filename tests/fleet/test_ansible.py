from dataclasses import replace
from pathlib import Path

import pytest

from tuning.fleet.inventory.formats import read_hosts
from tuning.fleet.inventory.hosts import require_access, select
from tuning.model.errors import InputError

INI = """\
# Laid out as kubespray's are.
[all]
cp1 ansible_host=192.0.2.1  # ip=10.3.0.1
node[01:03:2] ansible_port=2200 etcd_member_name=""
db:2222 ansible_user='root'

[kube_control_plane]
cp1

[kube_node]  # the workers
node[01:03:2]
db

[calico_rr]

[k8s_cluster:children]
kube_control_plane
kube_node
calico_rr

[all:vars]
ansible_user = ops

[kube_node:vars]
nodetune_profile="../profiles/a.yaml"
"""
YAML = """\
---
all:
  vars: {ansible_user: ops}
  hosts:
    cp1: {ansible_host: 192.0.2.1}
    node[01:03:2]:
      <<: {ansible_port: 2200}
    db:2222:
      ansible_user: root
  children:
    kube_control_plane:
      hosts: cp1
    kube_node:
      hosts:
        node[01:03:2]:
        db:
      vars:
        nodetune_profile: ../profiles/a.yaml
    calico_rr:
      hosts: {}
    k8s_cluster:
      children:
        kube_control_plane:
        kube_node:
        calico_rr:
"""
VAULT = "!vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  3132\n"


@pytest.fixture
def load(tmp_path):
    def load(text, name="hosts", encoding="utf-8", files=()):
        for path, content in {name: text, **dict(files)}.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(content, encoding)
        return read_hosts(tmp_path / name, pytest.fail, load.warnings.append)

    load.warnings = []
    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [INI, YAML, INI.replace("\n", "\r\n")], ids=["ini", "yaml", "dos"])
def test_both_syntaxes_give_the_same_hosts(load, tmp_path, text, encoding):
    hosts, profile = load(text, encoding=encoding), tmp_path.parent / "profiles/a.yaml"
    assert [(each.name, each.address, each.user, each.port, each.profile) for each in hosts] == [
        ("cp1", "192.0.2.1", "ops", None, None),
        ("node01", "node01", "ops", 2200, profile),
        ("node03", "node03", "ops", 2200, profile),
        ("db", "db", "root", 2222, profile),
    ]
    assert (select(hosts, ["kube_node"]), select(hosts, ["k8s_cluster"])) == (hosts[1:], hosts)


LAYERS = [
    ("[all:vars]\nansible_user=u0", {}),
    ("[top:vars]\nansible_user=u1", {}),
    ("[a:vars]\nansible_user=u2", {}),
    ("[b:vars]\nansible_user=u3", {}),
    ("", {"group_vars/all/all.yml": "ansible_user: u4", "group_vars/all/empty.yml": "# none"}),
    ("", {"group_vars/top.yaml": "ansible_user: u5"}),
    ("", {"group_vars/a/1.yml": "ansible_user: no", "group_vars/a/2": "ansible_user: u6"}),
    ("[b]\nh ansible_user=u7", {}),
    ("", {"host_vars/h.yml": "ansible_user: u8"}),
]


@pytest.mark.parametrize("count", range(1, len(LAYERS) + 1))
def test_each_layer_beats_those_before_it(load, count):
    sections = [section for section, _ in reversed(LAYERS[:count])]
    files = {path: text for _, each in LAYERS[:count] for path, text in each.items()}
    (host,) = load("\n".join([*sections, "[a]\nh\n[b]\nh\n[top:children]\na\nb"]), files=files)
    assert host.user == f"u{count - 1}"


def test_two_profiles_are_an_error_unless_one_outranks_the_other(load):
    text = "[a]\nh\n[b]\nh\n[a:vars]\nnodetune_profile=a\n[b:vars]\nnodetune_profile=b\n"
    with pytest.raises(InputError, match=r"hosts:8: .* h has two profiles.*hosts:6"):
        load(text)
    for more in (
        "[a:vars]\nansible_group_priority=5",
        "[b:children]\na",
        "[a]\nh nodetune_profile=a",
    ):
        assert load(text + more)[0].profile.name == "a"


def test_kubesprays_implied_group_and_bastion(load):
    text = "[kube_node]\nh\n[bastion]\nbastion ansible_host=2001:db8::1 ansible_port=23"
    files = {
        "group_vars/k8s_cluster/k.yml": "nodetune_context: prod",
        "group_vars/all": "ansible_user: ops",
    }
    (host,) = load(text, files=files)
    assert (host.context, host.jump) == ("prod", "ops@[2001:db8::1]:23")


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        ("-J a,ops@b:23 -C", {"jump": "a,ops@b:23"}),
        ('-o ProxyJump="{{ hostvars.g.ansible_host }}"', {"jump": "gate"}),
        ('-oProxyCommand="ssh -W %h:%p b"', {"proxy_command": "ssh -W %h:%p b"}),
        ('-o "StrictHostKeyChecking no" -o ControlMaster=auto', {"host_key_checking": "no"}),
        (
            "-F /etc/c -i /k -l me -p 23",
            {"ssh_config": Path("/etc/c"), "key": Path("/k"), "user": "me", "port": 23},
        ),
    ],
)
def test_ssh_arguments(load, arguments, fields):
    text = "g ansible_host=gate\n[a]\nh\n[a:vars]\n"
    plain, host = load(text)[1], load(f"{text}ansible_ssh_common_args='{arguments}'")[1]
    assert host == replace(plain, **fields)


def test_templates_use_other_variables_and_the_environment(load, monkeypatch, tmp_path):
    monkeypatch.setenv("LOGIN", "me")
    variables = (
        "ansible_host: '{{ inventory_hostname }}.{{ site.domain }}'\n"
        "site: {domain: '{{ zone | default(\"example\") }}.com'}\n"
        "ansible_user: \"{{ lookup('env', 'LOGIN') }}\"\n"
        "ansible_ssh_private_key_file: '{{ inventory_dir }}/key'\n"
        "ansible_become_password: !unsafe '{{ s3cret'\n"
        "unused: '{{ groups | ipaddr }}'\n"
    )
    (host,) = load("h", files={"group_vars/all.yml": variables})
    assert (host.address, host.user, host.key) == ("h.example.com", "me", tmp_path / "key")
    assert host.sudo_password.reveal() == "{{ s3cret"
    assert "s3cret" not in repr(host)


@pytest.mark.parametrize("value", [VAULT, "'{{ from_the_vault }}'"])
def test_a_vaulted_password_matters_only_when_connecting(load, monkeypatch, value):
    monkeypatch.delenv("NODETUNE_SUDO_PASSWORD", raising=False)
    files = {
        "group_vars/all/a.yml": f"ansible_become_pass: {value}",
        "group_vars/all/vault.yml": "$ANSIBLE_VAULT;1.1;AES256\n3132",
    }
    (host,) = load("h", files=files)
    assert ["vault.yml is in a vault" in each for each in load.warnings] == [True]
    with pytest.raises(InputError, match=r"a\.yml:1: sudo password: it is in a vault"):
        host.sudo_password.reveal()
    monkeypatch.setenv("NODETUNE_SUDO_PASSWORD", "given")
    assert host.sudo_password.reveal() == "given"


def test_the_machine_that_runs_ansible_is_no_host(load):
    assert [each.name for each in load("localhost ansible_connection=local\nh")] == ["h"]
    assert load.warnings == ["localhost is left out: its ansible_connection is not ssh."]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("[a]\nh ansible_become_pass='s3cret", 2, "quote is not closed"),
        ("[a]\nh ansible_become_pass=my s3cret", 2, "expected key=value"),
        ("[all]\nansible_become_pass=s3cret", 2, "go in its `vars`"),
        ("[a:children]\nansible_become_pass=s3cret", 2, "not a group's name"),
        ("[a:var]\nx=s3cret", 1, "[GROUP:vars]"),
        ("[a]\nh\n[b:vars]\nx=1", 3, "there is no group b"),
        ("[a:children]\nb", 2, "there is no group b"),
        ("[a:children]\nb\n[b:children]\na", 1, "its own child"),
        ("[a]\nh[3:1]", 2, "backwards"),
        ("[a]\nh[0:999999999]", 2, "limit of 100000 hosts"),
        ("[a]\nh\n[a:vars]\nansible_port=ssh", 4, "ansible_port: "),
        ("[a]\nh ansible_host=x:22", 2, "ansible_port"),
        ("[a]\nh ansible_host=-oX", 2, "not an address"),
        ("[a]\nh Ansible_User=x", 2, "Did you mean `ansible_user`"),
        ("[a]\nh nodetune_profil=x", 2, "Did you mean `nodetune_profile`"),
        ("[a]\nh ansible_ssh_common_args='sshpass s3cret'", 2, "not options of ssh"),
        ("all:\n  vars:\n    ansible_become_pass: *s3cret", 3, "not valid YAML"),
        ("---\n```yaml\nall:", 2, "they are Markdown"),
        ("all:\n  hosts:\n    - h", 3, "no dash"),
        ("all:\n  host:\n    h:", 2, "Did you mean `hosts`"),
        ("all:\n  vars:\n    ansible_user: {{ me }}", 3, "in quotes"),
        ("all: &a\n  children: {b: *a}", 1, "too far"),
        ("plugin: amazon.aws.aws_ec2", 1, "ansible-inventory"),
        ("#!/bin/sh\necho s3cret", 1, "ansible-inventory"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_gets_file_line_cause_and_fix_and_no_secret(load, text, line, words):
    with pytest.raises(InputError) as caught:
        load(text)
    (problem,) = caught.value.problems
    assert problem.source.endswith(f"hosts:{line}")
    assert problem.fix
    assert words in str(problem)
    assert "s3cret" not in str(problem)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("'{{ playbook_dir }}/secrets/s3cret'", "needs playbook_dir"),
        ("\"{{ playbook_dir | default('s3cret') }}\"", "needs playbook_dir"),
        ("'{{ ansible_env.HOME }}/s3cret'", "'ansible_env' is undefined"),
        ("'{{ ansible_private_key_file }}'", "ansible_private_key_file needs itself"),
        ("\"{{ lookup('pipe', 'echo s3cret') }}\"", "other than `env`"),
        ("\"{{ 's3cret' | ipaddr }}\"", "no filter named 'ipaddr'"),
        ("\"{{ groups['s3cret'] }}\"", "cannot be filled in"),
        ("\"{{ locked | default('s3cret') }}\"", "in a vault"),
        ("\"{{ 'k' * 70000 }}\"", "limit of 65536 characters"),
        ("'{{ 10 ** 5000 }}'", "its template"),
        (VAULT, "in a vault"),
    ],
)
def test_a_template_with_no_value_is_an_error_only_for_a_connection(load, value, words):
    variables = f"ansible_private_key_file: {value}\nlocked: {VAULT}"
    other, host = load("other\n[a]\nh", files={"group_vars/a.yml": variables})
    require_access([other])
    with pytest.raises(InputError, match=r"a\.yml:1: ansible_private_key_file: ") as caught:
        require_access([other, host])
    assert words in str(caught.value)
    assert "s3cret" not in str(caught.value)


def test_an_unknown_value_that_loses_or_is_not_used_does_no_harm(load):
    variables = (
        "ansible_user: '{{ nobody }}'\n"
        "ansible_ssh_user: '{{ login.name }}'\n"
        "ansible_host: \"{{ 'near' if true else login.secret }}\"\n"
        "ansible_port: '{{ port | default(omit) }}'\n"
        f"login:\n name: ops\n secret: {VAULT}"
    )
    (host,) = load("h", files={"group_vars/all.yml": variables})
    assert (host.user, host.address, host.port, host.unknown_access) == ("ops", "near", None, ())


@pytest.mark.parametrize(
    ("text", "jumps", "warnings"),
    [
        ("[bastion]\ngate-1 ansible_host=192.0.2.1\n[kube_node]\nw", {"w": "192.0.2.1"}, []),
        ("a\nb ansible_user=me\nw\n[bastion]\nb\na", {"w": "me@b"}, []),
        ("w\n[bastion:children]\ngates\n[gates]\ng:23", {"w": "g:23"}, []),
        ("w\n[bastion]", {"w": None}, []),
        ("[bastion]\ncp\n[kube_control_plane]\ncp\n[kube_node]\nw", {"cp": None, "w": "cp"}, []),
        ("[bastion]\ng\n[web]\ng\nw", {"w": "g"}, ["g is left out of web: it is a bastion."]),
    ],
)
def test_the_group_bastion_holds_jump_hosts(load, text, jumps, warnings):
    assert ({each.name: each.jump for each in load(text)}, load.warnings) == (jumps, warnings)


def test_a_host_cannot_be_reached_through_a_bastion_of_unknown_address(load):
    with pytest.raises(InputError, match=r"hosts:3: ansible_host: .*'public' is undefined"):
        require_access(load("w\n[bastion]\ng ansible_host='{{ public }}'"))


@pytest.fixture
def folder(tmp_path):
    def folder(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return [host.name for host in read_hosts(tmp_path, pytest.fail, folder.warnings.append)]

    folder.warnings = []
    return folder


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("credentials/admin", "s3cret", None),
        ("certificate.creds", "s3cret", None),
        ("snapshots/w.json", "{", None),
        ("profile.yaml", "version: 1\nreserved: {cpus: 1}", None),
        ("patches/proxy.yaml", "apiVersion: v1\nspec: {hosts: [a]}", None),
        ("hosts.py", "workers = ['a']", None),
        ("cluster.tfvars", 'a\ntoken = "s3cret"', "expected key=value"),
        ("hosts.tpl", "[nodes]\na\n${workers}", "not a host's name"),
        ("hosts.yml.old", "all: {hosts: a}", "only where -i names it"),
        ("ours.yaml", "version: 1\ngroups: {a: {hosts: [a]}}", "only where -i names it"),
        ("aws_ec2.yml", "plugin: amazon.aws.aws_ec2", "inventory plugin"),
        ("cloud.py", "#!/usr/bin/python3", "inventory script"),
        ("more.toml", "[nodes.hosts.a]", "TOML"),
        ("locked.yml", "$ANSIBLE_VAULT;1.1;AES256\n3132", "in a vault"),
    ],
)
def test_a_folders_other_files_add_no_host_and_hide_none(folder, name, text, warning):
    assert folder({"hosts.ini": "w", name: text}) == ["w"]
    assert [name in each and warning in each for each in folder.warnings] == [True] * bool(warning)
    assert "s3cret" not in str(folder.warnings)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("gpu.ini", "g\ng2 oops"),
        ("edge", "[edge]\ng oops"),
        ("edge", "g\n<<<<<<< HEAD"),
        ("sub/gpu.yml", "gpu:\n  hosts: {g: ]"),
    ],
)
def test_a_broken_inventory_in_a_folder_is_an_error(folder, name, text):
    with pytest.raises(InputError, match=f"{name}:2: "):
        folder({"hosts.ini": "w", name: text})


def test_a_folder_with_our_own_inventory_names_the_files_that_it_leaves(folder):
    ours = "version: 1\ngroups: {a: {hosts: [w]}}"
    assert folder({"hosts.yaml": ours, "a.ini": "g", "b.ini": "g oops", "hosts.py": ""}) == ["w"]
    assert [".ini: the file is not read" in each for each in folder.warnings] == [True, True]


@pytest.mark.parametrize("group", ["defaults", "version", "groups"])
def test_a_file_with_a_group_that_is_named_as_one_of_our_keys_is_not_left_in_silence(folder, group):
    assert folder({"hosts.ini": "w", "more.yml": f"{group}:\n  hosts:\n    g:\n"}) == ["w"]
    assert ["more.yml: the file is not read" in each for each in folder.warnings] == [True]


def test_a_folder_that_links_to_itself_is_read_once(folder, tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    assert folder({"hosts.cfg": "w"}) == ["w"]


def test_a_folder_with_no_inventory_is_refused(folder):
    with pytest.raises(InputError, match="holds no inventory"):
        folder({"README.md": "w"})
