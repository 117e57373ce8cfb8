"""The `sts://bucket/key` protocol of fsspec, through which pandas, pyarrow and Dask read and write."""

import asyncio
import contextlib
import errno
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator
from datetime import datetime
from functools import partial
from glob import has_magic
from typing import IO, Any

from fsspec.asyn import AsyncFileSystem, sync
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import read_block, stringify_path, tokenize

from ... import blocking
from ..._base.arguments import choice
from ..._base.threads import iterate
from ..._s3.read.listing import ListedObject
from ..._transfer.folders.local_tree import folders_of
from ..._transfer.folders.move import move
from ..._transfer.folders.stored_tree import FolderCheck
from ..._transfer.folders.transfer import require_own_files
from ..._transfer.jobs.run import run_all
from ...blocking._files import open_object
from ...bucket import Bucket
from ...client import Client
from ...errors import (
    AccessDenied,
    BatchError,
    InvalidArgument,
    NotFound,
    PreconditionFailed,
    ServiceError,
    TokenRejected,
)
from ...models import WriteResult
from .compression import compressible
from .options import CLIENT, DEFAULTS, READ, UPLOAD, WRITE, accept, client_for, flatten
from .paths import Info, Pair, as_list, expand, is_folder, os_error, pair

_Checks = dict[str, FolderCheck]  # by bucket
_TEXT = ("encoding", "errors", "newline")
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


class StsFileSystem(AsyncFileSystem):  # type: ignore[misc]
    """Takes `client=`, async or blocking, or else `Client.from_env` with any further options.

    Neither instances nor listings are cached, so no user can get another's.
    """

    protocol = "sts"
    cachable = False

    def __init__(self, client: Client | blocking.Client | None = None, **given: Any):
        super().__init__(**{name: given.pop(name) for name in ("asynchronous", "loop", "batch_size") if name in given})
        options = accept(flatten(given), CLIENT | DEFAULTS)
        self._defaults = {name: options.pop(name) for name in sorted(DEFAULTS & options.keys())}
        self._client = client_for(client, options)

    @property
    def _fs_token(self) -> str:
        """What Dask names its tasks by, and what makes two file systems equal."""
        return str(tokenize(self.protocol, self._client, self._defaults))

    @property
    def _intrans(self) -> bool:
        return False

    @_intrans.setter
    def _intrans(self, is_starting: bool) -> None:
        if is_starting:
            raise NotImplementedError("sts:// has no transactions: each write takes effect by itself")

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        stripped = super()._strip_protocol(path)
        return stripped.lstrip("/") if isinstance(stripped, str) else stripped

    def _split(self, path: str) -> tuple[Bucket, str]:
        name, _, key = self._strip_protocol(path).partition("/")
        return self._client.bucket(name), key

    def _object(self, path: str) -> tuple[Bucket, str]:
        """fsspec drops a final slash, which would turn the folder `a/` into the object `a`."""
        bucket, key = self._split(path)
        if not key or _ends_in_slash(path):
            raise os_error(errno.EISDIR, path, "name an object in it")
        return bucket, key

    def _options(self, given: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
        return {name: value for name, value in self._defaults.items() if name in known} | accept(given, known)

    async def _for_each(self, paths: list[str], work: Callable[[str], Awaitable[None]]) -> None:
        if paths:
            await run_all(self._split(paths[0])[0]._target, iterate(paths), work)

    # Looking

    async def _info(self, path: str, **given: Any) -> Info:
        options = self._options(given, READ)
        if not (name := self._strip_protocol(path)):
            return _folder("")
        bucket, key = self._split(path)
        with _as_os_errors(name):
            refusal = None
            try:
                if key and not _ends_in_slash(path):
                    info = await bucket.stat(key, **options)
                    return _entry(bucket, ListedObject(key, info.size, info.etag, info.last_modified))
            except (NotFound, AccessDenied) as error:  # a policy for `home/` does not cover the key `home`
                if options.keys() - {"encryption"}:
                    raise
                refusal = error
            with contextlib.suppress(AccessDenied) if isinstance(refusal, NotFound) else contextlib.nullcontext():
                if await anext(bucket.list(key and f"{key}/", page_size=1).pages(), None) or not key:
                    return _folder(name)
            if isinstance(refusal, AccessDenied) and (listed := await self._listed([name])):
                return listed[name]
        raise os_error(errno.ENOENT, name)

    async def _listed(self, paths: Iterable[str]) -> dict[str, Info]:
        """Those of `paths` that a short listing of their folder shows. It saves a request for each."""

        async def look(parent: str) -> None:
            (bucket, key), names = self._split(parent), siblings[parent]
            start = _safe_prefix(os.path.commonprefix(list(names))[len(parent) + 1 :])  # noqa: RUF071
            pages = bucket.list((key and f"{key}/") + start, delimiter="/").pages()
            with _as_os_errors(parent), contextlib.suppress(AccessDenied):
                for _ in range(1 + len(names) // 20):
                    for entry in [_entry(bucket, item) for item in await anext(pages, [])]:
                        if entry["name"] in names and (entry["name"] not in found or not is_folder(entry)):
                            found[entry["name"]] = entry

        found: dict[str, Info] = {}
        siblings = defaultdict(set)
        for path in paths:
            if "/" in path:
                siblings[path.rpartition("/")[0]].add(path)
        await self._for_each(list(siblings), look)
        return found

    async def _describe(self, found: dict[str, Info]) -> dict[str, Info]:
        """Fill the empty infos. A missing path raises."""

        async def look(path: str) -> None:
            found[path] = listed.get(names.get(path, "")) or await self._info(path)

        unknown = [path for path, info in found.items() if not info]
        names = {path: self._strip_protocol(path) for path in unknown if not _ends_in_slash(path)}
        listed = await self._listed(names.values()) if len(names) > 1 else {}
        await self._for_each(unknown, look)
        return found

    # fsspec's own take a denial or an outage for "not there".

    async def _type(self, path: str) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return str((await self._info(path))["type"])
        return None

    async def _isfile(self, path: str) -> bool:
        return await self._type(path) == "file"

    async def _isdir(self, path: str) -> bool:
        return await self._type(path) == "directory"

    def lexists(self, path: str, **given: Any) -> bool:
        """The same as `exists`: a store has no links."""
        return bool(self.exists(path, **given))

    async def _walk(self, path: str, *arguments: Any, **given: Any) -> AsyncIterator[Any]:
        # fsspec passes its other arguments down to each folder, but not `on_error`.
        on_error = given.pop("on_error", None) or given.get("_on_error", _raise_unless_missing)
        async for step in super()._walk(path, *arguments, on_error=on_error, **given | {"_on_error": on_error}):
            yield step

    async def _ls(self, path: str, detail: bool = True, _on_error: Any = None, **given: Any) -> list[Info] | list[str]:
        accept(given)
        if path := self._strip_protocol(path):
            entries = [entry for entry in await self._list(path, "/") if entry["name"] != path]
        else:
            with _as_os_errors(path):
                entries = [_folder(bucket.name) for bucket in await self._client.list_buckets()]
        if not entries and (own := await self._info(path))["type"] == "file":
            entries = [own]
        return entries if detail else [entry["name"] for entry in entries]

    async def _list(self, path: str, delimiter: str | None, start: str = "") -> list[Info]:
        bucket, key = self._split(path)
        with _as_os_errors(path):
            items = bucket.list((key and f"{key}/") + _safe_prefix(start), delimiter=delimiter)
            return [_entry(bucket, item) async for item in items]

    async def _find(
        self,
        path: str,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        *,
        prefix: str = "",
        **given: Any,
    ) -> dict[str, Info] | list[str]:
        """One flat listing, where fsspec's own would send one for each folder."""
        accept(given)
        if maxdepth is not None and maxdepth < 1:
            raise InvalidArgument("maxdepth must be at least 1")
        found: dict[str, Info] = {}
        as_given, path = path, self._strip_protocol(path)
        if not path:
            found = await super()._find(path, maxdepth, withdirs, detail=True)
        else:
            with contextlib.suppress(FileNotFoundError):
                for entry in await self._list(path, "/" if maxdepth == 1 else None, prefix):
                    if (name := entry["name"]) not in found or is_folder(found[name]):  # `a` wins over `a/`
                        found[name] = entry
                    while len(name := name.rpartition("/")[0]) >= len(path) and name not in found:
                        found[name] = _folder(name)
                found = found or ({} if prefix else {path: await self._info(as_given)})
        deepest = path.count("/") + (maxdepth or len(max(found, key=len, default="")))
        start = (path and f"{path}/") + prefix if prefix else ""
        names = [name for name in sorted(found) if name.count("/") <= deepest and name.startswith(start)]
        names = [name for name in names if withdirs or found[name]["type"] == "file"]
        return {name: found[name] for name in names} if detail else names

    async def _glob(self, path: str, maxdepth: int | None = None, **given: Any) -> Any:
        accept(given, ("detail", "withdirs"))
        # Dask gives every path to `glob`. With a star it is surely meant as a pattern, and needs no look.
        if has_magic(path) and "*" not in path and await self._exists(path):
            info = await self._info(path)
            return {info["name"]: info} if given.get("detail") else [info["name"]]
        return await super()._glob(path, maxdepth, **given)

    async def _expand_path(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, assume_literal: bool = False
    ) -> list[str]:
        return sorted(set(self._strip_protocol(list(await expand(self, path, recursive, maxdepth, assume_literal)))))

    def modified(self, path: str) -> datetime:
        """When an object was written."""
        if (moment := self.info(path).get("mtime")) is None:
            raise IsADirectoryError(errno.EISDIR, "a folder has no time", path)
        return moment  # type: ignore[no-any-return]

    def sign(self, path: str, expiration: int = 100, **options: Any) -> str:
        """A presigned URL to read an object."""
        bucket, key = self._object(path)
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
        self._object(path)
        if "r" in mode:
            return super().open(path, mode, block_size, cache_options, compression, **given)
        return self._open(path, mode, compression=compression, **given)

    def _open(
        self, path: str, mode: str = "rb", autocommit: bool = True, compression: Any = None, **given: Any
    ) -> IO[Any]:
        self._intrans = not autocommit and "r" not in mode
        text = {name: given.pop(name, None) for name in _TEXT}
        options = self._options(given, READ | {"verify"} if "r" in mode else WRITE)
        if "x" in mode and self.exists(path):
            raise os_error(errno.EEXIST, path)
        bucket, key = self._object(path)
        opener = partial(open_object, bucket, key, mode, text, options, partial(_as_os_errors, path))
        if codec := get_compression(self._strip_protocol(path), compression):
            return opener(partial(compr[codec], mode="w"))
        return compressible(opener) if mode in ("wb", "xb") else opener()

    def read_block(self, fn: str, offset: int, length: int | None, delimiter: bytes | None = None) -> bytes:
        """fsspec's own asks for a negative length past the end."""
        with self.open(fn) as file:
            if (left := file.size - offset) <= 0:
                return b""
            return bytes(read_block(file, offset, left if length is None else min(length, left), delimiter))

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **given: Any) -> bytes:
        (bucket, key), options = self._object(path), self._options(given, READ | {"verify"})
        verify = options.pop("verify", None)
        with _as_os_errors(path):
            if end is not None and (min(start or 0, end) < 0 or end <= (start or 0)):
                info = await bucket.stat(key, **options)
                start, end, _step = slice(start, end).indices(info.size)
                if end <= start:
                    return b""
            bounds = (start or 0, end) if start or end else None
            try:
                return (await bucket.get(key, range=bounds, verify=verify, **options)).data
            except ServiceError as error:
                if error.status != 416:
                    raise
        return b""

    def _upload_options(self, mode: str, given: dict[str, Any]) -> dict[str, Any]:
        is_new = choice(mode, "mode", "overwrite", "create") == "create"
        return self._options(given, UPLOAD) | ({"if_absent": True} if is_new else {})

    async def _pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **given: Any) -> None:
        bucket, key = self._object(path)
        with _as_os_errors(path):
            await bucket.put(key, value, **self._upload_options(mode, given))

    async def _put_file(
        self, lpath: str, rpath: str, mode: str = "overwrite", callback: Any = DEFAULT_CALLBACK, **given: Any
    ) -> None:
        checks = given.pop("_checks", None)
        (bucket, key), options = self._object(rpath), self._upload_options(mode, given)
        if await asyncio.to_thread(os.path.isdir, lpath):
            raise os_error(errno.EISDIR, lpath, "use put with recursive=True")
        callback.set_size(await asyncio.to_thread(os.path.getsize, lpath))
        with _as_os_errors(rpath):
            upload = partial(bucket.upload_file, key, lpath, progress=callback.relative_update, **options)
            await _write(bucket, key, upload, checks)

    async def _get_file(self, rpath: str, lpath: str, callback: Any = DEFAULT_CALLBACK, **given: Any) -> None:
        options = self._options(given, READ | {"verify", "part_size", "concurrency"})
        if is_folder(info := await self._info(rpath, **{name: options[name] for name in READ & options.keys()})):
            return await asyncio.to_thread(os.makedirs, lpath, exist_ok=True)
        bucket, key = self._object(rpath)
        callback.set_size(info["size"])
        with _as_os_errors(rpath):
            await bucket.download_file(key, lpath, progress=callback.relative_update, **options)

    async def _cp_file(self, path1: str, path2: str, _checks: _Checks | None = None, **given: Any) -> None:
        (source, source_key), (bucket, key) = self._object(path1), self._object(path2)
        options = self._options(given, WRITE | {"version_id", "source_version_id", "source_encryption"})
        options.setdefault("source_encryption", self._defaults.get("encryption"))
        version = {"source_version_id": options.pop("version_id")} if "version_id" in options else {}
        with _as_os_errors(path1):
            copy = partial(bucket.copy, source_key, key, source_bucket=source.name, **version, **options)
            await _write(bucket, key, copy, _checks)

    # Many files at once. Given two lists, fsspec's own methods read no name as a pattern.

    async def _copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        on_error: str | None = None,
        maxdepth: int | None = None,
        batch_size: int | None = None,
        **given: Any,
    ) -> None:
        # fsspec's default for a folder ignores a missing bucket at the destination too.
        on_error = choice(on_error or "raise", "on_error", "raise", "ignore")
        pairs = await pair(self, path1, self, path2, recursive, maxdepth)
        sources, targets = _sides(pairs, with_folders=False)
        moves = list(zip(self._strip_protocol(sources), self._strip_protocol(targets), strict=True))
        if both := {source for source, _ in moves} & {target for source, target in moves if target != source}:
            raise InvalidArgument(f"nothing was copied: {min(both)!r} is a source, and another would overwrite it")
        async with _confirmed() as checks:
            await super()._copy(sources, targets, on_error=on_error, batch_size=batch_size, _checks=checks, **given)

    async def _get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **given: Any,
    ) -> Any:
        pairs = await pair(self, rpath, local := LocalFileSystem(), lpath, recursive, maxdepth)
        sources, targets = _sides(pairs)
        targets = list(map(local._strip_protocol, targets))
        results = await super()._get(sources, targets, callback=callback, **given)
        await asyncio.to_thread(require_own_files, sources, targets)
        return results

    async def _put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        batch_size: int | None = None,
        maxdepth: int | None = None,
        **given: Any,
    ) -> Any:
        pairs = await pair(local := LocalFileSystem(), lpath, self, rpath, recursive, maxdepth)
        for link in (one.source for one in pairs[1:] if one.info.get("islink")):
            if await asyncio.to_thread(os.path.isdir, link):
                raise InvalidArgument(f"nothing was put: {link!r} is a link to a folder. Put that folder on its own")
        sources, targets = _sides(pairs)
        sources = list(map(local._strip_protocol, sources))
        async with _confirmed() as checks:
            return await super()._put(
                sources, targets, callback=callback, batch_size=batch_size, _checks=checks, **given
            )

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **given: Any) -> None:
        """Copy all, then delete each source that is still what was copied."""
        sync(self.loop, self._mv, path1, path2, recursive, maxdepth, **given)

    async def _mv(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **given: Any
    ) -> None:
        options, is_whole = self._options(given, WRITE), recursive and maxdepth is None
        if path1 == path2:
            await self._describe(await expand(self, path1, False, None))
            return
        pairs = await pair(self, path1, self, path2, recursive and not is_whole, maxdepth, keep_folders=is_whole)
        infos = await self._describe({source: info for source, _, info in pairs})
        folders = {self._strip_protocol(source) for source, info in infos.items() if is_folder(info)}
        if not recursive and (folders or not pairs):
            raise os_error(errno.EISDIR, min(folders, default=path1), "pass recursive=True")
        keys, buckets = [], set()
        for source, target, _ in pairs:
            is_inside = is_whole and not folders.isdisjoint(folders_of(self._strip_protocol(source)))
            if not is_inside and (is_whole or not is_folder(infos[source])):
                split = self._split if is_folder(infos[source]) else self._object
                (bucket, key), (goal, new_key) = split(source), split(target)
                keys.append((key and f"{key}/" if is_folder(infos[source]) else key, new_key))
                buckets.add((bucket.name, goal.name))
        if len(buckets) > 1:
            raise InvalidArgument("nothing was moved: one mv goes from one bucket to one bucket. Call it for each pair")
        if keys:
            with _as_os_errors(pairs[0].source):
                await move(bucket._target, goal._target, keys, **options)

    async def _mv_file(self, path1: str, path2: str, **given: Any) -> None:
        await self._mv([path1], [path2], **given)

    # Making and removing. Folders exist only through the objects in them.

    async def _rm_file(self, path: str, **given: Any) -> None:
        options = accept(given, ("version_id", "bypass_governance"))
        with contextlib.suppress(PermissionError):  # an identity may be allowed to delete, and not to look
            if not options and await self._type(path) == "directory":
                return await self._rmdir(path)
        bucket, key = self._object(path)
        with _as_os_errors(path):
            await bucket.delete(key, **options)

    async def _rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None, **given: Any) -> None:
        async def empty(name: str) -> None:
            bucket, key = self._split(name)
            with _as_os_errors(name):
                await bucket.delete_folder(key and f"{key}/")

        accept(given)
        if not as_list(path):
            return
        is_whole = recursive and maxdepth is None
        infos = (await self._describe(await expand(self, path, recursive and not is_whole, maxdepth))).values()
        files, keys = [info["name"] for info in infos if not is_folder(info)], defaultdict(list)
        for name in files:
            keys[name.partition("/")[0]].append(name.partition("/")[2])
        for name, batch in keys.items():
            with _as_os_errors(f"{name}/{batch[0]}"):
                await self._client.bucket(name).delete_many(batch)
        folders = {info["name"] for info in infos if is_folder(info)}
        if not is_whole:
            for name in sorted(folders, reverse=True):
                with contextlib.suppress(FileNotFoundError):  # it went with its last file
                    if not recursive or ("/" in name and not await self._ls(name)):
                        await self._rmdir(name)
            return
        # An object may have had a folder of the same name behind it.
        folders |= {name for name, info in (await self._listed(files)).items() if is_folder(info)}
        await self._for_each([name for name in folders if folders.isdisjoint(folders_of(name))], empty)

    async def _mkdir(self, path: str, create_parents: bool = True, **given: Any) -> None:
        accept(given)
        bucket, key = self._split(path)
        if not key:
            return await self._makedirs(path)
        with contextlib.suppress(PermissionError):  # a policy for one folder does not let us look above it
            if not await self._exists(bucket.name):
                raise os_error(errno.ENOENT, bucket.name, "make the bucket first")

    async def _makedirs(self, path: str, exist_ok: bool = False) -> None:
        bucket, key = self._split(path)
        if key and exist_ok:
            return
        if not await self._exists(path):
            if key:
                return await self._mkdir(path)
            with _as_os_errors(path):
                await self._client.create_bucket(bucket.name, exist_ok=exist_ok)
        elif not exist_ok:
            raise os_error(errno.EEXIST, path)

    def rmdir(self, path: str) -> None:
        """Remove an empty bucket, or the marker of an empty folder."""
        sync(self.loop, self._rmdir, path)

    async def _rmdir(self, path: str) -> None:
        bucket, key = self._split(path)
        if await self._ls(path):
            raise os_error(errno.ENOTEMPTY, path, "use rm with recursive=True")
        with _as_os_errors(path):
            await (bucket.delete(f"{key}/") if key else self._client.delete_bucket(bucket.name))


@contextlib.asynccontextmanager
async def _confirmed() -> AsyncIterator[_Checks]:
    """For a call that writes many keys, and must leave none that the store does not list."""
    checks: _Checks = {}
    yield checks
    for folders in checks.values():
        await folders.confirm()


async def _write(bucket: Bucket, key: str, send: Callable[[], Awaitable[WriteResult]], checks: _Checks | None) -> None:
    folders = FolderCheck(bucket._target)
    if checks is not None:
        await (folders := checks.setdefault(bucket.name, folders)).check(key)
    folders.note(await send())


def _ends_in_slash(path: Any) -> bool:
    return bool(stringify_path(path).endswith("/"))


def _safe_prefix(start: str) -> str:
    """The start of a name, or nothing where a store would take it for a dot segment."""
    return start.partition("\\")[0] if start.strip(". ") else ""


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _sides(pairs: list[Pair], with_folders: bool = True) -> tuple[list[str], list[str]]:
    if odd := [one.source for one in pairs if "marker_size" in one.info]:
        raise InvalidArgument(f"the key {odd[0] + '/'!r} holds bytes, which no folder can: copy it with Bucket.copy")
    pairs = [one for one in pairs if with_folders or not is_folder(one.info)]
    return [one.source for one in pairs], [one.target for one in pairs]


def _entry(bucket: Bucket, item: ListedObject) -> Info:
    name = f"{bucket.name}/{item.key}"
    if item.is_folder or item.key.endswith("/"):
        return _folder(name.removesuffix("/")) | ({"marker_size": item.size} if item.size else {})
    # To the second, as a HEAD gives it, so that a file's `ukey` does not depend on how it was found.
    moment = item.last_modified and item.last_modified.replace(microsecond=0)
    return {"name": name, "size": item.size, "type": "file", "ETag": item.etag, "mtime": moment}


def _folder(name: str) -> Info:
    return {"name": name, "size": 0, "type": "directory"}
