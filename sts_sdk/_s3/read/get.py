"""Reading objects."""

import math
from collections import deque
from typing import Self, Unpack

from ..._base.threads import off_loop
from ..._core.reply_parsing import raw_reply
from ..._core.request import Request
from ...errors import InvalidArgument
from ..base.options import ReadOptions, read_request
from ..base.ranges import Bounds, ByteRange, byte_range, range_header
from ..base.target import Target
from .conditions import send_read
from .info import Object, ObjectInfo
from .integrity import ASK_FOR_CHECKSUMS, Check, is_plainly_intact
from .version_reader import Reader

_JOIN_ON_LOOP = 4 << 20


async def get(target: Target, key: str, range: ByteRange | None, verify: bool | None, options: ReadOptions) -> Object:
    request, bounds = _get_request(target, key, range, verify, options)
    if options or bounds or target.dialect.has_real_folders is not False:
        reply = await send_read(target, key, request, bounds)
    else:  # nothing was asked that the reply could fall short of, and most small reads are like that
        reply = await target.send(request, raw_reply)
    info = ObjectInfo(key, reply.raw_headers)
    if reply.complete and reply.status == 200 and not (bounds or reply.unframed):
        data = b"".join(reply.chunks)
        if verify is False or is_plainly_intact(data, reply.raw_headers):
            return Object(data, info)
    with Reader.of_reply(target, request, reply, info, bounds) as reader:
        await (check := Check(target, reader, reader.is_whole and verify)).begin()
        chunks = await check.take_all()
    return Object(b"".join(chunks) if reader.received <= _JOIN_ON_LOOP else await off_loop(b"".join, chunks), info)


def stream(
    target: Target, key: str, range: ByteRange | None, verify: bool | None, options: ReadOptions
) -> "ObjectStream":
    return ObjectStream(target, key, *_get_request(target, key, range, verify, options), verify)


async def stat(target: Target, key: str, **options: Unpack[ReadOptions]) -> ObjectInfo:
    reply = await send_read(target, key, read_request(target, "HEAD", key, options, {}))
    return ObjectInfo(key, reply.raw_headers)


def _get_request(
    target: Target, key: str, wanted: ByteRange | None, verify: bool | None, options: ReadOptions
) -> tuple[Request, Bounds | None]:
    if wanted is None:
        return read_request(target, "GET", key, options, {} if verify is False else ASK_FOR_CHECKSUMS), None
    if verify:
        raise InvalidArgument("a checksum covers the whole object: pass range or verify, not both")
    bounds = byte_range(wanted)
    return read_request(target, "GET", key, options, {"range": range_header(*bounds)}), bounds


class ObjectStream:
    """A streaming object body. It holds a connection from entering `async with` until its end or the exit."""

    info: ObjectInfo
    """The object's metadata, set on entering `async with`."""

    def __init__(self, target: Target, key: str, request: Request, bounds: Bounds | None, verify: bool | None):
        self._target, self._key, self._request = target, key, request._replace(is_paced=True)
        self._bounds, self._verify = bounds, verify
        self._reader: Reader | None = None
        self._chunks: deque[bytes | memoryview] = deque()

    async def __aenter__(self) -> Self:
        if self._reader is not None:
            raise InvalidArgument("this stream is open already: call bucket.stream() again for another")
        reader = await Reader.open(self._target, self._key, self._request, self._bounds)
        try:
            self._check = Check(self._target, reader, reader.is_whole and self._verify)
            await self._check.begin()
        except BaseException:
            reader.close()
            raise
        self._reader, self.info = reader, reader.info
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._reader is not None:
            self._reader.close()
        self._reader = None
        self._chunks.clear()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if not self._chunks:
            self._chunks.extend(await self._take())
        if not self._chunks:
            raise StopAsyncIteration
        return bytes(self._chunks.popleft())

    async def read(self, size: int | None = -1, /) -> bytes:
        """Read from the body. If the call is cancelled, no byte is lost.

        Args:
            size: How many bytes. By default all that are left.

        Returns:
            The bytes. There are fewer than `size` only at the end.

        Raises:
            InvalidArgument: Outside `async with`.
            IntegrityError: If the object changed before an interrupted read could resume, or its bytes are damaged.
        """
        wanted = math.inf if size is None or size < 0 else size
        held = sum(map(len, self._chunks))
        while held < wanted and (taken := await self._take()):
            self._chunks += taken
            held += sum(map(len, taken))
        if wanted < held or held <= _JOIN_ON_LOOP:
            return self._pop(wanted)
        data = await off_loop(b"".join, list(self._chunks))
        self._chunks.clear()
        return data

    def _pop(self, size: float) -> bytes:
        """Up to `size` of the bytes that have arrived."""
        pieces = []
        while self._chunks and size > 0:
            pieces.append(piece := self._chunks.popleft())
            if (size := size - len(piece)) < 0:
                pieces[-1] = piece[: int(size)]
                self._chunks.appendleft(memoryview(piece)[int(size) :])  # a view, or each small read would copy it
        return b"".join(pieces)

    async def _take(self) -> list[bytes]:
        if self._reader is None:
            raise InvalidArgument("a stream can be read only inside `async with bucket.stream(key) as body:`")
        return await self._check.take()
