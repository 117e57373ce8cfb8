"""A setting is a document at `?name` of a bucket or an object.

A store that overlooks `?name` takes the request for one about the bucket or object itself: it would delete the one, or
replace the other. So a write looks first. It also reads back, since stores drop what they do not know.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import parse_qsl

from ..._core.reply_parsing import document, ignore, raw_reply
from ..._core.request import Request
from ..._http.reply import Reply
from ...errors import AccessDenied, InvalidArgument, NotFound, ServiceError
from ..base.options import read_request
from ..base.target import Target
from ..read.conditions import send_read

T = TypeVar("T")
Lost = Callable[[Reply], list[str]]  # names what a stored setting lacks of the one that was sent

_NO_BUCKET = ("NoSuchBucket", "NotFound")
_NO_OWNER = (*_NO_BUCKET, "NoSuchKey", "NoSuchVersion")  # any other 404 means that the setting is not set
_NOT_SET = ("NoSuchObjectLockConfiguration", "ObjectLockConfigurationNotFoundError", "NoSuchObjectLegalHold")
_LOSSY = ("lifecycle", "policy")  # even stores that we know drop parts of these
_TRIES = 3  # to write and read back: someone else may write in between


async def read_setting(target: Target, name: str, parse: Callable[[Reply], T]) -> T | None:
    """A bucket's setting, or `None` if it was never set."""
    try:
        return await _read(target, _get(target, name), parse)
    except ServiceError as error:
        if error.status != 501 or name not in (target.dialect.unknown_settings or ()):
            raise
        return None  # this store is known to have no such setting


async def read_riders(target: Target, name: str, parse: Callable[[Reply], str | None]) -> str | None:
    """What else the store keeps with a setting, and would reset if a write left it out."""
    try:
        return await read_setting(target, name, parse) if target.dialect.has_riders_on_settings else None
    except AccessDenied as error:
        error.add_note(f"Nothing was changed: the client must read the {name} setting to keep the rest of it")
        raise


async def write_setting(
    target: Target, name: str, body: bytes | None, lost: Lost, headers: dict[str, str] | None = None
) -> None:
    """Replace a bucket's setting, or delete it for `None`."""
    request = _change(target, name, body, headers)
    await target.sign_in()  # the reply of STS may show the dialect
    if not target.dialect.settings_need_reading_back:
        return await _send_change(target, request)
    try:
        old = await _read(target, _get(target, name), raw_reply)
    except AccessDenied as error:
        if (doubtful := target.dialect.unknown_settings) is None or name in doubtful or name in _LOSSY:
            error.add_note(f"{request} was not sent: on this store the client must read a setting to change it safely")
            raise
        return await _send_change(target, request)
    except ServiceError as error:
        if body is not None or error.status != 501:
            raise
        old = None  # the store has no such setting to remove
    if body is None:
        return None if old is None else await _send_change(target, request)
    for _ in range(_TRIES):
        await _send_change(target, request)
        if (missing := await _read(target, _get(target, name), lost)) == []:
            return None
    await put_back(target, name, old.body if old else None)
    what = " and ".join(missing or ["all"])
    raise InvalidArgument(f"this store drops {what:.300} from a bucket's {name} setting. The old one stays")


async def put_back(target: Target, name: str, old: bytes | None) -> None:
    """Restore a setting that the store has shown to know, even if the caller is cancelled."""
    if old is not None or await _read(target, _get(target, name), bool):
        await asyncio.shield(target.loop_state().must_finish(_send_change(target, _change(target, name, old))))


async def has_object_lock(target: Target) -> bool:
    """Whether the bucket enforces retention and legal holds."""
    try:
        return bool(await read_setting(target, "object-lock", lambda reply: b">Enabled<" in reply.body))
    except ServiceError as error:
        if error.status != 501:
            raise
        return False


def versioning_status(reply: Reply) -> str | None:
    """`Enabled` or `Suspended`, unless versioning was never on."""
    return document(reply, "VersioningConfiguration").findtext("Status")


def object_request(target: Target, key: str, name: str, version_id: str | None, body: bytes = b"") -> Request:
    """A PUT of `body` as an object's setting, or without one a GET."""
    verb, query = "Put" if body else "Get", {name: "", "versionId": version_id}
    return target.request(f"{verb}Object{name.title().replace('-', '')}", verb.upper(), key, query, document=body)


async def read_object_setting(
    target: Target, key: str, name: str, version_id: str | None, parse: Callable[[Reply], T]
) -> T | None:
    """An object's setting, or `None` if it has none."""
    get = object_request(target, key, name, version_id)
    await target.sign_in()
    if target.dialect.has_real_folders is not False:
        await _require_object(target, key, get)
    return await _read(target, get, parse)


async def write_object_setting(target: Target, key: str, put: Request, is_kept: Callable[[Reply | None], bool]) -> None:
    """Replace an object's setting. `is_kept` judges the stored one, which is `None` if there is none."""
    await target.sign_in()
    get = Request(put.operation.replace("Put", "Get", 1), "GET", put.bucket, put.path, put.query)
    if target.dialect.has_real_folders is False:
        return await target.send(put, ignore)
    await _require_object(target, key, get)
    if target.dialect.has_real_folders and "/" in key:
        await _require_own_version(target, put)
    try:
        await _read(target, get._replace(stream=True), Reply.close)
    except AccessDenied as error:
        if target.dialect.has_real_folders:  # a store that we know, which does not overlook the query
            return await target.send(put, ignore)
        error.add_note(f"{put} was not sent: on this store the client must read a setting to change it safely")
        raise
    for _ in range(_TRIES):
        await target.send(put, ignore)
        if is_kept(None) if (verdict := await _read(target, get, is_kept)) is None else verdict:
            return None
    raise _lacking(f"{put} was accepted, but not stored as given")


async def _require_own_version(target: Target, put: Request) -> None:
    """With versioning, such a store mishandles a setting of `d/k` if that has no version id, and may damage `k`."""
    version = dict(parse_qsl(put.query)).get("versionId")
    with contextlib.suppress(AccessDenied):
        if version is None:
            head = Request("HeadObject", "HEAD", put.bucket, put.path)
            version = await target.send(head, lambda reply: reply.header(b"x-amz-version-id"))
        if version in (None, "null") and bool(await read_setting(target, "versioning", versioning_status)):
            raise _lacking(f"{put} was not sent, since it could damage another object. Write the object anew")


async def _require_object(target: Target, key: str, get: Request) -> None:
    """Such a store may take a folder for an object, or an unknown version for the latest."""
    version = dict(parse_qsl(get.query)).get("versionId")
    try:
        await send_read(target, key, read_request(target, "HEAD", key, {"version_id": version}, {}))
    except ServiceError as error:
        if error.status not in (400, 403):  # the object needs a customer key, or this identity may not read it
            raise


async def _read(target: Target, get: Request, parse: Callable[[Reply], T]) -> T | None:
    def parse_if_known(reply: Reply) -> T:
        is_object = get.path and target.dialect.has_real_folders is None and reply.header(b"last-modified")
        if is_object or (not get.path and b"<ListBucketResult" in reply.body[:256]):
            raise _lacking(f"{get} was answered with the {'object' if get.path else 'listing'} itself")
        return parse(reply)

    try:
        return await target.send(get, parse_if_known)
    except ServiceError as error:
        if error.code in _NOT_SET or (error.status == 404 and error.code not in _NO_OWNER):
            return None
        raise


async def _send_change(target: Target, request: Request) -> None:
    try:
        await target.send(request, ignore)
    except NotFound as error:
        if request.body or error.code in _NO_BUCKET:
            raise


def _change(target: Target, name: str, body: bytes | None, headers: dict[str, str] | None = None) -> Request:
    verb = "Delete" if body is None else "Put"
    return target.request(f"{verb}Bucket{name.title()}", verb.upper(), ..., {name: ""}, headers, body or b"")


def _get(target: Target, name: str) -> Request:
    return target.request(f"GetBucket{name.title()}", "GET", query={name: ""})


def _lacking(what: str) -> ServiceError:
    return ServiceError(f"{what}: this store does not have the feature", status=501, code="NotImplemented")
