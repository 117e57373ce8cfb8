"""`download_file`: parallel ranges of one version, into a temporary file that is then renamed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from ..._base.arguments import LocalPath, integer
from ..._base.steady import monotonic
from ..._base.threads import off_loop
from ..._core.buffers import Buffers
from ..._http.reply import without_slot
from ..._s3.base.options import ReadOptions, read_request
from ..._s3.base.target import Target
from ..._s3.read.info import ObjectInfo
from ..._s3.read.integrity import WORTH_A_HEAD, Check, first_range
from ..._s3.read.version_reader import Reader
from ..jobs.limiter import limiter_of, user_of
from ..jobs.run import Progress, check_concurrency, check_progress, getting_ready, report, run_all, start_report
from .partial_file import PartialFile, real_path

RANGE_SIZE = 32 << 20
_SMALL_RANGE = 8 << 20  # with no `concurrency`: small enough to spread over many connections
_QUICK_RANGE_SECONDS = 0.25  # ranges that take less are mostly overhead, so the next ones are larger
_BUFFER_SIZE = 8 << 20
_SMALLEST_BUFFER = 256 << 10
_ALL_BUFFERS = 20 << 20
_SMALL_OBJECT = 128 << 10


class Download:
    """The download of one object, whose arguments are checked when it is built."""

    def __init__(
        self,
        target: Target,
        key: str,
        options: ReadOptions,
        verify: bool | None,
        progress: Progress | None,
        part_size: int | None,
        concurrency: int | None,
    ):
        if part_size is not None:
            integer(part_size, "part_size", 1 << 20)
        check_concurrency(concurrency)
        check_progress(progress)
        self._target, self._key, self._options = target, key, options
        self._verify, self._progress, self._concurrency = verify, progress, concurrency
        self._range_size = part_size or (RANGE_SIZE if concurrency else _SMALL_RANGE)
        self._largest_range = part_size or RANGE_SIZE
        self._request = read_request(target, "GET", key, options, first_range(self._range_size, verify))
        self._write_lock = asyncio.Lock()  # the kernel lets one thread at a time write a file, and the others spin

    async def save_as(self, path: LocalPath) -> ObjectInfo:
        """Save it under a path that the caller gave."""
        await self._target.sign_in()
        async with self._target.until_closed():
            return await self.save(PartialFile(partial(real_path, path)), checks_path_first=True)

    async def save(self, file: PartialFile, checks_path_first: bool = False) -> ObjectInfo:
        """Fetch the object into `file`, and commit that. On failure no file is left."""
        try:
            if checks_path_first:
                await off_loop(file.create)
            with Buffers(self._target.loop_state().memory, user_of(self._target)) as memory:
                buffer = await memory.take(self._buffer_size())
                began = monotonic()
                first = await Reader.open_start(self._target, self._key, self._request, None, self._options)
                is_ranged = bool(first.info.headers.get("content-range"))  # or else the reply holds the whole object
                with first, contextlib.ExitStack() as exits:
                    if is_ranged and first.info.size > self._range_size and not self._concurrency:
                        count = first.info.size // self._range_size
                        exits.enter_context(getting_ready(self._target, began, count, start_if_near=2))
                    await (check := Check(self._target, first, self._verify)).begin()
                    if is_small := is_ranged and first.info.size <= _SMALL_OBJECT:
                        await off_loop(file.save, await check.take_all())
                    else:
                        await off_loop(file.create)
                        await self._fetch_all(first, is_ranged, buffer, memory, file, check)
            if is_small:
                await report(self._progress, first.info.size)
                return first.info
            if check.hashes:
                await off_loop(check.hashes.catch_up, file.path)
            await check.finish()
            await off_loop(file.commit)
            return first.info
        except BaseException:
            await off_loop(file.discard)
            raise

    async def _fetch_all(
        self, first: Reader, is_ranged: bool, first_buffer: memoryview, memory: Buffers, file: PartialFile, check: Check
    ) -> None:
        size, smallest = first.info.size if is_ranged else 0, self._range_size

        async def jobs() -> AsyncIterator[Callable[[], Awaitable[None]]]:
            start = 0
            while start < size:
                # Towards the end they shrink again, so that all connections finish together.
                length = max(min(self._range_size, (size - start) // self._at_once()) // smallest, 1) * smallest
                yield partial(fetch, start, min(start + length, size))
                if start == 0 and check.is_on:
                    yield check.prepare  # its HEAD goes beside the ranges
                start += length

        def write(offset: int, data: memoryview) -> None:
            if check.is_on:
                check.crcs.add(offset, data)
            file.write(offset, data)

        async def fetch(offset: int, stop: int) -> None:
            began = monotonic()
            if offset == 0:
                first.join_slot()
            with first if offset == 0 else first.other_range(offset, stop) as reader:
                buffer = first_buffer if offset == 0 else await memory.take(self._buffer_size())
                while count := await reader.fill(buffer):
                    async with self._write_lock:
                        await off_loop(write, offset, buffer[:count])
                    if check.hashes:  # too slow to do under the lock
                        await off_loop(check.hashes.add, offset, buffer[:count])
                    offset += count
                    if (callback := start_report(self._progress, count)) is not None:
                        memory.give(buffer)  # the caller's code may take for ever, or start a transfer of its own
                        await without_slot(callback)
                        buffer = await memory.take(self._buffer_size())
                memory.give(buffer)
            if monotonic() < began + _QUICK_RANGE_SECONDS:
                self._range_size = min(2 * self._range_size, self._largest_range)

        if size <= (WORTH_A_HEAD if check.is_on else smallest):
            await check.prepare()
            await fetch(0, size)
        else:
            await run_all(self._target, jobs(), lambda job: job(), self._concurrency)

    def _at_once(self) -> int:
        return self._concurrency or limiter_of(self._target).concurrency

    def _buffer_size(self) -> int:
        """As large as the concurrency allows, since each write is a trip to a thread. A power of two, to be reused."""
        size = 1 << (_ALL_BUFFERS // self._at_once()).bit_length() - 1
        return max(min(size, _BUFFER_SIZE), _SMALLEST_BUFFER)
