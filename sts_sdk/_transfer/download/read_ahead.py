"""Random access to one version of an object, with read-ahead that grows while reading is sequential."""

import asyncio
from collections import deque
from functools import partial
from typing import NamedTuple, Self

from ..._s3.base.options import ReadOptions, read_request
from ..._s3.base.target import Target
from ..._s3.read.integrity import Check, first_range
from ..._s3.read.version_reader import Reader
from ...errors import InvalidArgument
from ..jobs.limiter import user_of
from ..jobs.run import run_one

_SMALLEST_BLOCK, _LARGEST_BLOCK = 128 << 10, 2 << 20
_BLOCKS = 16  # into which the bytes that are on their way are split
_GROWTH = 3  # bytes ahead for each byte that has been read in order


class Block(NamedTuple):
    """A range that is being fetched, or has been."""

    start: int
    stop: int
    data: "asyncio.Future[bytes]"


class ReadAhead:
    """It holds at most half of `transfer_memory`, from a budget of its own, since its reader may pause for ever."""

    def __init__(self, target: Target, first: Reader, verify: bool | None):
        self._target, self._first, self.info, self.size = target, first, first.info, first.info.size
        self._check, self._verify = Check(target, first, verify), verify
        self._most_ahead = min(target.config.transfer_memory // 2, _BLOCKS * _LARGEST_BLOCK)
        self._memory, self._user, self._loan = target.loop_state().read_ahead, user_of(target), 0
        self._blocks: deque[Block] = deque()  # in order, with no gaps
        self._run_start = 0  # where the present run of sequential reads began

    @classmethod
    async def open(cls, target: Target, key: str, verify: bool | None, options: ReadOptions) -> Self:
        """Fetch the first bytes, whose reply decides the version."""
        request = read_request(target, "GET", key, options, first_range(_SMALLEST_BLOCK, verify))
        first = await Reader.open_start(target, key, request, (0, _SMALLEST_BLOCK), options)
        (data := asyncio.get_running_loop().create_future()).set_result(await _all_of(first))
        opened = cls(target, first, verify)
        await opened._check.begin()
        opened._blocks.append(Block(0, len(data.result()), data))
        return opened

    async def read(self, position: int, wanted: int) -> tuple[int, bytes]:
        """The start and bytes of the block that holds `position`. The caller is about to read `wanted` from there."""
        blocks, check = self._blocks, self._check
        if self._verify and position > check.position:
            raise InvalidArgument("a checksum covers the whole object, so a file with verify=True can skip no bytes")
        if not blocks or not blocks[0].start <= position <= blocks[-1].stop:
            self.drop()
            self._run_start = position
        while blocks and blocks[0].stop <= position:
            blocks.popleft().data.cancel()
        spare = max((self._memory.room(self._user) + self._loan) // 2, 1)
        ahead = min(max(wanted, _GROWTH * (position - self._run_start)), self._most_ahead, spare)
        length = min(max(ahead // _BLOCKS * 2, _SMALLEST_BLOCK), self._most_ahead // _BLOCKS * 2, _LARGEST_BLOCK)
        while (start := blocks[-1].stop if blocks else position) < min(position + ahead, self.size):
            stop = min(start + length, self.size)
            fetch = partial(_all_of, self._first.other_range(start, stop))
            task = asyncio.create_task(run_one(self._target, fetch, is_awaited=start == position))
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            blocks.append(Block(start, stop, task))
        self._borrow(blocks[-1].stop - blocks[0].start)
        try:
            async with self._target.until_closed():
                start, _, fetched = blocks[0]
                if 0 < start == check.position:
                    await check.prepare()  # its HEAD goes beside the blocks
                data = await fetched
                if check.is_on and start <= check.position:
                    await check.feed(start, [data])
                return start, data
        except BaseException:
            self.drop()  # so that the next read tries anew
            raise

    def drop(self) -> None:
        """Give up all blocks, and their requests."""
        while self._blocks:
            self._blocks.pop().data.cancel()
        self._borrow(0)

    def _borrow(self, total: int) -> None:
        self._memory.give(self._loan - total, self._user)
        self._loan = total


async def _all_of(reader: Reader) -> bytes:
    with reader:
        chunks = []
        while taken := await reader.take():
            chunks += taken
        return b"".join(chunks)
