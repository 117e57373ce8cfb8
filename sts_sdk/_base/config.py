"""A client's settings once checked, and the types of the options that several calls share."""

# ruff: noqa: RUF009  (`_option` returns a `field`)

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cached_property, partial
from ssl import SSLContext
from typing import TYPE_CHECKING, Any, Literal

from ..errors import InvalidArgument
from ..models import Event
from .arguments import Origin, choice, integer, parse_origin, region_name, seconds

if TYPE_CHECKING:
    import httpx

Duration = float | timedelta
"""A length of time: seconds or a `timedelta`."""

Checksum = Literal["auto", "sha256", "md5", "crc32", "none"]
"""What an upload carries, so that the store refuses a damaged body.

`"auto"` is the cheapest digest that the store is known to check, and without TLS a signed SHA-256 too. `"sha256"` signs
each body's hash, `"md5"` and `"crc32"` send that digest as well, and `"none"` hashes nothing.
"""


def _option(default: Any, read: Callable[[Any, str], object]) -> Any:
    """A field whose value, if one is given, is what `read(value, name)` returns."""
    return field(default=default, metadata={"read": read})


def _boolean(value: bool, name: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidArgument(f"{name} must be True or False")
    return value


def _ssl_context(value: SSLContext, name: str) -> SSLContext:
    if not isinstance(value, SSLContext):
        raise InvalidArgument(f"{name} must be an SSLContext, as from ssl.create_default_context(cafile=...)")
    return value


@dataclass(frozen=True, kw_only=True)
class _Config:
    """The default and the check of each option that `Client` documents."""

    endpoints: tuple[Origin, ...]
    region: str | None = _option(None, lambda value, _: region_name(value))
    sts_endpoint: Origin | None = _option(None, parse_origin)
    public_endpoint: Origin | None = _option(None, parse_origin)
    addressing: str = _option("auto", lambda value, name: choice(value, name, "auto", "path", "virtual"))
    dialect: str | None = None
    strict_links: bool = _option(True, lambda value, name: value is None or _boolean(value, name))
    allow_http: bool = _option(False, _boolean)
    ssl_context: SSLContext | None = _option(None, _ssl_context)
    http_client: "httpx.AsyncClient | None" = None
    trust_env: bool = True
    max_connections: int = _option(100, integer)
    max_exchanges: int = _option(32, integer)
    max_identities: int = _option(100_000, integer)
    max_attempts: int = _option(6, integer)
    transfer_memory: int = _option(64 << 20, partial(integer, lowest=1 << 20))
    timeout: float = _option(20, seconds)
    connect_timeout: float = _option(5, seconds)
    pool_timeout: float = _option(60, seconds)
    raw_keys: bool = False
    on_event: Callable[[Event], object] | None = None

    def __post_init__(self) -> None:
        for option in fields(self):
            if option.metadata and (value := getattr(self, option.name)) is not option.default:
                object.__setattr__(self, option.name, option.metadata["read"](value, option.name))

    @cached_property
    def exposed_origin(self) -> Origin | None:
        """An endpoint to which no token or temporary credentials may go, if any."""
        origins = () if self.allow_http else (*self.endpoints, self.sts_endpoint)
        return next((origin for origin in origins if origin and origin.is_exposed), None)
