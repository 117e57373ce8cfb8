"""Moves files, objects and folders: copies all, and then deletes each source that is still what was copied."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Unpack

from ..._base.steady import sleep
from ..._base.threads import iterate, off_loop
from ..._s3.base.options import WriteOptions, plan_write
from ..._s3.base.target import Target
from ..._s3.read import get
from ..._s3.read.listing import ListedObject, list_objects
from ..._s3.write.put_delete import delete
from ...errors import BatchError, IntegrityError, InvalidArgument, NotFound
from ..delete_many import delete_many
from ..download.partial_file import flush_folders, is_partial, real_path
from ..jobs.run import Progress, run_all
from . import local_tree
from .stored_tree import FolderCheck, is_marker, remove_empty_folders
from .transfer import Downloads, Uploads, as_folder, copy_one, for_each


async def move(
    source: Target | None,
    target: Target | None,
    pairs: Iterable[tuple[str, str]],
    *,
    verify: bool | None = None,
    progress: Progress | None = None,
    **options: Unpack[WriteOptions],
) -> int:
    """Move the first of each pair to the second, and return how many files or objects that was.

    `None` is the local disk, on one side at most. A local folder, or a key that is empty or ends in a slash, has its
    contents moved. If any copy fails, nothing is deleted. A `BatchError` names the sources that were kept.
    """
    if source is not None:
        if target is not None:
            plan_write(target, "key", options, "none")
        return await _ObjectMove(source, target, Downloads(source, verify, progress), options).run(list(pairs))
    assert target is not None
    return await _move_files(Uploads(target, plan_write(target, "key", options, "auto"), progress), list(pairs))


async def _move_files(uploads: Uploads, pairs: list[tuple[str, str]]) -> int:
    target = uploads.target

    def scan(pairs: list[tuple[str, str]]) -> dict[str, tuple[str, local_tree.Found]]:
        """The key and the state of each path."""
        files: dict[str, tuple[str, local_tree.Found]] = {}
        for path, key in pairs:
            if not os.path.isdir(path):
                files[path] = key, os.stat(path)
            elif local_tree.is_link(path):
                raise InvalidArgument(f"{path!r} is a link, and a move would empty its folder: name that folder itself")
            else:
                prefix, below = as_folder(target, key), local_tree.walk(path)
                files |= {os.path.join(path, name): (prefix + name, one) for name, one in below if not is_partial(name)}
        return files

    async def upload(key: str) -> None:
        if isinstance(found := scanned[path := paths[key]][1], OSError):
            raise found
        if not await uploads.send(key, path):
            del files[path]

    def unlink_unchanged() -> list[str]:
        unlinked: set[bytes] = set()
        for path, found in files.items():
            local_tree.unlink_unchanged(path, local_tree.state_of(found), unlinked)
        left = scan([pair for pair in pairs if os.path.exists(pair[0])])
        return [path for path, (_, found) in left.items() if not isinstance(found, str)]

    scanned, paths = await off_loop(scan, pairs), dict[str, str]()
    for path, (key, found) in scanned.items():
        if isinstance(found, str):
            target.telemetry.emit("skipped", path=path, reason=found)
        elif paths.setdefault(key, path) != path:
            raise InvalidArgument(f"nothing was moved: {path!r} and {paths[key]!r} would be the same object")
    files = {path: found for path, (_, found) in scanned.items() if isinstance(found, os.stat_result)}
    await sleep(max(map(local_tree.tick_of, files.values()), default=0))  # now any change shows in the state
    if len(pairs) == 1 and pairs[0][0] in files:
        await upload(pairs[0][1])
    else:
        await for_each(target, iterate(list(paths)), upload, None, "uploaded")
    await uploads.folders.confirm()
    _raise_if_kept(await off_loop(unlink_unchanged))
    return len(files)


class _ObjectMove:
    """A move within the store, or to the disk if there is no `target`."""

    def __init__(self, source: Target, target: Target | None, downloads: Downloads, options: WriteOptions):
        self._source, self._target, self._downloads, self._options = source, target, downloads, options
        self._versions: dict[str, ListedObject] = {}
        self._destinations: dict[str, str] = {}  # keys, or for the disk a file's path
        self._folders = FolderCheck(target or source)
        self._kept: list[str] = []

    async def run(self, pairs: list[tuple[str, str]]) -> int:
        source, target, destinations = self._source, self._target, self._destinations
        await run_all(source, pairs, self._plan)
        is_within = target is not None and target.name == source.name
        if target is not None:
            _require_distinct(destinations.values(), self._versions if is_within else ())
            await run_all(target, destinations.values(), self._folders.check)
        if len(pairs) == 1 and not _is_folder(pairs[0][0]):
            await self._copy(pairs[0][0])
        else:
            await for_each(source, iterate(list(destinations)), self._copy, None, "copied")
        if target is None:
            await off_loop(flush_folders, destinations.values())
        await self._folders.confirm()
        copies = set(destinations.values() if is_within else ())
        await run_all(source, [name for name, _ in pairs], partial(self._delete_unchanged, copies))
        _raise_if_kept(self._kept)
        return len(self._versions)

    async def _look(self, name: str) -> AsyncIterator[ListedObject]:
        """The objects that `name` stands for, with all that shows a change to them."""
        if _is_folder(name):
            async for item in list_objects(self._source, name):
                yield item
        else:
            info = await get.stat(self._source, name)
            yield ListedObject(name, info.size, info.etag, info.last_modified)

    async def _plan(self, pair: tuple[str, str]) -> None:
        (name, to), target = pair, self._target
        if target is None:
            to = await off_loop(local_tree.destination if _is_folder(name) else real_path, to)
        async for item in self._look(name):
            if (key := item.key) in self._versions:
                raise InvalidArgument(f"nothing was moved: {key!r} is named twice as a source")
            self._versions[key] = item
            if not _is_folder(name):
                self._destinations[key] = to
            elif target is None:
                if not is_marker(item):
                    self._destinations[key] = await off_loop(local_tree.place, to, name, key)
            # A bucket's root has no key, so it cannot take the folder's marker.
            elif (new_key := as_folder(target, to) + key[len(name) :]) or not is_marker(item):
                self._destinations[key] = new_key

    async def _copy(self, key: str) -> None:
        source, target, to, version = self._source, self._target, self._destinations[key], self._versions[key]
        if target is None:
            info, saved = await self._downloads.save(key, lambda: to, must_flush=True)
            size = saved.st_size if saved and info.etag == version.etag else None
        else:
            written = self._folders.note(await copy_one(source, key, target, to, self._options))
            if written.etag == version.etag or not version.size:
                return
            # Parts and encryption give the same bytes another ETag.
            size = (await get.stat(target, to, encryption=self._options.get("encryption"))).size
        if size != version.size:
            raise IntegrityError(f"the copy of {key!r} differs from it, so nothing was deleted. Move it again")

    async def _delete_unchanged(self, copies: set[str], name: str) -> None:
        source = self._source
        unchanged = (item.key async for item in self._look(name) if self._versions.get(item.key) == item)
        if _is_folder(name):
            await delete_many(source, unchanged)
            self._kept += [item.key async for item in self._look(name) if item.key not in copies]
            await remove_empty_folders(source, name)
            return
        with contextlib.suppress(NotFound):
            if [key async for key in unchanged]:
                await delete(source, name)
            else:
                self._kept.append(name)


def _require_distinct(keys: Iterable[str], sources: Iterable[str]) -> None:
    """Refuse new keys that would overwrite each other or a source."""
    taken = set(sources)
    for key in keys:
        if key in taken:
            raise InvalidArgument(f"nothing was moved: {key!r} is the same object as a source or another destination")
        taken.add(key)


def _raise_if_kept(kept: list[str]) -> None:
    if kept:
        cause = IntegrityError("it changed or appeared during the move, so it was not deleted")
        message = f"{len(kept):,} were not moved, such as {kept[0]!r}: {cause}. Move them again"
        raise BatchError(message, failures=dict.fromkeys(kept, cause))


def _is_folder(key: str) -> bool:
    return not key or key.endswith("/")
