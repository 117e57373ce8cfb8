"""Holds the reply to a read against what was asked. A store may overlook a condition, and a proxy may drop it."""

import contextlib
from collections.abc import Mapping
from functools import partial
from urllib.parse import unquote

from ..._core.clock import http_date
from ..._core.reply_parsing import ignore
from ..._core.request import Request
from ..._http.reply import Reply
from ...errors import AccessDenied, NotFound, NotModified, PreconditionFailed, ServiceError
from ..base.headers import bare_etag, lists_etag
from ..base.ranges import Bounds, byte_range, check_range
from ..base.target import Target
from .listing import first_key


async def send_read(target: Target, key: str, request: Request, bounds: Bounds | None = None) -> Reply:
    """Send the first GET or HEAD of a read. With no `bounds`, the whole object may come in place of a range."""
    sent = request
    if target.dialect.has_real_folders:  # it tests conditions against the latest version, or an ETag that it hides
        sent = _without(request, "if-" if request.query else "if-match")
    try:
        reply = await target.send(sent, partial(_check_read, request, bounds))
    except ServiceError as error:
        if error.status != 416 or bounds is None or bounds[0] >= 0:
            raise
        # Some stores refuse to send the last bytes of an object that has fewer.
        reply = await target.send(_without(sent, "range"), partial(_check_read, request, bounds))
    if target.dialect.has_real_folders is not False:
        try:
            if await _is_folder(target, key, request, reply):
                raise NotFound(f"{request} failed: no object has exactly this key", status=404, code="NoSuchKey")
        except BaseException:
            reply.close()
            raise
    return reply


def _without(request: Request, start: str) -> Request:
    headers = {name: value for name, value in request.headers.items() if not name.startswith(start)}
    return request._replace(headers=headers)


async def _is_folder(target: Target, key: str, request: Request, reply: Reply) -> bool:
    """Whether the store answered for a folder, or for the key without its final slash."""
    etag, is_empty = bare_etag(reply.header(b"etag")), reply.header(b"content-length") == "0"
    with contextlib.suppress(AccessDenied, NotFound):
        if not target.dialect.has_real_folders:
            return key.endswith("/") and not request.query and await first_key(target, key) != key
        if not is_empty or reply.header(b"x-amz-version-id") not in (None, "null"):
            return False
        if key.endswith("/") or not etag:
            return not etag or etag.endswith("-0")  # of no parts, so nobody stored it
        await target.send(Request("HeadObject", "HEAD", request.bucket, f"{request.path}/"), ignore)
        return True
    return False


def _check_read(request: Request, bounds: Bounds | None, reply: Reply) -> Reply:
    """Raise what the store would have, had it seen all of `request`."""
    version = unquote(request.query.partition("versionId=")[2])
    if version and version != (reply.header(b"x-amz-version-id") or "null"):
        message = f"{request} failed: the store has no version {version!r:.80}, and answered with another"
        raise NotFound(message, status=404, code="NoSuchVersion")
    headers, etag = request.headers, bare_etag(reply.header(b"etag"))
    modified = reply.header(b"last-modified")
    if "if-match" in headers:
        is_unproven = not etag and headers["if-match"] != "*"
    else:
        is_unproven = "if-unmodified-since" in headers and _is_later(modified, headers["if-unmodified-since"]) is None
    if is_unproven:
        raise ValueError("it lacks the ETag or Last-Modified that would show that the condition held")
    if (status := status_of_conditions(headers, etag, modified)) == 412:
        raise PreconditionFailed(f"{request} failed: the object has changed", status=412, code="PreconditionFailed")
    if status == 304:
        raise NotModified(f"{request} found the object unchanged", status=304, code="NotModified")
    if bounds is None and (reply.status == 206 or reply.header(b"content-range")):
        bounds = byte_range(headers.get("range", (0, None)))
    return reply if bounds is None else check_range(bounds, reply)


def status_of_conditions(headers: Mapping[str, str], etag: str, modified: str | None) -> int | None:
    """412 or 304 if a read's conditions fail for an object with this ETag and date. They rank as in RFC 9110."""
    if "if-match" in headers:
        strong = [tag for tag in headers["if-match"].split(",") if not tag.strip().startswith("W/")]
        if not any(lists_etag(tag, etag) for tag in strong):  # a weak tag does not promise the same bytes
            return 412
    elif _is_later(modified, headers.get("if-unmodified-since")):
        return 412
    if "if-none-match" in headers:
        return 304 if lists_etag(headers["if-none-match"], etag) else None
    return 304 if _is_later(modified, headers.get("if-modified-since")) is False else None


def _is_later(date: str | None, limit: str | None) -> bool | None:
    """None if either date is missing or unreadable."""
    if date and limit:
        with contextlib.suppress(ValueError):
            return http_date(date) > http_date(limit)
    return None
