"""A local folder as a set of names with slashes. Everything here blocks, and so belongs on a thread."""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from ...errors import InvalidArgument

VANISHED = "it was deleted meanwhile"
SHORTEST_TICK = 0.02  # systems advance the clock for files' times every 1 to 16 ms
_JUNCTION = 0xA0000003  # the reparse tag of Windows' other kind of link to a folder
_is_altered_by_windows = re.compile(
    r'[\0-\x1f<>:"|?*\\]|[. ]\Z|\A(?:CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(?:COM|LPT)[1-9¹²³]) *(?:\.|\Z)', re.IGNORECASE
).search
# Windows' `realpath` leaves `\\?\` in front of a path whose folder another thread is just making.
_LONG_FORM = re.compile(r"\A\\\\(\?\\(UNC\\)?)?")

Exclusion = Callable[[str], object]
Found = os.stat_result | str | OSError
"""A regular file's `stat`, or why something is skipped, or why it cannot be read."""


def no_name(name: str) -> bool:
    """The `Exclusion` that leaves out nothing."""
    return False


def walk(root: str, is_excluded: Exclusion = no_name) -> Iterator[tuple[str, Found]]:
    """Everything below `root` but folders, by name. Links are not followed. It raises only for `root` itself."""
    folders = [""]
    while folders:
        start = folders.pop()
        try:
            with os.scandir(os.path.join(root, start) if start else root) as entries:
                for entry in entries:
                    if is_excluded(name := start + entry.name):
                        continue
                    if (found := _look_at(entry.path)) is None:
                        folders.append(f"{name}/")
                    else:
                        yield name, found
        except OSError as error:
            if not start:
                raise
            yield start[:-1], VANISHED if isinstance(error, FileNotFoundError) else error


def _look_at(path: str) -> Found | None:
    """`None` for a folder."""
    try:
        found = os.lstat(path)  # on Windows, a directory entry's own `stat` has no inode
    except OSError as error:
        return VANISHED if isinstance(error, FileNotFoundError) else error
    if stat.S_ISREG(found.st_mode):
        return found
    if _is_link(found):
        return "it is a symlink"
    return None if stat.S_ISDIR(found.st_mode) else "it is a pipe, socket or device"


def _is_link(found: os.stat_result) -> bool:
    return stat.S_ISLNK(found.st_mode) or getattr(found, "st_reparse_tag", 0) == _JUNCTION


def is_link(path: str) -> bool:
    """Whether `path` is a symlink or a junction, with or without a final slash."""
    return _is_link(os.lstat(Path(path)))


def state_of(found: os.stat_result) -> bytes:
    """All that shows a change to a file, packed. The last is its `ctime`, which no program can set back."""
    return b"%x %x %x %x %x" % (found.st_size, found.st_dev, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)


def size_in(state: bytes) -> int:
    """The file's size."""
    return int(state[: state.index(b" ")], 16)


def state_at(path: str) -> bytes | None:
    """The present state of a file, if there is one."""
    try:
        return state_of(os.stat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def unlink_unchanged(path: str, state: bytes | None, unlinked: set[bytes]) -> bool:
    """Delete the file if it is in this state. `unlinked` excuses the new `ctime` of a deleted file's other names."""
    if state is None or (now := state_at(path)) is None:
        return False
    without_ctime = now.rpartition(b" ")[0]
    if now != state and not (without_ctime in unlinked and state.startswith(without_ctime)):
        return False
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    unlinked.add(without_ctime)
    return True


def tick_of(found: os.stat_result) -> float:
    """For how many seconds after a `stat` the file might change and keep its state. FAT counts in steps of 2 s."""
    changed_at = found.st_mtime_ns if os.name == "nt" else found.st_ctime_ns
    return SHORTEST_TICK if changed_at % 10**9 else 2


def require_utf8(path: str, name: str) -> None:
    """Refuse a file whose name cannot be a key. This one does not block."""
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InvalidArgument(f"the name of {os.fsencode(path)!r} is not UTF-8, as a key must be: rename it") from None


def destination(path: str | os.PathLike[str]) -> str:
    """The real path of a folder to save into, which need not exist yet."""
    folder = Path(path).absolute()
    if not (nearest := next(place for place in (folder, *folder.parents) if place.exists())).is_dir():
        raise InvalidArgument(f"nothing can be saved below {os.fspath(path)!r}: {str(nearest)!r} is not a folder")
    return os.path.realpath(folder)


def require_keepable(key: str, segments: list[str]) -> None:
    """On Windows, refuse names that it would change, or take for a device or a stream. This one does not block."""
    if os.path.sep == "\\" and any(map(_is_altered_by_windows, segments)):
        raise InvalidArgument(f"Windows cannot give a file the name of the key {key!r}: save it with download_file")


def place(root: str, prefix: str, key: str) -> str:
    """The local path for `key`. Resolving it also catches a symlink in the folder that points out of it."""
    segments = key[len(prefix) :].split("/")
    require_keepable(key, segments)
    if key.startswith(prefix) and not {"", ".", ".."} & set(segments) and "\0" not in key:
        file = os.path.realpath(os.path.join(root, *segments))
        if _LONG_FORM.sub("", file).startswith(_LONG_FORM.sub("", root).rstrip(os.path.sep) + os.path.sep):
            return file
    raise InvalidArgument(f"the key {key!r} does not name a file inside {root!r}, so it was not saved")


def remove_empty_folders(path: str) -> None:
    """Remove the folder at `path`, if there is one and it holds nothing but folders."""
    folders = [path]
    with contextlib.suppress(OSError):
        for folder in folders:
            if _look_at(folder) is not None:
                return
            folders += [os.path.join(folder, name) for name in os.listdir(folder)]
        for folder in reversed(folders):
            os.rmdir(folder)


def folders_of(name: str) -> Iterator[str]:
    """The folders above a name, innermost first."""
    while name := name.rpartition("/")[0]:
        yield name
