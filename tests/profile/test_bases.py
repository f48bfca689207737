"""`extends` with a list, and the sources of a merged profile's values."""

from pathlib import Path

import pytest

from tuning.model.errors import InputError
from tuning.profile.bases import MAX_FILES
from tuning.profile.loader import load_profile


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(top, **files):
        for name, text in {"top": f"version: 1\n{top}", **files}.items():
            Path(name).write_text(text)
        values = load_profile(Path("top")).values()
        del values["version"]
        return {key: (each.value, each.source) for key, each in values.items()}

    return load


def test_later_files_win_and_the_profile_beats_them_all(load):
    a, b = "reserved: {cpus: 2, memory: 1Gi}\nwholeCores: no", "reserved:\n  cpus: 4"
    assert load("extends: [a, b]\nwholeCores: yes", a=a, b=b) == {
        "reserved.cpus": (4, "b:2"),
        "reserved.memory": ("1Gi", "a:1"),
        "wholeCores": ("yes", "top:3"),
    }
    assert load("extends: [a, b, ./a]")["reserved.cpus"] == (2, "a:1")
    assert load("extends: []") == load("extends: null") == {}


def test_a_shared_base_undoes_nobodys_change(load):
    files = {
        "base": "reserved: {cpus: 2, memory: 1Gi}\nisolated: {cpus: 2}",
        "pool": "extends: base\nreserved: {cpus: 4}\nisolated: null",
        "prod": "extends: [weak, base]\nreserved: {memory: 2Gi}",
        "weak": "reserved: {cpus: 9}",
    }
    assert load("extends: [pool, prod]", **files) == {
        "reserved.cpus": (4, "pool:2"),
        "reserved.memory": ("2Gi", "prod:2"),
        "isolated": (None, "pool:3"),
    }


def test_null_in_a_later_file_removes_what_an_earlier_one_gave(load):
    a = "isolated: {cpus: 2}\ncolocation: {batch: true}"
    found = load(
        "extends: [a, b]\nisolated: {sockets: [1]}",
        a=a,
        b="isolated: null\ncolocation: {batch: null}",
    )
    assert found == {"isolated.sockets": ([1], "top:3"), "colocation.batch": (False, "b:2")}


def test_a_replaced_list_leaves_no_line_behind(load):
    base = "blkio:\n- path: /a\n  weights: {system: 5}\n- {path: /b, weights: {system: 5}}"
    found = load("extends: base\nblkio: [{device: /dev/sda, weights: {shared: 5}}]", base=base)
    assert found == {
        "blkio.0.device": ("/dev/sda", "top:3"),
        "blkio.0.weights.shared": (5, "top:3"),
    }
    assert load_profile(Path("top")).document.source_of("blkio.0.path") == "top:3"


def test_a_merge_key_gives_the_line_of_the_parent_that_won(load):
    text = "pools:\n  a: &a {cpus: 2}\n  b: &b {cpus: 4}\n  c: {<<: [*a, *b]}"
    assert load(text)["pools.c.cpus"] == (2, "top:3")


@pytest.mark.parametrize(
    ("top", "said"),
    [
        ("extends:\n- a\n- gone", "top:4: extends: there is no file gone"),
        ("extends:\n- a\n- null", "top:4: extends: expected a path"),
        ("extends: [a, loop]", "loop:1: extends: a cycle: top → loop → top"),
        ("extends: [b, a]", "top:2: extends: a and b would each have to win"),
    ],
)
def test_faults(load, top, said):
    with pytest.raises(InputError, match=f"^{said}"):
        load(top, a="reserved: {cpus: 2}", b="extends: a", loop="extends: [a, top]")


def test_diamonds_cost_one_reading_a_file_and_files_have_a_limit(load):
    names = [[f"f{level}-{each}" for each in range(4)] for level in range(14)]
    files = {n: f"extends: {below}" for row, below in zip(names, [*names[1:], []]) for n in row}
    assert load(f"extends: {names[0]}", **files) == {}
    many = {f"m{each}": "wholeCores: true" for each in range(MAX_FILES)}
    with pytest.raises(InputError, match=f"limit of {MAX_FILES} files"):
        load(f"extends: {list(many)}", **many)
