"""The shared cache on Redis or Valkey."""

import asyncio
import inspect
import math
import re
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ..._base.arguments import nonempty, secret_bytes
from ..._base.extras import needs_extra
from ..._http.network import spare_cas
from ...errors import Error, InvalidArgument
from .fleet_format import MAX_VALUE

_TIMEOUT = 4  # so that a cluster client gives up on a frozen node, and looks for its successor
# A URL is often shared with other code. Values here are bytes, and the client bounds its own calls and retries.
_OPTIONS_FOR_OTHERS = re.compile(r"decode_responses|encoding(_errors)?|max_connections|timeout|retry_on_\w+")


class RedisCache:
    """Shares credentials between the workers of a fleet, through Redis or Valkey. Pass it as `Client(shared_cache=)`.

    It needs the `redis` extra. Entries are encrypted, and expire with their credentials. If the server is down, frozen
    or full, or holds junk, calls go to STS instead.

    Args:
        url: As redis-py takes it: `redis://`, `rediss://` or `unix://`, with any password and options. For a
            cluster, that of any node.
        secret: Random text of 32 characters or more that all workers share, and Redis never sees. Changing it only
            costs new exchanges.

    Raises:
        InvalidArgument: The secret is too short, or redis-py cannot use the URL, an option or a file that it names.
    """

    def __init__(self, url: str, *, secret: str | bytes):
        with needs_extra("redis"):
            from redis import asyncio as redis

        self._redis: Any = redis
        self._url, self._secret = nonempty(url, "url"), secret_bytes(secret)
        self._options = _read_url(self._url, redis)
        self._is_cluster = False  # until the server says so
        # By event loop, and not in a client's `LoopState`: this object also works alone, or for several clients.
        self._clients: dict[tuple[asyncio.AbstractEventLoop, bool], Any] = {}

    def __repr__(self) -> str:
        return "RedisCache(...)"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(RedisCache, secret=self._secret), (self._url,)

    @property
    def secret(self) -> bytes:
        """What the client derives its keys from. Redis never sees it."""
        return self._secret

    async def get(self, key: str) -> bytes | None:
        """Return a value, or `None`. One that is too large or of another type is never read whole."""
        return await self._send("GETRANGE", key, 0, MAX_VALUE) or None

    async def set(self, key: str, value: bytes, seconds: float) -> None:
        """Store a value, over any other, until `seconds` have passed."""
        await self._send("SET", key, value, "PX", math.ceil(seconds * 1000))

    async def add(self, key: str, value: bytes, seconds: float) -> bool:
        """Store a value unless the key exists, with `SET NX`. True if it was stored."""
        return bool(await self._send("SET", key, value, "PX", math.ceil(seconds * 1000), "NX"))

    async def delete(self, key: str) -> None:
        """Remove an entry, if it exists."""
        await self._send("DEL", key)

    async def aclose(self) -> None:
        """Close this event loop's connections. Closing a client does that; a later call opens new ones."""
        for is_cluster in (False, True):
            if (client := self._clients.pop((asyncio.get_running_loop(), is_cluster), None)) is not None:
                await client.aclose()

    async def _send(self, *command: object) -> Any:
        from redis.exceptions import AskError, RedisClusterException, RedisError

        if (which := (asyncio.get_running_loop(), self._is_cluster)) not in self._clients:
            self._clients[which] = self._new_client()
        try:
            return await self._clients[which].execute_command(*command)
        except (RedisError, RedisClusterException) as error:
            said = str(error).partition("with args")[0]  # which may be a password
            if "WRONGTYPE" in said:
                return None
            if which[1] or not (isinstance(error, AskError) or re.search("^MOVED |in cluster mode", said)):
                password = self._options.get("password")
                raise Error(f"{type(error).__name__}: {said.replace(password, '***') if password else said}") from None
        self._is_cluster = True
        return await self._send(*command)

    def _new_client(self) -> Any:
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        redis, options = self._redis, self._options | {"retry": Retry(NoBackoff(), 1)}
        if self._is_cluster:  # it has one database, and takes fewer options
            options |= {"db": 0, "ssl": options.get("connection_class") is redis.SSLConnection}
            known = inspect.signature(redis.RedisCluster.__init__).parameters
            return redis.RedisCluster(**{name: value for name, value in options.items() if name in known})
        # One more try, on a new connection, gets past one that went stale or leads to a primary that was demoted.
        errors = [redis.ConnectionError, redis.ResponseError]
        return redis.Redis.from_pool(redis.ConnectionPool(**options, retry_on_error=errors))


def _read_url(url: str, redis: Any) -> dict[str, Any]:
    """A URL's options for redis-py, which would find fault with most of them only when it connects."""
    try:
        parts, options = urlsplit(url), redis.connection.parse_url(url)
        if parts.scheme != "unix" and (not re.fullmatch(r"/?\d*/?", parts.path) or "@" in parts.query + parts.fragment):
            raise ValueError
    except ValueError:  # its text may quote the password
        raise InvalidArgument(
            "url must be like redis://user:password@host:6379/0?option=value, rediss://... or unix:///path, "
            "with each of / ? # @ in a password percent-encoded"
        ) from None
    defaults: dict[str, Any] = {"socket_timeout": _TIMEOUT, "socket_connect_timeout": _TIMEOUT}
    options = defaults | {name: value for name, value in options.items() if not _OPTIONS_FOR_OTHERS.fullmatch(name)}
    if "ssl_cert_reqs" in options:  # Celery's spelling is CERT_REQUIRED
        options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("ssl.").removeprefix("cert_")
    try:
        tls = getattr(redis.ConnectionPool(**options).make_connection(), "ssl_context", None)
        if tls and (file := spare_cas(tls.get())) and not any(name.startswith("ssl_ca_") for name in options):
            options["ssl_ca_certs"] = file
    except (redis.RedisError, TypeError, ValueError, AttributeError, OSError) as error:
        raise InvalidArgument(f"redis-py cannot use an option in url, or a file that one names: {error}") from None
    return options
