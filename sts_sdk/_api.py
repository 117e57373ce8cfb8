"""The names that `sts_sdk` exports."""

from ._auth.cache.fleet import SharedCache
from ._auth.cache.redis import RedisCache
from ._auth.identities import (
    AssumeRole,
    CertificateIdentity,
    ClientGrants,
    CustomToken,
    Identity,
    LdapIdentity,
    WebIdentity,
)
from ._auth.oidc.grants import ClientCredentials, DeviceCode, DevicePrompt, RefreshToken
from ._auth.oidc.verifier import OidcVerifier
from ._auth.placeholders import segment
from ._auth.policy import Policy
from ._s3.base.options import Encryption, Retention
from ._s3.base.paging import Listing
from ._s3.notifications import Notification, Notifications
from ._s3.presign import Presigned
from ._s3.raw import Response
from ._s3.read.get import ObjectStream
from ._s3.read.info import Object, ObjectInfo
from ._s3.read.listing import ListedObject, ObjectVersion
from ._s3.settings.basic import CorsRule
from ._s3.settings.lifecycle import LifecycleRule
from ._s3.write.multipart import MultipartUpload, Part
from ._transfer.folders.sync import SyncResult
from ._transfer.upload.resumable import PresignedPart
from ._transfer.upload.ticket import UploadTicket
from .bucket import Bucket
from .client import Client
from .errors import (
    AccessDenied,
    BatchError,
    Error,
    ExchangeError,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    IntegrityError,
    InvalidArgument,
    NotFound,
    NotModified,
    OutcomeUnknown,
    PreconditionFailed,
    ProtocolError,
    ServiceError,
    TokenExpired,
    TokenRejected,
    TooLarge,
    TransportError,
    UnusableToken,
)
from .models import BucketInfo, Credentials, Event, Stats, WriteResult

__all__ = [
    "AccessDenied",
    "AssumeRole",
    "BatchError",
    "Bucket",
    "BucketInfo",
    "CertificateIdentity",
    "Client",
    "ClientCredentials",
    "ClientGrants",
    "CorsRule",
    "Credentials",
    "CustomToken",
    "DeviceCode",
    "DevicePrompt",
    "Encryption",
    "Error",
    "Event",
    "ExchangeError",
    "ExchangeMisconfigured",
    "ExchangeUnavailable",
    "Identity",
    "IntegrityError",
    "InvalidArgument",
    "LdapIdentity",
    "LifecycleRule",
    "ListedObject",
    "Listing",
    "MultipartUpload",
    "NotFound",
    "NotModified",
    "Notification",
    "Notifications",
    "Object",
    "ObjectInfo",
    "ObjectStream",
    "ObjectVersion",
    "OidcVerifier",
    "OutcomeUnknown",
    "Part",
    "Policy",
    "PreconditionFailed",
    "Presigned",
    "PresignedPart",
    "ProtocolError",
    "RedisCache",
    "RefreshToken",
    "Response",
    "Retention",
    "ServiceError",
    "SharedCache",
    "Stats",
    "SyncResult",
    "TokenExpired",
    "TokenRejected",
    "TooLarge",
    "TransportError",
    "UnusableToken",
    "UploadTicket",
    "WebIdentity",
    "WriteResult",
    "segment",
]

# Tracebacks and pickles then name `sts_sdk.Client`, not a private module that may move.
for _name in __all__:
    globals()[_name].__module__ = "sts_sdk"
