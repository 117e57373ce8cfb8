"""CRC32, from ISA-L: several times as fast as zlib's, and the sums of parts can be joined."""

from base64 import b64encode
from collections.abc import Iterable

from isal.isal_zlib import crc32, crc32_combine

__all__ = ["as_base64", "crc32", "crc32_combine", "joined"]


def joined(parts: Iterable[tuple[int, int]]) -> int:
    """The CRC of a whole, from the CRC and the size of each of its parts, in order."""
    whole = 0
    for crc, size in parts:
        whole = crc32_combine(whole, crc, size)
    return whole


def as_base64(crc: int) -> str:
    """The form that S3 gives it."""
    return b64encode(crc.to_bytes(4)).decode()
