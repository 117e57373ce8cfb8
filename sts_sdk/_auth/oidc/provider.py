"""An OIDC provider's endpoints, found by discovery and called with retries, and what their errors mean."""

import json
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

from ..._base.arguments import Origin, nonempty, parse_origin
from ..._base.sigv4 import encode_query
from ..._core.reply_parsing import ErrorReply, is_transient
from ..._core.request import Decision, Request
from ..._http.reply import Reply
from ...errors import (
    ExchangeError,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    InvalidArgument,
    ServiceError,
    TokenExpired,
    TokenRejected,
    TransportError,
)
from ..context import Context
from ..exchange import from_transport
from .client_auth import ClientAuth

Form = Mapping[str, str | None]
# When a request is sent again: after any passing fault, only if the provider surely did not act on it, or never.
Resend = Literal["always", "if_unused", "never"]

_DISCOVERY = "/.well-known/openid-configuration"
_ACCEPTED = "application/json, application/jwk-set+json, */*;q=0.1"  # Kubernetes serves keys only as the second
_MAX_REPLY = 1 << 20
_OPERATIONS = {"token_endpoint": "OAuthToken", "device_authorization_endpoint": "OAuthDeviceAuthorization"}
_SECRET_FIELDS = ("client_assertion", "code_verifier", "device_code", "refresh_token")
_TENANT_ID = re.compile(r"\{tenantid\}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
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


class Call:
    """One request to a provider. It keeps the last error reply, for the error and for the caller's next wait."""

    def __init__(self, resend: Resend = "always", advice: str = ""):
        self.resend, self._advice = resend, advice
        self._refusal: ErrorReply | None = None

    @property
    def retry_after(self) -> float:
        """The seconds that the provider asked us to wait, or 0."""
        return self._refusal.retry_after(time.time()) if self._refusal else 0

    async def send(
        self, context: Context, url: str, build: Callable[[], Awaitable[Request]], grant_type: str | None = None
    ) -> dict[str, Any]:
        """The JSON object that `url` answers. Each attempt is built anew: a provider refuses a replayed assertion."""
        origin, path, query = split_url(url)

        async def attempt() -> Request:
            request = await build()
            self._request = request._replace(
                path=path,
                query=query,
                # No connection is kept: if an idle one had been closed, a refresh token could not be sent again.
                headers={"accept": "application/json", "connection": "close", **request.headers},
                label=request.label or f"the identity provider {origin} at {path:.200}",
                repeatable=self.resend == "always",
                decide=self._decide,
                renew=attempt,
            )
            return self._request

        try:
            return await context.send_to_provider(origin, await attempt(), _json_object)
        except TransportError as error:
            raise from_transport(error) from None
        except ServiceError:
            assert self._refusal is not None
            raise _explain(self._refusal, self._request, grant_type, self._advice) from None

    def _decide(self, reply: ErrorReply) -> Decision | None:
        self._refusal = reply
        if self.resend == "never":
            return Decision.FAIL
        return Decision.RETRY if self.resend == "always" and _may_pass(reply) else None


class OAuthClient:
    """One OAuth client at one issuer."""

    def __init__(self, issuer: str, client_id: str, auth: ClientAuth):
        self.issuer = issuer_url(issuer)
        self.client_id = nonempty(client_id, "client_id")
        self._auth = auth
        self._accepted_styles: dict[str, str] = {}  # by endpoint
        self._metadata: dict[str, Any] | None = None

    async def discover(self, context: Context) -> dict[str, Any]:
        """The provider's metadata, fetched once."""
        self._metadata = self._metadata or await discover(context, self.issuer)
        return self._metadata

    async def post(self, context: Context, endpoint: str, form: Form, call: Call | None = None) -> dict[str, Any]:
        """Send `form`, as this client, to the endpoint that discovery lists under that name.

        If the credential is refused in one style, the others are tried. The one that works goes first next time.
        """
        styles = self._auth.styles(await self.discover(context))
        styles.sort(key=lambda style: style != self._accepted_styles.get(endpoint))
        refusals: list[ExchangeError] = []
        for style in styles:
            if refusals and not self._auth.may_help(style, refusals[0]):
                continue
            try:
                answer = await self._post(context, endpoint, form, style, call or Call())
            except ExchangeError as error:
                has_worked = style == self._accepted_styles.get(endpoint)
                if _may_be_about_client_auth(error) and not (has_worked and error.code == "invalid_request"):
                    refusals.append(error)
                    continue
                if error.status and not isinstance(error, ExchangeUnavailable):
                    self._accepted_styles[endpoint] = style
                raise
            self._accepted_styles[endpoint] = style
            return answer
        raise _combined(refusals)

    async def _post(self, context: Context, endpoint: str, form: Form, style: str, call: Call) -> dict[str, Any]:
        metadata = await self.discover(context)
        url = secure_url(self.issuer, metadata, endpoint)

        async def build() -> Request:
            auth = await self._auth.fields(context, self.client_id, metadata, style)
            headers = {"content-type": "application/x-www-form-urlencoded"}
            if auth.basic:
                headers["authorization"] = f"Basic {auth.basic}"
            fields = {**form, **auth.form}
            secrets = (auth.basic, self._auth.secret, *[fields.get(name) or "" for name in _SECRET_FIELDS])
            body = encode_query(fields).encode()
            return Request(_OPERATIONS[endpoint], "POST", headers=headers, body=body, secrets=secrets)

        return await call.send(context, url, build, form.get("grant_type"))


def issuer_url(issuer: str) -> str:
    """Read an issuer, with or without its scheme, a final slash or the discovery path."""
    return full_url(nonempty(issuer, "issuer").rstrip("/").removesuffix(_DISCOVERY), "issuer")


def full_url(url: str, name: str) -> str:
    """Read a URL, with or without its scheme. A bad one is refused now, not at its first use."""
    split_url(url := url if "://" in url else f"https://{url}", name)
    return url


async def discover(context: Context, issuer: str, url: str | None = None) -> dict[str, Any]:
    """Fetch a provider's metadata, from `url` if it is not under the issuer."""
    metadata = await fetch(context, url := url or issuer + _DISCOVERY, "OidcDiscovery")
    stated = text(metadata, "issuer") or ""
    # Keycloak, unless it was given a host name, calls itself by whichever one it was reached at.
    as_reached = urlsplit(url)._replace(path=urlsplit(issuer).path, query="").geturl()
    if not (_is_same_issuer(issuer, stated) or _is_same_issuer(as_reached, stated)):
        raise ExchangeMisconfigured(f"{issuer} calls itself {stated!r:.200}: give that as the issuer")
    return metadata


async def key_urls(context: Context, issuer: str, discovery_url: str | None) -> list[str]:
    """Where an issuer's keys may be. One that is reached by an internal name may still list its public one."""
    listed = secure_url(discovery_url or issuer, await discover(context, issuer, discovery_url), "jwks_uri")
    if discovery_url and discovery_url.endswith(_DISCOVERY) and listed.startswith(f"{issuer}/"):
        return [discovery_url.removesuffix(_DISCOVERY) + listed.removeprefix(issuer), listed]
    return [listed]


def secure_url(issuer: str, metadata: dict[str, Any], name: str) -> str:
    """One of the URLs in a provider's metadata."""
    if not (url := text(metadata, name) or "").startswith(("https://", f"{urlsplit(issuer).scheme}://")):
        raise ExchangeMisconfigured(f"{issuer} lists no {name} that is as secure as itself")
    return url


async def fetch(context: Context, url: str, operation: str) -> dict[str, Any]:
    """One of a provider's public JSON documents."""

    async def build() -> Request:
        return Request(operation, "GET", headers={"accept": _ACCEPTED})

    return await Call().send(context, url, build)


def _may_pass(reply: ErrorReply) -> bool:
    """Whether the same request may work later."""
    return is_transient(reply.status) or reply.code in _TRANSIENT_CODES


def _may_be_about_client_auth(error: ExchangeError) -> bool:
    codes = ("invalid_client", "invalid_request", "unauthorized_client")
    return isinstance(error, ExchangeMisconfigured) and (error.status == 401 or error.code in codes)


def _explain(reply: ErrorReply, request: Request, grant_type: str | None, advice: str) -> ExchangeError:
    # Auth0 also says access_denied to a wrong secret, and to a service that may not use an audience.
    denies_client = reply.code == "access_denied" and (
        grant_type == "client_credentials" or (reply.status, reply.message) == (401, "Unauthorized")
    )
    kind: type[ExchangeError]
    if _may_pass(reply):
        kind, advice = ExchangeUnavailable, "Try again later"
    elif advice:
        kind = ExchangeMisconfigured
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


def _combined(refusals: list[ExchangeError]) -> ExchangeError:
    """The first refusal, with what the others add: any of them may hold the real reason."""
    first = refusals[0]
    message = ". With the credential sent in another way, ".join(dict.fromkeys(map(str, refusals)))
    return ExchangeMisconfigured(message, status=first.status, code=first.code, request_id=first.request_id)


def _is_same_issuer(given: str, stated: str) -> bool:
    """Whether `stated` is `given`, or `given` with a tenant's alias in its path replaced by an id, as Entra does."""
    try:
        origin, path, query = split_url(given.lower())
        stated_origin, stated_path, stated_query = split_url(stated.lower())
    except InvalidArgument:
        return False
    ours, theirs = path.rstrip("/").split("/"), stated_path.rstrip("/").split("/")
    return (origin, query, len(ours)) == (stated_origin, stated_query, len(theirs)) and all(
        our == their or (_TENANT_ID.fullmatch(their) and not _TENANT_ID.fullmatch(our))
        for our, their in zip(ours, theirs, strict=True)
    )


def split_url(url: str, name: str = "issuer") -> tuple[Origin, str, str]:
    """A URL's origin, path and query."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InvalidArgument(f"the {name} is not a URL: {error}") from None
    return parse_origin(f"{parts.scheme}://{parts.netloc}", name), parts.path, parts.query


def _json_object(reply: Reply) -> dict[str, Any]:
    found = json.loads(reply.body) if len(reply.body) <= _MAX_REPLY else None
    if not isinstance(found, dict):
        raise ValueError("it is not a JSON object of at most 1 MiB")
    has_token = any(found.get(name) for name in ("access_token", "id_token", "refresh_token"))
    if (found.get("error") or found.get("errorCode")) and not has_token:  # though its status says success
        raise ErrorReply(reply)
    return found


def text(fields: dict[str, Any], name: str) -> str | None:
    """A field of a provider's reply, if it is printable text."""
    value = fields.get(name)
    return value if isinstance(value, str) and value and value.isprintable() else None


def number(fields: dict[str, Any], name: str, default: int) -> int:
    """An integer field of a provider's reply. Some providers send these as strings."""
    value = str(fields.get(name))
    return int(value) if value.isdecimal() and len(value) < 10 else default
