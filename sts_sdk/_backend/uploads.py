"""Uploads that a backend allows, that a device sends straight to the store, and that only their owner can end.

Workers share no secret to sign a ticket with. So a second upload to the same key, the "record", holds a digest of the
ticket and its owner. It does so in the numbers and lengths of its parts, since ETags depend on the encryption.
"""

import contextlib
import json
import re
import secrets
import struct
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any

from .._base.arguments import integer
from .._base.steady import sleep
from .._core.reply_parsing import is_transient
from .._s3.base.headers import WRITE_ID
from .._s3.base.names import has_dot_segment
from .._s3.base.options import Write
from .._s3.base.target import Target
from .._s3.link_signer import signer_for
from .._s3.read import get
from .._s3.read.info import ObjectInfo
from .._s3.write import multipart
from .._s3.write.route import choose
from .._stores import Need, Route
from .._transfer.jobs.run import run_all
from .._transfer.upload import resumable
from .._transfer.upload.aborting import open_upload
from .._transfer.upload.ticket import MAX_SIZE, OwnedTicket
from ..errors import AccessDenied, Error, IntegrityError, InvalidArgument, NotFound, ServiceError
from ..models import Credentials
from .hooks import call_hook

_LINK_SECONDS, _LINKS_AT_ONCE, _SETTLING_SECONDS = 900, 1000, 2
# Further parts of the record. No store says whether an Abort found anything, and some lose bytes if it meets a
# Complete. So each call first leaves its mark, and then looks for the other's.
_ABORTING, _JOINING, _JOINED = 9_998, 9_999, 10_000
_is_name = re.compile(r"[^/\\\x00-\x1f\x7f\ufffe\uffff]+").fullmatch
_NAME_RULE = "The file's name must have 1 to 255 bytes, no slash, backslash or control character, and not be . or .."
# Of a list, browsers take the last type. With no second slash there is none.
_match_type = re.compile(r'([\w.+-]{1,127}/[\w.+-]{1,127})( *;[\w .,;="+-]{0,255})?', re.ASCII).fullmatch
# What a browser runs as a page, or sniffs for one.
_is_page = re.compile(r".*[/+](x?html|xml|xsl|unknown)|multipart/.*").fullmatch


class FileRefused(InvalidArgument):
    """A file breaks a rule. The message and the HTTP status are fit for the device."""

    def __init__(self, status: int, message: str):
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class UploadInfo:
    """What the hooks of `upload_routes` get.

    Attributes:
        id: 32 hex digits, the same in every hook's call for this upload.
        key: The object's key.
        size: The object's exact size in bytes.
        content_type: The object's type, as the device declared it. Nobody has looked at the bytes.
        claims: The user's claims, from the token of this request.
    """

    id: str
    key: str
    size: int
    content_type: str
    claims: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True, slots=True)
class UploadRules:
    """The options of `upload_routes`."""

    key: Callable[[Mapping[str, Any], str], str | Awaitable[str]]
    max_size: int
    types: Sequence[str]
    before: Callable[[UploadInfo], object] | None
    after: Callable[[UploadInfo], object] | None
    aborted: Callable[[UploadInfo], object] | None

    def __post_init__(self) -> None:
        integer(self.max_size, "max_size", 0, MAX_SIZE)
        if not (callable(self.key) and all(f is None or callable(f) for f in (self.before, self.after, self.aborted))):
            raise InvalidArgument("key, before, after and aborted must be functions")
        if not (self.types and all("/" in pattern for pattern in self.types)):
            raise InvalidArgument(f"types must be a list such as ['image/*', 'application/pdf'], not {self.types!r}")

    def headers(self, name: str, size: int, content_type: str) -> dict[str, str]:
        """The headers to store a file with. Raises if it breaks a rule."""
        if integer(size, "size", 0) > self.max_size:
            raise FileRefused(413, f"The file may have at most {self.max_size:,} bytes.")
        if not _is_name(name) or has_dot_segment(name) or len(name.encode()) > 255:
            raise FileRefused(400, _NAME_RULE)
        parsed = _match_type(content_type.strip() or "application/octet-stream")
        if not (parsed and any(fnmatchcase(parsed[1].lower(), one.strip().lower()) for one in self.types)):
            raise FileRefused(415, f"The file's type must be {' or '.join(self.types)}.")
        kind = parsed[1].lower()
        headers = {"content-type": kind + (parsed[2] or "")}
        return headers | {"content-disposition": "attachment"} if _is_page(kind) else headers


@dataclass(frozen=True, slots=True)
class UserUploads:
    """One user's uploads. `place` tells these routes from others, whose tickets they must not take."""

    rules: UploadRules
    place: str
    target: Target
    user: Credentials
    unconfined: Callable[[], Target]  # to look at an object that the user may only write

    async def begin(self, name: str, size: int, content_type: str) -> OwnedTicket:
        """Check a file, ask `before`, and begin its upload."""
        target, headers = self.target, self.rules.headers(name, size, content_type)
        key = await call_hook(self.rules.key, self.user.claims, name, timeout=target.config.timeout)
        try:
            path = target.path(key)
        except InvalidArgument as error:  # the name has passed, so this is not the device's fault
            raise Error(f"the key function gave a key that cannot be used: {error}") from None
        await signer_for(target, path, _LINK_SECONDS)  # with no links to be had, nothing is reserved or begun
        # The store's two ids come later, and `info` does not depend on them.
        ticket = OwnedTicket(target.name, key, "-", size, headers["content-type"], secrets.token_hex(16), "-")
        write = Write(key, headers | {WRITE_ID: self.info(ticket).id}, {}, {}, "sha256")
        write = await choose(target, write, [Route.PARTS], [Need.MARKER_CONTENT])
        if self.rules.before is not None:
            await call_hook(self.rules.before, self.info(ticket))
        try:
            async with open_upload(target, write) as data, open_upload(target, write._replace(headers={})) as record:
                ticket = replace(ticket, upload_id=data.id, record_id=record.id)
                parts = [(record.id, *part) for part in self._digest_parts(ticket).items()]
                parts += [] if size else [(data.id, 1, 0)]  # a device has nothing to send for an empty file
                await run_all(target, parts, lambda part: self._write_part(key, *part), len(parts))
                return ticket
        except Exception:
            await self._tell(self.rules.aborted, ticket)
            raise

    async def missing(self, ticket: OwnedTicket) -> list[int]:
        """The parts still to send. A finished upload has none, so a device that resumes goes on to Complete."""
        marks = await self._marks(ticket)
        if (marks is None or _JOINING in marks) and await self._is_finished(ticket):
            return []
        _require(marks)
        return resumable.missing_from(ticket, await multipart.last_sends(self.target, ticket.key, ticket.upload_id))

    async def links(self, ticket: OwnedTicket, number: int | None = None) -> list[resumable.PresignedPart]:
        """The link for one part, or else those for the first parts that are missing."""
        if number is not None:
            _require(await self._marks(ticket))
        numbers = await self.missing(ticket) if number is None else [number]
        return await resumable.sign_parts(self.target, ticket, numbers[:_LINKS_AT_ONCE], _LINK_SECONDS)

    async def complete(self, ticket: OwnedTicket) -> None:
        """Join the parts unless that is done, and run `after`."""
        await self._join(ticket, gives_way=True)
        await self._announce(ticket)

    async def abort(self, ticket: OwnedTicket) -> None:
        """Discard the parts and run `aborted`. But if a Complete has begun, finish that and raise."""
        if (marks := await self._marks(ticket)) is not None and _JOINING not in marks:
            await self._write_part(ticket.key, ticket.record_id, _ABORTING)
            marks = await self._marks(ticket)
        if marks is None or _JOINING in marks:
            try:
                await self._join(ticket, gives_way=False)
            except (ServiceError, IntegrityError, InvalidArgument) as error:
                if marks is None or (isinstance(error, ServiceError) and is_transient(error.status)):
                    raise
                await sleep(_SETTLING_SECONDS)  # the other Complete may have taken the parts just now
                if await self._is_finished(ticket) is not False:
                    raise
            else:
                await self._announce(ticket)
                raise IntegrityError(f"the upload of {ticket.key!r:.200} is complete, so it cannot be aborted")
        await multipart.abort(self.target, ticket.key, ticket.upload_id)
        await self._tell(self.rules.aborted, ticket)  # if it raises, the record stays and this can be repeated
        await resumable.discard_record(self.target, ticket.key, ticket.record_id)

    def info(self, ticket: OwnedTicket) -> UploadInfo:
        """What a ticket claims. Its id differs for any other user, place or claim."""
        claims = self.user.claims
        if not (subject := self.user.subject or claims.get("sub")):
            raise AccessDenied("an upload needs an owner, and this token has no subject", status=403)
        file = (ticket.key, ticket.size, ticket.content_type)
        facts = json.dumps([self.place, claims.get("iss"), subject, ticket.bucket, ticket.nonce, *file])
        return UploadInfo(sha256(facts.encode()).hexdigest()[:32], *file, claims)

    async def _join(self, ticket: OwnedTicket, *, gives_way: bool) -> None:
        try:
            _require(await self._marks(ticket))
            parts = resumable.all_parts(ticket, await multipart.last_sends(self.target, ticket.key, ticket.upload_id))
            write = await choose(self.target, Write(ticket.key, {}, {}, {}, "sha256"), [Route.PARTS])
            await self._write_part(ticket.key, ticket.record_id, _JOINING)
            # Only the Abort knows whether it saw this mark in time, so it decides.
            if _ABORTING in _require(await self._marks(ticket)) and gives_way:
                raise IntegrityError(f"the upload of {ticket.key!r:.200} is being aborted")
            await multipart.complete(self.target, write, multipart.Upload(ticket.upload_id), parts)
        except (ServiceError, IntegrityError, InvalidArgument):
            if not await self._is_finished(ticket):
                raise

    async def _announce(self, ticket: OwnedTicket) -> None:
        """Run `after`. Until it returns, the record says that it is owed, whatever becomes of the object."""
        if has_record := (await self._marks(ticket) is not None):
            with contextlib.suppress(Error):
                await self._write_part(ticket.key, ticket.record_id, _JOINED)
        await self._tell(self.rules.after, ticket)
        if has_record:
            await resumable.discard_record(self.target, ticket.key, ticket.record_id)

    async def _is_finished(self, ticket: OwnedTicket) -> bool | None:
        """`None` if there is no telling: not even the role may read the object, or the record is gone."""
        upload, found = self.info(ticket), None
        with contextlib.suppress(AccessDenied):
            with contextlib.suppress(NotFound):
                stored = await self._stat(ticket)
                # Whoever holds a PUT link may add metadata, but gets no ETag of an upload in parts.
                if (stored.headers.get(WRITE_ID), stored.size) == (upload.id, upload.size) and "-" in stored.etag:
                    return True
            found = False
        marks = await self._marks(ticket)  # second, since `after` may have moved the object
        return None if marks is None else _JOINED in marks or found

    async def _stat(self, ticket: OwnedTicket) -> ObjectInfo:
        with contextlib.suppress(AccessDenied):
            return await get.stat(self.target, ticket.key)
        await self._marks(ticket)  # denied too, unless the user may write this key
        return await get.stat(self.unconfined(), ticket.key)

    async def _marks(self, ticket: OwnedTicket) -> set[int] | None:
        """The marks in the record. `None` unless there is one, for this very ticket and user."""
        with contextlib.suppress(NotFound):
            record = await multipart.last_sends(self.target, ticket.key, ticket.record_id)
            lengths = {number: part.size for number, parts in record.items() for part in parts if number < _ABORTING}
            if lengths == self._digest_parts(ticket):
                return record.keys() - lengths.keys()
        return None

    def _digest_parts(self, ticket: OwnedTicket) -> dict[int, int]:
        """The lengths, by number, of four parts that hold 104 bits of the digest."""
        words = struct.unpack_from(">8H", sha256(f"{self.info(ticket).id} {ticket.upload_id}".encode()).digest())
        return {1 + 2048 * index + words[index] % 2048: 1 + words[4 + index] % 32_768 for index in range(4)}

    async def _write_part(self, key: str, upload_id: str, number: int, length: int = 1) -> None:
        await resumable.send_own_part(self.target, key, upload_id, number, bytes(length))

    async def _tell(self, hook: Callable[[UploadInfo], object] | None, ticket: OwnedTicket) -> None:
        try:
            if hook is not None:
                await call_hook(hook, self.info(ticket))
        except Error as error:  # as a 404, say, it would tell the device not to try again
            raise Error(f"a hook failed for the upload of {ticket.key!r:.200}: {error}") from error


def _require(marks: set[int] | None) -> set[int]:
    if marks is None:
        why = "it has ended, is somebody else's, or its ticket was altered"
        raise NotFound(f"there is no such upload: {why}", status=404, code="NoSuchUpload")
    return marks
