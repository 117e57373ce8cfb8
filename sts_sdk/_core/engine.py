"""Sign, send and retry requests."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from .._base.arguments import Origin
from .._http.failures import closed
from .._http.reply import Lease, Reply
from ..errors import InvalidArgument, ProtocolError, TransportError
from .loop_state import CLEANUP_LANE
from .nodes import Node, pick
from .reply_parsing import MAX_DOCUMENT, MAX_ERROR, ErrorReply, excerpt, refuse_web_page
from .request import Request
from .retry import Attempts, secrets_of
from .service import Service
from .signing import Login, Signer
from .telemetry import Span

T = TypeVar("T")

USER_AGENT = "sts-sdk"

_MAX_QUERY = 48 << 10
_SKEW_SECONDS = 300
# A proxy's cache answers these itself, and does not pass them on. A write's conditions stay signed.
_READ_HEADERS = frozenset(
    {"range", "if-range", "if-match", "if-none-match", "if-modified-since", "if-unmodified-since", "accept-encoding"}
)
_NONE: dict[str, str] = {}
_PADDED_TIMEOUTS = 45  # while it works on a slow call, a store may send white space for many minutes


async def send(
    service: Service,
    request: Request,
    login: Login | None,
    parse: Callable[[Reply], T],
    attempts: Attempts | None = None,
    span: Span | None = None,
) -> T:
    """Send `request` until it succeeds or must be given up, and return what `parse` makes of the reply.

    Pass `attempts` to inspect the failed attempts afterwards, or to continue an earlier retry count.
    """
    runtime, store, nodes = service.runtime, service.store, service.nodes
    if runtime.telemetry.tracer is not None and span is None:
        with runtime.telemetry.tracer(service.name, request) as span:
            return await send(service, request, login, parse, attempts, span)
    clock, pool = runtime.clock, runtime.loop_state().pool
    lane = pool.lanes[CLEANUP_LANE if request.is_cleanup else service.lane]
    while True:
        if runtime.closed and not request.is_cleanup:
            raise closed()
        # Get credentials before a pool slot, so that waiting for STS holds no connection.
        if login is not None and login.current(clock.now()) is None:
            await (attempts.wait(login.obtain) if attempts else login.obtain())
        if not lane.take(1, user := runtime.user_of(login)):
            pool.start_reclaiming()
            await (attempts.wait(partial(lane.wait, 1, attempts.is_urgent, user)) if attempts else lane.wait(user=user))
        node = nodes[0] if len(nodes) == 1 else pick(nodes, attempts.tried if attempts else ())
        origin, path = store.locate(node.origin, bucket := request.bucket, request.path)
        region = service.region or store.region_of(bucket)
        reply = signer = None
        failure: TransportError | ErrorReply | None = None
        node.busy += 1
        sent_at = time.time()
        try:
            if attempts and attempts.avoids_idle:
                attempts.avoids_idle = False
                pool.drop_idle(origin)
            # An idle connection can turn out to be closed, and a request that cannot be repeated would then fail.
            lease = pool.reuse(origin, lane, user) if request.repeatable else None
            lease = lease or await pool.connect(origin, lane, user, service.uses_httpx)
            now = clock.now()
            if (runtime.closed and not request.is_cleanup) or (login and not (signer := login.current(now))):
                lease.release()
                continue
            reply = _start(service, lease, request, origin, path, login, signer, region, now, attempts)
            reply.endpoint = node.origin
            if request.is_paced and request.stream:
                reply.pace(runtime.loop_state().unread, user)
            while not (reply.status or reply.error):
                await reply.progress()
            if not reply.status:
                raise reply.error or closed()
            if reply.status >= 300 or now >= clock.next_check or service.observes_every_reply:
                service.observe(reply, sent_at)
            if reply.status >= 300:
                raise await _read_error(service, reply, now)
            if not request.stream and (reply.chunks or not reply.complete):
                await reply.read(MAX_DOCUMENT, runtime.config.timeout * (_PADDED_TIMEOUTS if request.extra_time else 1))
            if b"ETag" not in reply.raw_headers:
                refuse_web_page(reply, has_body=not request.stream and request.method != "HEAD")
            result = _parse(parse, reply, request, signer, origin)
        except BaseException as error:
            if reply is not None:
                reply.close()
            if not isinstance(error, TransportError | ErrorReply):
                raise
            failure = error.with_traceback(None)
        finally:
            node.busy -= 1
        runtime.telemetry.requests += 1
        if runtime.telemetry.hook is not None:
            _report(service, request, node, reply, sent_at)
        if span is not None:
            span(node.origin, reply)
        if failure is None:
            service.budget.tokens += 1
            service.budget_of(user).tokens += 1
            if signer is not None:
                signer.worked = True
            if attempts is not None:
                attempts.succeeded(node)
            if node.failures:
                service.take_back(node)
            return result
        attempts = attempts or Attempts(service, login)
        attempts.note_doubt(failure, sent_at + clock.offset)
        if isinstance(failure, ErrorReply):
            await attempts.after_error_reply(request, failure, node, signer, region)
        else:
            await attempts.after_transport_error(request, failure, node.origin)
        if request.renew is not None:
            request = await request.renew()


def _start(
    service: Service,
    lease: Lease,
    request: Request,
    origin: Origin,
    path: str,
    login: Login | None,
    signer: Signer | None,
    region: str,
    now: float,
    attempts: Attempts | None,
) -> Reply:
    """Sign and send. Signing waits for the connection, so that a signature cannot expire in the queue."""
    try:
        method, query, body = request.method, request.query, request.body
        headers = {"host": origin.authority, **request.headers}
        unsigned = service.store.dialect.read_headers if method in ("GET", "HEAD") and request.bucket else _NONE
        if method in ("GET", "HEAD") and not _READ_HEADERS.isdisjoint(headers):
            unsigned = {**unsigned, **{name: headers.pop(name) for name in request.headers if name in _READ_HEADERS}}
        if signer is not None:
            if service.store.dialect.ignores_case_in_policy and login:
                login.require_exact_case(signer, method, request.bucket, request.path, query)
            headers["x-amz-content-sha256"] = request.payload_hash
            signer.sign_headers(now, region, service.signing_name, method, path, query, headers)
        # The headers from here on are not signed, because proxies rewrite or drop them.
        headers |= unsigned
        if body or method in ("PUT", "POST"):
            headers["content-length"] = str(len(body))
        headers.setdefault("user-agent", USER_AGENT)
        if len(query) > _MAX_QUERY:
            raise InvalidArgument(f"{request.operation} would need a query of over {_MAX_QUERY:,} bytes")
        timeout = (service.runtime.config.timeout + request.extra_time) * (attempts.timeout_factor if attempts else 1)
        return lease.send(method, f"{path}?{query}" if query else path, headers, body, timeout)
    except BaseException:
        lease.release()
        raise


async def _read_error(service: Service, reply: Reply, signed_at: float) -> ErrorReply:
    try:
        await reply.read(MAX_ERROR, service.runtime.config.timeout)
    except TransportError:  # the status counts even if the body is cut or too long
        reply.close()
    error = ErrorReply(reply, code_headers=service.store.dialect.head_error_headers)
    is_vague = error.code in ("", "SignatureDoesNotMatch")  # the second is how an STS may report skew
    error.shows_skew = is_vague and abs(service.runtime.clock.now() - signed_at) > _SKEW_SECONDS
    return error


def _parse(parse: Callable[[Reply], T], reply: Reply, request: Request, signer: Signer | None, origin: Origin) -> T:
    try:
        return parse(reply)
    except (ValueError, OverflowError, RecursionError) as error:
        reason = excerpt(str(error), secrets_of(request, signer))
        raise ProtocolError(f"the reply ({reply.status}) of {origin} is unusable: {reason}") from None


def _report(service: Service, request: Request, node: Node, reply: Reply | None, sent_at: float) -> None:
    service.runtime.telemetry.emit(
        "request",
        operation=request.operation,
        bucket=request.bucket,
        endpoint=str(node.origin),
        status=(reply and reply.status) or None,
        seconds=time.time() - sent_at,
    )
