"""The interface that operations and transfers use: one bucket, and methods to sign and send its requests."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from hashlib import sha256
from types import EllipsisType
from typing import TypeVar
from urllib.parse import unquote

from ..._base.arguments import Origin
from ..._base.config import _Config
from ..._base.sigv4 import NONE_ABSENT, UNSIGNED, encode_path, sign_query, timestamp
from ..._base.steady import sleep
from ..._base.threads import off_loop
from ..._core.engine import send
from ..._core.loop_state import LoopState
from ..._core.nodes import pick
from ..._core.reply_parsing import ErrorReply, ignore, is_transient, raw_reply
from ..._core.request import Decision, Request
from ..._core.retry import Attempts
from ..._core.service import S3Service
from ..._core.signing import Login, Signer
from ..._core.store_facts import DEFAULT_REGION, LinkFacts
from ..._core.telemetry import Telemetry
from ..._http.reply import Reply
from ..._stores import MD5, SHA256, Dialect, Digests
from ...errors import Error, InvalidArgument, ServiceError, TransportError
from ...models import Credentials
from .names import MAX_KEY, check_key, checked_query, is_plain_key
from .payload import NAMED_DIGESTS, digest, is_quick

__all__ = ["DEFAULT_REGION", "Attempts", "Signer", "Target"]

T = TypeVar("T")


class Target:
    """What a `Bucket` holds: all that operations and transfers may use of the client."""

    __slots__ = ("login", "name", "service")

    def __init__(self, service: S3Service, login: Login | None, name: str):
        self.service, self.login = service, login
        self.name = name

    # What is known of the client and the store

    @property
    def config(self) -> _Config:
        return self.service.runtime.config

    @property
    def telemetry(self) -> Telemetry:
        return self.service.runtime.telemetry

    @property
    def dialect(self) -> Dialect:
        return self.service.store.dialect

    @property
    def has_dialect(self) -> bool:
        """False while `dialect` is only a default, because the store has not answered yet."""
        return self.service.store.has_dialect

    @property
    def region(self) -> str:
        return self.service.store.region_of(self.name)

    @property
    def link_facts(self) -> LinkFacts:
        return self.service.store.link_facts

    @property
    def may_have_session_policy(self) -> bool:
        return self.login is not None and self.login.may_have_session_policy

    def now(self) -> float:
        """The store's time."""
        return self.service.runtime.clock.now()

    def loop_state(self) -> LoopState:
        return self.service.runtime.loop_state()

    def until_closed(self) -> AbstractAsyncContextManager[None]:
        """For a call that may wait on the caller's own code: closing the client ends it at once."""
        return self.loop_state().until_closed()

    def other_bucket(self, name: str) -> "Target":
        return Target(self.service, self.login, name)

    # Building requests

    def path(self, key: str) -> str:
        """The encoded path of `key` within the bucket."""
        if isinstance(key, str) and len(key) <= MAX_KEY and is_plain_key(key):
            return f"/{key}"
        if not self.checked(key, "the key"):
            raise InvalidArgument("the key is empty")
        if (pattern := self.dialect.writes.rewritten_keys) and not self.config.raw_keys and pattern.search(key):
            raise InvalidArgument(
                f"the key {key!r:.200} has a backslash, which this store takes for '/'. "
                "Use another key. Client(raw_keys=True) sends it unchanged"
            )
        return f"/{encode_path(key)}"

    def checked(self, key: str, name: str) -> str:
        """Check that no store would rewrite this key or prefix."""
        return check_key(key, name, self.config.raw_keys)

    def require(self, operation: str) -> None:
        """Refuse an operation that the store lacks, with the error that a store itself would give."""
        if operation in (dialect := self.service.store.dialect).lacks:
            message = f"{operation} was not sent: this store ({dialect.name}) does not have the S3 feature"
            raise ServiceError(message, status=501, code="NotImplemented")

    def request(
        self,
        operation: str,
        method: str,
        key: str | EllipsisType = ...,
        query: Mapping[str, str | None] | None = None,
        headers: Mapping[str, str] | None = None,
        document: bytes = b"",
    ) -> Request:
        """A request for `key`, or for the bucket if `key` is `...`. Not `None`, which a caller may pass by mistake.

        A `document` gets a Content-MD5, which stores require for most XML bodies.
        """
        self.require(operation)
        path, encoded = "" if key is ... else self.path(key), checked_query(query) if query else ""
        if not document:
            return Request(operation, method, self.name, path, encoded, headers or {})
        payload_hash, digests = digest(document, SHA256 | MD5)
        headers = {**(headers or {}), **digests}
        return Request(operation, method, self.name, path, encoded, headers, document, payload_hash)

    # Sending

    def attempts(self) -> Attempts:
        """A record of failures to pass to `send`."""
        return Attempts(self.service, self.login)

    def attempts_by_node(self) -> list[Attempts]:
        """One record for each node of a cluster. With it, a request goes to that node first."""
        records = {node: self.attempts() for node in self.service.nodes}
        for node, attempts in records.items():
            attempts.tried += [other for other in records if other is not node]
        return list(records.values())

    def send(self, request: Request, parse: Callable[[Reply], T], attempts: Attempts | None = None) -> Awaitable[T]:
        if not self.service.store.has_dialect and "%5C" in request.path:
            return self._send_to_new_store(request, parse, attempts)
        if request.method == "HEAD":
            return self._send_head(request, parse)
        return send(self.service, request, self.login, parse, attempts)

    async def _send_to_new_store(self, request: Request, parse: Callable[[Reply], T], attempts: Attempts | None) -> T:
        """Some stores take a backslash for a slash, so first find out which this is."""
        await self.learn_store()
        self.path(unquote(request.path[1:]))
        if request.method == "HEAD":
            return await self._send_head(request, parse)
        return await send(self.service, request, self.login, parse, attempts)

    async def _send_head(self, request: Request, parse: Callable[[Reply], T]) -> T:
        """A denied HEAD has no body that says why, so the same call is then made as a GET.

        That renews credentials if need be, and gets past a proxy's cache, which sends a signed HEAD on as a GET.
        """
        service, login, attempts = self.service, self.login, self.attempts()
        try:
            return await send(service, request, login, parse, attempts)
        except ServiceError as error:
            reply = attempts.last_error
            if not (login and reply and error.status in (400, 401, 403)) or reply.code:
                raise
            if not (login.renewable or reply.header(b"x-amz-request-id")) or self.config.max_attempts == 1:
                error.add_note("A HEAD gets no reason. A proxy's cache can be one, if it sends HEAD on as GET")
                raise
        reply_to_get = await send(service, _as_get(request), login, raw_reply)
        reply_to_get.close()
        return parse(reply_to_get)

    async def connect_ahead(self, delay: float) -> None:
        """Have a connection idle for a request that will soon be due, while the pool is at most half in use."""
        await sleep(delay)
        service, pool = self.service, self.loop_state().pool
        lane, user = pool.lanes[service.lane], service.runtime.user_of(self.login)
        origin, _ = service.store.locate(pick(service.nodes, ()).origin, self.name, "")
        if lane.free > lane.capacity / 2 and lane.take(1, user):
            with suppress(Error):  # the request will report it
                lease = pool.reuse(origin, lane, user) or await pool.connect(origin, lane, user)
                asyncio.get_running_loop().call_soon(lease.release)  # so that calls beside this one each find their own

    def digests(self, checksum: str) -> Digests:
        """What the `checksum` option means on this store, as far as it is known by now."""
        store = self.service.store
        rules = store.dialect.writes
        if checksum != "auto":
            return SHA256 | MD5 if rules.needs_md5 and checksum != "none" else NAMED_DIGESTS[checksum]
        if self.login is None:  # a SHA-256 is sent only with a signature
            return rules.digests - SHA256 or MD5
        return rules.digests if store.has_tls else rules.digests | SHA256  # nothing else stops a forged body then

    async def send_body(
        self, request: Request, digests: Digests, parse: Callable[[Reply], T], attempts: Attempts | None = None
    ) -> T:
        """Send an object or a part with its digests. A bucket with default retention demands an MD5 or a CRC."""
        store, body = self.service.store, request.body
        if self.name in store.buckets_needing_md5 and "crc32" not in digests:
            digests |= MD5
        hashed, headers = digest(body, digests) if is_quick(body, digests) else await off_loop(digest, body, digests)
        # As `_replace` of headers, body and payload hash, which is slower. Every PUT passes here.
        signed = Request._make((*request[:5], {**request.headers, **headers}, body, hashed, *request[8:]))
        try:
            return await send(self.service, signed, self.login, parse, attempts)
        except ServiceError as error:
            if headers or error.code != "InvalidRequest" or "content-md5" not in str(error).lower():
                raise
        store.note_needs_md5(self.name)
        return await self.send_body(request, digests | MD5, parse, attempts)

    # Asking the store what it is

    async def learn_store(self) -> None:
        """Sign in, whose reply may show the kind of store, and else ask. A store out of reach stays unknown."""
        await self.sign_in()
        if not self.has_dialect:
            await self.ask_store()

    async def ask_store(self) -> None:
        """Get a reply, whose headers show the kind of store and its release."""
        try:
            await self.loop_state().fetches.start("dialect", partial(self.probe, "ProbeDialect", "max-keys=0")).result()
        except TransportError:
            pass  # the store stays unknown
        except ServiceError as error:
            if not self.has_dialect and is_transient(error.status):
                error.add_note("This call depends on the kind of store. Try again, or pass Client(dialect=...)")
                raise

    async def probe(self, operation: str, query: str) -> None:
        """Send an unsigned GET of the bucket. An error reply is retried only while the store is unknown."""

        def decide(reply: ErrorReply) -> Decision | None:
            return None if is_transient(reply.status) and not self.has_dialect else Decision.FAIL

        await send(self.service, Request(operation, "GET", self.name, "", query, decide=decide), None, ignore)

    async def probe_with_wrong_signature(self, signer: Signer, path: str, query: str, headers: dict[str, str]) -> None:
        """Send an empty PUT with only what a link shows of `signer`. An error reply is not retried."""
        token, stamp = signer.credentials.session_token, timestamp(int(self.now()))
        key = Signer(Credentials(signer.credentials.access_key, "wrong")).key_for(stamp, self.region, "s3")
        query = sign_query(key, stamp, "PUT", "", query, {"host": ""}, UNSIGNED, 60)
        headers = headers | ({"x-amz-security-token": token} if token else {})
        request = Request("ProbeSignature", "PUT", self.name, path, query, headers, decide=lambda reply: Decision.FAIL)
        await send(self.service, request._replace(secrets=(token,) if token else ()), None, ignore)

    # Credentials and presigning

    async def sign_in(self) -> None:
        """Get credentials now, so that no buffer is held while STS is slow."""
        if self.login is not None:
            await self.login.obtain()

    def sign_link(
        self,
        signer: Signer,
        method: str,
        path: str,
        query: str,
        headers: Mapping[str, str],
        lifetime: int,
        period: int = 0,
    ) -> tuple[str, datetime]:
        """A presigned URL, and when it stops working. With a `period`, it is dated from the period's start."""
        runtime, store = self.service.runtime, self.service.store
        if store.dialect.ignores_case_in_policy and self.login:
            self.login.require_exact_case(signer, method, self.name, path, query)
        now = int(runtime.clock.now())
        now -= period and now % period
        origin, path = store.locate(self._public_origin(path if period else None), self.name, path)
        headers, rules, absent = {"host": origin.authority, **headers}, store.dialect.links, NONE_ABSENT
        if runtime.config.strict_links:
            absent = rules.absent_on_get if method in ("GET", "HEAD") else rules.absent_on_put
            if origin.path and rules.path_prefix_header:  # the proxy that cuts this path sets it, over the device's
                absent = absent.without(rules.path_prefix_header)
        key = signer.key_for(stamp := timestamp(now), store.region_of(self.name), "s3")
        query = sign_query(key, stamp, method, path, query, headers, UNSIGNED, lifetime, absent)
        return f"{origin.scheme}://{origin.authority}{path}?{query}", _earlier(now + lifetime, signer.expires)

    def sign_form(
        self, signer: Signer, conditions: list[object], lifetime: int
    ) -> tuple[str, dict[str, str], datetime]:
        """A form's URL and signed fields, and when it stops working."""
        now = int(self.now())
        expires_at = _earlier(now + lifetime, signer.expires)
        origin, path = self.service.store.locate(self._public_origin(), self.name, "")
        fields = signer.sign_form(now, self.region, [*conditions, {"bucket": self.name}], expires_at)
        return f"{origin.root}{path}", fields, expires_at

    def _public_origin(self, stable_path: str | None = None) -> Origin:
        """For a `stable_path`, every worker picks the same healthy node."""
        service = self.service
        nodes = service.nodes
        if service.runtime.config.public_endpoint or len(nodes) == 1:
            return service.runtime.config.public_endpoint or nodes[0].origin
        if stable_path is None:
            return pick(nodes, ()).origin
        origins = [node.origin for node in nodes if not node.failures] or [node.origin for node in nodes]
        return max(origins, key=lambda origin: sha256(f"{origin}{stable_path}".encode()).digest())


def _as_get(head: Request) -> Request:
    """A GET that needs the same rights as `head`, and for an object gets the same headers."""
    if head.path:
        return head._replace(method="GET", stream=True)
    return head._replace(method="GET", headers={}, query="list-type=2&max-keys=1", stream=True)


@lru_cache(maxsize=16)
def _earlier(one: float, other: float) -> datetime:
    return datetime.fromtimestamp(min(one, other), UTC)
