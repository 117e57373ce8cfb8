"""Creating, finding and deleting buckets."""

import contextlib

from .. import _xml
from .._core.address import DEFAULT_REGION
from .._core.replies import document, ignore
from .._http.reply import Reply
from ..errors import AccessDenied, NotFound, ServiceError
from ..models import BucketInfo
from .listing import list_objects
from .paging import Listing, Marker, Page
from .target import Target


async def create(target: Target, exist_ok: bool, object_lock: bool) -> None:
    """Create the bucket."""
    engine, body = target._engine, b""
    if engine.aws and engine.region != DEFAULT_REGION:
        body = _xml.document("CreateBucketConfiguration", _xml.leaf("LocationConstraint", engine.region))
    headers = {"x-amz-bucket-object-lock-enabled": "true"} if object_lock else {}
    request = target._request("CreateBucket", "PUT", headers=headers, document=body)
    try:
        await target._send(request, ignore)
    except ServiceError as error:
        if not (exist_ok or request.in_doubt_since):
            raise
        # SeaweedFS says this of our own bucket, AWS only of a stranger's.
        if error.code != "BucketAlreadyOwnedByYou" and (error.code != "BucketAlreadyExists" or engine.aws):
            raise


async def exists(target: Target) -> bool:
    """Whether the bucket exists."""
    try:
        await target._send(target._request("HeadBucket", "HEAD"), ignore)
    except NotFound:
        return False
    return True


async def delete(target: Target) -> None:
    """Delete the bucket if it is empty. We look first, because SeaweedFS would delete its objects too."""
    with contextlib.suppress(AccessDenied):
        async for item in list_objects(target, page_size=1):
            message = f"bucket {target.name} is not empty (it holds {item.key!r}): delete its objects first"
            raise ServiceError(message, status=409, code="BucketNotEmpty")
    request = target._request("DeleteBucket", "DELETE")
    try:
        await target._send(request, ignore)
    except NotFound:
        if request.in_doubt_since is None:
            raise


async def list_all(store: Target) -> list[BucketInfo]:
    """Every bucket that the identity may see."""

    async def fetch(marker: Marker) -> Page[BucketInfo]:
        return await store._send(store._request("ListBuckets", "GET", query=marker), _buckets)

    return [bucket async for bucket in Listing(fetch)]


def _buckets(reply: Reply) -> Page[BucketInfo]:
    root = document(reply, "ListAllMyBucketsResult")
    items = [
        BucketInfo(
            _xml.required(entry, "Name"),
            _xml.moment(created) if (created := entry.findtext("CreationDate")) else None,
        )
        for entry in root.iterfind("Buckets/Bucket")
    ]
    token = root.findtext("ContinuationToken")
    return items, {"continuation-token": token} if token else None
