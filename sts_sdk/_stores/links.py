"""What keeps a presigned link to what it says, on each store."""

from collections.abc import Mapping
from typing import NamedTuple

from .._base.sigv4 import NONE_ABSENT, AbsentHeaders


class LinkRules(NamedTuple):
    """The guards of a strict link. Most stores act on headers that are not signed, so a link signs their absence."""

    absent_on_get: AbsentHeaders = NONE_ABSENT
    absent_on_put: AbsentHeaders = NONE_ABSENT
    sent_on_put: Mapping[str, str] = {}  # signed as usual, so the device must send them
    # The store may skip the signature of an upload whose `x-amz-content-sha256` is this. The access key and session
    # token, which every link and form shows, then suffice to write.
    unchecked_payload: str | None = None
    # Says what a proxy cut from the path, and the store checks the signature as if that were still there.
    path_prefix_header: str | None = None


_ANY_STORE = (
    "x-amz-copy-source",
    "x-amz-object-lock-legal-hold",
    "x-amz-object-lock-mode",
    "x-amz-server-side-encryption",
    "x-amz-server-side-encryption-customer-algorithm",
    "x-amz-storage-class",
    "x-amz-tagging",
)
_ACCESS = (
    "x-amz-acl",
    *[f"x-amz-grant-{right}" for right in ("full-control", "read", "read-acp", "write", "write-acp")],
)
_AS_ON_AWS = (*_ANY_STORE, *_ACCESS, "x-amz-object-lock-retain-until-date", "x-amz-website-redirect-location")
_REPLICATION = (
    "x-amz-replication-status",
    *[f"x-minio-source-{name}" for name in ("etag", "mtime", "replication-request")],
)
_OTHER_TAGGING = [f"x-{vendor}-tagging" for vendor in ("account", "container", "dho", "goog", "object", "rgw")]
# MinIO refuses metadata that is not signed, but looks only at the first of two values.
_UNPACK = "x-amz-meta-snowball-auto-extract"
_PREFIX = "x-forwarded-prefix"

NEEDS_NO_GUARD = LinkRules()  # the store refuses a request with an `x-amz-` header that is not signed
# With an ETag that no object has as its condition, an added `x-amz-copy-source` fails.
UNKNOWN = LinkRules(sent_on_put=dict.fromkeys(("x-amz-copy-if-match", "x-amz-copy-source-if-match"), '"never"'))
MINIO = LinkRules(
    absent_on_put=AbsentHeaders(
        (*_ANY_STORE, *_REPLICATION, _UNPACK), "in query", (("x-amz-storage-class", "STANDARD"),)
    ),
    unchecked_payload="STREAMING-UNSIGNED-PAYLOAD-TRAILER",
)
SEAWEEDFS = LinkRules(
    absent_on_get=AbsentHeaders((_PREFIX,), "skipped"),
    absent_on_put=AbsentHeaders((*_AS_ON_AWS, _PREFIX), "skipped"),
    path_prefix_header=_PREFIX,
)
CEPH = LinkRules(absent_on_put=AbsentHeaders((*_AS_ON_AWS, *_OTHER_TAGGING), "named"))
