"""Reading objects. A body that is cut resumes under its ETag, so two versions are never joined."""

import dataclasses
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Self, TypeVar, Unpack

from .._core.replies import whole_reply
from .._core.request import Request
from .._core.retry import Retry
from .._http.reply import Reply
from .._threads import off_loop
from ..errors import (
    IntegrityError,
    InvalidArgument,
    NotFound,
    PreconditionFailed,
    ProtocolError,
    TransportError,
)
from .info import Object, ObjectInfo, content_range
from .options import ByteRange, ReadOptions, byte_range, range_header, read_request
from .target import Target
from .verify import Verifier, verifier_for

T = TypeVar("T")

_JOIN_ON_LOOP = 4 << 20


async def get(
    self: Target,
    key: str,
    *,
    range: ByteRange | None = None,
    verify: bool = False,
    **options: Unpack[ReadOptions],
) -> Object:
    """Read an object into memory.

    `range` is `(start, stop)` as in a slice, `(start, None)`, `(-count, None)` for the end, or an HTTP range.
    `verify` checks the bytes against the stored checksum, and raises `IntegrityError` if there is none.
    """
    request, bounds = _get_request(self, key, range, verify, options)
    reply = await self._send(request, whole_reply if bounds is None else partial(_check_range, bounds))
    info = ObjectInfo(key, reply.raw_headers)
    if reply.complete and reply.status == 200 and not (verify or reply.unframed):
        return Object(b"".join(reply.chunks), info)
    chunks: list[bytes] = []
    async with Download(self, request, reply, info, verify) as download:
        while taken := await download.take():
            chunks += taken
    return Object(b"".join(chunks) if download.received <= _JOIN_ON_LOOP else await off_loop(b"".join, chunks), info)


def stream(
    self: Target,
    key: str,
    *,
    range: ByteRange | None = None,
    verify: bool = False,
    **options: Unpack[ReadOptions],
) -> "ObjectStream":
    """Read an object in chunks: `async with bucket.stream(key) as body: async for chunk in body: ...`."""
    return ObjectStream(self, key, *_get_request(self, key, range, verify, options), verify)


async def stat(self: Target, key: str, **options: Unpack[ReadOptions]) -> ObjectInfo:
    """An object's size, ETag, content headers and metadata."""
    reply = await self._send(read_request(self, "HeadObject", "HEAD", key, options), whole_reply)
    return ObjectInfo(key, reply.raw_headers)


async def exists(self: Target, key: str, **options: Unpack[ReadOptions]) -> bool:
    """Whether the object exists. A refusal raises `AccessDenied`: it says nothing either way."""
    try:
        await stat(self, key, **options)
    except NotFound:
        return False
    return True


def _get_request(
    target: Target, key: str, wanted: ByteRange | None, verify: bool, options: ReadOptions
) -> tuple[Request, tuple[int, int | None] | None]:
    request = read_request(target, "GetObject", "GET", key, options)
    request.stream = True
    if verify:
        request.headers["x-amz-checksum-mode"] = "ENABLED"
    if wanted is None:
        return request, None
    if verify:
        raise InvalidArgument("a checksum covers the whole object: pass range or verify, not both")
    bounds = byte_range(wanted)
    request.headers["range"] = range_header(*bounds)
    return request, bounds


def _check_range(bounds: tuple[int, int | None], reply: Reply) -> Reply:
    """A server may ignore `Range`, and the wrong bytes must not pass for the right ones."""
    if bounds[0] < 0 and reply.header(b"content-length") == "0":
        reply.status = 200  # MinIO calls the end of an empty object partial content
    if reply.status == 206:
        start, stop, size = content_range(reply)
    else:
        start, stop = 0, (size := int(reply.header(b"content-length") or "-1"))
    if size < 0 or (start, stop) != slice(*bounds).indices(size)[:2]:
        raise ValueError("it holds other bytes than the range that was asked for")
    return reply


class Download:
    """The body of one GET, across however many connections it takes."""

    def __init__(self, target: Target, request: Request, reply: Reply, info: ObjectInfo, verify: bool):
        self._target, self._request, self._reply, self._info = target, request, reply, info
        self._verify = verify
        self._verifier: Verifier | None = None
        self._retry: Retry | None = None
        self._taken: list[bytes] = []
        self._start = self.received = 0
        self._stop: int | None = None

    async def __aenter__(self) -> Self:
        try:
            if "range" in self._request.headers and self._reply.status == 206:
                self._start, self._stop, _ = content_range(self._reply)
            elif self._reply.status != 200:
                raise ProtocolError(f"{self._request} got status {self._reply.status} in place of the object")
            elif length := self._reply.header(b"content-length"):
                self._stop = int(length)
            if self._verify:
                self._verifier = await verifier_for(self._target, self._request, self._info)
        except BaseException:
            self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the connection."""
        self._reply.close()
        self._request.repeatable = False  # a reader that is still waiting must not resume

    async def take(self) -> list[bytes]:
        """The next chunks. Empty at the end, once all is known to be there."""
        if not self._taken:
            self._taken = await self._read(Reply.take, lambda chunks: sum(map(len, chunks)))
            if self._verifier is not None and self._taken:
                # The hashing outlasts a cancelled read, and the next read gets these chunks.
                await off_loop(self._verifier.update, self._taken)
            elif self._verifier is not None:
                self._verifier.check()
        chunks, self._taken = self._taken, []
        return chunks

    async def fill(self, buffer: memoryview) -> int:
        """Read straight into `buffer`, with no verifying. Returns how much came, and 0 at the end."""
        return await self._read(lambda reply: reply.fill(buffer), int)

    async def _read(self, read: Callable[[Reply], Awaitable[T]], size_of: Callable[[T], int]) -> T:
        while True:
            try:
                result = await read(self._reply)
            except TransportError as failure:
                await self._resume(failure)
                continue
            self.received += size_of(result)
            self._check_length(at_end=not result)
            self._retry = None  # a transfer that moves is never given up
            return result

    def _check_length(self, at_end: bool) -> None:
        position = self._start + self.received
        if self._stop is None:
            if at_end and self._reply.unframed:
                raise ProtocolError(f"{self._request} got a body with no length, which may have been cut short")
        elif position > self._stop or (at_end and position < self._stop):
            raise ProtocolError(f"{self._request} got {self.received:,} bytes, not the length that was stated")

    async def _resume(self, failure: TransportError) -> None:
        target, position = self._target, self._start + self.received
        etag = self._info.headers.get("etag", "")
        if not etag or etag.startswith("W/") or not etag.isprintable() or position == self._stop:
            raise type(failure)(f"{self._request} failed after {self.received:,} bytes: {failure}") from None
        self._retry = self._retry or Retry(target._engine, target._login)
        await self._retry.after_failure(self._request, failure, self._request.answered_by)
        headers = {name: value for name, value in self._request.headers.items() if not name.startswith("if-")}
        headers |= {"if-match": etag, "range": range_header(position, self._stop)}
        request = dataclasses.replace(self._request, headers=headers)
        changed = IntegrityError(f"{request} was cut, and the object has changed since. Read it again")

        def check(reply: Reply) -> Reply:
            if reply.header(b"etag") != etag:
                raise changed
            return _check_range((position, self._stop), reply)

        try:
            self._reply = await target._engine.send(request, target._login, check, self._retry)
        except (PreconditionFailed, NotFound):
            raise changed from None
        if not self._request.repeatable:  # closed meanwhile
            self._reply.close()
        self._request.answered_by = request.answered_by
        if self._reply.status == 206:
            self._stop = content_range(self._reply)[1]


class ObjectStream:
    """An object on its way. It holds a connection from entering `async with` until its end or the exit."""

    info: ObjectInfo
    """Set on entering."""

    def __init__(self, target: Target, key: str, request: Request, bounds: tuple[int, int | None] | None, verify: bool):
        self._target, self._key, self._request, self._bounds, self._verify = (
            target,
            key,
            request,
            bounds,
            verify,
        )
        self._download: Download | None = None
        self._chunks: deque[bytes] = deque()

    async def __aenter__(self) -> Self:
        if self._download is not None:
            raise InvalidArgument("this stream is open already: call bucket.stream() again for another")
        request = dataclasses.replace(self._request)
        parse = whole_reply if self._bounds is None else partial(_check_range, self._bounds)
        reply = await self._target._send(request, parse)
        self.info = ObjectInfo(self._key, reply.raw_headers)
        self._download = await Download(self._target, request, reply, self.info, self._verify).__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._download is not None:
            self._download.close()
        self._download = None
        self._chunks.clear()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if not self._chunks:
            self._chunks.extend(await self._take())
        if not self._chunks:
            raise StopAsyncIteration
        return self._chunks.popleft()

    async def _take(self) -> list[bytes]:
        return await self._open().take()

    def _open(self) -> Download:
        if self._download is None:
            raise InvalidArgument("a stream can be read only inside `async with bucket.stream(key) as body:`")
        return self._download
