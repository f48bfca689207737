"""The example fleet: overrides, several inventories, stand-ins and `show`, with no host."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.cli.test_offline import Done
from tests.cli.test_review import commit, edit, git
from tests.support.machines import ROOT
from tuning import pyinfra_groups
from tuning.cli import connecting, targets
from tuning.cli.main import run
from tuning.fleet.inventory.hosts import load_inventory, require_access
from tuning.fleet.offline import saved_plan
from tuning.model.errors import InputError

BOTH = "-i staging -i production"
BURST = """\
  burst:
    profile: ../profiles/gpu.yaml
    overrides: {reserved: {cpus: 4}}
    referenceSnapshot: ../staging/snapshots/stage-gpu-1.json
"""


@pytest.fixture
def nodetune(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples/fleet", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for name in [e for e in os.environ if e.startswith(("GIT_", "FORCE_COLOR", "GITHUB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(connecting, "_open_session", lambda *_: pytest.fail("tried to connect"))
    monkeypatch.setattr(targets, "ask_cluster", lambda *_: pytest.fail("asked the cluster"))
    return lambda command: Done(run(command.split()), *capsys.readouterr())


def add(environment, text):
    with Path(environment, "hosts.yaml").open("a") as file:
        file.write(text)


def reserved(done):
    assert done.code == 0, done.err
    return {host["name"]: host["cpus"]["reserved"] for host in done.hosts}


def test_the_fleet_plans_with_one_exception(nodetune):
    found = reserved(nodetune(f"plan {BOTH} -i ./staging/ --offline --format json"))
    assert (len(found), len(list(Path().rglob("*.yaml")))) == (13, 5)
    assert [name for name in found if found[name] not in ("0,16", "0-1")] == ["prod-colo-3"]
    assert nodetune("render -i production --offline --limit prod-colo-[3:4] -o out").code == 0
    for name in ("prod-colo-3", "prod-colo-4"):
        (drop_in,) = Path("out", name).glob("etc/kubernetes/*/*.conf")
        assert found[name] in drop_in.read_text()


def test_show_gives_each_values_place(nodetune):
    (host,) = nodetune(f"show {BOTH} --limit prod-colo-3 --format json").hosts
    values = {each.pop("key"): tuple(each.values()) for each in host["values"]}
    assert values["reserved.cpus"] == (6, "production/hosts.yaml", 12, True)
    assert values["pools.reclaimed.numaNodes"] == ([1], "profiles/colocation.yaml", 5, False)
    assert "prod-dpdk-[1:3]  dpdk\n" in nodetune("show -i production").out
    assert "profiles/gpu.yaml:5" in nodetune("show -p profiles/gpu.yaml --host nowhere -K").out


def test_show_and_validate_see_a_selectors_overrides_with_no_cluster(nodetune):
    add("staging", "  new: {profile: ../profiles/gpu.yaml, selector: a=b, overrides: {agent: {}}}")
    assert nodetune("show -i staging --limit new").out.startswith("new@selector  gpu\n")
    edit("staging/hosts.yaml", "agent", "agnt")
    done = nodetune("validate staging")
    assert (done.code, done.err.splitlines()[0]) == (2, "staging/hosts.yaml:17: agnt: unknown key")


def test_a_profile_that_an_override_makes_too_large_names_the_override(nodetune):
    edit("production/hosts.yaml", "{cpus: 6}", "{cpus: 30, maxCpus: null}")
    done = nodetune("plan -i production --offline --limit prod-colo-3")
    assert (done.code, "production/hosts.yaml:12" in done.err) == (2, True)


def test_a_host_in_two_inventories_is_refused(nodetune):
    edit("staging/hosts.yaml", "stage-gpu-1", "prod-gpu-1")
    done = nodetune(f"apply -y {BOTH}")
    said = "production/hosts.yaml:18: prod-gpu-1 is in two inventories: here, and at staging/"
    assert (done.code, done.err[: len(said)]) == (2, said)


def test_snapshots_go_beside_each_hosts_own_inventory(nodetune):
    done = nodetune(f"snapshot {BOTH} --offline --limit dpdk,!prod-dpdk-[2:3] --format json")
    files = ["staging/snapshots/stage-dpdk-1.json", "production/snapshots/prod-dpdk-1.json"]
    assert [host["file"] for host in done.hosts] == files


def test_a_repeated_option_warns_and_the_last_counts(nodetune):
    both = "-p profiles/gpu.yaml --profile=profiles/dpdk.yaml"
    done = nodetune(f"show --local {both} --format json --format=text")
    assert "  dpdk\n" in done.out
    assert [line.split()[1] for line in done.err.splitlines()] == ["--profile", "--format"]
    assert nodetune("show -i gone --format json --format text").out == ""
    assert nodetune(f"plan {BOTH} --offline --offline --limit gpu --limit !stage*").err == ""


def test_against_uses_each_revisions_own_overrides(nodetune, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(Path.cwd().parent))
    add("production", BURST)
    git("init", "-q")
    commit()
    edit("production/hosts.yaml", "{cpus: 6}", "{cpus: 8}")
    edit("production/hosts.yaml", "{cpus: 4}", "{cpus: 6}")
    done = nodetune(f"plan {BOTH} --offline --against HEAD --limit !dpdk --format json")
    changed = {e["name"]: e["cpus_before"]["reserved"] for e in done.hosts if e["changes"]}
    assert changed == {"prod-colo-3": "0-2,16-18", "burst@reference-2": "0-1,16-17"}


def test_a_reference_snapshot_is_planned_and_never_saved(nodetune):
    add("staging", BURST + "    selector: pool=burst\n    hosts: [unborn]\n")
    done = nodetune("plan -i staging --offline --limit burst,gpu --out plan.json --format json")
    future = dict.fromkeys(["unborn", "burst@reference"], "0-1,16-17")
    assert (reserved(done), done.err) == ({"stage-gpu-1": "0,16", **future}, "")
    noted = ["reference snapshot" in json.dumps(host["warnings"]) for host in done.hosts]
    assert noted == [False, True, True]
    assert list(saved_plan.load(Path("plan.json"))) == ["stage-gpu-1"]
    assert nodetune("snapshot -i staging --offline --limit burst").code == 2
    assert not list(Path().rglob("unborn*")) + list(Path().rglob("burst@*"))


@pytest.mark.parametrize("command", ["apply -y", "verify", "plan", "remove -y", "pause"])
def test_a_stand_in_is_no_target_for_a_connection(nodetune, command):
    add("staging", BURST)
    done = nodetune(f"{command} -i staging --limit burst")
    assert (done.code, "burst@reference is no machine" in done.err) == (2, True)


def test_programs_get_no_stand_in_unasked(nodetune):
    add("staging", BURST)
    assert list(pyinfra_groups("staging")) == ["colocation", "dpdk", "gpu"]
    with pytest.raises(InputError, match="no machine"):
        require_access(load_inventory(Path("staging/hosts.yaml"), with_stand_ins=True))


def test_validate_reads_the_reference(nodetune):
    add("staging", BURST.replace("stage-gpu-1", "gone"))
    done = nodetune("validate staging")
    assert done.code == 2
    assert done.err.startswith("staging/hosts.yaml:20: referenceSnapshot: there is no file")


def test_the_comment_says_why_huge_pages_double(nodetune):
    git("init", "-q")
    commit()
    edit(Path("profiles/dpdk.yaml"), "cpus: 6", "cpus: 10")
    comment = nodetune("plan -i staging --offline --against HEAD --format markdown").out
    said = "2048 to 4096: the count is for each NUMA node of isolated, which now has 2."
    assert said in comment.partition("<details>")[0]


def test_show_gives_a_switch_as_true_or_false(nodetune):
    edit(Path("staging/hosts.yaml"), "{pools:", "{colocation: {suppression: false}, pools:")
    shown = nodetune("show -i staging --limit stage-colo-1").out
    assert "colocation.batch: true " in shown
    assert "colocation.suppression: false " in shown


@pytest.mark.parametrize(
    "members",
    [
        "profile: ../profiles/gpu.yaml, hosts: []",
        "hosts: [new-1]",
        "profile: ../profiles/gpu.yaml, hosts: [new-1]",
        "profile: ../profiles/gpu.yaml, hosts: [{name: new-1, overrides: {reserved: {cpus: 4}}}]",
    ],
    ids=["no hosts", "no profile", "a host", "hidden"],
)
def test_validate_checks_overrides_whether_or_not_they_reach_a_host(nodetune, members):
    add("staging", f"  new: {{{members}, overrides: {{reserved: {{cpus: x}}, agnet: {{a: 1}}}}}}")
    done = nodetune("validate staging --format json")
    errors = [each.split(": ")[:2] for each in json.loads(done.out)["files"][0]["errors"]]
    assert done.code == 2
    assert sorted(errors) == [["staging/hosts.yaml:17", e] for e in ("agnet", "reserved.cpus")]


def test_an_override_is_not_asked_for_what_its_profile_may_give(nodetune):
    parts = "reserved: {maxCpus: 4}, pools: {a: {near: gpu}, b: {}}, isolated: null"
    add("staging", f"  new: {{overrides: {{{parts}, colocation: {{eviction: {{until: 98%}}}}}}}}")
    assert nodetune("validate staging").code == 0


def test_init_ci_says_where_to_name_other_inventories(nodetune):
    assert "name your inventories" in nodetune("init --ci").out
