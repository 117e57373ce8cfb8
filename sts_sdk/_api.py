"""The names that `sts_sdk` exports. `as` tells type checkers so."""

import typing as _typing

from ._auth.cache.fleet import SharedCache as SharedCache
from ._auth.cache.redis import RedisCache as RedisCache
from ._auth.identities import AssumeRole as AssumeRole
from ._auth.identities import CertificateIdentity as CertificateIdentity
from ._auth.identities import ClientGrants as ClientGrants
from ._auth.identities import CustomToken as CustomToken
from ._auth.identities import Identity as Identity
from ._auth.identities import LdapIdentity as LdapIdentity
from ._auth.identities import WebIdentity as WebIdentity
from ._auth.oidc.github import GitHubActions as GitHubActions
from ._auth.oidc.grants import ClientCredentials as ClientCredentials
from ._auth.oidc.grants import DeviceCode as DeviceCode
from ._auth.oidc.grants import DevicePrompt as DevicePrompt
from ._auth.oidc.grants import RefreshToken as RefreshToken
from ._auth.oidc.grants import Use as Use
from ._auth.oidc.private_key import Pem as Pem
from ._auth.oidc.verifier import OidcVerifier as OidcVerifier
from ._auth.placeholders import segment as segment
from ._auth.policy import Access as Access
from ._auth.policy import Policy as Policy
from ._auth.policy import PolicyLike as PolicyLike
from ._auth.tokens import Token as Token
from ._auth.tokens import TokenSource as TokenSource
from ._base.config import Checksum as Checksum
from ._base.config import Duration as Duration
from ._s3.base.options import Encryption as Encryption
from ._s3.base.options import ObjectOptions as ObjectOptions
from ._s3.base.options import ReadOptions as ReadOptions
from ._s3.base.options import Retention as Retention
from ._s3.base.options import WriteOptions as WriteOptions
from ._s3.base.paging import Listing as Listing
from ._s3.base.ranges import ByteRange as ByteRange
from ._s3.notifications import Notification as Notification
from ._s3.notifications import Notifications as Notifications
from ._s3.presign import Presigned as Presigned
from ._s3.raw import Response as Response
from ._s3.read.browsing import ObjectPage as ObjectPage
from ._s3.read.browsing import Usage as Usage
from ._s3.read.get import ObjectStream as ObjectStream
from ._s3.read.info import Object as Object
from ._s3.read.info import ObjectInfo as ObjectInfo
from ._s3.read.listing import ListedObject as ListedObject
from ._s3.read.listing import ObjectVersion as ObjectVersion
from ._s3.settings.basic import CorsRule as CorsRule
from ._s3.settings.lifecycle import LifecycleRule as LifecycleRule
from ._s3.write.multipart import MultipartUpload as MultipartUpload
from ._s3.write.multipart import Part as Part
from ._stores.dialect import DialectName as DialectName
from ._transfer.delete_many import Deletable as Deletable
from ._transfer.folders.sync import SyncResult as SyncResult
from ._transfer.jobs.run import Progress as Progress
from ._transfer.upload.resumable import PresignedPart as PresignedPart
from ._transfer.upload.sources import Data as Data
from ._transfer.upload.sources import Readable as Readable
from ._transfer.upload.ticket import TicketLike as TicketLike
from ._transfer.upload.ticket import UploadTicket as UploadTicket
from .bucket import Bucket as Bucket
from .client import Client as Client
from .client import ClientArguments as ClientArguments
from .client import ClientOptions as ClientOptions
from .errors import AccessDenied as AccessDenied
from .errors import BatchError as BatchError
from .errors import Error as Error
from .errors import ExchangeError as ExchangeError
from .errors import ExchangeMisconfigured as ExchangeMisconfigured
from .errors import ExchangeUnavailable as ExchangeUnavailable
from .errors import IntegrityError as IntegrityError
from .errors import InvalidArgument as InvalidArgument
from .errors import NotFound as NotFound
from .errors import NotModified as NotModified
from .errors import OutcomeUnknown as OutcomeUnknown
from .errors import PreconditionFailed as PreconditionFailed
from .errors import ProtocolError as ProtocolError
from .errors import ServiceError as ServiceError
from .errors import TokenExpired as TokenExpired
from .errors import TokenRejected as TokenRejected
from .errors import TooLarge as TooLarge
from .errors import TransportError as TransportError
from .errors import UnusableSigner as UnusableSigner
from .errors import UnusableToken as UnusableToken
from .models import BucketInfo as BucketInfo
from .models import Credentials as Credentials
from .models import Event as Event
from .models import Stats as Stats
from .models import WriteResult as WriteResult

_exports = {name: value for name, value in sorted(globals().items()) if name[0].isalpha()}  # pytest adds "@..."

# Tracebacks and pickles then name `sts_sdk.Client`, not a private module that may move.
for _value in _exports.values():
    if _typing.get_origin(_value) is None:  # not a type alias
        _value.__module__ = "sts_sdk"
