"""An HTTP response that is being received, from either transport, and the slot and lease that it holds."""

import asyncio
from collections.abc import Awaitable, Mapping
from contextvars import ContextVar
from typing import Protocol, TypeVar

from .._base.arguments import Origin
from .._base.semaphore import FairSemaphore, User
from .._base.threads import must_finish
from ..errors import Error, ProtocolError, TransportError
from .failures import Silent
from .file_range import FileRange

T = TypeVar("T")
Body = bytes | memoryview | FileRange

_WINDOW = 1 << 20
SMALL_READ = 32 << 10  # all that a reply with no window reads at a time
_NO_WINDOW = 1
_SLOWEST_DOCUMENT = 4 << 10  # bytes a second
_NO_SINK = memoryview(b"")


class Slot(Protocol):
    """One task's right to have a request in flight."""

    holder: asyncio.Task[object] | None  # `None` while it is given back

    def watch(self, reply: "Reply", sent: int) -> None:
        """A request with a body of `sent` bytes has begun."""

    def overloaded(self, timed_out: bool) -> None:
        """The store refused the request as one too many, or it timed out."""

    async def outside(self, waiting: Awaitable[T]) -> T:
        """Give the slot back during `waiting`, and then take one again."""


current_slot: ContextVar[Slot | None] = ContextVar("current_slot", default=None)


def held_slot() -> Slot | None:
    """This task's slot. Tasks that it starts, such as an exchange, inherit the variable but not the slot."""
    slot = current_slot.get()
    return slot if slot is not None and slot.holder is asyncio.current_task() else None


def without_slot(waiting: Awaitable[T]) -> Awaitable[T]:
    """Wait for anything but the store (memory, a back-off, the caller's code) without holding up other transfers."""
    return waiting if (slot := held_slot()) is None else slot.outside(waiting)


class Lease(Protocol):
    """A connection checked out for one request. It holds a slot of the pool until it is released."""

    def send(self, method: str, target: str, headers: Mapping[str, str], body: Body, timeout: float) -> "Reply":
        """Start a request. From here on the reply owns the lease."""

    def resume(self) -> None:
        """Go on reading: the consumer has caught up."""

    def release(self) -> None:
        """Give the slot back."""

    def moved(self) -> int:
        """A count that grows by each byte that reaches the other end, as far as that can be seen."""


class Reply:
    """Owns its lease until the body has arrived, the lease has failed or `close` is called."""

    raw_headers: dict[bytes, bytes]
    endpoint: Origin  # the configured endpoint that it came from
    # Most replies keep these defaults, so they are not set one by one.
    body = b""
    sink = _NO_SINK  # what is left of the buffer in `fill`: a lease may read straight into it
    unframed = False  # the body ended with the connection, so truncation cannot be detected
    paused_for: float | None = None  # seconds for which reading has waited on the consumer, if it does
    is_resumable = False  # its reader can ask for the rest, so the pool may take the connection back
    is_endless = False  # its bytes do not bring the release of the connection any closer
    window = _WINDOW  # reading stops while this much waits for the consumer
    _loan: tuple[FairSemaphore, User, int] | None = None  # who lent the memory for a paced reply, to whom, and how much
    _headers: dict[bytes, bytes] | None = None

    def __init__(self, lease: Lease, loop: asyncio.AbstractEventLoop, body: Body):
        self._lease: Lease | None = lease
        self._loop = loop
        self._waiter: asyncio.Future[None] | None = None
        self.status = 0  # until the headers have arrived
        self.chunks: list[bytes] = []
        self.buffered = 0
        self.complete = False
        self.error: Error | None = None
        self.must_finish = must_finish.get()
        if current_slot.get() is not None and (slot := held_slot()) is not None:
            slot.watch(self, len(body))

    def moved(self) -> int | None:
        """See `Lease.moved`. `None` once the reply has ended."""
        return None if self._lease is None else self._lease.moved()

    def header(self, name: bytes) -> str | None:
        """One header, by its lower-case name."""
        if self._headers is None:
            self._headers = {name.lower(): value for name, value in self.raw_headers.items()}
        value = self._headers.get(name)
        return None if value is None else value.decode(errors="replace").strip()

    def progress(self) -> "asyncio.Future[None]":
        """A future for the next thing that happens: the headers, some of the body, the end or a failure."""
        self._waiter = waiter = self._loop.create_future()
        return waiter

    def pace(self, memory: FairSemaphore, user: User, taken: int = 0) -> None:
        """Borrow the window from `memory`, with the `taken` bytes that the consumer has yet to use.

        For a consumer that may stop for ever. With no memory to spare, the reply is read only while it waits.
        """
        self._repay()
        window, taken = min(memory.room(user) // 8, _WINDOW), min(taken, self.window)
        self.window = window if window >= SMALL_READ else _NO_WINDOW
        self._loan = (memory, user, taken + self.window)
        memory.give(-taken - self.window, user)

    def _repay(self) -> None:
        if self._loan is not None:
            (memory, user, loan), self._loan = self._loan, None
            memory.give(loan, user)

    async def take(self) -> list[bytes]:
        """All of the body that has arrived since the last call, waiting for some. Empty at the end."""
        while not self.chunks and not self.complete:
            if self.error:
                self._repay()
                raise self.error
            self._resume()  # `fill` leaves reading paused, and so does the lack of a window
            await self.progress()
        if not self.chunks:
            self._repay()
        elif self._loan is not None:
            self.pace(*self._loan[:2], self.buffered)
        chunks, self.chunks, self.buffered = self.chunks, [], 0
        if self.window != _NO_WINDOW:
            self._resume()
        return chunks

    async def fill(self, buffer: memoryview) -> int:
        """Fill `buffer`, unless the body ends or fails first. Returns how much came, and 0 at the end."""
        self.sink = buffer
        try:
            while self.sink:
                if self.chunks:
                    chunk = self.chunks.pop(0)
                    count = min(len(chunk), len(self.sink))
                    self.sink[:count], self.sink = chunk[:count], self.sink[count:]
                    self.chunks[:0] = [chunk[count:]] if count < len(chunk) else []
                    self.buffered -= count
                elif self._lease is not None:
                    self._resume()
                    await self.progress()
                elif self.error and len(self.sink) == len(buffer):
                    raise self.error
                else:
                    break
            return len(buffer) - len(self.sink)
        finally:
            self.sink = _NO_SINK

    async def read(self, limit: int, timeout: float) -> None:
        """Read the body into `self.body`, in `timeout` plus a little for each byte. Past `limit`, keep the start."""
        parts, size = self.chunks, self.buffered
        self.chunks, self.buffered = [], 0
        if not self.complete:
            self._resume()
            started = self._loop.time()
            while size <= limit:
                allowed = timeout + size / _SLOWEST_DOCUMENT
                timer = self._loop.call_at(started + allowed, self._fail_as_too_slow, allowed)
                try:
                    chunks = await self.take()
                finally:
                    timer.cancel()
                if not chunks:
                    break
                parts += chunks
                size += sum(map(len, chunks))
        self.body = b"".join(parts)[:limit]
        if size > limit:
            raise ProtocolError(f"the reply is larger than the limit of {limit:,} bytes")

    def _fail_as_too_slow(self, seconds: float) -> None:
        what = f"the reply of {self.endpoint} was still trickling in after {seconds:.1f} s"
        self.finish(Silent(f"{what}. If it is just slow, raise timeout"))

    def _resume(self) -> None:
        if self._lease is not None:
            self.paused_for = None
            self._lease.resume()

    def wake(self) -> None:
        """Tell the consumer that something happened."""
        if (waiter := self._waiter) is not None:
            self._waiter = None
            if not waiter.done():
                waiter.set_result(None)

    def finish(self, error: Error | None = None) -> None:
        """End the reply, complete or with `error`, and release the lease. Later calls do nothing."""
        if (lease := self._lease) is not None:
            self._lease = None
            self.complete = error is None
            self.error = error
            self.wake()
            lease.release()

    def close(self) -> None:
        """Give up on whatever has not arrived."""
        self._repay()
        if self._lease is not None:
            self.finish(TransportError("the reply was closed before its end"))
