"""Remembers which files were shown to hold their objects' bytes, so that the next sync need not read them.

The file is `_HEADER` and then one 16-byte digest for each match. A damaged digest matches nothing, and of two processes
the last to save wins, so whatever happens to it costs only time.
"""

import contextlib
import os
import sys
import time
from hashlib import blake2b
from pathlib import Path

from ..download.partial_file import PartialFile

_HEADER = b"sts-sdk sync 1\n\0"
_SUFFIX = ".sts-sync"
_SIZE = 16
_KEPT_SECONDS = 90 * 24 * 3600  # since a record was last used


def _records_folder() -> Path:
    default = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}.get(sys.platform, "~/.cache")
    usual = Path(os.environ.get("XDG_CACHE_HOME") or default, "sts-sdk", "sync")
    return Path(os.environ.get("STS_SDK_SYNC_CACHE") or usual).expanduser()


def _digest(name: str, etag: str, state: bytes) -> bytes:
    return blake2b(b"%b\0%b\0%b" % (state, etag.encode(), name.encode()), digest_size=_SIZE).digest()


class SyncRecord:
    """The matches between one folder and one prefix, which `pair` names. `load` and `save` block."""

    def __init__(self, *pair: object):
        self._name = blake2b(ascii(pair).encode(), digest_size=_SIZE).hexdigest() + _SUFFIX
        self._earlier: set[bytes] = set()
        self._matches = bytearray()
        self._has_news = False

    def load(self, files: int) -> None:
        """Read the earlier matches, but not many more than a folder of that many `files` can use."""
        with contextlib.suppress(OSError, RuntimeError):  # the latter if there is no home folder
            with open(path := _records_folder() / self._name, "rb") as file:
                data = file.read(_SIZE * (2 * files + 100_000)) if file.read(len(_HEADER)) == _HEADER else b""
            self._earlier = {data[start : start + _SIZE] for start in range(0, len(data), _SIZE)}
            os.utime(path)

    def confirms(self, name: str, etag: str, state: bytes) -> bool:
        """Whether the file in this state is known to match the object with this ETag."""
        if (digest := _digest(name, etag, state)) not in self._earlier:
            return False
        self._matches += digest
        return True

    def add(self, name: str, etag: str, state: bytes) -> None:
        """Note a match. Without an ETag, nothing would show that the object has changed."""
        if etag:
            self._matches += _digest(name, etag, state)
            self._has_news = True

    def save(self) -> None:
        """Replace the record by this run's matches, and remove records that have long been unused."""
        if not self._has_news:
            return
        file = PartialFile(lambda: str(folder / self._name))
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            (folder := _records_folder()).mkdir(0o700, parents=True, exist_ok=True)
            try:
                file.save([_HEADER, bytes(self._matches)])
            finally:
                file.discard()
            for other in folder.iterdir():
                if other.suffix == _SUFFIX and other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    other.unlink()
