"""The ways to prove to an STS who you are. An identity only describes an exchange, and does no I/O."""

import copy
import marshal
import math
import os
import re
from collections.abc import Callable
from hashlib import sha256
from typing import Any, ClassVar, Self

from .._base.arguments import seconds, utf8
from .._base.config import Duration
from ..errors import InvalidArgument, TokenExpired, UnusableToken
from ..models import Credentials
from . import tokens
from .context import Context
from .narrowing import intersect
from .policy import PolicyLike, cloud_policy, needs_subject, session_policy
from .tokens import Token

_SESSION_NAME = re.compile(r"[\w+=,.@-]{2,64}", re.ASCII)
_FIXED_TYPES = frozenset([str, type(None)])
_YEAR = 365 * 24 * 3600

Parameters = dict[str, str | None]


class Identity:
    """The base of all identities, for use in annotations.

    An identity only describes an exchange, so building one does no I/O. A bad argument raises `InvalidArgument`, and an
    empty or malformed token `UnusableToken`. The exchange's own errors come from the first call that needs it.
    """

    __slots__ = (
        "_cloud_policy",
        "_duration",
        "_is_fixed",
        "_is_service",
        "_is_shareable",
        "_key",
        "_policy",
        "_role_arn",
        "_session_name",
        "_signed_by",
    )

    _action: ClassVar[str]
    _in_query: ClassVar[bool] = False
    _shortest: ClassVar[int] = 900
    # Whether a session policy makes a link safe. Not for `AssumeRole`, whose token names the key that signed it.
    _guards_links: ClassVar[bool] = False

    def __init__(
        self,
        proof: tuple[Any, ...],
        role_arn: str | None,
        duration: Duration | None,
        policy: PolicyLike | None,
        session_name: str | None,
    ):
        if role_arn is not None and not (
            isinstance(role_arn, str) and (role_arn := role_arn.strip()).startswith("arn:")
        ):
            raise InvalidArgument(f"role_arn must start with 'arn:', or be None for no role, not {role_arn!r:.80}")
        if session_name is not None and not _SESSION_NAME.fullmatch(session_name := str(session_name).strip()):
            raise InvalidArgument("session_name must be 2 to 64 ASCII letters, digits and _+=,.@-")
        self._duration = None if duration is None else int(seconds(duration, "duration"))
        if self._duration is not None and not self._shortest <= self._duration <= _YEAR:
            raise InvalidArgument(f"duration must be from {self._shortest} seconds to a year, not {duration!r}")
        if policy is not None:
            self._check_takes_policy()
        self._role_arn, self._session_name, self._policy = role_arn, session_name, session_policy(policy)
        self._cloud_policy = cloud_policy(policy, role_arn)
        self._signed_by: Credentials | Identity | None = None  # who signs the exchange, if anyone
        self._is_shareable = True  # its exchange's form and signer hold all of its proof, the same in every worker
        self._is_service = False  # it signs for a backend's users, who are not to blame if it is refused
        # A file or callable may give another user's token next time, so it gets a cache key of its own.
        self._is_fixed = _FIXED_TYPES.issuperset(map(type, proof))
        parts = (self._action, role_arn, self._duration, self._policy, self._cloud_policy, session_name, *proof)
        # Marshal writes each part's length, so different identities never serialise to the same bytes.
        self._key = sha256(marshal.dumps(parts, 2)).digest() if self._is_fixed else os.urandom(32)

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        for name, value in {"_is_service": False, **(state[0] or {}), **state[1]}.items():  # older pickles lack it
            setattr(self, name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(role_arn={self._role_arn!r})"

    async def _resolve(self, context: Context) -> Parameters:
        """Get the token or other secret, and return the STS parameters that differ from user to user."""
        raise NotImplementedError

    def _proves_until(self) -> float:
        """The Unix time at which this identity stops proving a login: its token's expiry."""
        return math.inf

    def _jwt_in(self, parameters: Parameters) -> str:
        """The token among resolved parameters that the store reads as a JWT, or nothing."""
        return ""

    def _summary_of(self, token: str) -> tokens.Summary:
        """The expiry and issuer of a token that this identity gave."""
        return tokens.Summary()

    def _check_takes_policy(self) -> None:
        if self._in_query:
            raise InvalidArgument(f"the store silently ignores a policy with {type(self).__name__}: narrow the role")

    def _with_policy(self, policy: PolicyLike, fill: Callable[[str], str] = str) -> Self:
        """A copy that is confined by `policy` as well as by its own. `fill` may replace the placeholders first."""
        self._check_takes_policy()
        narrow, text, for_cloud = copy.copy(self), session_policy(policy), cloud_policy(policy, self._role_arn)
        assert text is not None
        text, for_cloud = fill(text), for_cloud and fill(for_cloud)
        narrow._policy, narrow._cloud_policy = text, for_cloud
        if self._policy is not None:
            narrow._policy = intersect(self._policy, text)
            if self._cloud_policy or for_cloud:
                narrow._cloud_policy = intersect(self._cloud_policy or self._policy, for_cloud or text)
        narrow._key = sha256(marshal.dumps((self._key, text, for_cloud), 2)).digest()
        if not isinstance(narrow, _TokenIdentity):
            narrow._refuse_subject_placeholder()
        elif isinstance(narrow._token, tokens.TokenSource):
            narrow._token = narrow._token._for_views()
        return narrow

    def _refuse_subject_placeholder(self) -> None:
        if needs_subject(self._policy):
            raise InvalidArgument(f"{type(self).__name__} has no token to fill {{sub}} from: write the prefix out")


class _TokenIdentity(Identity):
    __slots__ = ("_summary", "_token")

    _field: ClassVar[str] = "Token"
    _is_jwt: ClassVar[bool] = True  # the store reads the token's `exp`
    _token: Token
    _summary: tokens.Summary

    async def _resolve(self, context: Context) -> Parameters:
        token = await tokens.resolve(self._token, "token", context)
        if self._is_jwt:
            tokens.require_bare(token, self._token)
        expiry = self._summary_of(token).expiry
        if self._is_jwt and expiry < context.earliest_time():
            raise TokenExpired(
                f"the token expired {context.now() - expiry:,.0f} s ago, and was not sent. Get a new token"
            )
        return {self._field: token}

    def _jwt_in(self, parameters: Parameters) -> str:
        return (self._is_jwt and parameters[self._field]) or ""

    def _summary_of(self, token: str) -> tokens.Summary:
        if token is not self._token:
            return tokens.Summary.of(token)
        if not hasattr(self, "_summary"):  # parsed only on a cache miss
            self._summary = tokens.Summary.of(token)
        return self._summary

    def _proves_until(self) -> float:
        return self._summary_of(self._token).expiry if isinstance(self._token, str) else math.inf


class WebIdentity(_TokenIdentity):
    """An OIDC token, exchanged with `AssumeRoleWithWebIdentity`.

    Args:
        token: The JWT as text, or what gives one at every exchange: a `Path`, a plain or async callable,
            `ClientCredentials`, `RefreshToken`, `DeviceCode` or `GitHubActions`.
        role_arn: The role to assume. Leave it out for MinIO's claim mode.
        duration: How long the credentials should last, from 900 seconds to a year. By default the store decides.
        policy: A session policy, which narrows the role: a `Policy`, a dict or JSON text.
        session_name: A name for the store's logs: 2 to 64 ASCII letters, digits and `_+=,.@-`.
        access_token: Lets MinIO ask the provider's UserInfo endpoint for more claims.
    """

    __slots__ = ("_access_token",)

    _action = "AssumeRoleWithWebIdentity"
    _guards_links = True
    _field = "WebIdentityToken"

    def __init__(
        self,
        token: Token,
        *,
        role_arn: str | None = None,
        duration: Duration | None = None,
        policy: PolicyLike | None = None,
        session_name: str | None = None,
        access_token: Token | None = None,
    ):
        self._token = tokens.accept(token, "token")
        self._access_token = None if access_token is None else tokens.accept(access_token, "access_token")
        super().__init__(
            (tokens.cache_spelling(self._token), self._access_token), role_arn, duration, policy, session_name
        )

    async def _resolve(self, context: Context) -> Parameters:
        parameters = await super()._resolve(context)
        if self._access_token is not None:
            parameters["WebIdentityAccessToken"] = await tokens.resolve(self._access_token, "access_token", context)
        return parameters


class ClientGrants(_TokenIdentity):
    """A service's OAuth access token (a JWT), exchanged with MinIO's `AssumeRoleWithClientGrants`.

    Args:
        token: The JWT, or what gives one at every exchange: a `Path`, a plain or async callable, or a `TokenSource`.
        role_arn: The role to assume. Leave it out for MinIO's claim mode.
        duration: How long the credentials should last, from 900 seconds to a year. By default the store decides.
        policy: A session policy, which narrows the role: a `Policy`, a dict or JSON text.
    """

    __slots__ = ()

    _action = "AssumeRoleWithClientGrants"
    _guards_links = True

    def __init__(
        self,
        token: Token,
        *,
        role_arn: str | None = None,
        duration: Duration | None = None,
        policy: PolicyLike | None = None,
    ):
        self._token = tokens.accept(token, "token")
        super().__init__((tokens.cache_spelling(self._token),), role_arn, duration, policy, None)


class CustomToken(_TokenIdentity):
    """A token for MinIO's identity plugin. MinIO takes it only in the URL.

    Args:
        token: Any text, or what gives it at every exchange: a `Path`, a plain or async callable, or a `TokenSource`.
        role_arn: The plugin's role.
        duration: How long the credentials should last, from 1 second to a year. By default the store decides.
        policy: Must be `None`, because MinIO would ignore it.
    """

    __slots__ = ()

    _action = "AssumeRoleWithCustomToken"
    _in_query = True
    _is_jwt = False
    _shortest = 1

    def __init__(self, token: Token, *, role_arn: str, duration: Duration | None = None, policy: None = None):
        self._token = tokens.accept(token, "token")
        super().__init__((self._token,), role_arn, duration, policy, None)


class AssumeRole(Identity):
    """Credentials that you already have, exchanged with `AssumeRole` for temporary ones.

    Args:
        source: Who signs the exchange: static keys or, on AWS, another identity.
        role_arn: The role to assume. MinIO needs none.
        duration: How long the credentials should last, from 900 seconds to a year. By default the store decides.
        policy: A session policy, which narrows the rights: a `Policy`, a dict or JSON text, without `{sub}`.
        session_name: A name for the store's logs: 2 to 64 ASCII letters, digits and `_+=,.@-`. By default `sts-sdk`.
        external_id: The value that the role's trust policy asks for, if any.
    """

    __slots__ = ("_external_id",)

    _action = "AssumeRole"

    def __init__(
        self,
        source: Credentials | Identity,
        *,
        role_arn: str | None = None,
        duration: Duration | None = None,
        policy: PolicyLike | None = None,
        session_name: str | None = None,
        external_id: str | None = None,
    ):
        if isinstance(source, Credentials):
            proof: tuple[str | None, ...] = (source.access_key, source.secret_key, source.session_token)
        elif isinstance(source, Identity):
            proof = (source._key.hex(),)
        else:
            raise InvalidArgument(f"source must be Credentials or an identity, not {type(source).__name__}")
        self._external_id = external_id
        super().__init__((external_id, *proof), role_arn, duration, policy, session_name or "sts-sdk")
        self._signed_by = source
        self._is_fixed = isinstance(source, Credentials) or source._is_fixed
        self._is_shareable = isinstance(source, Credentials) or (source._is_fixed and source._is_shareable)
        self._refuse_subject_placeholder()

    async def _resolve(self, context: Context) -> Parameters:
        return {"ExternalId": self._external_id}

    def _proves_until(self) -> float:
        return self._signed_by._proves_until() if isinstance(self._signed_by, Identity) else math.inf


class LdapIdentity(Identity):
    """A directory user, exchanged with MinIO's `AssumeRoleWithLDAPIdentity`.

    Args:
        username: The user's login name.
        password: Their password. A trailing line break is dropped.
        duration: How long the credentials should last, from 900 seconds to a year. By default the store decides.
        policy: A session policy, which narrows the rights: a `Policy`, a dict or JSON text, without `{sub}`.
    """

    __slots__ = ("_password", "_username")

    _action = "AssumeRoleWithLDAPIdentity"
    _guards_links = True

    def __init__(
        self,
        username: str,
        password: str,
        *,
        duration: Duration | None = None,
        policy: PolicyLike | None = None,
    ):
        utf8(username, "username")
        utf8(password, "password")
        # Spaces may be part of a password; the trailing newline of a secret file is not.
        self._username, self._password = username.strip(), password.rstrip("\r\n")
        if not self._username or not self._password:
            raise UnusableToken("the LDAP username or password is empty")
        super().__init__((self._username, self._password), None, duration, policy, None)
        self._refuse_subject_placeholder()

    async def _resolve(self, context: Context) -> Parameters:
        return {"LDAPUsername": self._username, "LDAPPassword": self._password}


class CertificateIdentity(Identity):
    """The certificate in the client's `ssl_context`, exchanged with MinIO's `AssumeRoleWithCertificate`.

    Its common name is the name of a policy.

    Args:
        duration: How long the credentials should last, from 900 seconds to a year. By default the store decides.
        policy: Must be `None`, because MinIO would ignore it.
    """

    __slots__ = ()

    _action = "AssumeRoleWithCertificate"
    _in_query = True

    def __init__(self, *, duration: Duration | None = None, policy: None = None):
        super().__init__((), None, duration, policy, None)
        self._is_shareable = False

    async def _resolve(self, context: Context) -> Parameters:
        if not context.has_own_tls:
            raise InvalidArgument(
                "CertificateIdentity needs an https endpoint, and an ssl_context on which load_cert_chain was called"
            )
        return {}
