"""`sync_up` and `sync_down`: copy what differs between a folder and a prefix."""

import contextlib
import os
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import Generic, TypeVar

from ..._base.arguments import LocalPath
from ..._base.steady import sleep
from ..._base.threads import iterate, off_loop
from ..._s3.read.key_checks import is_object
from ..._s3.read.listing import list_objects
from ...errors import InvalidArgument, NotFound
from ..delete_many import delete_many, until_none_left
from ..jobs.run import check_concurrency, run_all
from . import local_tree
from .local_tree import folders_of
from .plan import Candidate, Plan, is_same
from .stored_tree import FolderCheck, file_and_folder, remove_empty_folders
from .transfer import Downloads, Uploads, Verb, as_folder, for_each, same_file

_DELETES_AT_ONCE = 1000

Files = TypeVar("Files", Uploads, Downloads)


@dataclass(slots=True)
class SyncResult:
    """What a sync did or, with `dry_run`, would do.

    Attributes:
        copied: The names that were copied, relative to the folder, in order.
        deleted: The names that were deleted at the destination.
        unchanged: How many were the same on both sides.
    """

    copied: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    unchanged: int = 0


class _Sync(ABC, Generic[Files]):
    """The order of steps, which both directions share."""

    def __init__(self, files: Files, prefix: str, path: LocalPath, exclude: str | Iterable[str]):
        self._files: Files = files
        self._target, self._prefix = files.target, as_folder(files.target, prefix)
        self._root, self._exclude = os.fspath(path), exclude
        if not self._root:  # such as an unset variable, which must not stand for the working folder
            raise InvalidArgument("the path is empty: name a folder, or '.' for the working folder")

    async def run(self, delete: bool, dry_run: bool) -> SyncResult:
        """Compare both sides, and then copy and delete."""
        target, prefix, files, result = self._target, self._prefix, self._files, SyncResult()
        is_upload = isinstance(files, Uploads)
        verb: Verb = "uploaded" if is_upload else "downloaded"
        self._root = await off_loop(os.path.realpath if is_upload else local_tree.destination, self._root)
        plan = self._plan = Plan(target, prefix, self._root, is_upload, self._exclude)

        async def copy_if_changed(key: str) -> None:
            if (name := key[len(prefix) :]) in plan.unreadable:
                raise plan.unreadable[name]
            if await self._is_same(name, candidate := plan.to_copy[name]):
                result.unchanged += 1
            elif dry_run or await self._copy(name, candidate):
                result.copied.append(name)

        check_concurrency(files.concurrency)
        async with target.until_closed():
            await plan.make()
            first, last = await self._to_delete(delete)
            result.deleted = await self._remove(first) if first and not dry_run else first
            if plan.to_copy:
                await sleep(plan.seconds_unsettled())
            # What cannot be read fails a download only if something there is to be saved or deleted.
            unreadable = (name for name in plan.unreadable if (is_upload or delete) and name not in plan.to_copy)
            keys = (prefix + name async for name in iterate(chain(plan.to_copy, unreadable), 1000))
            try:
                await for_each(target, keys, copy_if_changed, files.concurrency, verb)
            finally:
                if not dry_run:
                    await off_loop(plan.record.save)
            if isinstance(files, Uploads):
                await files.folders.confirm()
            result.deleted += await self._remove(last) if last and not dry_run else last
        await off_loop(lambda: (result.copied.sort(), result.deleted.sort()))
        result.unchanged += plan.unchanged
        return result

    async def _note_match(self, name: str, etag: str, state: bytes | None) -> bool:
        """Record that the file was just read as the object's bytes, if it is still as the scan found it."""
        if state is None or await off_loop(local_tree.state_at, os.path.join(self._root, name)) != state:
            return False
        self._plan.record.add(name, etag, state)
        return True

    async def _is_same(self, name: str, candidate: Candidate) -> bool:
        state, _, etag = candidate
        if state is None or etag is None:
            return False
        key, file, size = self._prefix + name, os.path.join(self._root, name), local_tree.size_in(state)
        try:
            is_held = await is_same(self._target, key, etag, file, size, self._files.encryption)
        except OSError:  # if that matters, the copy says so
            return False
        return is_held and await self._note_match(name, etag, state)

    def _in_the_way(self, names: list[str]) -> dict[str, str]:
        """What each stands in the way of, where a file has become a folder or a folder a file."""
        wanted = self._plan.to_copy
        inside = {folder: name for name in wanted for folder in folders_of(name)} if names else {}
        blocked = (inside.get(name) or next(filter(wanted.__contains__, folders_of(name)), "") for name in names)
        return {name: other for name, other in zip(names, blocked, strict=True) if other}

    @abstractmethod
    async def _to_delete(self, delete: bool) -> tuple[list[str], list[str]]:
        """What goes before the copies, and what after. It refuses a sync that must not begin."""

    @abstractmethod
    async def _copy(self, name: str, candidate: Candidate) -> bool:
        """False if the source has been deleted meanwhile."""

    @abstractmethod
    async def _remove(self, names: list[str]) -> list[str]:
        """Delete at the destination, and return what went."""


class SyncUp(_Sync[Uploads]):
    async def _copy(self, name: str, candidate: Candidate) -> bool:
        if result := await self._files.send(self._prefix + name, os.path.join(self._root, name), is_checked=True):
            await self._note_match(name, result.etag, candidate.state)
        return result is not None

    async def _to_delete(self, delete: bool) -> tuple[list[str], list[str]]:
        plan, prefix = self._plan, self._prefix
        if delete and plan.extra and not plan.files:
            message = f"{self._root!r} has no file to sync, so no object was deleted. Is its disk mounted?"
            raise NotFound(f"{message} To empty the prefix, use delete_folder or `rm -r`", status=404, code="NoSuchKey")
        in_the_way = await off_loop(self._in_the_way, plan.spared + plan.extra)
        for name in plan.spared if delete else in_the_way:
            if name in in_the_way and not name.endswith("/"):
                raise file_and_folder(prefix + in_the_way[name], prefix + name)
        if plan.to_copy:
            await FolderCheck(self._target).check(prefix)
        extra = plan.extra if delete else []
        return [name for name in extra if name in in_the_way], [name for name in extra if name not in in_the_way]

    async def _remove(self, names: list[str]) -> list[str]:
        target, prefix, removed = self._target, self._prefix, set(names)

        async def uncovered() -> AsyncIterator[str]:
            async for item in list_objects(target, prefix):
                name = item.key[len(prefix) :]
                if not removed.isdisjoint([name, *folders_of(name)]) and self._plan.is_extra_object(item):
                    removed.add(name)
                    yield item.key

        await delete_many(target, (prefix + name for name in names))
        await until_none_left(lambda: delete_many(target, uncovered()), f"{target.name}/{prefix}")
        for file in self._plan.to_copy.keys() & {folder for name in removed for folder in folders_of(name)}:
            await remove_empty_folders(target, f"{prefix}{file}/")
        return list(removed)


class SyncDown(_Sync[Downloads]):
    _tick = 0.0  # of the disk's clock, as the saved files show it

    async def run(self, delete: bool, dry_run: bool) -> SyncResult:
        result = await super().run(delete, dry_run)
        await sleep(self._tick)  # so that the caller's next edit shows, even if it sets the time back
        return result

    async def _copy(self, name: str, candidate: Candidate) -> bool:
        target, key = self._target, self._prefix + name
        try:
            info, found = await self._files.save(key, partial(self._locate, name), candidate.modified_at)
        except NotFound:
            if (listed := await anext(aiter(list_objects(target, key, page_size=1)), None)) and listed.key == key:
                raise
            return False
        # While its two times are equal, a write within the same tick would not show.
        if found and found.st_mtime_ns != found.st_ctime_ns:
            self._plan.record.add(name, info.etag, local_tree.state_of(found))
            self._tick = max(self._tick, local_tree.tick_of(found))
        return True

    async def _to_delete(self, delete: bool) -> tuple[list[str], list[str]]:
        target, plan = self._target, self._plan
        if not delete:
            return [], []
        if plan.extra and not plan.has_objects:
            message = f"nothing is stored under {target.name}/{self._prefix}, so no file was deleted. Check the prefix"
            raise NotFound(message, status=404, code="NoSuchKey")
        in_the_way, first = await off_loop(self._in_the_way, plan.extra), []

        async def look_for_object(name: str) -> None:
            """On some stores the object `x` hides `x/y` from listings."""
            with contextlib.suppress(InvalidArgument):  # no key has such a name
                if await is_object(target, self._prefix + name):
                    return
            first.append(name)

        await run_all(target, in_the_way, look_for_object)
        return first, [name for name in plan.extra if name not in in_the_way]

    async def _remove(self, names: list[str]) -> list[str]:
        removed: list[str] = []
        unlink = partial(self._unlink, set[bytes]())
        for start in range(0, len(names), _DELETES_AT_ONCE):
            removed += await off_loop(list, filter(unlink, names[start : start + _DELETES_AT_ONCE]))
        return removed

    def _unlink(self, unlinked: set[bytes], name: str) -> bool:
        # A file that has changed since is spared: where names ignore letter case, it may be one that we just saved.
        if not local_tree.unlink_unchanged(os.path.join(self._root, name), self._plan.files[name], unlinked):
            return False
        with contextlib.suppress(OSError):  # at the first folder that is not empty
            for folder in folders_of(name):
                os.rmdir(os.path.join(self._root, folder))
        return True

    def _locate(self, name: str) -> str:
        """The path to save an object at. It blocks."""
        plan, root, key = self._plan, self._root, self._prefix + name
        if (obstacle := plan.passed_over(name)) and obstacle != local_tree.VANISHED:
            raise InvalidArgument(f"{name!r} was not saved, because of what is in its place in {root!r}: {obstacle}")
        path = local_tree.place(root, self._prefix, key)
        if plan.to_copy[name].state is None and os.path.lexists(path):
            # The scan saw no such file: it is a folder, or the disk takes the name for another.
            if (other := self._matched.get(_spelling(name))) and os.path.samefile(path, os.path.join(root, other)):
                raise same_file(key, self._prefix + other)
            local_tree.remove_empty_folders(path)
        return path

    @cached_property
    def _matched(self) -> dict[str, str]:
        """The files that have an object, by spelling."""
        return {_spelling(name): name for name, state in self._plan.files.items() if state is None}


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFKD", name).casefold()
