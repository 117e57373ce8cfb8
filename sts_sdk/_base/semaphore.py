"""A semaphore that is fair between users, which limits connections, memory and concurrency."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable

User = Hashable  # stands for whom work is done. `None` where there is only one, or nobody can tell

_HELD_PER_FREE = 4


class FairSemaphore:
    """A weighted semaphore whose release is synchronous, so that cancellation cannot interrupt it.

    Users take turns, and each one's queue is first in, first out. What is held cannot be taken back, so a user who
    holds some gets more only while a quarter as much stays free: four fifths for one user, and less for each of many.
    """

    __slots__ = ("_held", "_is_blocked", "_queues", "capacity", "free")

    def __init__(self, capacity: int):
        self.capacity = self.free = capacity
        self._held: dict[User, int] = {}
        self._queues: OrderedDict[User, OrderedDict[asyncio.Future[None], int]] = OrderedDict()  # next turn first
        self._is_blocked = False  # the waiter whose turn it is needs more than is free

    @property
    def waiting(self) -> int:
        """The length of all queues."""
        return sum(map(len, list(self._queues.values())))

    @property
    def has_queue(self) -> bool:
        return any(self._queues.values())

    def room(self, user: User) -> int:
        """How much more `user` can have, and leave enough to others."""
        if user is None or self.capacity <= _HELD_PER_FREE:  # a fifth of so few is none
            return self.free
        return (_HELD_PER_FREE * self.free - self._held.get(user, 0)) // (_HELD_PER_FREE + 1)

    def take(self, amount: int = 1, user: User = None) -> bool:
        """Take `amount` if that needs no wait."""
        if self.free < amount or self._is_blocked or user in self._queues:
            return False
        if user is not None:
            if user in self._held and amount > self.room(user):
                return False
            self.count(amount, user)
        self.free -= amount
        return True

    def count(self, amount: int, user: User) -> None:
        """Change how much of what is taken counts as that of `user`."""
        if user is not None and (held := self._held.pop(user, 0) + amount):
            self._held[user] = held

    async def wait(self, amount: int = 1, first: bool = False, user: User = None) -> None:
        """Take `amount`, waiting in the user's queue if necessary: at its end, or at its front if `first`."""
        if self.take(amount, user):
            return
        turn, queue = asyncio.get_running_loop().create_future(), self._queues.setdefault(user, OrderedDict())
        queue[turn] = amount
        queue.move_to_end(turn, last=not first)
        if len(queue) == 1:
            self._wake()
        try:
            await turn
        except BaseException:
            queue.pop(turn, None)
            granted = turn.done() and not turn.cancelled() and turn.exception() is None
            self.give(amount if granted else 0, user)
            raise

    def give(self, amount: int = 1, user: User = None) -> None:
        """Return `amount`, and wake the waiters that now fit. A negative one is taken, whether or not it is free."""
        self.free += amount
        if user is not None:
            self.count(-amount, user)
        if self._queues:
            self._wake()

    def _wake(self) -> None:
        self._is_blocked = False
        while True:
            for user, queue in self._queues.items():
                turn, wanted = next(iter(queue.items()), (None, 0))
                if turn is None or turn.done() or user not in self._held or wanted <= self.room(user):
                    break
            else:
                return
            if turn is None:
                del self._queues[user]
                continue
            if not turn.done():
                if wanted > self.free:
                    self._is_blocked = True
                    return
                self.free -= wanted
                self.count(wanted, user)
                turn.set_result(None)
                self._queues.move_to_end(user)
            del queue[turn]
            if not queue:
                del self._queues[user]

    def resize(self, capacity: int) -> None:
        """Change the capacity. Holders keep what they have, so `free` can be negative for a while."""
        grown, self.capacity = capacity - self.capacity, capacity
        self.give(grown)

    def fail_waiters(self, make_error: Callable[[], Exception]) -> None:
        """Empty the queues with an error."""
        for turn in self._turns():
            turn.set_exception(make_error())
        self._wake()

    def _turns(self) -> list[asyncio.Future[None]]:
        return [turn for queue in self._queues.values() for turn in queue if not turn.done()]
