"""How an OAuth client proves who it is: by its name alone, a secret, or an assertion."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote_plus

from ..._base.arguments import nonempty
from ...errors import ExchangeError, ExchangeMisconfigured, UnusableToken
from .. import tokens
from ..context import Context


class AuthFields(NamedTuple):
    """What a request carries to authenticate the client."""

    form: Mapping[str, str | None]
    basic: str = ""  # for the Authorization header

    def __repr__(self) -> str:
        return "AuthFields(...)"


class ClientAuth:
    """A public client, which only names itself. Subclasses add a credential.

    Providers want that in different styles, and discovery does not say which.
    """

    secret = ""  # to redact: a provider can decode it from the Basic header, and echo it

    def styles(self, metadata: dict[str, Any]) -> list[str]:
        """The styles to try, the most widely accepted first."""
        return ["none"]

    def may_help(self, style: str, refusal: ExchangeError) -> bool:
        """Whether `style` is worth a request after the first one met `refusal`."""
        return True

    async def fields(self, context: Context, client_id: str, metadata: dict[str, Any], style: str) -> AuthFields:
        return AuthFields({"client_id": client_id})


class ClientSecret(ClientAuth):
    """`client_secret_basic` or `client_secret_post` (RFC 6749, section 2.3.1)."""

    def __init__(self, secret: str):
        self.secret = nonempty(secret, "client_secret")

    def styles(self, metadata: dict[str, Any]) -> list[str]:
        """Those that discovery lists. It speaks for the provider, and a client may be registered for just one."""
        listed = str(metadata.get("token_endpoint_auth_methods_supported", "client_secret_basic"))
        if "client_secret_basic" not in listed:
            return ["post"]
        return ["basic", "post", "basic_and_id"] if "client_secret_post" in listed else ["basic", "basic_and_id"]

    def may_help(self, style: str, refusal: ExchangeError) -> bool:
        """Some providers take an id beside Basic for a second credential, so it goes only to those that miss it."""
        return style != "basic_and_id" or refusal.code == "invalid_request" or "client_id" in str(refusal)

    async def fields(self, context: Context, client_id: str, metadata: dict[str, Any], style: str) -> AuthFields:
        if style == "post":
            return AuthFields({"client_id": client_id, "client_secret": self.secret})
        basic = b64encode(f"{quote_plus(client_id)}:{quote_plus(self.secret)}".encode()).decode()
        return AuthFields({"client_id": client_id if style == "basic_and_id" else None}, basic)


class ClientAssertion(ClientAuth):
    """A JWT that another party issued, such as a Kubernetes service account token (RFC 7521)."""

    def __init__(self, assertion: tokens.Token):
        self._assertion = tokens.accept(assertion, "client_assertion")

    def styles(self, metadata: dict[str, Any]) -> list[str]:
        """Entra needs the client's id. Keycloak refuses one that is not the assertion's subject."""
        return ["with_id", "without_id"]

    async def fields(self, context: Context, client_id: str, metadata: dict[str, Any], style: str) -> AuthFields:
        try:
            assertion = await tokens.resolve(self._assertion, "client_assertion", context)
        except UnusableToken as error:  # the service's own set-up, and no end user's token
            raise ExchangeMisconfigured(str(error)) from None
        return assertion_fields(assertion, client_id if style == "with_id" else None)


def assertion_fields(assertion: str, client_id: str | None) -> AuthFields:
    """The form fields that carry a JWT as the client's credential."""
    kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
    return AuthFields({"client_id": client_id, "client_assertion_type": kind, "client_assertion": assertion})


def secret_or_public(client_secret: str | None) -> ClientAuth:
    """The credential of a client whose secret is optional."""
    return ClientAuth() if client_secret is None else ClientSecret(client_secret)
