"""Requests and replies that travel on a Node object, in place of SSH.

A request is an annotation, which the node could write too. Its digest, in a label that the node
cannot write, makes it the cluster's. The reply annotation is that digest alone once the node has
taken the request, and DIGEST:REPLY once it is done.
"""

import base64
import hashlib
import json
import zlib
from dataclasses import dataclass, replace
from typing import Optional, TypeVar

from tuning.model import codec
from tuning.model.ledger import Desired
from tuning.model.wire import Request

MAX_PACKED = 160 << 10  # all of an object's annotations share 256 KiB
MAX_UNPACKED = 32 << 20

T = TypeVar("T")


@dataclass(frozen=True)
class Approval:
    """An order with no content: the node goes where its own plan leads, if that has this digest."""

    plan: str
    fingerprint: str
    allow_drain: bool = False
    is_rollback: bool = False


@dataclass(frozen=True)
class NodeRequest:
    nonce: str
    expires: float  # by the API server's clock; the node must have taken it by then
    request: Request  # its action may also be "reboot", and it has no order
    approval: Optional[Approval] = None


def plan_digest(desired: Desired) -> str:
    return codec.digest(replace(desired, kubelet_config={}))


def request_id(packed: str) -> str:
    return hashlib.sha256(packed.encode(errors="replace")).hexdigest()[:48]


def pack(value: object) -> str:
    text = json.dumps(codec.encode(value), separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def unpack(kind: type[T], packed: str) -> T:
    """Raises ValueError."""
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(packed), MAX_UNPACKED)
        return codec.decode(kind, json.loads(text))
    except (zlib.error, RecursionError) as error:
        raise ValueError(str(error)) from None
