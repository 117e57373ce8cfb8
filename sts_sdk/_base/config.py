"""A client's settings once checked, and the types of the options that several calls share."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from ssl import SSLContext
from typing import TYPE_CHECKING, Literal

from ..models import Event
from .arguments import Origin

if TYPE_CHECKING:
    import httpx

__all__ = ["Checksum", "Duration"]

Duration = float | timedelta
"""A length of time: seconds or a `timedelta`."""

Checksum = Literal["sha256", "md5", "crc32", "none"]
"""How an upload is protected: the signed SHA-256 alone, that and MD5 or CRC32, or no hashing."""


@dataclass(frozen=True, kw_only=True)
class _Config:
    """`Client` documents each of these."""

    endpoints: tuple[Origin, ...]
    region: str | None
    sts_endpoint: Origin | None
    public_endpoint: Origin | None
    addressing: str
    dialect: str | None
    strict_links: bool
    allow_http: bool
    ssl_context: SSLContext | None
    http_client: "httpx.AsyncClient | None"
    trust_env: bool
    max_connections: int
    max_exchanges: int
    max_identities: int
    max_attempts: int
    transfer_memory: int
    timeout: float
    connect_timeout: float
    pool_timeout: float
    raw_keys: bool
    on_event: Callable[[Event], object] | None

    @cached_property
    def exposed_origin(self) -> Origin | None:
        """An endpoint to which no token or temporary credentials may go, if any."""
        origins = () if self.allow_http else (*self.endpoints, self.sts_endpoint)
        return next((origin for origin in origins if origin and origin.is_exposed), None)
