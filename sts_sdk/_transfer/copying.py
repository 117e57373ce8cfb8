"""Copying within the store: one request, or a multipart copy for a large object or a conditional write."""

from functools import partial
from typing import Unpack

from .. import _xml
from .._core.replies import document
from .._input import bucket_name
from .._s3 import multipart, reading, tagging
from .._s3.headers import META, WRITE_ID, bare_etag, tag_header
from .._s3.info import ObjectInfo
from .._s3.markers import guard_marker
from .._s3.multipart import Part
from .._s3.names import checked_query
from .._s3.options import (
    CONTENT_OPTIONS,
    Encryption,
    Write,
    WriteOptions,
    customer_key_headers,
    object_headers,
    plan_write,
)
from .._s3.target import Target
from .._s3.write_conditions import guard_conditions
from .._threads import iterate
from ..models import WriteResult
from .aborting import open_upload
from .parallel import run_all
from .sources import part_size_for

MAX_SINGLE_COPY = 5_000_000_000
COPY_PART = 256 << 20
_SLOWEST_COPY = 10 << 20  # bytes a second: a store may be silent until a copy is done


async def copy(
    self: Target,
    source_key: str,
    key: str,
    *,
    source_bucket: str | None = None,
    source_version_id: str | None = None,
    source_encryption: Encryption | None = None,
    **options: Unpack[WriteOptions],
) -> WriteResult:
    """Copy an object within the store. It is atomic, and safe to retry without a condition.

    Args:
        source_key: The object to copy.
        key: The key of the copy, in this bucket.
        source_bucket: The source's bucket. By default this one.
        source_version_id: The version to copy. By default the latest.
        source_encryption: The source's customer key.
        **options: The write options. Content headers, metadata and tags carry over unless given.

    Returns:
        The copy's ETag and version.

    Raises:
        NotFound: If the source does not exist.
        PreconditionFailed: If a condition does not hold, or the source changed during a copy of several steps.
        OutcomeUnknown: If a copy in parts lost its reply. Read before you write again.
    """
    write = plan_write(self, key, options, "none")
    self._path(key)
    headers = write.headers
    source = self if source_bucket is None else self._other_bucket(bucket_name(source_bucket))
    info = await reading.stat(source, source_key, version_id=source_version_id, encryption=source_encryption)
    version = checked_query({"versionId": source_version_id})
    origin = {"x-amz-copy-source": f"/{source.name}{source._path(source_key)}{version and '?'}{version}"}
    for name, value in customer_key_headers(self, source_encryption).items():
        origin[name.replace("x-amz-", "x-amz-copy-source-")] = value
    pinned = origin | {"x-amz-copy-source-if-match": f'"{info.etag}"'}

    dialect, tags = self._dialect, options.get("tags")
    # Stores ignore a condition on a plain copy, but most honour one on Complete.
    is_checked_in_parts = write.conditions and "CompleteMultipartUpload" not in dialect.writes.ignores_conditions_on
    if (info.size > MAX_SINGLE_COPY or is_checked_in_parts) and "UploadPartCopy" not in dialect.lacks:
        if tags is None and info.headers.get("x-amz-tagging-count", "0") != "0":
            tags = await tagging.get_tags(source, source_key, version_id=source_version_id)
            headers |= object_headers(self, {"tags": tags})
        write = write._replace(headers=_inherited(info, options) | headers)
        async with open_upload(self, write) as upload_id:
            is_pinned = dialect.writes.takes_source_condition_on_part
            parts = await _copy_parts(self, write, upload_id, info.size, pinned if is_pinned else origin)
            if not is_pinned:
                await reading.stat(source, source_key, if_match=info.etag, encryption=source_encryption)
            return await multipart.complete(self, write, upload_id, parts)
    drops_tags = "CopyObject" in dialect.writes.ignores_tags_on
    if any(options.get(name) is not None for name in ("metadata", *CONTENT_OPTIONS)):
        headers = pinned | _inherited(info, options) | headers | {"x-amz-metadata-directive": "REPLACE"}
        if drops_tags and tags is None and info.headers.get("x-amz-tagging-count", "0") != "0":
            tags = await tagging.get_tags(source, source_key, version_id=source_version_id)
    if tags is not None:
        headers["x-amz-tagging-directive"] = "REPLACE"
    request = self._request("CopyObject", "PUT", key, headers=origin | headers)
    await guard_marker(self, key)
    await guard_conditions(self, request._replace(headers=write.conditions | write.customer_key))
    request = request._replace(extra_time=info.size / _SLOWEST_COPY)
    result = await self._send(request, partial(multipart.written_in_document, key, "CopyObjectResult"))
    if drops_tags and tags is not None:
        await tagging.restore_tags(self, result, tag_header(tags))
    return result


def _inherited(info: ObjectInfo, options: WriteOptions) -> dict[str, str]:
    """The source's headers that are not replaced. A store copies all or none, so these must be sent again."""
    keep_metadata = options.get("metadata") is None
    return {
        name: value
        for name, value in info.headers.items()
        if name.replace("-", "_") in CONTENT_OPTIONS or (keep_metadata and name.startswith(META) and name != WRITE_ID)
    }


async def _copy_parts(target: Target, write: Write, upload_id: str, size: int, origin: dict[str, str]) -> list[Part]:
    part_size = part_size_for(size, COPY_PART)
    origin = origin | write.customer_key
    done: list[Part] = []

    async def copy_part(start: int) -> None:
        number, stop = start // part_size + 1, min(start + part_size, size)
        span = {"x-amz-copy-source-range": f"bytes={start}-{stop - 1}"} if size > part_size else {}
        request = multipart.part_request(target, "UploadPartCopy", write.key, upload_id, number, origin | span)
        request = request._replace(extra_time=(stop - start) / _SLOWEST_COPY)
        etag = await target._send(request, lambda reply: _xml.required(document(reply, "CopyPartResult"), "ETag"))
        done.append(Part(number, bare_etag(etag), stop - start))

    await run_all(target, iterate(range(0, size or 1, part_size)), copy_part)
    return done
