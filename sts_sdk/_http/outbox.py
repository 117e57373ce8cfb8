"""Lets the small requests of one turn of the loop leave together."""

import asyncio
from collections.abc import Callable


class Outbox:
    """A write runs the kernel's whole network stack, which leaves the CPU's caches cold for the code after it."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._writes: list[Callable[[], None]] = []  # at most one for each connection

    def post(self, write: Callable[[], None]) -> None:
        """Have `write` called at the start of the next turn."""
        if not self._writes:
            self._loop.call_soon(self._flush)
        self._writes.append(write)

    def _flush(self) -> None:
        writes, self._writes = self._writes, []
        for write in writes:
            write()
