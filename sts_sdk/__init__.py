"""Async S3 on temporary credentials: an OIDC token goes in, and no long-lived key ships in an app."""

from ._auth.identities import (
    AssumeRole,
    CertificateIdentity,
    ClientGrants,
    CustomToken,
    Identity,
    LdapIdentity,
    WebIdentity,
)
from ._auth.policy import Policy
from ._s3.info import Object, ObjectInfo
from ._s3.listing import ListedObject
from ._s3.paging import Listing
from ._s3.reading import ObjectStream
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
    TransportError,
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
    "ClientGrants",
    "Credentials",
    "CustomToken",
    "Error",
    "Event",
    "ExchangeError",
    "ExchangeMisconfigured",
    "ExchangeUnavailable",
    "Identity",
    "IntegrityError",
    "InvalidArgument",
    "LdapIdentity",
    "ListedObject",
    "Listing",
    "NotFound",
    "NotModified",
    "Object",
    "ObjectInfo",
    "ObjectStream",
    "OutcomeUnknown",
    "Policy",
    "PreconditionFailed",
    "ProtocolError",
    "ServiceError",
    "Stats",
    "TokenExpired",
    "TokenRejected",
    "TransportError",
    "WebIdentity",
    "WriteResult",
]
