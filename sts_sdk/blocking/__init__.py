"""The same API without `await`: safe across threads and forks, under gevent, and where a loop is already running."""

import functools
import io
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import IO, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from .. import _api  # noqa: F401  (it gives the results of our calls their public module)
from .. import bucket as _bucket
from .. import client as _client
from .._auth.identities import Identity
from .._auth.policy import PolicyLike as _PolicyLike
from .._base.threads import process as _process
from .._s3 import notifications as _notifications
from .._s3.base import paging as _paging
from .._s3.read import get as _reading
from .._s3.read.info import ObjectInfo
from .._transfer.delete_many import Deletable as _Deletable
from ..models import Credentials
from ._files import open_object as _open_object
from ._loop import require_same_process as _require_same_process
from ._loop import run as _run

__all__ = ["Bucket", "Client", "Listing", "Notifications", "ObjectStream"]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_R = TypeVar("_R")
_B = _bucket.Bucket
_C = _client.Client


def _waits(method: Callable[Concatenate[Any, _P], Awaitable[_T]]) -> Callable[Concatenate[Any, _P], _T]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: _P.args, **options: _P.kwargs) -> _T:
        return _run(lambda: method(self._async, *arguments, **options))

    return call


def _returns(
    wrap: Callable[[_T], _R], method: Callable[Concatenate[Any, _P], _T]
) -> Callable[Concatenate[Any, _P], _R]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: _P.args, **options: _P.kwargs) -> _R:
        return wrap(method(self._async, *arguments, **options))

    return call


def _arguments_of(_: Callable[_P, _C]) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, _P], None]]:
    return functools.wraps(_C.__init__)


def _same(value: _T) -> _T:
    return value


class Listing(Generic[_T]):
    """Iterate it with `for`. Pages are fetched as they are needed."""

    def __init__(self, listing: _paging.Listing[_T]):
        self._async = listing

    def __iter__(self) -> Iterator[_T]:
        for page in self.pages():
            yield from page

    def pages(self) -> Iterator[list[_T]]:
        """As `sts_sdk.Listing.pages`."""
        pages: AsyncIterator[list[_T]] = self._async.pages()
        while (page := _run(lambda: anext(pages, None))) is not None:
            yield page


@functools.wraps(_B.delete_many)
async def _delete_many(self: _B, keys: Iterable[_Deletable] | AsyncIterable[_Deletable]) -> int:
    # The async method knows its own kind of listing, and lists it again until it is empty.
    return await self.delete_many(keys._async if isinstance(keys, Listing) else keys)


class _Connected:
    """Holds a connection between calls. A forked child must neither read nor close it: that would break the parent."""

    _async: _reading.ObjectStream | _notifications.Notifications
    _pid: int | None = None

    def _wait(self, start: Callable[[], Awaitable[_T]]) -> _T:
        self._pid = self._pid or _process.id
        _require_same_process(self._pid)
        return _run(start)

    def __enter__(self) -> Self:
        try:
            self._wait(self._async.__aenter__)
        except BaseException as error:
            if not isinstance(error, Exception):  # interrupted, perhaps just after it opened: `with` will not close it
                self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pid in (None, _process.id):
            _run(self._async.__aexit__)


class ObjectStream(_Connected, io.BufferedIOBase):
    """A streaming object body, inside `with`. Iterate it for chunks, or use it as a binary file that cannot seek."""

    _async: _reading.ObjectStream

    def __init__(self, stream: _reading.ObjectStream):
        self._async = stream

    @property
    def info(self) -> ObjectInfo:
        """The object's metadata, set on entering `with`."""
        return self._async.info

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        if not (chunk := self.read1()):
            raise StopIteration
        return chunk

    def readable(self) -> bool:
        """Return True."""
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        """As `sts_sdk.ObjectStream.read`."""
        if size is not None and self._async._chunks and 0 <= size <= len(self._async._chunks[0]):
            return self._async._pop(size)
        return self._wait(lambda: self._async.read(size))

    def read1(self, size: int = -1, /) -> bytes:
        """Return the next chunk, which is empty at the end.

        Args:
            size: The most bytes to return. By default the whole chunk.
        """
        chunk = self._next_chunk()
        return self._async._pop(len(chunk) if size < 0 else min(size, len(chunk)))

    def peek(self, size: int = 0, /) -> bytes:
        """Return some of the next bytes, which stay unread.

        Args:
            size: A hint. There may be more bytes or fewer.
        """
        return bytes(self._next_chunk()[: max(size, 1024)])

    def readlines(self, hint: int = -1, /) -> list[bytes]:
        """Return the lines that are left.

        Args:
            hint: Stop once the lines have this many bytes. By default, read them all.
        """
        lines, size = [], 0
        while not 0 < (hint or 0) <= size and (line := self.readline()):
            lines.append(line)
            size += len(line)
        return lines

    def _next_chunk(self) -> bytes | memoryview:
        if not (chunks := self._async._chunks):
            chunks.extend(self._wait(self._async._take))
        return chunks[0] if chunks else b""


class Notifications(_Connected):
    """Iterate it with `for`. `with` waits until the subscription is active, and ends it on exit."""

    _async: _notifications.Notifications

    def __init__(self, notifications: _notifications.Notifications):
        self._async = notifications

    def __iter__(self) -> Iterator[_notifications.Notification]:
        events = aiter(self._async)
        while (event := self._wait(lambda: anext(events, None))) is not None:
            yield event

    def __next__(self) -> _notifications.Notification:
        return self._wait(self._async.__anext__)


class Bucket:
    """The blocking version of `sts_sdk.Bucket`. Get it from `Client.bucket(name)`."""

    def __init__(self, bucket: _B):
        self._async = bucket
        self.name = bucket.name

    def __repr__(self) -> str:
        return f"blocking.{self._async!r}"

    def open(
        self,
        key: str,
        mode: str = "rb",
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        **options: Any,
    ) -> IO[Any]:
        """Open an object as a file, for pandas, `zipfile`, `shutil` and the like.

        A file for reading can seek, and stays on one version: if the object changes, a read raises `IntegrityError`.
        Closing a file for writing stores the object atomically, unless an exception newer than the file is being
        handled: then the old object stays, and `close` raises that exception with a note. `discard()` stores nothing.
        Nor does garbage collection or the end of the program, which give a `RuntimeWarning`.

        Args:
            key: The object's key.
            mode: `"rb"` reads, `"wb"` writes, and `"xb"` writes if the key is free. Without the `b` it is text.
            encoding: For text. UTF-8 by default.
            errors: For text, as in Python's `open`.
            newline: For text, as in Python's `open`.
            **options: The read options, or the write options.

        Returns:
            The file. A binary one for reading also has the object's `info`.

        Raises:
            NotFound: If there is no object to read. A write's errors come from `write` or `close`.
        """
        return _open_object(
            self._async._target, key, mode, {"encoding": encoding, "errors": errors, "newline": newline}, options
        )

    put = _waits(_B.put)
    get = _waits(_B.get)
    stream = _returns(ObjectStream, _B.stream)
    stat = _waits(_B.stat)
    exists = _waits(_B.exists)
    list = _returns(Listing, _B.list)
    delete = _waits(_B.delete)
    delete_many = _waits(_delete_many)
    delete_folder = _waits(_B.delete_folder)
    copy = _waits(_B.copy)

    upload_file = _waits(_B.upload_file)
    download_file = _waits(_B.download_file)
    upload_folder = _waits(_B.upload_folder)
    download_folder = _waits(_B.download_folder)
    sync_up = _waits(_B.sync_up)
    sync_down = _waits(_B.sync_down)

    presign_get = _waits(_B.presign_get)
    presign_put = _waits(_B.presign_put)
    presign_post = _waits(_B.presign_post)
    begin_upload = _waits(_B.begin_upload)
    missing_parts = _waits(_B.missing_parts)
    presign_parts = _waits(_B.presign_parts)
    complete_upload = _waits(_B.complete_upload)
    abort_upload = _waits(_B.abort_upload)

    create_multipart_upload = _waits(_B.create_multipart_upload)
    upload_part = _waits(_B.upload_part)
    list_parts = _returns(Listing, _B.list_parts)
    complete_multipart_upload = _waits(_B.complete_multipart_upload)
    abort_multipart_upload = _waits(_B.abort_multipart_upload)
    list_multipart_uploads = _returns(Listing, _B.list_multipart_uploads)
    abort_stale_uploads = _waits(_B.abort_stale_uploads)

    list_versions = _returns(Listing, _B.list_versions)
    get_tags = _waits(_B.get_tags)
    set_tags = _waits(_B.set_tags)
    get_retention = _waits(_B.get_retention)
    set_retention = _waits(_B.set_retention)
    get_legal_hold = _waits(_B.get_legal_hold)
    set_legal_hold = _waits(_B.set_legal_hold)

    get_versioning = _waits(_B.get_versioning)
    set_versioning = _waits(_B.set_versioning)
    get_policy = _waits(_B.get_policy)
    set_policy = _waits(_B.set_policy)
    get_cors = _waits(_B.get_cors)
    set_cors = _waits(_B.set_cors)
    get_encryption = _waits(_B.get_encryption)
    set_encryption = _waits(_B.set_encryption)
    get_lifecycle = _waits(_B.get_lifecycle)
    set_lifecycle = _waits(_B.set_lifecycle)
    get_bucket_tags = _waits(_B.get_bucket_tags)
    set_bucket_tags = _waits(_B.set_bucket_tags)

    listen = _returns(Notifications, _B.listen)
    request = _waits(_B.request)


class Client:
    """The blocking version of `sts_sdk.Client`, with the same arguments. Close it with `with` or `close()`."""

    @_arguments_of(_C)
    def __init__(self, *arguments: Any, **options: Any):
        self._async = _C(*arguments, **options)

    @classmethod
    def _around(cls, client: _C) -> Self:
        twin = object.__new__(cls)
        twin._async = client
        return twin

    @classmethod
    def from_env(cls, **options: Unpack[_client.ClientOptions]) -> Self:
        """As `sts_sdk.Client.from_env`."""
        return cls._around(_C.from_env(**options))

    @property
    def endpoints(self) -> list[str]:
        """The store's URLs, one for each node."""
        return self._async.endpoints

    @property
    def region(self) -> str:
        """The region that requests are signed for. It changes if the store names another."""
        return self._async.region

    @property
    def dialect(self) -> str | None:
        """The kind of store, such as `"minio"`, or `"generic"` for an unknown one. `None` until it is detected."""
        return self._async.dialect

    def with_identity(self, identity: Identity | Credentials) -> Self:
        """As `sts_sdk.Client.with_identity`."""
        return self._around(self._async.with_identity(identity))

    def with_policy(self, policy: _PolicyLike) -> Self:
        """As `sts_sdk.Client.with_policy`."""
        return self._around(self._async.with_policy(policy))

    def forget(self, identity: Identity | None = None) -> None:
        """As `sts_sdk.Client.forget`."""
        # On our own loop: under gevent, a new one would be every greenlet's running loop.
        self._async._forget(identity, lambda step: _run(lambda: step))

    def create_bucket(self, name: str, *, exist_ok: bool = False, object_lock: bool = False) -> Bucket:
        """As `sts_sdk.Client.create_bucket`."""
        return Bucket(_run(lambda: self._async.create_bucket(name, exist_ok=exist_ok, object_lock=object_lock)))

    bucket = _returns(Bucket, _C.bucket)
    credentials = _waits(_C.credentials)
    delete_bucket = _waits(_C.delete_bucket)
    bucket_exists = _waits(_C.bucket_exists)
    list_buckets = _waits(_C.list_buckets)
    stats = _returns(_same, _C.stats)
    close = _waits(_C.aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"blocking.{self._async!r}"
