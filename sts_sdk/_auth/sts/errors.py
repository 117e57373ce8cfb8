"""Sorts the errors of an exchange into "bad token", "try later" and "misconfigured"."""

import json
import math
import re

from ..._core.clock import http_date
from ..._core.reply_parsing import TRANSIENT_CODES, ErrorReply, is_transient
from ..._http.failures import TlsRefused
from ..._stores import Dialect, StsRule
from ...errors import (
    ExchangeError,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    ServiceError,
    TokenExpired,
    TokenRejected,
    TransportError,
)
from .. import tokens
from ..identities import Identity

_MAX_MESSAGE = 1000  # a store's own words come first
_WORD = re.compile(r"[a-z0-9]+")
_ESCAPE = re.compile(r"\\(u....|.)")
_LONG_TOKEN = 4096
_EARLY = "not valid yet|not yet valid|before issued|in the future"
_MAX_EARLY_SECONDS = 10

# The codes of the STS API itself.
_BY_CODE: dict[str, type[ExchangeError]] = {
    "ExpiredToken": TokenExpired,
    "ExpiredTokenException": TokenExpired,
    "IDPRejectedClaim": TokenRejected,
    "InvalidClientCertificate": TokenRejected,
    "InvalidClientTokenId": TokenRejected,
    "InvalidIdentityToken": TokenRejected,
    "RegionDisabledException": ExchangeMisconfigured,
    **dict.fromkeys(TRANSIENT_CODES, ExchangeUnavailable),
}
_ADVICE = {
    TokenExpired: "Get a new token",
    TokenRejected: "Check that it comes from the identity provider, and for the audience, that the store trusts",
    ExchangeUnavailable: "Try again later",
    ExchangeMisconfigured: "Check role_arn, policy, duration and the store's STS settings; `sts-sdk doctor` helps",
}


def classify(dialect: Dialect, identity: Identity, token: str, reply: ErrorReply) -> type[ExchangeError]:
    """The error class for a refused exchange: by the dialect's rules, the standard code, or else the status."""
    standard = _BY_CODE.get(reply.code)
    is_too_long = reply.status in (413, 414, 431) or reply.code == dialect.link_too_long_code
    if is_too_long and len(token) > _LONG_TOKEN:
        return TokenRejected
    for rule in dialect.sts_rules:
        # For a standard code or a transient status, a rule applies only if it names the error code.
        names_code = reply.code in rule.code.split("|")
        if (names_code or not (standard or is_transient(reply.status))) and _applies(rule, identity, token, reply):
            return rule.error
    if standard:
        return standard
    if is_transient(reply.status):
        return ExchangeUnavailable
    # A denial with no known reason is most likely the token's fault.
    is_denial = reply.code in ("InvalidParameterValue", "AccessDenied")
    return TokenRejected if is_denial and identity._signed_by is None else ExchangeMisconfigured


def _applies(rule: StsRule, identity: Identity, token: str, reply: ErrorReply) -> bool:
    if not (re.fullmatch(rule.code, reply.code) and re.fullmatch(rule.action, identity._action)):
        return False
    if not _says_in_own_words(rule.message, reply.message, token):
        return False
    if rule.only_if is None:
        return True
    claims = tokens.claims(token, 0) and tokens.claims(token)
    holds = {
        "token_is_json": True,
        "token_never_expires": "exp" not in claims and identity._duration is None,
        "token_has_no_subject": not claims.get("sub"),
    }
    return bool(claims) and holds[rule.only_if]


def seconds_until_valid(token: str, reply: ErrorReply) -> float | None:
    """How long to wait, if `reply` refuses a fresh token because the provider's clock is a little ahead."""
    claims = tokens.claims(token)
    starts = [start for name in ("iat", "nbf") if isinstance(start := claims.get(name), int | float)]
    try:
        early = max(starts) - http_date(reply.header(b"date") or "").timestamp()
    except (ValueError, OverflowError):
        return None
    # Some stores give no reason. `Date` is cut to the second, and stamped a little after the check.
    is_the_reason = early > 0 if not reply.message else early > -2 and _says_in_own_words(_EARLY, reply.message, token)
    return max(0, math.ceil(early)) if is_the_reason and early <= _MAX_EARLY_SECONDS else None


def explain(dialect: Dialect, kind: type[ExchangeError], error: ServiceError) -> ExchangeError:
    """The caller's error for a refused exchange."""
    advice = _ADVICE[kind]
    if dialect.denial_causes and kind is TokenRejected and error.status == 403:
        advice += f". This store gives the same answer for {dialect.denial_causes}"
    return kind(f"{error}. {advice}", status=error.status, code=error.code, request_id=error.request_id)


def from_transport(error: TransportError) -> ExchangeError:
    """The caller's error when no usable reply came."""
    return (ExchangeMisconfigured if isinstance(error, TlsRefused) else ExchangeUnavailable)(str(error))


def _says_in_own_words(pattern: str, message: str, token: str) -> bool:
    """Whether `pattern` matches `message` at its start, or in words that are not all found in `token`."""
    if len(message) > _MAX_MESSAGE:
        message = message[:_MAX_MESSAGE].rpartition(" ")[0]  # a cut word would not be found in the token
    message, token_words = message.lower(), None
    for match in re.finditer(pattern, message, re.IGNORECASE):
        if match.start() == 0:
            return True
        token_words = _words_of(token) if token_words is None else token_words
        touched = [
            word for word in _WORD.finditer(message) if word.end() > match.start() and word.start() < match.end()
        ]
        if not {word[0] for word in touched} <= token_words:
            return True
    return False


def _words_of(token: str) -> set[str]:
    """The words of the token as sent, and of its header and claims, with and without their escapes."""
    texts = [token, *[tokens.segment_text(token, segment) for segment in (0, 1)]]
    texts += [json.dumps(tokens.claims(token, segment)) for segment in (0, 1)]
    text = " ".join(texts).lower()
    return {*_WORD.findall(text), *_WORD.findall(_ESCAPE.sub(" ", text))}
