"""`put` and `upload_file`: one request for a small body, parallel parts for a large one."""

import contextlib
import math
import os
import stat
from collections.abc import AsyncIterator
from functools import partial

from ..._base.arguments import LocalPath, integer
from ..._base.steady import monotonic
from ..._base.threads import new_thread, off_loop
from ..._core.buffers import Buffers
from ..._http.reply import Body
from ..._s3.base.options import Write
from ..._s3.base.target import Target
from ..._s3.write import multipart
from ..._s3.write.multipart import MAX_PART, MIN_PART, Part
from ..._s3.write.put_delete import put_object, send_put
from ..._s3.write.route import choose, is_plain
from ..._stores import Need, Route
from ...errors import OutcomeUnknown, ServiceError
from ...models import WriteResult
from ..jobs.limiter import user_of
from ..jobs.run import Progress, check_concurrency, check_progress, getting_ready, report, run_all
from .aborting import open_upload
from .content_types import guess_type
from .sources import Data, OwnFile, Source, read_if_small

PART_SIZE = 8 << 20


async def put(
    target: Target,
    write: Write,
    data: Data,
    progress: Progress | None = None,
    part_size: int = PART_SIZE,
    concurrency: int | None = None,
    max_size: int | None = None,
) -> WriteResult:
    if part_size is not PART_SIZE or concurrency is not None:
        check_concurrency(concurrency)
        integer(part_size, "part_size", MIN_PART, MAX_PART)
    limit = math.inf if max_size is None else integer(max_size, "max_size", 0)
    if isinstance(data, bytes) and MIN_PART >= len(data) <= limit and progress is None and is_plain(target, write):
        return await send_put(target, write, data)

    target.path(write.key)
    check_progress(progress)
    async with target.until_closed():
        await target.sign_in()
        source = Source(data, part_size, limit, may_grow=not target.dialect.writes.needs_equal_parts)
        try:
            return await _put_source(target, write, source, concurrency, progress)
        except OutcomeUnknown as error:
            # A store can lose an upload if its Complete is interrupted. An unconditional upload is safe to repeat.
            if write.conditions or not source.is_repeatable or target.config.max_attempts == 1:
                raise
            target.telemetry.retried("CompleteMultipartUpload", error, 0)
        return await _put_source(target, write, source, concurrency, None)  # every byte has been reported already


async def _put_source(
    target: Target, write: Write, source: Source, concurrency: int | None, progress: Progress | None
) -> WriteResult:
    """One PUT for a single part and an upload in parts for more, unless only the other route keeps the write."""
    done: list[Part] = []

    async def numbered() -> AsyncIterator[tuple[int, Body]]:
        yield (number := 1), first
        async for body, _ in parts:
            yield (number := number + 1), body

    async def send(job: tuple[int, Body]) -> None:
        number, body = job
        done.append(await multipart.send_part(target, write, upload, number, body))
        memory.give(body)
        await report(progress, len(body))

    async def send_all() -> None:
        try:
            await run_all(target, numbered(), send, concurrency)
        except ServiceError:
            await source.confirm()  # a changed file is the better explanation of a digest that does not match
            raise
        await source.confirm()

    with Buffers(target.loop_state().memory, user_of(target)) as memory, contextlib.ExitStack() as exits:
        async with contextlib.aclosing(source.parts(memory)) as parts:
            first, is_last = await anext(parts)
            more = [Need.MARKER_CONTENT] if len(first) else []
            if (source.size or 0) > MAX_PART:
                more.append(Need.OVER_5_GB)
            write = await choose(target, write, [Route.PUT, Route.PARTS][:: 1 if is_last else -1], more)
            if write.route is Route.PARTS:
                began, is_new_store = monotonic(), not target.has_dialect
                async with open_upload(target, write) as upload:
                    count = 0 if concurrency else (source.size or 0) // (len(first) or 1)
                    exits.enter_context(getting_ready(target, began, count))
                    if is_new_store:  # that reply was the first to show what the store keeps
                        write = await choose(target, write, [Route.PARTS], more)
                    await send_all()
                    return await multipart.complete(target, write, upload, done)
            body = first if is_last else await source.whole(first, parts, memory, exits)
            result, size = await put_object(target, write, body), len(body)
    await report(progress, size)
    return result


async def upload_file(
    target: Target, write: Write, path: LocalPath, progress: Progress | None, part_size: int, concurrency: int | None
) -> WriteResult:
    target.path(write.key)
    kind = guess_type(path, write.headers.get("content-encoding"))
    write = write._replace(headers={"content-type": kind, **write.headers})
    with contextlib.ExitStack() as files:
        if (file := await off_loop(_open, path, files)) is None:
            async with target.until_closed():
                with new_thread() as thread:  # opening a FIFO waits for a writer, perhaps for ever
                    file = files.enter_context(await thread.run(partial(OwnFile, os.fspath(path))))
        return await put(target, write, file, progress, part_size, concurrency)


def _open(path: LocalPath, files: contextlib.ExitStack) -> OwnFile | bytes | None:
    """The open file, a small one's bytes, or `None` for a FIFO, in one trip to a thread."""
    if stat.S_ISFIFO(os.stat(path).st_mode):
        return None
    file = files.enter_context(OwnFile(os.fspath(path)))
    return read_if_small(file) or file
