"""The same API without `await`: safe across threads and forks, under gevent, and where a loop is already running."""

import functools
import inspect
import io
import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import IO, Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, Unpack, get_args, overload

from .. import _api
from .._base.threads import process as _process
from ._files import ObjectReader, ObjectWriter, TextObjectWriter
from ._files import open_object as _open_object
from ._loop import require_same_process as _require_same_process
from ._loop import run as _run

__all__ = [
    "Bucket",
    "Client",
    "Listing",
    "Notifications",
    "ObjectReader",
    "ObjectStream",
    "ObjectWriter",
    "TextObjectWriter",
]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_R = TypeVar("_R")
_B = _api.Bucket
_C = _api.Client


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


class Listing(Generic[_T]):
    """Iterate it with `for`. Pages are fetched as they are needed."""

    def __init__(self, listing: _api.Listing[_T]):
        self._async = listing

    def __iter__(self) -> Iterator[_T]:
        for page in self.pages():
            yield from page

    def pages(self) -> Iterator[list[_T]]:
        """Iterate a page at a time. Each iteration starts from the beginning."""
        pages: AsyncIterator[list[_T]] = self._async.pages()
        while (page := _run(lambda: anext(pages, None))) is not None:
            yield page


@functools.wraps(_B.delete_many)
async def _delete_many(self: _B, keys: Iterable[_api.Deletable] | AsyncIterable[_api.Deletable]) -> int:
    # The async method knows its own kind of listing, and lists it again until it is empty.
    return await self.delete_many(keys._async if isinstance(keys, Listing) else keys)


class _Connected:
    """Holds a connection between calls. A forked child must neither read nor close it: that would break the parent."""

    _async: _api.ObjectStream | _api.Notifications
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

    _async: _api.ObjectStream

    def __init__(self, stream: _api.ObjectStream):
        self._async = stream

    @property
    def info(self) -> _api.ObjectInfo:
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
        """Return `size` bytes, or by default all that are left. There are fewer only at the end."""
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

    _async: _api.Notifications

    def __init__(self, notifications: _api.Notifications):
        self._async = notifications

    def __iter__(self) -> Iterator[_api.Notification]:
        events = aiter(self._async)
        while (event := self._wait(lambda: anext(events, None))) is not None:
            yield event

    def __next__(self) -> _api.Notification:
        return self._wait(self._async.__anext__)


class Bucket:
    """One bucket, whose methods are those of `sts_sdk.Bucket` without `await`. Get it from `Client.bucket(name)`."""

    def __init__(self, bucket: _B):
        self._async = bucket
        self.name = bucket.name

    def __repr__(self) -> str:
        return f"blocking.{self._async!r}"

    @overload
    def open(
        self, key: str, mode: Literal["rb"] = "rb", *, verify: bool | None = None, **options: Unpack[_api.ReadOptions]
    ) -> ObjectReader: ...
    @overload
    def open(self, key: str, mode: Literal["wb", "xb"], **options: Unpack[_api.WriteOptions]) -> ObjectWriter: ...
    @overload
    def open(
        self,
        key: str,
        mode: Literal["r", "rt"],
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        verify: bool | None = None,
        **options: Unpack[_api.ReadOptions],
    ) -> io.TextIOWrapper: ...
    @overload
    def open(
        self,
        key: str,
        mode: Literal["w", "wt", "x", "xt"],
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        **options: Unpack[_api.WriteOptions],
    ) -> TextObjectWriter: ...
    @overload
    def open(self, key: str, mode: str) -> IO[Any]: ...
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
        So does the last read of a damaged file that was read from start to end, unless you pass `verify=False`.
        With `verify=True` the object must have a checksum, and the file can skip no bytes.
        Closing a file for writing stores the object atomically, unless an exception newer than the file is being
        handled: then the old object stays, and `close` raises that exception with a note. `discard()` stores nothing.
        Nor does garbage collection or the end of the program, which give a `RuntimeWarning`.

        Args:
            key: The object's key.
            mode: `"rb"` reads, `"wb"` writes, and `"xb"` writes if the key is free. Without the `b` it is text.
            encoding: For text. UTF-8 by default.
            errors: For text: what to do where the encoding fails, such as `"replace"`. By default it raises.
            newline: For text: `""` leaves line ends alone, which `csv` needs. By default they are translated.
            **options: `ReadOptions`: version_id, if_match, if_none_match, if_modified_since, if_unmodified_since,
                encryption. Or `WriteOptions`: content_type, content_encoding, content_disposition, content_language,
                cache_control, metadata, tags, storage_class, encryption, retention, legal_hold, if_absent, if_match.

        Returns:
            An `ObjectReader` or `ObjectWriter` or, for text, an `io.TextIOWrapper` or `TextObjectWriter`.

        Raises:
            NotFound: If there is no object to read. A write's errors come from `write` or `close`.
        """
        return _open_object(
            self._async, key, mode, {"encoding": encoding, "errors": errors, "newline": newline}, options
        )

    # Each has the arguments and the docstring of the async method that it names.
    put = _waits(_B.put)
    get = _waits(_B.get)
    stream = _returns(ObjectStream, _B.stream)
    stat = _waits(_B.stat)
    exists = _waits(_B.exists)
    list = _returns(Listing, _B.list)
    page = _waits(_B.page)
    usage = _waits(_B.usage)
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
    """Blocking client, with the arguments and methods of `sts_sdk.Client`. Close it with `with` or `close()`."""

    def __init__(
        self,
        endpoint: str | Sequence[str],
        identity: _api.Identity | _api.Credentials | None = None,
        **options: Unpack[_api.ClientOptions],
    ):
        self._async = _C(endpoint, identity, **options)

    @classmethod
    def _around(cls, client: _C) -> Self:
        twin = object.__new__(cls)
        twin._async = client
        return twin

    @classmethod
    def from_env(cls, *, profile: str | None = None, **options: Unpack[_api.ClientArguments]) -> Self:
        """Build a client from the standard `AWS_*` variables, a saved login or a profile. The options win over them."""
        return cls._around(_C.from_env(profile=profile, **options))

    @property
    def endpoints(self) -> list[str]:
        """The store's URLs, one for each node."""
        return self._async.endpoints

    @property
    def region(self) -> str:
        """The region that requests are signed for. It changes if the store names another."""
        return self._async.region

    @property
    def dialect(self) -> _api.DialectName | None:
        """The kind of store, such as `"minio"`, or `"generic"` for an unknown one. `None` until it is detected."""
        return self._async.dialect

    def with_identity(self, identity: _api.Identity | _api.Credentials) -> Self:
        """Return a view: a client for another identity that shares this pool and cache."""
        return self._around(self._async.with_identity(identity))

    def with_policy(self, policy: _api.PolicyLike) -> Self:
        """Return a view of the same identity that the session policy confines."""
        return self._around(self._async.with_policy(policy))

    def forget(self, identity: _api.Identity | None = None) -> None:
        """Drop the cached credentials of an identity, by default this client's own."""
        # On our own loop: under gevent, a new one would be every greenlet's running loop.
        self._async._forget(identity, lambda step: _run(lambda: step))

    def create_bucket(self, name: str, *, exist_ok: bool = False, object_lock: bool = False) -> Bucket:
        """Create a bucket. `exist_ok` accepts one that you have, and `object_lock` allows retention and holds."""
        return Bucket(_run(lambda: self._async.create_bucket(name, exist_ok=exist_ok, object_lock=object_lock)))

    bucket = _returns(Bucket, _C.bucket)
    credentials = _waits(_C.credentials)
    verify = _waits(_C.verify)
    delete_bucket = _waits(_C.delete_bucket)
    bucket_exists = _waits(_C.bucket_exists)
    list_buckets = _waits(_C.list_buckets)
    stats = _returns(lambda stats: stats, _C.stats)
    close = _waits(_C.aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"blocking.{self._async!r}"


def _document(cls: type) -> None:
    """For `help()`: give a class and its methods the text of their async twins, under their own names and types."""

    def reword(text: str | None) -> str:
        return re.sub(r"\basync (?=with|for)|\ba(?=close)", "", text or "")

    twin = getattr(_api, cls.__name__)
    cls.__doc__ = f"{cls.__doc__}\n" + reword(twin.__doc__).partition("\n")[2]
    for name, member in vars(cls).items():
        if name.startswith("_") or not inspect.isfunction(method := getattr(member, "__func__", member)):
            continue
        method.__module__, method.__name__, method.__qualname__ = __name__, name, f"{cls.__name__}.{name}"
        method.__doc__ = reword(getattr(twin, name, method).__doc__)
        result = method.__annotations__["return"]
        if (ours := _TWINS.get(getattr(result, "__origin__", result))) is not None:
            result = ours[get_args(result)] if get_args(result) else ours
            method.__annotations__ = method.__annotations__ | {"return": result}
            vars(method)["__signature__"] = inspect.signature(method).replace(return_annotation=result)


_TWINS: dict[object, Any] = {
    getattr(_api, cls.__name__): cls for cls in (Bucket, Client, Listing, Notifications, ObjectStream)
}
for _class in _TWINS.values():
    _document(_class)
ObjectReader.__module__ = ObjectWriter.__module__ = TextObjectWriter.__module__ = __name__
