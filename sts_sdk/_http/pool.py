"""The connections of one client on one event loop."""

import asyncio
from typing import TYPE_CHECKING

from .._input import Origin
from ..errors import TransportError
from .connection import Connection
from .failures import closed, connect_failure
from .gate import Gate
from .network import Network
from .outbox import Outbox
from .reply import Link

if TYPE_CHECKING:
    from .httpx_link import HttpxClients

IDLE_SECONDS = 20  # MinIO closes at 30, with no warning
_INBOX_SIZE = 256 << 10


class Pool:
    """Two lanes of slots over one set of connections, so that transfers cannot starve exchanges.

    Take a slot from a lane, then `reuse` or `connect`. The link gives the slot back when it is released.
    """

    def __init__(self, network: Network):
        self._network = network
        self._config = config = network.config
        self.requests = Gate(config.max_connections)
        self.exchanges = Gate(config.max_exchanges)
        self._loop = asyncio.get_running_loop()
        self._inbox = memoryview(bytearray(_INBOX_SIZE))
        self._outbox = Outbox()
        self._open: set[Connection] = set()
        self._idle: dict[Origin, dict[Connection, None]] = {}  # newest last
        self._connecting: set[asyncio.Timeout] = set()
        self._httpx: HttpxClients | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._interval = min(1.0, config.timeout / 4, config.pool_timeout / 4)
        self._closed = False

    @property
    def idle(self) -> int:
        """How many connections wait for work."""
        return sum(link.reusable for links in list(self._idle.values()) for link in list(links))

    @property
    def httpx(self) -> "HttpxClients":
        """The second transport, imported on first use."""
        if self._httpx is None:
            from .httpx_link import HttpxClients

            self._httpx = HttpxClients(self._network)
        return self._httpx

    def reuse(self, origin: Origin, gate: Gate) -> Link | None:
        """The idle connection to `origin` that was used last."""
        while links := self._idle.get(origin):
            link, _ = links.popitem()
            if not links:
                del self._idle[origin]
            if link.reusable:
                link.gate = gate
                return link
            self._open.discard(link)
        return None

    async def connect(self, origin: Origin, gate: Gate, use_httpx: bool = False) -> Link:
        """A new link. The slot is given back if there is none to be had."""
        self._start_timer()
        try:
            if self._closed:
                raise closed()
            if use_httpx or self._config.http_client or self._network.proxy_for(origin):
                return await self.httpx.link(origin, gate)
            link = await self._dial(origin)
        except BaseException:
            gate.give()
            raise
        link.gate = gate
        return link

    async def _dial(self, origin: Origin) -> Connection:
        context = await self._network.tls_context() if origin.scheme == "https" else None
        if self._idle and len(self._open) + len(self._connecting) >= self._config.max_connections:
            self._drop(next(iter(next(iter(self._idle.values())))))
        deadline = asyncio.timeout(self._config.connect_timeout)
        try:
            async with deadline:
                self._connecting.add(deadline)
                _, link = await self._loop.create_connection(
                    lambda: Connection(origin, self._inbox, self._outbox, self._take_back),
                    origin.host,
                    origin.port,
                    ssl=context,
                )
        except OSError as error:
            raise connect_failure(origin, error) from None
        finally:
            self._connecting.discard(deadline)
        if self._closed:
            link.abort()
            raise closed()
        self._open.add(link)
        return link

    def _take_back(self, link: Connection) -> None:
        if link.reusable:
            link.resume()
            self._idle.setdefault(link.origin, {})[link] = None
        else:
            self._open.discard(link)
        link.gate.give()

    def _drop(self, link: Connection) -> None:
        links = self._idle[link.origin]
        del links[link]
        if not links:
            del self._idle[link.origin]
        self._open.discard(link)
        link.abort()

    def drop_idle(self, origin: Origin) -> None:
        """One idle connection was dead, so the older ones are too."""
        for link in list(self._idle.get(origin, ())):
            self._drop(link)

    def _start_timer(self) -> None:
        if self._timer is None and not self._closed:
            self._timer = self._loop.call_later(self._interval, self._tick)

    def _tick(self) -> None:
        """The one timer behind every deadline. It counts ticks, so a blocked loop times nothing out."""
        self._timer = None
        for link in list(self._open):
            if link in self._idle.get(link.origin, ()):
                link.quiet += self._interval
                if link.quiet > IDLE_SECONDS or not link.reusable:
                    self._drop(link)
            else:
                link.watch(self._interval)
        for gate in (self.requests, self.exchanges):
            gate.stalled = gate.stalled + self._interval if gate.waiting else 0
            if gate.stalled > self._config.pool_timeout:
                gate.fail_waiters(self._pool_timeout)
        if self._open or any(gate.free < gate.capacity for gate in (self.requests, self.exchanges)):
            self._start_timer()

    def _pool_timeout(self) -> TransportError:
        return TransportError(
            f"no connection came free in {self._config.pool_timeout:g} s. Check that the store answers "
            "and that streams get closed, or raise max_connections or pool_timeout"
        )

    def interrupt(self) -> None:
        """Fail all work in flight. The pool can still be used."""
        self.requests.fail_waiters(closed)
        self.exchanges.fail_waiters(closed)
        for deadline in self._connecting:
            if not deadline.expired():
                deadline.reschedule(0)
        for link in list(self._open):
            link.abort(closed())
        self._open.clear()
        self._idle.clear()
        if self._httpx:
            self._httpx.interrupt()

    async def aclose(self) -> None:
        """Close every connection, for good."""
        self._closed = True
        self.interrupt()
        if self._timer:
            self._timer.cancel()
        if self._httpx:
            await self._httpx.aclose()
        await asyncio.sleep(0)  # transports close their sockets on the next turn
