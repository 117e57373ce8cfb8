"""Where stores read a policy otherwise than it is written. No store is known yet when two policies are combined."""

import re
from fnmatch import fnmatchcase

# MinIO takes the name GetObjectVersion to allow GetObject too, but not a pattern that matches only that name.
IMPLYING_ACTIONS = {"s3:GetObjectVersion": ("s3:GetObject", "s3:GetObjectVersio?")}
# MinIO ignores the resources of a statement that names one of these, though not of one with the action `*`.
SERVICES_WITHOUT_RESOURCES = ("admin:", "sts:")

# MinIO refuses a statement with one of these condition keys, unless each of its actions matches one of those listed.
_TAGGING = "GetObjectTagging PutObjectTagging DeleteObjectTagging"
_ACTIONS_BY_KEY = {
    "prefix|delimiter|max-keys": "ListBucket ListBucketVersions",
    "versionid": f"GetObject GetObjectVersion PutObject DeleteObject DeleteObjectVersion {_TAGGING}",
    "ExistingObjectTag.*": f"GetObject GetObjectVersion GetObjectAttributes {_TAGGING}",
    "RequestObjectTag.*": "PutObject PutObjectTagging",
    "x-amz-server-side-encryption.*": "GetObject PutObject",
    "object-lock-remaining-retention-days": "PutObjectRetention",
    "x-amz-(copy-source|metadata-directive|storage-class)|object-lock-.*": "PutObject",
}


def takes_condition(action: str, key: str) -> bool:
    """Whether every store accepts a condition on `key` for this action, which may be a pattern."""
    names = next((names for keys, names in _ACTIONS_BY_KEY.items() if re.fullmatch(f"s3:({keys})", key)), None)
    return names is None or any(fnmatchcase(f"s3:{name}", action) for name in names.split())
