"""A part of a file as the body of a request. It is read as it is sent, so it needs no buffer of its size."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass

from ..errors import Error, IntegrityError, TransportError

HAS_FILE_RANGES = hasattr(os, "preadv")

_BLOCK = 256 << 10  # fits in the processor's cache, beside its encrypted copy
_NO_WAIT = getattr(os, "RWF_NOWAIT", None)


@dataclass(frozen=True, slots=True)
class FileRange:
    """`size` bytes of an open file, which must stay as it was when `before` was taken."""

    descriptor: int
    name: object
    before: os.stat_result
    start: int
    size: int
    # `sendfile` reads the file until the bytes are on the wire, so a change can then only be undone by an abort.
    can_be_aborted: bool = False

    def __len__(self) -> int:
        return self.size

    def blocks(self) -> Iterator[memoryview]:
        """The bytes, for hashing. Each block overwrites the last."""
        buffer, position, stop = memoryview(bytearray(_BLOCK)), self.start, self.start + self.size
        while position < stop and (count := os.preadv(self.descriptor, [buffer[: stop - position]], position)):
            position += count
            yield buffer[:count]

    async def pieces(self, is_consumed: Callable[[], bool]) -> AsyncGenerator[bytearray, None]:
        """The bytes, for sending. The last piece comes only if the file is still as it was.

        A piece is overwritten with the next if `is_consumed` says so.
        """
        stop, piece = self.start + self.size, bytearray()
        for position in range(self.start, stop, _BLOCK):
            if len(piece) != (size := min(_BLOCK, stop - position)) or not is_consumed():
                piece = bytearray(size)
            if position + _BLOCK >= stop or not self._read_cached(piece, position):
                await asyncio.to_thread(self._read, piece, position)
            yield piece

    def _read_cached(self, piece: bytearray, position: int) -> bool:
        """Read on the event loop, but only from the page cache, where hashing has just put the bytes."""
        with contextlib.suppress(OSError):
            return _NO_WAIT is not None and os.preadv(self.descriptor, [piece], position, _NO_WAIT) == len(piece)
        return False

    def _read(self, piece: bytearray, position: int) -> None:
        rest = memoryview(piece)
        while rest and (count := os.preadv(self.descriptor, [rest], position)):
            rest, position = rest[count:], position + count
        self.require_unchanged(fell_short=len(rest) > 0)

    def failure(self, error: Exception) -> Error:
        """The caller's error when reading or sending the file failed."""
        return error if isinstance(error, Error) else TransportError(f"sending {self.name!r} failed ({error})")

    def require_unchanged(self, fell_short: bool = False) -> None:
        """Raise if the file has changed: the uploaded parts could mix old and new contents."""
        now = os.fstat(self.descriptor)
        if fell_short or (now.st_size, now.st_mtime_ns) != (self.before.st_size, self.before.st_mtime_ns):
            raise IntegrityError(
                f"{self.name!r} changed during the upload, which was given up. Try again, or upload a copy"
            )
