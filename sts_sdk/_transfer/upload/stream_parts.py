"""Splits a stream of unknown length and speed into parts."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator
from contextlib import aclosing, closing
from typing import IO

from ..._base.threads import iterate, off_loop
from ..._core.buffers import Buffers
from ..._http.reply import Body
from ..._s3.base.payload import byte_view
from ..._s3.write.multipart import MAX_PART, MAX_PARTS
from ...errors import InvalidArgument, TooLarge

_UNRESERVED = 256 << 10  # a stream may hold this much outside the budget

Bytes = bytes | bytearray | memoryview
# A part's bytes, and whether it is known to be the last.
Parts = AsyncGenerator[tuple[Body, bool], None]


def growing_part_size(index: int, first: int) -> int:
    """With no known length, the size doubles every 1,000 parts: 8 MiB reaches 7.8 TiB."""
    return min(first << (index // 1000), MAX_PART)


def too_large(max_size: float) -> TooLarge:
    return TooLarge(f"the data is larger than max_size, {max_size:,} bytes, so nothing was stored")


async def stream_parts(
    chunks: Iterable[Bytes] | AsyncIterable[Bytes], first_size: int, memory: Buffers, may_grow: bool, max_size: float
) -> Parts:
    """Split `chunks` into parts. Each is copied before the next is read, so a producer may reuse its buffer."""
    if isinstance(chunks, Iterable) and not isinstance(chunks, AsyncIterable | list | tuple):
        chunks = _gathered(chunks)
    index = total = 0
    with closing(_Collector(memory)) as part:
        async with aclosing(iterate(chunks)) as source:
            async for chunk in source:
                with _chunk_view(chunk) as view:
                    if (total := total + len(view)) > max_size:
                        raise too_large(max_size)
                    start = 0
                    while start < len(view):
                        if index == MAX_PARTS:
                            raise InvalidArgument(f"the data does not fit in {MAX_PARTS:,} parts: raise part_size")
                        size = growing_part_size(index, first_size) if may_grow else first_size
                        with view[start : start + min(size - part.filled, _UNRESERVED)] as piece:
                            start += len(piece)
                            await part.add(piece, size)
                        if part.filled == size:
                            yield await part.finish(), False
                            index += 1
                        elif start < len(view):
                            await asyncio.sleep(0)
        if part.filled or not index:
            yield await part.finish(), True


class _Collector:
    """Gathers one part at a time: in memory if some is free, and else in a temporary file.

    Waiting for memory instead would let a few slow producers stall every transfer of the client.
    """

    def __init__(self, memory: Buffers):
        self._memory = memory
        self._pending = bytearray()
        self._buffer: memoryview | None = None
        self._spool: IO[bytes] | None = None
        self.filled = 0

    async def add(self, piece: memoryview, part_size: int) -> None:
        start, self.filled = self.filled, self.filled + len(piece)
        if self._buffer is not None:
            self._buffer[start : self.filled] = piece
            return
        self._pending += piece
        if len(self._pending) < _UNRESERVED:
            return
        if self._spool is None and (buffer := self._memory.take_for_stream(part_size)) is not None:
            buffer[: self.filled], self._buffer = self._pending, buffer
        else:
            await off_loop(self._spill)
        self._pending = bytearray()

    async def finish(self) -> memoryview:
        self._memory.filled()
        if self._spool is not None:
            self._buffer = await self._memory.take(self.filled)
            await off_loop(self._read_back)
        part = memoryview(self._pending) if self._buffer is None else self._buffer[: self.filled]
        self._pending, self._buffer, self._spool, self.filled = bytearray(), None, None, 0
        return part

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()

    def _spill(self) -> IO[bytes]:
        import tempfile  # slow to import

        self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115
        self._spool.write(self._pending)
        return self._spool

    def _read_back(self) -> None:
        with self._spill() as spool:
            spool.seek(0)
            spool.readinto(self._buffer)  # type: ignore[attr-defined]


def _gathered(chunks: Iterable[Bytes]) -> Iterator[Bytes]:
    """Join small chunks on the producer's thread: switching threads for each one is slow."""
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
