"""Which node of a cluster gets the next request."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._base.arguments import Origin
from .._base.steady import monotonic

_MAX_ASIDE_SECONDS = 16


@dataclass(slots=True, eq=False)
class Node:
    """One endpoint and its health."""

    origin: Origin
    busy: int = 0
    failures: int = 0
    aside_until: float = 0
    last_turn: float = 0

    def set_aside(self) -> bool:
        """Mark the node as down, for longer each time. False if it is down already, so one outage counts once."""
        now = monotonic()
        if now < self.aside_until:
            return False
        self.aside_until = now + min(2 ** min(self.failures, 8), _MAX_ASIDE_SECONDS)
        self.failures += 1
        return True

    def take_back(self) -> bool:
        """Record a success. True if that marks the node as up again; one during its down time does not."""
        if not self.failures or monotonic() < self.aside_until:
            return False
        self.failures = 0
        return True

    def is_out(self, now: float) -> bool:
        """Whether to avoid this node. After its down time, a failed node gets one trial request at a time."""
        return self.failures > 0 and (now < self.aside_until or self.busy > 0)


def pick(nodes: Sequence[Node], tried: Sequence[Node]) -> Node:
    """The least busy healthy node that this request has tried least. Ties go round-robin."""
    now = monotonic()
    node = min(nodes, key=lambda node: (tried.count(node), node.is_out(now), node.busy, node.last_turn))
    node.last_turn = now
    return node
