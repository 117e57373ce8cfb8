"""Cuts whatever `put` is given into parts."""

import asyncio
import inspect
import io
import os
import stat
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import aclosing
from typing import Any, Protocol

from .._s3.multipart import MAX_PART, MAX_PARTS, byte_view
from .._threads import iterate, off_loop
from ..errors import IntegrityError, InvalidArgument
from .parallel import Memory

_READ_SIZE = 1 << 20
_UNRESERVED = 256 << 10  # a stream may gather this much before it needs a share of the budget
_MIB = 1 << 20


class Readable(Protocol):
    """A binary file, blocking or async."""

    def read(self, size: int, /) -> Any:
        """Up to `size` bytes."""


Bytes = bytes | bytearray | memoryview
Data = Bytes | Readable | Iterable[Bytes] | AsyncIterable[Bytes]
# A part's bytes, and whether it is known to be the last.
Parts = AsyncGenerator[tuple[memoryview, bool], None]


def part_size_for(size: int, wanted: int, most_parts: int = MAX_PARTS) -> int:
    """`wanted`, or as many whole MiB as it takes for the parts to suffice."""
    if size > MAX_PART * most_parts:
        raise InvalidArgument(f"{size:,} bytes is more than an S3 object can hold")
    return max(wanted, -(-size // (most_parts * _MIB)) * _MIB)


def growing_part_size(index: int, first: int) -> int:
    """With no known length, the size doubles every 1,000 parts: 8 MiB reaches 7.8 TiB."""
    return min(first << (index // 1000), MAX_PART)


def parts_of(data: Data, part_size: int, memory: Memory) -> Parts:
    """The parts of `data`: at least one. The caller gives each back to `memory`."""
    if (view := byte_view(data)) is not None:
        return _slices(view, part_size)
    if isinstance(data, str | os.PathLike):
        raise InvalidArgument("data must be bytes: encode text first, or use upload_file() for a path")
    if isinstance(data, io.TextIOBase):
        raise InvalidArgument("the file is open in text mode: open it with 'rb'")
    # A wrapper such as GzipFile has a descriptor too, but not to the bytes that it yields.
    if isinstance(data, io.BufferedReader | io.BufferedRandom | io.FileIO) and isinstance(
        getattr(data, "raw", data), io.FileIO
    ):
        return _file_parts(data, part_size, memory)
    if isinstance(data, io.BytesIO):
        start, _ = data.tell(), data.seek(0, os.SEEK_END)
        return _slices(memoryview(data.getvalue())[start:], part_size)
    source: Any = data
    # Iterating a file would give lines. A response body whose `read` takes no size is better iterated.
    if hasattr(source, "read") and (not isinstance(source, AsyncIterable) or _takes_size(source)):
        return _stream_parts(_reads(source), part_size, memory)
    if isinstance(source, Iterable | AsyncIterable) and not isinstance(source, Mapping):
        return _stream_parts(source, part_size, memory)
    raise InvalidArgument(f"data must be bytes, a binary file or an iterable of bytes, not {type(data).__name__}")


def _takes_size(file: Any) -> bool:
    return bool(inspect.signature(file.read).parameters)


async def _slices(view: memoryview, wanted: int) -> Parts:
    size = part_size_for(len(view), wanted)
    for start in range(0, len(view) or 1, size):
        yield view[start : start + size], start + size >= len(view)


async def _file_parts(file: io.BufferedReader | io.BufferedRandom | io.FileIO, wanted: int, memory: Memory) -> Parts:
    before = await off_loop(os.fstat, file.fileno())
    if not stat.S_ISREG(before.st_mode) or not before.st_blocks:  # a pipe, or a file of /proc, whose size lies
        async with aclosing(_stream_parts(_reads(file), wanted, memory)) as parts:
            async for part in parts:
                yield part
        return
    left = max(0, before.st_size - file.tell())
    size = part_size_for(left, wanted)

    def fill(view: memoryview) -> None:
        while view and (count := file.readinto(view)):
            view = view[count:]
        if view or os.fstat(file.fileno()).st_size != before.st_size:
            raise IntegrityError(f"{file.name!r} changed size during the upload, so nothing was stored")

    while True:
        view = (await memory.take(min(size, left) or 1))[:left]
        await off_loop(fill, view)
        left -= len(view)
        yield view, not left
        if not left:
            return


def _reads(file: Readable) -> Iterable[bytes] | AsyncIterable[bytes]:
    async def awaiting() -> AsyncIterator[bytes]:
        while (chunk := await file.read(_READ_SIZE)) != b"":
            yield chunk

    def blocking() -> Iterator[bytes]:
        while (chunk := file.read(_READ_SIZE)) != b"":
            yield chunk

    is_async = inspect.iscoroutinefunction(file.read) or isinstance(file, AsyncIterable)
    return awaiting() if is_async else blocking()


async def _stream_parts(chunks: Iterable[Bytes] | AsyncIterable[Bytes], first_size: int, memory: Memory) -> Parts:
    """Each chunk is copied before the next is asked for, so a producer may reuse its buffer."""
    index = filled = 0
    start = bytearray()
    buffer: memoryview | None = None
    if isinstance(chunks, Iterable) and not isinstance(chunks, AsyncIterable | list | tuple):
        chunks = _gathered(chunks)
    async with aclosing(iterate(chunks)) as source:
        async for chunk in source:
            view = _chunk_view(chunk)
            while view:
                if buffer is None and len(start) + len(view) <= _UNRESERVED:
                    start += view
                    break
                if buffer is None:
                    if index == MAX_PARTS:
                        raise InvalidArgument(f"the data does not fit in {MAX_PARTS:,} parts: raise part_size")
                    buffer = await memory.take(growing_part_size(index, first_size))
                    buffer[: len(start)], filled, start = start, len(start), bytearray()
                count = min(len(view), len(buffer) - filled, _READ_SIZE)
                buffer[filled : filled + count], view = view[:count], view[count:]
                filled += count
                if filled == len(buffer):
                    yield buffer, False
                    buffer, index = None, index + 1
                elif view:
                    await asyncio.sleep(0)
            view.release()  # or the producer could not resize its bytearray
    if buffer is not None:
        yield buffer[:filled], True
    elif start or not index:
        yield memoryview(start), True


def _gathered(chunks: Iterable[Bytes]) -> Iterator[Bytes]:
    """Small chunks are joined on the producer's thread: a hop between threads for each line is slow."""
    gathered = bytearray()
    for chunk in chunks:
        with _chunk_view(chunk) as view:
            is_small = len(view) < _UNRESERVED
            if is_small:
                gathered += view
        if gathered and (not is_small or len(gathered) >= _UNRESERVED):
            yield gathered
            gathered = bytearray()
        if not is_small:
            yield chunk
    yield gathered


def _chunk_view(chunk: object) -> memoryview:
    if (view := byte_view(chunk)) is None:
        raise InvalidArgument(f"the data gave a {type(chunk).__name__} where bytes were expected")
    return view
