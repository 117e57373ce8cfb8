"""A signed request for whatever the SDK does not wrap."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .._base.arguments import choice
from .._stores import MD5, SHA256
from ..errors import InvalidArgument
from .base.headers import header_name, header_value, pairs
from .base.payload import with_body
from .base.target import Target
from .read.info import decode_headers

_OURS = {"authorization", "connection", "content-length", "expect", "host", "transfer-encoding", "upgrade"}
_OURS |= {"x-amz-content-sha256", "x-amz-date", "x-amz-security-token"}


@dataclass(frozen=True, slots=True)
class Response:
    """A successful reply to `request`.

    Attributes:
        status: The HTTP status.
        headers: By lower-case name.
        body: The whole body.
    """

    status: int
    headers: dict[str, str] = field(hash=False)
    body: bytes = field(repr=False)


async def request(
    target: Target, method: str, key: str, query: Mapping[str, str], headers: Mapping[str, str], body: bytes
) -> Response:
    method = choice(method, "method", "GET", "HEAD", "PUT", "POST", "DELETE")
    checked = {header_name(name, "the header"): header_value(value, name) for name, value in headers.items()}
    if taken := checked.keys() & _OURS:
        raise InvalidArgument(f"the header {min(taken)} is set by the client itself")
    if not isinstance(body, bytes):
        raise InvalidArgument(f"body must be bytes, not {type(body).__name__}")
    call = target.request(method, method, ... if key == "" else key, pairs(query, "query"), checked)
    is_conditional = any(name.startswith("if-") for name in checked)
    call = call._replace(repeatable=method in ("GET", "HEAD") or not (method == "POST" or is_conditional))
    call = await with_body(call, body, SHA256 | MD5 if body and "content-md5" not in checked else SHA256)
    return await target.send(call, lambda reply: Response(reply.status, decode_headers(reply.raw_headers), reply.body))
