"""Writing and deleting objects in one request."""

import contextlib
import os
from collections.abc import Awaitable, Callable
from functools import partial

from ..._core.reply_parsing import ignore
from ..._core.request import Request
from ..._http.reply import Body, Reply
from ..._stores import Need, Route
from ...errors import AccessDenied, Error, NotFound, OutcomeUnknown, PreconditionFailed, ServiceError
from ...models import WriteResult
from ..base.headers import MAX_METADATA, META, WRITE_ID, bare_etag
from ..base.options import Write, governance_header
from ..base.target import Target
from ..read.get import stat
from ..read.info import ObjectInfo
from ..read.key_checks import Going, guard_marker, is_object, require_no_keys_below, require_right_successor
from ..read.listing import list_versions
from .route import as_failed_condition, conditions, confirm


def send_put(target: Target, write: Write, body: Body) -> Awaitable[WriteResult]:
    """One PUT, and nothing else."""
    request = Request("PutObject", "PUT", target.name, target.path(write.key), "", write.headers, body)
    return target.send_body(request, target.digests(write.checksum), partial(written, write.key))


async def put_object(target: Target, write: Write, body: Body) -> WriteResult:
    """Store an object with one PUT, which is the route that was chosen for `write`."""
    result = await (_put_on_condition if write.conditions else send_put)(target, write, body)
    return await confirm(target, write, result)


async def _put_on_condition(target: Target, write: Write, body: Body) -> WriteResult:
    headers = with_write_id(write.headers)
    write_id, attempts, digests = headers.get(WRITE_ID, ""), target.attempts(), target.digests(write.checksum)
    request = Request("PutObject", "PUT", target.name, target.path(write.key), "", headers, body)
    async with conditions(target, write, request) as request:
        try:
            return await target.send_body(request, digests, partial(written, write.key), attempts)
        except Error as error:
            error = as_failed_condition(request, error)
            if (since := attempts.in_doubt_since) is None:
                raise error from None
            return await find_outcome(
                target, write, request, error, since, lambda info: info.headers.get(WRITE_ID) == write_id
            )


def with_write_id(headers: dict[str, str]) -> dict[str, str]:
    """Add random metadata by which the object can be recognised later, if there is room for it."""
    marked = {**headers, WRITE_ID: os.urandom(12).hex()}
    size = sum(len(name) + len(value) for name, value in marked.items() if name.startswith(META))
    return marked if size <= MAX_METADATA else headers


def written(key: str, reply: Reply) -> WriteResult:
    """Parse the reply to a PUT."""
    return WriteResult(key, bare_etag(reply.header(b"etag")), reply.header(b"x-amz-version-id"))


async def find_outcome(
    target: Target, write: Write, request: Request, error: Error, sent_at: float, is_ours: Callable[[ObjectInfo], bool]
) -> WriteResult:
    """HEAD the object to learn whether the attempt at `sent_at` succeeded unnoticed, and so caused `error`."""
    try:
        info = await stat(target, write.key, encryption=write.encryption)
        if is_ours(info):
            return WriteResult(write.key, info.etag, info.version_id)
        # Another writer's object proves failure only if it is older than our attempt. Allow 3 s for clock error.
        failed = isinstance(error, PreconditionFailed) and info.last_modified.timestamp() + 3 < sent_at
    except Error:
        failed = False
    # A gateway's 502 or 504 says nothing of the write, but the store's own errors do.
    if failed or (isinstance(error, ServiceError) and error.status in (200, 500, 503)):
        raise error
    raise OutcomeUnknown(
        f"{request} may or may not have taken effect: a reply was lost, and the object does not show it. "
        f"Read the object before you write again. The last answer was: {error}"
    ) from None


async def delete(
    target: Target, key: str, version_id: str | None = None, bypass_governance: bool = False, going: Going = ()
) -> None:
    headers = governance_header(bypass_governance)
    request = target.request("DeleteObject", "DELETE", key, {"versionId": version_id}, headers)
    if version_id is not None:
        target.require("ListObjectVersions")  # a store without versions might delete the object itself
    await target.learn_store()
    await guard_marker(target, key)
    is_folder = key.endswith("/") and target.dialect.has_real_folders
    if is_folder and Route.PUT in target.dialect.writes.drops.get(Need.MARKER, ()):
        return  # this store holds no markers
    if is_folder and version_id is None:
        with contextlib.suppress(AccessDenied):  # with versioning, only this removes the folder itself
            return await delete(target, key, version_id="null", bypass_governance=bypass_governance)
    is_risky = not (is_folder and version_id in (None, "null")) and may_delete_another(target, key, version_id)
    if is_risky and not await _is_present(target, key, version_id):
        return
    if target.dialect.writes.destroys_keys_below:
        await require_no_keys_below(target, key)
    if version_id and going is not None and target.dialect.writes.picks_wrong_successor and not is_folder:
        await require_right_successor(target, key, version_id, going)
    try:
        await target.send(request, ignore)
    except NotFound as error:
        if error.code not in ("NoSuchKey", "NoSuchVersion"):
            raise
    if Need.OBJECT in target.dialect.writes.doubts and version_id is None and await is_object(target, key):
        message = f"{request} was accepted, but the object is still there. If versioning is suspended, enable it"
        raise ServiceError(message, status=501, code="NotImplemented")


def may_delete_another(target: Target, key: str, version_id: str | None) -> bool:
    """Whether this store might delete something else, if the key or version does not exist."""
    rules = target.dialect.writes
    if version_id is not None and rules.overlooks_unknown_version:
        return True
    if rules.deletes_object_above and "/" in key.rstrip("/"):
        return True
    return (rules.deletes_marker_for_key or rules.destroys_keys_below) and not key.endswith("/")


async def _is_present(target: Target, key: str, version_id: str | None) -> bool:
    """False only if the store shows that the key or version is not there."""
    if version_id is None:
        return await is_object(target, key) is not False
    if key.endswith("/") and target.dialect.has_real_folders:  # a HEAD would answer for the folder
        return await _is_listed(target, key, version_id)
    request = target.request("HeadObject", "HEAD", key, {"versionId": version_id})
    try:
        return await target.send(request, lambda reply: reply.header(b"x-amz-version-id") or "null") == version_id
    except ServiceError as error:
        if error.status not in (400, 404, 405):  # a customer key, no such version, a delete marker
            raise
        if error.status == 404 and target.dialect.writes.deletes_object_above:
            return await _is_listed(target, key, version_id)
        return True  # the store has read the id


async def _is_listed(target: Target, key: str, version_id: str) -> bool:
    try:
        return any([(one.key, one.version_id) == (key, version_id) async for one in list_versions(target, key)])
    except ServiceError as error:
        if error.status != 501:
            raise
        return False  # the store has no versions
