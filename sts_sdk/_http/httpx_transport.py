"""The httpx transport, for proxies and for a client that the user supplies."""

import asyncio
import math
import ssl
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from http.cookiejar import CookieJar, DefaultCookiePolicy

import anyio
import httpx

from .._base.arguments import Origin
from .._base.semaphore import User
from .._base.threads import MustFinishTask
from ..errors import IntegrityError, ProtocolError, TransportError
from .failures import NotConnected, Unreachable, connect_failure, silence
from .file_range import FileRange
from .lane import Lane
from .network import Network, default_context
from .reply import Body, Reply

_SLICE = 256 << 10
# httpx can leak a connection if it is cancelled while it updates its pool. After this long it has
# either finished, or sits in a read or a connect, where cancelling is safe.
_GRACE_SECONDS = 1
# Kernels and proxies take megabytes of an upload at once, and httpx does not show us when they pass them on. So an
# upload may be silent for as long as such a backlog takes at this rate, up to a multiple of the timeout.
_HIDDEN_BYTES, _SLOWEST_UPLOAD, _MAX_TIMEOUTS = 16 << 20, 128 << 10, 30
# httpx asks an idle socket whether stray bytes have come, but Windows' event loop has already taken them from it.
_CLOSE = [(b"connection", b"close")] if sys.platform == "win32" else []


class HttpxClients:
    """The httpx clients of one pool: the user's, or one of our own for each proxy."""

    def __init__(self, network: Network):
        self._network = network
        self._clients: dict[tuple[str | None, bool], httpx.AsyncClient] = {}
        self.running: dict[asyncio.Task[None], HttpxLease] = {}

    async def lease(self, origin: Origin) -> "HttpxLease":
        config = self._network.config
        return HttpxLease(config.http_client or await self._own_client(origin), origin, config.connect_timeout, self)

    async def _own_client(self, origin: Origin) -> httpx.AsyncClient:
        config = self._network.config
        proxy, is_public = route = self._network.proxy_for(origin), origin in self._network.public
        context = await (asyncio.to_thread(default_context) if is_public else self._network.tls_context())
        if route not in self._clients:
            try:
                self._clients[route] = httpx.AsyncClient(
                    proxy=proxy,
                    verify=context,
                    trust_env=False,
                    cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # users share this client
                    # The pool's own semaphores limit the connections.
                    limits=httpx.Limits(
                        max_connections=None,
                        max_keepalive_connections=config.max_connections,
                        keepalive_expiry=min(5, config.timeout),  # so a retry after a timeout meets no dead connection
                    ),
                )
            except (ValueError, ImportError, httpx.InvalidURL):
                raise TransportError(
                    f"the proxy that the environment names for {origin} cannot be used: give an http:// or "
                    "https:// URL (SOCKS needs httpx[socks]), or pass trust_env=False"
                ) from None
        return self._clients[route]

    async def aclose(self) -> None:
        """Close our own clients. The user's stays open."""
        if self.running:
            await asyncio.wait(list(self.running))
        while self._clients:
            await self._clients.popitem()[1].aclose()


class _ExactURL(httpx.URL):
    """httpx would collapse dot segments in a signed path, and log a query that holds a token."""

    def __init__(self, origin: Origin, target: str):
        super().__init__(f"{origin.root}{target}")
        self._origin, self._target = origin, target

    @property
    def raw_path(self) -> bytes:
        return self._target.encode()

    def __str__(self) -> str:
        return f"{self._origin.root}{self._target.partition('?')[0]}"

    __repr__ = __str__


class HttpxLease:
    """One request. It runs in its own task, so cancelling the caller does not interrupt httpx."""

    lane: Lane  # whose slot it holds
    user: User = None

    def __init__(self, client: httpx.AsyncClient, origin: Origin, connect_timeout: float, owner: HttpxClients):
        self._client, self._origin = client, origin
        self._connect_timeout = connect_timeout
        self._running = owner.running
        self._patience = 0.0  # how long the server may be silent before its headers
        self._moved = 0
        self._room = asyncio.Event()
        self._scope = anyio.CancelScope()  # httpx shields its clean-up from this, and not from Task.cancel
        self._task: asyncio.Task[None] | None = None
        self._cancel_timer: asyncio.TimerHandle | None = None

    def send(self, method: str, target: str, headers: Mapping[str, str], body: Body, timeout: float) -> Reply:
        self.reply = reply = Reply(self, asyncio.get_running_loop(), body)
        url = _ExactURL(self._origin, target)
        self._patience = timeout + min(min(len(body), _HIDDEN_BYTES) / _SLOWEST_UPLOAD, timeout * _MAX_TIMEOUTS)
        timeouts = httpx.Timeout(self._patience, connect=self._connect_timeout, pool=timeout)
        request = httpx.Request(
            method,
            url,
            headers=_CLOSE + [(name.encode(), value.encode()) for name, value in headers.items()],
            content=self._slices(body) if body else None,
            extensions={"timeout": timeouts.as_dict(), "trace": self._refuse_stray_reply},
        )
        request.url = url
        self._task = (MustFinishTask if reply.must_finish else asyncio.create_task)(self._run(request, timeout))
        self._running[self._task] = self
        self._task.add_done_callback(self._done)
        return reply

    async def _refuse_stray_reply(self, event: str, details: object) -> None:
        """httpx keeps the bytes that follow a reply, for the next. Only those are read without a turn of the loop."""
        if event == "http11.receive_response_headers.started":
            asyncio.get_running_loop().call_soon((turned := asyncio.Event()).set)
            self._has_turned = turned.is_set
        elif event == "http11.receive_response_headers.complete" and not self._has_turned():
            raise httpx.ReadError("the reply came before its request")

    def resume(self) -> None:
        self._room.set()

    def release(self) -> None:
        """End the lease. The pool slot is returned once httpx has released its connection."""
        self._room.set()
        if self._task is None:
            self.lane.give(1, self.user)
        elif not self._task.done():
            self._cancel_timer = asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._scope.cancel)

    def moved(self) -> int:
        """Bytes given to httpx and taken from it."""
        return self._moved

    def _done(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        self.reply.close()
        if self._cancel_timer:
            self._cancel_timer.cancel()
        self.lane.give(1, self.user)

    async def _slices(self, body: Body) -> AsyncIterator[bytes]:
        async with aclosing(
            body.pieces(is_consumed=lambda: False) if isinstance(body, FileRange) else _pieces(memoryview(body))
        ) as pieces:
            async for piece in pieces:
                if self.reply.error:
                    raise self.reply.error
                self.lane.stalled = 0
                self._scope.deadline = anyio.current_time() + self._patience
                self._moved += len(piece)
                yield bytes(piece)

    async def _run(self, request: httpx.Request, timeout: float) -> None:
        reply = self.reply
        try:
            # httpx times each read, so headers that trickle in need this deadline too.
            self._scope.deadline = anyio.current_time() + self._connect_timeout + self._patience
            with self._scope:
                # The client's own auth would replace the signature.
                response = await self._client.send(request, stream=True, auth=None, follow_redirects=False)
                self._scope.deadline, request.extensions["timeout"]["read"] = math.inf, timeout
                try:
                    await self._receive(response)
                finally:
                    with anyio.CancelScope(shield=True):
                        await response.aclose()
        except IntegrityError as error:  # the file that was being sent has changed
            reply.finish(error)
        except Exception as error:
            reply.finish(translate(self._origin, error, timeout))
        else:
            reply.finish(silence(self._origin, timeout) if self._scope.cancelled_caught else None)

    async def _receive(self, response: httpx.Response) -> None:
        reply = self.reply
        reply.status, reply.raw_headers = response.status_code, dict(response.headers.raw)
        reply.unframed = not (reply.header(b"content-length") or reply.header(b"transfer-encoding"))
        self.lane.stalled = 0
        reply.wake()
        assert isinstance(response.stream, httpx.AsyncByteStream)
        async for chunk in response.stream:  # the bytes as stored: never decompressed
            if reply.error:
                return
            if chunk:
                if not reply.is_endless:
                    self.lane.stalled = 0
                reply.chunks.append(chunk)
                reply.buffered += len(chunk)
                self._moved += len(chunk)
                reply.wake()
            # A store may close the connection after a 412 without saying so. httpx closes one that is left early.
            if reply.status == 412 and str(reply.buffered) == reply.header(b"content-length"):
                return
            if reply.buffered >= reply.window:
                self._room.clear()
                reply.paused_for = 0
                await self._room.wait()


async def _pieces(body: memoryview) -> AsyncGenerator[memoryview, None]:
    for start in range(0, len(body), _SLICE):
        yield body[start : start + _SLICE]


def translate(origin: Origin, error: Exception, timeout: float) -> TransportError:
    """Convert an httpx error. Its text is left out, since it can quote a header or a URL."""
    if isinstance(error, httpx.ConnectTimeout):
        return Unreachable(f"connecting to {origin}, or to its proxy, timed out")
    if isinstance(error, httpx.PoolTimeout):
        return Unreachable("http_client has no free connection: build it with httpx.Limits(max_connections=None)")
    if isinstance(error, httpx.TimeoutException):
        return silence(origin, timeout)
    if isinstance(error, httpx.ProxyError):
        return NotConnected(f"the proxy refused to connect to {origin} ({error})")
    if isinstance(error, httpx.ConnectError):
        cause: BaseException = error
        while not isinstance(cause, ssl.SSLError) and (deeper := cause.__cause__ or cause.__context__):
            cause = deeper
        return connect_failure(origin, cause)
    if isinstance(error, httpx.RemoteProtocolError) and not any(
        words in str(error) for words in ("disconnected", "peer closed")
    ):
        return ProtocolError(f"the reply of {origin} is not valid HTTP/1.1")
    return TransportError(f"the connection to {origin} failed ({type(error).__name__})")
