"""Which files a call names, and where each goes: fsspec's rules, except that an existing name is never a pattern."""

import asyncio
import contextlib
import os
from collections import Counter
from glob import has_magic
from typing import Any, NamedTuple

from fsspec.implementations.local import LocalFileSystem, trailing_sep
from fsspec.utils import other_paths, stringify_path

from ..._transfer.folders.local_tree import require_keepable
from ...errors import InvalidArgument

Info = dict[str, Any]


class Pair(NamedTuple):
    """A source and its destination. `info` is empty if the source has not been looked at."""

    source: str
    target: str
    info: Info


def os_error(number: int, path: object, advice: str = "") -> OSError:
    """The subclass of `OSError` for an `errno`."""
    return OSError(number, os.strerror(number) + (advice and f" ({advice})"), path)


def is_folder(info: Info) -> bool:
    """Whether `info` is known to be a folder's."""
    return info.get("type") == "directory"


def as_list(paths: Any) -> list[str]:
    return [stringify_path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


async def _call(fs: Any, method: str, *arguments: Any, **options: Any) -> Any:
    if fs.async_impl:
        return await getattr(fs, f"_{method}")(*arguments, **options)
    return await asyncio.to_thread(getattr(fs, method), *arguments, **options)


async def _is_known_folder(fs: Any, path: str) -> bool:
    with contextlib.suppress(PermissionError):  # an identity may be allowed to write, and not to look
        return bool(await _call(fs, "isdir", path))
    return False


async def expand(
    fs: Any, paths: Any, recursive: bool, maxdepth: int | None, is_literal: bool = False
) -> dict[str, Info]:
    """What `paths` name, in order. A plain name that needs no look stays as it is given, with an empty info."""
    if maxdepth is not None and maxdepth < 1:
        raise InvalidArgument("maxdepth must be at least 1")
    found: dict[str, Info] = {}
    for path in as_list(paths):
        if not is_literal and has_magic(path) and not await _call(fs, "exists", path):
            found |= (matches := await _call(fs, "glob", path, maxdepth=maxdepth, detail=True))
            if recursive and maxdepth != 1:
                for folder in [name for name, info in matches.items() if is_folder(info)]:
                    found |= await _call(fs, "find", folder, maxdepth and maxdepth - 1, withdirs=True, detail=True)
        elif not recursive:
            found[path] = {}
        elif below := await _call(fs, "find", path, maxdepth, withdirs=True, detail=True):
            found |= below
        else:
            raise FileNotFoundError(path)
    if not found:
        raise FileNotFoundError(paths)
    return dict(sorted(found.items()))


async def pair(
    origin: Any,
    sources: Any,
    goal: Any,
    targets: Any,
    recursive: bool,
    maxdepth: int | None,
    *,
    keep_folders: bool = False,
) -> list[Pair]:
    """Give each source on the file system `origin` its destination on `goal`."""
    is_one, has_one_target = (isinstance(paths, str | os.PathLike) for paths in (sources, targets))
    sources, targets = as_list(sources), as_list(targets)
    if is_one or has_one_target:
        found = await expand(origin, sources, recursive, maxdepth)
        if is_one and not (recursive or keep_folders) and found.get(sources[0]) == {}:
            found = {sources[0]: {"type": "directory"} if await _call(origin, "isdir", sources[0]) else {}}
        if is_one and not keep_folders and (not recursive or maxdepth is not None):
            found = {name: info for name, info in found.items() if not is_folder(info)}
        entries = list(found.items())
    else:
        entries = [(source, {}) for source in sources]
    if entries and has_one_target:
        names, root = [origin._strip_protocol(name) for name, _ in entries], goal._strip_protocol(targets[0])
        if is_one and has_magic(sources[0]) and not await _call(origin, "exists", sources[0]):
            goes_inside = len(names) == 1
        else:
            is_named = is_one and not trailing_sep(sources[0])
            goes_inside = is_named and (trailing_sep(targets[0]) or await _is_known_folder(goal, root))
        targets = other_paths(names, root, exists=goes_inside, flatten=not is_one)
        for name, target in zip(names, targets, strict=True):
            if ".." in target.removeprefix(root).replace(os.sep, "/").split("/"):
                raise InvalidArgument(f"{name!r} would land outside {root!r}: leave it out")
            if isinstance(goal, LocalFileSystem):
                require_keepable(name, target.removeprefix(root).split("/"))
    elif entries and len(entries) != len(targets):
        raise InvalidArgument(f"{len(entries):,} sources need as many destinations, not {len(targets):,}")
    pairs = [Pair(name, target, info) for (name, info), target in zip(entries, targets, strict=False)]
    counts = Counter(goal._strip_protocol(target) for _, target, info in pairs if not is_folder(info))
    if shared := [target for target, count in counts.items() if count > 1]:
        raise InvalidArgument(f"nothing was moved or copied: several sources would become {shared[0]!r}")
    return pairs
