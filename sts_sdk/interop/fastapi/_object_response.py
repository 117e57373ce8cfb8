"""Serves an object over HTTP, with ranges and conditions as in RFC 9110."""

import asyncio
import contextlib
import weakref
from collections.abc import Mapping
from email.utils import format_datetime

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from ..._s3.base.ranges import PAST_ANY_OBJECT, Bounds, parse_range
from ..._s3.read.conditions import status_of_conditions
from ..._s3.read.get import ObjectStream
from ..._s3.read.info import ObjectInfo
from ...bucket import Bucket
from ...errors import ServiceError

_PINNING = ("if-match", "if-unmodified-since", "if-range")
_CONDITIONS = (*_PINNING, "if-none-match", "if-modified-since")
_CONTENT_HEADERS = ("content-type", "content-encoding", "content-disposition", "content-language")


async def object_response(
    bucket: Bucket, key: str, request: Request, *, headers: Mapping[str, str] | None = None, verify: bool | None = None
) -> Response:
    """Return a response that streams an object. If the caller hangs up, the connection to the store is freed.

    It honours `Range` (206, 416), conditions (304, 412) and HEAD. Since users choose what they store, it sends
    `X-Content-Type-Options: nosniff` and `Content-Security-Policy: sandbox`, and makes `Cache-Control` private.

    Args:
        bucket: The bucket, as the user sees it.
        key: The object's key.
        request: The request to answer.
        headers: Headers to add, or to send in place of ours.
        verify: As for `Bucket.stream`: the response of a damaged object breaks off. With `True`, `Range` is ignored.

    Raises:
        NotFound: And the other errors of `Bucket.stream`, which `add_error_handlers` answers.
    """
    asked, etag = request.headers, None
    bounds = None if verify else parse_range(asked.get("range", ""))  # a server may answer any with the whole object
    if bounds == (0, 0):  # no object satisfies it
        bounds = (PAST_ANY_OBJECT, None)
    if request.method == "HEAD" or any(name in asked for name in _CONDITIONS):
        info = await bucket.stat(key)
        status = status_of_conditions(asked, info.etag, _last_modified(info))
        if status or request.method == "HEAD":
            return Response(None, status or 200, _headers(info, headers, None if status else info.size))
        if "if-range" in asked and asked["if-range"] not in (f'"{info.etag}"', _last_modified(info)):
            bounds = None
        if any(name in asked for name in _PINNING):
            etag = info.etag
    try:
        body = await bucket.stream(key, range=bounds, verify=verify, if_match=etag).__aenter__()
    except ServiceError as error:
        if error.status != 416:
            raise
        return Response(None, 416, {"content-range": f"bytes */{(await bucket.stat(key)).size}"})
    return _Streaming(body, bounds, headers)


class _Streaming(StreamingResponse):
    def __init__(self, body: ObjectStream, bounds: Bounds | None, extra: Mapping[str, str] | None):
        self._body = body
        # An endpoint or a middleware may drop the response without sending it.
        self._finalizer = weakref.finalize(self, _close_soon, asyncio.get_running_loop(), body)
        size = body.info.size
        start, stop, _ = slice(*bounds or (0, None)).indices(size)
        headers = _headers(body.info, extra, stop - start)
        if is_partial := bounds is not None and size > 0:
            headers["content-range"] = f"bytes {start}-{stop - 1}/{size}"
        super().__init__(body, 206 if is_partial else 200, headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._finalizer.detach()
            await self._body.__aexit__()


def _close_soon(loop: asyncio.AbstractEventLoop, body: ObjectStream) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has ended, and closed the connection
        loop.call_soon_threadsafe(lambda: loop.create_task(body.__aexit__()))


def _last_modified(info: ObjectInfo) -> str:
    return format_datetime(info.last_modified, usegmt=True)


def _headers(info: ObjectInfo, extra: Mapping[str, str] | None, length: int | None) -> MutableHeaders:
    """With no `length`, those of a reply that has no body."""
    # One URL gives each user their own object, so no shared cache may keep it, whatever the uploader asked for.
    stored = [part.strip() for part in (info.cache_control or "no-cache").split(",")]
    caching = ["private", *(part for part in stored if not part.lower().startswith(("public", "private", "s-maxage")))]
    found = {
        "etag": f'"{info.etag}"',
        "last-modified": _last_modified(info),
        "cache-control": ", ".join(caching),
        "vary": "Authorization",
        "accept-ranges": "bytes",
        "x-content-type-options": "nosniff",
        "content-security-policy": "sandbox",
    }
    if length is not None:
        found |= {"content-type": "application/octet-stream", "content-length": str(length)}
        found |= {name: info.headers[name] for name in _CONTENT_HEADERS if info.headers.get(name)}
    headers = MutableHeaders({name: value.encode().decode("latin-1") for name, value in found.items()})
    headers.update(extra or {})
    return headers
