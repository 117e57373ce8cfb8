"""The body of a request, and its digests."""

import zlib
from base64 import b64encode
from hashlib import md5, sha256

from .._core.request import Request
from .._http.reply import Body
from .._http.sendfile import FileSpan
from .._sigv4 import UNSIGNED
from .._threads import off_loop

_HASH_ON_LOOP = 128 << 10


async def attach_body(request: Request, body: Body, checksum: str) -> None:
    """Give `request` its body and digests."""
    request.body = body
    if checksum == "none":
        request.payload_hash = UNSIGNED
    elif len(body) <= _HASH_ON_LOOP and not isinstance(body, FileSpan):
        digest(request, checksum)
    else:
        await off_loop(digest, request, checksum)


def digest(request: Request, checksum: str) -> None:
    """Set the SHA-256 of the request's body, and the header for `checksum`."""
    body, signed, crc = request.body, sha256(), 0
    content = md5(usedforsecurity=False) if checksum == "md5" else None
    for block in body.blocks() if isinstance(body, FileSpan) else (body,):
        signed.update(block)
        if content is not None:
            content.update(block)
        elif checksum == "crc32":
            crc = zlib.crc32(block, crc)
    request.payload_hash = signed.hexdigest()
    if content is not None:
        request.headers["content-md5"] = b64encode(content.digest()).decode()
    elif checksum == "crc32":
        request.headers["x-amz-checksum-crc32"] = b64encode(crc.to_bytes(4)).decode()


def byte_view(data: object) -> memoryview | None:
    """The bytes of anything that has a buffer, such as an array."""
    try:
        view = memoryview(data)  # type: ignore[arg-type]
    except TypeError:
        return None
    with view:
        return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
