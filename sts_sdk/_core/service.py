"""S3, STS and identity providers. Each has its own nodes, connections and retry budget, so none starves another."""

from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

from .._base.arguments import Origin, is_region
from .._base.steady import monotonic
from .._http.reply import Reply
from .._stores import sts_region
from .loop_state import PROVIDER_LANE, S3_LANE, STS_LANE
from .nodes import Node
from .reply_parsing import ErrorReply
from .runtime import Runtime
from .store_facts import StoreFacts

_S3_ADVICE = {
    "AccessDenied": "Check that the role's policy, and any session policy, allow this call",
    "InvalidAccessKeyId": "The credentials have expired or belong to another store",
    "SignatureDoesNotMatch": "Check the secret key, and that no proxy changes the host or path",
    "NoSuchBucket": "Check the name, or create the bucket",
    "BucketNotEmpty": "Delete its objects and their versions first",
    "NotImplemented": "This store does not have the feature",
}


class RetryBudget:
    """Keeps retries from multiplying an overload. Each retry costs one token; each success adds one."""

    BURST = 50
    PER_SECOND = 5

    def __init__(self, users: int = 1):
        self._burst, self._per_second = users * self.BURST, users * self.PER_SECOND
        self.tokens: float = self._burst
        self._counted_at = monotonic()

    def spend(self) -> bool:
        """Take one token, if there is one."""
        now = monotonic()
        self.tokens = min(self._burst, self.tokens + (now - self._counted_at) * self._per_second)
        self._counted_at = now
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True


class Service:
    """Servers that `send` can talk to. Subclasses say what their replies tell."""

    name: ClassVar[str]
    lane: ClassVar[str]
    signing_name: ClassVar[str] = ""
    uses_httpx: ClassVar[bool] = False

    def __init__(self, runtime: Runtime, store: StoreFacts, nodes: Sequence[Node]):
        self.runtime, self.store, self.nodes = runtime, store, nodes
        # A retry is paid from both, so that one user cannot use up the others' retries, nor many flood the store.
        self.budget = RetryBudget(users=4)
        self.budget_of = lru_cache(1024)(lambda user: RetryBudget())
        self.region: str | None = None  # to sign for, if not the store's
        self.observes_every_reply = False  # if false: only errors, and one reply a minute for the clock

    def observe(self, reply: Reply, sent_at: float) -> None:
        """Learn the store's dialect and time from a reply."""
        self.store.recognise(reply, is_from_s3=self.lane == S3_LANE)
        # A 5xx may be a proxy's, and a cached reply carries the date of the original.
        clock = self.runtime.clock
        if reply.status < 500 and not reply.header(b"age") and clock.observe(reply.header(b"date"), sent_at):
            self.runtime.telemetry.emit("clock", offset=round(clock.offset, 1))

    def advice(self, error: ErrorReply, is_signed: bool) -> str:
        """What the caller can try after this error."""
        return ""

    def set_aside(self, node: Node, reason: str) -> None:
        """Send a cluster's requests to the other nodes for a while."""
        if len(self.nodes) > 1 and node.set_aside():
            self.runtime.telemetry.emit("node_down", endpoint=str(node.origin), reason=reason)

    def take_back(self, node: Node) -> None:
        """Count a success of a node that had failed."""
        if node.take_back():
            self.runtime.telemetry.emit("node_up", endpoint=str(node.origin))


class S3Service(Service):
    """The store's S3 endpoints."""

    name, lane, signing_name = "S3", S3_LANE, "s3"

    def __init__(self, runtime: Runtime, store: StoreFacts, origins: Sequence[Origin]):
        super().__init__(runtime, store, [Node(origin) for origin in origins])
        self.observes_every_reply = True

    def for_buckets(self) -> "S3Service":
        """Where buckets are created, deleted and listed."""
        origin = self.store.endpoint_for_buckets
        return S3Service(self.runtime, self.store, [origin]) if origin else self

    def observe(self, reply: Reply, sent_at: float) -> None:
        """Stop checking every reply after a success: that came from the store itself, so the dialect is settled."""
        super().observe(reply, sent_at)
        if reply.status < 300:
            self.observes_every_reply = False

    def advice(self, error: ErrorReply, is_signed: bool) -> str:
        """Advice for the error code, from the dialect or else from S3's standard codes."""
        if not is_signed and error.status == 403:
            return "The request was not signed: pass an identity, or use with_identity()"
        return self.store.dialect.advice.get(error.code) or _S3_ADVICE.get(error.code, "")


class StsService(Service):
    """The store's STS. On the same endpoints as S3 it shares what is known of each node's health."""

    name, lane, signing_name = "STS", STS_LANE, "sts"

    def __init__(self, s3: S3Service):
        origin = s3.runtime.config.sts_endpoint or s3.store.default_sts
        super().__init__(s3.runtime, s3.store, [Node(origin)] if origin else s3.nodes)
        self.observes_every_reply = True  # credentials expire by the store's clock, so keep it current
        self.region = sts_region(origin.host) if origin else None
        self._last_date: bytes | None = None

    def observe(self, reply: Reply, sent_at: float) -> None:
        """Skip a success with the same `Date` as the last one, which can tell nothing new."""
        date = reply.raw_headers.get(b"Date") if reply.status < 300 else None
        if date is None or date != self._last_date or self.runtime.clock.now() >= self.runtime.clock.next_check:
            self._last_date = date
            super().observe(reply, sent_at)
            # A client that only presigns gets no other hint. Some stores name their one region in every reply.
            if is_region(region := reply.header(b"x-amz-bucket-region") or ""):
                self.store.learn_region("", region)


class ProviderService(Service):
    """One origin of an identity provider."""

    name, lane, uses_httpx = "OAuth", PROVIDER_LANE, True

    def observe(self, reply: Reply, sent_at: float) -> None:
        """A provider's replies say nothing about the store."""
