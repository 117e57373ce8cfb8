"""The digests that stores keep, of bytes that may come in any order. All of it blocks while it hashes."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..._base.crc import crc32, crc32_combine

_CRC_SIZES = {"crc64nvme": 8, "crc32c": 4}
_XXHASHES = {"xxhash64": "new_xxhash64", "xxhash3": "new_xxhash3_64", "xxhash128": "new_xxhash3_128"}
_BLOCK = 1 << 20

BUILT_IN = ("crc32", "sha1", "sha256", "md5", "sha512")
ALGORITHMS = ("crc32", *_CRC_SIZES, *_XXHASHES, *BUILT_IN[1:])  # the cheapest first

NewHash = Callable[[], Any]  # its result has `update`, and a `digest` that may be called only once


class _Crc:
    def __init__(self, function: Callable[[Any, int], int], size: int):
        self._function, self._size, self._value = function, size, 0

    def update(self, data: bytes | memoryview) -> None:
        self._value = self._function(data, self._value)

    def digest(self) -> bytes:
        return self._value.to_bytes(self._size)


class _XxHash:
    def __init__(self, new: Callable[[], Any]):
        self._state = new()
        self.digest = self._state.finalize

    def update(self, data: bytes | memoryview) -> None:
        self._state.update(bytes(data))


def algorithm(name: str) -> NewHash | None:
    """`None` if it needs awscrt, and that is missing or too old. One that is not built in imports it."""
    if name in BUILT_IN:
        return partial(_Crc, crc32, 4) if name == "crc32" else partial(hashlib.new, name, usedforsecurity=False)
    if find_spec("awscrt") is None:
        return None
    crt = import_module("awscrt.checksums")
    if name in _CRC_SIZES:
        return partial(_Crc, getattr(crt, name), _CRC_SIZES[name])
    return partial(_XxHash, getattr(crt.XXHash, _XXHASHES[name])) if hasattr(crt, "XXHash") else None


def _by_part(starts: Sequence[int], offset: int, data: bytes | memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Cut bytes where parts start. Each piece comes with its part's index and its own offset."""
    view = memoryview(data)
    while view:
        following = bisect_right(starts, offset)
        piece = view[: starts[following] - offset] if following < len(starts) else view
        yield following - 1, offset, piece
        offset, view = offset + len(piece), view[len(piece) :]


class Crcs:
    """The CRC32 of each part. Ranges can be joined, so each byte is added once, in any order and on any thread."""

    def __init__(self, starts: Sequence[int]):
        self._starts = starts
        self._runs: dict[tuple[int, int], tuple[int, int]] = {}  # a CRC and a length, by part and end

    def add(self, offset: int, data: bytes | memoryview) -> None:
        for part, start, piece in _by_part(self._starts, offset, data):
            crc, length = self._runs.pop((part, start), (0, 0))
            self._runs[part, start + len(piece)] = crc32(piece, crc), length + len(piece)

    def digests(self, by_part: bool) -> list[bytes]:
        """That of each part, or the one of the whole."""
        crcs = [0] * (len(self._starts) if by_part else 1)
        for (part, _), (crc, length) in sorted(self._runs.items()):
            crcs[part * by_part] = crc32_combine(crcs[part * by_part], crc, length)
        return [crc.to_bytes(4) for crc in crcs]


class Hashes:
    """Any hash of each part. It takes a part's bytes only in order, and `catch_up` reads those that came early."""

    def __init__(self, starts: Sequence[int], new: NewHash):
        self._starts, self._reached, self.parts = starts, list(starts), [new() for _ in starts]

    def add(self, offset: int, data: bytes | memoryview) -> None:
        for part, start, piece in _by_part(self._starts, offset, data):
            if start == self._reached[part]:
                self.parts[part].update(piece)
                self._reached[part] += len(piece)

    def catch_up(self, path: str) -> None:
        with open(path, "rb", buffering=0) as file:
            for part, stop in enumerate((*self._starts[1:], file.seek(0, 2))):
                while block := file.read(min(stop - (start := file.seek(self._reached[part])), _BLOCK)):
                    self.add(start, block)
