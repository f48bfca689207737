"""Ansible's inventories through the commands."""

import shutil
from pathlib import Path

import pytest

from tests.cli.test_offline import EDGE, nodetune  # noqa: F401
from tests.cli.test_review import commit, run  # noqa: F401
from tuning.cli.connecting import _open_session

PLAN = "plan -i site -p profiles/minimal.yaml --offline --format json"


def write(files):
    Path("site/snapshots").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        Path("site", name).write_text(text)
    for name in ("a", "b"):
        shutil.copy(EDGE, f"site/snapshots/{name}.json")


def test_a_plan_has_every_file_of_a_folder_and_no_bastion(run):  # noqa: F811
    write({"hosts.ini": "[bastion]\ngate\n[nodes]\na", "gpu.ini": "[gpu]\nb"})
    assert [host["name"] for host in run(PLAN).hosts] == ["b", "a"]
    commit()
    Path("site/gpu.ini").unlink()
    assert '"left": [\n    "b"\n  ]' in run(f"{PLAN} --against HEAD").out


def test_a_key_that_only_a_playbook_knows_stops_only_a_connection(nodetune, monkeypatch):  # noqa: F811
    write({"hosts.yml": "all:\n hosts: a\n vars:\n  ansible_ssh_user: '{{ playbook_dir }}'"})
    checked = nodetune("validate site/hosts.yml")
    assert (checked.code, "playbook_dir" in checked.err, nodetune(PLAN).code) == (0, True, 0)
    monkeypatch.setattr("tuning.cli.connecting._open_session", _open_session)
    monkeypatch.setattr("tuning.cli.connecting.use_gevent", pytest.fail)
    done = nodetune("topology -i site")
    assert done.code == 2
    assert done.err.startswith(
        "site/hosts.yml:4: ansible_ssh_user: its template needs playbook_dir"
    )


def test_an_unknown_profile_is_not_replaced_by_the_default(nodetune):  # noqa: F811
    write({"hosts": "a\nb nodetune_profile='{{ role }}.yaml'"})
    assert "hosts:2: nodetune_profile: " in nodetune(PLAN).err
    codes = [nodetune(each).code for each in (f"{PLAN} --limit a", "topology -i site --offline")]
    assert (codes, nodetune("validate site").code) == ([0, 0], 2)
