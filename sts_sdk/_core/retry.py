"""What happens after a failed attempt: correct the cause, try another node, back off, or give up."""

import contextlib
import random
from functools import partial

from .._base.arguments import Origin
from .._base.steady import sleep
from .._http.failures import NotConnected, Silent, Stale, TlsRefused, Unreachable
from .._http.reply import held_slot, without_slot
from ..errors import Error, ProtocolError, TransportError
from .fetches import Demand
from .nodes import Node
from .reply_parsing import REJECTED_CREDENTIALS, TRANSIENT_CODES, ErrorReply, is_transient
from .request import Decision, Request
from .service import Service
from .signing import Login, Signer

FIRST_DELAY = 0.1
MAX_DELAY = 5.0
MAX_TOTAL_DELAY = 10.0

_WRONG_REGION = {
    "",
    "AuthorizationHeaderMalformed",
    "AuthorizationQueryParametersError",
    "IllegalLocationConstraintException",
    "InvalidRegion",
}
_RETRIED_CODES = TRANSIENT_CODES | {"InternalError"}  # which can also come inside a 200
_RETRIED_CODES |= {"BadDigest", "XAmzContentChecksumMismatch", "XAmzContentSHA256Mismatch"}  # damaged on the way


class Attempts(Demand):
    """The attempts of one call. Each `after_*` returns when another attempt is due, or raises."""

    is_urgent = False  # set by the caller, to go to the front of a queue
    avoids_idle = False  # a connection was dead or silent, so the idle ones may be too
    timeout_factor = 1
    last_error: ErrorReply | None = None
    in_doubt_since: float | None = None  # the store's time at the first attempt that may have worked unseen
    _delays = 0
    _slept = 0.0

    def __init__(self, service: Service, login: Login | None, owner: Demand | None = None):
        self._service, self._login, self.owner = service, login, owner
        self._runtime = service.runtime
        self.tried: list[Node] = []
        self._rejecting_nodes: list[Node] = []  # those that did not know the current credentials
        self._reasons: list[str] = []

    def succeeded(self, node: Node) -> None:
        """Mark nodes that rejected these credentials as down: they have just rejoined the cluster, and lag behind."""
        for other in self._rejecting_nodes:
            if other is not node:
                self._service.set_aside(other, "it does not know credentials that other nodes accept")

    def note_doubt(self, failure: TransportError | ErrorReply, sent_at: float) -> None:
        """Record whether the failed attempt may have taken effect. A proxy can send 5xx after the store succeeded."""
        if isinstance(failure, ErrorReply):
            may_have_worked = not 300 <= failure.status < 500 and failure.code != "SlowDown"
        else:
            may_have_worked = not isinstance(failure, NotConnected)
        if may_have_worked and self.in_doubt_since is None:
            self.in_doubt_since = sent_at

    async def after_transport_error(self, request: Request, failure: TransportError, endpoint: Origin | None) -> None:
        """No usable reply came from the node at `endpoint`."""
        kind = ProtocolError if isinstance(failure, ProtocolError) else TransportError
        error = (TlsRefused if isinstance(failure, TlsRefused) else kind)(f"{request} failed: {failure}")
        if self._runtime.closed and not request.is_cleanup:
            raise error from None
        if not isinstance(failure, NotConnected) and not request.repeatable:
            raise error from None
        if isinstance(failure, Silent | Unreachable) and (slot := held_slot()):
            slot.overloaded(timed_out=True)
        self.avoids_idle = isinstance(failure, Stale | Silent)
        if isinstance(failure, Stale) and self._allow("stale"):
            return self._report(request, error, 0)
        for node in self._service.nodes:
            if node.origin == endpoint:
                self.tried.append(node)
                self._service.set_aside(node, str(failure))
        nodes = len(self._service.nodes)
        # Timeouts are slow, and the other failures here are seldom transient, so they get few retries.
        limits = {Silent: 1 if nodes == 1 else 3, Unreachable: nodes, ProtocolError: nodes, TlsRefused: nodes - 1}
        if (times := limits.get(type(failure))) is not None and not self._allow(type(failure).__name__, times):
            raise error from None
        if isinstance(failure, Silent) and nodes > 1:
            # A healthy node can wait minutes for a frozen or dead peer, so the same timeout would fail again.
            self.timeout_factor = min(2 * self.timeout_factor, 4)
        if self._has_untried_node():
            return self._report(request, error, 0)
        await self._back_off(request, error)

    async def after_error_reply(
        self, request: Request, reply: ErrorReply, node: Node, signer: Signer | None, region: str
    ) -> None:
        """`node` answered with an error to a request that `signer` signed for `region`."""
        self.last_error, status = reply, reply.status
        # Some stores name their region in every reply, so a 400 is about the region only if its code can be.
        is_about_region = status in (301, 307) or (status == 400 and reply.code in _WRONG_REGION)
        other_region = reply.region if is_about_region and reply.region != region else None
        error = reply.to_error(str(request), secrets_of(request, signer), self._advice(reply, other_region))
        decision = request.decide(reply) if request.decide else None
        if decision is None and (is_transient(status) or reply.code in _RETRIED_CODES):
            decision = Decision.RETRY if request.repeatable or status in (429, 503) else Decision.FAIL
        if decision is Decision.RETRY:
            if (status in (429, 503) or reply.code in TRANSIENT_CODES) and (slot := held_slot()):
                slot.overloaded(timed_out=False)
            self.tried.append(node)
            if status > 500:
                self._service.set_aside(node, f"it answered {status}")
            wait = 0 if self._has_untried_node() else reply.retry_after(self._runtime.clock.now())
            return await self._back_off(request, error, wait, budgeted=True)
        if decision is Decision.TRY_OTHER_NODES:
            self.tried.append(node)
            can_retry = self._has_untried_node()
        elif decision is Decision.FAIL or signer is None:
            can_retry = False
        elif other_region:
            # A redirect names another host, and credentials go only to the configured ones.
            if can_retry := status == 400 and self._allow("region"):
                self._service.store.learn_region(request.bucket, other_region)
        else:
            can_retry = self._recover(reply, node, signer)
        if not can_retry:
            raise error from None
        self._report(request, error, 0)

    def _recover(self, reply: ErrorReply, node: Node, signer: Signer) -> bool:
        """Recover from clock skew or rejected credentials. False for other or repeated errors."""
        assert self._login is not None
        if reply.status not in (400, 401, 403):
            return False
        if reply.code == "RequestTimeTooSkewed" or reply.shows_skew:
            return self._allow("clock", 2)  # the reply's Date has already corrected our clock
        now = self._runtime.clock.now()
        # Some stores answer expired credentials as they do a policy's denial.
        may_have_lapsed = reply.code == "AccessDenied" and not signer.is_surely_valid(now + 1)
        if may_have_lapsed:
            return self._allow("lapse") and self._login.discard(signer)
        if reply.code not in REJECTED_CREDENTIALS:
            return False
        should_be_valid = signer.is_surely_valid(now)
        if should_be_valid:
            self._rejecting_nodes.append(node)
            self.tried.append(node)
            if len(self._rejecting_nodes) < len(self._service.nodes) and self._has_untried_node():
                return True
        self._rejecting_nodes.clear()
        self.tried.clear()
        # Short-lived credentials can also expire between signing and arrival, more than once.
        allowed = self._allow("renewal") if should_be_valid else self._allow("expiry", 3)
        return allowed and self._login.discard(signer)

    async def _back_off(self, request: Request, error: Error, at_least: float = 0, budgeted: bool = False) -> None:
        # With no budget, skip this attempt and back off again: the call still succeeds if the overload passes.
        while self.is_wanted and self._delays + 1 < self._runtime.config.max_attempts and self._slept < MAX_TOTAL_DELAY:
            delay = FIRST_DELAY * 2 ** min(self._delays, 10) * random.uniform(0.5, 1)
            delay = min(max(delay, at_least * random.uniform(1, 1.1)), MAX_DELAY)
            self._delays += 1
            self._slept += delay
            async with contextlib.nullcontext() if request.is_cleanup else self._runtime.loop_state().until_closed():
                await without_slot(self.wait(partial(sleep, delay)))
            own = self._service.budget_of(self._runtime.user_of(self._login))
            if not budgeted or (own.spend() and self._service.budget.spend()):
                return self._report(request, error, delay)
        raise error from None

    def _allow(self, reason: str, times: int = 1) -> bool:
        """Count a retry for `reason`, and say whether it is within `times`."""
        self._reasons.append(reason)
        return self._reasons.count(reason) <= times and self._runtime.config.max_attempts > 1

    def _has_untried_node(self) -> bool:
        return self._runtime.config.max_attempts > 1 and any(node not in self.tried for node in self._service.nodes)

    def _advice(self, reply: ErrorReply, other_region: str | None) -> str:
        if other_region:
            return f"The bucket is in region {other_region}: use that region and its endpoint"
        if reply.status in (301, 302, 307, 308):
            return "Redirects are not followed: give the store's own address, with the right scheme"
        return self._service.advice(reply, is_signed=self._login is not None)

    def _report(self, request: Request, error: Error, delay: float) -> None:
        self._runtime.telemetry.retried(request.operation, error, delay)


def secrets_of(request: Request, signer: Signer | None) -> tuple[str, ...]:
    """The secrets in a request, to redact from error messages."""
    token = signer and signer.credentials.session_token
    customer_keys = [value for name, value in request.headers.items() if name.endswith("customer-key")]
    return (*request.secrets, token or "", *customer_keys)
