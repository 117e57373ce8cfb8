"""Resumable uploads, which a device sends straight to the store through presigned URLs."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import md5
from typing import Any, cast

from ..._base.arguments import integer
from ..._base.config import Duration
from ..._s3 import presign
from ..._s3.base.headers import WRITE_ID
from ..._s3.base.options import ObjectOptions, WriteOptions, plan_write, refuse_unknown
from ..._s3.base.target import Target
from ..._s3.link_signer import signer_for
from ..._s3.presign import Presigned
from ..._s3.read import get
from ..._s3.write import multipart
from ..._s3.write.multipart import MAX_PART, Part
from ..._s3.write.put_delete import with_write_id
from ..._s3.write.route import choose
from ..._stores import Need, Route
from ...errors import AccessDenied, Error, IntegrityError, InvalidArgument, NotFound, ServiceError
from ...models import WriteResult
from ..jobs.run import run_all
from .aborting import open_upload
from .ticket import MAX_SIZE, RECORD_PART, TicketLike, UploadTicket, seal, smallest_part

Sends = dict[int, set[Part]]  # as `multipart.last_sends` lists them


@dataclass(slots=True)
class PresignedPart(Presigned):
    """A `Presigned` link for one part of a resumable upload.

    Attributes:
        number: The part's number, from 1.
        offset: Where in the file the part starts.
        size: How many bytes the device must send.
    """

    number: int
    offset: int
    size: int

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-ready values, to hand to a device."""
        return Presigned.to_dict(self) | {"number": self.number, "offset": self.offset, "size": self.size}


async def begin_upload(
    target: Target, key: str, size: int, part_size: int | None, options: ObjectOptions
) -> UploadTicket:
    refuse_unknown(options, ObjectOptions.__optional_keys__)
    target.path(key)
    lengths = seal(integer(size, "size", 0, MAX_SIZE))
    if part_size is not None:
        integer(part_size, f"part_size, for {size:,} bytes,", smallest_part(size), MAX_PART)
    write = plan_write(target, key, cast(WriteOptions, options), "sha256")
    if write.customer_key:
        raise InvalidArgument("a resumable upload cannot use a customer key, which the device would have to hold")

    write = write._replace(headers=with_write_id(write.headers))
    write = await choose(target, write, [Route.PARTS], [Need.MARKER_CONTENT])
    lost_tags = write.headers.get("x-amz-tagging") if Need.TAGS in target.dialect.writes.follow_ups else None
    write_id = write.headers.get(WRITE_ID)

    async def write_size_part(number: int) -> None:
        await send_own_part(target, key, upload.id, number, bytes(lengths[number]))

    async with open_upload(target, write) as upload:
        if not target.dialect.writes.needs_every_part_named:
            await run_all(target, lengths, write_size_part, len(lengths))
            return UploadTicket(target.name, key, upload.id, size)._with(part_size, None, None, write_id)
        async with open_upload(target, write._replace(headers={})) as record:
            ticket = UploadTicket(target.name, key, upload.id, size)._with(part_size, record.id, lost_tags, write_id)
            await send_own_part(target, key, record.id, RECORD_PART, ticket._record())
            return UploadTicket.parse(ticket.to_json())  # refuses now a ticket too long to come back


async def send_own_part(target: Target, key: str, upload_id: str, number: int, data: bytes) -> None:
    """Store a part that records something about an upload, and is left out of the object."""
    await multipart.upload_part(target, plan_write(target, key, {}, "md5"), upload_id, number, data)


async def missing_parts(target: Target, ticket: TicketLike) -> list[int]:
    return missing_from(*await _inspect(target, ticket))


async def presign_parts(
    target: Target, ticket: TicketLike, numbers: Iterable[int] | None, expires: Duration
) -> list[PresignedPart]:
    lifetime = presign.link_lifetime(expires)
    ticket, sends = await _inspect(target, ticket)
    return await sign_parts(target, ticket, missing_from(ticket, sends) if numbers is None else numbers, lifetime)


async def sign_parts(
    target: Target, ticket: UploadTicket, numbers: Iterable[int], lifetime: int
) -> list[PresignedPart]:
    """Sign links for a ticket that has been checked."""
    wanted = dict.fromkeys(integer(number, "a part number", 1, ticket.part_count) for number in numbers)
    signer = await signer_for(target, target.path(ticket.key), lifetime)
    links = []
    for number in wanted:
        offset, size = ticket._span(number)
        request = multipart.part_request(target, "UploadPart", ticket.key, ticket.upload_id, number, {})
        link = presign.put_link(target, signer, request.path, request.query, {"content-length": str(size)}, lifetime)
        links.append(PresignedPart(link.url, link.method, link.headers, {}, link.expires_at, number, offset, size))
        if len(links) % 100 == 0:
            await asyncio.sleep(0)
    return links


async def complete_upload(
    target: Target, ticket: TicketLike, if_absent: bool, if_match: str | None, repeat_ok: bool
) -> WriteResult:
    ticket = _for_bucket(target, ticket)
    try:
        return await _complete(target, ticket, if_absent, if_match)
    except (ServiceError, InvalidArgument):
        if repeat_ok and ticket._write_id:
            with contextlib.suppress(NotFound, AccessDenied):
                info = await get.stat(target, ticket.key)
                if (info.headers.get(WRITE_ID), info.size) == (ticket._write_id, ticket.size):
                    return WriteResult(ticket.key, info.etag, info.version_id)
        raise


async def _complete(target: Target, ticket: UploadTicket, if_absent: bool, if_match: str | None) -> WriteResult:
    ticket, sends = await _inspect(target, ticket)
    parts = all_parts(ticket, sends)
    write = plan_write(target, ticket.key, {"if_absent": if_absent, "if_match": if_match}, "sha256")
    if ticket._tags:
        write = write._replace(headers={"x-amz-tagging": ticket._tags})
    write = await choose(target, write, [Route.PARTS])
    result = await multipart.complete(target, write, multipart.Upload(ticket.upload_id), parts)
    if ticket._record_id:
        await discard_record(target, ticket.key, ticket._record_id)
    return result


async def discard_record(target: Target, key: str, record_id: str) -> None:
    """Abort the second upload of a ticket whose object is stored. A failure must not fail the call."""
    try:
        await multipart.abort(target, key, record_id, is_cleanup=True)
    except Error as error:
        target.telemetry.emit("abort_failed", bucket=target.name, key=key, error=error)


async def abort_upload(target: Target, ticket: TicketLike) -> None:
    ticket = _for_bucket(target, ticket)
    for upload_id in filter(None, (ticket.upload_id, ticket._record_id)):
        await multipart.abort(target, ticket.key, upload_id)


def _for_bucket(target: Target, ticket: TicketLike) -> UploadTicket:
    ticket = UploadTicket.parse(ticket)
    if ticket.bucket != target.name:
        raise InvalidArgument(f"the upload ticket is for bucket {ticket.bucket!r:.80}, not {target.name!r}")
    return ticket


async def _inspect(target: Target, ticket: TicketLike) -> tuple[UploadTicket, Sends]:
    """Check a ticket's key and size against the upload in the store, and list its parts."""
    ticket = _for_bucket(target, ticket)
    sends = await multipart.last_sends(target, ticket.key, ticket.upload_id)
    record = sends
    if ticket._record_id is not None:
        record = {}
        with contextlib.suppress(NotFound):
            record = await multipart.last_sends(target, ticket.key, ticket._record_id)
    if not (sends or record) and target.dialect.lists_missing_upload_as_empty:
        raise NotFound(f"the upload of {ticket.key!r} was completed or aborted", status=404, code="NoSuchUpload")
    if not _is_genuine(ticket, record):
        raise InvalidArgument("the upload ticket was altered: its size is not the one that the upload began with")
    return ticket, sends


def _is_genuine(ticket: UploadTicket, record: Sends) -> bool:
    """Whether the parts that `begin_upload` stored as a record match the ticket."""
    if ticket._record_id is None:
        lengths = seal(ticket.size).items()
        return all({part.size for part in record.get(number, ())} == {length} for number, length in lengths)
    etag = md5(ticket._record(), usedforsecurity=False).hexdigest()
    return {part.etag for part in record.get(RECORD_PART, ())} == {etag}


def missing_from(ticket: UploadTicket, sends: Sends) -> list[int]:
    """The parts that have not arrived, have the wrong size, or whose last send is not clear."""
    numbers = range(1, ticket.part_count + 1)
    return [number for number in numbers if [part.size for part in sends.get(number, ())] != [ticket._span(number)[1]]]


def all_parts(ticket: UploadTicket, sends: Sends) -> list[Part]:
    """The parts that make the object. Raises unless all are there."""
    if missing := missing_from(ticket, sends):
        raise IntegrityError(
            f"{len(missing):,} of {ticket.part_count:,} parts of {ticket.key!r} are missing or have the wrong size, "
            f"or were sent with different bytes within one second, starting with part {missing[0]}: "
            "send them, and complete again"
        )
    return [Part(number, part.etag) for number in range(1, ticket.part_count + 1) for part in sends[number]]
