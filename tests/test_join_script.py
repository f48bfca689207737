"""The bundle guide's script for joining last, with every command that it runs replaced."""

import re
import subprocess

import pytest

from tests.support.machines import ROOT


@pytest.mark.parametrize(
    ("codes", "steps"),
    [
        ([0, 0], ["join"]),
        ([3, 0, 0], ["reboot", "join"]),
        ([3, 3], ["reboot"]),
        ([1, 2], []),
    ],
)
def test_a_machine_joins_only_once_it_is_tuned(codes, steps, tmp_path):
    guide = (ROOT / "docs/guides/bundle.md").read_text("utf-8")
    (script,) = re.findall(r"```sh\n#!/bin/sh\n(.*?)```", guide, re.S)
    script = script.replace("/etc/kubernetes/", "").replace("/var/lib/", "")
    stubs = 'python3() { return "$CODE"; }; systemctl() { echo "$1"; }\n'
    stubs += 'kubeadm() { echo "$1"; touch kubelet.conf; }\n'
    commands = (["sh", "-c", f"CODE={code}; {stubs}{script}"] for code in codes)
    boots = [subprocess.run(e, cwd=tmp_path, capture_output=True, check=False) for e in commands]
    assert b"".join(each.stdout for each in boots).decode().split() == steps
