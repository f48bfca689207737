import zipfile
from zipimport import zipimporter

from tuning.host import bytecode


def answer(archive, source, folder):
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("module.py", source)
    found = {}
    exec(bytecode.kept_code(zipimporter(str(archive)), "module", str(folder)), found)
    return found["answer"]


def test_code_is_compiled_once_for_each_source(tmp_path, monkeypatch):
    archive, folder = tmp_path / "program", tmp_path / "code"
    assert [answer(archive, f"answer = {each}", folder) for each in (1, 2)] == [1, 2]
    assert (len(list(folder.iterdir())), folder.stat().st_mode & 0o777) == (2, 0o700)
    monkeypatch.setattr(bytecode, "compile", None, raising=False)
    assert answer(archive, "answer = 1", folder) == 1


def test_it_runs_where_nothing_can_be_kept(tmp_path):
    assert answer(tmp_path / "program", "answer = 3", tmp_path / "program/code") == 3
