"""The names that `sts_sdk` exports."""

from typing import get_origin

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
from ._auth.oidc.grants import ClientCredentials, DeviceCode, DevicePrompt, RefreshToken, Use
from ._auth.oidc.private_key import Pem
from ._auth.oidc.verifier import OidcVerifier
from ._auth.placeholders import segment
from ._auth.policy import Access, Policy, PolicyLike
from ._auth.tokens import Token, TokenSource
from ._base.config import Checksum, Duration
from ._s3.base.options import Encryption, ObjectOptions, ReadOptions, Retention, WriteOptions
from ._s3.base.paging import Listing
from ._s3.base.ranges import ByteRange
from ._s3.notifications import Notification, Notifications
from ._s3.presign import Presigned
from ._s3.raw import Response
from ._s3.read.get import ObjectStream
from ._s3.read.info import Object, ObjectInfo
from ._s3.read.listing import ListedObject, ObjectVersion
from ._s3.settings.basic import CorsRule
from ._s3.settings.lifecycle import LifecycleRule
from ._s3.write.multipart import MultipartUpload, Part
from ._stores.names import DialectName
from ._transfer.delete_many import Deletable
from ._transfer.folders.sync import SyncResult
from ._transfer.jobs.run import Progress
from ._transfer.upload.resumable import PresignedPart
from ._transfer.upload.sources import Data, Readable
from ._transfer.upload.ticket import TicketLike, UploadTicket
from .bucket import Bucket
from .client import Client, ClientArguments, ClientOptions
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
    "Access",
    "AccessDenied",
    "AssumeRole",
    "BatchError",
    "Bucket",
    "BucketInfo",
    "ByteRange",
    "CertificateIdentity",
    "Checksum",
    "Client",
    "ClientArguments",
    "ClientCredentials",
    "ClientGrants",
    "ClientOptions",
    "CorsRule",
    "Credentials",
    "CustomToken",
    "Data",
    "Deletable",
    "DeviceCode",
    "DevicePrompt",
    "DialectName",
    "Duration",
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
    "ObjectOptions",
    "ObjectStream",
    "ObjectVersion",
    "OidcVerifier",
    "OutcomeUnknown",
    "Part",
    "Pem",
    "Policy",
    "PolicyLike",
    "PreconditionFailed",
    "Presigned",
    "PresignedPart",
    "Progress",
    "ProtocolError",
    "ReadOptions",
    "Readable",
    "RedisCache",
    "RefreshToken",
    "Response",
    "Retention",
    "ServiceError",
    "SharedCache",
    "Stats",
    "SyncResult",
    "TicketLike",
    "Token",
    "TokenExpired",
    "TokenRejected",
    "TokenSource",
    "TooLarge",
    "TransportError",
    "UnusableToken",
    "UploadTicket",
    "Use",
    "WebIdentity",
    "WriteOptions",
    "WriteResult",
    "segment",
]

# Tracebacks and pickles then name `sts_sdk.Client`, not a private module that may move.
for _value in map(globals().get, __all__):
    if get_origin(_value) is None:  # not a type alias
        _value.__module__ = "sts_sdk"
