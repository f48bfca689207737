"""When an agent vouches for its condition, and for how long that is believed.

A heartbeat is the time of a round by the API server's clock, which both the agent and `status`
read from the Date header. So the node's clock and the operator's play no part.
"""

from __future__ import annotations

import time
from datetime import datetime
from email.utils import mktime_tz, parsedate_tz

HEARTBEAT_SECONDS = 120
SILENT_SECONDS = 270  # one may be lost
SERVER_SKEW = 30  # between two API servers; with the silence, five minutes


def server_time(date_header: str | None) -> float:
    """HTTP lets a server leave the header out, and then only our own clock is left."""
    date = parsedate_tz(date_header or "")
    return mktime_tz(date) if date else time.time()


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def seconds_of(text: str | None) -> float | None:
    try:
        return datetime.fromisoformat((text or "").replace("Z", "+00:00")).timestamp()
    except ValueError:
        return None
