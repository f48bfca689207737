import json

import pytest
import yaml

from tuning.cli.main import run


@pytest.fixture
def fit_text(tmp_path, monkeypatch, capsys):
    """The exit code, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def fit_text(workload, *arguments, **files):
        command = ["fit", "pod.yaml", *arguments]
        for name, content in {"pod": workload, **files}.items():
            text = content if isinstance(content, (str, bytes)) else yaml.safe_dump(content)
            (tmp_path / f"{name}.yaml").write_bytes(text.encode() if type(text) is str else text)
            command += [f"--{name}", f"{name}.yaml"] if name != "pod" else []
        return run(command), *capsys.readouterr()

    return fit_text


@pytest.fixture
def fit(fit_text):
    """The document, with the exit code and the first node's answer beside its own keys."""

    def fit(workload, *arguments, **files):
        code, out, _ = fit_text(workload, "--format", "json", *arguments, **files)
        document = json.loads(out)
        return {"code": code, **document, **next(iter(document["nodes"]), {})}

    return fit
