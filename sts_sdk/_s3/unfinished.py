"""Finding a bucket's unfinished multipart uploads, and aborting the stale ones."""

import contextlib
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from .. import _xml
from .._core.clock import http_date
from .._core.replies import document
from .._core.request import Request
from .._http.reply import Reply
from .._input import seconds
from .._sigv4 import encode_path
from ..config import Duration
from ..errors import AccessDenied, InvalidArgument, NotFound
from .failures import Failures
from .multipart import abort_multipart_upload, upload_exists
from .paging import Listing, Marker, Page, key_decoder, key_marker, under
from .target import Target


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


def list_multipart_uploads(self: Target, prefix: str = "") -> Listing[MultipartUpload]:
    """List the unfinished uploads.

    Args:
        prefix: What their keys start with.

    Returns:
        The uploads. Requests are sent, and their errors raised, as you iterate.
    """
    self._checked(prefix, "the prefix")

    async def ask(prefix: str, marker: Marker) -> Page[MultipartUpload]:
        query = {"uploads": "", "encoding-type": "url", "prefix": prefix, **marker}
        try:
            return await self._send(self._request("ListMultipartUploads", "GET", query=query), partial(_uploads, self))
        except NotFound as error:
            if error.code != "NoSuchUpload":  # how some stores say that the bucket has never had one
                raise
            return [], None

    async def fetch(marker: Marker) -> Page[MultipartUpload]:
        uploads, following = await ask(prefix, marker)
        if self._dialect.lists_uploads_by_prefix:
            return under(prefix, uploads), following
        # This store treats the prefix as an exact key. With no prefix, it lists all buckets' uploads in one page.
        if prefix and following is None:
            everything, _ = await ask("", {})
            uploads += [upload for upload in everything if upload.key.startswith(prefix) and upload.key != prefix]
        return [one for one in uploads if await upload_exists(self, one.key, one.upload_id) is not False], following

    return Listing(fetch)


async def abort_stale_uploads(self: Target, older_than: Duration, *, prefix: str = "") -> int:
    """Abort old unfinished uploads, resumable ones too. It is not atomic. It is safe to retry.

    Args:
        older_than: How long ago an upload must have begun. With no `started_at`, its oldest part tells.
        prefix: What their keys start with.

    Returns:
        How many were aborted.

    Raises:
        BatchError: If some have a key that the client refuses to send. The rest are aborted.
    """
    age, failures = seconds(older_than, "older_than"), Failures("aborted")
    async for upload in list_multipart_uploads(self, prefix):
        try:
            began = upload.started_at or await _began(self, upload)
            if began is None or began.timestamp() >= self._now() - age:
                continue
            await abort_multipart_upload(self, upload.key, upload.upload_id)
        except InvalidArgument as error:
            await self._sign_in()  # raises if the identity is at fault, not the key
            failures.add({upload.key: error})
        failures.total += 1
    return failures.conclude()


async def _began(target: Target, upload: MultipartUpload) -> datetime | None:
    """A time at which the upload had begun. `None` if it has ended, or has no part and the store keeps no time."""
    request = target._request("ListParts", "GET", upload.key, {"uploadId": upload.upload_id})
    with contextlib.suppress(NotFound):
        if times := await target._send(request, _times_of_parts):
            return min(times)
    if folder := target._dialect.uploads_folder:
        request = Request("HeadObject", "HEAD", target.name, f"/{folder}/{encode_path(upload.upload_id)}/")
        with contextlib.suppress(NotFound, AccessDenied):
            return await target._send(request, lambda reply: http_date(reply.header(b"last-modified") or ""))
    return None


def _times_of_parts(reply: Reply) -> list[datetime]:
    return [_xml.moment(text) for text in _xml.texts(document(reply, "ListPartsResult"), "Part/LastModified")]


def _uploads(target: Target, reply: Reply) -> Page[MultipartUpload]:
    root = document(reply, "ListMultipartUploadsResult")
    decode = key_decoder(root, target._dialect.url_encodes_upload_keys)
    items = [
        MultipartUpload(
            decode(_xml.required(entry, "Key")),
            _xml.required(entry, "UploadId"),
            _xml.moment(started) if (started := entry.findtext("Initiated")) else None,
        )
        for entry in root.iterfind("Upload")
    ]
    return items, key_marker(root, items, "upload-id-marker", "NextUploadIdMarker")
