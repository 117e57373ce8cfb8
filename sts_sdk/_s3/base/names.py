"""Checks for the keys, prefixes and ids that go into requests. Any of them may come from an end user's device."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Mapping

from ..._base.arguments import nonempty, utf8
from ..._base.sigv4 import encode_query
from ...errors import InvalidArgument

MAX_KEY = 1024
MAX_ID = 2048

is_plain_key = re.compile(r"[\w~-][\w.~-]*+(?:/[\w~-][\w.~-]*+)*+", re.ASCII).fullmatch
has_dot_segment = re.compile(r"(?:^|[/\\])\s*\.\.?\s*(?:[/\\]|\Z)").search
_REWRITTEN = [
    (re.compile(r"^/").search, "starts with '/', which stores drop"),
    (re.compile(r"//").search, "has '//', which stores refuse or collapse"),
    (has_dot_segment, "has a '.' or '..' segment, which stores resolve"),
    (re.compile(r"\0").search, "has a NUL"),
]
_is_id = re.compile(rf"[!-$&-\[\]-~]{{1,{MAX_ID}}}").fullmatch  # printable ASCII without space, % and backslash
_is_base64url = re.compile(r"[\w-]+=*", re.ASCII).fullmatch
_ID_PARAMETERS = {"uploadId": "upload_id", "versionId": "version_id"}


def check_key(key: str, name: str, is_raw: bool) -> str:
    """Refuse a key or prefix that is too long or, unless `is_raw`, that some store would rewrite."""
    if (size := len(utf8(key, name))) > MAX_KEY:
        raise InvalidArgument(f"{name} takes {size:,} bytes, and S3 allows {MAX_KEY:,}")
    for has_fault, fault in () if is_raw else _REWRITTEN:
        if has_fault(key):
            raise InvalidArgument(f"{name} {key!r:.200} {fault}. Client(raw_keys=True) sends it unchanged")
    return key


def before_any_rewrite(key: str) -> str:
    """The start of `key`, up to the first thing that some store would rewrite."""
    return key[: min((found.start() for find, _ in _REWRITTEN if (found := find(key))), default=None)]


def check_id(value: str, name: str) -> str:
    """Refuse an upload id or version id that could be read as a path: some stores join it to one."""
    value = nonempty(value, name)  # without an id, the same URL would mean the latest version of the object itself
    if not _is_id(value) or has_dot_segment(value) or _hides_dot_segment(value):
        raise InvalidArgument(f"{name} {value!r:.200} is not an id that a store gave out. Pass the id unchanged")
    return value


def _hides_dot_segment(value: str) -> bool:
    """Some stores decode an id as base64url, and use what follows its first dot as a path."""
    if not _is_base64url(value) or len(value.rstrip("=")) % 4 == 1:
        return False
    decoded = urlsafe_b64decode(f"{value}==")
    return b".." in decoded.partition(b".")[2].split(b"/")


def checked_query(parameters: Mapping[str, str | None]) -> str:
    """Encode a query. Every query goes through here, so no operation can forget to check its ids."""
    ids = {
        parameter: check_id(value, name)
        for parameter, name in _ID_PARAMETERS.items()
        if (value := parameters.get(parameter)) is not None
    }
    return encode_query({**parameters, **ids})
