"""The file objects of `blocking.Bucket.open`. The `io` module does the buffering, lines and text."""

import asyncio
import contextlib
import dis
import io
import os
import re
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import IO, Any, Self, TypeVar

from . import _bridge
from ._s3.options import WriteOptions, plan_write
from ._s3.target import Target
from ._threads import process
from ._transfer.read_ahead import ReadAhead
from ._transfer.upload import put
from .errors import InvalidArgument

T = TypeVar("T")

Translator = Callable[[], AbstractContextManager[None]]  # may turn our errors into another library's
Compress = Callable[[Any], IO[bytes]]  # wraps a file, as `GzipFile` does

_READ_BUFFER, _WRITE_BUFFER = 64 << 10, 1 << 20


def open_object(
    target: Target,
    key: str,
    mode: str,
    text_options: dict[str, Any],
    options: Any,
    translate: Translator = contextlib.nullcontext,
    compress: Compress | None = None,
) -> IO[Any]:
    """A file for reading or writing `key`."""
    if not isinstance(mode, str) or not re.fullmatch("[rwx][bt]?|[bt][rwx]", mode):
        raise InvalidArgument(f"mode must be r, w or x, with b for bytes, not {mode!r}: no object can change in place")
    if "b" in mode and any(value is not None for value in text_options.values()):
        raise InvalidArgument("encoding, errors and newline are for text: leave the b out of the mode")
    text_options = text_options | {"encoding": text_options.get("encoding") or "utf-8"}
    if "r" in mode:
        reader = _Reader(_RawReader(target, key, options, translate), _READ_BUFFER)
        return reader if "b" in mode else io.TextIOWrapper(reader, **text_options)
    options = options | ({"if_absent": True} if "x" in mode else {})
    writer = _Writer(_RawWriter(target, key, options, translate, compress))
    return writer if "b" in mode else _TextWriter(writer, **text_options)


class _Raw(io.RawIOBase):
    def __init__(self, translate: Translator):
        self._translate = translate
        self._pid, self._position = process.id, 0
        self._clean_up: Callable[[], object] | None = None

    def tell(self) -> int:
        return self._position

    def _wait(self, start: Callable[[], Awaitable[T]]) -> T:
        _bridge.require_same_process(self._pid)
        with self._translate():
            return _bridge.run(start)

    def _on_close(self, clean_up: Callable[[], object]) -> None:
        self._clean_up = partial(asyncio.get_running_loop().call_soon_threadsafe, clean_up)

    def abandon(self) -> None:
        """Close without waiting, as the garbage collector needs: it may run on the event loop's own thread."""
        clean_up, self._clean_up = self._clean_up, None
        io.RawIOBase.close(self)
        if clean_up is not None and self._pid == process.id:
            clean_up()

    def __del__(self) -> None:
        self.abandon()


class _RawReader(_Raw):
    mode = "rb"

    def __init__(self, target: Target, key: str, options: Any, translate: Translator):
        async def start() -> ReadAhead:
            self._on_close((source := await ReadAhead.open(target, key, options)).drop)
            return source

        super().__init__(translate)
        self.name, self.source = key, self._wait(start)
        self._start, self._block = 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self.source.size)[whence]
        if position < 0:
            raise OSError(f"cannot seek to {position}, before the start of {self.name!r}")
        self._position = position
        return position

    def readinto(self, buffer: Any, /) -> int:
        with memoryview(buffer) as view, view.cast("B") as room:
            piece = self._next(len(room))
            room[: len(piece)] = piece
            return len(piece)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(self.source.size), b""))

    def _next(self, wanted: int) -> memoryview:
        if self._position < self.source.size and not 0 <= self._position - self._start < len(self._block):
            self._start, self._block = self._wait(partial(self.source.read, self._position, wanted))
        piece = memoryview(self._block)[self._position - self._start :][:wanted]
        self._position += len(piece)
        return piece

    def close(self) -> None:
        self._block = b""
        self.abandon()


class _Reader(io.BufferedReader):
    raw: _RawReader

    def __init__(self, raw: _RawReader, buffer_size: int):
        super().__init__(raw, buffer_size)
        self.info, self.size = raw.source.info, raw.source.size


class _Upload:
    """A `put` that is handed its chunks. It holds no reference to the file, so that the file can be collected."""

    def __init__(self, target: Target, key: str, options: WriteOptions):
        self._chunks: asyncio.Queue[bytes | None] = asyncio.Queue(1)
        self.task = _bridge.start_call(put(target, key, self._read(), **options))

    async def _read(self) -> AsyncIterator[bytes]:
        while (chunk := await self._chunks.get()) is not None:
            yield chunk

    async def send(self, chunk: bytes | None) -> None:
        """`None` ends the data, and waits until the object is stored."""
        queued = asyncio.ensure_future(self._chunks.put(chunk))
        try:
            await asyncio.wait([self.task, queued] if chunk else [self.task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            queued.cancel()
        if self.task.done():
            self.task.result()

    async def abort(self) -> None:
        self.task.cancel()
        await asyncio.wait([self.task])


def _is_with_failing() -> bool:
    """Whether this thread is inside the `__exit__` of a `with` block that an exception has ended."""
    frames = traceback.walk_stack(sys._getframe()) if sys.exception() else ()
    return any(dis.opname[frame.f_code.co_code[frame.f_lasti]] == "WITH_EXCEPT_START" for frame, _ in frames)


class _Compressed(io.RawIOBase):
    """A compressor's output. Were the compressor around our file instead, closing it would leave ours open."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._pending += data
        return len(data)

    def take(self) -> bytes:
        taken, self._pending = self._pending, bytearray()
        return bytes(taken)

    def close(self) -> None:
        """Stay open: a compressor that is collected still writes its last bytes."""


class _RawWriter(_Raw):
    """It has no `name`: pandas 2 would write to the local file of that name, and `tarfile` would leave that one out."""

    mode = "wb"

    def __init__(
        self, target: Target, key: str, options: WriteOptions, translate: Translator, compress: Compress | None
    ):
        async def start() -> _Upload:
            self._on_close((upload := _Upload(target, key, options)).task.cancel)
            return upload

        super().__init__(translate)
        self.failure: Exception | None = None
        self._was_with_failing = _is_with_failing()
        target._path(key)
        plan_write(target, key, options, "sha256")
        self._compressed = _Compressed()
        self._compressor = compress(self._compressed) if compress else None
        self._upload = self._wait(start)

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        with memoryview(data) as view, view.cast("B") as whole:
            piece = bytes(whole[:_WRITE_BUFFER])
        if piece:
            self._send(piece)
        self._position += len(piece)
        return len(piece)

    def close(self) -> None:
        # pandas, `fsspec.open` and `TextIOWrapper` call a plain `close` from their own `with`, however it ends.
        if _is_with_failing() and not self._was_with_failing:
            self.discard()
        elif not self.closed:
            self._send(None)
            self.abandon()

    def discard(self) -> None:
        try:
            if not self.closed and self._pid == process.id:
                self._wait(self._upload.abort)
        finally:
            self.abandon()

    def _send(self, chunk: bytes | None) -> None:
        """`None` ends the data, and stores the object."""
        try:
            output = chunk
            if self._compressor is not None:
                if chunk:
                    self._compressor.write(chunk)
                else:
                    self._compressor.close()
                output = self._compressed.take()
            if output:
                self._wait(partial(self._upload.send, output))
            if chunk is None:
                self._wait(partial(self._upload.send, None))
        except BaseException as error:  # a chunk may be missing now, so no later close may store the rest
            self.failure = error if chunk and isinstance(error, Exception) else None
            self.discard()
            raise


class _StoredOnCleanClose:
    """A plain file would also be closed, and so stored, by an exception in `with` or by the garbage collector."""

    _raw: _RawWriter

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()

    def __del__(self) -> None:
        self._raw.abandon()

    def close(self) -> None:
        """Store the object. If a write has failed, raise its error again, so that no caller takes it for stored."""
        super().close()  # type: ignore[misc]
        failure, self._raw.failure = self._raw.failure, None
        if failure is not None:
            raise failure

    def discard(self) -> None:
        """Close without storing anything."""
        self._raw.failure = None
        self._raw.discard()


class _Writer(_StoredOnCleanClose, io.BufferedWriter):
    def __init__(self, raw: _RawWriter):
        self._raw = raw
        io.BufferedWriter.__init__(self, raw, _WRITE_BUFFER)

    def _dealloc_warn(self, wrapper: object) -> None:
        """A `TextIOWrapper` around this file calls it when it is collected, just before it would close this too."""
        self._raw.abandon()


class _TextWriter(_StoredOnCleanClose, io.TextIOWrapper):
    def __init__(self, writer: _Writer, **text_options: Any):
        self._raw = writer._raw
        io.TextIOWrapper.__init__(self, writer, **text_options)
