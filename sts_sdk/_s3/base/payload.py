"""The body of a request, and its digests."""

from base64 import b64encode
from hashlib import md5, sha256
from typing import cast

from ..._base.crc import as_base64, crc32
from ..._base.sigv4 import UNSIGNED
from ..._base.threads import off_loop
from ..._core.request import Request
from ..._http.file_range import FileRange
from ..._http.reply import Body
from ..._stores import CRC32, MD5, SHA256, Digests

CRC_HEADER = "x-amz-checksum-crc32"
NAMED_DIGESTS = {"sha256": SHA256, "md5": SHA256 | MD5, "crc32": SHA256 | CRC32, "none": Digests()}

_HASH_ON_LOOP = 128 << 10


async def with_body(request: Request, body: Body, digests: Digests) -> Request:
    """`request` with a body and its digests. Large bodies are hashed on a thread."""
    hashed, headers = digest(body, digests) if is_quick(body, digests) else await off_loop(digest, body, digests)
    return request._replace(headers={**request.headers, **headers}, body=body, payload_hash=hashed)


def is_quick(body: Body, digests: Digests) -> bool:
    """Whether `digest` may run on the event loop."""
    return not digests or (len(body) <= _HASH_ON_LOOP and not isinstance(body, FileRange))


def digest(body: Body, digests: Digests) -> tuple[str, dict[str, str]]:
    """The payload hash to sign, and the headers for the other digests, from one pass over `body`."""
    signed = sha256() if "sha256" in digests else None
    content = md5(usedforsecurity=False) if "md5" in digests else None
    crc = 0 if "crc32" in digests else None
    for block in body.blocks() if digests and isinstance(body, FileRange) else (cast(bytes, body),):
        if signed is not None:
            signed.update(block)
        if content is not None:
            content.update(block)
        if crc is not None:
            crc = crc32(block, crc)
    headers = {} if crc is None else {CRC_HEADER: as_base64(crc)}
    if content is not None:
        headers["content-md5"] = b64encode(content.digest()).decode()
    return UNSIGNED if signed is None else signed.hexdigest(), headers


def byte_view(data: object) -> memoryview | None:
    """The bytes of anything that has a buffer, such as an array."""
    try:
        view = memoryview(data)  # type: ignore[arg-type]
    except TypeError:
        return None
    with view:
        return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
