"""Token sources that speak OAuth 2 to an OIDC provider."""

import asyncio
import hashlib
import secrets
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from ..._base.arguments import choice
from ..._base.threads import process
from ...errors import (
    ExchangeError,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    InvalidArgument,
    TokenExpired,
    TokenRejected,
)
from .. import tokens
from ..context import Context
from ..tokens import Token, TokenSource
from .client_auth import ClientAssertion, ClientAuth, secret_or_public
from .private_key import Pem, PrivateKeyJwt, base64url
from .provider import Call, Form, OAuthClient, number, text

Use = Literal["id_token", "access_token"]
"""Which token of a provider's reply is exchanged."""

_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_LONGEST_SIGN_IN = 1800
_LONGEST_BACKOFF = 60


class _OAuthSource(TokenSource):
    def __init__(self, provider: OAuthClient, scope: str | None, use: Use):
        self._provider, self._scope = provider, scope
        self._use = choice(use, "use", "id_token", "access_token")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._provider.issuer!r}, {self._provider.client_id!r}, use={self._use!r})"

    def _pick(self, granted: dict[str, Any]) -> str:
        if (token := text(granted, self._use)) is None:
            raise ExchangeMisconfigured(
                f"{self._provider.issuer} granted no {self._use}: ask for the scope 'openid', or change use="
            )
        return token


class ClientCredentials(_OAuthSource):
    """The OAuth client credentials grant, for a service. It has no ID token, so the access token is exchanged.

    The client authenticates with exactly one of `client_secret`, `private_key` and `client_assertion`. Files are read,
    and callables called, at each use.

    Args:
        issuer: The provider's issuer URL. Its endpoints are found by OIDC discovery.
        client_id: The client's id at the provider.
        client_secret: Its secret.
        scope: The scopes to ask for, separated by spaces.
        audience: Whom the token is for, where the provider takes that (Auth0).
        use: Which token of the reply is exchanged: `"access_token"` or `"id_token"`.
        private_key: For `private_key_jwt`: PEM text, bytes or a `Path`. It needs the `jwt` extra.
        key_id: That key's `kid`.
        algorithm: By default, one that fits the key.
        certificate: The key's certificate, as PEM too. It adds the thumbprint that Entra needs.
        client_assertion: A JWT from another issuer, such as Kubernetes: text, a `Path`, or a plain or async callable.

    Raises:
        InvalidArgument: If none or several of the three are given, or the issuer's URL is invalid.
    """

    def __init__(
        self,
        issuer: str,
        client_id: str,
        client_secret: str | None = None,
        *,
        scope: str | None = None,
        audience: str | None = None,
        use: Use = "access_token",
        private_key: Pem | None = None,
        key_id: str | None = None,
        algorithm: str | None = None,
        certificate: Pem | None = None,
        client_assertion: Token | None = None,
    ):
        if sum(way is not None for way in (client_secret, private_key, client_assertion)) != 1:
            raise InvalidArgument("give exactly one of client_secret, private_key and client_assertion")
        auth: ClientAuth
        if private_key is not None:
            auth = PrivateKeyJwt(private_key, key_id, algorithm, certificate)
        elif (key_id, algorithm, certificate) != (None, None, None):
            raise InvalidArgument("key_id, algorithm and certificate describe a private_key: give one, or omit them")
        else:
            auth = secret_or_public(client_secret) if client_assertion is None else ClientAssertion(client_assertion)
        super().__init__(OAuthClient(issuer, client_id, auth), scope, use)
        self._audience = audience

    async def _fetch(self, context: Context) -> str:
        form = {"grant_type": "client_credentials", "scope": self._scope, "audience": self._audience}
        return self._pick(await self._provider.post(context, "token_endpoint", form))


class _RenewingSource(_OAuthSource):
    _refresh_token: str | None = None
    _longest_grant = 120

    def __init__(self, provider: OAuthClient, scope: str | None, use: Use, on_rotate: Callable[[str], object] | None):
        super().__init__(provider, scope, use)
        self._on_rotate = on_rotate
        self._is_unsaved = False  # `on_rotate` has yet to accept the current refresh token
        self._grant_lock = threading.Lock()
        self._locked_by: int | None = None  # a process id

    def __reduce__(self) -> NoReturn:
        raise InvalidArgument(
            f"a {type(self).__name__} cannot be copied, since a refresh token that two copies spend is revoked. "
            "Pass client.with_identity(credentials), which works until they expire"
        )

    async def _fetch(self, context: Context) -> str:
        # A rotated refresh token works once, so run one grant at a time. An asyncio lock covers only one loop.
        deadline = time.monotonic() + self._longest_grant
        while not self._grant_lock.acquire(blocking=False):
            if self._locked_by not in (None, process.id):
                raise ExchangeMisconfigured(
                    "this process was forked while its refresh token was in use, so its copy is spent. "
                    "Build the token source after the fork, from the token that on_rotate saved"
                )
            if time.monotonic() > deadline:
                raise ExchangeUnavailable(f"another sign-in has used this token source for {self._longest_grant} s")
            await asyncio.sleep(0.01)
        self._locked_by = process.id
        try:
            await self._save(context)
            return self._pick(await self._grant(context))
        finally:
            self._locked_by = None
            self._grant_lock.release()

    async def _grant(self, context: Context) -> dict[str, Any]:
        await self._provider.discover(context)
        return await context.must_finish(self._renew(context))

    async def _renew(self, context: Context) -> dict[str, Any]:
        form = {"grant_type": "refresh_token", "refresh_token": self._refresh_token, "scope": self._scope}
        # Never resend: providers treat reuse of a rotated refresh token as theft, and revoke the login.
        return await self._keep(context, await self._provider.post(context, "token_endpoint", form, Call("if_unused")))

    async def _keep(self, context: Context, granted: dict[str, Any]) -> dict[str, Any]:
        if (rotated := text(granted, "refresh_token")) not in (None, self._refresh_token):
            self._refresh_token, self._is_unsaved = rotated, True
            await self._save(context)
        return granted

    async def _save(self, context: Context) -> None:
        """Offer a rotated token to `on_rotate`. If that fails, it is offered again before its next use."""
        if self._is_unsaved and self._on_rotate is not None and self._refresh_token is not None:
            await context.call_user("on_rotate", self._on_rotate, self._refresh_token)
        self._is_unsaved = False


class RefreshToken(_RenewingSource):
    """Signs in with an OAuth refresh token. By default the ID token is exchanged.

    It cannot be pickled, since a provider revokes a refresh token that two copies spend.

    Args:
        issuer: The provider's issuer URL. Its endpoints are found by OIDC discovery.
        client_id: The client's id at the provider.
        refresh_token: The token of an earlier sign-in.
        client_secret: The client's secret, unless it is a public client.
        scope: The scopes to ask for, separated by spaces. By default, those of the sign-in.
        use: Which token of the reply is exchanged: `"id_token"` or `"access_token"`.
        on_rotate: A plain or async callable that gets each new refresh token. Keep it, because the old one is spent.
    """

    def __init__(
        self,
        issuer: str,
        client_id: str,
        refresh_token: str,
        *,
        client_secret: str | None = None,
        scope: str | None = None,
        use: Use = "id_token",
        on_rotate: Callable[[str], object] | None = None,
    ):
        super().__init__(OAuthClient(issuer, client_id, secret_or_public(client_secret)), scope, use, on_rotate)
        self._refresh_token = tokens.clean(refresh_token, "refresh_token")


@dataclass(frozen=True, slots=True)
class DevicePrompt:
    """What to tell the person who signs in.

    Attributes:
        url: The page to open.
        code: The code to enter there.
    """

    url: str
    code: str


def prompt_text(prompt: DevicePrompt) -> str:
    return f"To sign in, open {prompt.url} and enter the code {prompt.code}"


def _print_prompt(prompt: DevicePrompt) -> None:
    print(prompt_text(prompt), file=sys.stderr, flush=True)


class DeviceCode(_RenewingSource):
    """The OAuth device flow: a user at a terminal signs in with a browser. By default the ID token is exchanged.

    If the provider gives a refresh token, they are asked only once.

    Args:
        issuer: The provider's issuer URL. Its endpoints are found by OIDC discovery.
        client_id: The client's id at the provider.
        client_secret: The client's secret, unless it is a public client.
        scope: The scopes to ask for, separated by spaces. A refresh token may need `offline_access`.
        use: Which token of the reply is exchanged: `"id_token"` or `"access_token"`.
        prompt: A plain or async callable that shows a `DevicePrompt`. By default it is printed to stderr.
        on_rotate: A plain or async callable that gets each new refresh token, to keep for `RefreshToken`.
    """

    _longest_grant = _LONGEST_SIGN_IN

    def __init__(
        self,
        issuer: str,
        client_id: str,
        *,
        client_secret: str | None = None,
        scope: str | None = "openid",
        use: Use = "id_token",
        prompt: Callable[[DevicePrompt], object] = _print_prompt,
        on_rotate: Callable[[str], object] | None = None,
    ):
        super().__init__(OAuthClient(issuer, client_id, secret_or_public(client_secret)), scope, use, on_rotate)
        self._prompt = prompt
        self._signed_in: dict[str, Any] = {}

    async def _grant(self, context: Context) -> dict[str, Any]:
        if self._refresh_token is not None:
            try:
                return await super()._grant(context)
            except TokenRejected:
                self._refresh_token, self._signed_in = None, {}
        held = text(self._signed_in, self._use)
        if held is None or tokens.expiry(tokens.claims(held)) <= context.now():
            self._signed_in = await self._keep(context, await self._sign_in(context))
        return self._signed_in

    async def _sign_in(self, context: Context) -> dict[str, Any]:
        offer, verifier = await self._start(context)
        url = text(offer, "verification_uri_complete") or text(offer, "verification_uri")
        url, code = url or text(offer, "verification_url"), text(offer, "user_code")
        if not (url and code and text(offer, "device_code")):
            raise ExchangeMisconfigured(f"{self._provider.issuer} offered no device code: allow that grant there")
        await context.call_user("prompt", self._prompt, DevicePrompt(url, code))
        form = {"grant_type": _DEVICE_GRANT, "device_code": offer["device_code"], "code_verifier": verifier}
        lifetime = min(number(offer, "expires_in", 600), _LONGEST_SIGN_IN)
        return await self._poll(context, form, max(number(offer, "interval", 5), 0.1), time.monotonic() + lifetime)

    async def _start(self, context: Context) -> tuple[dict[str, Any], str | None]:
        """Ask for a device code. Returns the offer, and the PKCE verifier if one goes with it."""

        async def ask(with_pkce: bool) -> tuple[dict[str, Any], str | None]:
            form, verifier = {"scope": self._scope}, secrets.token_urlsafe(32) if with_pkce else None
            if verifier:
                challenge = base64url(hashlib.sha256(verifier.encode()).digest())
                form |= {"code_challenge": challenge, "code_challenge_method": "S256"}
            return await self._provider.post(context, "device_authorization_endpoint", form), verifier

        is_listed = "S256" in str((await self._provider.discover(context)).get("code_challenge_methods_supported"))
        try:
            return await ask(is_listed)
        except ExchangeMisconfigured as error:
            # Discovery describes PKCE for the browser flow, and the device flow may differ.
            if error.code != "invalid_request" or not (is_listed or "code_challenge" in str(error)):
                raise
        return await ask(not is_listed)

    async def _poll(self, context: Context, form: Form, interval: float, deadline: float) -> dict[str, Any]:
        """Wait for the user's decision, at the pace that RFC 8628 sets in section 3.5."""
        wait, outage = interval, None
        while time.monotonic() + wait <= deadline:
            await asyncio.sleep(wait)
            try:
                return await self._provider.post(context, "token_endpoint", form, call := Call("never"))
            except ExchangeError as error:
                if error.code in ("authorization_pending", "slow_down"):
                    interval += 5 if error.code == "slow_down" else 0
                    wait, outage = interval, None
                elif isinstance(error, ExchangeUnavailable):  # the code stays valid, and the user may be typing it
                    wait, outage = max(min(2 * wait, _LONGEST_BACKOFF), interval), error
                else:
                    raise
            wait = max(wait, call.retry_after)
        raise outage or TokenExpired("nobody signed in before the device code ran out. Try again")
