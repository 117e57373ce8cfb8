"""The `sts://bucket/key` protocol of fsspec, through which pandas, pyarrow and Dask read and write."""

import asyncio
import contextlib
import errno
import os
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from fsspec.asyn import AsyncFileSystem, sync
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.utils import tokenize

from .. import blocking
from .._files import open_object
from .._s3.listing import ListedObject
from .._s3.options import ReadOptions, WriteOptions
from .._threads import iterate
from .._transfer.local_tree import folders_of
from .._transfer.parallel import run_all
from ..bucket import Bucket
from ..client import Client, ClientOptions
from ..errors import (
    AccessDenied,
    BatchError,
    InvalidArgument,
    NotFound,
    PreconditionFailed,
    ServiceError,
    TokenRejected,
)

Info = dict[str, Any]

_ERRNO = {
    NotFound: errno.ENOENT,
    AccessDenied: errno.EACCES,
    TokenRejected: errno.EACCES,
    PreconditionFailed: errno.EEXIST,
}


@contextlib.contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    """An outage stays our own error: fsspec takes any `OSError` to mean that there is no such folder."""
    try:
        yield
    except (ServiceError, TokenRejected, BatchError) as error:
        cause = next(iter(error.failures.values())) if isinstance(error, BatchError) else error
        for kind, number in _ERRNO.items():
            if isinstance(cause, kind):
                raise OSError(number, str(error), path) from error
        raise


def _client_from_env(options: dict[str, Any]) -> Client:
    """pandas builds a file system for each call. They share a client until the variables or the token change."""
    variables, token = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))), b""
    with contextlib.suppress(OSError), Path(os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE", "")).open("rb") as file:
        token = file.read(1 << 17)
    return Client.from_env(**options) if options else _shared_client(variables, token)


@lru_cache(maxsize=4)
def _shared_client(*key: object) -> Client:
    return Client.from_env()


class StsFileSystem(AsyncFileSystem):  # type: ignore[misc]
    """Takes `client=`, async or blocking, or else `Client.from_env` with any further options.

    Neither instances nor listings are cached, so no user can get another's.
    """

    protocol = "sts"
    cachable = False

    def __init__(self, client: Client | blocking.Client | None = None, **options: Any):
        own = {name: options.pop(name) for name in ClientOptions.__annotations__ if name in options}
        if not isinstance(client, Client | blocking.Client | None) or (client and own):
            raise InvalidArgument("pass client=, an sts_sdk client, or else the options of Client.from_env")
        super().__init__(**options)
        self._client = client._async if isinstance(client, blocking.Client) else client or _client_from_env(own)

    @property
    def _fs_token(self) -> str:
        """What Dask names its tasks by, and what makes two file systems equal."""
        return str(tokenize(self.protocol, self._client))

    def _split(self, path: str) -> tuple[Bucket, str]:
        name, _, key = self._strip_protocol(path).lstrip("/").partition("/")
        return self._client.bucket(name), key

    # Looking

    async def _info(self, path: str, **_: Any) -> Info:
        if not (path := self._strip_protocol(path).lstrip("/")):
            return _folder("")
        bucket, key = self._split(path)
        with _as_os_errors(path):
            is_missing = False
            try:
                if key:
                    info = await bucket.stat(key)
                    return _entry(bucket, ListedObject(key, info.size, info.etag, info.last_modified))
            except NotFound:
                is_missing = True
            except AccessDenied:  # a policy for `home/` does not cover the key `home`
                pass
            with contextlib.suppress(AccessDenied) if is_missing else contextlib.nullcontext():
                if await anext(bucket.list(key and f"{key}/", page_size=1).pages(), None) or not key:
                    return _folder(path)
        raise _missing(path)

    async def _isfile(self, path: str) -> bool:
        with contextlib.suppress(FileNotFoundError):  # fsspec's own would hide a denial or an outage
            return bool((await self._info(path))["type"] == "file")
        return False

    async def _ls(self, path: str, detail: bool = True, **_: Any) -> list[Info] | list[str]:
        if path := self._strip_protocol(path).lstrip("/"):
            entries = [entry for entry in await self._list(path, "/") if entry["name"] != path]
        else:
            with _as_os_errors(path):
                entries = [_folder(bucket.name) for bucket in await self._client.list_buckets()]
        if not entries and (own := await self._info(path))["type"] == "file":
            entries = [own]
        return entries if detail else [entry["name"] for entry in entries]

    async def _list(self, path: str, delimiter: str | None) -> list[Info]:
        bucket, key = self._split(path)
        with _as_os_errors(path):
            return [_entry(bucket, item) async for item in bucket.list(key and f"{key}/", delimiter=delimiter)]

    async def _find(
        self, path: str, maxdepth: int | None = None, withdirs: bool = False, detail: bool = False, **_: Any
    ) -> dict[str, Info] | list[str]:
        """One flat listing, where fsspec's own would send one for each folder."""
        if not (path := self._strip_protocol(path).lstrip("/")):
            return await super()._find(path, maxdepth, withdirs, detail=detail)  # type: ignore[no-any-return]
        if maxdepth is not None and maxdepth < 1:
            raise InvalidArgument("maxdepth must be at least 1")
        found: dict[str, Info] = {}
        with contextlib.suppress(FileNotFoundError):
            for entry in await self._list(path, "/" if maxdepth == 1 else None):
                found[name := entry["name"]] = entry
                while len(name := name.rpartition("/")[0]) >= len(path) and name not in found:
                    found[name] = _folder(name)
            found = found or {path: await self._info(path)}
        deepest = path.count("/") + (maxdepth or len(max(found, key=len, default="")))
        names = [name for name in sorted(found) if name.count("/") <= deepest]
        names = [name for name in names if withdirs or found[name]["type"] == "file"]
        return {name: found[name] for name in names} if detail else names

    def modified(self, path: str) -> datetime:
        """When an object was written."""
        if (moment := self.info(path).get("mtime")) is None:
            raise IsADirectoryError(errno.EISDIR, "a folder has no time", path)
        return moment  # type: ignore[no-any-return]

    def sign(self, path: str, expiration: int = 100, **options: Any) -> str:
        """A presigned URL to read an object."""
        bucket, key = self._split(path)
        with _as_os_errors(path):
            return blocking.Bucket(bucket).presign_get(key, expires=expiration, **options).url

    # Reading and writing

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: Any = None,
        cache_options: Any = None,
        compression: Any = None,
        **given: Any,
    ) -> Any:
        """fsspec's own leaves a compressed file open, for the garbage collector to store."""
        if "r" in mode:
            return super().open(path, mode, block_size, cache_options, compression, **given)
        return self._open(path, mode, **{"autocommit": not self._intrans, **given}, compression=compression)

    def _open(
        self, path: str, mode: str = "rb", autocommit: bool = True, compression: Any = None, **given: Any
    ) -> IO[bytes]:
        if not autocommit and "r" not in mode:
            raise NotImplementedError("sts:// has no transactions: each file is stored when it is closed")
        if "x" in mode and self.exists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        known = (ReadOptions if "r" in mode else WriteOptions).__annotations__  # the rest tune fsspec's own caches
        options = {name: value for name, value in given.items() if name in known}
        text = {name: given.get(name) for name in ("encoding", "errors", "newline")}
        codec = get_compression(self._strip_protocol(path), compression)
        compress = partial(compr[codec], mode="w") if codec else None
        return open_object(*self._split(path), mode, text, options, partial(_as_os_errors, path), compress)

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        bucket, key = self._split(path)
        if end is not None and min(start or 0, end) < 0:
            start, end, _step = slice(start, end).indices(await self._size(path))
        if end is not None and end <= (start or 0):
            return b""
        with _as_os_errors(path):
            try:
                return (await bucket.get(key, range=(start or 0, end) if start or end else None)).data
            except ServiceError as error:
                if error.status != 416:
                    raise
        return b""

    async def _pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **options: Any) -> None:
        bucket, key = self._split(path)
        with _as_os_errors(path):
            await bucket.put(key, value, if_absent=mode == "create", **options)

    async def _put_file(
        self, lpath: str, rpath: str, mode: str = "overwrite", callback: Any = DEFAULT_CALLBACK, **options: Any
    ) -> None:
        bucket, key = self._split(rpath)
        if not await asyncio.to_thread(os.path.isdir, lpath):
            callback.set_size(await asyncio.to_thread(os.path.getsize, lpath))
            options |= {"if_absent": mode == "create", "progress": callback.relative_update}
            with _as_os_errors(rpath):
                await bucket.upload_file(key, lpath, **options)

    async def _get_file(self, rpath: str, lpath: str, callback: Any = DEFAULT_CALLBACK, **_: Any) -> None:
        if (info := await self._info(rpath))["type"] == "directory":
            return await asyncio.to_thread(os.makedirs, lpath, exist_ok=True)
        bucket, key = self._split(rpath)
        callback.set_size(info["size"])
        with _as_os_errors(rpath):
            await bucket.download_file(key, lpath, progress=callback.relative_update)

    async def _cp_file(
        self, path1: str, path2: str, _plan: list[tuple[str, str]] | None = None, **options: Any
    ) -> None:
        if _plan is not None:
            return _plan.append((self._strip_protocol(path1).lstrip("/"), self._strip_protocol(path2).lstrip("/")))
        (source, source_key), (bucket, key) = self._split(path1), self._split(path2)
        if (source.name, source_key) == (bucket.name, key):  # a move would then delete the only copy
            raise InvalidArgument(f"{path1!r} and {path2!r} are the same object")
        if (await self._info(path1))["type"] == "file":
            with _as_os_errors(path1):
                await bucket.copy(source_key, key, source_bucket=source.name, **options)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any) -> None:
        """Copy, then delete just what was copied. fsspec's own deletes all that matches afterwards, copies included."""
        if path1 != path2:
            sync(self.loop, self._move, path1, path2, recursive, maxdepth)

    async def _move(self, path1: Any, path2: Any, recursive: bool, maxdepth: int | None) -> None:
        async def look(source: str) -> None:
            if not await self._isfile(source):
                folders.add(source)

        async def delete(source: str) -> None:
            bucket, key = self._split(source)
            with _as_os_errors(source):
                if key:
                    await bucket.delete(f"{key}/" if source in folders else key)

        plan: list[tuple[str, str]] = []
        folders: set[str] = set()
        await self._copy(path1, path2, recursive, "raise", maxdepth, _plan=plan)
        if not plan:
            return
        sources, bucket = [source for source, _ in plan], self._split(plan[0][0])[0]
        await run_all(bucket, iterate(sources), look)
        if len(set(paths := [path for pair in plan if pair[0] not in folders for path in pair])) < len(paths):
            raise InvalidArgument(
                "nothing was moved: a destination is the same object as a source or another destination"
            )
        await self._copy(sources, [destination for _, destination in plan], on_error="raise")
        await run_all(bucket, iterate(sources), delete)

    # Making and removing. Folders exist only through the objects in them.

    async def _rm_file(self, path: str, **_: Any) -> None:
        bucket, key = self._split(path)
        with _as_os_errors(path):
            await bucket.delete(key)

    async def _rm(self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None, **_: Any) -> None:
        async def remove(one: str) -> None:
            bucket, key = self._split(one)
            if (await self._info(one))["type"] == "file":
                return await self._rm_file(one)
            with _as_os_errors(one):
                if recursive and maxdepth is None:
                    await bucket.delete_many(bucket.list(key and f"{key}/"))
                elif recursive:
                    await bucket.delete_many([name.partition("/")[2] for name in await self._find(one, maxdepth)])

        paths = set(await self._expand_path(path))
        outermost = [one for one in paths if not recursive or paths.isdisjoint(folders_of(one))]
        await run_all(self._split(outermost[0])[0], iterate(outermost), remove)

    async def _mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        await self._makedirs(path)

    async def _makedirs(self, path: str, exist_ok: bool = False) -> None:
        bucket, key = self._split(path)
        if key:
            return
        if not await self._exists(path):
            with _as_os_errors(path):
                await self._client.create_bucket(bucket.name, exist_ok=exist_ok)
        elif not exist_ok:
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)

    def rmdir(self, path: str) -> None:
        """Remove an empty bucket, or the marker of an empty folder."""
        bucket, key = self._split(path)
        if self.ls(path):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
        with _as_os_errors(path):
            sync(self.loop, *((bucket.delete, f"{key}/") if key else (self._client.delete_bucket, bucket.name)))


def _entry(bucket: Bucket, item: ListedObject) -> Info:
    name = f"{bucket.name}/{item.key}"
    if item.is_folder or item.key.endswith("/"):
        return _folder(name.removesuffix("/"))
    # To the second, as a HEAD gives it, so that a file's `ukey` does not depend on how it was found.
    moment = item.last_modified and item.last_modified.replace(microsecond=0)
    return {"name": name, "size": item.size, "type": "file", "ETag": item.etag, "mtime": moment}


def _folder(name: str) -> Info:
    return {"name": name, "size": 0, "type": "directory"}


def _missing(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
