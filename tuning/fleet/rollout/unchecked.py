"""The hosts that a run changed, and that have not passed the gate since, in any run.

Each is a file beside the runs' records. It outlives its run, so no other profile or command can
lose sight of a broken host, and whichever run sees the host pass deletes it.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from tuning.fleet.job import Goal
from tuning.fleet.rollout.runs import runs_folder
from tuning.model import codec


@dataclass(frozen=True)
class Mark:
    host: str
    address: str
    goal: Optional[Goal] = None  # of the last run that changed it
    kubelet_matters: bool = True  # it was up before the first


def _path(host: str, address: str) -> Path:
    return runs_folder() / f"unchecked-{codec.digest([host, address])[:24]}.json"


def find(addresses: Mapping[str, str]) -> dict[str, Mark]:
    """Both are by host name."""
    marks = {}
    for host, address in addresses.items():
        path = _path(host, address)
        if os.path.exists(path):
            try:
                marks[host] = codec.decode(Mark, json.loads(path.read_bytes()))
            except (OSError, ValueError, RecursionError):
                marks[host] = Mark(host, address)  # a torn file still marks its host
    return marks


def put(mark: Mark) -> None:
    with _path(mark.host, mark.address).open("w", encoding="utf-8") as file:
        file.write(codec.to_json(mark))
        file.flush()
        os.fsync(file.fileno())


def clear(host: str, address: str) -> None:
    _path(host, address).unlink(missing_ok=True)
