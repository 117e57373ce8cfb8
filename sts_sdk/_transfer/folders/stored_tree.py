"""Keeps one name in a bucket from being both a file and a folder."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator

from ..._core.reply_parsing import ignore
from ..._s3.base.target import Target
from ..._s3.read.key_checks import is_object
from ..._s3.read.listing import ListedObject, first_key, list_objects
from ...errors import AccessDenied, IntegrityError, InvalidArgument, NotFound
from ...models import WriteResult
from ..jobs.run import run_all
from .local_tree import folders_of

_KEYS_AHEAD = 1000


class FolderCheck:
    """Refuses a key such as `x` beside `x/y`, or the reverse. Some stores list only one, and no disk holds both."""

    def __init__(self, target: Target):
        self._target = target
        self._is_object: dict[str, bool] = {}
        self._unread: dict[str, AsyncIterator[list[ListedObject]] | None] = {}  # the rest of each folder's listing
        self._folders: set[str] = set()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._to_confirm: dict[str, str] = {}  # a key in each folder that got a new version

    async def check(self, key: str) -> None:
        """It costs about two requests for each folder, and none for most keys."""
        target, other = self._target, None
        for folder in folders_of(target.checked(key, "the key")):
            if folder not in self._is_object:
                async with self._locks[folder]:
                    if folder not in self._is_object:
                        self._is_object[folder] = bool(await is_object(target, folder))
            if self._is_object[folder]:
                raise file_and_folder(key, folder)
        with contextlib.suppress(AccessDenied, InvalidArgument):  # it may not list, or no longer key is possible
            if await self._may_be_folder(key):
                below = (item.key async for item in list_objects(target, f"{key}/", page_size=2))
                other = await anext((found async for found in below if found != f"{key}/"), None)
        if other:
            raise file_and_folder(key, other)

    async def ahead_of(self, keys: AsyncIterator[str], concurrency: int | None) -> AsyncIterator[str]:
        """Pass the keys on, with their folders read many at once. Left to `check`, each would stall every upload."""

        async def look(key: str) -> None:
            with contextlib.suppress(InvalidArgument):  # its own upload is refused again
                await self.check(key)

        while True:
            batch: list[str] = []
            while len(batch) < _KEYS_AHEAD and (key := await anext(keys, None)) is not None:
                batch.append(key)
            if not batch:
                return
            await run_all(self._target, {key.rpartition("/")[0]: key for key in batch}.values(), look, concurrency)
            for key in batch:
                yield key

    def note(self, written: WriteResult) -> WriteResult:
        """Remember a write for `confirm`, and return it."""
        if written.version_id and not written.key.endswith("/"):
            self._to_confirm |= dict.fromkeys(folders_of(written.key), written.key)
        return written

    async def confirm(self) -> None:
        """With versioning, a deleted `x` can still hide `x/y`. That shows only once `x/y` is written."""

        async def look(folder: str) -> None:
            key = self._to_confirm[folder]
            with contextlib.suppress(AccessDenied):
                if not await first_key(self._target, f"{folder}/") and await is_object(self._target, key):
                    raise IntegrityError(
                        f"{key!r} is stored, but this store does not list it, so a restore would miss it. "
                        f"Delete all versions of the object {folder!r} by their ids, or use another name"
                    )

        if self._to_confirm:
            await run_all(self._target, self._to_confirm, look)

    async def _may_be_folder(self, key: str) -> bool:
        """Reads a little more of the parent's listing for each key, since the parent may be vast."""
        if key == (parent := key[: key.rfind("/") + 1]):
            return False
        async with self._locks[parent]:
            pages = self._unread.get(parent, list_objects(self._target, parent, delimiter="/").pages())
            self._unread[parent] = None
            for _ in range(2):
                if pages is None or (page := await anext(pages, None)) is None:
                    return f"{key}/" in self._folders
                self._folders.update(item.key for item in page if item.is_folder)
            self._unread[parent] = pages
        return True


def is_marker(item: ListedObject) -> bool:
    """An empty object whose key ends in a slash only marks a folder."""
    return not item.size and item.key.endswith("/")


def file_and_folder(key: str, other: str) -> InvalidArgument:
    """The error for a key that an object stands in the way of."""
    return InvalidArgument(
        f"{key!r} cannot be stored beside the object {other!r}: one name would be both a file and a folder, "
        f"and a restore would miss one of them. Delete {other!r} first, or use another name"
    )


async def remove_empty_folders(target: Target, prefix: str, version: str | None = "null") -> bool:
    """Where folders are real and outlive their objects, remove this one. False if something is left in it.

    With no `version` it needs fewer rights, but in a bucket with versioning it only adds delete markers.
    """
    path, tried = [prefix] if target.dialect.has_real_folders else [], set[str]()
    with contextlib.suppress(AccessDenied, NotFound, InvalidArgument):  # this is only tidying up
        while path:
            if inner := await first_key(target, folder := path[-1]):
                if inner == folder or inner in tried or not inner.endswith("/"):
                    return False
                path.append(inner)
                continue
            tried.add(path.pop())
            if folder and (path or await is_object(target, folder[:-1]) is False):  # it would reach that object
                await target.send(target.request("DeleteObject", "DELETE", folder, {"versionId": version}), ignore)
    return True
