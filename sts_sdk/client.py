"""`Client`: an endpoint, a connection pool and an identity."""

import asyncio
import hmac
import os
from collections.abc import Callable, Mapping, Sequence
from ssl import SSLContext
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack, cast, get_args

from . import _pickling
from ._auth.cache.fleet import SharedCache
from ._auth.cache.local import CachedLogin, IdentityCache, Runner, StaticLogin
from ._auth.cache.on_behalf import LoginOnBehalf
from ._auth.cache.sign_in import CredentialSource
from ._auth.identities import AssumeRole, Identity
from ._auth.oidc.verifier import OidcVerifier
from ._auth.policy import PolicyLike
from ._base.arguments import USE_HTTPS, Origin, bucket_name, choice, new_bucket_name, parse_origin
from ._base.config import Duration, _Config
from ._base.threads import process
from ._core.runtime import Runtime
from ._core.service import S3Service, StsService
from ._core.signing import Login, Signer
from ._core.store_facts import StoreFacts
from ._s3 import buckets
from ._s3.base.options import refuse_unknown
from ._s3.base.target import Target
from ._stores.dialect import DialectName
from .bucket import Bucket
from .errors import InvalidArgument
from .models import BucketInfo, Credentials, Event, Stats

if TYPE_CHECKING:
    import httpx


class ClientOptions(TypedDict, total=False):
    """The keyword arguments of `Client`, which gives the meaning and default of each."""

    region: str | None
    sts_endpoint: str | None
    public_endpoint: str | None
    addressing: Literal["auto", "path", "virtual"]
    dialect: DialectName | None
    strict_links: bool | None
    allow_http: bool
    verifier: OidcVerifier | None
    shared_cache: SharedCache | None
    ssl_context: SSLContext | None
    http_client: "httpx.AsyncClient | None"
    trust_env: bool
    max_connections: int
    max_exchanges: int
    max_identities: int
    max_attempts: int
    transfer_memory: int
    timeout: Duration
    connect_timeout: Duration
    pool_timeout: Duration
    raw_keys: bool
    on_event: Callable[[Event], object] | None


class ClientArguments(ClientOptions, total=False):
    """All of `Client`'s arguments by name, for calls that fill in those left out, such as `from_env`.

    Attributes:
        endpoint: The store's URL, or one for each node.
        identity: Who signs the requests. With `None` they are anonymous.
    """

    endpoint: str | Sequence[str]
    identity: Identity | Credentials | None


class Client:
    """Async client for an S3-compatible store. Building it does no I/O; close it with `async with` or `aclose()`.

    A bad argument raises `InvalidArgument`. `Bucket` lists the errors that any call, here too, can raise.

    Args:
        endpoint: The store's URL, or one for each node of a cluster. No scheme means https. It may have a path.
        identity: Who signs the requests. With `None` they are anonymous; see `with_identity`.
        region: Taken from an AWS endpoint's name, else `us-east-1` until the store names another.
        sts_endpoint: The STS URL. By default the store itself or, for AWS, its regional STS.
        public_endpoint: The endpoint to put in presigned URLs. It is never contacted.
        addressing: Where the bucket goes: `"path"`, `"virtual"` (the host) or `"auto"`, the default: virtual on AWS.
        dialect: The kind of store: `"minio"`, `"seaweedfs"`, `"ceph"`, `"aws"`, `"r2"`, `"gcs"` or `"generic"`.
            By default it is detected from the host name or the first reply.
        strict_links: By default a link allows only what it says, or is refused where the store cannot ensure that. With
            `False`, whoever sees a link may be able to do all that its signer may.
        allow_http: Let tokens, passwords and temporary credentials go by `http://` to a public host. By default
            only loopback and private addresses, one-word names and those under `.local`, `.internal` and `.svc` may.
        verifier: An `OidcVerifier`, so that bad tokens never reach STS or the shared cache.
        shared_cache: A `RedisCache` or another `SharedCache`, so that a fleet makes one exchange for each user.
        ssl_context: For a private CA or a client certificate. Applies to S3, STS and the identity provider.
        http_client: An `httpx.AsyncClient` to send everything through. You must close it yourself.
        trust_env: Whether the standard proxy variables apply. By default they do.
        max_connections: The most requests in flight at once. Further ones are queued. By default 100.
        max_exchanges: The most STS exchanges in flight at once, in addition to `max_connections`. By default 32.
        max_identities: How many identities' credentials are cached. By default 100,000.
        max_attempts: The most attempts for one call. 1 turns every retry off. By default 6.
        transfer_memory: Bytes that all transfers together may hold in buffers. By default 64 MiB.
        timeout: How long a request may go without progress. It does not limit a transfer's total time. By default 20 s.
        connect_timeout: How long connecting may take, TLS included. By default 5 s.
        pool_timeout: The longest wait for a connection: to S3 while nothing moves, and to STS in all. By default 60 s.
        raw_keys: Send keys that stores are known to rewrite, such as `/a` and `a/../b`. By default they are refused.
        on_event: Called on the event loop with each `Event`. It must not block.
    """

    __slots__ = ("_cache", "_is_view", "_login", "_s3")

    def __init__(
        self,
        endpoint: str | Sequence[str],
        identity: Identity | Credentials | None = None,
        **options: Unpack[ClientOptions],
    ):
        refuse_unknown(options, ClientOptions.__optional_keys__)
        verifier, shared_cache = options.pop("verifier", None), options.pop("shared_cache", None)
        if verifier is not None and not isinstance(verifier, OidcVerifier):
            raise InvalidArgument("verifier must be an OidcVerifier(issuer, audience)")
        if shared_cache is not None and not isinstance(shared_cache, SharedCache):
            raise InvalidArgument("shared_cache must be a RedisCache(url, secret=...), or have SharedCache's members")
        if (dialect := options.get("dialect")) is not None:
            options["dialect"] = choice(dialect, "dialect", *get_args(DialectName))
        config = _Config(endpoints=_endpoints(endpoint), **cast(dict[str, Any], options))
        runtime = Runtime(config)
        self._s3 = S3Service(runtime, StoreFacts(config, runtime.telemetry), config.endpoints)
        self._cache = IdentityCache(CredentialSource(StsService(self._s3), verifier, shared_cache))
        self._login = self._login_of(identity)
        self._is_view = False
        runtime.client_for = self._view

    @classmethod
    def from_env(cls, *, profile: str | None = None, **options: Unpack[ClientArguments]) -> Self:
        """Build a client from the standard `AWS_*` variables, a saved login, and the profiles in `~/.aws`.

        Args:
            profile: A profile, or a login saved under that name. Keys and tokens in the variables then do not count.
                By default `AWS_PROFILE` chooses it, and they come first.
            **options: `ClientArguments`: any of `Client`'s arguments, by name. They win over the variables.

        Returns:
            A new client, which you close.

        Raises:
            InvalidArgument: If no endpoint or identity is found, a value is bad, or the profile is missing or needs
                SSO, MFA or EC2's metadata service.
        """
        from ._auth.environment import Environment  # slow to import

        return cls(**Environment(os.environ, profile).client_arguments(options))

    @property
    def endpoints(self) -> list[str]:
        """The store's URLs, one for each node."""
        return [str(node.origin) for node in self._s3.nodes]

    @property
    def region(self) -> str:
        """The region that requests are signed for. It changes if the store names another."""
        return self._s3.store.region

    @property
    def dialect(self) -> DialectName | None:
        """The kind of store, such as `"minio"`, or `"generic"` for an unknown one. `None` until it is detected."""
        store = self._s3.store
        return cast(DialectName, store.dialect.name) if store.has_dialect else None

    def with_identity(self, identity: Identity | Credentials) -> Self:
        """Return a view: a client for another identity that shares this pool and cache. No I/O, and nothing to close.

        Args:
            identity: Who signs the view's requests. It signs in at its first call.
        """
        if identity is None:
            raise InvalidArgument("with_identity needs an identity, such as WebIdentity(token)")
        self._s3.runtime.has_users = True
        return self._view(self._login_of(identity))

    def _login_of(self, identity: Identity | Credentials | None) -> Login | None:
        if (origin := self._s3.runtime.config.exposed_origin) and isinstance(identity, Identity):
            raise InvalidArgument(f"tokens and credentials would go to {origin} unencrypted. {USE_HTTPS}")
        return self._cache.login(identity)

    def _view(self, login: Login | None) -> Self:
        view = object.__new__(type(self))
        view._s3, view._cache, view._login, view._is_view = self._s3, self._cache, login, True
        return view

    def with_policy(self, policy: PolicyLike) -> Self:
        """Return a view of the same identity that `policy` confines. Its credentials are cached like any other view's.

        On a view that has a policy already, the result allows only what both do. Static keys go through `AssumeRole`.

        Args:
            policy: A session policy: a `Policy`, a dict or JSON text.

        Raises:
            InvalidArgument: If the identity cannot carry a policy, or the two policies have nothing in common.
        """
        if policy is None:
            raise InvalidArgument("with_policy needs a policy, such as Policy.for_prefix(bucket, prefix)")
        if isinstance(self._login, LoginOnBehalf):
            return self._view(self._login.with_policy(policy))
        return self.with_identity(self._narrowable()._with_policy(policy))

    def _narrowable(self) -> Identity:
        if isinstance(identity := self._identity(), Identity):
            return identity
        if identity.session_token is not None:
            raise InvalidArgument("temporary credentials cannot be narrowed: use the identity that they came from")
        return AssumeRole(identity)

    def _identity(self) -> Identity | Credentials:
        login = self._identity_login()
        assert isinstance(login, CachedLogin | StaticLogin)
        return login.identity

    async def credentials(self) -> Credentials:
        """Return credentials that are valid now: from the cache, or else from an exchange. It is safe to retry.

        Raises:
            TokenRejected: If the token, password or certificate was refused.
            ExchangeUnavailable: If STS or the identity provider is down.
            ExchangeMisconfigured: If the role, policy or set-up is wrong.
            InvalidArgument: If the client has no identity.
        """
        credentials = (await self._identity_login().obtain()).credentials
        return self._login.in_users_name(credentials) if isinstance(self._login, LoginOnBehalf) else credentials

    async def verify(self, token: str) -> Mapping[str, Any]:
        """Return a token's claims, read-only, once the client's `verifier` has passed it. The store is not asked.

        A good token is remembered for five minutes, or until it expires.

        Args:
            token: A user's JWT, without `Bearer`.

        Raises:
            TokenRejected: If it is missing, malformed, forged or expired, or for another issuer or audience.
            ExchangeUnavailable: If no known key signed it, and its issuer's keys cannot be fetched now.
            InvalidArgument: If the client has no verifier.
        """
        return await self._cache.source.verify(token)

    async def _signer_for_others(self) -> Signer:
        """For a library that will not retry: credentials that last the second until its request arrives."""
        return await self._identity_login().obtain(1)

    def _identity_login(self) -> Login:
        if self._login is None:
            raise InvalidArgument("this client has no identity: pass one, or use with_identity()")
        return self._login

    def forget(self, identity: Identity | None = None) -> None:
        """Drop cached credentials, as at logout. The store does not revoke them.

        The entry in a shared cache is removed too, in the background. Other workers keep the copy that they hold.

        Args:
            identity: Whose to drop. By default this client's own.
        """
        self._forget(identity, asyncio.run)

    def _forget(self, identity: Identity | None, run_without_loop: Runner) -> None:
        login = self._login if identity is None else self._cache.login(identity)
        if isinstance(login, CachedLogin):
            login.forget(run_without_loop)

    def bucket(self, name: str) -> Bucket:
        """Return a handle on a bucket. No I/O: the bucket need not exist yet.

        Args:
            name: The bucket's name.

        Raises:
            InvalidArgument: If that is no bucket name, or the endpoint's path ends with it.
        """
        if (path := self._s3.nodes[0].origin.path) and path.endswith(f"/{name}"):
            raise InvalidArgument(f"the endpoint's path {path!r} already names the bucket: give the store's URL alone")
        return Bucket(self._s3, self._login, bucket_name(name))

    async def create_bucket(self, name: str, *, exist_ok: bool = False, object_lock: bool = False) -> Bucket:
        """Create a bucket. It is atomic, and safe to retry with `exist_ok`.

        Args:
            name: The bucket's name.
            exist_ok: Accept that you have this bucket already. Its settings stay as they are. On AWS and Ceph you must
                own it. Where a store names no owner, it is enough that you may use it.
            object_lock: Allow retention and legal holds, and turn versioning on.

        Returns:
            The bucket.

        Raises:
            ServiceError: If the name is taken (`BucketAlreadyOwnedByYou` or `BucketAlreadyExists`), or the bucket would
                have no object lock.
        """
        bucket = self.bucket(new_bucket_name(name))
        await buckets.create(Target(self._s3.for_buckets(), self._login, name), exist_ok, object_lock)
        return bucket

    async def delete_bucket(self, name: str) -> None:
        """Delete an empty bucket. It is safe to retry, though a repeat after a success raises `NotFound`.

        It is atomic, except on a store that may delete a full bucket: there the client lists it first.

        Args:
            name: The bucket's name.

        Raises:
            ServiceError: With the code `BucketNotEmpty`, if it holds objects, versions or delete markers.
        """
        await buckets.delete(Target(self._s3.for_buckets(), self._login, self.bucket(name).name))

    async def bucket_exists(self, name: str) -> bool:
        """Return whether a bucket exists.

        Args:
            name: The bucket's name.

        Raises:
            AccessDenied: On a 403, which does not show whether it does.
        """
        return await buckets.exists(self.bucket(name)._target)

    async def list_buckets(self) -> list[BucketInfo]:
        """Return the buckets that this identity may see."""
        return await buckets.list_all(Target(self._s3.for_buckets(), self._login, ""))

    def stats(self) -> Stats:
        """Return the state of the pool and the cache, which all views share. No I/O."""
        counts, states = self._s3.runtime.telemetry, self._s3.runtime.loop_states()
        lanes = [lane for state in states for lane in state.pool.lanes.values()]
        return Stats(
            connections_in_use=sum(lane.capacity - lane.free for lane in lanes),
            connections_idle=sum(state.pool.idle for state in states),
            requests_waiting=sum(lane.waiting for lane in lanes),
            exchanges_in_flight=sum(len(state.exchanges) for state in states),
            identities=len(self._cache),
            nodes_down=tuple(str(node.origin) for node in self._s3.nodes if node.failures),
            requests=counts.requests,
            retries=counts.retries,
            exchanges=counts.exchanges,
            cache_hits=counts.cache_hits,
        )

    async def aclose(self) -> None:
        """Close the pool. Calls in flight fail, and their uploads are aborted. On a view this does nothing."""
        if not self._is_view:
            await self._s3.runtime.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        # The tag tells users apart, and reveals nothing: fsspec and Dask cache by the text of their arguments.
        identity = self._login and self._identity()
        proof = identity._key if isinstance(identity, Identity) else repr(identity and identity.to_dict()).encode()
        proof += self._login.token.encode() if isinstance(self._login, LoginOnBehalf) else b""
        tag = hmac.digest(self._s3.runtime.id, proof, "sha256")[:12].hex()
        return f"Client({', '.join(map(repr, self.endpoints))}, #{tag})"

    def __copy__(self) -> Self:
        twin = self._view(self._login)
        twin._is_view = self._is_view
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._login, LoginOnBehalf):
            raise _pickling.CannotCross("a user's view from via cannot be pickled: it holds the service's own secret")
        runtime, source = self._s3.runtime, self._cache.source
        _pickling.require_picklable(identity := self._login and self._identity())
        settings = _pickling.settings_of(runtime.config) | {"verifier": source.verifier}
        settings["shared_cache"] = source.shared_cache
        return _unpickle, (_pickling.FORMAT_VERSION, runtime.id, settings, identity)


# Dask and process pools unpickle a client for each task. All copies of one client share a pool and a cache.
_unpickled: dict[bytes, Client] = {}
_MAX_UNPICKLED = 16


def _unpickle(version: int, origin: bytes, settings: dict[str, Any], identity: Identity | Credentials | None) -> Client:
    with process.lock:
        client = _unpickled.pop(origin, None) or Client(**_pickling.arguments_from(version, settings))
        _unpickled[origin], client._s3.runtime.id = client, origin
        if len(_unpickled) > _MAX_UNPICKLED:
            del _unpickled[next(iter(_unpickled))]
    return client._view(client._cache.login(identity))


def _endpoints(endpoint: str | Sequence[str]) -> tuple[Origin, ...]:
    urls = endpoint if isinstance(endpoint, Sequence) and not isinstance(endpoint, str) else [endpoint]
    if not urls:
        raise InvalidArgument("the list of endpoints is empty")
    return tuple(dict.fromkeys(parse_origin(url, "endpoint") for url in urls))
