"""An OIDC provider's endpoints, found by discovery and called through the one loop, over httpx."""

import json
from base64 import b64encode
from typing import Any
from urllib.parse import quote_plus, urlsplit

from .._core.engine import Engine
from .._core.nodes import Node
from .._core.request import Request
from .._http.reply import Reply
from .._input import filled, parse_origin
from .._sigv4 import encode_query
from ..errors import (
    ExchangeMisconfigured,
    ExchangeUnavailable,
    InvalidArgument,
    ServiceError,
    TokenExpired,
    TokenRejected,
    TransportError,
)
from .refusals import from_transport

_DISCOVERY = "/.well-known/openid-configuration"
_MAX_REPLY = 1 << 20
_BY_CODE = {
    "access_denied": (TokenRejected, "The sign-in was declined"),
    "expired_token": (TokenExpired, "Sign in again"),
    "invalid_grant": (TokenRejected, "The login has ended or was revoked: sign in again"),
    "temporarily_unavailable": (ExchangeUnavailable, "Try again later"),
}


class Provider:
    """One OAuth client at one issuer."""

    def __init__(self, issuer: str, client_id: str, client_secret: str | None):
        issuer = filled(issuer, "issuer").rstrip("/").removesuffix(_DISCOVERY)
        self.issuer = issuer if "://" in issuer else f"https://{issuer}"
        self.client_id = filled(client_id, "client_id")
        self._secret = None if client_secret is None else filled(client_secret, "client_secret")
        self._metadata: dict[str, Any] | None = None
        _request("GET", self.issuer)  # refuses a bad URL now, and not at the first exchange

    async def discover(self, engine: Engine) -> dict[str, Any]:
        """The provider's metadata, fetched once."""
        if self._metadata is None:
            metadata = await _send(engine, _request("GET", self.issuer + _DISCOVERY))
            if (stated := text(metadata, "issuer") or "").rstrip("/").lower() != self.issuer.lower():
                raise ExchangeMisconfigured(f"{self.issuer} calls itself {stated!r:.200}: give that as the issuer")
            self._metadata = metadata
        return self._metadata

    async def post(
        self, engine: Engine, endpoint: str, form: dict[str, str | None], repeatable: bool = True
    ) -> dict[str, Any]:
        """Send `form`, as this client, to the endpoint that discovery lists under that name."""
        metadata = await self.discover(engine)
        url = text(metadata, endpoint) or ""
        if not url.startswith(("https://", f"{urlsplit(self.issuer).scheme}://")):
            raise ExchangeMisconfigured(f"{self.issuer} lists no {endpoint} that is as secure as itself")
        request = _request("POST", url)
        request.repeatable = repeatable
        request.headers["content-type"] = "application/x-www-form-urlencoded"
        form = form | {"client_id": self.client_id}
        basic = ""
        if self._secret and "client_secret_basic" in str(
            metadata.get("token_endpoint_auth_methods_supported", "client_secret_basic")
        ):
            basic = b64encode(f"{quote_plus(self.client_id)}:{quote_plus(self._secret)}".encode()).decode()
            request.headers["authorization"] = f"Basic {basic}"
        else:
            form["client_secret"] = self._secret
        request.body = encode_query(form).encode()
        request.secrets = (basic, self._secret or "", form.get("refresh_token") or "", form.get("device_code") or "")
        return await _send(engine, request)


def _request(method: str, url: str) -> Request:
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InvalidArgument(f"the issuer is not a URL: {error}") from None
    origin = parse_origin(f"{parts.scheme}://{parts.netloc}", "issuer")
    headers = {"accept": "application/json"}
    return Request(
        f"the identity provider {origin} at",
        method,
        "",
        parts.path,
        parts.query,
        headers,
        service="oauth",
        nodes=[Node(origin)],
    )


async def _send(engine: Engine, request: Request) -> dict[str, Any]:
    try:
        return await engine.send(request, None, _json_object)
    except TransportError as error:
        raise from_transport(error) from None
    except ServiceError as error:
        passing = error.status >= 500 or error.status in (408, 429)
        kind, advice = _BY_CODE.get("temporarily_unavailable" if passing else error.code) or (
            ExchangeMisconfigured,
            "Check the issuer, client id, secret and scope",
        )
        raise kind(f"{error}. {advice}", status=error.status, code=error.code) from None


def _json_object(reply: Reply) -> dict[str, Any]:
    found = json.loads(reply.body) if len(reply.body) <= _MAX_REPLY else None
    if not isinstance(found, dict):
        raise ValueError("it is not a JSON object of at most 1 MiB")
    return found


def text(fields: dict[str, Any], name: str) -> str | None:
    """A field of a provider's reply, if it is printable text."""
    value = fields.get(name)
    return value if isinstance(value, str) and value and value.isprintable() else None


def number(fields: dict[str, Any], name: str, default: int) -> int:
    """A whole number of a provider's reply. Some write them as text."""
    value = str(fields.get(name))
    return int(value) if value.isdecimal() and len(value) < 10 else default
