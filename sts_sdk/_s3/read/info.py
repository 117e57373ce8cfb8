"""An object's metadata. Headers are decoded only when they are read."""

from datetime import datetime

from ..._core.clock import http_date
from ...errors import ProtocolError
from ..base.headers import META, OUR_METADATA, bare_etag, metadata_text
from ..base.ranges import CONTENT_RANGE


class ObjectInfo:
    """An object's size, ETag, content headers and metadata.

    Attributes:
        key: The object's key.
    """

    __slots__ = ("_headers", "_raw_headers", "key")

    def __init__(self, key: str, raw_headers: dict[bytes, bytes]):
        self.key = key
        self._raw_headers = raw_headers
        self._headers: dict[str, str] | None = None

    @property
    def headers(self) -> dict[str, str]:
        """Every header of the reply, by lower-case name."""
        if self._headers is None:
            self._headers = decode_headers(self._raw_headers)
        return self._headers

    @property
    def size(self) -> int:
        """The size of the whole object in bytes, also when only a range was read."""
        if found := CONTENT_RANGE.fullmatch(self.headers.get("content-range", "")):
            return int(found[3])
        if not (length := self.headers.get("content-length", "")).isdecimal():
            raise ProtocolError(f"the store did not say how large {self.key!r} is")
        return int(length)

    @property
    def etag(self) -> str:
        """The ETag, without quotes."""
        return bare_etag(self.headers.get("etag"))

    @property
    def last_modified(self) -> datetime:
        """When it was written, to the second."""
        try:
            return http_date(self.headers.get("last-modified", ""))
        except ValueError:
            raise ProtocolError(f"the store gave no readable Last-Modified for {self.key!r}") from None

    @property
    def metadata(self) -> dict[str, str]:
        """The user metadata. Names are in lower case."""
        found = [name for name in self.headers if name.startswith(META) and name not in OUR_METADATA]
        return {name.removeprefix(META): metadata_text(self.headers[name]) for name in found}

    @property
    def content_type(self) -> str | None:
        """The media type."""
        return self.headers.get("content-type")

    @property
    def content_encoding(self) -> str | None:
        """The stored encoding. The SDK never decompresses the body."""
        return self.headers.get("content-encoding")

    @property
    def content_disposition(self) -> str | None:
        """The stored `Content-Disposition`."""
        return self.headers.get("content-disposition")

    @property
    def content_language(self) -> str | None:
        """The stored `Content-Language`."""
        return self.headers.get("content-language")

    @property
    def cache_control(self) -> str | None:
        """The stored `Cache-Control`."""
        return self.headers.get("cache-control")

    @property
    def version_id(self) -> str | None:
        """The version, in a bucket with versioning."""
        return self.headers.get("x-amz-version-id")

    def __repr__(self) -> str:
        return f"ObjectInfo(key={self.key!r}, etag={self.etag!r})"


class Object:
    """What `get` returns.

    Attributes:
        data: The bytes of the object, or of the range.
        info: The object's metadata.
    """

    __slots__ = ("data", "info")

    def __init__(self, data: bytes, info: ObjectInfo):
        self.data = data
        self.info = info

    def __repr__(self) -> str:
        return f"Object(key={self.info.key!r}, {len(self.data):,} bytes)"


def decode_headers(raw_headers: dict[bytes, bytes]) -> dict[str, str]:
    """Headers as text, by lower-case name."""
    return {
        name.decode("latin-1").lower(): value.decode(errors="replace").strip() for name, value in raw_headers.items()
    }
