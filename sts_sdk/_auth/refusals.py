"""Tells "bad token" from "try later" from "misconfigured". MinIO uses one code for all, so messages decide."""

import re
from functools import cached_property
from typing import Any

from .._core.clock import Clock
from .._core.replies import TRANSIENT_CODES, Refusal
from .._core.request import Verdict
from .._http.failures import TlsRefused
from ..errors import (
    ExchangeError,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    ServiceError,
    TokenExpired,
    TokenRejected,
    TransportError,
)
from . import tokens
from .identities import AssumeRole, CertificateIdentity, CustomToken, Identity

_BY_CODE: dict[str, type[ExchangeError]] = {
    "ExpiredToken": TokenExpired,
    "ExpiredTokenException": TokenExpired,
    "IDPRejectedClaim": TokenRejected,
    "InvalidClientCertificate": TokenRejected,
    "InvalidIdentityToken": TokenRejected,
    "RegionDisabledException": ExchangeMisconfigured,
    **dict.fromkeys(TRANSIENT_CODES, ExchangeUnavailable),
}
_EXPIRED = re.compile(r"token (is|has) expired", re.IGNORECASE)
_BAD_PROOF = re.compile(
    r"invalid kid|no public key|verification error|signing method|invalid token (format|audience|issuer)"
    r"|`(aud|azp|sub)` claim|invalid credentials|user dn not found|signature we calculated|key id you provided",
    re.IGNORECASE,
)
_OUTAGE = re.compile(
    r"dial tcp|connection re(fused|set)|timeout|deadline exceeded|no such host|\bEOF\b|network error"
    r"|failed to fetch jwks|\b(429 too|50\d (internal|bad|service|gateway))",
    re.IGNORECASE,
)
_SET_UP = re.compile(
    r"\b(role|polic|action|effect|resource|condition|statement|principal|duration|x509|unknown field)"
    r"|token expiry|not (configured|enabled|authorized to perform)|is disabled|404 not found",
    re.IGNORECASE,
)
_ADVICE = {
    TokenExpired: "Get a new token",
    TokenRejected: "Check that it comes from the identity provider, and for the audience, that the store trusts",
    ExchangeUnavailable: "Try again later",
    ExchangeMisconfigured: "Check role_arn, policy, duration and the store's STS settings; `sts-sdk doctor` helps",
}


class Judge:
    """Reads the refusals of one exchange, in the light of what was sent."""

    def __init__(self, identity: Identity, token: str, clock: Clock):
        self.identity, self._token, self._clock = identity, token, clock
        self._kind: type[ExchangeError] = ExchangeMisconfigured

    @cached_property
    def claims(self) -> dict[str, Any]:
        """Empty unless the token is a well-formed JWT."""
        return tokens.claims(self._token, 0) and tokens.claims(self._token)

    def __call__(self, refusal: Refusal) -> Verdict | None:
        """What the retry loop should do. `None` leaves a signed exchange to the loop's own remedies."""
        self._kind = _read_answer(self, refusal)
        # MinIO asks the provider for keys again when a token has expired, and reports only how that went.
        if self._kind is not ExchangeMisconfigured and refusal.status in (400, 403) and self.token_has_expired():
            self._kind = TokenExpired
        if self._kind is ExchangeUnavailable:
            return Verdict.AGAIN
        if isinstance(self.identity, AssumeRole):
            return None
        # A MinIO node that is still starting knows no roles.
        return Verdict.ELSEWHERE if self._kind is ExchangeMisconfigured else Verdict.FINAL

    def token_has_expired(self) -> bool:
        """By the store's clock."""
        return tokens.expiry(self.claims) <= self._clock.now()

    def explain(self, error: ServiceError) -> ExchangeError:
        """The caller's error for the last refusal."""
        message = f"{error}. {_ADVICE[self._kind]}"
        return self._kind(message, status=error.status, code=error.code, request_id=error.request_id)


def from_transport(error: TransportError) -> ExchangeError:
    """The caller's error when no usable reply came."""
    return (ExchangeMisconfigured if isinstance(error, TlsRefused) else ExchangeUnavailable)(str(error))


def _read_answer(judge: Judge, refusal: Refusal) -> type[ExchangeError]:
    identity, said = judge.identity, refusal.message
    if kind := _BY_CODE.get(refusal.code):
        return kind
    if refusal.status in (408, 429) or refusal.status >= 500:
        return _read_server_error(judge, refusal)
    if _EXPIRED.search(said):
        return TokenExpired
    if _BAD_PROOF.search(said) or refusal.code == "InvalidClientTokenId":  # first: these can quote the token's text
        return TokenRejected
    if refusal.code not in ("InvalidParameterValue", "AccessDenied"):
        return ExchangeMisconfigured
    # If the token itself is sound JSON, what MinIO could not parse was the provider's answer.
    if _OUTAGE.search(said) or (judge.claims and "invalid character" in said):
        return ExchangeUnavailable
    # Ceph denies without a word, whatever is wrong, and the token is the likeliest cause.
    return ExchangeMisconfigured if _SET_UP.search(said) or isinstance(identity, AssumeRole) else TokenRejected


def _read_server_error(judge: Judge, refusal: Refusal) -> type[ExchangeError]:
    """MinIO gives a 5xx for some lasting faults."""
    identity = judge.identity
    if refusal.code == "STSNotInitialized" and isinstance(identity, CertificateIdentity | CustomToken):
        return ExchangeMisconfigured
    if refusal.code == "InternalError" and not _OUTAGE.search(refusal.message):
        if "policy does not exist" in refusal.message:
            return ExchangeMisconfigured
        never_ends = judge.claims and "exp" not in judge.claims and identity._duration is None
        if isinstance(identity, CustomToken) or (never_ends and "Invalid arguments" in refusal.message):
            return TokenRejected
    return ExchangeUnavailable
