"""Reading objects."""

import dataclasses
from collections import deque
from functools import partial
from typing import Self, Unpack

from .._core.replies import whole_reply
from .._core.request import Request
from .._threads import off_loop
from ..errors import InvalidArgument, NotFound
from .info import Object, ObjectInfo
from .options import ReadOptions, read_request
from .ranges import Bounds, ByteRange, byte_range, check_range, range_header
from .resuming import Download
from .target import Target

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
    reply = await self._send(request, whole_reply if bounds is None else partial(check_range, bounds))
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
) -> tuple[Request, Bounds | None]:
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


class ObjectStream:
    """An object on its way. It holds a connection from entering `async with` until its end or the exit."""

    info: ObjectInfo
    """Set on entering."""

    def __init__(self, target: Target, key: str, request: Request, bounds: Bounds | None, verify: bool):
        self._target, self._key, self._request = target, key, request
        self._bounds, self._verify = bounds, verify
        self._download: Download | None = None
        self._chunks: deque[bytes] = deque()

    async def __aenter__(self) -> Self:
        if self._download is not None:
            raise InvalidArgument("this stream is open already: call bucket.stream() again for another")
        request = dataclasses.replace(self._request)
        parse = whole_reply if self._bounds is None else partial(check_range, self._bounds)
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
