"""Each command's module and summary, so that `--help` loads none of them."""

from typing import NamedTuple


class Listed(NamedTuple):
    module: str  # in `commands`
    summary: str
    function: str = ""  # where it is not the command's name


COMMANDS = {
    "apply": Listed("changing", "Plan, confirm, apply and verify."),
    "bundle": Listed("bundle", "Write one file that tunes the machine it runs on."),
    "calibrate": Listed("calibrate", "Measure a disk, and print its iocost model."),
    "deploy": Listed("changing", "The same as apply.", "apply"),
    "fit": Listed("fit", "Say on which nodes a pod can be NUMA-aligned."),
    "import": Listed("importing", "Write a profile from another tuner's configuration.", "import_"),
    "init": Listed("authoring", "Write working profiles, an inventory, a deploy.py and CI."),
    "manifests": Listed(
        "manifests", "Print what the cluster needs for reports, or to count pools."
    ),
    "pause": Listed("changing", "Make the agent watch but write nothing."),
    "plan": Listed("planning", "Show the CPU map, the reasons and what would change."),
    "publish": Listed("publish", "Print profiles as ConfigMaps, for nodes that follow."),
    "recommend": Listed("advising", "Write a starting profile for one node."),
    "remove": Listed("changing", "Go back to before nodetune."),
    "render": Listed("reading", "Write the files that an apply would."),
    "resume": Listed("changing", "Let the agent write again."),
    "rollback": Listed("changing", "Go back to before the last apply."),
    "schema": Listed("authoring", "Print the JSON Schema, for editors."),
    "show": Listed("show", "Print each host's merged profile, with each value's source."),
    "snapshot": Listed("reading", "Record hosts, for planning offline."),
    "status": Listed("status", "Show the cluster's nodes, or one with its arithmetic."),
    "topology": Listed("reading", "Draw each machine's sockets, NUMA nodes, caches and cores."),
    "validate": Listed("authoring", "Check profiles and inventories, and list every error."),
    "verify": Listed("reading", "Check the live state against the profile."),
    "why": Listed("advising", "Say what a pod waits for, who takes it, and what would help."),
}
