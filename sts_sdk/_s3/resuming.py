"""A body that is cut resumes under its ETag, so two versions are never joined."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

from .._core.request import Request
from .._core.retry import Retry
from .._http.reply import Reply
from .._threads import off_loop
from ..errors import IntegrityError, NotFound, PreconditionFailed, ProtocolError, TransportError
from .info import ObjectInfo
from .ranges import check_range, content_range, range_header
from .target import Target
from .verify import Verifier, verifier_for

T = TypeVar("T")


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
            return check_range((position, self._stop), reply)

        try:
            self._reply = await target._engine.send(request, target._login, check, self._retry)
        except (PreconditionFailed, NotFound):
            raise changed from None
        if not self._request.repeatable:  # closed meanwhile
            self._reply.close()
        self._request.answered_by = request.answered_by
        if self._reply.status == 206:
            self._stop = content_range(self._reply)[1]
