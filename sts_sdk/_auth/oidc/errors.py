"""Sorts an identity provider's error replies into "sign in again", "try later" and "misconfigured"."""

from typing import Any

from ..._core.reply_parsing import ErrorReply, is_transient
from ..._core.request import Request
from ...errors import ExchangeError, ExchangeMisconfigured, ExchangeUnavailable, TokenExpired, TokenRejected

_TRANSIENT_CODES = ("server_error", "slow_down", "temporarily_unavailable")
_NEEDS_PERSON = (TokenRejected, "The provider wants the user to sign in again")
_DECLINED = (TokenRejected, "The sign-in was declined")
_ABOUT_THE_LOGIN: dict[str, tuple[type[ExchangeError], str]] = {
    "access_denied": _DECLINED,
    "account_selection_required": _NEEDS_PERSON,
    "authorization_declined": _DECLINED,
    "bad_verification_code": (TokenRejected, "The provider does not know the device code: sign in again"),
    "code_expired": (TokenExpired, "Sign in again"),
    "consent_required": _NEEDS_PERSON,
    "expired_token": (TokenExpired, "Sign in again"),
    "interaction_required": _NEEDS_PERSON,
    "invalid_grant": (TokenRejected, "The login has ended or was revoked: sign in again"),
    "login_required": _NEEDS_PERSON,
    "mfa_required": _NEEDS_PERSON,
}


def is_error(fields: dict[str, Any]) -> bool:
    """Whether a JSON reply is an error, even though its status says success."""
    return bool(fields.get("error") or fields.get("errorCode")) and not any(
        fields.get(name) for name in ("access_token", "id_token", "refresh_token")
    )


def may_pass(reply: ErrorReply) -> bool:
    """Whether the same request may work later."""
    return is_transient(reply.status) or reply.code in _TRANSIENT_CODES


def may_be_about_client_auth(error: ExchangeError) -> bool:
    """Whether the provider may have refused how the client authenticated."""
    codes = ("invalid_client", "invalid_request", "unauthorized_client")
    return isinstance(error, ExchangeMisconfigured) and (error.status == 401 or error.code in codes)


def explain(reply: ErrorReply, request: Request, grant_type: str | None) -> ExchangeError:
    """The caller's error for a refused request."""
    # Auth0 also says access_denied to a wrong secret, and to a service that may not use an audience.
    denies_client = reply.code == "access_denied" and (
        grant_type == "client_credentials" or (reply.status, reply.message) == (401, "Unauthorized")
    )
    kind: type[ExchangeError]
    if may_pass(reply):
        kind, advice = ExchangeUnavailable, "Try again later"
    elif 300 <= reply.status < 400:
        kind, advice = ExchangeMisconfigured, "Redirects are not followed: give the issuer's own address"
    elif grant_type and reply.code in _ABOUT_THE_LOGIN and not denies_client:
        kind, advice = _ABOUT_THE_LOGIN[reply.code]
        if grant_type == "client_credentials":  # a service has no user to sign in
            advice = "Check the client's secret, key or assertion, and that the client may use this grant and scope"
    else:
        kind, advice = ExchangeMisconfigured, "Check the issuer, the client's id and credential, and the scope"
    error = reply.to_error(str(request), request.secrets, advice)
    return kind(str(error), status=error.status, code=error.code, request_id=error.request_id)
