"""Which node of a cluster gets the next request."""

import time
from collections.abc import Sequence

from .._input import Origin

_MAX_ASIDE_SECONDS = 16


class Node:
    """One endpoint and its health."""

    __slots__ = ("aside_until", "busy", "failures", "last_turn", "origin")

    def __init__(self, origin: Origin):
        self.origin = origin
        self.busy = 0
        self.failures = 0
        self.aside_until = 0.0
        self.last_turn = 0.0

    def set_aside(self) -> bool:
        """Keep requests away, for longer each time. False if it is already out: one fault counts once."""
        now = time.monotonic()
        if now < self.aside_until:
            return False
        self.aside_until = now + min(2 ** min(self.failures, 8), _MAX_ASIDE_SECONDS)
        self.failures += 1
        return True

    def take_back(self) -> bool:
        """Count a success. True if it ends the node's trouble: a late one, during its time aside, does not."""
        if not self.failures or time.monotonic() < self.aside_until:
            return False
        self.failures = 0
        return True

    def is_out(self, now: float) -> bool:
        """A node that failed takes one trial request at a time, once its time aside is over."""
        return self.failures > 0 and (now < self.aside_until or self.busy > 0)


def pick(nodes: Sequence[Node], tried: Sequence[Node]) -> Node:
    """The least busy healthy node that this request has tried least. Equals take turns."""
    now = time.monotonic()
    node = min(nodes, key=lambda node: (tried.count(node), node.is_out(now), node.busy, node.last_turn))
    node.last_turn = now
    return node
