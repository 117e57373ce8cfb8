"""The kinds of transport failure that the retry loop tells apart. Callers know them only as `TransportError`."""

import ssl

from .._base.arguments import Origin
from ..errors import TransportError


class NotConnected(TransportError):
    """No connection was made, so nothing was sent."""


class TlsRefused(NotConnected):
    """The TLS set-up is wrong, which a retry will not fix."""


class Unreachable(NotConnected):
    """Connecting timed out."""


class Stale(TransportError):
    """A connection that had been idle was closed before any reply."""


class Silent(TransportError):
    """The server made no progress within the timeout."""


class Reclaimed(TransportError):
    """The pool took the connection of a body that nobody was reading, for a request that was waiting."""


def connect_failure(origin: Origin, error: BaseException) -> NotConnected:
    """Say why connecting failed, and what to try."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return TlsRefused(
            f"the certificate of {origin} was not accepted ({error.verify_message}). "
            "For a private CA, pass ssl_context=ssl.create_default_context(cafile=...). If no certificate is accepted, "
            "the trust store is empty: check SSL_CERT_FILE, or on macOS run Install Certificates.command"
        )
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        return TlsRefused(f"TLS with {origin} failed ({error.reason}). If it speaks plain HTTP, use http://")
    if isinstance(error, TimeoutError):
        return Unreachable(f"connecting to {origin} timed out. Check the address, or raise connect_timeout")
    return NotConnected(f"could not connect to {origin} ({error!r}). Check the address and that it is up")


def silence(origin: Origin, timeout: float) -> Silent:
    return Silent(f"{origin} was silent for {timeout:g} s. If it is just slow, raise timeout")


def closed() -> TransportError:
    return TransportError("the client is closed. Finish work before aclose(), or build a new client")
