"""Installing into an image. The machine that builds it is not the one that will run it, so this
reads no hardware and plans nothing: the boot unit does both."""

import fnmatch
import os
import posixpath
import re

from tuning.features.units.settings import agent_settings
from tuning.host import store
from tuning.host.drivers import file_drivers, program_digest
from tuning.host.machine import Machine
from tuning.model.errors import refusal
from tuning.model.idset import EMPTY
from tuning.model.intent import Intent
from tuning.model.kube.installers import KUBELET_UNITS
from tuning.model.layout import AGENT, UNIT_DIR
from tuning.model.setting import Setting
from tuning.model.snapshot import SNAPSHOT_VERSION, Kubelet, Snapshot, System
from tuning.model.topology import Topology

_PYTHON_HOMES = ("/usr/bin", "/bin", "/usr/local/bin")
_PYTHON_NAMES = (("python3",), ("python3.9", "python3.[1-9][0-9]"))
_MOST_LINKS = 8
_UNIT_HOMES = (
    f"{UNIT_DIR}/multi-user.target.wants",  # first, since RKE2 installs two units and enables one
    UNIT_DIR,
    *(f"{prefix}/lib/systemd/system" for prefix in ("/usr/local", "/usr", "")),
)


def image_settings(image: Machine, intent: Intent, program: bytes) -> list[Setting]:
    """Raises InputError for a tree that would not tune itself at boot."""
    if not _has(image, UNIT_DIR):
        fix = "Give the root of an image that has systemd installed."
        raise refusal(str(image.root), f"there is no {UNIT_DIR} here", fix)
    if _has(image, store.LEDGER) or _has(image, store.JOURNAL):
        cause = "this system has been tuned, and would keep that profile at boot"
        fix = "Run `nodetune remove` on it first, or run the bundle without --image."
        raise refusal(str(image.root), cause, fix)
    system, kubelet = System(python=_python(image)), Kubelet(unit=_kubelet_unit(image))
    snapshot = Snapshot(SNAPSHOT_VERSION, "", Topology(EMPTY, (), (), (), ()), system, kubelet)
    settings = agent_settings(intent, snapshot, program_digest(program))
    files = [each for each in settings if each.target != AGENT]
    for each in files:
        _require_inside(image, posixpath.dirname(each.target.name))
    return files


def install(image: Machine, settings: list[Setting], program: bytes) -> None:
    drivers = file_drivers(image, [program])
    for setting in settings:
        drivers[setting.target.kind].write(setting.target, setting.value)


def _has(image: Machine, path: str) -> bool:
    """An absolute link means nothing from outside the image, so it is not followed."""
    return os.path.lexists(image.path(path))


def _python(image: Machine) -> str:
    found = [
        f"{home}/{name}"
        for patterns in _PYTHON_NAMES
        for home in _PYTHON_HOMES
        for pattern in patterns
        for name in fnmatch.filter(image.names(home), pattern)
    ]
    for path in found:
        if not _is_too_old(image, path):
            return path
    cause = f"{found[0]} is too old" if found else "python3 is not installed here"
    raise refusal(str(image.root), cause, "Install Python 3.9 or later first.")


def _is_too_old(image: Machine, path: str) -> bool:
    """An image's programs may not run here, so the name that its links lead to has to tell."""
    for _ in range(_MOST_LINKS):
        if re.search(r"python3\.[0-8]m?$", path):
            return True
        path = posixpath.join(posixpath.dirname(path), image.link(path) or path)
    return False


def _kubelet_unit(image: Machine) -> str:
    units = (f"{home}/{name}.service" for home in _UNIT_HOMES for name in KUBELET_UNITS)
    return next((posixpath.basename(each) for each in units if _has(image, each)), Kubelet.unit)


def _require_inside(image: Machine, folder: str) -> None:
    if ".." in image.resolve(folder).split("/"):
        fix = "Run the bundle in a chroot of the image, with --image alone."
        raise refusal(str(image.path(folder)), "a link leads from here out of the image", fix)
