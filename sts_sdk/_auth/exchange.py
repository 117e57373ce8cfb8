"""One exchange at STS: its request and reply, and which of "bad token", "try later" and "misconfigured" it met."""

import json
import math
import re
from functools import lru_cache, partial
from hashlib import sha256

from .._base import xml
from .._base.sigv4 import encode_query
from .._base.steady import sleep
from .._core.clock import http_date
from .._core.engine import send
from .._core.reply_parsing import TRANSIENT_CODES, ErrorReply, document, is_transient
from .._core.request import Decision, Request
from .._core.retry import Attempts
from .._core.service import StsService
from .._core.signing import Login
from .._http.failures import TlsRefused
from .._http.reply import Reply
from .._stores import GENERIC, Dialect, StsRule
from ..errors import (
    ExchangeError,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    ServiceError,
    TokenExpired,
    TokenRejected,
    TransportError,
)
from ..models import Credentials
from . import tokens
from .identities import Identity, Parameters
from .policy import fill_from, needs_subject, spelled_out

_SECRET_FIELDS = ("WebIdentityToken", "Token", "WebIdentityAccessToken", "LDAPPassword")
_KEY_TAGS = ("AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration")
_SUBJECT_TAGS = ("SubjectFromWebIdentityToken", "SubjectFromToken", "AssumedUser")
_FORM_HEADERS = {"content-type": "application/x-www-form-urlencoded"}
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


class Exchange:
    """An STS request. It is `POST /` with a form body, which every store accepts, unless the action needs a query."""

    __slots__ = ("_early", "_error_class", "_form", "_identity", "_parameters", "_policy", "_sts", "_token", "digest")

    def __init__(self, sts: StsService, identity: Identity, parameters: Parameters):
        store = sts.store
        if not store.dialect.has_sts and sts.runtime.config.sts_endpoint is None:
            raise ExchangeMisconfigured(
                f"{sts.nodes[0].origin} has no STS, so the token was not sent: pass Credentials, or an sts_endpoint"
            )
        uses_default_sts = store.default_sts is not None and sts.runtime.config.sts_endpoint is None
        # So that a token which is meant for another store never goes to a cloud's STS.
        if uses_default_sts and not re.match(store.dialect.role_pattern, identity._role_arn or ""):
            raise ExchangeMisconfigured(
                f"{store.default_sts} needs a role such as {store.dialect.role_example}: "
                "pass role_arn, or another endpoint"
            )
        self._sts, self._identity, self._parameters = sts, identity, parameters
        self._token = parameters.get("WebIdentityToken") or parameters.get("Token") or ""
        if len(identity._summary_of(self._token).issuer or "") > tokens.MAX_ISSUER:
            raise TokenRejected(f"the token was not sent: its iss claim has over {tokens.MAX_ISSUER} characters")
        self._error_class: type[ExchangeError] = ExchangeMisconfigured
        self._early: float | None = None  # seconds until a token that was refused as not yet valid will be
        self._encode()

    def _choose_policy(self) -> str | None:
        identity, store = self._identity, self._sts.store
        if store.refuses_wildcard_actions and identity._policy:
            return spelled_out(identity._policy)
        return (store.dialect.takes_cloud_policy and identity._cloud_policy) or identity._policy

    def _encode(self) -> None:
        identity, fields = self._identity, self._parameters
        self._policy = policy = self._choose_policy()
        if policy is not None:
            filled = fill_from(policy, tokens.claims(self._token)) if needs_subject(policy) else policy
            fields = fields | {"Policy": filled}
        form = _shared_fields(identity._action, identity._role_arn, identity._session_name, identity._duration)
        self._form = (f"{form}&{own_fields}" if (own_fields := encode_query(fields)) else form).encode()
        self.digest = sha256(self._form).hexdigest()

    async def run(self, signed_by: Login | None, attempts: Attempts) -> Credentials:
        """Send the request, and raise an `ExchangeError` for whatever goes wrong."""
        try:
            return await self._send(signed_by, attempts)
        except (TokenRejected, ExchangeMisconfigured):
            if not attempts.is_wanted or self._sts.runtime.config.max_attempts == 1:
                raise
            if self._early is not None:
                await attempts.wait(partial(sleep, self._early))
            elif self._policy == self._choose_policy():
                raise
        self._encode()  # the refusal has shown how this store wants the policy
        return await self._send(signed_by, attempts)

    async def _send(self, signed_by: Login | None, attempts: Attempts) -> Credentials:
        action, secrets = self._identity._action, tuple(filter(None, map(self._parameters.get, _SECRET_FIELDS)))
        if self._identity._in_query:
            request = Request(action, "POST", query=self._form.decode(), decide=self._decide, secrets=secrets)
        else:
            request = Request(
                action, "POST", "", "", "", _FORM_HEADERS, self._form, self.digest, decide=self._decide, secrets=secrets
            )
        try:
            credentials = await send(self._sts, request, signed_by, self._parse, attempts)
        except ServiceError as error:
            raise self._explain(error) from None
        except TransportError as error:
            raise from_transport(error) from None
        if "{sub}" in (self._policy or "") and credentials.subject != self._claimed_subject():
            raise ExchangeMisconfigured(
                f"the store accepted the subject {credentials.subject!r:.80}, but {{sub}} was filled with the "
                "token's own, which differs: write the prefix out"
            )
        if credentials.expires_at and credentials.expires_at.timestamp() <= self._sts.runtime.clock.now():
            if self._token_has_expired():
                raise TokenExpired(f"{action} gave credentials that ended with the token. Get a new token")
            raise ExchangeUnavailable(f"{action} gave credentials that have already expired. Check the clocks")
        return credentials

    def _decide(self, reply: ErrorReply) -> Decision | None:
        if self._may_refuse_wildcards(reply):
            self._sts.store.refuses_wildcard_actions, self._error_class = True, ExchangeMisconfigured
            return Decision.FAIL
        kind = _classify(self._sts.store.dialect, self._identity, self._token, reply)
        # For an expired token, a store may refetch the provider's JWKS and report only that fetch's error.
        if kind is not ExchangeMisconfigured and reply.status in (400, 403) and self._token_has_expired():
            kind = TokenExpired
        self._error_class = kind
        self._early = _seconds_until_valid(self._token, reply) if kind is TokenRejected else None
        if kind is ExchangeUnavailable:
            return Decision.RETRY
        if self._identity._signed_by is not None:
            return None  # the usual rules correct a wrong clock, region or signing credentials
        # A node that is still starting knows no roles.
        return Decision.TRY_OTHER_NODES if kind is ExchangeMisconfigured else Decision.FAIL

    def _explain(self, error: ServiceError) -> ExchangeError:
        kind, causes = self._error_class, self._sts.store.dialect.denial_causes
        advice = _ADVICE[kind]
        identity = self._identity
        if identity._signed_by and not identity._role_arn and self._sts.store.dialect.needs_role:
            advice = "This store narrows keys only through a role: sign in with AssumeRole(keys, role_arn=...)"
        if causes and kind is TokenRejected and error.status == 403:
            advice += f". This store gives the same answer for {causes}"
        return kind(f"{error}. {advice}", status=error.status, code=error.code, request_id=error.request_id)

    def _may_refuse_wildcards(self, reply: ErrorReply) -> bool:
        is_about_policy = self._sts.store.dialect is GENERIC and re.search("action|polic", reply.message, re.IGNORECASE)
        return bool(is_about_policy and self._policy and self._policy != spelled_out(self._policy))

    def _parse(self, reply: Reply) -> Credentials:
        action = self._identity._action
        root = document(reply, f"{action}Response")
        if (result := root.find(f"{action}Result")) is None or (keys := result.find("Credentials")) is None:
            raise ValueError("it holds no credentials")
        key, secret, token, expiry = [xml.required(keys, tag) for tag in _KEY_TAGS]
        subject = next(filter(None, map(result.findtext, _SUBJECT_TAGS)), None)
        return Credentials(key, secret, token, xml.moment(expiry), subject=subject or self._claimed_subject())

    def _claimed_subject(self) -> str | None:
        subject = tokens.claims(self._token).get("sub")
        return subject if isinstance(subject, str) else self._parameters.get("LDAPUsername")

    def _token_has_expired(self) -> bool:
        return tokens.expiry(tokens.claims(self._token)) <= self._sts.runtime.clock.now()


@lru_cache(maxsize=64)
def _shared_fields(action: str, role_arn: str | None, session_name: str | None, duration: int | None) -> str:
    """The part of the form that is the same for all the users of a role."""
    return encode_query(
        {
            "Action": action,
            "Version": "2011-06-15",
            "RoleArn": role_arn,
            "RoleSessionName": session_name or (role_arn and "sts-sdk"),
            "DurationSeconds": None if duration is None else str(duration),
        }
    )


def _classify(dialect: Dialect, identity: Identity, token: str, reply: ErrorReply) -> type[ExchangeError]:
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


def _seconds_until_valid(token: str, reply: ErrorReply) -> float | None:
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
