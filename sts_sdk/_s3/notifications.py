"""MinIO's live bucket notifications."""

import json
import math
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from .._base import xml
from .._base.arguments import seconds, utf8
from .._base.config import Duration
from .._base.sigv4 import encode_query
from .._base.steady import monotonic, sleep
from .._core.reply_parsing import is_transient
from .._core.request import Request
from .._http.reply import Reply
from ..errors import ExchangeUnavailable, InvalidArgument, ProtocolError, ServiceError, TransportError
from .base.target import Attempts, Target

MAX_LINE = 1 << 20
_RECONNECT_SECONDS = 1
_OPERATION = "ListenBucketNotification"


@dataclass(frozen=True, slots=True)
class Notification:
    """Something happened to an object.

    Attributes:
        event: A name such as `s3:ObjectCreated:Put`.
        key: The object's key.
        size: Its size in bytes, if the event has one.
        etag: Its ETag, if the event has one.
        content_type: Its media type, if the event has one.
        version_id: Its version, in a bucket with versioning.
        time: When it happened.
    """

    event: str
    key: str
    size: int | None
    etag: str | None
    content_type: str | None
    version_id: str | None
    time: datetime


def listen(
    target: Target, prefix: str, suffix: str, events: Sequence[str], reconnect_for: Duration | None
) -> "Notifications":
    patience = 0.0
    if reconnect_for is not None:
        patience = math.inf if reconnect_for == math.inf else seconds(reconnect_for, "reconnect_for")
    utf8(suffix, "suffix")
    if not (names := [events] if isinstance(events, str) else list(events)):
        raise InvalidArgument("events is empty: name at least one, such as 's3:ObjectCreated:*'")
    # MinIO sends its response headers with the first ping, so frequent pings make subscribing quick.
    rest = encode_query({"ping": "1", "prefix": target.checked(prefix, "the prefix"), "suffix": suffix})
    query = "&".join([*sorted(encode_query({"events": name}) for name in names), rest])
    extra_time = max(0, 3 - target.config.timeout)
    request = Request(_OPERATION, "GET", target.name, "", query, stream=True, extra_time=extra_time)
    return Notifications(target, request, patience)


class Notifications:
    """Iterate it with `async for`. `async with` waits until the subscription is active, and ends it on exit."""

    def __init__(self, target: Target, request: Request, reconnect_for: float = 0):
        self._target, self._request, self._reconnect_for = target, request, reconnect_for
        self._reply: Reply | None = None
        self._is_closed = False
        self._unread = bytearray()
        self._ready: list[Notification] = []

    async def __aenter__(self) -> Self:
        self._is_closed = False
        self._reply = await self._subscribe(self._target.attempts(), None)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._is_closed = True  # a reader that is still waiting must not reconnect
        if self._reply is not None:
            self._reply.close()
        self._reply = None

    async def __aiter__(self) -> AsyncIterator[Notification]:
        if self._reply is not None:
            while self._reply is not None:
                yield await anext(self)
            return
        async with self:
            while True:
                yield await anext(self)

    async def __anext__(self) -> Notification:
        attempts = None
        while not self._ready:
            if self._reply is None:
                raise InvalidArgument("use `async for`, or `async with bucket.listen() as events:`")
            try:
                if not (chunks := await self._reply.take()):
                    raise TransportError("the store ended the stream")
            except TransportError as failure:
                if self._is_closed:
                    raise
                attempts = attempts or self._target.attempts()
                self._reply = await self._subscribe(attempts, failure)
                if self._is_closed:
                    self._reply.close()
                continue
            self._read(chunks)
            if self._ready or not self._reply.complete:
                attempts = None
        return self._ready.pop(0)

    async def _subscribe(self, attempts: Attempts, failure: TransportError | None) -> Reply:
        self._target.require(_OPERATION)
        self._unread.clear()
        deadline = monotonic() + self._reconnect_for
        while True:
            try:
                if failure is not None:
                    await attempts.after_transport_error(self._request, failure, None)
                return await self._target.send(self._request, self._stream, attempts)
            except (TransportError, ServiceError, ExchangeUnavailable) as error:
                if self._is_closed or not _may_pass(error) or monotonic() >= deadline:
                    raise
                self._target.telemetry.retried(_OPERATION, error, _RECONNECT_SECONDS)
            async with self._target.until_closed():
                await sleep(_RECONNECT_SECONDS)
            attempts, failure = self._target.attempts(), None

    def _stream(self, reply: Reply) -> Reply:
        self._target.require(_OPERATION)  # this reply may be the first to show the dialect
        if "xml" in (reply.header(b"content-type") or ""):  # other stores take the request for a listing
            raise ValueError("this store has no live notifications, which are a feature of MinIO")
        reply.is_endless = True
        return reply

    def _read(self, chunks: list[bytes]) -> None:
        *lines, rest = (self._unread + b"".join(chunks)).split(b"\n")
        self._unread = rest.lstrip()
        try:
            if len(self._unread) > MAX_LINE:
                raise ValueError
            self._ready += [record for line in lines if line.strip() for record in _records(line)]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ProtocolError(f"{self._request} got a notification that is malformed or over 1 MiB") from None


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ServiceError):
        return is_transient(error.status)
    return not isinstance(error, ProtocolError)


def _records(line: bytearray) -> Iterator[Notification]:
    for record in json.loads(line).get("Records") or ():
        item = record["s3"]["object"]
        size = item.get("size", 0 if "ObjectCreated" in record["eventName"] else None)
        details = (size, item.get("eTag"), item.get("contentType"), item.get("versionId"))
        yield Notification(record["eventName"], item["key"], *details, xml.moment(record["eventTime"]))
