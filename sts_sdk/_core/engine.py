"""The one loop."""

import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from .._http.failures import NotConnected, Stale, closed
from .._http.network import Network
from .._http.reply import Link, Reply
from .._input import Origin
from .._sigv4 import sign_headers, timestamp
from .._threads import process
from ..config import _Config
from ..errors import InvalidArgument, ProtocolError, TransportError
from .address import DEFAULT_REGION, aws_endpoint, locate
from .clock import Clock
from .local import Local
from .nodes import Node, pick
from .replies import MAX_DOCUMENT, MAX_ERROR, Refusal, excerpt, refuse_web_page
from .request import Grant, Login, Request
from .retry import Retry, RetryBudget, secrets_of
from .telemetry import Telemetry

T = TypeVar("T")

_MAX_QUERY = 48 << 10
_MAX_REGIONS = 1024
_SKEW_SECONDS = 300


class Engine:
    """What a client and all its views share, and the loop that sends their requests."""

    def __init__(self, config: _Config):
        self.config = config
        self.aws = aws_endpoint(config.endpoints[0], config.region)
        self.region = self.aws.region if self.aws else config.region or DEFAULT_REGION
        self.nodes = [Node(origin) for origin in config.endpoints]
        sts = config.sts_endpoint or (self.aws and self.aws.sts)
        self.sts_nodes = [Node(sts)] if sts else self.nodes
        self.clock = Clock()
        self.budget = RetryBudget()
        self.telemetry = Telemetry(config.on_event)
        self.network = Network(config)
        self.closed = False
        self.server: str | None = None  # what the store calls itself, once it has answered
        self.link_token_sizes = (0, sys.maxsize)  # the longest that fit in a link, the shortest that did not
        self._regions: dict[str, str] = {}
        self._locals: dict[tuple[int, asyncio.AbstractEventLoop], Local] = {}

    async def send(
        self, request: Request, login: Login | None, parse: Callable[[Reply], T], retry: Retry | None = None
    ) -> T:
        """Send `request` until it succeeds or must be given up, and return what `parse` makes of the reply."""
        clock, nodes, pool = self.clock, self.nodes_for(request), self.local().pool
        gate = pool.requests if request.service == "s3" and not request.is_cleanup else pool.exchanges
        while True:
            if self.closed and not request.is_cleanup:
                raise closed()
            # Credentials come before the slot, so that a slow STS holds no connection.
            if login is not None and login.current(clock.now()) is None:
                await login.obtain()
            if not gate.take():
                await gate.wait()
            node = nodes[0] if len(nodes) == 1 else pick(nodes, retry.tried if retry else ())
            origin, path = locate(node.origin, self.config.addressing, request.bucket, request.path)
            region = self.region_of(request.bucket)
            reply = grant = None
            failure: TransportError | Refusal | None = None
            node.busy += 1
            sent_at = time.time()
            try:
                link = pool.reuse(origin, gate) or await pool.connect(origin, gate, request.service == "oauth")
                now = clock.now()
                if (self.closed and not request.is_cleanup) or (login and not (grant := login.current(now))):
                    link.release()
                    continue
                reply = self._start(link, request, origin, path, grant, region, now, retry.patience if retry else 1)
                while not (reply.status or reply.error):
                    await reply.progress()
                if not reply.status:
                    raise reply.error or closed()
                if reply.status >= 300 or now >= clock.next_check or request.service == "sts" or self.server is None:
                    self._learn_from(request, reply, sent_at)
                if reply.status >= 300:
                    raise await self._refusal(reply, now)
                if b"ETag" not in reply.raw_headers:
                    refuse_web_page(reply)
                if not request.stream:
                    await reply.read(MAX_DOCUMENT)
                result = _parsed(parse, reply, request, grant, origin)
            except BaseException as error:
                if reply is not None:
                    reply.close()
                if not isinstance(error, TransportError | Refusal):
                    raise
                failure = error.with_traceback(None)
            finally:
                node.busy -= 1
            self.telemetry.requests += 1
            if self.telemetry.hook is not None:
                self._report(request, node, reply, sent_at)
            if failure is None:
                request.answered_by = node
                self.budget.tokens += 1
                if grant is not None:
                    grant.worked = True
                if retry is not None or node.failures:
                    self._recovered(node, retry)
                return result
            retry = retry or Retry(self, login)
            if request.in_doubt_since is None and _leaves_doubt(failure):
                request.in_doubt_since = sent_at + clock.offset
            if isinstance(failure, Stale):
                pool.drop_idle(origin)
            if isinstance(failure, Refusal):
                await retry.after_refusal(request, failure, node, grant, region)
            else:
                await retry.after_failure(request, failure, node)

    def _start(
        self,
        link: Link,
        request: Request,
        origin: Origin,
        path: str,
        grant: Grant | None,
        region: str,
        now: float,
        patience: int,
    ) -> Reply:
        """Sign and send, now that there is a connection: a signature never waits in a queue."""
        try:
            method, query = request.method, request.query
            headers = {"host": origin.authority, **request.headers}
            if grant is not None:
                stamp = timestamp(int(now))
                headers["x-amz-content-sha256"] = request.payload_hash
                key = grant.key(stamp, region, request.service)
                sign_headers(key, stamp, method, path, query, headers, request.payload_hash)
            if request.body or method in ("PUT", "POST"):
                headers["content-length"] = str(len(request.body))  # unsigned: proxies may reframe a body
            if len(query) > _MAX_QUERY:
                raise InvalidArgument(f"{request.operation} would need a query of over {_MAX_QUERY:,} bytes")
            target = f"{path}?{query}" if query else path
            return link.send(method, target, headers, request.body, (request.timeout or self.config.timeout) * patience)
        except BaseException:
            link.release()
            raise

    async def _refusal(self, reply: Reply, signed_at: float) -> Refusal:
        try:
            await reply.read(MAX_ERROR)
        except TransportError:  # the status stands, whatever became of the page
            reply.close()
        refusal = Refusal(reply)
        refusal.skewed = not refusal.code and abs(self.clock.now() - signed_at) > _SKEW_SECONDS
        return refusal

    def _learn_from(self, request: Request, reply: Reply, sent_at: float) -> None:
        # A 5xx may be a proxy's, and a cache's reply carries the date of the original.
        if request.service == "oauth" or reply.status >= 500 or reply.header(b"age"):
            return
        if self.nodes_for(request) is self.nodes:
            self.server = reply.header(b"server") or ""
        if self.clock.observe(reply.header(b"date"), sent_at):
            self.telemetry.emit("clock", offset=round(self.clock.offset, 1))

    def _report(self, request: Request, node: Node, reply: Reply | None, sent_at: float) -> None:
        self.telemetry.emit(
            "request",
            operation=request.operation,
            bucket=request.bucket,
            endpoint=str(node.origin),
            status=(reply and reply.status) or None,
            seconds=time.time() - sent_at,
        )

    def _recovered(self, node: Node, retry: Retry | None) -> None:
        if retry is not None:
            retry.succeeded(node)
        if node.take_back():
            self.telemetry.emit("node_up", endpoint=str(node.origin))

    def nodes_for(self, request: Request) -> Sequence[Node]:
        """Where `request` may go."""
        return request.nodes or self.nodes

    def takes_files(self, bucket: str) -> bool:
        """Whether every node can be sent a body straight from its file."""
        origins = (locate(node.origin, self.config.addressing, bucket, "")[0] for node in self.nodes)
        return all(map(self.network.takes_files, origins))

    def set_aside(self, node: Node, reason: str) -> None:
        """Send a cluster's requests elsewhere for a while."""
        if len(self.nodes) > 1 and node in self.nodes and node.set_aside():
            self.telemetry.emit("node_down", endpoint=str(node.origin), reason=reason)

    def region_of(self, bucket: str) -> str:
        """The region to sign for."""
        return self._regions.get(bucket, self.region)

    def learn_region(self, bucket: str, region: str) -> None:
        """Take the store's hint. Only on AWS do the buckets of one endpoint differ."""
        if self.region_of(bucket) == region:
            return
        if not self.aws:
            self.region = region
        else:
            if len(self._regions) >= _MAX_REGIONS:
                self._regions.clear()
            self._regions[bucket] = region
        self.telemetry.emit("region", bucket=bucket, region=region)

    def local(self) -> Local:
        """The running loop's share of this client."""
        place = (process.id, asyncio.get_running_loop())
        if (local := self._locals.get(place)) is None:
            if self.closed:
                raise closed()
            for ended in self.locals():
                if ended.loop.is_closed():
                    self._locals.pop((ended.pid, ended.loop), None)
            local = self._locals[place] = Local(self.network)
        return local

    def locals(self) -> list[Local]:
        """Every loop's share. A forked child leaves its parent's alone: closing them would break the parent."""
        return [local for local in list(self._locals.values()) if local.pid == process.id]

    async def aclose(self) -> None:
        """Close the pools of all loops. Those that are not running close theirs when they end."""
        self.closed = True
        for local in self.locals():
            if local.loop is not asyncio.get_running_loop() and local.loop.is_running():
                asyncio.run_coroutine_threadsafe(local.aclose(), local.loop)
        if (own := self._locals.get((process.id, asyncio.get_running_loop()))) is not None:
            await own.aclose()


def _parsed(parse: Callable[[Reply], T], reply: Reply, request: Request, grant: Grant | None, origin: Origin) -> T:
    try:
        return parse(reply)
    except (ValueError, OverflowError, RecursionError) as error:
        reason = excerpt(str(error), secrets_of(request, grant))
        raise ProtocolError(f"the reply ({reply.status}) of {origin} is unusable: {reason}") from None


def _leaves_doubt(failure: TransportError | Refusal) -> bool:
    """Whether the store may have done the work. A proxy's 5xx, too, can follow the store's success."""
    if isinstance(failure, Refusal):
        return not 300 <= failure.status < 500 and failure.code != "SlowDown"
    return not isinstance(failure, NotConnected)
