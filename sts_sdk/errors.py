"""Everything the SDK raises. All errors can be pickled, and none holds a secret."""

from collections.abc import Mapping


class Error(Exception):
    """The base of every error of this package."""


class InvalidArgument(Error, ValueError):
    """An argument or setting was refused by the client itself."""


class TooLarge(InvalidArgument):
    """The data of a `put` passed its `max_size`, and nothing was stored. A backend answers 413."""


class UnusableSigner(InvalidArgument):
    """These credentials can sign no link on this store, whatever the key. A backend answers 500."""


class TransportError(Error):
    """No usable reply arrived: the connection failed, was interrupted or timed out."""


class ProtocolError(TransportError):
    """The reply is not what an S3 store sends, or is past a limit."""


class OutcomeUnknown(TransportError):
    """A write's reply was lost, and the store's state does not show whether it took effect."""


class IntegrityError(Error):
    """An integrity check failed: a checksum, a size or a version differs."""


class ServiceError(Error):
    """The store answered with an error.

    Attributes:
        status: The HTTP status.
        code: S3's name for the error, such as `NoSuchKey`.
        request_id: The id to look for in the store's logs, if it sent one.
    """

    def __init__(self, message: str, *, status: int = 0, code: str = "", request_id: str | None = None):
        super().__init__(message)
        self.status = status
        self.code = code
        self.request_id = request_id


class NotFound(ServiceError):
    """The bucket, object, version or upload does not exist."""


class AccessDenied(ServiceError):
    """The store refused the credentials, or their policy does not allow the call."""


class PreconditionFailed(ServiceError):
    """A condition such as `if_match` or `if_absent` did not hold."""


class NotModified(PreconditionFailed):
    """A read with `if_none_match` or `if_modified_since` found the object unchanged."""


class BatchError(Error):
    """Some keys of a batch failed and the rest were done. At 10,000 failures the batch is given up.

    Attributes:
        failures: The error of each key that failed. Further versions of one key are named `key?versionId=id`.
    """

    def __init__(self, message: str, *, failures: Mapping[str, Exception] | None = None):
        super().__init__(message)
        self.failures = dict(failures or {})


class ExchangeError(Error):
    """Getting credentials failed.

    Attributes:
        status: The HTTP status, if a server answered.
        code: That server's name for the error.
        request_id: The id to look for in its logs, if it sent one.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        request_id: str | None = None,
    ):
        super().__init__(message)
        self.status = status
        self.code = code
        self.request_id = request_id


class TokenRejected(ExchangeError):
    """The token, password or certificate was refused. A backend answers 401."""


class TokenExpired(TokenRejected):
    """The token was refused because it has expired."""


class ExchangeUnavailable(ExchangeError):
    """STS or the identity provider is not working right now. A backend answers 503."""


class ExchangeMisconfigured(ExchangeError):
    """The role, policy, duration or server set-up is wrong. Neither waiting nor a new token helps."""


class UnusableToken(InvalidArgument, TokenRejected):
    """A token refused before it is sent. It came from an end user, so a backend answers 401 for it too."""
