import json
from typing import NamedTuple

import gevent.monkey
import pytest
from pyinfra.api.exceptions import ConnectError
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.connectors.util import CommandOutput, OutputLine

from tests.support.fake_fleet import FakeFleet
from tests.support.fake_node import bare  # noqa: F401
from tuning.cli.main import run
from tuning.fleet.rollout import drain, runs, update


class Done(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def document(self):
        return json.loads(self.out)

    def each(self, key):
        return [host[key] for host in self.document["hosts"]]


@pytest.fixture
def fleet(bare, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_STATE_HOME", "KUBECONFIG", "FORCE_COLOR", runs.FOLDER_VARIABLE):
        monkeypatch.delenv(name, raising=False)
    return FakeFleet(tmp_path)


@pytest.fixture
def nodetune(fleet, monkeypatch, capsys):
    """In this process, with all of pyinfra but its SSH client."""

    def connect(connector):
        try:
            fleet.hosts[connector.host.name].happen("connect")
        except OSError as error:
            raise ConnectError(str(error)) from None

    def run_shell_command(connector, _command, _stdin, **_):
        gevent.sleep(0)  # as a network would, let the other hosts on
        line = fleet.hosts[connector.host.name].answer(_stdin)
        return True, CommandOutput([OutputLine("stdout", line)])

    def nodetune(command, text=False):
        capsys.readouterr()
        fleet.events.clear()
        return Done(
            run([*command.split(), *([] if text else ["--format=json"])]), *capsys.readouterr()
        )

    monkeypatch.setattr(gevent.monkey, "patch_all", lambda: None)
    monkeypatch.setattr(SSHConnector, "connect", connect)
    monkeypatch.setattr(SSHConnector, "disconnect", lambda connector: None)
    monkeypatch.setattr(SSHConnector, "run_shell_command", run_shell_command)
    monkeypatch.setattr(update, "POLL", 0.01)
    monkeypatch.setattr(update, "SECOND_LOOK", 0)
    monkeypatch.setattr(drain, "POLL", 0.01)
    return nodetune
