"""Turns a user's token into their view of the store: which role, which policy, and who signs."""

from collections.abc import Mapping
from typing import Any

from .._auth import tokens
from .._auth.cache.on_behalf import LoginOnBehalf, refuse_variables
from .._auth.identities import AssumeRole, WebIdentity
from .._auth.oidc.provider import issuer_url
from .._auth.oidc.verifier import OidcVerifier, of_issuer
from .._auth.placeholders import refuse_shared_homes
from .._auth.policy import Policy, needs_subject
from ..client import Client
from ..errors import ExchangeMisconfigured, InvalidArgument, TokenRejected, UnusableToken
from .hooks import call_hook

_ANYTHING = {"Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]}


class AccessRules:
    """The rules of one `SignedIn`, which documents them. Whatever can be refused without a token is refused here."""

    def __init__(
        self, client: Client, role_arn: str | Mapping[str, str] | None, policy: Any, via: Client | None, **exchange: Any
    ):
        for one in (client, client if via is None else via):
            if not isinstance(one, Client):
                raise InvalidArgument(f"SignedIn needs an async sts_sdk.Client, not {type(one).__name__}")
        self._client, self._role, self._exchange = client, role_arn, exchange
        fixed = None if policy is None or callable(policy) else Policy(policy)
        self._policy: Any = fixed or policy
        verifier = client._cache.source.verifier
        if verifier is None and (callable(policy) or via):
            raise InvalidArgument("a policy function and via need verified claims: give the client a verifier")
        if via and (policy is None or any(option is not None for option in (role_arn, *exchange.values()))):
            raise InvalidArgument(
                "via needs a policy, or each user could do all that the service may. It takes no role_arn, duration "
                "or session_name: give those to the service's identity"
            )
        self._roles = _by_issuer(role_arn, verifier) if isinstance(role_arn, Mapping) else {}
        self._has_several_issuers = len(self._roles) > 1 or bool(verifier and verifier._has_several_issuers)
        for role in self._roles.values() if isinstance(role_arn, Mapping) else [role_arn]:
            client.with_identity(WebIdentity("token", role_arn=role, policy=fixed, **exchange))
        self._check_homes(fixed)
        self.service = via and _as_service(via, fixed)

    async def view_for(self, token: str, request: object) -> Client:
        """The user's view, signed in. A `TokenRejected` is the user's fault, and no other error is."""
        token, policy = tokens.clean(token, "token"), self._policy
        claims = await self._client.verify(token) if callable(policy) or self.service else {}
        role = self._role_for(token)
        if is_function := callable(policy):
            policy = await call_hook(policy, claims, request, timeout=self._client._s3.runtime.config.timeout)
        try:
            if is_function:
                self._check_homes(policy := Policy(policy))  # it refuses None, which would mean no limit
            if service := self.service:
                login = LoginOnBehalf(service._cache, service._narrowable(), token, claims)
                view = service._view(login.with_policy(policy))
            else:
                view = self._client.with_identity(WebIdentity(token, role_arn=role, policy=policy, **self._exchange))
        except UnusableToken:
            raise
        except InvalidArgument as error:
            raise ExchangeMisconfigured(f"the policy for this user cannot be used: {error}") from None
        await view._identity_login().obtain()
        return view

    def unconfined(self, token: str) -> Client:
        """Whoever signs for this user, with no session policy. It is for the backend's own checks."""
        role = self._role_for(token)
        return self.service or self._client.with_identity(WebIdentity(token, role_arn=role, **self._exchange))

    def _role_for(self, token: str) -> str | None:
        if not isinstance(self._role, Mapping):
            return self._role
        if (role := of_issuer(self._roles, str(tokens.claims(token).get("iss")))) is None:
            raise TokenRejected(f"the token was not sent: role_arn has a role only for {' and '.join(self._roles)}")
        return role

    def _check_homes(self, policy: Policy | None) -> None:
        if policy and self._has_several_issuers:
            refuse_shared_homes(policy.to_json())


def _by_issuer(roles: Mapping[str, str], verifier: OidcVerifier | None) -> dict[str, str]:
    found = {issuer_url(issuer): role for issuer, role in roles.items()}
    if not found or not all(found.values()) or len(set(found.values())) < len(set(roles.values())):
        raise InvalidArgument("role_arn as a dict needs one role for each of its issuers: {issuer: role}")
    if verifier and (unknown := found.keys() - verifier._keys.keys()):
        raise InvalidArgument(f"role_arn names {min(unknown)}, which is not an issuer of {verifier}")
    return found


def _as_service(via: Client, policy: Policy | None) -> Client:
    """A view of `via` whose identity can carry each user's policy."""
    store, text = via._s3.store, policy.to_json() if policy else ""
    refuse_variables(text)
    try:
        identity = via._narrowable()
        via.with_policy(policy if policy and not needs_subject(text) else _ANYTHING)
    except InvalidArgument as error:
        raise InvalidArgument(f"via cannot confine users: {error}") from None
    if via._s3.runtime.config.sts_endpoint is None and not store.dialect.has_sts:
        raise InvalidArgument("via cannot confine users: this store has no STS, which enforces their policies")
    if isinstance(identity, AssumeRole) and identity._role_arn is None and store.dialect.needs_role:
        raise InvalidArgument("via needs a role on this store: sign in with AssumeRole(keys, role_arn=...)")
    identity._is_service = True
    return via.with_identity(identity)
