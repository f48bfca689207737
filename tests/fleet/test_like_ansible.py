"""One folder with a little of everything, read by nodetune and by Ansible itself."""

import json
import os
import re
import subprocess
import sys

import pytest

from tuning.fleet.inventory.formats import ansible_tree, read_hosts

FILES = {
    "00-base.ini": """\
lone ansible_user=root
[all]
listed
db:2222
[site:children]
web
store
[store]
db
disk[a:c:2]
[web]
web[08:10] ansible_port=2200
web[:1].example.com
[site:vars]
ansible_user=site
""",
    "10-more.yml": """\
all:
  children:
    gpu:
      hosts: {gpu-2: , gpu-1: {ansible_host: 192.0.2.7}, web09: {ansible_port: 2209}}
      vars: {ansible_user: gpu, ansible_group_priority: 5}
    store: {hosts: {"2001:db8::1": }}
""",
    "edge": "[edge]\nedge-1\n[web:vars]\nansible_user=late\n[site:children]\nedge",
    "racks/a.json": '{"rack": {"hosts": {"r1": null}}}',
    "racks/b.prod": "[rack]\nr2\n[gpu:children]\nrack",
    "racks/group_vars/rack.yml": "ansible_user: unread",
    "group_vars/ungrouped.yml": "ansible_port: 2022",
    "group_vars/store/a.yml": "ansible_user: store",
    "host_vars/edge-1.yaml": "ansible_host: 192.0.2.9",
    **dict.fromkeys((".hidden", "old.bak", "edge~", "notes.md", "a.txt", "x.orig"), "ignored"),
    "hosts.yml.sample": "all: {hosts: {ignored: }}",
    "profile.yaml": "version: 1\nreserved: {cpus: 1}",
}
TEMPLATES = [
    "{{ groups['gpu'] | join('.') }}",
    "{{ groups.site | join('.') | replace(':', '') }}",
    "{{ groups['all'][:12] | join('.') | replace(':', '') }}",  # later, Ansible's order varies
    "{{ group_names | join('.') }}",
    "{{ base + 1 }}",
    "{{ (pair | last) ~ pair[0] }}",
    r"{{ inventory_hostname | regex_replace('^t(\d+)$', 'node-\1') }}",
    r"{{ 'a-12' | regex_search('\d+') }}",
    "{{ inventory_file | basename }}.{{ inventory_dir | basename }}",
    "{{ (flag | bool) | ternary('on', 'off') }}",
    "{{ groups.edge | map('extract', hostvars, 'ansible_host') | first }}",
    "{{ hostvars[groups['gpu'][1]]['ansible_host'] | split('.') | last }}",
    "{{ indirect | default('fallback') }}",
    "{{ lookup('vars', 'ba' ~ 'se') }}{{ lookup('env', 'NOT_SET_ANYWHERE') | d('x', true) }}",
    "{% if 'db' in groups.store and 'ansible_port' in hostvars.db %}\nyes{% endif %}",
    "{{ groups.web | select('match', 'web0') | list | length }}",
]
SHARED = {"base": 21, "pair": "{{ ['a', 'b'] }}", "flag": "yes", "indirect": "{{ missing }}"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pytest.importorskip("ansible", reason="ansible-core is not installed")
    home = tmp_path_factory.mktemp("ansible") / "inventory"
    hosts = {f"t{index}": {"ansible_user": text} for index, text in enumerate(TEMPLATES)}
    templated = json.dumps({"templated": {"hosts": hosts, "vars": SHARED}})
    for name, text in {**FILES, "racks/templated.json": templated}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return home


def ansible(folder, program, *arguments):
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder.parent),
        "LC_ALL": "C.UTF-8",
        # The default of 2.19. Earlier ones pass over .ini files in a folder.
        "ANSIBLE_INVENTORY_IGNORE": ".bak,~,.md,.txt,.orig",
    }
    command = [sys.executable, "-m", f"ansible.cli.{program}", "-i", folder, *arguments]
    options = {"env": env, "cwd": folder.parent, "stdin": subprocess.DEVNULL, "text": True}
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_folder_gives_ansibles_hosts_groups_and_variables(folder):
    listed = json.loads(ansible(folder, "inventory", "--list"))
    variables = listed.pop("_meta")["hostvars"]

    def members(name):
        group = listed.get(name, {})
        return set(group.get("hosts", ())).union(*map(members, group.get("children", ())))

    hosts = read_hosts(folder, pytest.fail, lambda _: None)
    assert {host.name for host in hosts} == members("all")
    assert len(hosts) == 16 + len(TEMPLATES)
    for host in hosts:
        own = variables.get(host.name, {})
        assert set(host.groups) == {name for name in listed if host.name in members(name)}
        assert (host.address, host.port) == (
            own.get("ansible_host", host.name),
            own.get("ansible_port"),
        )
        assert host.user == own.get("ansible_user") or "templated" in host.groups
    assert ansible_tree(folder).members("rack") == listed["rack"]["hosts"]


def test_templates_give_ansibles_values(folder):
    """`ansible-inventory` fills in none, so a play writes them down. It connects to no host."""
    task = {"debug": {"msg": "<<{{ inventory_hostname }} {{ ansible_user }}>>"}}
    play = {"hosts": "templated", "connection": "local", "gather_facts": False, "tasks": [task]}
    (folder.parent / "play.json").write_text(json.dumps([play]))
    theirs = dict(re.findall(r"<<(\S+) (.*)>>", ansible(folder, "playbook", "play.json")))
    hosts = read_hosts(folder, pytest.fail, lambda _: None)
    assert {host.name: host.user for host in hosts if "templated" in host.groups} == theirs
