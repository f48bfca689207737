"""What a reader of a pull request's comment learns without unfolding anything."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.cli.test_offline import EDGE, WORKER, nodetune, tree  # noqa: F401
from tests.cli.test_review import AGAINST, INVENTORY, PROFILE, commit, copies, edit, git, run  # noqa: F401
from tests.support.machines import ROOT, regular
from tuning.fleet.inventory.hosts import expand
from tuning.fleet.job import Goal, Job
from tuning.fleet.offline.examine import Examiner
from tuning.fleet.offline.shields import shields
from tuning.fleet.views import gfm, markdown
from tuning.model import codec
from tuning.profile.documents import load_snapshot
from tuning.profile.loader import load_profile
from tuning.profile.yaml_file import Document

COMMENT = f"{AGAINST} --format markdown"
SNAPSHOT = Path("inventory/snapshots/node-000.json")


def said(comment, label):
    """By host, what the opening's lines with this label say of it."""
    opening = re.split("<details>|\n### ", comment)[0]
    lines = re.findall(rf"^- \*\*{label}\*\* on ((?:`[^`]+`(?:, )?)+)(.*)", opening, re.M)
    ranges = ((each, rest) for names, rest in lines for each in re.findall("`([^`]+)`", names))
    return {name: rest for each, rest in ranges for name in expand(each)}


def rows(comment):
    return [line[2:-2].split(" | ") for line in comment.split("\n\n")[2].splitlines()[2:]]


def rendered(text):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)


def refit(path, topology):
    Path(path).write_text(codec.to_json(replace(load_snapshot(Path(WORKER)), topology=topology)))


@pytest.fixture
def example(run, monkeypatch):  # noqa: F811
    """In a repository's copy of the example fleet."""
    shutil.copytree(ROOT / "examples/fleet", "fleet")
    commit()
    git("branch", "-M", "main")
    monkeypatch.chdir("fleet")
    return run


def test_a_pull_request_against_the_example_fleet(example):
    edit("profiles/colocation.yaml", "cpus: 5%", "cpus: 10%")
    edit("profiles/dpdk.yaml", "count: 2048", "count: 1024")
    text = example(f"{COMMENT} -i staging -i production").out
    assert text.splitlines()[1] == "## nodetune plan for `staging`, `production`"
    colocation = ["stage-colo-1", "stage-colo-2", "prod-colo-1", "prod-colo-2", "prod-colo-4"]
    dpdk = ["stage-dpdk-1", "prod-dpdk-1", "prod-dpdk-2", "prod-dpdk-3"]
    risks = said(text, "May drain")
    assert set(said(text, "Kubelet restart")) == set(risks) == {*colocation, *dpdk}
    assert all("less allocatable CPU; shared shrinks" in risks[name] for name in colocation)
    assert all("less allocatable `hugepages-2Mi`" in risks[name] for name in dpdk)
    ((exempt, why),) = said(text, "Exempt").items()
    path, line = re.search(r"`(\S+):(\d+)` keeps `reserved.cpus`", why).groups()
    assert "overrides: {reserved: {cpus" in Path(path).read_text().splitlines()[int(line) - 1]
    assert (exempt, rendered(text).split("</table>")[0].count("<tr>")) == ("prod-colo-3", 1 + 7)
    guide = (ROOT / "docs/guides/ci.md").read_text("utf-8")
    command = re.search("^nodetune (plan -i production.*)", guide, re.M)[1]
    shown = "\n".join(re.findall("^> ?(.*)", guide, re.M))
    assert example(command).out.startswith(f"{markdown.MARK}\n{shown}\n\n### ")


def test_an_override_may_shield_a_host_from_part_of_a_change(example):
    edit("profiles/colocation.yaml", "cpus: 20%", "cpus: 30%")
    edit("profiles/colocation.yaml", "minCpus: 2", "minCpus: 4")
    edit("profiles/gpu.yaml", "memory: 3%", "memory: 4%")
    command = f"{AGAINST} -i staging -i production"
    text = example(f"{command} --format markdown").out
    assert list(said(text, "Exempt")) == ["stage-gpu-1"]
    partly = said(text, "Partly exempt")
    assert {name: re.findall("keeps `(.*?)`", why) for name, why in partly.items()} == {
        "stage-colo-1": ["pools.reclaimed.cpus"],
        "stage-colo-2": ["pools.reclaimed.cpus"],
        "prod-colo-3": ["reserved.cpus"],  # which is above the new bound already
    }
    assert "! Exempt on stage-gpu-1: the override at staging/hosts.yaml" in example(command).out
    document = json.loads(example(f"{command} --format json").out)
    (shield,) = next(each for each in document["hosts"] if each["name"] == "stage-gpu-1")[
        "shielded"
    ]
    assert (shield["key"], shield["value"]) == ("reserved.memory", "1Gi")
    assert document["inventories"] == ["staging", "production"]


def test_a_row_has_each_side(run):  # noqa: F811
    def vary(data, index):
        data["topology"]["memory_bytes"] = (128 - index) << 30

    copies(3, snapshot=WORKER, vary=vary)
    pages = "kernel: {hugePages: [{size: 1Gi, count: 4, numaNodes: [1], atBoot: true}]}"
    PROFILE.write_text(f"version: 1\nreserved: {{cpus: 2}}\n{pages}")
    commit()
    edit(PROFILE, "cpus: 2", "cpus: 4")
    edit(PROFILE, "count: 4", "count: 8")
    assert rows(run(COMMENT).out) == [
        [
            "**3 hosts**, `edge`<br>`node-[000:002]`",
            "reserved `0,16` → **`0-1,16-17`**<br>shared `1-15,17-31` → **`2-15,18-31`**",
            "CPUs 30 → **28**<br>memory 121.9Gi to 123.9Gi → **117.9Gi to 119.9Gi**",
            "4 × 1Gi on node 1 → **8 × 1Gi on node 1**",
            "**reboot**<br>**may drain**<br>**kubelet restart**",
        ]
    ]


def test_may_drain_is_in_every_format_and_never_under_no_drains(run):  # noqa: F811
    edit("profiles/kubelet-static.yaml", "cpus: 4", "cpus: 8")
    text = run(COMMENT).out
    assert ("May drain: 1 " in text, "Drain" in text) == (True, False)
    assert "`cpu_manager_state` is deleted" in said(text, "May drain")["db-1.example.com"]
    assert re.search(r"may drain +1 host: db-1.example.com\n +cpu_manager_state", run(AGAINST).out)
    hosts = run(f"{AGAINST} --format json").hosts
    assert [each["name"] for each in hosts if each["may_drain"]] == ["db-1.example.com"]


def test_a_restart_that_takes_nothing_away_is_no_risk(run):  # noqa: F811
    edit(PROFILE, "2", "4")
    commit()
    edit(PROFILE, "4", "2")
    text = run(COMMENT).out
    assert (list(said(text, "Kubelet restart")), "May drain: 0" in text) == (["edge-1"], True)


def test_a_set_that_changes_numa_node_is_in_the_opening(run):  # noqa: F811
    copies(1, snapshot=WORKER)
    PROFILE.write_text("version: 1\nreserved: {cpus: 2}\npools: {web: {cpus: 12}}")
    commit()
    edit(PROFILE, "cpus: 2", "cpus: 6")
    move = "web moves from NUMA node 0 to NUMA node 1"
    assert move in said(run(COMMENT).out, "NUMA node change")["node-000"]
    assert move in run(AGAINST).out


@pytest.mark.parametrize("target", ["--offline", f"-p {PROFILE} --machine {SNAPSHOT}"])
def test_each_side_is_planned_on_its_own_hardware(run, target):  # noqa: F811
    copies(2, snapshot=WORKER)
    PROFILE.write_text("version: 1\nreserved: {cpus: 2}\nisolated: {numaNodes: [1]}")
    commit()
    refit(SNAPSHOT, regular(2, 2, 32, 2, node_gib=128))
    before, command = tree("."), f"plan {target} --against HEAD --check"
    done = run(f"{command} --format json")
    host, *others = done.hosts
    assert (done.code, tree(".")) == (3, before)
    assert (host["cpus_before"]["isolated"], host["cpus"]["isolated"]) == (
        "8-15,24-31",
        "16-31,48-63",
    )
    assert {"32 → 64 CPUs", "128Gi → 256Gi of memory"} <= set(host["hardware_changes"])
    assert not any("NUMA node" in each for each in host["warnings"]), "it stays on node 1"
    assert all((each["changes"], each["hardware_changes"]) == ([], []) for each in others)
    text = run(f"{command} --format markdown").out
    assert "32 → 64 CPUs" in said(text, "Hardware changed")["node-000"]
    assert rows(text)[0][2] == "CPUs 30 → **62**<br>memory 127.9Gi → **255.9Gi**"
    assert "Hardware changed on node-000: 32 → 64 CPUs" in run(command).out


def test_only_real_differences_count_as_hardware(run):  # noqa: F811
    def vary(data, index):
        topology = data["topology"]
        if index == 0:
            topology["memory_bytes"] -= 1 << 20
            data["note"] = "recorded again"
        elif index == 1:
            topology["memory_bytes"] //= 2
        else:
            topology["memory_bytes"] *= 4
            topology["device_nodes"]["eth9"] = 1

    copies(3, snapshot=WORKER)
    commit()
    copies(3, snapshot=WORKER, vary=vary)
    assert [each["hardware_changes"] for each in run(f"{AGAINST} --format json").hosts] == [
        [],
        ["128Gi → 64Gi of memory"],
        ["128Gi → 256Gi of memory", "eth9 on NUMA node 1 is new"],
    ]
    assert "**2 of 3 hosts would change**" in run(COMMENT).out


def test_links_and_reference_snapshots_are_followed(run):  # noqa: F811
    kind = Path("inventory/snapshots/kind.json")
    shutil.copy(EDGE, kind)
    Path("inventory/snapshots/a.json").symlink_to("kind.json")
    Path("inventory/snapshots/b.json").symlink_to("edge-1.json")
    group = f"profile: ../{PROFILE}, hosts: [a, b, c], referenceSnapshot: snapshots/kind.json"
    INVENTORY.write_text(f"version: 1\ngroups: {{g: {{{group}}}}}")
    commit()
    shutil.copy(WORKER, kind)
    Path("inventory/snapshots/b.json").unlink()
    shutil.copy(WORKER, "inventory/snapshots/b.json")
    assert set(said(run(COMMENT).out, "Hardware changed")) == {"a", "b", "c", "g@reference"}


def test_a_snapshot_that_was_damaged_is_only_noted(run):  # noqa: F811
    good = Path(EDGE).read_text()
    Path(EDGE).write_text("{")
    commit()
    Path(EDGE).write_text(good)
    done = run(AGAINST)
    assert (done.code, f"HEAD:{EDGE}" in done.out, "0 of 5" in done.out) == (0, True, True)


@pytest.mark.parametrize(
    ("before", "after", "shielded"),
    [
        ([4, 8], [6, 8], True),
        ([4], [6, 4], True),  # the same pull request adds the exception
        ([4, 5, 8], [4, 6, 8], True),  # the host's override, from its group's
        ([4, 8], [4, 6, 8], True),
        ([4, 5, 8], [4, 8], True),
        ([4, None], [6, None], True),
        ([4, 8], [4, 8], False),
        ([4], [4, 4], False),
        ([4, 8], [6, 10], False),
        ([4, 8], [8], False),
        ([4], [4, 8], False),
    ],
)
def test_a_shield_holds_a_value_that_changes_under_it(before, after, shielded):
    def layers(values):
        return [Document({"a": {"b": each}}, {"": f"f:{n}"}) for n, each in enumerate(values)]

    found = [(each.key, each.source, each.value) for each in shields(layers(before), layers(after))]
    assert found == [("a.b", f"f:{len(after) - 1}", after[-1])] * shielded


def test_a_section_that_an_override_removes_shields_its_keys():
    def layers(count):
        files = Document({"isolated": {"cpus": count, "near": f"eth{count}"}}, {"": "p:1"})
        return [files, Document({"isolated": None, "reserved": {"cpus": 2}}, {"": "i:3"})]

    assert [(each.key, each.value) for each in shields(layers(4), layers(8))] == [
        ("isolated", None)
    ]


@pytest.mark.parametrize(
    "text", ["@all #1 <b>x</b> [a](b) *x* _x_ ~~x~~ www.a.com", "a|b \\| `x", "`` ` `a`b &lt; :x:"]
)
def test_names_stay_text(text):
    html = rendered(gfm.table("ab", [[gfm.prose(f"keeps {text} so"), gfm.code(text)]]))
    first, second = re.findall("<td>(.*)</td>", html)
    assert re.sub("<code>.*?</code>|[ :;]", "", first) == "keepsso"
    assert re.fullmatch("<code>[^<]*</code>", second)


@pytest.mark.parametrize("pattern", ["w-{:04}.example.com", "ip-10-{0}-{0}.compute.internal"])
def test_5000_hosts_fit_and_are_all_counted(run, pattern):  # noqa: F811
    examiner, snapshot, profile = Examiner(), load_snapshot(Path(EDGE)), load_profile(PROFILE)
    names = [pattern.format(index) for index in range(5000)]
    profiles = [replace(profile, name=f"pool-{index}") for index in range(2500)]
    job = examiner.examined(Job("", Goal.APPLY, profile), snapshot)
    jobs = [replace(job, name=name, profile=profiles[n // 2]) for n, name in enumerate(names)]
    text = markdown.comment(jobs, False, None)
    assert len(text.encode()) <= markdown.MAX_BYTES
    assert "May drain: 5000 · Kubelet restart: 5000" in text
    assert f"And {5000 - 2 * len(rows(text))} more hosts" in text
    listed = said(text, "May drain")
    assert list(listed) == names if "w-" in pattern else "5000 in all" in listed[names[0]]
