"""The options that reads and writes share, and the headers that they become."""

import json
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from hashlib import md5
from typing import Literal, NamedTuple, Self, TypedDict, get_args

from ..._base.arguments import choice, utc
from ..._base.config import Checksum
from ..._base.sigv4 import EMPTY_HASH, encode_query
from ..._core.request import Request
from ..._stores import Need, Route
from ...errors import InvalidArgument
from .headers import header_value, metadata_headers, pairs, quoted_etag
from .target import Target

SSE = "x-amz-server-side-encryption"
KMS_KEY = f"{SSE}-aws-kms-key-id"


class Encryption:
    """Server-side encryption. Build one with `s3()`, `kms()` or `customer()`."""

    __slots__ = ("_bucket_settings", "_headers")

    _headers: dict[str, str]
    _bucket_settings: str  # the rest of the rule that `get_encryption` read, as XML, so that writing it back keeps that

    @classmethod
    def s3(cls) -> Self:
        """Return encryption with a key that the store manages (SSE-S3)."""
        return cls._of({SSE: "AES256"})

    @classmethod
    def kms(cls, key_id: str | None = None, *, context: Mapping[str, str] | None = None) -> Self:
        """Return encryption with a key of the store's KMS (SSE-KMS).

        Args:
            key_id: The key. By default the store's own choice.
            context: The encryption context: names and values that are bound to the object's key.
        """
        headers = {SSE: "aws:kms"}
        if key_id is not None:
            headers[KMS_KEY] = header_value(key_id, "key_id")
        if context:
            headers[f"{SSE}-context"] = b64encode(json.dumps(dict(pairs(context, "context"))).encode()).decode()
        return cls._of(headers)

    @classmethod
    def customer(cls, key: bytes) -> Self:
        """Return encryption with your own key, which every read must pass too (SSE-C). It needs https.

        Args:
            key: The key's 32 bytes.

        Raises:
            InvalidArgument: If it is anything else.
        """
        if not isinstance(key, bytes | bytearray) or len(key) != 32:
            raise InvalidArgument("a customer key must be exactly 32 bytes")
        fingerprint = md5(key, usedforsecurity=False).digest()
        values = {"algorithm": "AES256", "key": b64encode(key).decode(), "key-md5": b64encode(fingerprint).decode()}
        return cls._of({f"{SSE}-customer-{name}": value for name, value in values.items()})

    @classmethod
    def _of(cls, headers: dict[str, str]) -> Self:
        encryption = cls()
        encryption._headers = headers
        return encryption

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encryption) and self._headers == other._headers

    def __hash__(self) -> int:
        return hash(frozenset(self._headers.items()))

    def __repr__(self) -> str:
        return f"<Encryption {self._headers.get(SSE, 'with a customer key')}>"


@dataclass(frozen=True, slots=True)
class Retention:
    """Keeps a version from being deleted.

    Attributes:
        mode: `bypass_governance` can override `"governance"`. Nobody can shorten `"compliance"`.
        until: When it ends, as an aware `datetime`.
    """

    mode: Literal["governance", "compliance"]
    until: datetime

    def _texts(self) -> tuple[str, str]:
        mode = choice(self.mode, "mode", "GOVERNANCE", "COMPLIANCE")
        return mode, f"{utc(self.until, 'until'):%Y-%m-%dT%H:%M:%SZ}"


class ObjectOptions(TypedDict, total=False):
    """What is stored with an object. By default each is left unset.

    Attributes:
        content_type: The media type, such as `image/png`.
        content_encoding: How you have encoded the bytes, such as `gzip`. The client never compresses them.
        content_disposition: Whether a browser shows or saves it, such as `attachment; filename="a.pdf"`.
        content_language: Its language, such as `en-GB`.
        cache_control: How caches may keep it, such as `max-age=3600`.
        metadata: Your own names and values, 2,048 bytes in all. Names come back in lower case.
        tags: The object's tags. Where the store would drop them, a second request sets them, which is not atomic.
        storage_class: As the store names it, such as `STANDARD`.
        encryption: Server-side encryption. By default the bucket's.
        retention: Keep this version from being deleted for a time. The bucket needs object lock.
        legal_hold: Keep it from being deleted until the hold is lifted. The bucket needs object lock.
    """

    content_type: str | None
    content_encoding: str | None
    content_disposition: str | None
    content_language: str | None
    cache_control: str | None
    metadata: Mapping[str, str] | None
    tags: Mapping[str, str] | None
    storage_class: str | None
    encryption: Encryption | None
    retention: Retention | None
    legal_hold: bool


class WriteOptions(ObjectOptions, total=False):
    """`ObjectOptions`, and a condition. If that does not hold, the write raises `PreconditionFailed`.

    Attributes:
        if_absent: Write only if the key is free. By default any object there is replaced.
        if_match: Write only over the object that has this ETag.
    """

    if_absent: bool
    if_match: str | None


class ReadOptions(TypedDict, total=False):
    """Which version to read, and on what condition. By default the latest, on none.

    Attributes:
        version_id: The version to read.
        if_match: Raise `PreconditionFailed` unless the object has this ETag.
        if_none_match: Raise `NotModified` if it has this ETag.
        if_modified_since: Raise `NotModified` unless it was written after this aware `datetime`.
        if_unmodified_since: Raise `PreconditionFailed` if it was written after this aware `datetime`.
        encryption: The `Encryption.customer` key that the object was written with.
    """

    version_id: str | None
    if_match: str | None
    if_none_match: str | None
    if_modified_since: datetime | None
    if_unmodified_since: datetime | None
    encryption: Encryption | None


CONTENT_OPTIONS = ("content_type", "content_encoding", "content_disposition", "content_language", "cache_control")
CONTENT_HEADERS = [name.replace("_", "-") for name in CONTENT_OPTIONS]
_HEADER_OF = dict(zip(CONTENT_OPTIONS, CONTENT_HEADERS, strict=True), storage_class="x-amz-storage-class")


def refuse_unknown(options: Mapping[str, object], known: frozenset[str]) -> None:
    """Reject unknown keyword arguments: Python does not check those that a `TypedDict` describes."""
    if not options.keys() <= known:
        unknown = min(options.keys() - known)
        raise TypeError(f"unexpected keyword argument {unknown!r}; the options are {', '.join(sorted(known))}")


def _object_headers(target: Target, options: ObjectOptions) -> dict[str, str]:
    """The headers that create an object."""
    headers = {}
    for name, value in options.items():
        if value is not None and name in _HEADER_OF:
            headers[_HEADER_OF[name]] = header_value(value, name)  # type: ignore[arg-type]
    if "aws-chunked" in headers.get("content-encoding", "").lower():
        raise InvalidArgument("content_encoding cannot hold aws-chunked, which stores take for the framing of the body")
    if metadata := options.get("metadata"):
        headers |= metadata_headers(metadata)
    if tags := options.get("tags"):
        target.require("PutObjectTagging")
        headers["x-amz-tagging"] = encode_query(pairs(tags, "tags"))
    if (encryption := options.get("encryption")) is not None:
        headers |= customer_key_headers(target, encryption) or encryption._headers
    if options.get("retention") or options.get("legal_hold"):
        target.require("PutObjectRetention")
    if retention := options.get("retention"):
        if not isinstance(retention, Retention):
            raise InvalidArgument("retention must be a Retention(mode, until)")
        headers["x-amz-object-lock-mode"], headers["x-amz-object-lock-retain-until-date"] = retention._texts()
    if options.get("legal_hold"):
        headers["x-amz-object-lock-legal-hold"] = "ON"
    return headers


def customer_key_headers(target: Target, encryption: Encryption | None) -> dict[str, str]:
    """The SSE-C headers that reads and parts must repeat. Empty for other kinds of encryption."""
    if encryption is None:
        return {}
    if not isinstance(encryption, Encryption):
        raise InvalidArgument("encryption must come from Encryption.s3(), .kms() or .customer()")
    if SSE in encryption._headers:
        return {}
    if any(origin.scheme != "https" for origin in target.config.endpoints):
        raise InvalidArgument("a customer key would cross the network in the clear: use an https endpoint")
    return dict(encryption._headers)


def _conditions(if_absent: bool, if_match: str | None) -> dict[str, str]:
    if if_match is None:
        return {"if-none-match": "*"} if if_absent else {}
    if if_absent:
        raise InvalidArgument("if_absent and if_match can never both hold: pass one")
    return {"if-match": quoted_etag(if_match, "if_match")}


class Write(NamedTuple):
    """The checked options of one write, as the headers that each of its requests needs."""

    key: str
    headers: dict[str, str]  # for the request that creates the object or begins its upload
    conditions: dict[str, str]  # for the request that makes the object visible
    customer_key: dict[str, str]  # for every request
    checksum: str
    route: Route = Route.PUT  # this and the rest are set by `route.choose`
    needs: frozenset[Need] = frozenset()
    doubts: frozenset[Need] = frozenset()  # beyond the table's, since this identity may not ask about the bucket

    @property
    def encryption(self) -> Encryption | None:
        """What a read of the object must pass."""
        return Encryption._of(self.customer_key) if self.customer_key else None


def plan_write(target: Target, key: str, options: WriteOptions, checksum: Checksum) -> Write:
    """Check the options of a write."""
    kind = checksum if checksum == "auto" else choice(checksum, "checksum", *get_args(Checksum))
    if not options:
        return Write(key, {}, {}, {}, kind)
    refuse_unknown(options, WriteOptions.__optional_keys__)
    headers = _object_headers(target, options)
    conditions = _conditions(options.get("if_absent", False), options.get("if_match"))
    if kind in ("sha256", "none") and (options.get("retention") or options.get("legal_hold")):
        kind = "md5"  # stores lock an object only if it comes with an MD5 or a CRC
    return Write(key, headers, conditions, customer_key_headers(target, options.get("encryption")), kind)


def read_request(target: Target, method: str, key: str, options: ReadOptions, extra_headers: dict[str, str]) -> Request:
    """A GET or HEAD of an object. A GET's body is left for a `Reader`."""
    operation, is_get = ("GetObject", True) if method == "GET" else ("HeadObject", False)
    if not options:
        return Request(operation, method, target.name, target.path(key), "", extra_headers, b"", EMPTY_HASH, is_get)
    refuse_unknown(options, ReadOptions.__optional_keys__)
    headers = customer_key_headers(target, options.get("encryption")) | extra_headers
    for name in ("if_match", "if_none_match"):
        if (etag := options.get(name)) is not None:
            headers[name.replace("_", "-")] = quoted_etag(etag, name)  # type: ignore[arg-type]
    for name in ("if_modified_since", "if_unmodified_since"):
        if (moment := options.get(name)) is not None:
            from email.utils import format_datetime  # slow to import

            headers[name.replace("_", "-")] = format_datetime(utc(moment, name), usegmt=True)  # type: ignore[arg-type]
    request = target.request(operation, method, key, {"versionId": options.get("version_id")}, headers)
    return request._replace(stream=is_get)


def governance_header(bypass: bool) -> dict[str, str]:
    """The header that lets a permitted caller bypass governance retention."""
    return {"x-amz-bypass-governance-retention": "true"} if bypass else {}
