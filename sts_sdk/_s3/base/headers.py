"""Encodes and decodes header values, metadata, tags and ETags."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from quopri import decodestring

from ..._base.arguments import utf8
from ..._stores import COMMAND_METADATA
from ...errors import InvalidArgument

META = "x-amz-meta-"
WRITE_ID = "x-amz-meta-sts-write-id"  # lets a conditional write recognise itself after a lost reply
# Stored with an object, but not its user's: a link signs the absence of a command, which a store may keep as empty.
OUR_METADATA = frozenset([WRITE_ID, *(META + name for name in COMMAND_METADATA)])
MAX_METADATA = 2048
MAX_HEADER = 8192
MAX_PAIRS = 80 << 10  # a bucket's 50 tags, at their longest

_CONTROL = re.compile("[\x00-\x1f\x7f\x85\u2028\u2029]")
_WEAK = re.compile(r'\bW/(?=")')
_NAME = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")
_ENCODED_WORD = re.compile(r"=\?utf-8\?([bq])\?([^?\s]*)\?=(?:\s+(?==\?))?", re.IGNORECASE)


def header_value(value: str, name: str) -> str:
    """Check that `value` is safe in a header, and strip it."""
    if len(utf8(value, name)) > MAX_HEADER:
        raise InvalidArgument(f"{name} is longer than the limit of {MAX_HEADER:,} bytes")
    if _CONTROL.search(value):
        raise InvalidArgument(f"{name} holds a line break or another control character")
    return value.strip()


def header_name(name: str, what: str) -> str:
    """A header's name, in lower case."""
    if not isinstance(name, str) or not name.isascii() or not _NAME.fullmatch(name.lower()):
        raise InvalidArgument(f"{what} {name!r:.80} must be ASCII letters, digits and signs such as - _ .")
    return name.lower()


def metadata_headers(metadata: Mapping[str, str]) -> dict[str, str]:
    """Metadata as headers. Values that HTTP cannot carry unchanged are RFC 2047 encoded, as AWS expects."""
    headers: dict[str, str] = {}
    for name, value in pairs(metadata, "metadata").items():
        header = META + header_name(name, "the metadata name").removeprefix(META)
        if header in headers or header == WRITE_ID:
            raise InvalidArgument(f"the metadata name {name!r} is taken (names ignore letter case)")
        if header.removeprefix(META) in COMMAND_METADATA:
            raise InvalidArgument(f"the metadata name {name!r} makes some stores write other keys: use another name")
        if header_value(value, f"metadata {name!r}") != value or not value.isascii() or "=?" in value:
            value = f"=?UTF-8?B?{b64encode(value.encode()).decode()}?="
        headers[header] = value
    if (size := sum(len(name) - len(META) + len(value) for name, value in headers.items())) > MAX_METADATA:
        raise InvalidArgument(f"the metadata takes {size:,} bytes when encoded, and S3 allows {MAX_METADATA:,}")
    return headers


def metadata_text(value: str) -> str:
    """Decode RFC 2047, as we and AWS write it."""

    def decode(word: re.Match[str]) -> str:
        try:
            return (b64decode(word[2]) if word[1] in "bB" else decodestring(word[2].encode(), True)).decode()
        except ValueError:
            return word[0]

    return _ENCODED_WORD.sub(decode, value)


def pairs(mapping: Mapping[str, str], name: str) -> Mapping[str, str]:
    """Check that `mapping` maps strings to strings."""
    if not isinstance(mapping, Mapping):
        raise InvalidArgument(f"{name} must be a dict of text to text, not {type(mapping).__name__}")
    size = 0
    for key, value in mapping.items():
        size += 1 + len(utf8(key, f"a name in {name}")) + len(utf8(value, f"{name} {key!r:.80}"))
        if size > MAX_PAIRS:
            raise InvalidArgument(f"{name} takes over {MAX_PAIRS:,} bytes, which is more than a store holds")
    return mapping


def quoted_etag(etag: str, name: str) -> str:
    """An ETag for a condition, given with or without its quotes."""
    if not (etag := header_value(etag, name)):
        raise InvalidArgument(f"{name} is empty: pass an ETag, or None for no condition")
    etag = _WEAK.sub("", etag)  # the store never saw the mark that a proxy added
    return etag if etag == "*" or etag.endswith('"') else f'"{bare_etag(etag)}"'


def bare_etag(etag: str | None) -> str:
    """An ETag as we return it: stores disagree about the quotes, and proxies put `W/` before them."""
    return (etag or "").removeprefix("W/").strip('"')


def lists_etag(condition: str, etag: str) -> bool:
    """Whether the value of `If-Match` or `If-None-Match` names an ETag, or any."""
    return any(bare_etag(one.strip()) in ("*", etag) for one in condition.split(","))
