"""Compares a folder with a prefix. It looks names up, so the order of a listing does not matter."""

import asyncio
import contextlib
import fnmatch
import glob
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from hashlib import md5
from typing import NamedTuple

from ..._base.arguments import nonempty
from ..._base.steady import monotonic
from ..._base.threads import iterate, off_loop
from ..._s3.base.options import Encryption
from ..._s3.base.target import Target
from ..._s3.read import get
from ..._s3.read.listing import ListedObject, list_objects
from ...errors import InvalidArgument, ServiceError
from ..download.partial_file import is_partial
from ..upload.put import PART_SIZE
from ..upload.sources import part_size_for
from . import local_tree
from .local_tree import folders_of
from .record import SyncRecord
from .stored_tree import is_marker

_BLOCK = 256 << 10
_COMPARED_AT_ONCE = 1 << 20
_HASHED_AT_ONCE = 64 << 10  # reading such a file costs less than a job of its own
_MOST_GAPS = 6  # each `**/` doubles the work of matching


class Candidate(NamedTuple):
    """What may need copying."""

    state: bytes | None  # the file's, if there is one
    modified_at: float | None = None  # the object's time, for a download
    etag: str | None = None  # if the sizes are equal, so that only the bytes can tell


class Plan:
    """What one sync has to do. All names are relative to the folder and to the prefix."""

    def __init__(self, target: Target, prefix: str, root: str, is_upload: bool, exclude: str | Iterable[str]):
        self._target, self._prefix, self._root, self._is_upload = target, prefix, root, is_upload
        self._is_excluded = exclusion(exclude)
        self._passed_over: dict[str, str] = {}  # links, and what vanished or could not be read
        self._tick = self._settled_at = 0.0
        self.record = SyncRecord(target.config.endpoints, target.name, prefix, root)
        self.files: dict[str, bytes | None] = {}  # each one's state, until an object is matched with it
        self.unreadable: dict[str, OSError] = {}
        self.to_copy: dict[str, Candidate] = {}
        self.extra: list[str] = []  # at the destination alone
        self.spared: list[str] = []  # excluded objects in a folder that is a file here
        self.unchanged = 0
        self.has_objects = False

    async def make(self) -> None:
        """Read both sides whole, or raise. Each page is compared while the next is on its way."""
        pages = list_objects(self._target, self._prefix).pages()
        coming = asyncio.ensure_future(anext(pages, None))
        try:
            async with contextlib.aclosing(iterate(self._scan(), 1000)) as skipped:
                async for event in skipped:
                    if event and self._is_upload:
                        self._target.telemetry.emit("skipped", path=event[0], reason=event[1])
            while page := await coming:
                coming = asyncio.ensure_future(anext(pages, None))
                await off_loop(self._compare_page, page)
        finally:
            if not coming.cancel() and not coming.cancelled():
                coming.exception()  # another error is on its way to the caller
        await off_loop(self._add_unmatched_files)

    def seconds_unsettled(self) -> float:
        """How long to wait before a file is read. Until then it could change, and keep the state that was noted."""
        return max(self._settled_at - monotonic(), 0)

    def passed_over(self, name: str) -> str | None:
        """Why the scan did not look at the local path, or into a folder above it."""
        reasons = map(self._passed_over.get, [name, *folders_of(name)] if self._passed_over else ())
        return next(filter(None, reasons), None)

    def is_extra_object(self, item: ListedObject) -> bool:
        """Whether `delete` removes it. A folder's marker stays, unless a file has taken the folder's place."""
        name = item.key[len(self._prefix) :]
        if name in self.files or self._is_excluded(name) or self.passed_over(name):
            return False
        return not is_marker(item) or any(folder in self.files for folder in folders_of(name))

    def _scan(self) -> Iterator[tuple[str, str] | None]:
        """Gives each skipped path with the reason, and `None` for the others, so that it can be cancelled."""
        if not self._is_upload and not os.path.lexists(self._root):
            return
        for name, found in local_tree.walk(self._root, self._is_excluded):
            if not isinstance(found, os.stat_result):
                self._passed_over[name] = str(found)
                if isinstance(found, OSError):
                    self.unreadable[name] = found
            elif not (self._is_upload and is_partial(name)):
                self.files[name] = local_tree.state_of(found)
                self._tick = max(self._tick, local_tree.tick_of(found))
            yield (os.path.join(self._root, name), found) if isinstance(found, str) else None
        self._settled_at = monotonic() + self._tick
        self.record.load(len(self.files))

    def _compare_page(self, page: list[ListedObject]) -> None:
        for item in page:
            name = item.key[len(self._prefix) :]
            if (state := self.files.get(name)) is None:
                self._add_unmatched_object(name, item)
                continue
            self.files[name], self.has_objects = None, True
            if local_tree.size_in(state) != item.size:
                self.to_copy[name] = Candidate(state, _time_of(item))
            elif self.record.confirms(name, item.etag, state) or self._is_small_and_same(name, item, state):
                self.unchanged += 1
            else:
                self.to_copy[name] = Candidate(state, _time_of(item), item.etag)

    def _add_unmatched_object(self, name: str, item: ListedObject) -> None:
        if not self._is_upload:
            if not (is_marker(item) or self._is_excluded(name) or name in self.files):
                self.to_copy[name], self.has_objects = Candidate(None, _time_of(item)), True
        elif self.is_extra_object(item):
            self.extra.append(name)
        elif any(folder in self.files for folder in folders_of(name)):
            self.spared.append(name)

    def _add_unmatched_files(self) -> None:
        if self._is_upload:
            self.to_copy.update((name, Candidate(state)) for name, state in self.files.items() if state)
        else:
            self.extra = [name for name, state in self.files.items() if state]

    def _is_small_and_same(self, name: str, item: ListedObject, state: bytes) -> bool:
        if item.size > _HASHED_AT_ONCE:
            return False
        if wait := self.seconds_unsettled():
            time.sleep(wait)
        path = os.path.join(self._root, name)
        with contextlib.suppress(OSError):  # copying it will report that
            if md5_of(path, 0, item.size).hex() == item.etag and local_tree.state_at(path) == state:
                self.record.add(name, item.etag, state)
                return True
        return False


def _time_of(item: ListedObject) -> float | None:
    return item.last_modified.timestamp() if item.last_modified else None


def exclusion(patterns: str | Iterable[str]) -> Callable[[str], object]:
    """Tests a name against globs. One matches a whole folder too and, if it has no slash, at any depth."""
    globs = []
    for given in [patterns] if isinstance(patterns, str) else patterns:
        pattern = nonempty(given, "a pattern in exclude").rstrip("\r\n").replace(os.sep, "/").rstrip("/")
        if (pattern := re.sub(r"(?<![^/])(?:\*\*/)+", "**/", pattern)).count("**/") > _MOST_GAPS:
            raise InvalidArgument(f"{given!r:.200} in exclude has over {_MOST_GAPS} of '**/'. Use '*' for some")
        starts = ("",) if "/" in pattern else ("", "*/")
        pattern = pattern.removeprefix("./").removeprefix("/")
        forms = {glob.escape(pattern), *_with_optional_folders(pattern)}  # `[id].tsx` is also a real name
        globs += [f"{start}{form}{end}" for form in forms for start in starts for end in ("", "/*")]
    return re.compile("|".join(map(fnmatch.translate, globs))).match if globs else lambda name: False


def _with_optional_folders(pattern: str) -> list[str]:
    """Each `**/` also stands for no folder at all."""
    head, *rest = re.split(r"(?<![^/])\*\*/", pattern, maxsplit=1)
    return [head + gap + tail for tail in _with_optional_folders(*rest) for gap in ("", "*/")] if rest else [head]


async def is_same(target: Target, key: str, etag: str, path: str, size: int, encryption: Encryption | None) -> bool:
    """Whether the file is shown to hold the bytes of the object with this ETag. Metadata could outlive the bytes."""
    if (found := await fingerprint(path, size, "-" in etag)) == etag:
        return True
    try:
        async with get.stream(target, key, range=None, verify=False, options={"encryption": encryption}) as body:
            is_encrypted = any(name.startswith("x-amz-server-side-encryption") for name in body.info.headers)
            is_cut_alike = "-" in etag and etag.partition("-")[2] == found.partition("-")[2]
            if (is_cut_alike and not is_encrypted) or body.info.size != size or etag not in ("", body.info.etag):
                return False
            start = 0
            while block := await body.read(_COMPARED_AT_ONCE):
                if not await off_loop(_holds, path, start, block):
                    return False
                start += len(block)
            return True
    except ServiceError as error:
        if error.status not in (400, 403, 404):  # 400 is the answer for an object with another customer key
            raise
        return False


def _holds(path: str, start: int, block: bytes) -> bool:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(len(block)) == block


async def fingerprint(path: str, size: int, is_in_parts: bool) -> str:
    """The ETag that the file gets in one piece, or in parts of the default size, when it is not encrypted."""
    if not is_in_parts:
        return (await off_loop(md5_of, path, 0, size)).hex()
    step = part_size_for(size, PART_SIZE)
    parts = [await off_loop(md5_of, path, start, step) for start in range(0, size, step)]
    return f"{md5(b''.join(parts), usedforsecurity=False).hexdigest()}-{len(parts)}"


def md5_of(path: str, start: int, size: int) -> bytes:
    """The MD5 of a range of a file. It blocks."""
    digest = md5(usedforsecurity=False)
    with open(path, "rb", buffering=0) as file:
        if start:
            file.seek(start)
        while size and (block := file.read(min(size, _BLOCK))):
            digest.update(block)
            size -= len(block)
    return digest.digest()
