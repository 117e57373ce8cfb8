"""Reads ranges of one object under one ETag, so that bytes of two versions are never joined."""

from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

from ..._core.request import Request
from ..._http.failures import Reclaimed
from ..._http.reply import Reply, held_slot
from ...errors import IntegrityError, NotFound, PreconditionFailed, ProtocolError, ServiceError, TransportError
from ..base.options import ReadOptions, read_request
from ..base.ranges import Bounds, check_range, content_range, may_be_recoded, range_header
from ..base.target import Attempts, Target
from .conditions import send_read
from .info import ObjectInfo

T = TypeVar("T")


class Reader:
    """One range of one version of an object, over as many requests as it takes. Use it in a `with` block."""

    def __init__(self, target: Target, request: Request, info: ObjectInfo, start: int, stop: int | None):
        self._target, self._request = target, request
        self.info = info
        self._start, self._stop = start, stop
        self.received = 0
        self._reply: Reply | None = None
        self._attempts: Attempts | None = None
        self.is_whole = self.is_recoded = False  # it reads all of the object; a proxy may have changed the bytes
        self._is_closed = self._was_reclaimed = False
        # A reply that brings the whole object in place of a range has bytes to drop at either end.
        self._skip, self._has_surplus = 0, False
        self._is_pinned = bool(info.etag) and info.etag.isprintable()

    @classmethod
    async def open(cls, target: Target, key: str, request: Request, bounds: Bounds | None) -> Self:
        """Send a GET. Its reply decides which version this reader, and those made from it, will read."""
        reply = await send_read(target, key, request, bounds)
        return cls.of_reply(target, request, reply, ObjectInfo(key, reply.raw_headers), bounds)

    @classmethod
    async def open_start(
        cls, target: Target, key: str, request: Request, bounds: Bounds | None, options: ReadOptions
    ) -> Self:
        """As `open`, for a request of the first bytes that was built from `options`. An empty object has none."""
        try:
            return await cls.open(target, key, request, bounds)
        except ServiceError as error:
            if error.status != 416:
                raise
        return await cls.open(target, key, read_request(target, "GET", key, options, {}), None)

    @classmethod
    def of_reply(cls, target: Target, request: Request, reply: Reply, info: ObjectInfo, bounds: Bounds | None) -> Self:
        """A reader for the reply to a GET that was just sent: for its `bounds`, or else for all of its body."""
        if "range" in request.headers and reply.status == 206:
            start, stop, size = content_range(reply)
            reader = cls(target, request, info, start, stop)
            reader.is_whole = stop - start == size
        elif reply.status == 200:
            length = reply.header(b"content-length")
            reader = cls(target, request, info, 0, int(length) if length else None)
            if bounds and length:
                reader._start, reader._stop = slice(*bounds).indices(int(length))[:2]
                reader._skip, reader._has_surplus = reader._start, reader._stop < int(length)
            reader.is_whole = not (reader._skip or reader._has_surplus)
        else:
            reply.close()
            raise ProtocolError(f"{request} got status {reply.status} in place of the object")
        reader.is_recoded = may_be_recoded(reply)
        reader._is_pinned &= not reader.is_recoded
        reader._reply, reply.is_resumable = reply, reader._is_pinned
        return reader

    def other_range(self, start: int, stop: int | None) -> Self:
        """A reader for another range of the same version. It sends its request when it is first read."""
        return type(self)(self._target, self._request, self.info, start, stop)

    def join_slot(self) -> None:
        """Let this task's limiter measure a reply that was opened in another task."""
        if self._reply is not None and (slot := held_slot()) is not None:
            slot.watch(self._reply, 0)

    def pinned_request(self) -> Request:
        """A GET of this whole version, which fails if the object has changed."""
        if not self.info.etag:
            raise IntegrityError(f"{self.info.key!r} has no ETag, so two requests may get two versions: use stream()")
        headers = {
            name: value for name, value in self._request.headers.items() if not name.startswith(("if-", "range"))
        }
        if self._request.query not in ("", "versionId=null"):  # a fixed version; a store may test the latest's ETag
            return self._request._replace(headers=headers)
        return self._request._replace(headers=headers | {"if-match": self.info.headers["etag"].removeprefix("W/")})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Give the connection back. A read that is still waiting fails."""
        self._is_closed = True
        if self._reply is not None:
            self._reply.close()

    async def take(self) -> list[bytes]:
        """The next chunks. Empty at the end, once all bytes are known to be there."""
        return await self._read(self._take_from, lambda chunks: sum(map(len, chunks)))

    async def fill(self, buffer: memoryview) -> int:
        """Read straight into `buffer`. Returns how many bytes came, and 0 at the end."""
        return await self._read(lambda reply: reply.fill(buffer[: self._wanted()]), int)

    async def _take_from(self, reply: Reply) -> list[bytes]:
        if (wanted := self._wanted()) == 0:
            return []
        chunks = await reply.take()
        return [b"".join(chunks)[:wanted]] if wanted and chunks else chunks

    def _wanted(self) -> int | None:
        """How many more bytes of the reply belong to the range. None if all do."""
        return self._stop - self._start - self.received if self._has_surplus and self._stop is not None else None

    async def _skip_ahead(self, reply: Reply) -> None:
        while self._skip and (data := b"".join(await reply.take())):
            if rest := data[self._skip :]:
                reply.chunks.insert(0, rest)
                reply.buffered += len(rest)
            self._skip -= len(data) - len(rest)

    async def _read(self, read: Callable[[Reply], Awaitable[T]], size_of: Callable[[T], int]) -> T:
        while True:
            reply = self._reply = self._reply or await self._request_rest()
            try:
                if self._skip:
                    await self._skip_ahead(reply)
                result = await read(reply)
            except TransportError as failure:
                if isinstance(failure, Reclaimed) and self._start + self.received == self._stop:
                    reply.error, reply.complete = None, True  # every byte had arrived
                    continue
                await self._prepare_resume(failure, reply)
                continue
            self.received += size_of(result)
            self._check_length(reply, at_end=not result)
            if self._wanted() == 0:
                reply.close()
            self._attempts = None  # progress resets the retry count
            return result

    def _check_length(self, reply: Reply, at_end: bool) -> None:
        position = self._start + self.received
        if self._stop is None:
            if at_end and reply.unframed:
                raise ProtocolError(f"{self._request} got a body with no length, which may have been cut short")
        elif position > self._stop or (at_end and position < self._stop):
            raise ProtocolError(f"{self._request} got {self.received:,} bytes, not the length that was stated")

    async def _prepare_resume(self, failure: TransportError, reply: Reply) -> None:
        """Raise `failure` if the rest cannot be asked for. Otherwise wait until the next attempt is due."""
        if self._is_closed or not self._is_pinned or self._start + self.received == self._stop:
            kind = ProtocolError if isinstance(failure, ProtocolError) else TransportError
            raise kind(f"{self._request} failed after {self.received:,} bytes: {failure}") from None
        self._was_reclaimed = isinstance(failure, Reclaimed)
        if not self._was_reclaimed:
            self._attempts = self._attempts or self._target.attempts()
            await self._attempts.after_transport_error(self._request, failure, reply.endpoint)
        self._reply = None

    async def _request_rest(self) -> Reply:
        bounds = (self._start + self.received, self._stop)
        request = self.pinned_request()
        request = request._replace(headers={**request.headers, "range": range_header(*bounds)})
        changed = IntegrityError(f"{self.info.key!r} changed during the download. Read it again")

        def check(reply: Reply) -> Reply:
            if ObjectInfo(self.info.key, reply.raw_headers).etag != self.info.etag:
                raise changed
            # Giving up the connection was our choice, so it must also work where `Range` is ignored.
            is_whole = reply.status == 200 and not reply.header(b"content-range")
            if not (is_whole and self._was_reclaimed and "range" not in self._request.headers):
                check_range(bounds, reply)
            self._skip = 0 if reply.status == 206 else bounds[0]
            self._has_surplus = reply.status != 206 and "range" in self._request.headers
            return reply

        try:
            reply = await self._target.send(request, check, self._attempts)
        except (PreconditionFailed, NotFound):
            raise changed from None
        reply.is_resumable = self._is_pinned
        if self._is_closed:
            reply.close()
        if reply.status == 206:
            self._stop = content_range(reply)[1]
        return reply
