"""The one file that runs on nodes: the code below the line, and PyYAML.

A bundle is that file and a profile, as one script. It is ASCII, so that any channel carries it.
"""

import base64
import functools
import hashlib
import importlib.metadata
import inspect
import io
import json
import os
import zipfile
import zlib
from pathlib import Path

import yaml

from tuning.fleet.packaging import bundle_start
from tuning.host.drivers import program_digest
from tuning.model import codec, layout
from tuning.model.wire import BundledProfile
from tuning.profile.loader import Profile
from tuning.version import __version__

NODE_PACKAGES = ("agent", "engine", "features", "host", "model")
_MAIN = f"""\
import sys
import zipimport

if sys.hexversion < 0x03090000:  # the console command, on a node whose default is too old
    import os

    unit = "{layout.UNIT_DIR}/{layout.BOOT_UNIT}"
    for line in open(unit, "rb") if os.path.exists(unit) else ():
        python = os.fsdecode(line.partition(b"ExecStart=")[2].partition(b" -I ")[0])
        if os.path.exists(python) and not os.path.samefile(python, sys.executable):
            os.execv(python, [python, "-I", *sys.argv])
    sys.exit(sys.executable + " is too old\\nRun this with Python 3.9 or later.")


class Importer(zipimport.zipimporter):
    def get_filename(self, fullname):
        # zipimport's own compiles the module to find this out, and then again to run it.
        ending = "/__init__.py" if self.is_package(fullname) else ".py"
        return self.archive + "/" + self.prefix + fullname.rpartition(".")[2] + ending

    def create_module(self, spec):  # without these two, Python 3.9 would never call get_code
        return None

    def exec_module(self, module):
        exec(self.get_code(module.__spec__.name), vars(module))


sys.path_hooks.insert(0, Importer)
sys.path_importer_cache.pop(sys.path[0], None)

import dataclasses
import gc
from tuning.host import cache


def get_code(importer, fullname):
    path = importer.get_filename(fullname)
    return kept.compiled(importer.get_data(path), "nodetune" + path[len(importer.archive) :])


def run_generated(source, *scopes):
    exec(kept.compiled(source.encode(), "<string>"), *scopes)


kept = cache.current = cache.Cache(cache.FOLDER, "{layout.PROGRAM}")
Importer.get_code = get_code
dataclasses.exec = run_generated  # it compiles each class's methods, at every start
if sys.argv[1:] != ["agent"]:
    gc.set_threshold(50000)  # a short life needs few collections

from tuning.agent.main import main

try:
    sys.exit(main(sys.path[0]))
finally:
    kept.save()
    gc.freeze()  # nothing is left to collect for
"""
HEADER = "#!/usr/bin/env python3\n# A nodetune bundle. "


def _members() -> dict[str, bytes]:
    home = Path(__file__).parents[2]
    # The package's own __init__ is the public API, which nodes do not need.
    members = {"__main__.py": _MAIN.encode(), "tuning/__init__.py": b""}
    folders = {f"tuning/{name}": home / name for name in NODE_PACKAGES}
    folders["yaml"] = Path(yaml.__file__).parent
    for file in importlib.metadata.files("pyyaml") or []:
        if file.name.startswith("LICENSE"):
            members["yaml/LICENSE"] = file.read_binary()
    for prefix, folder in folders.items():
        for path in folder.rglob("*.py"):
            members[f"{prefix}/{path.relative_to(folder).as_posix()}"] = path.read_bytes()
    return members


@functools.cache
def node_program() -> bytes:
    """The same sources give the same bytes anywhere: no dates, and no compressor's choices."""
    buffer = io.BytesIO()
    buffer.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(buffer, "a") as archive:
        for name, content in sorted(_members().items()):
            archive.writestr(zipfile.ZipInfo(name), content.replace(b"\r\n", b"\n"))
    return buffer.getvalue()


@functools.cache
def node_digest() -> str:
    return program_digest(node_program())


def bundle_text(profile: Profile) -> str:
    # With no folders in it, a bundle is the same from any checkout.
    sources = {key: os.path.basename(each) for key, each in profile.document.sources.items()}
    carried = json.dumps(codec.encode(BundledProfile(profile.intent, sources)))
    content = carried.encode() + b"\n" + node_program()
    packed = base64.encodebytes(zlib.compress(content, 9)).decode()
    return (
        f"{HEADER}Profile {profile.name!a}, nodetune {__version__}.\n"
        "# Run as root, it tunes the machine that it runs on. See --help.\n"
        f"{inspect.getsource(bundle_start)}\n\n"
        f'sys.exit(start("{hashlib.sha256(content).hexdigest()}", """\n{packed}"""))\n'
    )
