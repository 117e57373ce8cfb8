"""The steps of a multipart upload, and finding the uploads that were never finished."""

import contextlib
from base64 import b64decode
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from hashlib import md5
from typing import NamedTuple, cast

from ..._base import crc, xml
from ..._base.arguments import integer, nonempty, seconds
from ..._base.config import Checksum, Duration
from ..._base.sigv4 import encode_path
from ..._base.steady import sleep
from ..._core.clock import http_date
from ..._core.reply_parsing import ErrorReply, document, ignore
from ..._core.request import Decision, Request
from ..._http.reply import Body, Reply
from ..._stores import CRC32, MD5, SHA256, Need, Route
from ...errors import AccessDenied, Error, IntegrityError, InvalidArgument, NotFound, ProtocolError, ServiceError
from ...models import WriteResult
from ..base.batch import Failures
from ..base.headers import bare_etag
from ..base.names import checked_query
from ..base.options import ObjectOptions, Write, WriteOptions, plan_write, refuse_unknown
from ..base.paging import Listing, Marker, Page, is_truncated, key_decoder, key_marker, under
from ..base.payload import CRC_HEADER, byte_view, with_body
from ..base.target import Attempts, Target
from .put_delete import find_outcome
from .route import as_failed_condition, choose, conditions, confirm

MAX_PARTS = 10_000
MIN_PART = 5 << 20
MAX_PART = 5 << 30
_SETTLING_DELAYS = (0.1, 0.4, 1.5)
_MAX_LISTED_SENDS = 200_000
_TIME_RESOLUTION = 1
_WHOLE_CRC = {"x-amz-checksum-type": "FULL_OBJECT"}


@dataclass(frozen=True, slots=True)
class Part:
    """An uploaded part.

    Attributes:
        number: From 1 to 10,000.
        etag: Without quotes.
        size: In bytes.
        crc32: In base64, in an upload with that checksum.
    """

    number: int
    etag: str
    size: int = 0
    crc32: str | None = None


class Upload(NamedTuple):
    """An upload that has begun."""

    id: str
    has_crc: bool = False  # so each part needs one, and Complete repeats them
    checks_whole_crc: bool = False  # as the store has said


async def create_for_caller(target: Target, key: str, options: ObjectOptions, checksum: Checksum) -> Upload:
    """Begin an upload that the caller will fill and complete."""
    refuse_unknown(options, ObjectOptions.__optional_keys__)
    write = plan_write(target, key, cast(WriteOptions, options), checksum)
    if write.checksum == "auto":  # unless the caller says so, we cannot know that each part will come with a CRC
        write = write._replace(checksum="none")
    target.path(key)
    return await create(target, await choose(target, write, [Route.PARTS], [Need.MARKER_CONTENT], is_ours=False))


async def create(target: Target, write: Write, attempts: Attempts | None = None) -> Upload:
    """Begin an upload whose route is chosen."""
    has_crc = "crc32" in target.digests(write.checksum) and target.dialect.writes.has_full_object_crc
    headers = write.headers | ({"x-amz-checksum-algorithm": "CRC32", **_WHOLE_CRC} if has_crc else {})

    def parse(reply: Reply) -> Upload:
        root = document(reply, "InitiateMultipartUploadResult", "InitiateMultipartUpload")
        is_whole = has_crc and reply.header(b"x-amz-checksum-type") == "FULL_OBJECT"
        return Upload(xml.required(root, "UploadId"), has_crc, is_whole)

    request = target.request("CreateMultipartUpload", "POST", write.key, {"uploads": ""}, headers)
    upload = await target.send(request, parse, attempts)
    if write.checksum == "auto" and has_crc and not upload.checks_whole_crc:
        # An older release. It would keep a CRC of the parts' CRCs, which a reader may take for that of the bytes.
        with contextlib.suppress(AccessDenied):
            await abort(target, write.key, upload.id, is_cleanup=True)
        return await create(target, write._replace(checksum="none"), attempts)
    return upload


async def upload_part(target: Target, write: Write, upload_id: str, number: int, data: object) -> Part:
    """Upload a part, knowing only the upload's id."""
    if (body := byte_view(data)) is None:
        raise InvalidArgument(f"a part must be bytes, not {type(data).__name__}")
    upload = Upload(upload_id, has_crc=write.checksum == "crc32" and target.dialect.writes.has_full_object_crc)
    return await send_part(target, write, upload, number, body)


async def send_part(target: Target, write: Write, upload: Upload, number: int, body: Body) -> Part:
    """Upload a part from memory or from a file."""
    request = part_request(target, "UploadPart", write.key, upload.id, number, write.customer_key)
    digests = target.digests(write.checksum)

    def parse(reply: Reply) -> Part:
        if not (etag := bare_etag(reply.header(b"etag"))):
            raise ValueError("it has no ETag")
        return Part(number, etag, len(body), request.headers.get(CRC_HEADER))

    if upload.has_crc:
        request = await with_body(request, body, digests | CRC32)
        return await target.send(request, parse)
    if "crc32" in digests:
        digests = digests - CRC32 | (SHA256 if write.checksum == "auto" and target.login else MD5)
    return await target.send_body(request._replace(body=body), digests, parse)


def part_request(
    target: Target, operation: str, key: str, upload_id: str, number: int, headers: dict[str, str]
) -> Request:
    query = _upload(upload_id) | {"partNumber": str(integer(number, "the part number", 1, MAX_PARTS))}
    return target.request(operation, "PUT", key, query, headers)


async def complete_for_caller(target: Target, write: Write, upload_id: str, parts: Iterable[Part]) -> WriteResult:
    """Finish an upload whose parts someone else has sent."""
    target.path(write.key)
    return await complete(target, await choose(target, write, [Route.PARTS]), Upload(upload_id), parts)


async def complete(target: Target, write: Write, upload: Upload, parts: Iterable[Part]) -> WriteResult:
    """Finish an upload whose route is chosen."""
    parts = list(parts)
    if not all(isinstance(part, Part) for part in parts):
        raise InvalidArgument("each part must be a Part(number, etag)")
    if not (ordered := sorted(parts, key=lambda part: part.number)):
        raise InvalidArgument("an upload needs at least one part")
    body = xml.document("CompleteMultipartUpload", *map(_part_element, ordered))
    headers = write.customer_key | (_WHOLE_CRC if ordered[0].crc32 else {})
    if upload.checks_whole_crc:
        sums = [(int.from_bytes(b64decode(part.crc32 or "")), part.size) for part in ordered]
        headers[CRC_HEADER] = crc.as_base64(crc.joined(sums))
    request = target.request("CompleteMultipartUpload", "POST", write.key, _upload(upload.id), headers, body)
    # A store may be silent while it joins the parts.
    request = request._replace(extra_time=len(ordered) / 20, decide=_fail_on_conflict)
    async with conditions(target, write, request) as request:
        result = await _complete(target, write, upload.id, ordered, request)
    return await confirm(target, write, result)


async def _complete(target: Target, write: Write, upload_id: str, ordered: list[Part], request: Request) -> WriteResult:
    key, attempts = write.key, target.attempts()
    try:
        return await target.send(request, partial(written_in_document, key, "CompleteMultipartUploadResult"), attempts)
    except Error as error:
        error = as_failed_condition(request, error)
        if attempts.in_doubt_since is None:
            raise error from None
        # After a Complete that worked, the upload is gone.
        is_open = await upload_exists(target, key, upload_id, has_parts=True)
        # The earlier attempt may still be running: the store has consumed the parts, but not yet closed the upload.
        for delay in _SETTLING_DELAYS if isinstance(error, ServiceError) and 400 <= error.status < 500 else ():
            if is_open:
                await sleep(delay)
                is_open = await upload_exists(target, key, upload_id, has_parts=True)
        if is_open and isinstance(error, ServiceError) and error.code != "InvalidPart":
            raise error from None
        etag = None if is_open else _multipart_etag(ordered)
        return await find_outcome(
            target, write, request, error, attempts.in_doubt_since, lambda info: info.etag == etag
        )


def _fail_on_conflict(reply: ErrorReply) -> Decision | None:
    """A conditional Complete that lost a race cannot be repeated: the store wants a new upload."""
    return Decision.FAIL if reply.code == "ConditionalRequestConflict" else None


def written_in_document(key: str, tag: str, reply: Reply) -> WriteResult:
    """Parse the reply to a Complete or a Copy, which can hold an error despite status 200."""
    etag = bare_etag(document(reply, tag).findtext("ETag"))
    # Some stores leave it empty or count no parts, and `confirm` then asks for it.
    return WriteResult(key, "" if etag.endswith("-0") else etag, reply.header(b"x-amz-version-id"))


async def abort(target: Target, key: str, upload_id: str, *, is_cleanup: bool = False) -> None:
    """Discard an upload, also while the client is closing if `is_cleanup`."""
    request = target.request("AbortMultipartUpload", "DELETE", key, _upload(upload_id))
    try:
        await target.send(request._replace(is_cleanup=is_cleanup), ignore)
    except NotFound as error:
        if error.code == "NoSuchBucket":
            raise


def list_parts(target: Target, key: str, upload_id: str) -> Listing[Part]:

    async def fetch(marker: Marker) -> Page[Part]:
        sends = await last_sends(target, key, upload_id)
        if unclear := [number for number, rivals in sends.items() if len(rivals) > 1]:
            raise IntegrityError(
                f"part {min(unclear)} of {key!r} was sent with different bytes within one second, and the store does "
                f"not show which came last ({len(unclear):,} such parts in all): send it again"
            )
        return [sends[number].pop() for number in sorted(sends)], None

    return Listing(fetch)


async def last_sends(target: Target, key: str, upload_id: str) -> dict[int, set[Part]]:
    """The last send of each part, by number. Some stores list every send, in no order and timed to the second.

    So a part has several if they differ and share that second. Only another send can settle which one counts.
    """

    async def fetch(marker: Marker) -> Page[tuple[float, Part]]:
        return await target.send(target.request("ListParts", "GET", key, {**_upload(upload_id), **marker}), _sends)

    times: dict[int, float] = {}
    sends: dict[int, set[Part]] = {}
    count = 0
    async for sent_at, part in Listing(fetch):
        if (count := count + 1) > _MAX_LISTED_SENDS:
            raise ProtocolError(f"the store lists more than {_MAX_LISTED_SENDS:,} parts for one upload")
        if part.number not in times or sent_at > times[part.number]:
            times[part.number], sends[part.number] = sent_at, {part}
        elif sent_at == times[part.number]:
            sends[part.number].add(part)
    if any(len(rivals) > 1 for rivals in sends.values()):
        await sleep(_TIME_RESOLUTION)  # so that the send that settles it gets a later time
    return sends


def _upload(upload_id: str) -> dict[str, str]:
    # `None` would leave the id out, and the same URL would then write or delete the object itself.
    return {"uploadId": nonempty(upload_id, "upload_id")}


async def upload_exists(target: Target, key: str, upload_id: str, *, has_parts: bool = False) -> bool | None:
    """Whether the upload exists, or `None` if the store does not say. `key` is checked already, or the store's own."""
    with contextlib.suppress(Error):
        query = checked_query(_upload(upload_id) | {"max-parts": "1"})
        request = Request("ListParts", "GET", target.name, f"/{encode_path(key)}", query)
        try:
            parts, _ = await target.send(request, _sends)
        except NotFound:
            return False
        return bool(parts) or not (has_parts and target.dialect.lists_missing_upload_as_empty)
    return None


def _multipart_etag(parts: list[Part]) -> str | None:
    try:
        digests = b"".join(bytes.fromhex(bare_etag(part.etag)) for part in parts)
    except ValueError:
        return None
    return f"{md5(digests, usedforsecurity=False).hexdigest()}-{len(parts)}"


def _part_element(part: Part) -> str:
    etag = xml.leaf("ETag", f'"{bare_etag(part.etag)}"')
    return xml.branch("Part", xml.leaf("PartNumber", part.number), etag, xml.leaf("ChecksumCRC32", part.crc32))


def _sends(reply: Reply) -> Page[tuple[float, Part]]:
    root, sends = document(reply, "ListPartsResult"), []
    for entry in root.iterfind("Part"):
        number, etag, size = (xml.required(entry, tag) for tag in ("PartNumber", "ETag", "Size"))
        sent_at = moment.timestamp() if (moment := xml.time_at(entry, "LastModified")) else 0
        sends.append((sent_at, Part(int(number), bare_etag(etag), int(size), entry.findtext("ChecksumCRC32") or None)))
    return sends, {"part-number-marker": xml.required(root, "NextPartNumberMarker")} if is_truncated(root) else None


@dataclass(frozen=True, slots=True)
class MultipartUpload:
    """An upload that was begun, and neither completed nor aborted.

    Attributes:
        key: The object's key.
        upload_id: The store's id for the upload.
        started_at: When it was begun. `None` on SeaweedFS.
    """

    key: str
    upload_id: str
    started_at: datetime | None


def list_multipart_uploads(target: Target, prefix: str = "") -> Listing[MultipartUpload]:
    target.checked(prefix, "the prefix")

    async def ask(prefix: str, marker: Marker, attempts: Attempts | None = None) -> Page[MultipartUpload]:
        query = {"uploads": "", "encoding-type": "url", "prefix": prefix, **marker}
        request = target.request("ListMultipartUploads", "GET", query=query)
        try:
            return await target.send(request, partial(_uploads, target), attempts)
        except NotFound as error:
            if error.code != "NoSuchUpload":  # how some stores say that the bucket has never had one
                raise
            return [], None
        except AccessDenied as error:
            error.add_note(
                "Most stores need s3:ListBucketMultipartUploads on the whole bucket, unlike Policy.for_prefix"
            )
            raise

    async def fetch(marker: Marker) -> Page[MultipartUpload]:
        uploads, following = await ask(prefix, marker)
        if target.dialect.lists_uploads_by_prefix:
            return under(prefix, uploads), following
        # This store takes the prefix for an exact key. With none, a node lists all that it began, in any bucket.
        for attempts in target.attempts_by_node() if following is None else ():
            everything, _ = await ask("", {}, attempts)
            uploads += [upload for upload in under(prefix, everything) if upload.key != prefix]
        uploads = list({upload.upload_id: upload for upload in uploads}.values())
        return [one for one in uploads if await upload_exists(target, one.key, one.upload_id) is not False], following

    return Listing(fetch)


async def abort_stale_uploads(target: Target, older_than: Duration, prefix: str) -> int:
    age, failures = seconds(older_than, "older_than"), Failures("aborted")
    async for upload in list_multipart_uploads(target, prefix):
        try:
            if (began := await _began(target, upload)) is None or began >= target.now() - age:
                continue
            await abort(target, upload.key, upload.upload_id)
        except InvalidArgument as error:
            await target.sign_in()  # raises if the identity is at fault, not the key
            failures.add(upload.key, error)
        failures.total += 1
    return failures.conclude()


async def _began(target: Target, upload: MultipartUpload) -> float | None:
    """A time at which the upload had begun. `None` if it has ended, or has no part and the store keeps no time."""
    if upload.started_at:
        return upload.started_at.timestamp()
    with contextlib.suppress(NotFound):
        sends, _ = await target.send(target.request("ListParts", "GET", upload.key, _upload(upload.upload_id)), _sends)
        if times := [sent_at for sent_at, _ in sends if sent_at]:
            return min(times)
    if folder := target.dialect.uploads_folder:
        request = Request("HeadObject", "HEAD", target.name, f"/{folder}/{encode_path(upload.upload_id)}/")
        with contextlib.suppress(NotFound, AccessDenied):
            return await target.send(request, lambda reply: http_date(reply.header(b"last-modified") or "").timestamp())
    return None


def _uploads(target: Target, reply: Reply) -> Page[MultipartUpload]:
    root = document(reply, "ListMultipartUploadsResult")
    decode = key_decoder(root, target.dialect.url_encodes_upload_keys)
    items = [
        MultipartUpload(decode(xml.required(one, "Key")), xml.required(one, "UploadId"), xml.time_at(one, "Initiated"))
        for one in root.iterfind("Upload")
    ]
    return items, key_marker(root, items, "upload-id-marker", "NextUploadIdMarker")
