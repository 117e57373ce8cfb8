"""Keeps a write to the folder marker `a/` away from the object `a`, on stores that hold both at one path."""

from .._core.replies import ignore
from .._core.request import Request
from .._sigv4 import encode_path
from ..errors import InvalidArgument, ServiceError
from .probing import detect_dialect
from .target import Target

_SEPARATORS = "/\\"


def needs_guard(target: Target, key: str) -> bool:
    """Whether `key` is a folder marker, on a store that may take it for an object. `key` must be valid."""
    return key[-1] in _SEPARATORS and (target._dialect.writes.marker_shares_path_with_object or not target._has_dialect)


async def guard_marker(target: Target, key: str) -> None:
    """Refuse to write or delete `key` if that could change the object named like it without the final slash."""
    if not needs_guard(target, key):
        return
    await target._sign_in()  # the reply of STS may show that this store needs no guard
    if not needs_guard(target, key) or not (name := key.rstrip(_SEPARATORS)):
        return
    path = f"/{encode_path(name)}"
    status = await _status(target, Request("HeadObject", "HEAD", target.name, path))
    if status == 404 or not needs_guard(target, key):
        return
    if status != 403:
        advice = f"Delete {name!r:.200} first, or use another key"
    elif await _is_folder_or_free(target, f"{path}/"):
        return
    else:
        advice = "Use another key, or let this identity read both keys so that the client can check"
    raise InvalidArgument(
        f"on this store, writing or deleting {key!r:.200} can destroy the object {name!r:.200}. {advice}"
    )


async def guard_marker_link(target: Target, key: str) -> None:
    """The same for a link or form. A client that cannot reach its store can still sign one."""
    if needs_guard(target, key):
        await detect_dialect(target)
        if target._has_dialect:
            await guard_marker(target, key)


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
        await target._send(request, ignore)
    except ServiceError as error:
        if error.status not in (400, 403, 404):  # 400 is the answer for an object with a customer key
            raise
        return error.status
    return 200
