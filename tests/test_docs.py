"""The manual's links resolve, its paths exist, and its offline commands print what it shows."""

import re
import shlex

import pytest

from tests.support.machines import ROOT
from tuning.cli.main import run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^ *```.*?^ *```$", re.S | re.M)
OWN_PATH = re.compile(r"(?<![\w./-])(?:tests|tuning|docs)/[\w./-]*")
OWN_MODULE = re.compile(r"\btests(?:\.\w+)+")
# These show, as an example, files that the reader is to add.
WORKED_EXAMPLES = {"add-a-knob.md", "add-a-feature.md"}


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    """Each relative link's file and anchor."""
    for link in re.findall(r"\]\(([^):]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@each_of(PAGES)
def test_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    assert set(PAGES) - {path for path, _ in links(index)} <= {index, ROOT / "README.md"}


@each_of(PAGES)
def test_repository_paths_exist(page):
    text = prose(page) if page.name in WORKED_EXAMPLES else page.read_text("utf-8")
    paths = [each.rstrip(".") for each in OWN_PATH.findall(text)]
    paths += [each.replace(".", "/") + ".py" for each in OWN_MODULE.findall(text)]
    assert not [path for path in paths if not (ROOT / path).exists()]


def test_pages_named_in_code_and_profiles_exist():
    files = [*(ROOT / "tuning").rglob("*.py"), *(ROOT / "profiles").iterdir()]
    text = "\n".join(each.read_text("utf-8") for each in files)
    assert not [
        path for path in re.findall(r"docs/[\w/-]+\.md", text) if not (ROOT / path).exists()
    ]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("tutorial", 3),
        ("guides/block-io", 1),
        ("guides/cpu-lists", 2),
        ("guides/low-latency", 1),
        ("guides/memory-and-burst", 1),
        ("guides/environments", 3),
        ("guides/gpu-node", 2),
        ("guides/dpdk-node", 3),
        ("guides/scheduler", 2),
    ],
)
def test_offline_commands_print_what_the_page_shows(name, count, tmp_path, monkeypatch, capsys):
    """A line of `...` stands for any lines."""
    text = (ROOT / f"docs/{name}.md").read_text("utf-8")
    for variable in ("FORCE_COLOR", "COLUMNS", "GITHUB_ACTIONS"):
        monkeypatch.delenv(variable, raising=False)
    assert run(["init", str(tmp_path)]) == 0
    monkeypatch.chdir(ROOT / "examples/fleet" if name == "guides/environments" else tmp_path)
    for path, content in re.findall(r"Save this as `(\S+)`:\n\n```yaml\n(.*?)```", text, re.S):
        (tmp_path / path).write_text(content, "utf-8")
    samples = re.findall(r"^\$ nodetune (.*)\n((?:(?!\$ |```).*\n)*)", text, re.M)
    offline = [
        each for each in samples if re.search("--offline|--machine|^validate|^show", each[0])
    ]
    assert len(offline) == count
    for command, shown in offline:
        capsys.readouterr()
        assert run(shlex.split(command)) == 0
        printed = capsys.readouterr().out.rstrip() + "\n"
        pattern = "(?:.*\n)*".join(map(re.escape, re.split(r"^\.\.\.\n", shown, flags=re.M)))
        assert re.fullmatch(pattern, printed), f"`nodetune {command}` now prints:\n{printed}"


def test_the_table_of_input_limits_has_the_codes_figures():
    from tuning.fleet.fit.workloads import MAX_PODS
    from tuning.fleet.inventory import hosts, node_groups, ranges
    from tuning.fleet.inventory.ansible import templates, yaml_files
    from tuning.fleet.offline import saved_plan
    from tuning.profile import bases, documents, kube_files, layers, loader, yaml_file

    rows, subject = {}, ""
    text = (ROOT / "docs/reference/limits.md").read_text("utf-8")
    for first, what, number, unit in re.findall(
        r"^\|(.*)\| (\w+).* \| ([\d,]+)(.*) \|$", text, re.M
    ):
        subject = first.strip() or subject
        rows[f"{subject}: {what}"] = int(number.replace(",", "")) << (20 if unit == " MiB" else 0)
    wanted = {
        "A profile, or a nodetune inventory: Size": yaml_file.MAX_BYTES,
        "A profile, or a nodetune inventory: Nesting": yaml_file.MAX_DEPTH,
        "A profile, or a nodetune inventory: Aliases": yaml_file.MAX_ALIASES,
        "A profile: Profiles": loader.MAX_EXTENDS,
        "A profile: Files": bases.MAX_FILES,
        "Any inventory: Hosts": hosts.MAX_HOSTS,
        "Any inventory: Overrides": layers.MAX_OVERRIDES,
        "A host's name, or a `--limit` pattern: Characters": ranges.MAX_NAME,
        "An Ansible inventory: Size": yaml_files.MAX_BYTES,
        "An Ansible inventory: Characters": templates.MAX_LENGTH,
        "A snapshot: Size": documents.MAX_SNAPSHOT_BYTES,
        "A group's recorded Nodes: Size": node_groups.MAX_RECORD_BYTES,
        "A saved plan: Size": saved_plan.MAX_BYTES,
        "A file for `fit`: Size": kube_files.MAX_BYTES,
        "A file for `fit`: Pods": MAX_PODS,
    }
    assert {name: rows.get(name) for name in wanted} == wanted
