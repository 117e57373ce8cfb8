"""Checks the bytes of a whole object against the cheapest digest that the store has for them."""

import contextlib
import re
from base64 import b64encode
from binascii import b2a_base64
from hashlib import md5
from typing import NamedTuple

from ..._base.crc import crc32
from ..._base.threads import off_loop
from ..._core.reply_parsing import raw_reply
from ...errors import Error, IntegrityError, ServiceError
from ..base.options import SSE
from ..base.ranges import range_header
from ..base.target import Target
from .digests import ALGORITHMS, BUILT_IN, Crcs, Hashes, NewHash, algorithm
from .info import ObjectInfo
from .version_reader import Reader

ASK_FOR_CHECKSUMS = {"x-amz-checksum-mode": "ENABLED"}

_MIB = 1 << 20
_HASH_ON_LOOP, _CRC_ON_LOOP = 128 << 10, 2 * _MIB
WORTH_A_HEAD = _MIB  # below it, an MD5 takes less time than asking for a CRC
_USUAL_PARTS = tuple(size * _MIB for size in (8, 5, 16, 10, 15, 32, 64, 50, 100, 128))
_MD5_ETAG = re.compile(r"[0-9a-f]{32}(?:-([1-9]\d{0,3}|10000))?")


def first_range(stop: int, verify: bool | None) -> dict[str, str]:
    """The headers that ask for an object's first bytes. If those are all, some stores send its checksums too."""
    return {"range": range_header(0, stop), **({} if verify is False else ASK_FOR_CHECKSUMS)}


def is_plainly_intact(data: bytes, raw_headers: dict[bytes, bytes]) -> bool:
    """The short path for a small object. A match proves the bytes on any store, and all else is left to a `Check`."""
    if stored := raw_headers.get(b"x-amz-checksum-crc32") or raw_headers.get(b"X-Amz-Checksum-Crc32"):
        return len(data) <= _CRC_ON_LOOP and b2a_base64(crc32(data).to_bytes(4), newline=False) == stored
    etag = raw_headers.get(b"ETag") or raw_headers.get(b"Etag") or raw_headers.get(b"etag", b"")
    return len(data) <= _HASH_ON_LOOP and md5(data, usedforsecurity=False).hexdigest().encode() in etag


class _Stored(NamedTuple):
    name: str
    value: str  # with `-N` if it is a digest of the digests of N parts
    new: NewHash


class Check:
    """The check of the object that `reader` is the first to read. With `verify=None` it may find nothing to check.

    Bytes that come in order go through `take` or `feed`. Others are added to `crcs` and `hashes`, before `finish`.
    """

    def __init__(self, target: Target, reader: Reader, verify: bool | None):
        self._target, self._reader, self._info, self._is_demanded = target, reader, reader.info, bool(verify)
        # A proxy that inflates a body may give no other sign than a missing size.
        has_size = "content-length" in self._info.headers or "content-range" in self._info.headers
        self._size = self._info.size if has_size else -1
        self.is_on = bool(verify) or (verify is None and self._size != 0 and not reader.is_recoded)
        self._etag = _MD5_ETAG.fullmatch(self._info.etag)
        self._count = int(self._etag[1] or 0) if self._etag else 0
        self._starts = _likely_starts(self._size, self._count) if self.is_on else []
        self._stored: _Stored | None = None
        self._taken: list[bytes] = []
        self._restart()

    def _restart(self) -> None:
        self.position = 0  # how far `feed` has come
        self._held: list[bytes] = []  # the bytes just before it, not hashed yet
        self._digest: bytes | None = None
        self.crcs, self.hashes = Crcs(self._starts or [0]), self._new_hashes()

    def _new_hashes(self) -> Hashes | None:
        if self._stored is None or self._stored.name == "crc32":
            return None
        return Hashes(self._starts if "-" in self._stored.value else [0], self._stored.new)

    async def begin(self) -> None:
        """If a check is demanded, raise now unless there can be one."""
        if self._is_demanded:
            await self.prepare()
            self._restart()

    async def prepare(self) -> None:
        """Choose the digest. If only a range was asked for, that may take a HEAD."""
        if self._stored is not None or not self.is_on:
            return
        headers = self._info.headers
        is_encrypted = "kms" in headers.get(SSE, "") or f"{SSE}-customer-algorithm" in headers
        has_md5 = bool(self._etag and not is_encrypted and (self._is_demanded or self._target.dialect.md5_etags))
        found = self._checksums(self._info)
        # The checksum that comes with a range may be a part's, or one of parts that lacks its `-N`.
        is_whole = self._reader.is_whole and not self._count
        if "content-range" in headers and not (is_whole and (found or (has_md5 and self._size <= WORTH_A_HEAD))):
            found = self._checksums(info) if (info := await self._ask_for_info()) else []
        found += [("ETag", self._info.etag)] * has_md5
        advice = "upload it with checksum='crc32'"
        for name, value in sorted(found, key=lambda one: "-" in one[1]):
            kind = "md5" if name == "ETag" else name
            if (new := algorithm(kind) if kind in BUILT_IN else await off_loop(algorithm, kind)) is None:
                advice = f"its {name} needs sts_sdk's 'crt' extra, with a recent awscrt"
                continue
            if "-" in value and self._is_demanded:
                self._starts = await self._ask_for_starts() or self._starts
            if "-" not in value or (self._starts and value.endswith(f"-{self._count}")):
                self._stored = _Stored(name, value, new)
                self.hashes = self._new_hashes()
                return
        if self._is_demanded:
            raise IntegrityError(f"{self._info.key!r} has no checksum that can be verified: {advice}")
        self.is_on = False

    async def take(self) -> list[bytes]:
        """As `Reader.take`, but the last chunks come only once the check has passed. Cancelling it loses none."""
        self._taken = self._taken or await self._reader.take()
        if self.is_on:
            await self.feed(self._reader.received - sum(map(len, self._taken)), self._taken)
        chunks, self._taken = self._taken, []
        return chunks

    async def take_all(self) -> list[bytes]:
        """All the chunks that are left."""
        chunks = []
        while taken := await self.take():
            chunks += taken
        return chunks

    async def feed(self, offset: int, chunks: list[bytes]) -> None:
        """Hash what is new in these chunks, which leave no gap, and `finish` if they are the last."""
        if offset == 0 and self.position and chunks:
            self._restart()
        for chunk in chunks:
            if (offset := offset + len(chunk)) > self.position:
                self._held.append(chunk[self.position - offset :])
                self.position = offset
        held, is_last = sum(map(len, self._held)), offset == self._size or not chunks
        if self.position <= _HASH_ON_LOOP and not is_last and "content-range" in self._info.headers:
            return  # so a look at a file's first bytes costs no HEAD
        if _HASH_ON_LOOP >= held == self._size and is_plainly_intact(b"".join(self._held), self._info._raw_headers):
            return
        await self.prepare()
        if self.is_on and held > (_HASH_ON_LOOP if self.hashes else _CRC_ON_LOOP):
            await off_loop(self._hash_held)
        elif self.is_on:
            self._hash_held()
        if is_last and (chunks or self._size <= 0):
            await self.finish()

    def _hash_held(self) -> None:
        offset = self.position - sum(map(len, self._held))
        for chunk in self._held:
            self.crcs.add(offset, chunk)
            if self.hashes:
                self.hashes.add(offset, chunk)
            offset += len(chunk)
        self._held = []

    async def finish(self) -> None:
        """Raise unless the bytes are the stored ones."""
        if self._stored is None:
            return
        name, value, new = self._stored
        expected, is_of_parts = value.partition("-")[0], "-" in value
        if self._digest is None:
            parts = [part.digest() for part in self.hashes.parts] if self.hashes else self.crcs.digests(is_of_parts)
            (of_parts := new()).update(b"".join(parts))
            self._digest = of_parts.digest() if is_of_parts else parts[0]
        if expected in (self._digest.hex(), b64encode(self._digest).decode()):
            return
        if self._size < 0 and not self._is_demanded:  # only the stored length shows that no proxy inflated the body
            self._size, info = self._reader.received, await self._ask_for_info()
            if not info or info.headers.get("content-length") != str(self._size):
                return
        # Or else the guess at the parts was wrong, or the ETag is no MD5. Only a second read can tell then.
        is_sure = name != "ETag" or re.fullmatch(self._target.dialect.md5_etags, value) is not None
        is_sure = is_sure and (not is_of_parts or await self._ask_for_starts() == self._starts)
        if is_sure or (not self._is_demanded and await self._read_again() != self.crcs.digests(False)):
            raise IntegrityError(f"the bytes of {self._info.key!r} do not match its {name}. Read it again")
        if self._is_demanded:
            raise IntegrityError(f"{self._info.key!r} is damaged, or its {name} is of a kind that cannot be verified")
        self.is_on = False

    def _checksums(self, info: ObjectInfo) -> list[tuple[str, str]]:
        stored = dict(re.findall(r"(\w+)=([^,\s]+)", info.headers.get(self._target.dialect.hash_header, "")))
        found = [(name, info.headers.get(f"x-amz-checksum-{name}") or stored.get(name, "")) for name in ALGORITHMS]
        suffix = f"-{self._count}" if info.headers.get("x-amz-checksum-type") == "COMPOSITE" else ""
        return [(name, value if "-" in value else value + suffix) for name, value in found if value]

    async def _ask_for_info(self) -> ObjectInfo | None:
        """With the checksums. A HEAD that fails only leaves fewer digests to choose from."""
        with contextlib.suppress(ServiceError if self._is_demanded else Error):
            get = self._reader.pinned_request()
            headers = {**get.headers, **ASK_FOR_CHECKSUMS}
            head = get._replace(operation="HeadObject", method="HEAD", headers=headers, stream=False)
            info = ObjectInfo(self._info.key, (await self._target.send(head, raw_reply)).raw_headers)
            return info if info.etag == self._info.etag else None
        return None

    async def _ask_for_starts(self) -> list[int]:
        """Where each part starts, if the store tells. Some do only for a GET, and some overlook the question."""
        get = self._reader.pinned_request()
        for request in (get._replace(operation="HeadObject", method="HEAD", stream=False), get):
            starts = [0]
            with contextlib.suppress(ServiceError):
                while len(starts) <= self._count and starts[-1] < self._size:
                    query = f"partNumber={len(starts)}&{get.query}".rstrip("&")
                    (reply := await self._target.send(request._replace(query=query), raw_reply)).close()
                    starts.append(starts[-1] + int(reply.header(b"content-length") or 0))
            if starts[self._count :] == [self._size]:
                return starts[:-1]
        return []

    async def _read_again(self) -> list[bytes]:
        """The CRC32 of a second read. Its ranges are others, so that damage at one place in each reply shows."""
        crcs = Crcs([0])
        for start, stop in ((0, 1), (1, self._size))[: self._size]:
            with self._reader.other_range(start, stop) as reader:
                while data := b"".join(await reader.take()):
                    crcs.add(start + reader.received - len(data), data)
        return crcs.digests(False)


def _likely_starts(size: int, count: int) -> list[int]:
    """Where `count` parts start if they have a usual size, or else whole MiB. Empty if no such size fits."""
    steps = (*_USUAL_PARTS, -(-size // (count * _MIB)) * _MIB) if count and size > 0 else ()
    return next((list(starts) for step in steps if len(starts := range(0, size, step)) == count), [])
