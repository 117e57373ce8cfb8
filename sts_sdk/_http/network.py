"""What all event loops of a client share: the TLS context and the choice of proxy."""

import asyncio
import os
import ssl
from functools import lru_cache

from .._base.arguments import Origin
from .._base.config import _Config
from .._base.threads import process


class Network:
    """The TLS context and proxy settings of a client."""

    def __init__(self, config: _Config):
        self.config = config
        self._context = config.ssl_context
        self._proxies: dict[str, str] = {}
        if config.trust_env and any(name.lower().endswith("_proxy") for name in os.environ):
            from urllib.request import getproxies_environment  # slow to import

            self._proxies = getproxies_environment()
        self.proxy_for = lru_cache(maxsize=256)(self._proxy_for)

    async def tls_context(self) -> ssl.SSLContext:
        """The client's one context. Loading the system's CAs takes long enough to need a thread."""
        return self._context or await asyncio.to_thread(self._load_context)

    def _load_context(self) -> ssl.SSLContext:
        with process.lock:
            self._context = self._context or ssl.create_default_context()
            return self._context

    def _proxy_for(self, origin: Origin) -> str | None:
        if not (proxy := self._proxies.get(origin.scheme) or self._proxies.get("all")):
            return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        if proxy_bypass_environment(origin.authority, self._proxies):
            return None
        return proxy.strip() if "://" in proxy else f"http://{proxy.strip()}"


def without_proxy(host: str) -> dict[str, str]:
    """The variables that keep a child process from sending requests for `host` through a proxy."""
    from urllib.request import getproxies_environment  # slow to import

    proxies = getproxies_environment()
    if not proxies or proxies.get("no") == "*":  # `*` counts only when it stands alone
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, [proxies.get("no"), host])))
