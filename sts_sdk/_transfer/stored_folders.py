"""Keeps one name in a bucket from being both a file and a folder."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable

from .._s3 import reading
from .._s3.listing import list_objects
from .._s3.target import Target
from .._s3.writing import delete
from ..errors import AccessDenied, InvalidArgument, ServiceError
from .local_tree import folders_of


class FolderCheck:
    """Refuses a key below an object, such as `x/y` beside `x`. Some stores list only one, and no disk holds both."""

    def __init__(self, target: Target, leaving: Iterable[str] = ()):
        self._target = target
        self._is_object = dict.fromkeys(leaving, False)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def check(self, key: str) -> None:
        """Ask about each folder above `key`, once."""
        self._target._checked(key, "the key")
        for folder in folders_of(key):
            if folder not in self._is_object:
                async with self._locks[folder]:
                    if folder not in self._is_object:
                        self._is_object[folder] = bool(await is_stored(self._target, folder))
                        del self._locks[folder]
            if self._is_object[folder]:
                raise file_and_folder(key, folder)


async def is_stored(target: Target, key: str) -> bool | None:
    """Whether there is such an object. `None` if the identity may not know."""
    try:
        return await reading.exists(target, key)
    except ServiceError as error:
        if error.status not in (400, 403):
            raise
        return error.status == 400 or None  # 400 is the answer for an object with a customer key


def file_and_folder(key: str, other: str) -> InvalidArgument:
    """The error for a key that an object stands in the way of."""
    return InvalidArgument(
        f"{key!r} cannot be stored beside the object {other!r}: one name would be both a file and a folder, "
        f"and a restore would miss one of them. Delete {other!r} first, or use another name"
    )


async def remove_empty_folders(target: Target, prefix: str) -> bool:
    """Where folders are real and outlive their objects, remove this one. False if it has an object."""
    if not target._dialect.writes.marker_shares_path_with_object:
        return False
    folders = [prefix]
    for folder in folders:
        async for item in list_objects(target, folder, delimiter="/"):
            if not item.key.endswith("/"):
                return False
            if item.key != folder:
                folders.append(item.key)
    if prefix and await is_stored(target, prefix[:-1]) is not False:  # its marker's path is that object's
        folders.remove(prefix)
    for folder in filter(None, reversed(folders)):
        with contextlib.suppress(AccessDenied, InvalidArgument):  # it holds nothing, and the store tidies up later
            await delete(target, folder)
    return True
