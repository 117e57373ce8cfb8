"""What operations hand to the loop, and how the loop sees credentials."""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from .._http.reply import Body
from .._sigv4 import EMPTY_HASH, SigningKey
from ..models import Credentials
from .nodes import Node
from .replies import Refusal


class Verdict(enum.Enum):
    """What to do about an error reply."""

    FINAL = enum.auto()
    AGAIN = enum.auto()
    ELSEWHERE = enum.auto()  # final, unless another node has yet to be asked


@dataclass(slots=True, repr=False)
class Request:
    """One call to the store or its STS. `path` (within the bucket) and `query` are already encoded."""

    operation: str
    method: str
    bucket: str = ""
    path: str = ""
    query: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    body: Body = b""
    payload_hash: str = EMPTY_HASH
    service: str = "s3"  # or "sts", or "oauth" for an identity provider
    nodes: Sequence[Node] = ()  # where it goes, if not to the store
    stream: bool = False  # return at the head of a successful reply
    repeatable: bool = True  # may be sent again when its outcome is unknown
    is_cleanup: bool = False  # may be sent while the client is closing
    timeout: float = 0  # allowed silence, for calls that the store answers slowly
    judge: Callable[[Refusal], Verdict | None] | None = None
    secrets: tuple[str, ...] = ()  # to strike from whatever the server says
    # Set by the loop: the store's time at the first attempt that may have been applied without our knowing.
    in_doubt_since: float | None = None
    answered_by: Node | None = None

    def __str__(self) -> str:
        return f"{self.operation} {self.bucket}{self.path:.200}".rstrip()


class Grant:
    """Credentials in use, with their signing key."""

    __slots__ = ("_key", "credentials", "expires", "worked")

    def __init__(self, credentials: Credentials):
        self.credentials = credentials
        self.expires = credentials.expires_at.timestamp() if credentials.expires_at else math.inf
        self.worked = False
        self._key: SigningKey | None = None

    def outlasts(self, now: float) -> bool:
        """Whether a refusal at `now` cannot be put down to expiry. Stores count in whole seconds."""
        return now < self.expires - 1

    def key(self, stamp: str, region: str, service: str) -> SigningKey:
        """The signing key for a moment, derived about once a day."""
        key = self._key
        if key is None or key.day != stamp[:8] or key.region != region or key.service != service:
            key = self._key = SigningKey(self.credentials, stamp[:8], region, service)
        return key


class Login(Protocol):
    """A source of credentials."""

    renewable: bool

    def current(self, now: float) -> Grant | None:
        """Credentials that are valid `now`, if there are any. Never waits."""

    async def obtain(self, lasting: float = 0) -> Grant:
        """Valid credentials; new ones, if that may make them last `lasting` seconds."""

    def discard(self, grant: Grant) -> bool:
        """The store does not know `grant`. True if other credentials are worth a try."""
