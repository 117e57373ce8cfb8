"""Checks that the reply to a read honours its conditions. They are unsigned, so a proxy may have dropped them."""

import contextlib

from .._core.clock import http_date
from .._core.request import Request
from .._http.reply import Reply
from ..errors import NotModified, PreconditionFailed
from .headers import bare_etag, lists_etag
from .ranges import Bounds, byte_range, check_range


def check_read(request: Request, bounds: Bounds | None, reply: Reply) -> Reply:
    """Raise what the store would have, had it seen the conditions of `request`. They rank as in RFC 9110."""
    headers, etag = request.headers, bare_etag(reply.header(b"etag"))
    modified = reply.header(b"last-modified")
    if "if-match" in headers:
        fails = bool(etag) and not lists_etag(headers["if-match"], etag)
    else:
        fails = _is_later(modified, headers.get("if-unmodified-since")) is True
    if fails:
        raise PreconditionFailed(f"{request} failed: the object has changed", status=412, code="PreconditionFailed")
    if "if-none-match" in headers:
        is_unchanged = bool(etag) and lists_etag(headers["if-none-match"], etag)
    else:
        is_unchanged = _is_later(modified, headers.get("if-modified-since")) is False
    if is_unchanged:
        raise NotModified(f"{request} found the object unchanged", status=304, code="NotModified")
    if bounds is None and "range" in headers and reply.header(b"content-range"):
        bounds = byte_range(headers["range"])
    return reply if bounds is None else check_range(bounds, reply)


def _is_later(date: str | None, limit: str | None) -> bool | None:
    """None if either date is missing or unreadable."""
    if date and limit:
        with contextlib.suppress(ValueError):
            return http_date(date) > http_date(limit)
    return None
