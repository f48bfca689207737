"""When an agent vouches for its condition, and for how long that is believed.

A heartbeat is the time of a round by the API server's clock, which both the agent and `status`
read from the Date header. So the node's clock and the operator's play no part.
"""

from __future__ import annotations

from datetime import datetime, timezone

HEARTBEAT_SECONDS = 120
SILENT_SECONDS = 270  # one may be lost
SERVER_SKEW = 30  # between two API servers; with the silence, five minutes


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_of(text: str | None) -> float | None:
    try:
        return datetime.fromisoformat((text or "").replace("Z", "+00:00")).timestamp()
    except ValueError:
        return None
