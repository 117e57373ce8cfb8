"""Cuts whatever `put` is given into parts."""

import inspect
import io
import mmap
import os
import stat
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, aclosing
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, cast

from ..._base.threads import off_loop
from ..._core.buffers import Buffers
from ..._http.file_range import HAS_FILE_RANGES, FileRange
from ..._http.reply import Body
from ..._s3.base.payload import byte_view
from ..._s3.write.multipart import MAX_PART, MAX_PARTS
from ...errors import InvalidArgument
from .stream_parts import Bytes, Parts, stream_parts, too_large

_MIB = 1 << 20
_SMALL_FILE = 128 << 10


class Readable(Protocol):
    """A binary file, blocking or async."""

    def read(self, size: int, /) -> Any:
        """Return up to `size` bytes, or an awaitable of them. Empty bytes mark the end."""


Data = Bytes | Readable | Iterable[Bytes] | AsyncIterable[Bytes]
"""What `put` stores: anything bytes-like, a binary file, or a plain or async iterable of bytes."""


def part_size_for(size: int, wanted: int) -> int:
    """`wanted`, or more, in whole MiB, if the object would need over 10,000 parts."""
    if size > MAX_PART * MAX_PARTS:
        raise InvalidArgument(f"{size:,} bytes is more than an S3 object can hold")
    return max(wanted, -(-size // (MAX_PARTS * _MIB)) * _MIB)


class OwnFile(io.FileIO):
    """A file that the SDK opened. Only these are sent as ranges: a caller might close theirs, or hold a lock on it."""


class Source:
    """The data given to `put`. Bytes and a regular file can be read again for a retry, and must not have changed."""

    def __init__(self, data: Any, part_size: int, max_size: float, may_grow: bool):
        # Exact types, here and below: a subclass or a wrapper such as GzipFile may yield other bytes than it holds.
        if type(data) is io.BytesIO:
            start, _ = data.tell(), data.seek(0, os.SEEK_END)
            data = memoryview(data.getvalue())[start:]
        self._data, self._part_size, self._max_size = data, part_size, max_size
        self._may_grow = may_grow  # whether the parts of a stream of unknown length may get larger
        self._file: FileRange | None = None
        self._is_in_ranges = False
        self.is_repeatable = False  # known once there is a first part
        self.size: int | None = None  # likewise, unless the data is a stream

    def parts(self, memory: Buffers) -> Parts:
        """At least one part. The caller gives each back to `memory`."""
        data, part_size = self._data, self._part_size
        if (view := byte_view(data)) is not None:
            if len(view) > self._max_size:
                view.release()
                raise too_large(self._max_size)
            self.is_repeatable, self.size = isinstance(view.obj, bytes), len(view)
            return _slices(view, part_size) if self.is_repeatable else _copies(view, part_size, memory)
        if isinstance(data, str | os.PathLike):
            raise InvalidArgument("data must be bytes: encode text first, or use upload_file() for a path")
        if isinstance(data, io.TextIOBase):
            raise InvalidArgument("the file is open in text mode: open it with 'rb'")
        if type(data.raw if type(data) in (io.BufferedReader, io.BufferedRandom) else data) in (io.FileIO, OwnFile):
            return self._file_parts(data, part_size, memory)
        # Iterating a file would give lines. A response body whose `read` takes no size is better iterated.
        if (read := getattr(data, "read", None)) and (
            not isinstance(data, AsyncIterable) or inspect.signature(read).parameters
        ):
            return stream_parts(_reads(data), part_size, memory, self._may_grow, self._max_size)
        if isinstance(data, Iterable | AsyncIterable) and not isinstance(data, Mapping):
            return stream_parts(data, part_size, memory, self._may_grow, self._max_size)
        raise InvalidArgument(f"data must be bytes, a binary file or an iterable of bytes, not {type(data).__name__}")

    async def whole(self, first: Body, rest: Parts, memory: Buffers, files: ExitStack) -> Body:
        """All parts as one body. What cannot be sent from where it is goes through a temporary file in `files`."""
        if self._file is not None and self._is_in_ranges:
            return self._file
        if self.is_repeatable and (view := byte_view(self._data)) is not None:
            return view
        import tempfile  # slow to import

        spool = files.enter_context(await off_loop(tempfile.TemporaryFile))

        async def keep(part: Body) -> None:
            if spool.tell() + len(part) > MAX_PART:
                raise InvalidArgument("this store keeps these options only in one request, which holds at most 5 GiB")
            await off_loop(spool.write, cast(memoryview, part))
            memory.give(part)

        await keep(first)
        async for part, _ in rest:
            await keep(part)
        await off_loop(spool.flush)
        if not HAS_FILE_RANGES:
            return memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
        return FileRange(spool.fileno(), "the data", os.fstat(spool.fileno()), 0, spool.tell())

    async def confirm(self) -> None:
        """Check that the file is unchanged. Call it after the store's reply: until then `sendfile` reads the file."""
        if self._file is not None and self._is_in_ranges:
            await off_loop(self._file.require_unchanged)

    async def _file_parts(self, file: io.BufferedReader | io.FileIO, wanted: int, memory: Buffers) -> Parts:
        self._file = file_range = self._file or await off_loop(_rest_of, file)
        self.is_repeatable, self.size = file_range is not None, None if file_range is None else file_range.size
        if file_range is not None and file_range.size > self._max_size:
            raise too_large(self._max_size)
        if file_range is None:
            source = stream_parts(_reads(file), wanted, memory, self._may_grow, self._max_size)
        elif HAS_FILE_RANGES and type(file) is OwnFile and file_range.size:
            source, self._is_in_ranges = _ranges(file_range, wanted, memory), True
        else:
            source = _filled_parts(file_range.size, partial(_read_part, file, file_range), wanted, memory)
        async with aclosing(source) as parts:
            async for part in parts:
                yield part


async def _slices(view: memoryview, wanted: int) -> Parts:
    size = part_size_for(len(view), wanted)
    for start in range(0, len(view) or 1, size):
        yield view[start : start + size], start + size >= len(view)


async def _copies(view: memoryview, wanted: int, memory: Buffers) -> Parts:
    """Copy a bytearray or mmap into parts. A leftover view would keep its owner from resizing or closing it."""

    def fill(part: memoryview, offset: int) -> None:
        for start in range(0, len(part), _MIB):  # in pieces, since a copy holds the GIL
            stop = min(start + _MIB, len(part))
            part[start:stop] = view[offset + start : offset + stop]

    with view:
        async with aclosing(_filled_parts(len(view), fill, wanted, memory)) as parts:
            async for part in parts:
                yield part


def _rest_of(file: io.BufferedReader | io.FileIO) -> FileRange | None:
    """The file from its position on. `None` for a pipe, or a file in /proc, which reports size 0."""
    file.flush()  # the caller may just have written it
    state = os.fstat(file.fileno())
    if not (stat.S_ISREG(state.st_mode) and state.st_size):
        return None
    return FileRange(file.fileno(), file.name, state, file.tell(), max(0, state.st_size - file.tell()))


def read_if_small(file: OwnFile) -> bytes | None:
    """The whole of a regular file that is small enough to hold outside the memory budget."""
    if (piece := _rest_of(file)) is None or piece.size > _SMALL_FILE:
        return None
    _read_part(file, piece, memoryview(data := bytearray(piece.size)), 0)
    return bytes(data)


def _read_part(file: io.BufferedReader | io.FileIO, file_range: FileRange, part: memoryview, offset: int) -> None:
    file.seek(file_range.start + offset)
    while part and (count := file.readinto(part)):
        part = part[count:]
    file_range.require_unchanged(fell_short=len(part) > 0)


async def _ranges(file_range: FileRange, wanted: int, memory: Buffers) -> Parts:
    size = part_size_for(file_range.size, wanted)
    for offset in range(0, file_range.size, size):
        piece = replace(
            file_range,
            start=file_range.start + offset,
            size=min(size, file_range.size - offset),
            can_be_aborted=size < file_range.size,
        )
        await memory.reserve(piece)
        yield piece, offset + size >= file_range.size


async def _filled_parts(total: int, fill: Callable[[memoryview, int], None], wanted: int, memory: Buffers) -> Parts:
    size = part_size_for(total, wanted)
    for offset in range(0, total or 1, size):
        part = (await memory.take(min(size, total) or 1))[: total - offset]
        await off_loop(fill, part, offset)
        yield part, offset + size >= total


def _reads(file: Readable) -> Iterable[bytes] | AsyncIterable[bytes]:
    async def awaiting() -> AsyncIterator[bytes]:
        while (chunk := await file.read(_MIB)) != b"":
            yield chunk

    def blocking() -> Iterator[bytes]:
        while (chunk := file.read(_MIB)) != b"":
            yield chunk

    is_async = inspect.iscoroutinefunction(file.read) or isinstance(file, AsyncIterable)
    return awaiting() if is_async else blocking()
