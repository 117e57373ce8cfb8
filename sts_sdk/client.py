"""`Client`: a store, a pool of connections to it, and an identity."""

import os
from collections.abc import Callable, Sequence
from ssl import SSLContext
from typing import TYPE_CHECKING, Any, Literal, Self

from ._auth.cache import IdentityCache
from ._auth.environment import Environment
from ._auth.identities import Identity
from ._auth.logins import CachedLogin
from ._core.engine import Engine
from ._core.request import Login
from ._input import Origin, bucket_name, choice, parse_origin, region_name, seconds, whole
from ._s3 import buckets
from ._s3.target import Target
from .bucket import Bucket
from .config import Duration, _Config
from .errors import InvalidArgument
from .models import BucketInfo, Credentials, Event, Stats

if TYPE_CHECKING:
    import httpx

__all__ = ["Client"]


class Client:
    """The way to one store. Building it does no I/O; close it with `async with` or `aclose()`.

    Args:
        endpoint: The store's URL, or one for each node of a cluster. No scheme means https.
        identity: Who signs the requests. With `None` they are anonymous; see `with_identity`.
        region: Taken from an AWS endpoint's name, else `us-east-1` until the store names another.
        sts_endpoint: Where tokens go, if not to the store (or, for AWS, to its regional STS).
        public_endpoint: The address that presigned links name. It is never contacted.
        addressing: `"auto"` puts the bucket in the host name for AWS, and in the path for other stores.
        ssl_context: For a private CA or a client certificate. Holds for S3, STS and the identity provider.
        http_client: An `httpx.AsyncClient` to send everything through. It stays yours to close.
        trust_env: Whether the standard proxy variables apply.
        max_connections: Requests in flight; more wait their turn.
        max_exchanges: Exchanges in flight, beside those requests.
        max_identities: How many identities' credentials are cached.
        max_attempts: Attempts at a call that keeps failing. 1 turns every retry off.
        transfer_memory: Bytes that all transfers together may hold in buffers.
        timeout: How long a server may be silent. A transfer that moves is never timed out.
        connect_timeout: How long connecting may take, TLS included.
        pool_timeout: How long the queue for a connection may stand still.
        raw_keys: Send keys that stores are known to rewrite, such as `/a` and `a/../b`.
        on_event: Called on the event loop with each `Event`. It must not block.
    """

    __slots__ = ("_cache", "_engine", "_is_view", "_login")

    def __init__(
        self,
        endpoint: str | Sequence[str],
        identity: Identity | Credentials | None = None,
        *,
        region: str | None = None,
        sts_endpoint: str | None = None,
        public_endpoint: str | None = None,
        addressing: Literal["auto", "path", "virtual"] = "auto",
        ssl_context: SSLContext | None = None,
        http_client: "httpx.AsyncClient | None" = None,
        trust_env: bool = True,
        max_connections: int = 100,
        max_exchanges: int = 32,
        max_identities: int = 100_000,
        max_attempts: int = 6,
        transfer_memory: int = 64 << 20,
        timeout: Duration = 20,
        connect_timeout: Duration = 5,
        pool_timeout: Duration = 60,
        raw_keys: bool = False,
        on_event: Callable[[Event], object] | None = None,
    ):
        if ssl_context is not None and not isinstance(ssl_context, SSLContext):
            raise InvalidArgument("ssl_context must be an SSLContext, as from ssl.create_default_context(cafile=...)")
        config = _Config(
            endpoints=_endpoints(endpoint),
            region=None if region is None else region_name(region),
            sts_endpoint=None if sts_endpoint is None else parse_origin(sts_endpoint, "sts_endpoint"),
            public_endpoint=None if public_endpoint is None else parse_origin(public_endpoint, "public_endpoint"),
            addressing=choice(addressing, "addressing", "auto", "path", "virtual"),
            ssl_context=ssl_context,
            http_client=http_client,
            trust_env=trust_env,
            max_connections=whole(max_connections, "max_connections"),
            max_exchanges=whole(max_exchanges, "max_exchanges"),
            max_identities=whole(max_identities, "max_identities"),
            max_attempts=whole(max_attempts, "max_attempts"),
            transfer_memory=whole(transfer_memory, "transfer_memory", 1 << 20),
            timeout=seconds(timeout, "timeout"),
            connect_timeout=seconds(connect_timeout, "connect_timeout"),
            pool_timeout=seconds(pool_timeout, "pool_timeout"),
            raw_keys=raw_keys,
            on_event=on_event,
        )
        self._engine = Engine(config)
        self._cache = IdentityCache(self._engine)
        self._login = self._cache.login(identity)
        self._is_view = False

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """A client from the standard `AWS_*` variables. `options` are `Client`'s arguments, and win over them."""
        return cls(**Environment(os.environ).client_arguments(options))

    def with_identity(self, identity: Identity | Credentials) -> Self:
        """A view for another identity, on the same pool and cache. It does no I/O, and needs no closing."""
        if identity is None:
            raise InvalidArgument("with_identity needs an identity, such as WebIdentity(token)")
        view = object.__new__(type(self))
        view._engine, view._cache, view._is_view = self._engine, self._cache, True
        view._login = self._cache.login(identity)
        return view

    async def credentials(self) -> Credentials:
        """Credentials that are valid now: from the cache, or else from an exchange."""
        return (await self._identity_login().obtain()).credentials

    def _identity_login(self) -> Login:
        if self._login is None:
            raise InvalidArgument("this client has no identity: pass one, or use with_identity()")
        return self._login

    def forget(self, identity: Identity | None = None) -> None:
        """Drop the cached credentials of `identity`, or our own, as at logout. The store does not revoke them."""
        login = self._login if identity is None else self._cache.login(identity)
        if isinstance(login, CachedLogin):
            login.forget()

    def bucket(self, name: str) -> Bucket:
        """A handle on a bucket. No I/O: the bucket need not exist yet."""
        return Bucket(self._engine, self._login, bucket_name(name))

    async def create_bucket(self, name: str, *, exist_ok: bool = False, object_lock: bool = False) -> Bucket:
        """Create a bucket and return it. `object_lock` allows retention and legal holds, and turns versioning on."""
        await buckets.create(bucket := self.bucket(name), exist_ok, object_lock)
        return bucket

    async def delete_bucket(self, name: str) -> None:
        """Delete an empty bucket."""
        await buckets.delete(self.bucket(name))

    async def bucket_exists(self, name: str) -> bool:
        """Whether the bucket exists. A refusal raises `AccessDenied`: it says nothing either way."""
        return await buckets.exists(self.bucket(name))

    async def list_buckets(self) -> list[BucketInfo]:
        """The buckets that this identity may see."""
        return await buckets.list_all(Target(self._engine, self._login, ""))

    def stats(self) -> Stats:
        """The state of the pool and the cache, which all views share."""
        engine, counts = self._engine, self._engine.telemetry
        shares = engine.locals()
        gates = [gate for local in shares for gate in (local.pool.requests, local.pool.exchanges)]
        return Stats(
            connections_in_use=sum(gate.capacity - gate.free for gate in gates),
            connections_idle=sum(local.pool.idle for local in shares),
            requests_waiting=sum(gate.waiting for gate in gates),
            exchanges_in_flight=sum(len(local.exchanges) for local in shares),
            identities=len(self._cache),
            nodes_down=tuple(str(node.origin) for node in engine.nodes if node.failures),
            requests=counts.requests,
            retries=counts.retries,
            exchanges=counts.exchanges,
            cache_hits=counts.cache_hits,
        )

    async def aclose(self) -> None:
        """Close the pool. Calls in flight fail, and their uploads are aborted. On a view this does nothing."""
        if not self._is_view:
            await self._engine.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"Client({', '.join(repr(str(origin)) for origin in self._engine.config.endpoints)})"


def _endpoints(endpoint: str | Sequence[str]) -> tuple[Origin, ...]:
    urls = endpoint if isinstance(endpoint, Sequence) and not isinstance(endpoint, str) else [endpoint]
    if not urls:
        raise InvalidArgument("the list of endpoints is empty")
    return tuple(dict.fromkeys(parse_origin(url, "endpoint") for url in urls))
