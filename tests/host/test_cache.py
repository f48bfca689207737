import pytest

from tests.support.fake_node import MINIMAL
from tuning.host import cache


@pytest.fixture
def answer(tmp_path):
    def answer(source, kept=None):
        found, kept = {}, kept or cache.Cache(str(tmp_path / "code"), str(tmp_path / "program"))
        exec(kept.compiled(source.encode(), "module.py"), found)
        return found["answer"]

    return answer


def test_code_is_compiled_once_for_each_source(tmp_path, monkeypatch, answer):
    (tmp_path / "program").touch()
    folder = tmp_path / "code"
    assert [answer(f"answer = {each}") for each in (1, 2)] == [1, 2]
    assert (len(list(folder.iterdir())), folder.stat().st_mode & 0o777) == (2, 0o700)
    monkeypatch.setattr(cache, "compile", None, raising=False)
    assert answer("answer = 1") == 1


def test_nothing_is_kept_until_nodetune_is_installed(tmp_path, answer):
    kept = cache.Cache(str(tmp_path / "code"), str(tmp_path / "program"))
    assert (answer("answer = 1", kept), list(tmp_path.iterdir())) == (1, [])
    (tmp_path / "program").touch()
    kept.save()
    assert len(list((tmp_path / "code").iterdir())) == 1


def test_a_file_that_was_cut_short_is_made_anew(tmp_path, answer):
    (tmp_path / "program").touch()
    answer("answer = 1")
    (path,) = (tmp_path / "code").iterdir()
    path.write_bytes(path.read_bytes()[:20])
    assert (answer("answer = 1"), path.stat().st_size > 20) == (1, True)


def test_it_runs_where_nothing_can_be_kept(tmp_path, answer):
    for name in ("program", "code"):
        (tmp_path / name).touch()
    assert answer("answer = 3") == 3


def test_remove_takes_it_away(node):
    node.apply(MINIMAL)
    node.put(f"{cache.FOLDER}/module", "")
    node.apply("remove")
    assert not node.exists(cache.FOLDER)
