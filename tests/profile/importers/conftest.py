import re
from typing import NamedTuple

import pytest

from tuning.cli.main import run
from tuning.model.intent import Intent
from tuning.profile.loader import load_profile


class Imported(NamedTuple):
    text: str
    told: str
    intent: Intent

    @property
    def losses(self):
        """By field: its line, value and reason, as one line."""
        listed = self.text.partition("# Not carried over:\n")[2].partition("\n\n")[0]
        items = (" ".join(each.replace("\n#", " ").split()) for each in listed.split("# - ")[1:])
        return {re.split(r" \(line|: ", each)[0]: each for each in items}


@pytest.fixture
def attempt(tmp_path, monkeypatch, capsys):
    def attempt(content, *options, file="in"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        return run(["import", file, *options]), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    return attempt


@pytest.fixture
def imported(attempt, tmp_path):
    def imported(content, *options, file="in"):
        code, out, err = attempt(content, *options, file=file)
        assert code == 0, err
        (tmp_path / "out.yaml").write_text(out)
        return Imported(out, err, load_profile(tmp_path / "out.yaml").intent)

    return imported


@pytest.fixture
def refused(attempt):
    def refused(content, *options):
        code, out, err = attempt(content, *options)
        assert (code, out) == (2, "")
        assert "\n  " in err, "an error comes with a fix"
        return err

    return refused
