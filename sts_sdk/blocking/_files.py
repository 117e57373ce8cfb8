"""The file objects of `blocking.Bucket.open`. The `io` module does the buffering, lines and text."""

import asyncio
import atexit
import contextlib
import io
import os
import re
import sys
import warnings
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager
from functools import partial
from types import TracebackType
from typing import IO, Any, Self, TypeVar

from .._base.threads import process
from .._s3.base.options import WriteOptions, plan_write
from .._s3.base.target import Target
from .._s3.read.info import ObjectInfo
from .._transfer.download.read_ahead import ReadAhead
from .._transfer.upload.put import put
from ..bucket import Bucket
from ..errors import IntegrityError, InvalidArgument
from . import _loop

T = TypeVar("T")

Translator = Callable[[], AbstractContextManager[None]]  # may turn our errors into another library's
Compress = Callable[[Any], IO[bytes]]  # wraps a file, as `GzipFile` does

_READ_BUFFER, _WRITE_BUFFER = 64 << 10, 1 << 20


def open_object(
    bucket: Bucket,
    key: str,
    mode: str,
    text_options: dict[str, Any],
    options: Any,
    translate: Translator = contextlib.nullcontext,
    compress: Compress | None = None,
) -> IO[Any]:
    if not isinstance(mode, str) or not re.fullmatch("[rwx][bt]?|[bt][rwx]", mode):
        raise InvalidArgument(f"mode must be r, w or x, with b for bytes, not {mode!r}: no object can change in place")
    if "b" in mode and any(value is not None for value in text_options.values()):
        raise InvalidArgument("encoding, errors and newline are for text: leave the b out of the mode")
    text_options = text_options | {"encoding": text_options.get("encoding") or "utf-8"}
    if "r" in mode:
        reader = ObjectReader(bucket, key, options, translate)
        return reader if "b" in mode else io.TextIOWrapper(reader, **text_options)
    options = options | ({"if_absent": True} if "x" in mode else {})
    writer = ObjectWriter(_RawWriter(bucket._target, key, options, translate, compress))
    return writer if "b" in mode else TextObjectWriter(writer, **text_options)


class _Raw(io.RawIOBase):
    def __init__(self, translate: Translator):
        self._translate = translate
        self._pid, self._position = process.id, 0
        self._clean_up: Callable[[], object] | None = None

    def tell(self) -> int:
        return self._position

    def _wait(self, start: Callable[[], Awaitable[T]]) -> T:
        _loop.require_same_process(self._pid)
        with self._translate():
            return _loop.run(start)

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
            self._on_close((source := await ReadAhead.open(target, key, verify, options)).drop)
            return source

        super().__init__(translate)
        verify = (options := dict(options)).pop("verify", None)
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


class ObjectReader(io.BufferedReader):
    """The file that `Bucket.open(key, "rb")` returns. It can seek, and stays on one version of the object.

    Attributes:
        info: The object's metadata.
        size: Its size in bytes.
    """

    raw: _RawReader

    def __init__(self, bucket: Bucket, key: str, options: Any, translate: Translator):
        super().__init__(raw := _RawReader(bucket._target, key, options, translate), _READ_BUFFER)
        self.info: ObjectInfo = raw.source.info
        self.size: int = raw.source.size
        self._arguments = bucket, key, options, translate

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return ObjectReader, self._arguments, (self.info.etag, 0 if self.closed else self.tell())

    def __setstate__(self, state: tuple[str, int]) -> None:
        if self.info.etag != state[0]:
            raise IntegrityError(f"{self.name!r} has changed since the pickled file was opened: open it again")
        self.seek(state[1])


class _BackgroundPut:
    """A `put` that is handed its chunks. It holds no reference to the file, so that the file can be collected."""

    def __init__(self, target: Target, key: str, options: WriteOptions):
        self._chunks: asyncio.Queue[bytes | None] = asyncio.Queue(1)
        self.task = _loop.start_call(put(target, plan_write(target, key, options, "auto"), self._read()))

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


def _exceptions_in_flight() -> dict[int, tuple[BaseException, TracebackType | None]]:
    """The exception that this thread is handling, and those that it interrupted, by id."""
    found: dict[int, tuple[BaseException, TracebackType | None]] = {}
    error = sys.exception()
    while error is not None and id(error) not in found:
        found[id(error)], error = (error, error.__traceback__), error.__context__
    return found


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
    _is_owed_a_warning = False
    _compressor: IO[bytes] | None = None

    def __init__(
        self, target: Target, key: str, options: WriteOptions, translate: Translator, compress: Compress | None
    ):
        async def start() -> _BackgroundPut:
            self._on_close((upload := _BackgroundPut(target, key, options)).task.cancel)
            return upload

        super().__init__(translate)
        self.failure: Exception | None = None
        self._not_stored = f"nothing was stored as {key!r} in {target.name!r}, and any old object stays"
        self._older = _exceptions_in_flight()
        target.path(key)
        plan_write(target, key, options, "sha256")
        self._compressed = _Compressed()
        self._compressor = compress(self._compressed) if compress else None
        self._upload = self._wait(start)
        self._is_owed_a_warning = True
        _writers.add(self)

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
        self.raise_newer_exception()
        if not self.closed:
            self._send(None)
            self.abandon()

    def raise_newer_exception(self) -> None:
        """Wrappers and `finally` call a plain `close` however the writing ended, so only the exception shows how."""
        if (error := sys.exception()) is None or (self.closed and self.failure is None):
            return
        # An old exception that is raised again has a new traceback.
        if self._older.get(id(error)) != (error, error.__traceback__):
            self.discard_for(error)
            raise  # `close` returns only if it has stored

    def discard_for(self, error: BaseException) -> None:
        self.failure = None
        if not self.closed:
            error.add_note(
                note := f"sts_sdk: the file was closed during this {type(error).__name__}, so {self._not_stored}"
            )
            self.discard()
            if not isinstance(error, Exception | KeyboardInterrupt):  # Python prints no SystemExit or GeneratorExit
                _warn(note)

    def abandon(self) -> None:
        super().abandon()
        with contextlib.suppress(Exception):  # a ZipFile complains if it is collected with an open member
            if self._compressor is not None:
                self._compressor.close()

    def warn_if_open(self, event: str) -> None:
        if self._is_owed_a_warning and not self.closed and self._pid == process.id:
            self._is_owed_a_warning = False
            _warn(f"a file {event}, so {self._not_stored}: call close() to store it, or discard()")

    def __del__(self) -> None:
        try:
            self.warn_if_open("was collected without being closed")
        finally:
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
            if chunk:
                interrupted = InvalidArgument(f"a write was interrupted, so {self._not_stored}")
                self.failure = error if isinstance(error, Exception) else interrupted
            self.discard()
            raise


_writers: weakref.WeakSet[_RawWriter] = weakref.WeakSet()


@atexit.register
def _warn_of_open_files() -> None:
    for file in list(_writers):
        file.warn_if_open("was still open at exit")


def _warn(message: str) -> None:
    warnings.warn_explicit(message, RuntimeWarning, __name__, 0)  # `warn` would show a repeated loss only once


class _StoredOnCleanClose:
    """A plain file would also be closed, and so stored, by an exception in `with` or by the garbage collector."""

    _raw: _RawWriter

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            self._raw.discard_for(error)

    def __del__(self) -> None:
        self._raw.__del__()

    def close(self) -> None:
        """Store the object. If a write has failed, raise its error again, so that no caller takes it for stored."""
        self._raw.raise_newer_exception()
        super().close()  # type: ignore[misc]
        failure, self._raw.failure = self._raw.failure, None
        if failure is not None:
            raise failure

    def discard(self) -> None:
        """Close without storing anything."""
        self._raw.failure = None
        self._raw.discard()


class ObjectWriter(_StoredOnCleanClose, io.BufferedWriter):
    """The file that `Bucket.open(key, "wb")` returns. Closing it stores the object."""

    def __init__(self, raw: _RawWriter):
        self._raw = raw
        io.BufferedWriter.__init__(self, raw, _WRITE_BUFFER)

    def _dealloc_warn(self, wrapper: object) -> None:
        """A `TextIOWrapper` around this file calls it when it is collected, just before it would close this too."""
        self._raw.__del__()


class TextObjectWriter(_StoredOnCleanClose, io.TextIOWrapper):
    """The file that `Bucket.open(key, "w")` returns. Closing it stores the object."""

    def __init__(self, writer: ObjectWriter, **text_options: Any):
        self._raw = writer._raw
        io.TextIOWrapper.__init__(self, writer, **text_options)
