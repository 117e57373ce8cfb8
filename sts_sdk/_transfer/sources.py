"""Cuts whatever `put` is given into parts."""

import inspect
import io
import os
import stat
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from .._core.memory import Share
from .._http.sendfile import FileSpan, require_unchanged
from .._s3.multipart import MAX_PART, MAX_PARTS
from .._s3.payload import byte_view
from .._threads import off_loop
from ..errors import InvalidArgument
from .streams import Bytes, Parts, stream_parts

_MIB = 1 << 20


class Readable(Protocol):
    """A binary file, blocking or async."""

    def read(self, size: int, /) -> Any:
        """Up to `size` bytes."""


Data = Bytes | Readable | Iterable[Bytes] | AsyncIterable[Bytes]


def part_size_for(size: int, wanted: int) -> int:
    """`wanted`, or as many whole MiB as it takes for 10,000 parts to suffice."""
    if size > MAX_PART * MAX_PARTS:
        raise InvalidArgument(f"{size:,} bytes is more than an S3 object can hold")
    return max(wanted, -(-size // (MAX_PARTS * _MIB)) * _MIB)


def parts_of(data: Any, part_size: int, memory: Share, as_spans: bool) -> Parts:
    """The parts of `data`: at least one. The caller gives each back to `memory`. `as_spans` lets a file stay unread."""
    # Exact types, here and below: a subclass or a wrapper such as GzipFile may yield other bytes than it holds.
    if type(data) is io.BytesIO:
        start, _ = data.tell(), data.seek(0, os.SEEK_END)
        data = memoryview(data.getvalue())[start:]
    if (view := byte_view(data)) is not None:
        return _slices(view, part_size) if isinstance(view.obj, bytes) else _copies(view, part_size, memory)
    if isinstance(data, str | os.PathLike):
        raise InvalidArgument("data must be bytes: encode text first, or use upload_file() for a path")
    if isinstance(data, io.TextIOBase):
        raise InvalidArgument("the file is open in text mode: open it with 'rb'")
    if _is_os_file(data):
        return _file_parts(data, part_size, memory, as_spans)
    # Iterating a file would give lines. A response body whose `read` takes no size is better iterated.
    if (read := getattr(data, "read", None)) and (
        not isinstance(data, AsyncIterable) or inspect.signature(read).parameters
    ):
        return stream_parts(_reads(data), part_size, memory)
    if isinstance(data, Iterable | AsyncIterable) and not isinstance(data, Mapping):
        return stream_parts(data, part_size, memory)
    raise InvalidArgument(f"data must be bytes, a binary file or an iterable of bytes, not {type(data).__name__}")


def rewinder(data: Any) -> Callable[[], object] | None:
    """What makes `data` give its bytes from the present position once more. `None` if nothing can."""
    if type(data) is io.BytesIO or (_is_os_file(data) and data.seekable()):
        return partial(data.seek, data.tell())
    return (lambda: None) if isinstance(data, Bytes) else None


def _is_os_file(data: Any) -> bool:
    return type(data.raw if type(data) in (io.BufferedReader, io.BufferedRandom) else data) is io.FileIO


async def _slices(view: memoryview, wanted: int) -> Parts:
    size = part_size_for(len(view), wanted)
    for start in range(0, len(view) or 1, size):
        yield view[start : start + size], start + size >= len(view)


async def _copies(view: memoryview, wanted: int, memory: Share) -> Parts:
    """A view of a bytearray or an mmap that outlived the call would keep its owner from resizing or closing it."""

    def fill(part: memoryview, offset: int) -> None:
        for start in range(0, len(part), _MIB):  # in pieces, since a copy holds the GIL
            stop = min(start + _MIB, len(part))
            part[start:stop] = view[offset + start : offset + stop]

    with view:
        async with aclosing(_filled_parts(len(view), fill, wanted, memory)) as parts:
            async for part in parts:
                yield part


async def _file_parts(file: io.BufferedReader | io.FileIO, wanted: int, memory: Share, as_spans: bool) -> Parts:
    def look() -> os.stat_result:
        file.flush()  # the caller may just have written it
        return os.fstat(file.fileno())

    def fill(part: memoryview, offset: int) -> None:
        while part and (count := file.readinto(part)):
            part = part[count:]
        require_unchanged(file.fileno(), file.name, before, fell_short=len(part) > 0)

    before = await off_loop(look)
    if not (stat.S_ISREG(before.st_mode) and before.st_size):  # a pipe, or a file of /proc, which claims to be empty
        source = stream_parts(_reads(file), wanted, memory)
    elif (total := max(0, before.st_size - file.tell())) > _MIB and as_spans:
        source = _spans(FileSpan(file.fileno(), file.name, before, file.tell(), total), wanted, memory)
        file.seek(before.st_size)
    else:
        source = _filled_parts(total, fill, wanted, memory)
    async with aclosing(source) as parts:
        async for part in parts:
            yield part


async def _spans(whole: FileSpan, wanted: int, memory: Share) -> Parts:
    size = part_size_for(whole.size, wanted)
    for offset in range(0, whole.size, size):
        span = replace(whole, start=whole.start + offset, size=min(size, whole.size - offset))
        await memory.reserve(span)
        yield span, offset + size >= whole.size


async def _filled_parts(total: int, fill: Callable[[memoryview, int], None], wanted: int, memory: Share) -> Parts:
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
