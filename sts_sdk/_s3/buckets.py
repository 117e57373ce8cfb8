"""Creating, finding and deleting buckets."""

import contextlib
from typing import Any

from .._base import xml
from .._core.reply_parsing import document, ignore
from .._http.reply import Reply
from ..errors import AccessDenied, NotFound, ServiceError
from ..models import BucketInfo
from .base.paging import Listing, Marker, Page
from .base.target import DEFAULT_REGION, Target
from .read.listing import list_objects, list_versions
from .settings.subresource import has_object_lock


async def create(target: Target, exist_ok: bool, object_lock: bool) -> None:
    if object_lock:
        target.require("PutObjectRetention")
    body = b""
    if target.dialect.has_region_per_bucket and target.region != DEFAULT_REGION:
        body = xml.document("CreateBucketConfiguration", xml.leaf("LocationConstraint", target.region))
    headers = {"x-amz-bucket-object-lock-enabled": "true"} if object_lock else {}
    await target.learn_store()
    if not (exist_ok or body) and target.dialect.creates_own_bucket_again and await _exists(target, if_denied=False):
        message = f"bucket {target.name} exists already (BucketAlreadyOwnedByYou): pass exist_ok=True to accept that"
        raise ServiceError(message, status=409, code="BucketAlreadyOwnedByYou")
    must_look = object_lock and (exist_ok or target.dialect.unknown_settings is None)
    is_new = must_look and not await _exists(target, if_denied=True)
    attempts = target.attempts()
    try:
        await target.send(target.request("CreateBucket", "PUT", headers=headers, document=body), ignore, attempts)
    except ServiceError as error:
        if not ((exist_ok or attempts.in_doubt_since) and await _is_ours(target, error.code)):
            raise
    if object_lock and (target.dialect.unknown_settings is None or (exist_ok and not is_new)):
        await _require_lock(target, is_new)


async def _is_ours(target: Target, code: str | None) -> bool:
    """Whether a refused CreateBucket met our own bucket. Some stores have one code for ours and for another's."""
    if code == "BucketAlreadyExists" and not target.dialect.tells_own_bucket_from_others:
        with contextlib.suppress(AccessDenied):
            if not target.dialect.lists_only_own_buckets:
                return await exists(target)
            return any(
                bucket.name == target.name for bucket in await list_all(Target(target.service, target.login, ""))
            )
    return code == "BucketAlreadyOwnedByYou"


async def _exists(target: Target, if_denied: bool) -> bool:
    with contextlib.suppress(AccessDenied):
        return await exists(target)
    return if_denied


async def _require_lock(target: Target, is_new: bool) -> None:
    """A store may overlook the header, and a bucket that was there before may have no lock."""
    if await has_object_lock(target):
        return
    if is_new:
        await delete(target)
        message = f"bucket {target.name} was not made: this store has no object lock"
        raise ServiceError(message, status=501, code="NotImplemented")
    message = f"bucket {target.name} exists without object lock: use another name, or leave object_lock out"
    raise ServiceError(message, status=409, code="InvalidBucketState")


async def exists(target: Target) -> bool:
    try:
        await target.send(target.request("HeadBucket", "HEAD"), ignore)
    except NotFound:
        return False
    return True


async def delete(target: Target) -> None:
    await target.sign_in()  # the reply of STS may show the dialect
    if not target.dialect.refuses_to_delete_full_bucket:
        await _require_empty(target)
    attempts = target.attempts()
    try:
        await target.send(target.request("DeleteBucket", "DELETE"), ignore, attempts)
    except NotFound:
        if attempts.in_doubt_since is None:
            raise


async def _require_empty(target: Target) -> None:
    listings: list[Listing[Any]] = [list_objects(target, ""), list_versions(target)]
    for listing in listings:
        try:
            page = await anext(listing.pages(), None)
        except ServiceError as error:
            if error.status == 501 or target.dialect.refuses_to_delete_full_bucket:  # no versions, or no danger
                return
            error.add_note("The bucket was not deleted: this store may delete a full one, so the client must list it")
            raise
        if page:
            message = f"bucket {target.name} is not empty (it holds {page[0].key!r}): delete its objects and versions"
            raise ServiceError(message, status=409, code="BucketNotEmpty")


async def list_all(target: Target) -> list[BucketInfo]:
    async def fetch(marker: Marker) -> Page[BucketInfo]:
        size = target.dialect.buckets_per_page
        query = {"max-buckets": str(size) if size else None, **marker}
        return await target.send(target.request("ListBuckets", "GET", query=query), _buckets)

    return [bucket async for bucket in Listing(fetch)]


def _buckets(reply: Reply) -> Page[BucketInfo]:
    root = document(reply, "ListAllMyBucketsResult")
    entries = root.iterfind("Buckets/Bucket")
    items = [BucketInfo(xml.required(entry, "Name"), xml.time_at(entry, "CreationDate")) for entry in entries]
    # A store that says `IsTruncated` pages as for objects, and its `ContinuationToken` is only an echo.
    token = root.findtext("ContinuationToken" if root.find("IsTruncated") is None else "NextContinuationToken")
    return items, {"continuation-token": token} if token else None
