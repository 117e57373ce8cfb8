"""The connections of one client on one event loop."""

import asyncio
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .._base.arguments import Origin
from .._base.semaphore import User
from .connection import Connection
from .failures import Reclaimed, closed, connect_failure
from .lane import Lane
from .network import Network
from .reply import Lease

if TYPE_CHECKING:
    from .httpx_transport import HttpxClients, HttpxLease

IDLE_SECONDS = 20  # MinIO closes at 30, with no warning
_INBOX_SIZE = 256 << 10
_RECLAIM_SECONDS = 0.1  # how often we look for unread bodies while requests are waiting
_FEWEST_PARKED = 16
_HTTPX_CONNECTIONS = 100  # its default


class Pool:
    """A connection pool with a separate limit (a lane) for each kind of request, so that none can starve another.

    Take a slot from a lane, then `reuse` or `connect`. The connection gives the slot back when it is released.
    """

    def __init__(self, network: Network, lanes: Mapping[str, Lane]):
        self._network = network
        self._config = config = network.config
        self.lanes = lanes
        parked = max(config.max_connections, _FEWEST_PARKED)
        if config.http_client:  # parked connections count against its limit
            parked = max(0, min(parked, _HTTPX_CONNECTIONS - config.max_connections - config.max_exchanges))
        self._parked = Lane(parked, "max_connections", config.pool_timeout)
        self._loop = asyncio.get_running_loop()
        self._inbox = memoryview(bytearray(_INBOX_SIZE))
        self._outbox: list[Connection] = []
        self._open: set[Connection] = set()
        self._idle: dict[Origin, dict[Connection, None]] = {}  # newest last
        self._connecting: dict[asyncio.Timeout, Lane] = {}
        self._httpx: HttpxClients | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._reclaim_timer: asyncio.TimerHandle | None = None
        self._interval = min(1.0, config.timeout / 4, config.pool_timeout / 4)
        self._closed = False

    @property
    def idle(self) -> int:
        """How many connections wait for work."""
        return sum(connection.reusable for connections in list(self._idle.values()) for connection in list(connections))

    def reuse(self, origin: Origin, lane: Lane, user: User) -> Lease | None:
        """The idle connection to `origin` that was used last."""
        while connections := self._idle.get(origin):
            connection, _ = connections.popitem()
            if not connections:
                del self._idle[origin]
            if connection.reusable:
                connection.lane, connection.user = lane, user
                return connection
            self._open.discard(connection)
        return None

    async def connect(self, origin: Origin, lane: Lane, user: User, use_httpx: bool = False) -> Lease:
        """A new connection. The slot is given back if connecting fails."""
        self._start_timer()
        try:
            if self._closed:
                raise closed()
            if use_httpx or self._config.http_client or self._network.proxy_for(origin):
                from .httpx_transport import HttpxClients  # slow to import

                self._httpx = self._httpx or HttpxClients(self._network)
                lease: Connection | HttpxLease = await self._httpx.lease(origin)
            else:
                lease = await self._dial(origin, lane)
        except BaseException:
            lane.give(1, user)
            raise
        lease.lane, lease.user = lane, user
        return lease

    async def _dial(self, origin: Origin, lane: Lane) -> Connection:
        if self._idle and len(self._open) + len(self._connecting) >= self._config.max_connections:
            self._drop(next(iter(next(iter(self._idle.values())))))
        connection = Connection(origin, self._inbox, self._outbox, self._take_back)
        deadline = asyncio.timeout(self._config.connect_timeout)
        try:
            async with deadline:
                self._connecting[deadline] = lane
                await self._network.connect(origin, connection)
        except BaseException as error:
            connection.abort()  # cancelled just after a handshake, aiofastnet closes the socket and goes on reading it
            if isinstance(error, OSError):
                raise connect_failure(origin, error) from None
            raise
        finally:
            self._connecting.pop(deadline, None)
        if self._closed:
            connection.abort()
            raise closed()
        self._open.add(connection)
        return connection

    def _take_back(self, connection: Connection) -> None:
        if connection.reusable:
            connection.resume()
            self._idle.setdefault(connection.origin, {})[connection] = None
        else:
            self._open.discard(connection)
        connection.lane.give(1, connection.user)

    def _drop(self, connection: Connection) -> None:
        connections = self._idle[connection.origin]
        del connections[connection]
        if not connections:
            del self._idle[connection.origin]
        self._open.discard(connection)
        connection.abort()

    def drop_idle(self, origin: Origin) -> None:
        """Close the idle connections to `origin`: one was dead or silent, so the others may be too."""
        for connection in list(self._idle.get(origin, ())):
            self._drop(connection)

    def _start_timer(self) -> None:
        if self._timer is None and not self._closed:
            self._timer = self._loop.call_later(self._interval, self._tick)

    def _tick(self) -> None:
        """Check all timeouts. Time is counted in ticks, so a blocked event loop causes no false timeouts."""
        self._timer = None
        for connection in list(self._open):
            try:
                self._watch(connection)
            except Exception:  # all other deadlines depend on this timer
                logging.getLogger("sts_sdk").exception("checking a connection to %s failed", connection.origin)
                self._open.discard(connection)
                connection.abort()
        for lane in self.lanes.values():
            lane.tick(self._interval)
        if self._open or any(lane.free < lane.capacity for lane in self.lanes.values()):
            self._start_timer()

    def _watch(self, connection: Connection) -> None:
        if connection in self._idle.get(connection.origin, ()):
            connection.quiet += self._interval
            if connection.quiet > IDLE_SECONDS or not connection.reusable:
                self._drop(connection)
        else:
            connection.watch(self._interval)

    def start_reclaiming(self) -> None:
        """Call it before waiting for a slot."""
        if self._reclaim_timer is None and not self._closed:
            self._reclaim_timer = self._loop.call_later(_RECLAIM_SECONDS, self._reclaim)

    def _reclaim(self) -> None:
        """Give waiting requests the slots of bodies that nobody is reading.

        Otherwise a slow consumer would stall other users, and one that makes a call of its own could deadlock. Such a
        body keeps its connection while there is room among the parked ones, and else resumes on a new one.
        """
        self._reclaim_timer = None
        for lease in self._leases():
            reply, lane = lease.reply, lease.lane
            if reply is None or reply.paused_for is None or not lane.has_queue:
                continue
            reply.paused_for += _RECLAIM_SECONDS
            if reply.paused_for <= _RECLAIM_SECONDS:
                continue
            if self._parked.take():
                lane.give(1, lease.user)
                lease.lane, lease.user = self._parked, None
            elif reply.is_resumable:
                reply.finish(Reclaimed("the connection was needed for another request"))
        if any(lane.has_queue for lane in self.lanes.values()):
            self.start_reclaiming()

    def _leases(self) -> "list[Connection | HttpxLease]":
        return [*self._open, *(self._httpx.running.values() if self._httpx else ())]

    def interrupt(self, spared: Lane | None = None) -> None:
        """Fail all work in flight. With `spared`, that lane and every reply that must finish go on."""
        for lane in self.lanes.values():
            if lane is not spared:
                lane.fail_waiters(closed)
        for deadline, lane in self._connecting.items():
            if lane is not spared and not deadline.expired():
                deadline.reschedule(0)
        for lease in self._leases():
            if lease.reply is not None and (spared is None or not lease.reply.must_finish):
                lease.reply.finish(closed())

    async def aclose(self) -> None:
        """Close every connection. The pool cannot be used again."""
        self._closed = True
        self.interrupt()
        for connection in self._open:
            connection.abort()
        self._open.clear()
        self._idle.clear()
        for timer in filter(None, (self._timer, self._reclaim_timer)):
            timer.cancel()
        if self._httpx:
            await self._httpx.aclose()
        await asyncio.sleep(0)  # transports close their sockets on the next loop iteration
