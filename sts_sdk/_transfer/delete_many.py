"""`delete_many`: in batches where the store allows that, and else key by key."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from contextlib import aclosing

from .._base import xml
from .._base.threads import iterate
from .._core.reply_parsing import document, excerpt
from .._s3.base.batch import Failures
from .._s3.base.names import check_id
from .._s3.base.paging import Listing
from .._s3.base.target import Target
from .._s3.read.listing import ListedObject, ObjectVersion, list_objects
from .._s3.write.put_delete import delete, may_delete_another
from .._stores import is_special_key
from ..errors import AccessDenied, BatchError, InvalidArgument, ServiceError
from .jobs.run import run_all

_BATCH = 1000
_MOST_PASSES = 50

Deletable = str | ListedObject | ObjectVersion
"""What `delete_many` deletes: a key, or an entry of `list` or `list_versions`."""
_Version = tuple[str, str | None]  # a key, and a version id if any


async def delete_many(target: Target, keys: Iterable[Deletable] | AsyncIterable[Deletable]) -> int:
    if isinstance(keys, str | bytes):
        raise InvalidArgument("delete_many takes a collection of keys: use delete() for one")
    if isinstance(keys, list | tuple | set | frozenset):
        for entry in keys:
            _identify(entry)
            if isinstance(entry, str):  # the caller's own mistake, unlike a key that the store listed
                target.path(entry)
    if not isinstance(keys, Listing):
        return await delete_once(target, keys)
    return await until_none_left(lambda: delete_once(target, keys), "the listing")


async def until_none_left(delete_listed: Callable[[], Awaitable[int]], place: str) -> int:
    """Repeat a pass until it deletes nothing: on some stores the object `x` hides `x/y` from listings."""
    total = 0
    for _ in range(_MOST_PASSES):
        if not (count := await delete_listed()):
            return total
        total += count
    raise BatchError(
        f"{place} still has objects after {_MOST_PASSES} passes of deleting. Stop what writes there, and try again"
    )


async def delete_once(target: Target, keys: Iterable[Deletable] | AsyncIterable[Deletable]) -> int:
    """Delete these entries, without listing again."""
    failures = Failures("deleted")
    batch: list[Deletable] = []
    async with target.until_closed(), aclosing(iterate(keys, _BATCH)) as entries:
        async for entry in entries:
            _identify(entry)
            batch.append(entry)
            failures.total += 1
            if len(batch) == _BATCH:
                await _delete_batch(target, batch, failures, keys)
                batch = []
    await _delete_batch(target, batch, failures, keys)
    return failures.conclude()


def _identify(entry: Deletable) -> _Version:
    key = entry.key if isinstance(entry, ListedObject | ObjectVersion) else entry
    if not isinstance(key, str):
        raise InvalidArgument(f"the key must be text, not {type(key).__name__}")
    return key, check_id(entry.version_id, "version_id") if isinstance(entry, ObjectVersion) else None


async def _delete_batch(target: Target, batch: list[Deletable], failures: Failures, source: object) -> None:
    is_live = isinstance(source, AsyncIterable)  # its entries were listed a moment ago
    going = None if isinstance(source, Listing) else set(map(_identify, batch))
    together: list[_Version] = []
    alone: list[_Version] = []
    last: list[_Version] = []
    if batch:
        await target.learn_store()
    rules = target.dialect.writes
    for entry in batch:
        key, version_id = version = _identify(entry)
        try:
            target.path(key)
            if isinstance(entry, ListedObject) and entry.is_folder:
                await _require_empty(target, key)
        except InvalidArgument as error:
            failures.add(key, error, version_id)
            continue
        if key[-1] in "/\\" and rules.marker_shares_path_with_object:
            last.append(version)  # the object in its way may be in this batch
        elif rules.checks_batch_delete and xml.is_writable(key) and _is_safe_in_batch(target, entry, is_live):
            together.append(version)
        else:
            alone.append(version)  # a URL also carries what XML cannot

    async def delete_one(version: _Version) -> None:
        key, version_id = version
        await target.sign_in()  # a fault of the identity is not this key's
        try:
            await delete(target, key, version_id, going=going)
        except (InvalidArgument, ServiceError) as error:
            if isinstance(error, ServiceError) and error.code == "NoSuchBucket":
                raise
            failures.add(key, error, version_id)

    async def delete_in_turn(versions: list[_Version]) -> None:
        for version in versions:
            await delete_one(version)

    if together and not await _delete_together(target, together, failures):
        alone += together
    turns: dict[object, list[_Version]] = {}
    for version in alone:  # a store that picks a key's next version badly also picks one that is being deleted
        turns.setdefault(version[0] if rules.picks_wrong_successor else version, []).insert(0, version)
    await run_all(target, turns.values(), delete_in_turn)
    await delete_in_turn(sorted(last, key=lambda version: -len(version[0])))


async def _require_empty(target: Target, folder: str) -> None:
    async for entry in list_objects(target, folder, page_size=2):
        if entry.key != folder:
            raise InvalidArgument(f"{folder!r:.200} is a folder with objects in it: use delete_folder")


def _is_safe_in_batch(target: Target, entry: Deletable, is_live: bool) -> bool:
    """Whether it needs no look of its own. An entry of a live listing has had one."""
    key, version_id = _identify(entry)
    if target.dialect.writes.hidden_keys and is_special_key(key) and not key.endswith("/"):
        return False
    return (is_live and isinstance(entry, ListedObject)) or not may_delete_another(target, key, version_id)


async def _delete_together(target: Target, batch: list[_Version], failures: Failures) -> bool:
    """One DeleteObjects. False if the store lacks it, or denies it whole, as some do under any session policy."""
    objects = [xml.branch("Object", xml.leaf("Key", key), xml.leaf("VersionId", version)) for key, version in batch]
    body = xml.document("Delete", xml.leaf("Quiet", True), *objects)
    try:
        request = target.request("DeleteObjects", "POST", query={"delete": ""}, document=body)
        reply, root = await target.send(request, lambda reply: (reply, document(reply, "DeleteResult")))
    except ServiceError as error:
        if error.code not in ("AccessDenied", "NotImplemented"):
            raise
        return False
    for failure in root.iterfind("Error"):
        key, code = failure.findtext("Key", ""), failure.findtext("Code", "")
        if code not in ("NoSuchKey", "NoSuchVersion"):  # as in `delete`
            message = f"deleting {key!r} failed with {code}: {excerpt(failure.findtext('Message', ''))}"
            kind, status = (AccessDenied, 403) if code == "AccessDenied" else (ServiceError, reply.status)
            refusal = kind(message, status=status, code=code, request_id=reply.header(b"x-amz-request-id"))
            failures.add(key, refusal, failure.findtext("VersionId"))
    return True
