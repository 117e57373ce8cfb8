"""Uploading, copying and downloading whole folders, and the steps for one file that sync and move share."""

import os
from _thread import RLock
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

from ..._base.arguments import LocalPath
from ..._base.threads import iterate, off_loop
from ..._core.reply_parsing import REJECTED_CREDENTIALS
from ..._s3.base.batch import Failures
from ..._s3.base.options import Encryption, Write, WriteOptions, customer_key_headers, plan_write
from ..._s3.base.target import Target
from ..._s3.read.info import ObjectInfo
from ..._s3.read.listing import ListedObject, list_objects
from ...errors import IntegrityError, InvalidArgument, ServiceError
from ...models import WriteResult
from ..copy import copy
from ..download.partial_file import PartialFile, is_partial
from ..download.to_file import Download
from ..jobs.run import Progress, Work, check_concurrency, check_progress, run_all
from ..upload.put import PART_SIZE, put, upload_file
from . import local_tree
from .local_tree import Exclusion, no_name
from .stored_tree import FolderCheck, file_and_folder, is_marker, remove_empty_folders

Verb = Literal["uploaded", "downloaded", "copied"]

# With an explicit `concurrency`, which counts files.
_PARTS_PER_FILE, _RANGES_PER_FILE = 8, 4
# Error codes that every other file would get too.
_FAULTS_OF_ANY_CALL = REJECTED_CREDENTIALS | {"NoSuchBucket", "SignatureDoesNotMatch"}
# An upload sends the same options with each file. In a download, these codes are about one object.
_FAULTS_OF_AN_UPLOAD = _FAULTS_OF_ANY_CALL | {
    "InvalidArgument",
    "InvalidRequest",
    "InvalidStorageClass",
    "InvalidTag",
    "MetadataTooLarge",
}


class Uploads:
    """The uploads of one call. Each is `write` with another key."""

    def __init__(self, target: Target, write: Write, progress: Progress | None, concurrency: int | None = None):
        check_progress(progress)
        self.target, self._write, self._progress, self.concurrency = target, write, progress, concurrency
        self.encryption, self.folders = write.encryption, FolderCheck(target)

    async def send(self, key: str, file: str, is_checked: bool = False) -> WriteResult | None:
        """Store one file. `None` if it has been deleted since the folder was read."""
        target, parts = self.target, self.concurrency and _PARTS_PER_FILE
        upload = partial(upload_file, target, self._write._replace(key=key), file)
        local_tree.require_utf8(file, key)
        if not is_checked:
            await self.folders.check(key)
        try:
            return self.folders.note(await upload(self._progress, PART_SIZE, parts))
        except ServiceError as error:
            if error.status != 500 or not target.dialect.has_real_folders:
                raise
            if not await remove_empty_folders(target, f"{key}/", version=None):  # with versioning, none is in the way
                raise file_and_folder(key, f"{key}/") from error
            return await upload(None, PART_SIZE, parts)
        except FileNotFoundError as error:
            if error.filename != file:
                raise
            target.telemetry.emit("skipped", path=file, reason=local_tree.VANISHED)
            return None


@dataclass
class Downloads:
    """The downloads of one call. Two keys can lead to one file: through a symlink, or where a disk ignores case."""

    target: Target
    verify: bool | None
    progress: Progress | None
    concurrency: int | None = None
    encryption: Encryption | None = None

    def __post_init__(self) -> None:
        customer_key_headers(self.target, self.encryption)
        check_progress(self.progress)
        self._keys: dict[int, str] = {}  # of the saved files, by `_file_id`
        self._lock = RLock()

    async def save(
        self, key: str, locate: Callable[[], str], modified_at: float | None = None, must_flush: bool = False
    ) -> tuple[ObjectInfo, os.stat_result | None]:
        """Save one object as a `PartialFile` does. Returns what was read, and that file's `saved`."""
        file = PartialFile(locate, modified_at, partial(self._replace, key), must_flush)
        ranges = self.concurrency and _RANGES_PER_FILE
        download = Download(self.target, key, {"encryption": self.encryption}, self.verify, self.progress, None, ranges)
        return await download.save(file), file.saved

    def _replace(self, key: str, temporary: str, final: str) -> None:
        """As `os.replace`, but never over the file of another key."""
        with self._lock:
            with suppress(FileNotFoundError):
                if (found := os.stat(final)).st_ino and (other := self._keys.get(_file_id(found), key)) != key:
                    raise same_file(key, other)
            os.replace(temporary, final)
            with suppress(FileNotFoundError):
                self._keys[_file_id(os.stat(final))] = key


async def upload_folder(uploads: Uploads, prefix: str, path: LocalPath, is_excluded: Exclusion = no_name) -> int:
    target, prefix = uploads.target, as_folder(uploads.target, prefix)
    root, unreadable, stored = os.fspath(path), dict[str, OSError](), 0

    async def keys() -> AsyncIterator[str]:
        async for name, found in entries:
            if isinstance(found, str):
                target.telemetry.emit("skipped", path=os.path.join(root, name), reason=found)
            elif not is_partial(name):
                if isinstance(found, OSError):
                    unreadable[prefix + name] = found
                yield prefix + name

    async def send(key: str) -> None:
        nonlocal stored
        if key in unreadable:
            raise unreadable.pop(key)
        if await uploads.send(key, os.path.join(root, key[len(prefix) :])):
            stored += 1

    async with aclosing(iterate(local_tree.walk(root, is_excluded), 256)) as entries:
        await for_each(
            target, uploads.folders.ahead_of(keys(), uploads.concurrency), send, uploads.concurrency, "uploaded"
        )
    await uploads.folders.confirm()
    return stored


async def copy_folder(
    source: Target, prefix: str, target: Target, folder: str, is_excluded: Exclusion, options: WriteOptions
) -> int:
    """Copy every object under `prefix` into `folder`, and return how many that was."""
    folder, folders = as_folder(target, folder), FolderCheck(target)

    async def send(key: str) -> None:
        await folders.check(new_key := folder + key[len(prefix) :])
        folders.note(await copy_one(source, key, target, new_key, options))

    # A bucket's root has no key, so it cannot take the folder's empty marker.
    keys = (
        item.key async for item in _listed(source, prefix, is_excluded) if folder or item.size or item.key != prefix
    )
    count = await for_each(target, keys, send, None, "copied")
    await folders.confirm()
    return count


async def download_folder(downloads: Downloads, prefix: str, path: LocalPath, is_excluded: Exclusion = no_name) -> int:
    target, prefix = downloads.target, as_folder(downloads.target, prefix)
    root = await off_loop(local_tree.destination, path)
    keys = (item.key async for item in _listed(target, prefix, is_excluded) if not is_marker(item))

    async def save(key: str) -> None:
        await downloads.save(key, partial(local_tree.place, root, prefix, key))

    return await for_each(target, keys, save, downloads.concurrency, "downloaded")


def require_own_files(keys: list[str], paths: list[str]) -> None:
    """Raise if two keys were saved as one file. It blocks."""
    owners: dict[int, str] = {}
    for key, path in zip(keys, paths, strict=True):
        found = os.stat(path) if os.path.isfile(path) else None
        if found and found.st_ino and (other := owners.setdefault(_file_id(found), key)) != key:
            raise InvalidArgument(f"on this disk {key!r} and {other!r} are the same file, so only one was saved")


def _listed(target: Target, prefix: str, is_excluded: Exclusion) -> AsyncIterator[ListedObject]:
    return (item async for item in list_objects(target, prefix) if not is_excluded(item.key[len(prefix) :]))


def _file_id(found: os.stat_result) -> int:
    return found.st_ino << 64 | found.st_dev


def same_file(key: str, other: str) -> InvalidArgument:
    """The error for a key whose file is taken."""
    return InvalidArgument(f"{key!r} was not saved: on this disk it is the same file as {other!r}. Rename one of them")


async def copy_one(source: Target, key: str, target: Target, new_key: str, options: WriteOptions) -> WriteResult:
    """Copy one object of a folder, or its marker."""
    if key.endswith("/") and target.dialect.has_real_folders:  # a real folder, which has no bytes
        return await put(target, plan_write(target, new_key, {}, "auto"), b"")
    return await copy(target, new_key, options, source.name, key, {})


async def for_each(
    target: Target, keys: AsyncIterator[str], move: Work[str], concurrency: int | None, verb: Verb
) -> int:
    """Collect per-file errors and continue. A fault of the connection, identity, options or server stops them all."""
    failures, fatal_codes = Failures(verb), _FAULTS_OF_AN_UPLOAD if verb == "uploaded" else _FAULTS_OF_ANY_CALL

    async def signed_in() -> AsyncIterator[str]:
        async for key in keys:
            await target.sign_in()  # here, where no slot is held
            yield key

    async def attempt(key: str) -> None:
        failures.total += 1
        try:
            await move(key)
        except (OSError, InvalidArgument, IntegrityError, ServiceError) as error:
            if isinstance(error, ServiceError) and (error.status >= 500 or error.code in fatal_codes):
                raise
            await target.sign_in()  # raises if the identity is at fault, not the file
            failures.add(key, error)

    check_concurrency(concurrency)
    async with target.until_closed():
        await run_all(target, signed_in(), attempt, concurrency)
    return failures.conclude()


def as_folder(target: Target, prefix: str) -> str:
    """`photos` means `photos/`, and never matches `photos-old/`."""
    return f"{prefix.removesuffix('/')}/" if target.checked(prefix, "the prefix") else ""
