"""The record that describes one kind of store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .._base.arguments import Origin
from ..errors import ExchangeError
from . import links as link_rules
from .writes import UNKNOWN, WriteRules

DialectName = Literal["minio", "seaweedfs", "ceph", "aws", "r2", "gcs", "generic"]
"""A kind of store. `"generic"` is any other."""


class CloudEndpoint(NamedTuple):
    """What the host name of a cloud store implies."""

    region: str | None = None
    sts: Origin | None = None  # `None`: the same host
    has_bucket_hosts: bool = False
    for_buckets: Origin | None = None  # where to create, delete and list buckets, if this host cannot


class PolicyStyle(NamedTuple):
    """The ARN partition of a cloud's role, and the further actions that a policy for a prefix allows there."""

    partition: str = "aws"
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    keys_to_read: tuple[str, ...] = ()  # of the key management service
    keys_to_write: tuple[str, ...] = ()


class StsRule(NamedTuple):
    """Says which error class an STS error reply gets. `code` and `message` are regular expressions."""

    error: type[ExchangeError]
    code: str = ".*"
    message: str = ""
    action: str = ".*"
    only_if: Literal["token_is_json", "token_never_expires", "token_has_no_subject"] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    """Capabilities and error patterns. The defaults describe a store that we know nothing about.

    A safety check that only costs a request is on by default. One that refuses a call, or needs the device's help, is
    on only for stores that are known to need it.
    """

    name: str

    # Detection. A reply is this store's if all the header patterns of any one fingerprint match.
    fingerprints: tuple[Mapping[bytes, str], ...] = ()
    read_host: Callable[[str, str | None], CloudEndpoint | None] = lambda host, region: None

    # Operations that are refused before they are sent, since the store would take some of them for other ones.
    lacks: frozenset[str] = frozenset()

    # Buckets
    has_region_per_bucket: bool = False
    refuses_to_delete_full_bucket: bool = False
    tells_own_bucket_from_others: bool = False  # `BucketAlreadyExists` then means that someone else owns it
    lists_only_own_buckets: bool = False
    creates_own_bucket_again: bool = False  # with 200 in the default region, and not `BucketAlreadyOwnedByYou`
    buckets_per_page: int | None = None  # to ask for, on a store that refuses to list many buckets at once
    # Settings whose request the store may take for one about the bucket itself. `None`: any may be.
    unknown_settings: frozenset[str] | None = None
    settings_need_reading_back: bool = True  # it may drop a part of one, and it shows a new one at once
    has_riders_on_settings: bool = False  # such as the bucket key, which a write resets unless it repeats them
    keeps_lifecycle_limits: bool = False  # on size and on the number of versions; a store may drop them in silence

    # Objects
    writes: WriteRules = UNKNOWN
    # Keys are paths in a tree: a folder can be read like an object, and is listed by its name. `None`: perhaps.
    has_real_folders: bool | None = None
    stops_after_folder: bool = False  # a listing may end early if it goes on from a folder that has a marker
    types_kept_by_locking: tuple[str, ...] | None = None  # a later lock drops any other content type. `None`: all stay
    copy_condition_headers: tuple[str, ...] = ("x-amz-copy-source-if-match",)  # each name that the store may read
    read_headers: Mapping[str, str] = field(default_factory=dict)  # sent unsigned with each GET and HEAD
    hash_header: str = ""  # holds a list such as `crc32c=<base64>, md5=<base64>`
    md5_etags: str = ""  # matches the ETags that surely come from MD5, bar encryption. Empty: it may use any hash

    # Multipart uploads
    lists_missing_upload_as_empty: bool = False  # ListParts never answers NoSuchUpload
    lists_uploads_by_prefix: bool = True  # if false: an exact key, or none to list every bucket's uploads
    uploads_folder: str | None = None  # holds a folder for each upload id, whose time is when that upload began
    url_encodes_upload_keys: bool | None = None  # `None`: as the reply says

    # Presigned links and forms
    links: link_rules.LinkRules = link_rules.UNKNOWN
    lets_form_key_leave_prefix: bool = False
    drops_forms_under_session_policy: bool = False  # answers 204, and stores nothing
    forms_need_static_keys: bool = False
    link_token_that_always_fits: int | None = 4096  # a longer session token needs a probe. `None`: any fits
    link_too_long_code: str | None = None

    # Errors
    head_error_headers: tuple[bytes, bytes] | None = None  # the code and message of an error reply to HEAD
    advice: Mapping[str, str] = field(default_factory=dict)  # by error code

    # STS
    has_sts: bool = True
    ignores_case_in_policy: bool = True  # so `users/al/*` would open `users/AL/`
    needs_role: bool = False  # even to narrow static keys
    denial_causes: str = ""  # what else a refused exchange can mean, on a store that gives no reason
    sts_rules: tuple[StsRule, ...] = ()  # the first that matches wins
    takes_cloud_policy: bool = True  # what a `PolicyStyle` adds, if the role looks like a cloud's
    role_pattern: str = ""  # a token goes to the store's default STS only with such a role
    role_example: str = ""

    # For `sts-sdk doctor`
    wrong_audience_message: str = ""
    bad_policy_claim_messages: tuple[str, ...] = ()
    own_policy_path: str = ""  # a signed GET of it gives JSON whose `Policy` is the policy of the caller
    largest_session_token: int = 0  # in bytes; 0 if no limit is known
    role_of_client: Callable[[str, str], str] | None = None  # from a region and an OAuth client id
