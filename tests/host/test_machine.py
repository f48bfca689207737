"""What a replaced file keeps."""

import errno
import os
import struct

import pytest

from tuning.host.machine import Machine

ACL, LABEL = "system.posix_acl_access", "security.selinux"
NOBODY = 0xFFFFFFFF
# Version 2, then the owner, user 7, the group, the mask and all others.
ENTRIES = [(1, 6, NOBODY), (2, 4, 7), (4, 0, NOBODY), (16, 4, NOBODY), (32, 0, NOBODY)]
USER_7_READS = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in ENTRIES)


def mark(path, name, value):
    try:
        os.setxattr(path, name, value)
    except (AttributeError, OSError):
        pytest.skip(f"this filesystem has no {name}")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "flags").write_text("old")
    return tmp_path / "flags"


@pytest.mark.parametrize(("name", "value"), [("user.origin", b"a\0b"), (ACL, USER_7_READS)])
def test_attributes_and_mode_survive(file, name, value):
    mark(file, name, value)
    mode = file.stat().st_mode
    Machine(file.parent).rewrite("/flags", "new")
    assert (file.read_text(), os.getxattr(file, name), file.stat().st_mode) == ("new", value, mode)


def test_it_gains_no_acl_from_its_folder(file):
    mark(file.parent, "system.posix_acl_default", USER_7_READS)
    Machine(file.parent).rewrite("/flags", "new")
    assert ACL not in os.listxattr(file)


@pytest.fixture
def labels(file, monkeypatch):
    """Attributes by file name, for those that only root may set."""
    held = {"flags": {LABEL: b"ours", "security.ima": b"hash"}, ".flags.new": {LABEL: b"etc_t"}}
    monkeypatch.setattr(os, "listxattr", lambda path: list(held[path.name]))
    monkeypatch.setattr(os, "getxattr", lambda path, name: held[path.name][name])
    monkeypatch.setattr(os, "setxattr", lambda path, k, v: held[path.name].update({k: v}))
    return held


def test_the_label_is_set_before_the_rename_and_a_hash_is_not(file, labels):
    Machine(file.parent).write("/flags", "new")
    assert labels[".flags.new"] == {LABEL: b"ours"}


def test_only_a_label_that_cannot_be_kept_stops_the_write(file, labels, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "setxattr", refuse)
    with pytest.raises(PermissionError, match="/flags"):
        Machine(file.parent).write("/flags", "new")
    assert (os.listdir(file.parent), file.read_text()) == (["flags"], "old")
    labels["flags"] = {LABEL: b"etc_t", "security.scanner": b"clean"}
    Machine(file.parent).write("/flags", "new")
    assert file.read_text() == "new"
