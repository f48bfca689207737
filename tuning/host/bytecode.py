"""Compiled code, kept in memory between runs of `follow`: the archive holds only source.

A file is named for the hash of all that it was made from, so none is ever stale.
"""

import contextlib
import hashlib
import marshal
import os
import sys
from types import CodeType
from zipimport import zipimporter

FOLDER = "/run/nodetune.code"  # only root can make a folder there


def kept_code(importer: zipimporter, module: str, folder: str = FOLDER) -> CodeType:
    """In place of the importer's `get_code`."""
    filename = importer.get_filename(module)
    source = importer.get_data(filename)
    key = hashlib.sha256(repr((sys.version, filename)).encode() + source).hexdigest()
    path, draft = f"{folder}/{key}", f"{folder}/{os.getpid()}"
    with contextlib.suppress(OSError), open(path, "rb") as kept:
        code: CodeType = marshal.loads(kept.read())
        return code
    code = compile(source, filename, "exec", dont_inherit=True)
    with contextlib.suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        with open(draft, "wb") as file:
            marshal.dump(code, file)
        os.replace(draft, path)
    return code
