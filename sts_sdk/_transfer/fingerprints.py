"""Tells whether a file holds the same bytes as an object: by its ETag, or else by reading both."""

from hashlib import md5

from .._s3 import reading
from .._s3.options import Encryption
from .._s3.target import Target
from .._threads import off_loop
from ..errors import ServiceError
from .sources import part_size_for
from .upload import PART_SIZE

_BLOCK = 256 << 10
_COMPARED_AT_ONCE = 1 << 20


def md5_of(path: str, start: int, size: int) -> bytes:
    """The MD5 of a span of a file. It blocks."""
    digest = md5(usedforsecurity=False)
    with open(path, "rb", buffering=0) as file:
        if start:
            file.seek(start)
        while size and (block := file.read(min(size, _BLOCK))):
            digest.update(block)
            size -= len(block)
    return digest.digest()


async def fingerprint(path: str, size: int, is_in_parts: bool) -> str:
    """The ETag that the file gets in one piece, or in parts of the default size, when it is not encrypted."""
    if not is_in_parts:
        return (await off_loop(md5_of, path, 0, size)).hex()
    step = part_size_for(size, PART_SIZE)
    parts = [await off_loop(md5_of, path, start, step) for start in range(0, size, step)]
    return f"{md5(b''.join(parts), usedforsecurity=False).hexdigest()}-{len(parts)}"


async def is_same(target: Target, key: str, etag: str, path: str, size: int, encryption: Encryption | None) -> bool:
    """Whether the file is shown to hold the bytes of the object with this ETag. Metadata could outlive the bytes."""
    if (found := await fingerprint(path, size, "-" in etag)) == etag:
        return True
    try:
        async with reading.stream(target, key, encryption=encryption) as body:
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
