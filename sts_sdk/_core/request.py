"""The request that an operation passes to `send`."""

import enum
from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from .._base.sigv4 import EMPTY_HASH
from .._http.reply import Body
from .reply_parsing import ErrorReply


class Decision(enum.Enum):
    """What to do about an error reply."""

    FAIL = enum.auto()
    RETRY = enum.auto()
    TRY_OTHER_NODES = enum.auto()  # and fail once each has been asked


class Request(NamedTuple):
    """One call to a service. `path` (within the bucket) and `query` are already encoded. Sending never changes it."""

    operation: str
    method: str
    bucket: str = ""
    path: str = ""
    query: str = ""
    headers: Mapping[str, str] = MappingProxyType({})
    body: Body = b""
    payload_hash: str = EMPTY_HASH
    stream: bool = False  # return as soon as the headers of a successful reply are there
    repeatable: bool = True  # may be sent again when its outcome is unknown
    is_cleanup: bool = False  # uses reserved connections, and may be sent while the client is closing
    extra_time: float = 0  # added to the timeout, for calls that the store answers slowly
    decide: Callable[[ErrorReply], Decision | None] | None = None  # `None` leaves it to the usual retry rules
    renew: Callable[[], Awaitable["Request"]] | None = None  # builds each further attempt, if bytes cannot be reused
    secrets: tuple[str, ...] = ()  # redacted from the server's error messages
    label: str = ""  # names the call in errors, where the operation and path would not
    is_paced: bool = False  # the caller reads the body, and may stop for ever

    def __repr__(self) -> str:
        return self.label or f"{self.operation} {self.bucket}{self.path:.200}".rstrip()
