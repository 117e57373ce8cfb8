"""Keeps a change to one key away from other objects, on stores whose keys are paths."""

import contextlib
from collections.abc import Collection

from ..._base.steady import monotonic
from ..._core.reply_parsing import ignore
from ..._core.request import Request
from ..._stores import is_special_key
from ...errors import AccessDenied, InvalidArgument, NotFound, ServiceError
from ..base.target import Target
from .get import stat
from .listing import list_objects, list_versions

_FOLDER_SECONDS = 2
_MAX_FOLDERS = 1024

Going = Collection[tuple[str, str | None]] | None  # the keys and versions that one call deletes. `None`: all there are


async def guard_marker(target: Target, key: str, *, is_link: bool = False) -> None:
    """Refuse to change `key` if the store would hide it, or take it for another. A link needs no store in reach."""
    if is_special_key(key):
        await target.learn_store()
    target.path(key)  # again, now that the store is known
    rules = target.dialect.writes
    if rules.hidden_keys and (found := rules.hidden_keys.search(key)) and not target.config.raw_keys:
        raise InvalidArgument(
            f"this store would hide or damage the key {key!r:.200}, because of {found[0].strip('/')!r:.40}. "
            "Use another key. Client(raw_keys=True) sends it unchanged"
        )
    if key[-1] in "/\\" and rules.marker_shares_path_with_object and (target.has_dialect or not is_link):
        await _require_no_namesake(target, key)


async def _require_no_namesake(target: Target, key: str) -> None:
    """Refuse the marker `a/` beside the object `a`."""
    if not (name := key.rstrip("/\\")) or (exists := await is_object(target, name)) is False:
        return
    if exists:
        advice = f"Delete {name!r:.200} first, or use another key"
    elif await _is_folder_or_free(target, f"{target.path(name)}/"):
        return
    else:
        advice = "Use another key, or let this identity read both keys so that the client can check"
    raise InvalidArgument(
        f"on this store, writing or deleting {key!r:.200} can destroy the object {name!r:.200}. {advice}"
    )


async def require_no_object_above(target: Target, key: str) -> None:
    """Refuse `a/b` beside the object `a`. A folder is looked at only now and then, since most writes share theirs."""
    folders, now = target.loop_state().folders_seen, monotonic()
    if len(folders) >= _MAX_FOLDERS:
        folders.clear()
    folders.pop((target.name, key), None)
    name, looked_at = key.rstrip("/"), []
    while name := name.rpartition("/")[0]:
        if folders.get((target.name, name), 0) >= now:
            continue
        if await is_object(target, name):
            raise InvalidArgument(
                f"on this store, writing {key!r:.200} could lose the object {name!r:.200}, "
                "which it turns into a folder. Delete that first, or use another key"
            )
        looked_at.append((target.name, name))
    folders.update(dict.fromkeys(looked_at, now + _FOLDER_SECONDS))


async def require_no_keys_below(target: Target, key: str) -> None:
    """Refuse a change to `a` beside `a/b`."""
    if key.endswith("/"):
        return
    with contextlib.suppress(AccessDenied):
        async for below in list_objects(target, f"{key}/", page_size=2):
            raise InvalidArgument(
                f"this store cannot keep {key!r:.200} apart from {below.key!r:.200}. "
                "Delete that first, or use another key"
            )


async def require_right_successor(target: Target, key: str, version_id: str, going: Going) -> None:
    """Refuse to delete the latest version unless the store would then serve and list the one before it."""
    with contextlib.suppress(AccessDenied):
        versions = [one async for one in list_versions(target, key) if one.key == key]
        rest = [one for one in versions if not one.is_latest and (key, one.version_id) not in (going or ())]
        objects = sorted((one for one in rest if not one.is_delete_marker), key=lambda one: one.version_id == "null")
        if not (objects and any(one.is_latest and one.version_id == version_id for one in versions)):
            return
        # Its times are in seconds, so the version with no id wins a tie.
        due = max(rest, key=lambda one: (one.last_modified, one.version_id == "null"))
        is_in_parts = not due.is_delete_marker and (not due.etag or "-" in due.etag)  # old releases omit the ETag
        if (None if version_id == "null" else objects[0]) != (None if due.is_delete_marker else due):
            harm = "serve the wrong version of"
        elif target.dialect.writes.hides_successor_in_parts and is_in_parts:
            harm = "not list"
        else:
            return
        raise InvalidArgument(
            f"without its latest version, this store would {harm} {key!r:.200}. First "
            "copy the version that you want onto the key, or delete the key. Or delete the older versions first"
        )


async def is_object(target: Target, key: str) -> bool | None:
    """Whether the object exists. `None` if this identity may not know."""
    try:
        await stat(target, key)
    except NotFound as error:
        if error.code == "NoSuchBucket":
            raise
        return False
    except AccessDenied:
        return None
    except ServiceError as error:
        if error.status != 400:  # the answer for an object with a customer key
            raise
    return True


async def _is_folder_or_free(target: Target, marker_path: str) -> bool:
    """Ask through the marker's own key, for an identity whose policy covers `a/` but not `a`."""
    if await _status(target, Request("HeadObject", "HEAD", target.name, marker_path)) == 200:
        return True
    # Unlike a HEAD, this finds an object at the marker's path too.
    headers = {"x-amz-object-attributes": "ETag"}
    request = Request("GetObjectAttributes", "GET", target.name, marker_path, "attributes=", headers)
    return await _status(target, request) == 404


async def _status(target: Target, request: Request) -> int:
    try:
        await target.send(request, ignore)
    except ServiceError as error:
        if error.status not in (400, 403, 404):
            raise
        return error.status
    return 200
