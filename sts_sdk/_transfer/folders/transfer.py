"""Uploading, copying and downloading whole folders, and the steps for one file that sync and move share."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Literal, Unpack

from ..._base.config import Checksum
from ..._base.threads import iterate, off_loop
from ..._core.reply_parsing import REJECTED_CREDENTIALS
from ..._s3.base.batch import Failures
from ..._s3.base.options import Encryption, WriteOptions, customer_key_headers, plan_write
from ..._s3.base.target import Target
from ..._s3.read.listing import list_objects
from ...errors import IntegrityError, InvalidArgument, ServiceError
from ...models import WriteResult
from ..copy import copy
from ..download.partial_file import PartialFile, SavedFiles, is_partial
from ..download.to_file import Download
from ..jobs.run import Progress, check_concurrency, check_progress, run_all
from ..upload.put import put, upload_file
from . import local_tree
from .stored_tree import FolderCheck, file_and_folder, remove_empty_folders

# With an explicit `concurrency`, which counts files.
_PARTS_PER_FILE, RANGES_PER_FILE = 8, 4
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


async def upload_folder(
    target: Target,
    prefix: str,
    path: str | os.PathLike[str],
    *,
    checksum: Checksum = "sha256",
    progress: Progress | None = None,
    concurrency: int | None = None,
    **options: Unpack[WriteOptions],
) -> int:
    """Store every regular file below `path` under `prefix`."""
    prefix = as_folder(target, prefix)
    plan_write(target, prefix, options, checksum)
    check_progress(progress)

    root, folders, unreadable, stored = os.fspath(path), FolderCheck(target), dict[str, OSError](), 0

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
        local_tree.require_utf8(file := os.path.join(root, key[len(prefix) :]), key)
        await folders.check(key)
        if await upload_one(target, key, file, checksum, progress, concurrency, options):
            stored += 1

    async with aclosing(iterate(local_tree.walk(root), 256)) as entries:
        await for_each(target, keys(), send, concurrency, "uploaded")
    return stored


async def upload_one(
    target: Target,
    key: str,
    file: str,
    checksum: Checksum,
    progress: Progress | None,
    concurrency: int | None,
    options: WriteOptions,
) -> WriteResult | None:
    """Store one file of a folder. `None` if it has been deleted since the folder was read."""
    local_tree.require_utf8(file, key)
    parts = concurrency and _PARTS_PER_FILE
    upload = partial(upload_file, target, key, file, checksum=checksum, concurrency=parts, **options)
    try:
        return await upload(progress=progress)
    except ServiceError as error:
        if error.status != 500 or not target.dialect.has_real_folders:
            raise
        if not await remove_empty_folders(target, f"{key}/", version=None):  # with versioning, none is in the way
            raise file_and_folder(key, f"{key}/") from error
        return await upload()
    except FileNotFoundError as error:
        if error.filename != file:
            raise
        target.telemetry.emit("skipped", path=file, reason=local_tree.VANISHED)
        return None


async def copy_folder(source: Target, prefix: str, target: Target, folder: str, **options: Unpack[WriteOptions]) -> int:
    """Copy every object under `prefix` into `folder`, and return how many that was."""
    folder, folders = as_folder(target, folder), FolderCheck(target)

    async def send(key: str) -> None:
        await folders.check(new_key := folder + key[len(prefix) :])
        await copy_one(source, key, target, new_key, options)

    # A bucket's root has no key, so it cannot take the folder's empty marker.
    keys = (item.key async for item in list_objects(source, prefix) if folder or item.size or item.key != prefix)
    return await for_each(target, keys, send, None, "copied")


async def copy_one(source: Target, key: str, target: Target, new_key: str, options: WriteOptions) -> WriteResult:
    """Copy one object of a folder, or its marker."""
    if key.endswith("/") and target.dialect.has_real_folders:  # a real folder, which has no bytes
        return await put(target, new_key, b"")
    return await copy(target, key, new_key, source_bucket=source.name, **options)


async def download_folder(
    target: Target,
    prefix: str,
    path: str | os.PathLike[str],
    *,
    verify: bool = False,
    progress: Progress | None = None,
    concurrency: int | None = None,
    encryption: Encryption | None = None,
) -> int:
    """Save every object under `prefix` below `path`."""
    prefix = as_folder(target, prefix)
    customer_key_headers(target, encryption)
    check_progress(progress)
    root, saved = await off_loop(local_tree.destination, path), SavedFiles()
    # An empty object whose key ends in a slash only marks a folder.
    keys = (item.key async for item in list_objects(target, prefix) if item.size or not item.key.endswith("/"))

    async def save(key: str) -> None:
        ranges = concurrency and RANGES_PER_FILE
        download = Download(target, key, {"encryption": encryption}, verify, progress, concurrency=ranges)
        await download.save(
            PartialFile(partial(local_tree.place, root, prefix, key), None, partial(saved.replace, key))
        )

    return await for_each(target, keys, save, concurrency, "downloaded")


async def for_each(
    target: Target,
    keys: AsyncIterator[str],
    move: Callable[[str], Awaitable[None]],
    concurrency: int | None,
    verb: Literal["uploaded", "downloaded", "copied"],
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
            failures.add({key: error.with_traceback(None)})

    check_concurrency(concurrency)
    async with target.until_closed():
        await run_all(target, signed_in(), attempt, concurrency)
    return failures.conclude()


def as_folder(target: Target, prefix: str) -> str:
    """`photos` means `photos/`, and never matches `photos-old/`."""
    return f"{prefix.removesuffix('/')}/" if target.checked(prefix, "the prefix") else ""
