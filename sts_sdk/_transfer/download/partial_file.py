"""Saves a download under a temporary name, so that the file is replaced only once it is complete."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..._base.files import when_free
from ...errors import InvalidArgument

_TEMPORARY_PREFIX, _TEMPORARY_SUFFIX = ".sts-sdk-", ".part"
_WRITE_SIZE = 256 << 10  # Linux sizes page cache pages by the write: small ones add overhead, huge ones allocate slowly


def real_path(path: str | os.PathLike[str]) -> str:
    """The file that `open` would write, after any symlink."""
    if os.fspath(path).endswith(("/", os.sep)):
        raise _not_a_file(path)
    return os.path.realpath(path)


def _not_a_file(path: str | os.PathLike[str]) -> InvalidArgument:
    return InvalidArgument(f"{os.fspath(path)!r} is a folder or a device: give a file's path, or use stream()")


def is_partial(name: str) -> bool:
    """Whether it names a download that is under way, or was killed."""
    return name.endswith(_TEMPORARY_SUFFIX) and name.rpartition("/")[2].startswith(_TEMPORARY_PREFIX)


def flush_folders(files: Iterable[str]) -> None:
    """Make the names of these files, and of the folders above them, outlast a power cut."""
    for folder in {folder for file in files for folder in Path(file).parents}:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:  # Windows and some file systems have no way to flush a folder
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP, errno.EROFS):
                raise


@dataclass
class PartialFile:
    """A temporary file beside the path that `locate` gives. Every method blocks, and so belongs on a thread."""

    locate: Callable[[], str]
    modified_at: float | None = None
    replace: Callable[[str, str], None] | None = None  # in place of `os.replace`
    must_flush: bool = False
    saved: os.stat_result | None = None  # the final file's just after `commit`, unless something had changed it
    path: str = ""
    _final: str = ""
    _descriptor: int | None = None

    def create(self) -> None:
        """Make the temporary file and its folder, unless that is done."""
        if self.path:
            return
        final = self._final = self.locate()
        exists = os.path.exists(final)
        if exists and not os.path.isfile(final):
            raise _not_a_file(final)
        if not os.path.isdir(folder := os.path.dirname(final)):
            os.makedirs(folder, exist_ok=True)
        name = os.path.join(folder, f"{_TEMPORARY_PREFIX}{os.urandom(8).hex()}{_TEMPORARY_SUFFIX}")
        flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY | getattr(os, "O_BINARY", 0)
        self._descriptor, self.path = os.open(name, flags, 0o600 if exists else 0o666), name

    def write(self, offset: int, data: memoryview) -> None:
        """Write at `offset`. One thread at a time may call it."""
        assert self._descriptor is not None
        os.lseek(self._descriptor, offset, os.SEEK_SET)
        while data:
            data = data[os.write(self._descriptor, data[:_WRITE_SIZE]) :]

    def commit(self) -> None:
        """Put it in the place of the final file, whose permissions it takes."""
        assert self._descriptor is not None
        if (exists := os.path.exists(self._final)) or self.must_flush:
            os.fsync(self._descriptor)  # or a power cut could lose both the old file and the new
        self._close()
        # Network shares and FAT may refuse either, which is no reason to throw the bytes away.
        if exists and os.name != "nt":  # there the mode is only "read-only", which would keep `discard` from deleting
            with contextlib.suppress(OSError):
                os.chmod(self.path, stat.S_IMODE(os.stat(self._final).st_mode) & 0o777)
        if self.modified_at is not None:
            with contextlib.suppress(OSError):
                os.utime(self.path, (self.modified_at, self.modified_at))
        written = os.stat(self.path)
        when_free(self.replace or os.replace, self.path, self._final)
        self.path = ""
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(found := os.stat(self._final), written) and found.st_mtime_ns == written.st_mtime_ns:
                self.saved = found

    def save(self, chunks: Iterable[bytes]) -> None:
        """All of the above in one step, for a small object."""
        self.create()
        self.write(0, memoryview(b"".join(chunks)))
        self.commit()

    def discard(self) -> None:
        """Remove the temporary file, if there is one."""
        with contextlib.suppress(OSError):
            self._close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
