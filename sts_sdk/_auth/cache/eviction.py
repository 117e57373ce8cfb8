"""Which sessions stay cached, when there is no room for all."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

from ..._base.semaphore import User
from ..._base.threads import process
from ..tokens import Claims

T = TypeVar("T")

MAX_BYTES = 256 << 20
USUAL_BYTES = 8 << 10  # of one session
MAX_EXTRA_BYTES = 8 << 20  # by which one user's sessions together may be larger than usual ones
_HEAVY = 64  # a user who fills more than one part in so many


def user_id(claims: Claims, subject: object) -> User:
    """The same for all of one person's tokens, roles and policies. A hash, since a subject can be long."""
    return hash((str(claims.get("iss")), str(subject)))


class _Holding:
    """One user's sessions: the size of each, least recently used first."""

    __slots__ = ("bytes", "sizes", "user")

    def __init__(self, user: User):
        self.user, self.bytes = user, 0
        self.sizes: dict[bytes, int] = {}


class Sessions(Generic[T]):
    """Limited in count and bytes. The user who holds most loses a session, or if none stands out, the longest idle."""

    def __init__(self, max_count: int):
        self._max_count, self._bytes = max_count, 0
        self._sessions: OrderedDict[bytes, tuple[T, _Holding]] = OrderedDict()  # least recently used first
        self._holdings: dict[User, _Holding] = {}
        self._heavy: set[_Holding] = set()
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork can copy one that is held

    def __len__(self) -> int:
        return len(self._sessions)

    def use(self, key: bytes) -> T | None:
        """The session with this key, which is then the last to go."""
        with self._lock():
            if (found := self._sessions.get(key)) is None:
                return None
            self._sessions.move_to_end(key)
            found[1].sizes[key] = found[1].sizes.pop(key)
            return found[0]

    def put(self, key: bytes, session: T, user: User, size: int) -> None:
        """Keep a session whose texts have `size` bytes, and make room for it."""
        with self._lock():
            self._remove(key)
            own = self._holdings.setdefault(user, _Holding(user))
            self._sessions[key], own.sizes[key] = (session, own), size
            self._count(own, size)
            while own.bytes > MAX_EXTRA_BYTES + USUAL_BYTES * len(own.sizes):
                self._remove(next(iter(own.sizes)))
            while len(self._sessions) > self._max_count or self._bytes > MAX_BYTES:
                self._remove(next(iter(max(self._heavy, key=self._fraction).sizes if self._heavy else self._sessions)))

    def pop(self, key: bytes) -> T | None:
        with self._lock():
            return self._remove(key)

    def _remove(self, key: bytes) -> T | None:
        if (found := self._sessions.pop(key, None)) is None:
            return None
        self._count(found[1], -found[1].sizes.pop(key))
        return found[0]

    def _count(self, holding: _Holding, size: int) -> None:
        holding.bytes += size
        self._bytes += size
        self._heavy.discard(holding)
        if len(holding.sizes) > 1 and self._fraction(holding) * _HEAVY > 1:
            self._heavy.add(holding)
        elif not holding.sizes:
            del self._holdings[holding.user]

    def _fraction(self, holding: _Holding) -> float:
        return max(len(holding.sizes) / self._max_count, holding.bytes / MAX_BYTES)

    def _lock(self) -> threading.Lock:
        return self._locks.get(process.id) or self._locks.setdefault(process.id, threading.Lock())
