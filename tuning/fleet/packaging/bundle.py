"""A profile and the node's code, as one script. It is ASCII, so that any channel carries it."""

from __future__ import annotations

import base64
import hashlib
import inspect
import json
import os
import zlib

import tuning
from tuning.fleet.packaging import bundle_start
from tuning.fleet.packaging.program import node_program
from tuning.model import codec
from tuning.model.wire import BundledProfile
from tuning.profile.loader import Profile

HEADER = "#!/usr/bin/env python3\n# A nodetune bundle. "


def bundle_text(profile: Profile) -> str:
    # With no folders in it, a bundle is the same from any checkout.
    sources = {key: os.path.basename(each) for key, each in profile.document.sources.items()}
    carried = json.dumps(codec.encode(BundledProfile(profile.intent, sources)))
    content = carried.encode() + b"\n" + node_program()
    packed = base64.encodebytes(zlib.compress(content, 9)).decode()
    start = inspect.getsource(bundle_start)
    return (
        f"{HEADER}Profile {profile.name!a}, nodetune {tuning.__version__}.\n"
        "# Run as root, it tunes the machine that it runs on. See --help.\n"
        f"{start}\n\n"
        f'sys.exit(start("{hashlib.sha256(content).hexdigest()}", """\n{packed}"""))\n'
    )
