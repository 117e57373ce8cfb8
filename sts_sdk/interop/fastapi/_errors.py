"""Which HTTP status and text answer each of the SDK's errors."""

import logging

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exception_handlers import http_exception_handler

from ... import errors
from ..._core.reply_parsing import is_transient

# The first match wins.
_STATUS_OF_CLASS = {
    errors.TokenRejected: 401,
    errors.TooLarge: 413,
    errors.UnusableSigner: 500,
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
_HEADERS = {
    401: {"WWW-Authenticate": 'Bearer error="invalid_token"'},
    404: {"Cache-Control": "no-store"},  # caches may keep this status unasked
    503: {"Retry-After": "5"},
}


def add_error_handlers(app: FastAPI) -> None:
    """Answer the SDK's errors with a fitting status and a fixed text, which holds no secret or address.

    That is 400, 401 with `WWW-Authenticate`, 403, 404, 409, 412, 413, 416, or 503 with `Retry-After`. The backend's own
    faults, such as a wrong role, get 500. The error itself goes to the logger `sts_sdk`.

    Args:
        app: The application.
    """

    async def answer(request: Request, error: Exception) -> Response:
        return await http_exception_handler(request, as_http_error(error))

    app.add_exception_handler(errors.Error, answer)


def as_http_error(error: Exception, *ours: int | str) -> HTTPException:
    """The reply for an error, which is logged. `ours` are statuses and codes that the user cannot have caused here."""
    status = next((status for kind, status in _STATUS_OF_CLASS.items() if isinstance(error, kind)), None)
    if isinstance(error, errors.ServiceError):
        of_status = 503 if is_transient(error.status) else _STATUS_OF_STATUS.get(error.status)
        status = _STATUS_OF_CODE.get(error.code) or status or of_status
    status = 500 if not status or status in ours or getattr(error, "code", None) in ours else status
    level = {500: logging.ERROR, 503: logging.WARNING}.get(status, logging.INFO)
    logging.getLogger("sts_sdk").log(level, "answered %d to %s: %s", status, type(error).__name__, error)
    return HTTPException(status, _TEXTS.get(status), _HEADERS.get(status))
