"""What all event loops of a client share: the TLS set-up and the choice of proxy."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from .._base.arguments import Origin
from .._base.config import _Config
from .._base.threads import process

TLS_READ_AHEAD = 128 << 10  # for each connection; asyncio reads on at a quarter of this, which must hold a record
_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305


class Network:
    """The TLS context and proxy settings of a client."""

    def __init__(self, config: _Config):
        self.config = config
        self._context = config.ssl_context
        self._connect_tls: Callable[..., Any] | None = None
        self._proxies: dict[str, str] = {}
        self.direct: set[Origin] = set()  # never reached through a proxy
        self.public: set[Origin] = set()  # checked against the system's CAs, whatever `ssl_context` trusts
        if config.trust_env and any(name.lower().endswith("_proxy") for name in os.environ):
            from urllib.request import getproxies_environment  # slow to import

            self._proxies = getproxies_environment()
        self.proxy_for = lru_cache(maxsize=256)(self._proxy_for)

    async def connect(self, origin: Origin, protocol: asyncio.BaseProtocol) -> None:
        """Give `protocol` a new connection."""
        loop = asyncio.get_running_loop()
        connect: Callable[..., Any] = _connect_with_loop
        if origin.scheme == "https":
            connect = self._connect_tls = self._connect_tls or await asyncio.to_thread(self._choose_tls)
        # uvloop has no such option, and tries a name's addresses one after the other.
        can_race = isinstance(loop, asyncio.BaseEventLoop) and not origin.host.replace(".", "").isdecimal()
        options = {"happy_eyeballs_delay": _NEXT_ADDRESS_SECONDS} if can_race else {}
        await connect(loop, lambda: protocol, origin.host, origin.port, **options)

    def _choose_tls(self) -> Callable[..., Any]:
        """aiofastnet drives OpenSSL from C, so it would skip the checks that a subclass adds, as truststore's does."""
        context = self._load_context()
        if type(context).__module__ == "ssl" and context.sslobject_class is ssl.SSLObject:
            with contextlib.suppress(ImportError):  # it is installed only on Linux and macOS
                import aiofastnet

                if aiofastnet.OPENSSL_DYN_LIBS:  # not if this Python has OpenSSL built in
                    return partial(aiofastnet.create_connection, ssl=context, ssl_incoming_bio_size=TLS_READ_AHEAD)
        return partial(_connect_with_loop, ssl=context)

    async def tls_context(self) -> ssl.SSLContext:
        """The client's one context. Loading the system's CAs takes long enough to need a thread."""
        return self._context or await asyncio.to_thread(self._load_context)

    def _load_context(self) -> ssl.SSLContext:
        with process.lock:
            self._context = self._context or default_context()
            return self._context

    def _proxy_for(self, origin: Origin) -> str | None:
        if origin in self.direct or not (proxy := self._proxies.get(origin.scheme) or self._proxies.get("all")):
            return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        if proxy_bypass_environment(origin.authority, self._proxies):
            return None
        return proxy.strip() if "://" in proxy else f"http://{proxy.strip()}"


def default_context() -> ssl.SSLContext:
    """The system's CAs or, if nobody has chosen any, certifi's."""
    if file := spare_cas(context := ssl.create_default_context()):
        context.load_verify_locations(file)
    return context


def spare_cas(context: ssl.SSLContext) -> str | None:
    """certifi's file, if a default context trusts no CA by nobody's choice, as in python.org's Python for macOS."""
    folder = ssl.get_default_verify_paths().capath  # its certificates are not counted until they are needed
    if os.getenv("SSL_CERT_FILE") or os.getenv("SSL_CERT_DIR") or context.cert_store_stats()["x509"]:
        return None
    import certifi  # slow to import

    return None if folder and os.access(folder, os.R_OK) and os.listdir(folder) else certifi.where()


def _connect_with_loop(loop: asyncio.AbstractEventLoop, *arguments: Any, **options: Any) -> Any:
    return loop.create_connection(*arguments, **options)


def without_proxy(host: str) -> dict[str, str]:
    """The variables that keep a child process from sending requests for `host` through a proxy."""
    from urllib.request import getproxies_environment  # slow to import

    proxies = getproxies_environment()
    if not proxies or proxies.get("no") == "*":  # `*` counts only when it stands alone
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, [proxies.get("no"), host])))
