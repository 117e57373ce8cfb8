"""The table of what each kind of store keeps of a write, on each route."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum


class Route(StrEnum):
    """A way to make an object."""

    PUT = "in one request"
    PARTS = "in an upload in parts"
    COPY = "in a copy"
    COPY_IN_PARTS = "in a copy in parts"


class Need(StrEnum):
    """What a write asks of the store. The values name them in errors."""

    OBJECT = "the object"
    VERSION_ID = "the version id in its reply"
    IF_ABSENT = "if_absent"
    IF_MATCH = "if_match"
    IF_PRESENT = "if_match on a missing key"
    TAGS = "tags"
    LOCK = "retention or legal_hold"
    ENCRYPTION = "encryption"
    METADATA = "metadata or storage_class"
    UNDERSCORE = "a '_' in a metadata name"
    EMPTY_VALUE = "an empty metadata value"
    REPLACEMENT = "new headers, metadata or tags"
    ONTO_ITSELF = "a copy onto itself"
    MARKER = "a key that ends in '/'"
    MARKER_CONTENT = "a body, metadata or tags under a key that ends in '/'"
    GZIP = "content_encoding gzip with no no-transform in cache_control"
    GZIP_BYTES = "a source whose bytes are gzip"
    LONG_NAME = "a name of over 246 bytes"
    OVER_5_GB = "over 5 GB"


Table = Mapping[Need, tuple[Route, ...]]
Digests = frozenset[str]

SHA256, MD5, CRC32 = Digests(["sha256"]), Digests(["md5"]), Digests(["crc32"])

_ALL = tuple(Route)
_COPIES = (Route.COPY, Route.COPY_IN_PARTS)
_IN_PARTS = (Route.PARTS, Route.COPY_IN_PARTS)
_ALL_BUT_PUT = (Route.PARTS, *_COPIES)


def _conditions(*routes: Route) -> dict[Need, tuple[Route, ...]]:
    return dict.fromkeys((Need.IF_ABSENT, Need.IF_MATCH, Need.IF_PRESENT), routes)


@dataclass(frozen=True, slots=True, kw_only=True)
class WriteRules:
    """A route keeps every need, unless one of the tables lists it."""

    drops: Table = field(default_factory=dict)  # the write takes another route, or is refused
    doubts: Table = field(default_factory=dict)  # the client looks first, or reads back
    follow_ups: Table = field(default_factory=dict)  # dropped, but a second request can supply it
    drops_with_versioning: Mapping[str, Table] = field(default_factory=dict)  # by the bucket's versioning status
    # Rules for other releases, by the headers that show one. A profile's own hold until a reply does.
    releases: "tuple[tuple[Mapping[bytes, str], WriteRules], ...]" = ()

    # Keys
    rewritten_keys: re.Pattern[str] | None = None  # taken for another key
    hidden_keys: re.Pattern[str] | None = None  # the store's own names, which no listing shows
    marker_shares_path_with_object: bool = False  # a write or delete of `a/` then reaches the object `a`
    turns_object_into_folder: bool = False  # or otherwise loses one, when `a/b` is written beside `a`
    destroys_keys_below: bool = False  # `a/b`, when `a` is written or deleted
    loses_suspended_write_to_folder: bool = False  # with versioning suspended, writing `a` beside `a/b` loses `a`
    has_unsorted_versions: bool = False
    locking_drops_etag: bool = False  # of an object that is there
    types_safe_for_gzip: tuple[str, ...] = ()  # content types under which no route drops `GZIP_BYTES`

    # Deletes
    deletes_marker_for_key: bool = False  # `a/`, if there is no `a`
    deletes_object_above: bool = False  # `a`, if there is no `a/b`
    checks_batch_delete: bool = True  # each key, against the policy
    overlooks_unknown_version: bool = False  # and removes the current object
    picks_wrong_successor: bool = False  # of a deleted version: it passes over delete markers, and the one with no id
    hides_successor_in_parts: bool = False  # a multipart version that becomes the latest again is not listed

    # The form of requests
    digests: Digests = SHA256 | MD5  # the cheapest that it is known to check. Any store takes these, and checks one
    needs_md5: bool = False  # it checks no other digest
    needs_unquoted_if_match: bool = False
    command_metadata: tuple[str, ...] = ()  # metadata names that make a PUT write other keys
    needs_equal_parts: bool = False  # all but the last
    has_full_object_crc: bool = True
    takes_source_condition_on_part: bool = True  # in UploadPartCopy
    needs_every_part_named: bool = False  # in Complete, so no part can be left out of the object

    def shown_by(self, header: Callable[[bytes], str | None]) -> "WriteRules | None":
        """The rules of the release that a reply's headers show, if any."""
        for fingerprint, rules in self.releases:
            if all(re.fullmatch(pattern, header(name) or "") for name, pattern in fingerprint.items()):
                return rules
        return None


UNKNOWN = WriteRules(
    drops=_conditions(*_COPIES),
    doubts={
        **_conditions(*_ALL),
        **dict.fromkeys((Need.TAGS, Need.LOCK, Need.ENCRYPTION, Need.METADATA, Need.MARKER), _ALL),
        Need.REPLACEMENT: _COPIES,
        Need.VERSION_ID: _ALL_BUT_PUT,
    },
    marker_shares_path_with_object=True,
    deletes_object_above=True,
    overlooks_unknown_version=True,
)

_MINIO = WriteRules(
    drops=_conditions(Route.COPY),
    doubts={Need.IF_PRESENT: _ALL},
    drops_with_versioning={
        "Enabled": {Need.MARKER_CONTENT: _ALL},  # it keeps one version of a marker
        "Suspended": {Need.ONTO_ITSELF: (Route.COPY,)},  # it changes the old version
    },
    hidden_keys=re.compile(r"__XLDIR__(?:/|\Z)"),
    command_metadata=("snowball-auto-extract",),
    digests=CRC32,
)
# Its own rate limit headers came after `If-None-Match: *`. Those of gateways also say when the limit is reset.
_MINIO_SINCE_MID_2024 = {b"x-ratelimit-limit": r"\d+", b"x-ratelimit-remaining": r"\d+", b"x-ratelimit-reset": ""}
_ANY_MINIO = replace(
    _MINIO,
    drops={**_MINIO.drops, Need.LOCK: (Route.COPY,)},
    doubts=_conditions(*_ALL),
    digests=SHA256 | CRC32,  # the oldest pass over a CRC
    releases=((_MINIO_SINCE_MID_2024, _MINIO),),
)
_OLD_MINIO = replace(_ANY_MINIO, turns_object_into_folder=True, destroys_keys_below=True, digests=SHA256)
MINIO = replace(_ANY_MINIO, releases=(*_ANY_MINIO.releases, ({b"x-xss-protection": ".+"}, _OLD_MINIO)))

_SEAWEEDFS = WriteRules(
    drops={
        **_conditions(Route.COPY),
        Need.REPLACEMENT: (Route.COPY,),
        Need.LOCK: (Route.COPY,),
        Need.ENCRYPTION: _COPIES,
        Need.GZIP_BYTES: _COPIES,  # it may inflate them, and keep the old size and ETag
        Need.EMPTY_VALUE: (Route.PUT,),
        Need.MARKER: _ALL_BUT_PUT,
        Need.MARKER_CONTENT: _ALL,
    },
    doubts={Need.LOCK: _IN_PARTS},
    drops_with_versioning={"Suspended": {Need.OBJECT: _IN_PARTS}},  # reads go on getting the old one
    rewritten_keys=re.compile(r"\\"),
    hidden_keys=re.compile(r"(?:(?:^|/)\.uploads|\.versions)(?:/|\Z)"),
    marker_shares_path_with_object=True,
    turns_object_into_folder=True,
    overlooks_unknown_version=True,
    types_safe_for_gzip=("application/gzip", "application/octet-stream"),
    deletes_marker_for_key=True,
    picks_wrong_successor=True,
    checks_batch_delete=False,
    digests=MD5,
    needs_md5=True,
    has_full_object_crc=False,
    takes_source_condition_on_part=False,  # it never holds for a source that was uploaded in parts
)
SEAWEEDFS = replace(
    _SEAWEEDFS,
    drops={**_SEAWEEDFS.drops, Need.MARKER: _ALL},
    doubts={**_SEAWEEDFS.doubts, **_conditions(*_ALL), Need.OBJECT: _ALL},
    drops_with_versioning={"Suspended": {Need.OBJECT: _ALL_BUT_PUT}, "Enabled": {Need.LONG_NAME: _ALL}},
    loses_suspended_write_to_folder=True,
    hides_successor_in_parts=True,
    has_unsorted_versions=True,
    locking_drops_etag=True,
    releases=(({b"x-amz-request-id": "[0-9A-F]{24}"}, _SEAWEEDFS),),
)

CEPH = WriteRules(
    drops={**_conditions(*_ALL_BUT_PUT), Need.LOCK: _ALL_BUT_PUT, Need.ENCRYPTION: _COPIES, Need.UNDERSCORE: _ALL},
    doubts={Need.LOCK: (Route.PUT,), Need.VERSION_ID: _ALL_BUT_PUT},
    follow_ups={Need.TAGS: _ALL_BUT_PUT},
    drops_with_versioning=dict.fromkeys(("Enabled", "Suspended"), _conditions(Route.PUT)),
    digests=SHA256,
    needs_unquoted_if_match=True,
    needs_every_part_named=True,
)

AWS = WriteRules(drops=_conditions(Route.COPY), digests=CRC32)

R2 = WriteRules(
    drops={**_conditions(Route.COPY), Need.GZIP: _ALL},  # it would serve the object inflated
    digests=MD5,
    needs_equal_parts=True,
    has_full_object_crc=False,
    takes_source_condition_on_part=False,
)

GCS = WriteRules(drops=_conditions(*_ALL), digests=MD5, has_full_object_crc=False)

# A key that some store treats in its own way. Before one is written, the client must know which store it has.
is_special_key = re.compile(r"\\|/\Z|__XLDIR__|\.uploads|\.versions").search
