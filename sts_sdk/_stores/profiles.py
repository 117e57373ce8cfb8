"""One profile for each kind of store, and how a store is recognised. To add a store, add a profile to `_PROFILES`."""

import base64
import hashlib
import re
from collections.abc import Callable

from . import aws, links, sts_rules, writes
from .dialect import CloudEndpoint, Dialect


def minio_role(region: str, client_id: str) -> str:
    """MinIO derives the role of an OIDC provider from its client id."""
    digest = hashlib.sha1(client_id.encode(), usedforsecurity=False).digest()
    return f"arn:minio:iam:{region}::role/{base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


def _host(pattern: str, default_region: str | None = None) -> Callable[[str, str | None], CloudEndpoint | None]:
    return lambda host, region: CloudEndpoint(default_region) if re.fullmatch(pattern, host) else None


def _bucket_settings(*names: str) -> frozenset[str]:
    return frozenset(f"{verb}Bucket{name}" for verb in ("Get", "Put", "Delete") for name in names)


_LISTEN = "ListenBucketNotification"
_NOT_ON_R2_OR_GCS = _bucket_settings("Policy", "Tagging") | {
    _LISTEN,
    "ListObjectVersions",
    *[f"{verb}Object{name}" for verb in ("Get", "Put") for name in ("Tagging", "Retention", "LegalHold")],
}

GENERIC = Dialect(name="generic", sts_rules=sts_rules.ANY_STORE)

_PROFILES = (
    Dialect(
        name="minio",
        writes=writes.MINIO,
        links=links.MINIO,
        fingerprints=(
            {b"server": "MinIO.*"},
            {b"x-minio-error-code": ".+"},
            {b"x-amz-request-id": "[0-9A-F]{16}", b"x-amz-id-2": "[0-9a-f]{64}"},
        ),
        refuses_to_delete_full_bucket=True,
        unknown_settings=frozenset(["cors"]),  # older releases take its removal for DeleteBucket
        keeps_lifecycle_limits=True,
        has_real_folders=False,
        stops_after_folder=True,
        md5_etags=r"(?!.{12}4...[89ab])\w{32}",  # with `--no-compat`, an object or part gets a UUID instead
        lists_uploads_by_prefix=False,
        link_too_long_code="XMinioInvalidResourceName",
        head_error_headers=(b"x-minio-error-code", b"x-minio-error-desc"),
        advice={"MetadataTooLarge": "On MinIO the session token counts too: put fewer claims in the ID token"},
        sts_rules=sts_rules.MINIO,
        ignores_case_in_policy=False,
        takes_cloud_policy=False,
        wrong_audience_message="`azp` claim",
        bad_policy_claim_messages=("claim missing from", "None of the given policies"),
        own_policy_path="/minio/admin/v3/accountinfo",
        largest_session_token=7400,
        role_of_client=minio_role,
    ),
    Dialect(
        name="seaweedfs",
        writes=writes.SEAWEEDFS,
        links=links.SEAWEEDFS,
        fingerprints=({b"server": "SeaweedFS.*"}, {b"x-amz-request-id": "[0-9A-F]{24}", b"x-amz-id-2": ""}),
        has_real_folders=True,
        lists_missing_upload_as_empty=True,
        types_kept_by_locking=("application/octet-stream", "text/plain; charset=utf-8"),  # the second is its own guess
        uploads_folder=".uploads",
        md5_etags=r"\w{32}",  # a part that was copied has another kind of ETag
        url_encodes_upload_keys=False,
        lets_form_key_leave_prefix=True,
        forms_need_static_keys=True,
        link_token_that_always_fits=7000,  # it has no limit, but proxies allow a request line of 8 KiB
        sts_rules=sts_rules.SEAWEEDFS,
        takes_cloud_policy=False,
        wrong_audience_message="invalid token audience",
    ),
    Dialect(
        name="ceph",
        writes=writes.CEPH,
        links=links.CEPH,
        # Swift's ids look the same up to the time. It sends them as `x-trans-id` too, and Ceph's S3 does not.
        fingerprints=(
            {b"x-amz-request-id": "tx0[0-9a-f]{20}-[0-9a-f]+-.+", b"x-trans-id": ""},
            {b"x-rgw-object-type": ".+"},
        ),
        has_real_folders=False,
        refuses_to_delete_full_bucket=True,
        lacks=frozenset([_LISTEN]),
        lists_only_own_buckets=True,
        creates_own_bucket_again=True,
        unknown_settings=frozenset(["encryption"]),
        url_encodes_upload_keys=True,
        md5_etags=".+",
        copy_condition_headers=("x-amz-copy-source-if-match", "x-amz-copy-if-match"),
        drops_forms_under_session_policy=True,
        needs_role=True,
        denial_causes="a wrong role_arn, a role that does not trust the provider, or a provider that is down",
        sts_rules=sts_rules.CEPH,
        ignores_case_in_policy=False,
        takes_cloud_policy=False,
    ),
    Dialect(
        name="aws",
        writes=writes.AWS,
        links=links.NEEDS_NO_GUARD,
        read_host=aws.read_host,
        lacks=frozenset([_LISTEN]),
        has_region_per_bucket=True,
        refuses_to_delete_full_bucket=True,
        tells_own_bucket_from_others=True,
        creates_own_bucket_again=True,
        buckets_per_page=1000,
        md5_etags=".+",
        unknown_settings=frozenset(),
        settings_need_reading_back=False,
        has_real_folders=False,
        keeps_lifecycle_limits=True,
        has_riders_on_settings=True,
        link_token_that_always_fits=None,
        sts_rules=sts_rules.AWS,
        ignores_case_in_policy=False,
        needs_role=True,
        role_pattern=aws.ROLE_PATTERN,
        role_example="arn:aws:iam::123456789012:role/name",
    ),
    Dialect(
        name="r2",
        writes=writes.R2,
        read_host=_host(r".+\.r2\.cloudflarestorage\.com", "auto"),
        lacks=_NOT_ON_R2_OR_GCS | _bucket_settings("Versioning") | {"PostObject"},
        unknown_settings=frozenset(),
        settings_need_reading_back=False,
        has_real_folders=False,
        refuses_to_delete_full_bucket=True,
        has_sts=False,
    ),
    Dialect(
        name="gcs",
        writes=writes.GCS,
        links=links.NEEDS_NO_GUARD,
        read_host=_host(r"storage(\.[a-z0-9-]+\.rep|-[a-z0-9]+\.p)?\.googleapis\.com"),
        fingerprints=({b"x-guploader-uploadid": ".+"},),
        # It has the three settings, but in XML of its own.
        lacks=_NOT_ON_R2_OR_GCS | _bucket_settings("Cors", "Lifecycle", "Encryption") | {"UploadPartCopy"},
        unknown_settings=frozenset(),
        settings_need_reading_back=False,
        has_real_folders=False,
        refuses_to_delete_full_bucket=True,
        has_sts=False,
        # Or it inflates objects that are stored with gzip. Elsewhere this header would invite proxies to compress.
        read_headers={"accept-encoding": "gzip"},
        hash_header="x-goog-hash",
    ),
    GENERIC,
)

DIALECT_NAMES = tuple(profile.name for profile in _PROFILES)
# Refused on every store, because a write can be sent before any reply has shown which store this is.
COMMAND_METADATA = frozenset(name for profile in _PROFILES for name in profile.writes.command_metadata)


def choose(name: str | None, host: str) -> Dialect | None:
    """The dialect that the caller named, or else the one that the endpoint's host name implies."""
    if name is not None:
        return _PROFILES[DIALECT_NAMES.index(name)]
    return next((profile for profile in _PROFILES if profile.read_host(host, None) is not None), None)


def detect(header: Callable[[bytes], str | None]) -> Dialect | None:
    """The dialect that a reply's headers show. Proxies replace `Server`, so request ids count too."""
    for profile in _PROFILES:
        for fingerprint in profile.fingerprints:
            if all(re.fullmatch(pattern, header(name) or "") for name, pattern in fingerprint.items()):
                return profile
    return None
