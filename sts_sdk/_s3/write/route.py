"""Holds every write to the contract: `choose` a route or refuse, send under its `conditions`, and `confirm` the result.

What each route keeps stands in one table, `_stores/writes.py`.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Sequence
from urllib.parse import parse_qsl

from ..._core.reply_parsing import ignore
from ..._core.request import Request
from ..._stores import Need, Route, Table, is_special_key
from ...errors import AccessDenied, Error, IntegrityError, InvalidArgument, NotFound, PreconditionFailed, ServiceError
from ...models import WriteResult
from ..base.headers import META, OUR_METADATA, WRITE_ID, bare_etag, lists_etag, metadata_text
from ..base.options import CONTENT_HEADERS, SSE, Write
from ..base.target import Target
from ..read import get, listing
from ..read.info import ObjectInfo
from ..read.key_checks import guard_marker, is_object, require_no_keys_below, require_no_object_above
from ..settings import tagging
from ..settings.subresource import read_setting, versioning_status

_CONDITIONS = {Need.IF_ABSENT, Need.IF_MATCH, Need.IF_PRESENT}
_NEED_NO_DETECTION = {Need.OBJECT, Need.VERSION_ID, Need.METADATA, Need.GZIP, Need.LONG_NAME}
_READ_BACK = {Need.OBJECT, Need.LOCK, Need.ENCRYPTION, Need.METADATA, Need.REPLACEMENT}
_BUCKET_SETTING = {Need.TAGS: "tagging", Need.LOCK: "object-lock", Need.ENCRYPTION: "encryption"}
_TOO_LARGE: Table = {Need.OVER_5_GB: (Route.PUT, Route.COPY)}
_ADVICE = {
    Need.OBJECT: "Enable versioning, or use put",
    Need.IF_ABSENT: "Give each write a key of its own",
    Need.IF_MATCH: "Give each write a key of its own",
    Need.TAGS: "Call set_tags once the object is stored",
    Need.LOCK: "Call set_retention or set_legal_hold once the object is stored",
    Need.GZIP: "Pass cache_control='no-transform'",
    Need.LONG_NAME: "Use another key",
    Need.UNDERSCORE: "Use '-'",
    Need.MARKER: "Use another key",
    Need.MARKER_CONTENT: "Use another key",
}
_LONGEST_NAME = 246
_NO_OBJECT = "if_match cannot hold, since there is no such object"


class NotKept(IntegrityError):
    """The object is stored, but not as the write asked."""


def is_plain(target: Target, write: Write) -> bool:
    """Whether one PUT, with no other request, is known to keep all of `write`. Most small writes are like that."""
    rules = target.dialect.writes
    if write.conditions or rules.turns_object_into_folder or not target.has_dialect or is_special_key(write.key):
        return False
    if not write.headers:
        return True
    needs = _needs(write)
    return not any(_listed(table, needs, Route.PUT) for table in (rules.drops, rules.doubts, rules.follow_ups))


async def choose(
    target: Target, write: Write, routes: Sequence[Route], more: Collection[Need] = (), *, is_ours: bool = True
) -> Write:
    """`write` on the first of `routes` that keeps all that it needs. Refuses it if none does.

    `is_ours` is false if someone else will finish the write, so that the client cannot follow it up.
    """
    await target.learn_store()
    await guard_marker(target, write.key)
    needs, rules = _needs(write, more), target.dialect.writes
    write = await _take_route(target, write._replace(needs=needs), routes, {} if is_ours else rules.follow_ups)
    for need in _listed(rules.doubts, needs & _BUCKET_SETTING.keys(), write.route):
        await _require_feature(target, write, need)
    if rules.turns_object_into_folder:
        await require_no_object_above(target, write.key)
    if rules.destroys_keys_below or await _may_lose_to_folder(target, write):
        await require_no_keys_below(target, write.key)
    return write


async def _may_lose_to_folder(target: Target, write: Write) -> bool:
    """Only a PUT is at risk: such a store's other routes are never chosen while versioning is suspended."""
    if write.route is Route.PUT and target.dialect.writes.loses_suspended_write_to_folder:
        with contextlib.suppress(AccessDenied, NotFound):  # the write itself reports a missing bucket
            return await read_setting(target, "versioning", versioning_status) == "Suspended"
    return False


async def require_link(target: Target, write: Write, more: Collection[Need] = ()) -> None:
    """Refuse a link or form whose write the store would not keep. Nobody can look first for a device."""
    if not (write.headers or write.conditions or is_special_key(write.key)):
        return
    await guard_marker(target, write.key, is_link=True)
    if not (needs := _needs(write, more)) - _NEED_NO_DETECTION:
        return
    await target.learn_store()
    if write.conditions and target.dialect.writes.releases:
        await target.ask_store()
    if target.has_dialect:
        unchecked = {need: routes for need, routes in target.dialect.writes.doubts.items() if need in _CONDITIONS}
        await _take_route(target, write._replace(needs=needs), [Route.PUT], unchecked)


def _needs(write: Write, more: Collection[Need] = ()) -> frozenset[Need]:
    needs = {Need.OBJECT, Need.VERSION_ID, *more}
    if write.conditions:
        needs |= {Need.IF_MATCH, Need.IF_PRESENT} if "if-match" in write.conditions else {Need.IF_ABSENT}
    for name, value in write.headers.items():
        if name == "x-amz-tagging":
            needs.add(Need.TAGS)
        elif name.startswith("x-amz-object-lock-"):
            needs.add(Need.LOCK)
        elif name.startswith(SSE):
            needs.add(Need.ENCRYPTION)
        elif name.startswith("x-amz-") and name != WRITE_ID:
            needs.add(Need.METADATA)
            if "_" in name:
                needs.add(Need.UNDERSCORE)
            if not value:
                needs.add(Need.EMPTY_VALUE)
    if write.headers.get("content-encoding") == "gzip" and "no-transform" not in write.headers.get("cache-control", ""):
        needs.add(Need.GZIP)
    if len(write.key.rpartition("/")[2].encode(errors="replace")) > _LONGEST_NAME:
        needs.add(Need.LONG_NAME)
    if write.key.endswith("/"):
        needs.add(Need.MARKER)
        if needs & {Need.TAGS, Need.LOCK, Need.ENCRYPTION, Need.METADATA}:
            needs.add(Need.MARKER_CONTENT)
    else:
        needs.discard(Need.MARKER_CONTENT)
    return frozenset(needs)


def _listed(table: Table, needs: Collection[Need], route: Route) -> set[Need]:
    return {need for need in needs if route in table.get(need, ())}


async def _take_route(target: Target, write: Write, routes: Sequence[Route], also_dropped: Table) -> Write:
    rules = target.dialect.writes
    dropped: list[tuple[Need, str]] = []
    for route in routes:
        if route is Route.COPY_IN_PARTS and "UploadPartCopy" in target.dialect.lacks:
            continue
        where, doubts = str(route), set[Need]()
        lost = set[Need]().union(*(_listed(one, write.needs, route) for one in (rules.drops, _TOO_LARGE, also_dropped)))
        at_risk = {status: _listed(one, write.needs, route) for status, one in rules.drops_with_versioning.items()}
        if not lost and any(at_risk.values()):
            try:
                status = await read_setting(target, "versioning", versioning_status) or ""
                lost, where = at_risk.get(status, lost), f"in a bucket whose versioning is {status.lower()}"
            except AccessDenied:
                doubts = doubts.union(*at_risk.values())
        if not lost:
            return write._replace(route=route, doubts=frozenset(doubts))
        dropped.append((min(lost, key=list(Need).index), where))
    need, places = dropped[0][0], " or ".join(dict.fromkeys(where for _, where in dropped))
    needs = " and ".join(dict.fromkeys(need for need, _ in dropped))
    raise _refused(write, f"this store ({target.dialect.name}) cannot be relied on for {needs} {places}", need)


def _refused(write: Write, why: str, need: Need) -> InvalidArgument:
    return InvalidArgument(f"{write.key!r:.200} was not written: {why}. {_ADVICE.get(need, 'Leave that out')}")


async def _require_feature(target: Target, write: Write, need: Need) -> None:
    """A store may store and repeat a header that it does nothing about. It then knows no bucket setting for it."""
    request = Request("GetBucketSetting", "GET", target.name, "", f"{_BUCKET_SETTING[need]}=")
    try:
        if not await target.send(request, lambda reply: b"<ListBucketResult" in reply.body[:256]):
            return
    except ServiceError as error:
        if error.code == "NoSuchBucket" or error.status not in (400, 403, 404, 405, 501):
            raise
        if error.status == 403 and need is not Need.TAGS and await is_object(target, write.key) is None:
            why = f"this store may drop {need}, and this identity may not read the object to check"
            raise InvalidArgument(f"{write.key!r:.200} was not written: {why}. Allow s3:GetObject") from None
        if need is not Need.LOCK or error.status == 403:
            return  # reading back decides
    advice = "Create the bucket with object_lock=True" if need is Need.LOCK else "Leave that out"
    raise InvalidArgument(f"{write.key!r:.200} was not written: this bucket would not keep {need}. {advice}")


@contextlib.asynccontextmanager
async def conditions(target: Target, write: Write, request: Request) -> AsyncIterator[Request]:
    """Yields `request` with its conditions, once the client has checked those that the store may not.

    Writes to one key then take turns, so that each is checked against the one before.
    """
    async with contextlib.AsyncExitStack() as turn:
        if _doubted(target, write) & {Need.IF_ABSENT, Need.IF_MATCH}:
            turns = target.loop_state().conditional_writes
            await turn.enter_async_context(turns.setdefault((target.name, write.key), asyncio.Lock()))
        if _doubted(target, write) & _CONDITIONS:
            await _check_conditions(target, write, request)
        headers = {**request.headers, **write.conditions}
        if "if-match" in headers and target.dialect.writes.needs_unquoted_if_match:
            headers["if-match"] = bare_etag(headers["if-match"])
        try:
            yield request._replace(headers=headers)
        except PreconditionFailed:
            if not target.dialect.has_real_folders:
                raise
            await _check_conditions(target, write, request)
            why = "this store wrongly finds the condition broken, as it does over a folder or a delete marker"
            raise _refused(write, why, Need.MARKER) from None


def _doubted(target: Target, write: Write) -> set[Need]:
    return _listed(target.dialect.writes.doubts, write.needs, write.route) | write.doubts


async def _check_conditions(target: Target, write: Write, request: Request) -> None:
    wanted = write.conditions.get("if-match")
    try:
        found = (await get.stat(target, write.key, encryption=write.encryption)).etag
    except NotFound as error:
        if wanted and error.code != "NoSuchBucket":
            raise _failed(request, _NO_OBJECT) from None
        return
    except ServiceError as error:
        doubted = _doubted(target, write) & _CONDITIONS  # the reply may have shown a newer release
        # With 400 the object exists, under another customer key.
        if not doubted or (doubted == {Need.IF_PRESENT} and error.status == 400):
            return
        error.args = (f"{error}. This store may ignore {min(doubted)}, so the client must read the object first",)
        raise
    if wanted is None:
        raise _failed(request, "if_absent does not hold, since the object exists")
    if not lists_etag(wanted, found):
        raise _failed(request, "if_match does not hold, since the object has another ETag")


def as_failed_condition(request: Request, error: Error) -> Error:
    """Some stores answer 404, not 412, to `if_match` on a missing key."""
    if "if-match" in request.headers and isinstance(error, NotFound) and error.code == "NoSuchKey":
        return _failed(request, _NO_OBJECT)
    return error


def _failed(request: Request, reason: str) -> PreconditionFailed:
    return PreconditionFailed(f"{request} wrote nothing: {reason}", status=412, code="PreconditionFailed")


async def confirm(target: Target, write: Write, result: WriteResult) -> WriteResult:
    """Supply what the route left out, and read back what it may have. Returns the whole result."""
    doubted = _doubted(target, write)
    with contextlib.suppress(AccessDenied):  # an identity that may only write
        if Need.IF_ABSENT in write.doubts and result.version_id not in (None, "null"):
            await _undo_if_overtaken(target, write, result)
        if Need.MARKER in doubted:
            await _require_listed(target, write)
        if doubted & _READ_BACK or not result.etag or (Need.VERSION_ID in doubted and result.version_id is None):
            result = await _read_back(target, write, result, doubted)
    tags = dict(parse_qsl(write.headers.get("x-amz-tagging", ""), keep_blank_values=True))
    is_lost = bool(_listed(target.dialect.writes.follow_ups, write.needs, write.route))
    if Need.TAGS in doubted:
        with contextlib.suppress(AccessDenied):
            is_lost = await tagging.get_tags(target, write.key, result.version_id) != tags
    if is_lost:
        try:
            await tagging.set_tags(target, write.key, tags, result.version_id)
        except Error as error:
            error.add_note(f"{write.key!r:.200} is stored, but without its tags: call set_tags")
            raise
    return result


async def _undo_if_overtaken(target: Target, write: Write, result: WriteResult) -> None:
    """The version before ours shows whether another process wrote between the client's look and its write."""
    versions = aiter(listing.list_versions(target, write.key, page_size=100))
    async for one in versions:
        if one.key != write.key:
            return
        if one.version_id == result.version_id:
            break
    if not (before := await anext(versions, None)) or before.key != write.key or before.is_delete_marker:
        return
    undo = target.request("DeleteObject", "DELETE", write.key, {"versionId": result.version_id})
    try:
        await target.send(undo, ignore)
    except AccessDenied:
        raise IntegrityError(f"{write.key!r:.200} is stored, though another write had broken its condition") from None
    raise _failed(undo._replace(operation="PutObject"), "another write came first")


async def _read_back(target: Target, write: Write, result: WriteResult, doubted: set[Need]) -> WriteResult:
    try:
        info = await get.stat(target, write.key, encryption=write.encryption)
    except NotFound:
        if not doubted & _READ_BACK:
            return result  # someone has deleted it since
        raise NotKept(f"the store accepted {write.key!r:.200}, but does not have it. Try another key") from None
    if result.etag not in ("", info.etag):  # someone has replaced it since, unless that needs a version of its own
        if Need.OBJECT in doubted and result.version_id in (None, "null") and info.version_id not in (None, "null"):
            raise NotKept(f"the store accepted {write.key!r:.200}, but still serves the old version. Enable versioning")
        if result.version_id is None and info.version_id is not None:
            async for version in listing.list_versions(target, write.key):
                if version.key != write.key or version.etag == result.etag:
                    return WriteResult(write.key, result.etag, version.version_id if version.key == write.key else None)
        return result
    if doubted & _READ_BACK and (lost := _lost_headers(write, info, Need.REPLACEMENT in doubted)):
        raise NotKept(f"{write.key!r:.200} is stored, but this store did not keep {', '.join(lost):.300}")
    return WriteResult(write.key, info.etag, result.version_id or info.version_id)


def _lost_headers(write: Write, info: ObjectInfo, is_replacement: bool) -> list[str]:
    """Proxies and stores add to content headers, so those count only in a copy, which can be done another way."""
    found = {"x-amz-storage-class": "STANDARD", **info.headers}
    exact = [name for name in write.headers if name.startswith(META) or name == "x-amz-storage-class"]
    if is_replacement:
        exact += [name for name in found if name.startswith(META)] + CONTENT_HEADERS
    named = (SSE, f"{SSE}-customer-algorithm", "x-amz-object-lock-mode", "x-amz-object-lock-legal-hold")
    exact += [name for name in named if name in write.headers]
    return sorted(
        name
        for name in set(exact) - OUR_METADATA
        if (name in found) != (name in write.headers)
        or metadata_text(found.get(name, "")) != metadata_text(write.headers.get(name, ""))
    )


async def _require_listed(target: Target, write: Write) -> None:
    """A store may drop a marker's final slash. `guard_marker` has seen that the key without it was free."""
    name = write.key.rstrip("/")
    if await listing.first_key(target, write.key) != write.key:
        if await is_object(target, name):
            await target.send(target.request("DeleteObject", "DELETE", name), ignore)
        raise _refused(write, f"this store cannot hold {Need.MARKER}", Need.MARKER)
