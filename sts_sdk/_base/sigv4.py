"""AWS Signature Version 4, in header and query form. No I/O and no clock."""

import string
import time
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Literal, NamedTuple
from urllib.parse import quote

from ..models import Credentials

ALGORITHM = "AWS4-HMAC-SHA256"
EMPTY_HASH = sha256().hexdigest()
UNSIGNED = "UNSIGNED-PAYLOAD"

_UNRESERVED = f"{string.ascii_letters}{string.digits}_.~-".encode()
_INNER_PAD = bytes(byte ^ 0x36 for byte in range(256))
_OUTER_PAD = bytes(byte ^ 0x5C for byte in range(256))


class AbsentHeaders(NamedTuple):
    """Headers that a link names in `X-Amz-SignedHeaders` and nobody sends, so that adding one breaks its signature.

    `reading` is what the store does about a missing one when it builds the canonical request: it takes the value from
    a parameter of that name ("in query"), keeps only its name ("named"), or leaves it out altogether ("skipped").
    """

    names: tuple[str, ...]
    reading: Literal["in query", "named", "skipped"]
    defaults: tuple[tuple[str, str], ...] = ()  # for the query, where an empty value would be stored

    def without(self, name: str) -> "AbsentHeaders":
        """The same, but a request may have the header `name`."""
        return self._replace(names=tuple(other for other in self.names if other != name))


NONE_ABSENT = AbsentHeaders((), "skipped")


class SigningKey:
    """The derived key and scope for one set of credentials, day, region and service."""

    __slots__ = ("_inner", "_outer", "credential", "day", "region", "scope", "service", "token")

    def __init__(self, credentials: Credentials, day: str, region: str, service: str):
        self.day, self.region, self.service = day, region, service
        self.scope = f"{day}/{region}/{service}/aws4_request"
        self.credential = f"{credentials.access_key}/{self.scope}"
        self.token = credentials.session_token
        key = f"AWS4{credentials.secret_key}".encode()
        for part in (day, region, service, "aws4_request"):
            inner, outer = _pads(key)
            key = sha256(outer + sha256(inner + part.encode()).digest()).digest()
        self._inner, self._outer = map(sha256, _pads(key))

    def sign(self, text: str) -> str:
        """The HMAC-SHA256 of `text`, in hex."""
        inner, outer = self._inner.copy(), self._outer.copy()
        inner.update(text.encode())
        outer.update(inner.digest())
        return outer.hexdigest()


def _pads(key: bytes) -> tuple[bytes, bytes]:
    """HMAC's two keyed blocks (RFC 2104). The `hmac` module spends most of its time setting up OpenSSL."""
    block = (key if len(key) <= 64 else sha256(key).digest()).ljust(64, b"\0")
    return block.translate(_INNER_PAD), block.translate(_OUTER_PAD)


@lru_cache(maxsize=4)
def timestamp(second: int) -> str:
    """A Unix time as SigV4 writes it."""
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))


def encode_path(path: str) -> str:
    """Percent-encode a path, once, with nothing normalised."""
    return quote(path)


def _encode(text: str) -> str:
    """A faster `quote` for tokens and policies, which are long but have few distinct characters to escape."""
    if not text.isascii():
        return quote(text, "")
    if not text.isalnum() and (reserved := text.encode().translate(None, _UNRESERVED)):
        for byte in sorted(set(reserved), key=ord("%").__ne__):  # "%" must be escaped first
            text = text.replace(chr(byte), f"%{byte:02X}")
    return text


def encode_query(parameters: Mapping[str, str | None]) -> str:
    """A query in canonical form, so that one string is both signed and sent. `None` values are left out."""
    pairs = [(_encode(name), _encode(value)) for name, value in parameters.items() if value is not None]
    return "&".join(map("=".join, sorted(pairs)))


def sign_headers(
    key: SigningKey, stamp: str, method: str, path: str, query: str, headers: dict[str, str], payload_hash: str
) -> None:
    """Sign all of `headers` (lower-case names, `host` among them), and add the date, token and signature."""
    headers["x-amz-date"] = stamp
    if key.token:
        headers["x-amz-security-token"] = key.token
    names, template = _header_layout(tuple(headers))
    block = _fill(template, headers)
    signature = _signature(key, stamp, f"{method}\n{path}\n{query}\n{block}\n{names}\n{payload_hash}")
    headers["authorization"] = f"{ALGORITHM} Credential={key.credential}, SignedHeaders={names}, Signature={signature}"


def sign_query(
    key: SigningKey,
    stamp: str,
    method: str,
    path: str,
    query: str,
    headers: Mapping[str, str],
    payload_hash: str,
    expires: int,
    absent: AbsentHeaders = NONE_ABSENT,
) -> str:
    """Return `query` with a signature that lasts `expires` seconds, and binds `headers` and the lack of `absent`."""
    listed, names, template, stand_ins = _link_layout(tuple(headers), absent)
    signed = _signing_parameters(key, stamp, expires, listed)
    if query:
        signed = "&".join(sorted(f"{signed}&{query}".split("&"), key=lambda pair: pair.split("=")))
    signed += stand_ins  # their names start with "x-", which sorts last
    signature = _signature(
        key, stamp, f"{method}\n{path}\n{signed}\n{_fill(template, headers)}\n{names}\n{payload_hash}"
    )
    return f"{signed}&X-Amz-Signature={signature}"


@lru_cache(maxsize=256)
def _link_layout(sent: tuple[str, ...], absent: AbsentHeaders) -> tuple[str, str, str, str]:
    """The headers that the link lists, those of its canonical request, their template, and more of the query."""
    names, template = _header_layout(sent)
    listed = ";".join(sorted((*sent, *absent.names)))
    if absent.reading != "in query":
        return listed, listed if absent.reading == "named" else names, template, ""
    values = dict.fromkeys(absent.names, "") | dict(absent.defaults)
    lines = [*template.splitlines(keepends=True), *[f"{name}:{value}\n" for name, value in values.items()]]
    return listed, listed, "".join(sorted(lines, key=lambda line: line.split(":"))), f"&{encode_query(values)}"


@lru_cache(maxsize=64)
def _signing_parameters(key: SigningKey, stamp: str, expires: int, names: str) -> str:
    """The `X-Amz-*` query parameters. Cached, since links signed in the same second share them."""
    token = f"&X-Amz-Security-Token={_encode(key.token)}" if key.token else ""
    return (
        f"X-Amz-Algorithm={ALGORITHM}&X-Amz-Credential={_encode(key.credential)}&X-Amz-Date={stamp}"
        f"&X-Amz-Expires={expires}{token}&X-Amz-SignedHeaders={_encode(names)}"
    )


def _fill(template: str, headers: Mapping[str, str]) -> str:
    block = template.format(*headers.values())
    if " " in block or not block.isascii():
        block = template.format(*[" ".join(value.split()) for value in headers.values()])
    return block


@lru_cache(maxsize=256)
def _header_layout(names: tuple[str, ...]) -> tuple[str, str]:
    """The list of signed headers, and a template for their canonical form. Header names hold no braces."""
    order = sorted(range(len(names)), key=names.__getitem__)
    return ";".join(sorted(names)), "".join(f"{names[index]}:{{{index}}}\n" for index in order)


def _signature(key: SigningKey, stamp: str, canonical_request: str) -> str:
    return key.sign(f"{ALGORITHM}\n{stamp}\n{key.scope}\n{sha256(canonical_request.encode()).hexdigest()}")
