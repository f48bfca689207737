"""Each module tells one story, in order, and leaves the guest untuned. Stories share a guest,
unless a module's `BOOT` holds other variables for `up.sh`."""

import os

import pytest

pytest.register_assert_rewrite(
    *(f"tests.lab.{name}" for name in ("harness", "io_story", "noise_story", "pod_story"))
)

from tests.lab.harness import SCRIPTS, Lab, run  # noqa: E402

KEEP = os.environ.get("LAB_KEEP")  # while writing tests: use the guest as it is, and leave it up


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("home"))
    yield lab
    if not KEEP:
        lab.script("down.sh")


@pytest.fixture(scope="module")
def lab(shared_lab, request):
    lab, wanted = shared_lab, getattr(request.module, "BOOT", {})
    if not KEEP and lab.started_with != wanted:
        lab.start_afresh(**wanted)
    failures = request.session.testsfailed
    yield lab
    started_with, lab.started_with = lab.started_with, None  # a failure must not pass to the next
    if request.session.testsfailed == failures:
        lab.delete_pods()
        if not lab.ssh("ls /var/lib/nodetune 2>/dev/null; true"):
            lab.started_with = started_with


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """The guest is gone by the time that somebody reads of a failure."""
    report = yield
    if report.failed and call.when == "call" and "lab" in item.fixturenames:
        journal = """journalctl -n 50 -u nodetune-agent
            journalctl -n 3000 | grep -Ev 'sshd|logind|session-|nodetune-agent' | tail -50"""
        command = ["timeout", "120", SCRIPTS / "ssh.sh", "1", journal]
        report.sections.append(("The guest's journal", run(command, check=False, input="").stdout))
    return report
