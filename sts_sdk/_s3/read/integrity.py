"""Checks downloaded bytes against the best digest that the store has for them."""

import dataclasses
import hashlib
import re
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol

from ..._base.threads import off_loop
from ..._core.request import Request
from ...errors import IntegrityError
from ..base.target import Target
from .info import ObjectInfo

_CRC_SIZES = {"crc64nvme": 8, "crc32c": 4}
_XXHASHES = {"xxhash64": "new_xxhash64", "xxhash3": "new_xxhash3_64", "xxhash128": "new_xxhash3_128"}

BUILT_IN = ("sha512", "sha256", "sha1", "md5", "crc32")
FROM_AWSCRT = (*_CRC_SIZES, *_XXHASHES)


class Hash(Protocol):
    """What `hashlib`'s objects offer."""

    def update(self, data: bytes, /) -> None:
        """Hash more bytes."""

    def digest(self) -> bytes:
        """The result. Call it once, after the last bytes."""


class _Crc:
    def __init__(self, function: Callable[[bytes, int], int], size: int):
        self._function, self._size, self._value = function, size, 0

    def update(self, data: bytes) -> None:
        self._value = self._function(data, self._value)

    def digest(self) -> bytes:
        return self._value.to_bytes(self._size)


class _XxHash:
    def __init__(self, state: Any):
        self._state = state

    def update(self, data: bytes) -> None:
        self._state.update(data)

    def digest(self) -> bytes:
        return bytes(self._state.finalize())


def new_hash(name: str) -> Hash | None:
    """`None` if the algorithm needs awscrt, and that is missing or too old. It may import, so call it off the loop."""
    if name in BUILT_IN:
        return _Crc(zlib.crc32, 4) if name == "crc32" else hashlib.new(name, usedforsecurity=False)
    if find_spec("awscrt") is None:
        return None
    crt = import_module("awscrt.checksums")
    if name in _CRC_SIZES:
        return _Crc(getattr(crt, name), _CRC_SIZES[name])
    return _XxHash(getattr(crt.XXHash, _XXHASHES[name])()) if hasattr(crt, "XXHash") else None


ASK_FOR_CHECKSUMS = {"x-amz-checksum-mode": "ENABLED"}

_MD5_ETAG = re.compile(r"[0-9a-f]{32}(?:-([1-9]\d{0,3}|10000))?")


class _PartwiseMd5:
    """The ETag of a multipart object is the MD5 of its parts' MD5s."""

    def __init__(self, sizes: list[int]):
        self._left = sizes[::-1]
        self._whole, self._part = hashlib.md5(usedforsecurity=False), hashlib.md5(usedforsecurity=False)

    def update(self, data: bytes) -> None:
        view = memoryview(data)
        while self._left and len(view) >= self._left[-1]:
            size = self._left.pop()
            self._part.update(view[:size])
            self._whole.update(self._part.digest())
            self._part, view = hashlib.md5(usedforsecurity=False), view[size:]
        if self._left:
            self._part.update(view)
            self._left[-1] -= len(view)

    def digest(self) -> bytes:
        self.update(b"")
        return self._whole.digest()


@dataclasses.dataclass
class Verifier:
    """Hashes an object's bytes in order, and compares the digest with the stored one."""

    key: str
    name: str
    expected: str
    hash: Hash

    def update(self, chunks: Iterable[bytes]) -> None:
        """Hash the next chunks."""
        for chunk in chunks:
            self.hash.update(chunk)

    def check(self) -> None:
        """Raise unless the bytes are the stored ones."""
        digest = self.hash.digest()
        if self.expected not in (digest.hex(), b64encode(digest).decode()):
            raise IntegrityError(f"the bytes of {self.key!r} do not match its {self.name}. Read it again")


async def verifier_for(target: Target, request: Request, info: ObjectInfo) -> Verifier:
    """`info` answers `request`, which asked for the whole object and its checksums."""
    stored = {name: info.headers.get(f"x-amz-checksum-{name}", "") for name in (*BUILT_IN, *FROM_AWSCRT)}
    if found := re.search(r"crc32c=([^,\s]+)", info.headers.get(target.dialect.crc32c_header or "", "")):
        stored["crc32c"] = found[1]
    # One that ends in -N covers the parts' checksums, not the bytes.
    stored = {name: value for name, value in stored.items() if value and "-" not in value}
    for name, value in stored.items():
        if (algorithm := new_hash(name) if name in BUILT_IN else await off_loop(new_hash, name)) is not None:
            return Verifier(info.key, name, value, algorithm)
    is_opaque = "kms" in info.headers.get("x-amz-server-side-encryption", "") or any(
        "customer-key" in name for name in request.headers
    )
    needs_crt = f"its {min(stored)} needs sts_sdk's 'crt' extra, with a recent awscrt" if stored else None
    if is_opaque or not (etag := _MD5_ETAG.fullmatch(info.etag)):
        advice = needs_crt or "upload it with checksum='crc32'"
        raise IntegrityError(f"{info.key!r} has no checksum that can be verified: {advice}")
    if not etag[1]:
        return Verifier(info.key, "ETag", info.etag, hashlib.md5(usedforsecurity=False))
    sizes = [await _part_size(target, request, info, number) for number in range(1, int(etag[1]) + 1)]
    if sum(sizes) != info.size:
        reason = needs_crt or "the store does not tell the sizes of its parts"
        raise IntegrityError(f"{info.key!r} cannot be verified: {reason}")
    return Verifier(info.key, "ETag", info.etag[:32], _PartwiseMd5(sizes))


async def _part_size(target: Target, original: Request, info: ObjectInfo, number: int) -> int:
    query = "&".join(filter(None, [f"partNumber={number}", original.query]))
    # A version cannot change, and some stores would compare the latest one.
    pin = {} if original.query and info.version_id not in (None, "null") else {"if-match": f'"{info.etag}"'}
    request = Request("HeadObject", "HEAD", original.bucket, original.path, query, pin)
    return await target.send(request, lambda reply: int(reply.header(b"content-length") or ""))
