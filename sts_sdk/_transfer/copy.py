"""Copying within the store: in one request or in parts, or through the client if neither would keep the write."""

import contextlib
from functools import partial

from .._base import xml
from .._base.arguments import bucket_name
from .._core.reply_parsing import document
from .._s3.base.headers import META, OUR_METADATA, bare_etag
from .._s3.base.names import checked_query
from .._s3.base.options import CONTENT_OPTIONS, SSE, ReadOptions, Write, WriteOptions, customer_key_headers, plan_write
from .._s3.base.target import Target
from .._s3.read import get
from .._s3.read.info import ObjectInfo
from .._s3.settings import tagging
from .._s3.write import multipart
from .._s3.write.multipart import Part
from .._s3.write.route import NotKept, choose, confirm
from .._stores import Need, Route
from ..models import WriteResult
from .jobs.run import run_all
from .upload.aborting import open_upload
from .upload.put import put
from .upload.sources import part_size_for

MAX_SINGLE_COPY = 5_000_000_000
COPY_PART = 256 << 20
_SLOWEST_COPY = 10 << 20  # bytes a second: a store may be silent until a copy is done
_ROUTES = (Route.COPY, Route.COPY_IN_PARTS, Route.PARTS, Route.PUT)
_REPLACED = ("metadata", "tags", *CONTENT_OPTIONS)
_GZIP_START = b"\x1f\x8b"
_REPLACE = {"x-amz-metadata-directive": "REPLACE"}


async def copy(
    target: Target, key: str, options: WriteOptions, source_bucket: str | None, source_key: str, reading: ReadOptions
) -> WriteResult:
    """`reading` holds the source's version and customer key."""
    write = plan_write(target, key, options, "none")
    target.path(key)
    source = target if source_bucket is None else target.other_bucket(bucket_name(source_bucket))
    source_version_id = reading.get("version_id")
    info = await get.stat(source, source_key, **reading)
    version = checked_query({"versionId": source_version_id})
    origin = {"x-amz-copy-source": f"/{source.name}{source.path(source_key)}{version and '?'}{version}"}
    for name, value in customer_key_headers(target, reading.get("encryption")).items():
        origin[name.replace("x-amz-", "x-amz-copy-source-")] = value
    pin: dict[str, str] = {}
    if source_version_id in (None, "null"):  # any other version cannot change
        pin = dict.fromkeys(target.dialect.copy_condition_headers, f'"{info.etag}"')
        reading = {**reading, "if_match": info.etag}

    async def as_upload(write: Write) -> Write:
        """With all that a plain copy would carry over."""
        headers = _inherited(info, options) | write.headers
        if options.get("tags") is None and info.headers.get("x-amz-tagging-count", "0") != "0":
            tags = await tagging.get_tags(source, source_key, source_version_id)
            headers |= plan_write(target, key, {"tags": tags}, "none").headers
        return write._replace(headers=headers)

    needs = _needs_of_source(target, info)
    rules = target.dialect.writes
    may_inflate = Need.GZIP_BYTES in rules.drops and info.size and info.content_type not in rules.types_safe_for_gzip
    if may_inflate and (await get.get(source, source_key, (0, 2), None, reading)).data == _GZIP_START:
        needs.add(Need.GZIP_BYTES)
    # Stores refuse a copy onto itself that replaces nothing, and one of them crashes.
    if (source.name, source_key) == (target.name, key):
        needs.add(Need.ONTO_ITSELF)
    if is_replaced := Need.ONTO_ITSELF in needs or any(options.get(name) is not None for name in _REPLACED):
        needs.add(Need.REPLACEMENT)
    routed = await choose(target, await as_upload(write) if is_replaced else write, _ROUTES, needs)
    if routed.route is not Route.COPY and not is_replaced:
        routed = await choose(target, await as_upload(write), _ROUTES[1:], needs)

    with contextlib.suppress(NotKept):  # so it is done again, through the client
        if routed.route is Route.COPY:
            headers = origin | routed.headers | (pin | _REPLACE if is_replaced else {})
            if options.get("tags") is not None or "x-amz-tagging" in headers:
                headers["x-amz-tagging-directive"] = "REPLACE"
            request = target.request("CopyObject", "PUT", key, headers=headers)
            request = request._replace(extra_time=info.size / _SLOWEST_COPY)
            result = await target.send(request, partial(multipart.written_in_document, key, "CopyObjectResult"))
            expected = _inherited(info, options) | routed.headers
            routed = routed._replace(headers=expected, needs=routed.needs | {Need.REPLACEMENT})
            return await confirm(target, routed, result)
        if routed.route is Route.COPY_IN_PARTS:
            async with open_upload(target, routed) as upload:
                is_pinned = target.dialect.writes.takes_source_condition_on_part
                parts = await _copy_parts(target, routed, upload.id, info.size, origin | pin if is_pinned else origin)
                if not is_pinned:
                    await get.stat(source, source_key, **reading)
                return await multipart.complete(target, routed, upload, parts)
    async with target.until_closed(), get.stream(source, source_key, None, None, reading) as body:
        return await put(target, (await as_upload(write))._replace(checksum="auto"), body)


def _needs_of_source(target: Target, info: ObjectInfo) -> set[Need]:
    """A route that drops a new lock or encryption also mishandles the source's own."""
    holds = {
        Need.OVER_5_GB: info.size > MAX_SINGLE_COPY and "UploadPartCopy" not in target.dialect.lacks,
        Need.MARKER_CONTENT: info.size > 0,
        Need.LOCK: "x-amz-object-lock-mode" in info.headers or info.headers.get("x-amz-object-lock-legal-hold") == "ON",
        Need.ENCRYPTION: any(name.startswith(SSE) for name in info.headers),
    }
    return {need for need, is_so in holds.items() if is_so}


def _inherited(info: ObjectInfo, options: WriteOptions) -> dict[str, str]:
    """The source's headers that are not replaced. A store copies all or none, so these must be sent again."""
    keep_metadata = options.get("metadata") is None
    return {
        name: value
        for name, value in info.headers.items()
        if name.replace("-", "_") in (*CONTENT_OPTIONS, "expires")
        or (keep_metadata and name.startswith(META) and name not in OUR_METADATA)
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
        etag = await target.send(request, lambda reply: xml.required(document(reply, "CopyPartResult"), "ETag"))
        done.append(Part(number, bare_etag(etag), stop - start))

    await run_all(target, range(0, size or 1, part_size), copy_part)
    return done
