"""One keep-alive HTTP/1.1 connection, driven by protocol callbacks."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from .._base.arguments import Origin
from .._base.semaphore import User
from ..errors import Error, IntegrityError, ProtocolError, TransportError
from .failures import Stale, silence
from .file_range import FileRange
from .lane import Lane
from .network import TLS_READ_AHEAD
from .reply import SMALL_READ, Body, Reply
from .sendfile import HAS_SENDFILE, FileSender, bytes_acked

MAX_HEAD = 64 << 10
_ONE_WRITE = 64 << 10  # a body up to this size is sent in one write with the headers
_SLICE = 512 << 10  # the transport copies what the socket does not take, so write in small slices


class Connection(asyncio.BufferedProtocol):
    """The built-in transport's `Lease`. It is reused only after a complete request and reply."""

    lane: Lane  # whose slot the current lease holds
    user: User = None
    _transport: asyncio.Transport

    def __init__(
        self, origin: Origin, inbox: memoryview, outbox: list["Connection"], on_release: Callable[["Connection"], None]
    ):
        self.origin = origin
        self.reusable = True
        self.quiet = 0.0  # seconds without progress, counted by the pool's timer
        self._loop = asyncio.get_running_loop()
        self._inbox = inbox  # shared by the pool: each read is parsed before the next begins
        self._outbox = outbox  # also shared: the connections whose small request waits for the next loop iteration
        self._on_release = on_release
        self._fields: dict[bytes, bytes] = {}
        self.on_header = self._fields.__setitem__  # no Python frame for each header
        self._parser = HttpResponseParser(self)
        self.reply: Reply | None = None
        self._unsent: bytes | memoryview | FileSender | asyncio.Task[None] | None = None
        self._room: asyncio.Future[None] | None = None  # that task waits on it while the socket is full
        self._written = 0
        self._timeout = 0.0
        self._overhead = 0  # bytes since the last piece of body
        self._parsed = 0  # bytes of body so far
        self._left = 0  # bytes of body to come, once reading bypasses the parser
        self._last_moved = 0  # when the pool's timer last looked at this request
        self._is_head = self._ended = self._used = self._write_paused = self._read_paused = False

    # The `Lease` interface

    def send(self, method: str, target: str, headers: Mapping[str, str], body: Body, timeout: float) -> Reply:
        self.reply = reply = Reply(self, self._loop, body)
        self._is_head = method == "HEAD"
        self._timeout = timeout
        self._ended = False
        self.quiet = self._overhead = self._parsed = self._last_moved = 0
        lines = "\r\n".join(map(": ".join, headers.items()))
        head = f"{method} {target} HTTP/1.1\r\n{lines}\r\n\r\n".encode()
        if self._transport.is_closing():
            self.connection_lost(None)
        elif isinstance(body, FileRange):
            self._send_file(head, body)
        elif len(body) > _ONE_WRITE:
            self._transport.write(head)
            self._unsent = memoryview(body)
            self._write_some()
        elif self.lane.capacity - self.lane.free > 1:  # other requests are active: batch the writes
            self._unsent = head + body
            if not self._outbox:
                self._loop.call_soon(self._flush_outbox)
            self._outbox.append(self)
        else:
            self._transport.write(head + body)
        return reply

    def resume(self) -> None:
        if self._read_paused:
            self._read_paused = False
            self._transport.resume_reading()

    def release(self) -> None:
        reply, self.reply = self.reply, None
        if reply is not None:
            if not (reply.complete and self.reusable) or self._transport.get_write_buffer_size():
                self.abort()
            self._used = True
        self.quiet = 0
        self._on_release(self)

    def moved(self) -> int:
        sock = None if self._transport.is_closing() else self._transport.get_extra_info("socket")
        return self._parsed + ((sock and bytes_acked(sock)) or self._written)

    def abort(self, error: Error | None = None) -> None:
        """Close the socket at once, and fail the reply in progress."""
        self.reusable = False
        self._stop_sending()
        if hasattr(self, "_transport"):  # not while connecting
            self._transport.abort()
        if self.reply is not None:
            self.reply.finish(error or TransportError("the connection was closed"))

    def watch(self, elapsed: float) -> None:
        """Fail a request whose server has made no progress for its timeout."""
        if self.reply is None or self._read_paused:
            return
        if not self.reply.status:
            # The kernel queues megabytes, so on a slow network only the server's acknowledgements show progress.
            moved = self.moved() + (self._unsent.sent if isinstance(self._unsent, FileSender) else 0)
            if self._last_moved and moved != self._last_moved:  # the first look only sets the mark
                self.quiet = self.lane.stalled = 0
            self._last_moved = moved
        if self.quiet >= self._timeout:
            self.abort(silence(self.origin, self._timeout))
        self.quiet += elapsed

    # Writing

    def _flush_outbox(self) -> None:
        """Write back to back: each write goes through the kernel's network stack, which evicts the CPU's caches."""
        connections = self._outbox.copy()
        self._outbox.clear()
        for connection in connections:
            if isinstance(request := connection._unsent, bytes) and not connection._transport.is_closing():
                connection._unsent = None
                connection._transport.write(request)

    def _send_file(self, head: bytes, body: FileRange) -> None:
        if not (HAS_SENDFILE and body.can_be_aborted and self.origin.scheme == "http"):
            self._transport.write(head)
            self._unsent = self._loop.create_task(self._copy_file(body))
            return
        try:
            self._unsent = FileSender(self._transport.get_extra_info("socket"), head, body, self._end_file)
        except (OSError, RuntimeError) as error:  # out of descriptors or threads
            self.abort(TransportError(f"sending {body.name!r} could not start ({error})"))

    async def _copy_file(self, body: FileRange) -> None:
        left = body.size
        try:
            async with contextlib.aclosing(body.pieces(lambda: not self._transport.get_write_buffer_size())) as pieces:
                async for piece in pieces:
                    if self._transport.is_closing():
                        return
                    self.quiet = self.lane.stalled = 0
                    self._written += len(piece)
                    self._transport.write(piece)
                    if not (left := left - len(piece)):
                        self._unsent = None
                    elif self._write_paused:
                        self._room = self._loop.create_future()
                        await self._room
                    else:
                        await asyncio.sleep(0)  # so that other tasks run, and an early error reply is read
        except (OSError, RuntimeError, IntegrityError) as error:
            self._unsent = None
            self.abort(body.failure(error))

    def _end_file(self, outcome: bytes | Error) -> None:
        if isinstance(outcome, Error):
            return self.abort(outcome)
        self._unsent = memoryview(outcome)
        self._write_some()

    def _stop_sending(self) -> None:
        if isinstance(self._unsent, FileSender):
            self._unsent.stop()
        elif isinstance(self._unsent, asyncio.Task):
            self._unsent.cancel()
        self._unsent = None

    def _write_some(self) -> None:
        if not isinstance(self._unsent, memoryview) or self._write_paused or self._transport.is_closing():
            return
        self.quiet = self.lane.stalled = 0
        piece, self._unsent = self._unsent[:_SLICE], self._unsent[_SLICE:] or None
        self._written += len(piece)
        self._transport.write(piece)
        # One slice per loop iteration, so that other tasks run and an early error reply is read.
        self._loop.call_soon(self._write_some)

    def pause_writing(self) -> None:
        self._write_paused = True

    def resume_writing(self) -> None:
        self._write_paused = False
        if self._room is not None and not self._room.done():
            self._room.set_result(None)
        self._loop.call_soon(self._write_some)

    # Reading

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_ONE_WRITE)  # under TLS the default is eight times that
        if limit_reading := getattr(transport, "set_read_buffer_limits", None):  # TLS reads ahead for each connection
            limit_reading(TLS_READ_AHEAD)

    def get_buffer(self, sizehint: int) -> memoryview:
        """The buffer for the next read. Until the headers have ended, a read stops at `MAX_HEAD`."""
        reply = self.reply
        room = SMALL_READ if reply is None else max(reply.window - reply.buffered, SMALL_READ)
        if reply is None or not reply.status:
            return self._inbox[: min(max(1, MAX_HEAD - self._overhead), room)]
        if reply.sink and not self._left and (length := reply.header(b"content-length")):
            self._left = int(length) - self._parsed  # the rest is plain bytes, which need no parser
        if not self._left:
            return self._inbox[:room]
        return (reply.sink if reply.sink and not reply.chunks else self._inbox)[: self._left]

    def buffer_updated(self, nbytes: int) -> None:
        if (reply := self.reply) is None:
            return self.abort()
        if self._left:
            return self._bypass(reply, nbytes)
        self._overhead += nbytes
        try:
            self._parser.feed_data(self._inbox[:nbytes])
        except (HttpParserError, HttpParserUpgrade) as error:
            return self.abort(ProtocolError(f"the reply of {self.origin} is not valid HTTP/1.1 ({error})"))
        if 0 < reply.status < 300:  # slow headers or a slow error page do not reset the timeout
            if self._unsent is not None:
                return self.abort(ProtocolError(f"{self.origin} claimed success before it had the body"))
            if not self._overhead:  # some of the body came, and not just framing
                self.quiet = 0
                if not reply.is_endless:
                    self.lane.stalled = 0
        if self._ended:
            if self._is_head:
                self._parser = HttpResponseParser(self)  # the old one waits for the body that HEAD lacks
            reply.finish()
        elif self._overhead >= MAX_HEAD:
            self.abort(ProtocolError(f"the headers from {self.origin} pass the limit of {MAX_HEAD:,} bytes"))
        elif reply.status:
            self._hand_over(reply, pause=reply.buffered >= reply.window)

    def _bypass(self, reply: Reply, count: int) -> None:
        if reply.sink and not reply.chunks:
            reply.sink = reply.sink[count:]
            self._parsed += count
        else:
            self.on_body(bytes(self._inbox[:count]))
        self._left -= count
        self.quiet = self.lane.stalled = 0
        if not self._left:
            self._parser = HttpResponseParser(self)
            reply.finish()
        elif reply.chunks or not reply.sink:
            self._hand_over(reply, pause=True)

    def _hand_over(self, reply: Reply, pause: bool) -> None:
        if pause and not self._read_paused:
            self._read_paused, reply.paused_for = True, 0
            self._transport.pause_reading()
        reply.wake()

    # The parser's callbacks

    def on_message_begin(self) -> None:
        if self._ended:
            raise HttpParserError("bytes after the end")
        self._fields.clear()

    def on_headers_complete(self) -> None:
        assert self.reply is not None
        if (status := self._parser.get_status_code()) < 200:
            return
        self.reply.status = status
        self.lane.stalled = 0
        self.reply.raw_headers = self._fields.copy()
        self._overhead = 0
        self._ended = self._is_head
        if self._unsent is not None or not self._parser.should_keep_alive():
            self.reusable = False
            if status >= 300:
                self._stop_sending()

    def on_body(self, body: bytes) -> None:
        if self._ended:
            raise HttpParserError("bytes after the end")
        assert self.reply is not None
        self.reply.chunks.append(body)
        self.reply.buffered += len(body)
        self._parsed += len(body)
        self._overhead = 0

    def on_message_complete(self) -> None:
        assert self.reply is not None
        self._ended = self.reply.status != 0

    # The end of the connection

    def eof_received(self) -> None:
        """Take the connection out of use now: `connection_lost` comes one loop iteration later."""
        self.reusable = False

    def connection_lost(self, exc: Exception | None) -> None:
        """End the reply in progress with whatever is known."""
        self.reusable = False
        if exc is not None and self.reply is not None and not self.reply.status:
            self._read_early_reply()
        if (reply := self.reply) is None:
            return
        if not reply.status:
            kind = Stale if self._used and not self._overhead else TransportError
            reply.finish(kind(f"{self.origin} closed the connection before it replied ({exc or 'no error'})"))
        elif exc is None and not (reply.header(b"content-length") or reply.header(b"transfer-encoding")):
            reply.unframed = True
            reply.finish()
        else:
            reply.finish(TransportError(f"{self.origin} closed the connection in the middle of its reply"))

    def _read_early_reply(self) -> None:
        """Stores reject a large upload early and then reset. The write fails, but the reply can still be read."""
        if self.origin.scheme == "http":
            with contextlib.suppress(OSError), self._transport.get_extra_info("socket").dup() as sock:
                sock.setblocking(False)
                self.buffer_updated(sock.recv_into(self.get_buffer(-1)))
