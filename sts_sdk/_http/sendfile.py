"""Bodies that go from a file to a plain socket without passing through our memory."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import replace

from ..errors import Error, IntegrityError
from .file_range import FileRange

# Python 3.12.0 to 3.12.2 start no thread once the main one has ended, when an upload may still be running.
HAS_SENDFILE = sys.platform == "linux" and not (3, 12) <= sys.version_info < (3, 12, 3)

_SLICE = 4 << 20
_BYTES_ACKED = slice(120, 128)  # in Linux's struct tcp_info
_LONGEST_WAIT = 24 * 3600  # in case the loop has ended; until then the pool enforces the timeout


def bytes_acked(sock: socket.socket) -> int:
    """How much the other end has acknowledged on this connection. 0 where the system does not say."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            state = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.stop)
            return int.from_bytes(state[_BYTES_ACKED], sys.byteorder)
    return 0


class FileSender:
    """Sends a request on a thread of its own, since `sendfile` may wait for the disk.

    `on_end` is called on the loop, with an error or with the last byte. That is left for the loop to send, so that
    no successful reply can arrive before the thread is done.
    """

    def __init__(self, sock: socket.socket, head: bytes, body: FileRange, on_end: Callable[[bytes | Error], None]):
        self._head, self._on_end = head, on_end
        self.sent = 0
        self._loop = asyncio.get_running_loop()
        self._closing = threading.Lock()
        self._stopped = False
        with contextlib.ExitStack() as opened:
            # Duplicate the descriptors: the originals may be closed, and their numbers reused, while the thread runs.
            self._socket = opened.enter_context(sock.dup())
            self._body = replace(body, descriptor=os.dup(body.descriptor))
            opened.callback(os.close, self._body.descriptor)
            threading.Thread(target=self._run, name="sts_sdk: sendfile", daemon=True).start()
            opened.pop_all()

    def stop(self) -> None:
        """End the sending. `on_end` will not be called, and a reply can still be read."""
        self._stopped = True
        with self._closing, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # `stop` causes one, which kills some programs
        outcome: bytes | Error
        try:
            outcome = self._send()
        except ConnectionError:
            return  # the connection's reader sees this too, after any error reply that came first
        except (OSError, IntegrityError) as error:
            outcome = self._body.failure(error)
        finally:
            with self._closing:
                self._socket.close()
            os.close(self._body.descriptor)
        with contextlib.suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(lambda: self._stopped or self._on_end(outcome))

    def _send(self) -> bytes:
        body, file, last = self._body, _Cursor(self._body.descriptor), self._body.size - 1
        self._socket.settimeout(_LONGEST_WAIT)
        self._socket.sendall(self._head)
        while self.sent < last:
            file.seek(start := body.start + self.sent)
            if not (count := self._socket.sendfile(file, start, min(_SLICE, last - self.sent))):
                break
            self.sent += count
        held_back = os.pread(body.descriptor, 1, body.start + last)
        body.require_unchanged(fell_short=self.sent < last or not held_back)
        return held_back


class _Cursor:
    """A file for `socket.sendfile`, with a position that the other parts' threads do not share."""

    def __init__(self, descriptor: int):
        self._descriptor, self._position = descriptor, 0

    def fileno(self) -> int:
        return self._descriptor

    def seek(self, position: int, /) -> None:
        self._position = position

    def read(self, size: int, /) -> bytes:
        data = os.pread(self._descriptor, size, self._position)
        self._position += len(data)
        return data
