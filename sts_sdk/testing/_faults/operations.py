"""Names the S3 or STS operation of an HTTP request as botocore does, and the usual code of each error status."""

import difflib

from sts_sdk.errors import InvalidArgument

ANY = "*"
UNKNOWN = "Unknown"
UPLOADS = ("PutObject", "UploadPart", "PostObject")
LISTINGS = {"ListObjects", "ListObjectsV2", "ListObjectVersions", "ListMultipartUploads"}
STS = frozenset(
    """
    AssumeRole AssumeRoleWithCertificate AssumeRoleWithClientGrants AssumeRoleWithCustomToken AssumeRoleWithLDAPIdentity
    AssumeRoleWithSAML AssumeRoleWithWebIdentity AssumeRoot DecodeAuthorizationMessage GetAccessKeyInfo
    GetCallerIdentity GetFederationToken GetSessionToken
    """.split()  # noqa: SIM905
)

# A row has the query parameters and headers that mark a request, then its operation for each method. A word without a
# method stands for Get, Put and Delete of that word. The first row that fits wins.
_BUCKET = """
accelerate: GET=GetBucketAccelerateConfiguration PUT=PutBucketAccelerateConfiguration
acl: GET=GetBucketAcl PUT=PutBucketAcl
analytics id: BucketAnalyticsConfiguration
analytics: GET=ListBucketAnalyticsConfigurations
cors: BucketCors
delete: POST=DeleteObjects
encryption: BucketEncryption
events: GET=ListenBucketNotification
intelligent-tiering id: BucketIntelligentTieringConfiguration
intelligent-tiering: GET=ListBucketIntelligentTieringConfigurations
inventory id: BucketInventoryConfiguration
inventory: GET=ListBucketInventoryConfigurations
lifecycle: GET=GetBucketLifecycleConfiguration PUT=PutBucketLifecycleConfiguration DELETE=DeleteBucketLifecycle
list-type: GET=ListObjectsV2
location: GET=GetBucketLocation
logging: GET=GetBucketLogging PUT=PutBucketLogging
metrics id: BucketMetricsConfiguration
metrics: GET=ListBucketMetricsConfigurations
notification: GET=GetBucketNotificationConfiguration PUT=PutBucketNotificationConfiguration
object-lock: GET=GetObjectLockConfiguration PUT=PutObjectLockConfiguration
ownershipControls: BucketOwnershipControls
policy: BucketPolicy
policyStatus: GET=GetBucketPolicyStatus
publicAccessBlock: PublicAccessBlock
replication: BucketReplication
requestPayment: GET=GetBucketRequestPayment PUT=PutBucketRequestPayment
session: GET=CreateSession
tagging: BucketTagging
uploads: GET=ListMultipartUploads
versioning: GET=GetBucketVersioning PUT=PutBucketVersioning
versions: GET=ListObjectVersions
website: BucketWebsite
: GET=ListObjects HEAD=HeadBucket PUT=CreateBucket DELETE=DeleteBucket POST=PostObject
"""
_OBJECT = """
acl: GET=GetObjectAcl PUT=PutObjectAcl
attributes: GET=GetObjectAttributes
legal-hold: GET=GetObjectLegalHold PUT=PutObjectLegalHold
renameObject: PUT=RenameObject
restore: POST=RestoreObject
retention: GET=GetObjectRetention PUT=PutObjectRetention
select: POST=SelectObjectContent
tagging: ObjectTagging
torrent: GET=GetObjectTorrent
uploads: POST=CreateMultipartUpload
uploadId x-amz-copy-source: PUT=UploadPartCopy
uploadId: GET=ListParts PUT=UploadPart POST=CompleteMultipartUpload DELETE=AbortMultipartUpload
x-amz-copy-source: PUT=CopyObject
: Object HEAD=HeadObject
"""

_CODES = {
    400: "InvalidRequest",
    401: "AccessDenied",
    403: "AccessDenied",
    404: "NoSuchKey",
    408: "RequestTimeout",
    409: "OperationAborted",
    412: "PreconditionFailed",
    416: "InvalidRange",
    429: "SlowDown",
    501: "NotImplemented",
    502: "BadGateway",
    503: "SlowDown",
    504: "GatewayTimeout",
}
_STS_CODES = _CODES | {429: "Throttling", 503: "ServiceUnavailable"}
_STATUSES = {code: status for status, code in (*_STS_CODES.items(), *_CODES.items())} | {
    **dict.fromkeys(("BadDigest", "EntityTooLarge", "ExpiredToken", "InvalidArgument", "InvalidIdentityToken"), 400),
    **dict.fromkeys(("InvalidAccessKeyId", "RequestTimeTooSkewed", "SignatureDoesNotMatch"), 403),
    **dict.fromkeys(("NoSuchBucket", "NoSuchUpload", "NoSuchVersion"), 404),
    "InternalError": 500,
}


def _routes(table: str) -> dict[str, tuple[str, set[str]]]:
    """The method and the marks of each operation, in the order of the rows."""
    routes: dict[str, tuple[str, set[str]]] = {}
    for row in table.strip().splitlines():
        marks, _, words = row.partition(":")
        for word in words.split():
            method, _, name = word.rpartition("=")
            names = {method: name} if method else {verb.upper(): verb + name for verb in ("Get", "Put", "Delete")}
            routes |= {name: (method, set(marks.split())) for method, name in names.items()}
    return routes


_SERVICE_ROUTES, _BUCKET_ROUTES, _OBJECT_ROUTES = map(_routes, (": GET=ListBuckets", _BUCKET, _OBJECT))
WITH_KEY = frozenset({"PostObject", *_OBJECT_ROUTES})
WITH_BUCKET = WITH_KEY.union(_BUCKET_ROUTES)
NAMES = WITH_BUCKET | STS | {"ListBuckets"}


def s3_operation(method: str, bucket: str | None, key: str | None, marks: set[str]) -> str:
    """The operation of a request whose query parameters and lower-case headers are named in `marks`."""
    routes = _OBJECT_ROUTES if key else _BUCKET_ROUTES if bucket else _SERVICE_ROUTES
    return next((name for name, (verb, needed) in routes.items() if verb == method and needed <= marks), UNKNOWN)


def check_operation(name: str) -> None:
    """Refuse a name that no request would match, and suggest the nearest one."""
    if isinstance(name, str) and (name == ANY or name in NAMES):
        return
    by_spelling = {known.lower(): known for known in NAMES}
    close = difflib.get_close_matches(str(name).lower().replace("_", "").rpartition(":")[2], by_spelling, 1)
    advice = f"Did you mean {by_spelling[close[0]]!r}?" if close else "Use a name such as 'PutObject', or '*' for all."
    raise InvalidArgument(f"{name!r} is not an S3 or STS operation that the sandbox knows. {advice}")


def usual_code(status: int, operation: str, has_key: bool) -> str:
    """The code for a fault that names only a status."""
    if status == 404 and not has_key:
        return "NoSuchBucket"
    return (_STS_CODES if operation in STS else _CODES).get(status, "InternalError")


def usual_status(code: str | None) -> int:
    """The status for a fault that names only a code, or neither."""
    return _STATUSES.get(code or "", 503)
