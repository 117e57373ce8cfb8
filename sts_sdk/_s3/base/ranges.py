"""Byte ranges: as callers give them, as we ask for them, and as stores answer."""

import re

from ..._http.reply import Reply
from ...errors import InvalidArgument, ServiceError

_RANGE = re.compile(r"bytes=(\d{0,40})-(\d{0,40})", re.IGNORECASE | re.ASCII)
CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})", re.ASCII)
PAST_ANY_OBJECT = 1 << 60

ByteRange = tuple[int, int | None] | range | slice | str
"""Some bytes: `(start, stop)` as in a slice, `(start, None)`, `(-count, None)` for the end, or `"bytes=0-9"`."""
Bounds = tuple[int, int | None]


def byte_range(value: ByteRange) -> Bounds:
    """`(start, stop)` as in a slice. A negative start counts from the end."""
    bounds: object = value
    if isinstance(value, range | slice) and value.step in (None, 1):
        bounds = (value.start or 0, value.stop)
    elif isinstance(value, str):
        bounds = parse_range(value)
    match bounds:
        case (int(start), None):
            return start, None
        case (int(start), int(stop)) if 0 <= start < stop:
            return start, stop
    raise InvalidArgument(
        "range must be (start, stop) with start < stop, (start, None), (-count, None) or 'bytes=0-99', "
        f"not {value!r:.80}"
    )


def parse_range(header: str) -> Bounds | None:
    """The bounds in a `Range` header: `(0, 0)` for the last 0 bytes, `None` for several ranges or a malformed one."""
    if not (found := _RANGE.fullmatch(header.strip())):
        return None
    first, last = (min(int(number), PAST_ANY_OBJECT) if number else None for number in found.groups())
    if last is None:
        return None if first is None else (first, None)
    if first is None:
        return (-last, None) if last else (0, 0)
    return (first, last + 1) if first <= last else None


def range_header(start: int, stop: int | None) -> str:
    """The `Range` header. Unlike `stop`, its last byte is inclusive."""
    return f"bytes={start}" if start < 0 else f"bytes={start}-{'' if stop is None else stop - 1}"


def content_range(reply: Reply) -> tuple[int, int, int]:
    """The start, stop and total size that a 206 reply states."""
    if not (found := CONTENT_RANGE.fullmatch(reply.header(b"content-range") or "")):
        raise ValueError("it has no valid Content-Range")
    return int(found[1]), int(found[2]) + 1, int(found[3])


def check_range(bounds: Bounds, reply: Reply) -> Reply:
    """Check that the reply holds the requested range, alone or within the whole object."""
    if bounds[0] < 0 and reply.header(b"content-length") == "0":
        reply.status = 200  # MinIO answers 206 to a suffix range of an empty object
    elif reply.status == 200 and reply.header(b"content-range"):
        reply.status = 206  # some stores send a range under the status of a whole object
    if reply.status == 206:
        start, stop, size = content_range(reply)
    else:
        start, stop = 0, (size := int(reply.header(b"content-length") or "-1"))
        if 0 <= size <= bounds[0] and not may_be_recoded(reply):
            message = f"the range starts at {bounds[0]:,}, and the object has only {size:,} bytes"
            raise ServiceError(message, status=416, code="InvalidRange")
        # The store serves ranges, so a proxy dropped ours. The reader skips to it.
        if reply.header(b"accept-ranges") == "bytes" and size >= 0 and not may_be_recoded(reply):
            return reply
    if size < 0 or (start, stop) != slice(*bounds).indices(size)[:2]:
        raise ValueError("it holds other bytes than the range that was asked for. A proxy may have dropped Range")
    return reply


def may_be_recoded(reply: Reply) -> bool:
    """Whether a proxy may have compressed or decompressed the body, so that offsets mean nothing to the store."""
    is_weak = (reply.header(b"etag") or "").startswith("W/")
    return is_weak and bool(reply.header(b"content-encoding") or not reply.header(b"content-length"))
