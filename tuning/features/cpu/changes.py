"""What a plan says of the Node's reservation."""

from __future__ import annotations

from collections.abc import Iterator

from tuning.features.contract import Diff


def warnings(diff: Diff) -> Iterator[str]:
    if diff.live and (problem := diff.live.reservation_problem):
        yield f"The Node's reservation is refused, and its last good value stays: {problem}."
