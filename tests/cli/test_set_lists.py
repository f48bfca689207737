"""`plan --format env` and `--format values`."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from ruamel.yaml import YAML

from tests.cli.test_offline import EDGE, WORKER, nodetune  # noqa: F401

ODD_POOLS = "{'no': {cpus: 1}, '010': {cpus: 2}, a-b: {cpus: 1}, 1e3: {cpus: 1}}"


@pytest.fixture
def fleet(nodetune):  # noqa: F811
    def fleet(hosts, pools=ODD_POOLS):
        Path("p.yaml").write_text(
            f"version: 1\nwholeCores: false\nreserved: {{cpus: 1}}\npools: {pools}"
        )
        Path("inventory/hosts.yaml").write_text(
            f"version: 1\ngroups: {{g: {{profile: ../p.yaml, hosts: {hosts}}}}}"
        )
        for name in hosts:
            shutil.copy(EDGE, f"inventory/snapshots/{name}.json")
        return nodetune

    return fleet


def sourced(text):
    """As a shell reads it. Each line must also mean the same with no parsing, as for Docker."""
    assert re.fullmatch(r"([A-Z][A-Z0-9_]*=[0-9,-]*\n)+", text)
    script = f'set -a; eval "$1"; {shutil.which("env")}'
    out = subprocess.run(["/bin/sh", "-ec", script, "sh", text], env={}, capture_output=True).stdout
    found = dict(each.split("=", 1) for each in out.decode().split() if "NODETUNE" in each)
    assert found == dict(line.split("=") for line in text.splitlines())
    return found


def test_variables_are_by_host_and_a_lone_host_has_short_ones_too(fleet):
    run = fleet(["w-1.example.com", "10.0.0.7", "fe80::1"])
    many = sourced(run("plan --offline --format env").out)
    host = run("plan --offline --format json").hosts[0]
    assert len(many) == 3 * 2 * len(host["cpus"])
    assert many["NODETUNE_W_1_EXAMPLE_COM__A_B_CPUS"] == host["cpus"]["a-b"]
    assert many["NODETUNE_10_0_0_7__SHARED_MEMS"] == host["mems"]["shared"]
    assert many["NODETUNE_FE80__1__ISOLATED_CPUS"] == ""
    one = sourced(run("plan --offline --limit 10.0.0.7 --format env").out)
    assert one["NODETUNE_RESERVED_CPUS"] == one["NODETUNE_10_0_0_7__RESERVED_CPUS"] == "4"
    assert one["NODETUNE_010_CPUS"] == host["cpus"]["010"]


def test_values_stay_text_in_both_versions_of_yaml(fleet):
    run = fleet(["on", "1.5", "0x1f", "null"])
    text = run("plan --offline --format values").out
    hosts = run("plan --offline --format json").hosts
    wanted = {each["name"]: {"cpus": each["cpus"], "mems": each["mems"]} for each in hosts}
    assert yaml.safe_load(text) == YAML(typ="safe").load(text) == {"nodetune": {"hosts": wanted}}
    one = yaml.safe_load(run("plan --offline --limit on --format values").out)
    assert one == {"nodetune": {**wanted["on"], "hosts": {"on": wanted["on"]}}}


def test_a_machines_file_may_have_any_name(fleet):
    run, name = fleet(["a"]), "$(é)`x`;'\"#"
    shutil.copy(WORKER, f"{name}.json")
    command = f"plan -p p.yaml --machine {name}.json --format"
    assert sourced(run(f"{command} env").out)["NODETUNE_RESERVED_CPUS"] == "0"
    assert list(yaml.safe_load(run(f"{command} values").out)["nodetune"]["hosts"]) == [name]


@pytest.mark.parametrize(
    ("hosts", "pools", "words"),
    [
        (["w-1", "w.1"], "{}", "reserved on w-1 and reserved on w.1"),
        (["w"], "{a-b: {cpus: 1}, a_b: {cpus: 1}}", "a-b on w and a_b on w"),
        (["w"], "{Shared: {cpus: 1}}", "both be NODETUNE_SHARED_CPUS"),
        (["w"], "{w--shared: {cpus: 1}}", "both be NODETUNE_W__SHARED_CPUS"),
    ],
)
def test_names_that_collide_are_refused_only_as_variables(fleet, hosts, pools, words):
    run = fleet(hosts, pools)
    done = run("plan --offline --format env --out plan.json")
    assert (done.code, done.out, words in done.err) == (2, "", True)
    assert not Path("plan.json").exists()
    assert run("plan --offline --format values").code == 0


@pytest.mark.parametrize("name", ["env", "values"])
def test_one_failed_host_leaves_no_output(fleet, name):
    run = fleet(["a", "b"])
    Path("inventory/snapshots/b.json").unlink()
    done = run(f"plan --offline --format {name}")
    assert (done.code, done.out, "b has no snapshot" in done.err) == (2, "", True)
    done = run(f"plan --offline --limit a --check --format {name}")
    assert (done.code, done.out) == (3, run(f"plan --offline --limit a --format {name}").out)
