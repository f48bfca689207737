"""What `ansible_ssh_common_args` and its like say, as the keys of our own inventory."""

from __future__ import annotations

import getopt
import re
import shlex

_SSH_FLAGS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
PROXY_COMMAND = "proxyCommand"
_KEYS = {
    "-F": "sshConfig",
    "-J": "jump",
    "-i": "key",
    "-l": "user",
    "-p": "port",
    "identityfile": "key",
    "port": "port",
    "proxycommand": PROXY_COMMAND,
    "proxyjump": "jump",
    "stricthostkeychecking": "hostKeyChecking",
    "user": "user",
    "userknownhostsfile": "knownHosts",
}


def ssh_settings(arguments: str) -> dict[str, str]:
    """Raises ValueError. As in ssh, the first value counts. Other options are left out."""
    try:
        options, rest = getopt.getopt(shlex.split(arguments), _SSH_FLAGS)
    except (getopt.GetoptError, ValueError):
        options, rest = [], [arguments]
    if rest:
        raise ValueError("these are not options of ssh")
    settings: dict[str, str] = {}
    for name, value in options:
        if name == "-o":
            name, value, *_ = *re.split(r"\s*=\s*|\s+", value.strip(), maxsplit=1), ""
            name = name.lower()
        if name in _KEYS:
            settings.setdefault(_KEYS[name], value)
    if settings.get("hostKeyChecking") == "ask":
        settings["hostKeyChecking"] = "yes"
    return settings
