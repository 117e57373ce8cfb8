"""Sign-in, error replies and object downloads for a FastAPI backend. It needs the `fastapi` extra."""

import logging
from functools import partial

from ..._base.extras import needs_extra

with needs_extra("fastapi"):
    from fastapi import FastAPI, HTTPException, Request, Response
    from fastapi.exception_handlers import http_exception_handler
    from fastapi.security import HTTPBearer

from ... import errors
from ..._auth.identities import WebIdentity
from ..._auth.policy import PolicyLike
from ..._base.config import Duration
from ..._core.reply_parsing import is_transient
from ...client import Client
from ._object_response import object_response

__all__ = ["SignedIn", "add_error_handlers", "object_response"]

object_response.__module__ = __name__

# The first match wins.
_STATUS_OF_CLASS = {
    errors.TokenRejected: 401,
    errors.TooLarge: 413,
    errors.InvalidArgument: 400,
    errors.AccessDenied: 403,
    errors.NotFound: 404,
    errors.NotModified: 304,
    errors.PreconditionFailed: 412,
    errors.IntegrityError: 409,
    errors.ExchangeUnavailable: 503,
    errors.TransportError: 503,
}
_STATUS_OF_CODE = {"EntityTooLarge": 413, "SignatureDoesNotMatch": 500}
_STATUS_OF_STATUS = {400: 400, 409: 409, 413: 413, 416: 416, 507: 503, 200: 503}  # an error can come inside a 200
# Fixed texts, since an error's own may name the store's address, a role or another user's key.
_TEXTS = {
    400: "A name, ticket or other value in the request is not valid.",
    401: "The bearer token was refused. Sign in again.",
    403: "This user may not do that.",
    404: "There is no such object or upload.",
    409: "The object or upload is not in the state that this needs, or parts are missing.",
    412: "A condition of the request does not hold.",
    413: "The upload is too large.",
    416: "The range lies outside the object.",
    503: "Storage or sign-in is not available. Try again later.",
}
_HEADERS = {401: {"WWW-Authenticate": 'Bearer error="invalid_token"'}, 503: {"Retry-After": "5"}}


class SignedIn(HTTPBearer):
    """A dependency that signs in the request's bearer token, and gives that user's `Client` view.

    It shows in OpenAPI as a bearer scheme. A missing or bad token gets 401, and an outage of STS 503.

    Args:
        client: The backend's one client.
        role_arn: The role to assume. Leave it out for MinIO's claim mode.
        policy: A session policy, which narrows the role. `{sub}` in it stands for each user's subject.
        duration: How long the credentials should last, from 900 seconds to a year. By default the store decides.
        session_name: A name for the store's logs: 2 to 64 ASCII letters, digits and `_+=,.@-`.
    """

    def __init__(
        self,
        client: Client,
        *,
        role_arn: str | None = None,
        policy: PolicyLike | None = None,
        duration: Duration | None = None,
        session_name: str | None = None,
    ):
        if not isinstance(client, Client):
            raise errors.InvalidArgument(f"SignedIn needs an async sts_sdk.Client, not {client!r:.80}")
        super().__init__(bearerFormat="JWT", auto_error=False)
        self._client = client
        self._identity = partial(
            WebIdentity, role_arn=role_arn, policy=policy, duration=duration, session_name=session_name
        )
        client.with_identity(sample := self._identity("token"))  # a wrong option fails now, and not in each request
        client._cache.source.check(sample)

    async def __call__(self, request: Request) -> Client:  # type: ignore[override]
        """Return the user's view, once the store has accepted their token. FastAPI calls this.

        Args:
            request: The request, with its `Authorization` header.

        Raises:
            HTTPException: With the status that `add_error_handlers` would give, if the sign-in fails.
        """
        if (bearer := await super().__call__(request)) is None:
            raise HTTPException(401, "Send a bearer token.", {"WWW-Authenticate": "Bearer"})
        try:
            user = self._client.with_identity(self._identity(bearer.credentials))
            await user.credentials()
        except errors.Error as error:
            raise _as_http_error(error) from error
        return user


def add_error_handlers(app: FastAPI) -> None:
    """Answer the SDK's errors with a fitting status and a fixed text, which holds no secret or address.

    That is 400, 401 with `WWW-Authenticate`, 403, 404, 409, 412, 413, 416, or 503 with `Retry-After`. The backend's own
    faults, such as a wrong role, get 500. The error itself goes to the logger `sts_sdk`.

    Args:
        app: The application.
    """

    async def answer(request: Request, error: Exception) -> Response:
        return await http_exception_handler(request, _as_http_error(error))

    app.add_exception_handler(errors.Error, answer)


def _as_http_error(error: Exception) -> HTTPException:
    status = next((status for kind, status in _STATUS_OF_CLASS.items() if isinstance(error, kind)), None)
    if isinstance(error, errors.ServiceError):
        of_status = 503 if is_transient(error.status) else _STATUS_OF_STATUS.get(error.status)
        status = _STATUS_OF_CODE.get(error.code) or status or of_status
    status = status or 500
    level = {500: logging.ERROR, 503: logging.WARNING}.get(status, logging.INFO)
    logging.getLogger("sts_sdk").log(level, "answered %d to %s: %s", status, type(error).__name__, error)
    return HTTPException(status, _TEXTS.get(status), _HEADERS.get(status))
