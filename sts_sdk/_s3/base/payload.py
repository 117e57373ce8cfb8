"""The body of a request, and its digests."""

import zlib
from base64 import b64encode
from hashlib import md5, sha256

from ..._base.sigv4 import UNSIGNED
from ..._base.threads import off_loop
from ..._core.request import Request
from ..._http.file_range import FileRange
from ..._http.reply import Body

_HASH_ON_LOOP = 128 << 10
_NO_HEADERS: dict[str, str] = {}


async def with_body(request: Request, body: Body, checksum: str) -> Request:
    """`request` with a body and its digests. Large bodies are hashed on a thread."""
    if is_quick(body, checksum):
        payload_hash, digests = digest(body, checksum)
    else:
        payload_hash, digests = await off_loop(digest, body, checksum)
    headers = {**request.headers, **digests} if digests else request.headers
    return request._replace(headers=headers, body=body, payload_hash=payload_hash)


def is_quick(body: Body, checksum: str) -> bool:
    """Whether `digest` may run on the event loop."""
    return checksum == "none" or (len(body) <= _HASH_ON_LOOP and not isinstance(body, FileRange))


def digest(body: Body, checksum: str) -> tuple[str, dict[str, str]]:
    """The SHA-256 of `body` in hex, and the header for `checksum`."""
    if checksum == "none":
        return UNSIGNED, _NO_HEADERS
    if checksum == "sha256" and not isinstance(body, FileRange):
        return sha256(body).hexdigest(), _NO_HEADERS
    signed, crc = sha256(), 0
    content = md5(usedforsecurity=False) if checksum == "md5" else None
    for block in body.blocks() if isinstance(body, FileRange) else (body,):
        signed.update(block)
        if content is not None:
            content.update(block)
        elif checksum == "crc32":
            crc = zlib.crc32(block, crc)
    if content is not None:
        return signed.hexdigest(), {"content-md5": b64encode(content.digest()).decode()}
    if checksum == "crc32":
        return signed.hexdigest(), {"x-amz-checksum-crc32": b64encode(crc.to_bytes(4)).decode()}
    return signed.hexdigest(), _NO_HEADERS


def byte_view(data: object) -> memoryview | None:
    """The bytes of anything that has a buffer, such as an array."""
    try:
        view = memoryview(data)  # type: ignore[arg-type]
    except TypeError:
        return None
    with view:
        return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
