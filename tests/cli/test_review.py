"""Reviewing a change with no hosts: --against, Markdown, annotations, and what `init` ships."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from tests.cli.test_offline import EDGE, WORKER, nodetune, tree  # noqa: F401
from tests.support.machines import ROOT
from tuning.fleet.inventory.hosts import expand
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline import saved_plan
from tuning.fleet.packaging import program
from tuning.fleet.views import alike, markdown
from tuning.model.live import Live
from tuning.model.quantity import counted
from tuning.model.setting import Impact
from tuning.profile.documents import load_snapshot
from tuning.profile.loader import load_profile

AGAINST = "plan --offline --against HEAD"
PROFILE = Path("profiles/edge.yaml")
INVENTORY = Path("inventory/hosts.yaml")


def git(*arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True).stdout


def commit():
    git("add", "-A")
    git("commit", "-qm", "x")


@pytest.fixture
def run(nodetune, monkeypatch, tmp_path):  # noqa: F811
    """In a repository that holds what `init` writes."""
    for name in [each for each in os.environ if each.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    git("init", "-q")
    edit(INVENTORY, "minimal.yaml", "edge.yaml")
    PROFILE.write_text("version: 1\nreserved: {cpus: 2}\n")
    commit()
    return nodetune


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def moves(host):
    return {
        each["target"]: (each["before"], each["after"], each["impact"]) for each in host["changes"]
    }


def copies(count, name="node-{:03}", snapshot=EDGE, vary=lambda data, index: None):
    data = json.loads(Path(snapshot).read_text())
    for index in range(count):
        vary(data, index)
        Path(f"inventory/snapshots/{name.format(index)}.json").write_text(json.dumps(data))
    hosts = [name.format(index) for index in range(count)]
    INVENTORY.write_text(f"version: 1\ngroups: {{g: {{profile: ../{PROFILE}, hosts: {hosts}}}}}")
    return hosts


def test_no_change_to_the_profiles_is_no_change_and_the_repository_is_untouched(run):
    PROFILE.write_text("# reworded\nversion: 1\nreserved:\n  cpus: 2\n")
    before = tree(".")
    assert run(f"{AGAINST} --check") == (0, "0 of 5 hosts would change, against HEAD.\n", "")
    assert tree(".") == before


def test_only_what_the_edit_does_is_shown(run):
    edit(PROFILE, "2", "4")
    done = run(f"{AGAINST} --check --format json")
    *others, edge = done.hosts
    assert (done.code, [each["changes"] for each in others]) == (3, [[]] * 4)
    assert (edge["cpus_before"]["reserved"], edge["cpus"]["reserved"]) == ("0-1", "0-3")
    assert moves(edge)["kubelet reservedSystemCPUs"] == ("0-1", "0-3", "kubelet-restart")
    assert not any("nodetune-agent" in target for target in moves(edge))
    assert moves(
        run(f"plan -p {PROFILE} --machine {EDGE} --against HEAD --format json").hosts[0]
    ) == moves(edge)
    assert re.search(r"At HEAD:\n.*reserved +2 .*Now:\n.*reserved +4 ", run(AGAINST).out, re.S)


def test_a_deleted_knob_is_shown_although_the_snapshot_never_read_it(run):
    knob = "kernel: {sysctls: {vm.max_map_count: 262144}}\n"
    PROFILE.write_text(PROFILE.read_text() + knob)
    commit()
    edit(PROFILE, knob, "")
    edge = run(f"{AGAINST} --format json").hosts[-1]
    assert moves(edge)["sysctl vm.max_map_count"] == ("262144", "unknown", "live")


def test_a_base_profile_and_a_subfolder_are_followed(run, monkeypatch):
    Path("base.yml").write_text(PROFILE.read_text())
    PROFILE.write_text("version: 1\nextends: ../base.yml")
    commit()
    edit("base.yml", "2", "4")
    monkeypatch.chdir("inventory")
    assert run(f"{AGAINST} -i hosts.yaml").out.endswith(
        "1 of 5 hosts would change, against HEAD.\n"
    )


def test_a_change_that_only_the_agent_sees_still_counts(run):
    PROFILE.write_text(PROFILE.read_text() + "qos: {namespaces: {system: ['*', ops]}}")
    done = run(f"{AGAINST} --check --format markdown")
    assert (done.code, "The profile changes in `qos`" in done.out) == (3, True)
    assert "May drain: 0" in done.out


def test_the_comment_shows_a_limit_that_is_no_setting(run):
    edit("profiles/colocation.yaml", "writeBps: 100Mi", "writeBps: 50Mi")
    text = run(f"{AGAINST} --limit worker-01* --format markdown").out
    assert re.search(r"```diff\n-.*writeBps 100Mi.*\n\+.*writeBps 50Mi.*\n```", text)


def test_hosts_that_come_go_or_change_profile(run):
    edit(INVENTORY, "      - trading-1.example.com", "      - new")
    edit(INVENTORY, "kubelet-static", "minimal")
    shutil.copy(WORKER, "inventory/snapshots/new.json")
    done = run(f"{AGAINST} --format json")
    hosts = {each["name"]: each for each in done.hosts}
    assert json.loads(done.out)["left"] == ["trading-1.example.com"]
    assert (hosts["new"]["cpus_before"], "from its snapshot" in hosts["new"]["warnings"][0]) == (
        {},
        True,
    )
    assert "kubelet" in hosts["db-1.example.com"]["profile_changes"]
    assert json.loads(run(f"{AGAINST} --limit edge --format json").out)["left"] == [
        "trading-1.example.com"
    ]


@pytest.mark.parametrize("broken", ["reserved: {cpu: 2}", "reserved: {cpus: 99}"])
def test_the_change_that_mends_a_profile_can_be_planned(run, broken):
    good = PROFILE.read_text()
    PROFILE.write_text(f"version: 1\n{broken}")
    commit()
    PROFILE.write_text(good)
    done = run(AGAINST)
    assert (done.code, "this is the change from its snapshot" in done.out) == (0, True)
    assert ("HEAD:profiles/edge.yaml:2" in done.out) == ("cpu:" in broken)


def test_the_first_commit_of_a_fleet_can_be_planned(run):
    empty = git("hash-object", "-w", "-t", "tree", os.devnull).decode().strip()
    done = run(f"plan --offline --against {empty}")
    assert (done.code, "5 of 5 hosts" in done.out, "has no inventory" in done.out) == (
        0,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("plan --offline --against origin/main", "fetch it first"),
        ("plan --offline --against=--output=x", "no such revision"),
        ("plan --against HEAD", "Add --offline"),
        (f"{AGAINST} --out plan.json", "cannot be applied"),
        (f"plan --machine {EDGE} --against HEAD", "Add -p"),
        ("plan --offline --out gone/plan.json", "Check the path"),
    ],
)
def test_bad_options_exit_2(run, command, words):
    done = run(command)
    assert (done.code, done.out, words in done.err) == (2, "", True)


def test_outside_a_repository(run):
    shutil.rmtree(".git")
    done = run(AGAINST)
    assert (done.code, "not a git repository" in done.err) == (2, True)


def test_out_saves_the_plan(run):
    assert run("plan --offline --limit workers --out plan.json").code == 0
    assert list(saved_plan.load(Path("plan.json"))) == [f"worker-0{n}.example.com" for n in (1, 2)]


def test_the_comment_counts_at_the_top_and_groups_hosts_that_read_alike(run):
    def vary(data, index):
        data["topology"]["memory_bytes"] -= 4096

    copies(12, vary=vary)
    commit()
    edit(PROFILE, "2", "4")
    text = run(f"{AGAINST} --format markdown --diff").out
    top, group = text.split("### ")
    assert top.startswith(markdown.MARK)
    assert "Reboot: 0 · May drain: 12 · Kubelet restart: 12\n" in top
    assert group.startswith("12 hosts: `edge`, may drain, kubelet restart\n\n`node-[000:011]`")
    assert re.search(r"Before\n  node 0 +R S S.*After\n  node 0 +R R S", group, re.S)
    assert "| `kubelet reservedSystemCPUs` | `0-1` | `0-3` | kubelet restart |" in group
    assert "\n-AllowedCPUs=2-11\n+AllowedCPUs=4-11\n" in group


def test_shared_plans_read_as_each_hosts_own(run):
    names = copies(3)
    together = run("plan --offline --format json")
    assert together.hosts == [
        run(f"plan --offline --limit {name} --format json").hosts[0] for name in names
    ]
    assert together.out == json.dumps(json.loads(together.out), indent=2) + "\n"
    assert "The same for 2 more hosts: node-001, node-002" in run("plan --offline").out
    edit(PROFILE, "2", "99")
    done = run("plan --offline --format json")
    assert all(f"fit on {each['name']}\n" in each["error"] for each in done.hosts)
    assert done.err.count("do not fit") == 1


def test_a_comment_never_outgrows_its_limit_and_keeps_errors_first(run):
    def vary(data, index):
        data["note"] = f"@everyone ``` </details> {index} {'é' * 300}"

    copies(90, vary=vary)
    Path("inventory/snapshots/node-089.json").unlink()
    done = run("plan --offline --format markdown --diff")
    assert done.code == 2
    assert 60_000 < len(done.out.encode()) <= markdown.MAX_BYTES
    assert "Error: 1 · Reboot: 0 · May drain: 89 · Kubelet restart: 89" in done.out
    assert done.out.split("### ")[1].startswith("Error on 1 host")
    assert (done.out.count("### "), "left out" in done.out[-200:]) == (90, True)
    outside_code = re.sub(r"^(`{3,})\w+\n.*?\n\1$", "", done.out, flags=re.S | re.M)
    assert ("@everyone" in done.out, "@everyone" in outside_code) == (True, False)


def test_the_worst_impact_is_counted_and_comes_first():
    def job(name, impact):
        made = Job(name, Goal.APPLY, load_profile(ROOT / "profiles/minimal.yaml"))
        made.examine(load_snapshot(ROOT / EDGE), None)
        restarts = impact is Impact.KUBELET_RESTART
        change = next(each for each in made.found.changes if each.restarts_kubelet == restarts)
        made.found.live = Live()
        made.found.changes = [replace(change, impact=impact)]
        return made

    impacts = [Impact.LIVE, Impact.DRAIN, Impact.KUBELET_RESTART, Impact.DRAIN, Impact.REBOOT]
    text = markdown.comment([job(f"h{n}", each) for n, each in enumerate(impacts)], False, None)
    assert "Reboot: 1 · Drain: 2 · Kubelet restart: 1\n" in text
    assert "- **Drain** on `h1`, `h3`: " in text
    assert re.findall("### (.).*, (.*)", text) == [
        ("1", "reboot"),
        ("2", "drain"),
        ("1", "kubelet restart"),
        ("1", "live"),
    ]


def test_hosts_that_find_no_room_are_counted(run, monkeypatch):
    monkeypatch.setattr(markdown.comment, "__defaults__", (700, (), None))
    text = run("plan --offline --format markdown").out
    assert len(text.encode()) <= 700
    assert f"{counted(5 - text.count('### '), 'host')} and some detail are left out" in text


@pytest.mark.parametrize(
    ("names", "ranges"),
    [
        ("w8 w9 w10 w12", "w[8:10] w12"),
        ("w01 w02", "w01 w02"),
        ("r1n08.x r1n09.x r1n10.x r2n10.x r3n10.x r4n10.x", "r1n[08:10].x r[2:4]n10.x"),
        ("w09 w10 w011 w012 w013", "w09 w10 w[011:013]"),
    ],
)
def test_names_fold_into_ranges_that_expand_to_them(names, ranges):
    assert alike.folded(names.split()) == ranges.split()
    assert [name for each in ranges.split() for name in expand(each)] == names.split()


@pytest.mark.parametrize("command", [f"{AGAINST} --format markdown", f"validate {PROFILE}"])
def test_errors_are_annotations_under_github_actions(run, monkeypatch, tmp_path, command):
    PROFILE.write_text("version: 1\nreserved: {cpus: 200%}\npool: {}")
    assert "::error" not in run(command).err
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path.parent))
    done = run(command)
    first, second = (line for line in done.err.splitlines() if line.startswith("::"))
    start = f"::error file={tmp_path.name}/{PROFILE},line="
    assert first.startswith(f"{start}2,title=nodetune::reserved.cpus: 200%25 is not")
    assert second == f"{start}3,title=nodetune::pool: unknown key%0A  Did you mean `pools`?"
    assert (done.code, "Nothing could be planned" in done.out) == (2, "plan" in command)


def test_an_ansible_inventory_validates_and_plans(run):
    Path("inventory/k.ini").write_text("[kube_node]\nedge-1\n[etcd]\nstore")
    assert run("validate inventory/k.ini").code == 0
    assert "nodetune_profile" in run("plan --offline -i inventory/k.ini").err
    (host,) = run(
        f"plan --offline -i inventory/k.ini -p {PROFILE} --limit kube_node --format json"
    ).hosts
    assert host["cpus"]["reserved"] == "0-1"


def test_validate_checks_a_selectors_profile_with_no_cluster(run):
    INVENTORY.write_text("version: 1\ngroups: {g: {selector: a=b, profile: gone.yaml}}")
    assert "there is no file inventory/gone.yaml" in run(f"validate {INVENTORY}").err


@pytest.mark.parametrize(
    ("earlier", "call", "more", "hosts"),
    [
        ("", "POST repos/o/r/issues/7/comments", "", 5),
        ("42", "PATCH repos/o/r/issues/comments/42", " fleet/staging", 9),
    ],
)
def test_the_workflows_steps_run(run, tmp_path_factory, earlier, call, more, hosts):
    """With stand-ins for the runner and for gh, and nodetune from the wheel that `init` wrote."""
    runner = tmp_path_factory.mktemp("runner")
    (wheel,) = Path("ci").glob("nodetune-*.whl")
    shutil.unpack_archive(wheel, runner / "site", "zip")
    for name, body in {
        "nodetune": f'PYTHONPATH={runner}/site exec {shlex.quote(sys.executable)} -m tuning "$@"',
        "gh": f'case "$*" in *--paginate*) echo {earlier};; *) echo "$*" >{runner}/call;; esac',
    }.items():
        (runner / name).write_text(f"#!/bin/sh\n{body}\n")
        (runner / name).chmod(0o755)
    shutil.copytree(ROOT / "examples/fleet", "fleet")
    commit()
    edit(PROFILE, "2", "4")
    commit()
    env = {
        "PATH": f"{runner}:{os.environ['PATH']}",
        "RUNNER_TEMP": str(runner),
        "GITHUB_STEP_SUMMARY": str(runner / "summary"),
        "GITHUB_REPOSITORY": "o/r",
        "NUMBER": "7",
    }
    workflow = yaml.safe_load(Path(".github/workflows/nodetune.yml").read_text())
    env["INVENTORIES"] = workflow["env"]["INVENTORIES"] + more
    install, *scripts = (step["run"] for step in workflow["jobs"]["plan"]["steps"] if "run" in step)
    assert list(Path().glob(install.split()[-1])) == [wheel]
    for script in scripts:
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=env, check=True)
    assert f"**1 of {hosts} hosts would change**" in (runner / "summary").read_text("utf-8")
    assert f"{call} -F body=@{runner}/plan.md" in (runner / "call").read_text()
    assert markdown.MARK in scripts[-1]
    for package in program.NODE_PACKAGES:
        ours = {
            name: each
            for name, each in tree(ROOT / "tuning" / package).items()
            if ".pyc" not in name
        }
        assert ours.items() <= tree(runner / "site/tuning" / package).items()


def test_the_hook_passes_and_then_catches_a_deleted_profile(run):
    (hook,) = yaml.safe_load(Path(".pre-commit-config.yaml").read_text())["repos"][0]["hooks"]
    files = [name for name in tree(".") if re.search(hook["files"], name)]
    command = hook["entry"].removeprefix("nodetune ")
    assert (len(files), run(f"{command} {' '.join(files)}").code) == (6, 0)
    PROFILE.unlink()
    assert run(command).code == 2


def test_init_ci_renews_the_wheel_and_keeps_the_users_files(run):
    (wheel,) = Path("ci").glob("*")
    Path(".pre-commit-config.yaml").write_text("mine")
    before = tree(".")
    wheel.rename("ci/nodetune-0.0.1-py3-none-any.whl")
    done = run("init --ci")
    assert (done.code, tree(".")) == (0, before)
    assert "Kept .pre-commit-config.yaml" in done.out


def test_a_set_that_changes_numa_node_since_the_revision_is_named(run):
    shutil.copy(WORKER, EDGE)
    PROFILE.write_text("version: 1\npools: {reclaimed: {cpus: 4}}\n")
    commit()
    edit(PROFILE, "pools:", "reserved: {cpus: 2}\npools:")
    (host,) = run(f"{AGAINST} --limit edge-1 --format json").hosts
    assert "reclaimed moves from NUMA node 1 to NUMA node 0" in " ".join(host["warnings"])
    assert "pools.reclaimed.numaNodes" in run(f"{AGAINST} --format markdown").out
