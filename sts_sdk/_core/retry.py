"""What happens after a failed attempt: correct the cause, go elsewhere, back off, or give up."""

import asyncio
import contextlib
import dataclasses
import random
import time
from typing import TYPE_CHECKING

from .._http.failures import NotConnected, Silent, Stale, TlsRefused, Unreachable
from .._http.reply import Reply
from ..errors import Error, ProtocolError, ServiceError, TransportError
from .clock import http_date
from .nodes import Node
from .replies import ADVICE, TRANSIENT_CODES, Refusal
from .request import Grant, Login, Request, Verdict

if TYPE_CHECKING:
    from .engine import Engine

FIRST_DELAY = 0.1
MAX_DELAY = 5.0
MAX_TOTAL_DELAY = 10.0

_UNKNOWN_CREDENTIALS = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidToken",
    "InvalidTokenId",
    "TokenRefreshRequired",
}
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_RETRIED_CODES = TRANSIENT_CODES | {"InternalError"}  # which can also come inside a 200


class RetryBudget:
    """Retries of error replies are paid for by successes, so that we never multiply an overload."""

    BURST = 50
    PER_SECOND = 5

    def __init__(self) -> None:
        self.tokens: float = self.BURST  # each success adds one
        self._counted_at = time.monotonic()

    def spend(self) -> bool:
        """Take one retry, if there is one."""
        now = time.monotonic()
        self.tokens = min(self.BURST, self.tokens + (now - self._counted_at) * self.PER_SECOND)
        self._counted_at = now
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True


class Retry:
    """One call's failures so far. Each `after_*` returns when another attempt is due, or raises."""

    def __init__(self, engine: "Engine", login: Login | None):
        self._engine, self._login = engine, login
        self.tried: list[Node] = []
        self.patience = 1  # times the timeout
        self._strangers: list[Node] = []  # nodes that did not know the current credentials
        self._remedies: list[str] = []
        self._delays = 0
        self._slept = 0.0

    def succeeded(self, node: Node) -> None:
        """A node that refused what another accepts has just rejoined, and is behind."""
        for stranger in self._strangers:
            if stranger is not node:
                self._engine.set_aside(stranger, "it does not know credentials that other nodes accept")

    async def after_failure(self, request: Request, failure: TransportError, node: Node | None) -> None:
        """No usable reply came."""
        kind = ProtocolError if isinstance(failure, ProtocolError) else TransportError
        error = (TlsRefused if isinstance(failure, TlsRefused) else kind)(f"{request} failed: {failure}")
        if self._engine.closed and not request.is_cleanup:
            raise error from None
        if not isinstance(failure, NotConnected) and not request.repeatable:
            raise error from None
        if isinstance(failure, Stale) and self._allow("stale"):
            return self._note(request, error, 0)
        if node is not None:
            self.tried.append(node)
            self._engine.set_aside(node, str(failure))
        nodes = len(self._engine.nodes_for(request))
        # Timeouts are slow, and the others seldom pass, so these get few attempts.
        few = {Silent: 1 if nodes == 1 else 3, Unreachable: nodes, ProtocolError: nodes, TlsRefused: nodes - 1}
        if (times := few.get(type(failure))) is not None and not self._allow(type(failure).__name__, times):
            raise error from None
        if isinstance(failure, Silent) and nodes > 1:
            # A MinIO node waits on its peers: 31 s for a read and 75 s for an exchange if one is frozen, and two
            # minutes for a key that a dead one left locked. Asking again with the same timeout would never do.
            self.patience = min(2 * self.patience, 4)
        if self._has_untried_node(request):
            return self._note(request, error, 0)
        await self._back_off(request, error)

    async def after_refusal(
        self, request: Request, refusal: Refusal, node: Node, grant: Grant | None, region: str
    ) -> None:
        """The server answered with an error."""
        status, hint = refusal.status, refusal.region
        moved = hint is not None and hint != region and status in (301, 307, 400)
        error = refusal.to_error(str(request), secrets_of(request, grant), self._advice(request, refusal, moved))
        verdict = request.judge(refusal) if request.judge else None
        if verdict is None and (status in _TRANSIENT_STATUSES or refusal.code in _RETRIED_CODES):
            verdict = Verdict.AGAIN if request.repeatable or status in (429, 503) else Verdict.FINAL
        if verdict is Verdict.AGAIN:
            self.tried.append(node)
            if status > 500:
                self._engine.set_aside(node, f"it answered {status}")
            wait = 0 if self._has_untried_node(request) else self._retry_after(refusal)
            return await self._back_off(request, error, wait, budgeted=True)
        if verdict is Verdict.ELSEWHERE:
            self.tried.append(node)
            remedied = self._has_untried_node(request)
        elif verdict is Verdict.FINAL or grant is None:
            remedied = False
        elif hint and moved:
            # A redirect names another host, and credentials go only to the configured ones.
            if remedied := status == 400 and self._allow("region"):
                self._engine.learn_region(request.bucket, hint)
        else:
            remedied = await self._remedy(request, refusal, node, grant)
        if not remedied:
            raise error from None
        self._note(request, error, 0)

    async def _remedy(self, request: Request, refusal: Refusal, node: Node, grant: Grant) -> bool:
        """Mend what the store has against our clock or credentials. False if nothing can be done."""
        assert self._login is not None
        now = self._engine.clock.now()
        if refusal.status not in (400, 401, 403):
            return False
        if refusal.code == "RequestTimeTooSkewed" or refusal.skewed:
            return self._allow("clock", 2)  # the reply's Date has already set it
        if refusal.code in _UNKNOWN_CREDENTIALS:
            if grant.outlasts(now):
                self._strangers.append(node)
                self.tried.append(node)
                if len(self._strangers) < len(self._engine.nodes_for(request)) and self._has_untried_node(request):
                    return True
            self._strangers.clear()
            self.tried.clear()
            # Short-lived credentials can also run out between signing and arrival.
            allowed = self._allow("renewal") if grant.outlasts(now) else self._allow("expiry", 3)
            return allowed and self._login.discard(grant)
        if request.method == "HEAD" and not refusal.code and self._login.renewable and self._allow("ask"):
            return await self._ask_with_get(request, grant)
        return False

    async def _ask_with_get(self, request: Request, grant: Grant) -> bool:
        """An error to HEAD has no body. The same call as a GET names its cause, which then gets mended."""
        assert self._login is not None
        probe = dataclasses.replace(
            request,
            method="GET",
            headers={**request.headers, "range": "bytes=0-0"} if request.path else {},
            query=request.query if request.path else "list-type=2&max-keys=1",
            stream=True,
        )
        try:
            await self._engine.send(probe, self._login, Reply.close)
        except ServiceError as error:
            return error.status not in (400, 403) or self._login.current(self._engine.clock.now()) is not grant
        return True

    async def _back_off(self, request: Request, error: Error, at_least: float = 0, budgeted: bool = False) -> None:
        # Without budget a call sits out its turn: if the overload passes meanwhile, it still succeeds.
        while self._delays + 1 < self._engine.config.max_attempts and self._slept < MAX_TOTAL_DELAY:
            delay = FIRST_DELAY * 2 ** min(self._delays, 10) * random.uniform(0.5, 1)
            delay = min(max(delay, at_least * random.uniform(1, 1.1)), MAX_DELAY)
            self._delays += 1
            self._slept += delay
            await asyncio.sleep(delay)
            if not budgeted or self._engine.budget.spend():
                return self._note(request, error, delay)
        raise error from None

    def _retry_after(self, refusal: Refusal) -> float:
        value = refusal.reply.header(b"retry-after") or ""
        with contextlib.suppress(ValueError):
            return float(value) if value.isdigit() else http_date(value).timestamp() - self._engine.clock.now()
        return 0

    def _allow(self, remedy: str, times: int = 1) -> bool:
        self._remedies.append(remedy)
        return self._remedies.count(remedy) <= times and self._engine.config.max_attempts > 1

    def _has_untried_node(self, request: Request) -> bool:
        nodes = self._engine.nodes_for(request)
        return self._engine.config.max_attempts > 1 and any(node not in self.tried for node in nodes)

    def _advice(self, request: Request, refusal: Refusal, moved: bool) -> str:
        if moved:
            return f"The bucket is in region {refusal.region}: use that region and its endpoint"
        if refusal.status in (301, 302, 307, 308):
            return "Redirects are not followed: give the store's own address, with the right scheme"
        if request.service != "s3":
            return ""
        if self._login is None and refusal.status == 403:
            return "The request was not signed: pass an identity, or use with_identity()"
        return ADVICE.get(refusal.code, "")

    def _note(self, request: Request, error: Error, delay: float) -> None:
        self._engine.telemetry.retried(request.operation, error, delay)


def secrets_of(request: Request, grant: Grant | None) -> tuple[str, ...]:
    """All that a request carried which no message may show."""
    token = grant and grant.credentials.session_token
    customer_keys = [value for name, value in request.headers.items() if name.endswith("customer-key")]
    return (*request.secrets, token or "", *customer_keys)
