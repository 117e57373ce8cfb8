"""`put` and `upload_file`: one request for a small body, parallel parts for a large one."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from functools import partial
from typing import Unpack

from .._core.memory import Share
from .._http.reply import Body
from .._input import whole
from .._s3 import multipart
from .._s3.multipart import MAX_PART, MIN_PART, Part
from .._s3.options import WriteOptions, checksum_kind, object_headers, refuse_unknown, write_conditions
from .._s3.target import Target
from .._s3.writing import put_object
from .._threads import off_loop, outlast
from ..config import Checksum
from ..errors import Error, OutcomeUnknown, ServiceError
from ..models import WriteResult
from .parallel import CONCURRENCY, Progress, check_progress, report, run_all
from .sources import Data, OwnFile, Source

PART_SIZE = 8 << 20
_ABORT_SECONDS = 10


async def put(
    self: Target,
    key: str,
    data: Data,
    *,
    checksum: Checksum = "sha256",
    progress: Progress | None = None,
    part_size: int = PART_SIZE,
    concurrency: int = CONCURRENCY,
    **options: Unpack[WriteOptions],
) -> WriteResult:
    """Store bytes, a binary file (from its position on) or a sync or async iterable of bytes.

    More than `part_size` goes in parallel parts, and a failed or cancelled upload is aborted.
    `progress` is called with each further count of bytes that the store has confirmed. It must not block.
    """
    headers: dict[str, str] = {}
    conditions: dict[str, str] = {}
    if options:
        refuse_unknown(options, WriteOptions.__optional_keys__)
        headers = object_headers(self, options)
        conditions = write_conditions(options.get("if_absent", False), options.get("if_match"))
    kind = checksum_kind(checksum, options)
    if isinstance(data, bytes) and len(data) <= MIN_PART and progress is None:
        return await put_object(self, key, data, headers | conditions, kind)

    self._path(key)
    check_progress(progress)
    whole(concurrency, "concurrency")
    whole(part_size, "part_size", MIN_PART, MAX_PART)
    source = Source(data, self._engine.takes_files(self.name))
    upload = partial(_put_parts, self, key, source, headers, conditions, kind, part_size, concurrency, options)
    try:
        return await upload(progress)
    except OutcomeUnknown as error:
        # MinIO can lose an upload whose Complete is cut. Like any plain PUT, this one may be sent again.
        if conditions or not source.is_repeatable or self._engine.config.max_attempts == 1:
            raise
        self._engine.telemetry.retried("CompleteMultipartUpload", error, 0)
    return await upload(None)  # every byte has been counted


async def _put_parts(
    target: Target,
    key: str,
    source: Source,
    headers: dict[str, str],
    conditions: dict[str, str],
    checksum: str,
    part_size: int,
    concurrency: int,
    options: WriteOptions,
    progress: Progress | None,
) -> WriteResult:
    encryption = options.get("encryption")
    done: list[Part] = []

    async def numbered() -> AsyncIterator[tuple[int, Body]]:
        yield (number := 1), first
        async for body, _ in parts:
            yield (number := number + 1), body

    async def send(job: tuple[int, Body]) -> None:
        number, body = job
        done.append(await multipart.send_part(target, key, upload_id, number, body, checksum, encryption))
        memory.give(body)
        await report(progress, len(body))

    async def send_all() -> None:
        try:
            await run_all(numbered(), send, concurrency)
        except ServiceError:
            await source.confirm()  # a changed file is the better explanation of a digest that does not match
            raise
        await source.confirm()

    with Share(target._engine.local().memory) as memory:
        async with contextlib.aclosing(source.parts(part_size, memory)) as parts:
            first, is_last = await anext(parts)
            if not is_last:
                async with open_upload(target, key, headers, checksum) as upload_id:
                    await send_all()
                    return await complete(target, key, upload_id, done, options)
            result = await put_object(target, key, first, headers | conditions, checksum)
    await report(progress, len(first))
    return result


async def upload_file(
    self: Target,
    key: str,
    path: str | os.PathLike[str],
    *,
    checksum: Checksum = "sha256",
    progress: Progress | None = None,
    part_size: int = PART_SIZE,
    concurrency: int = CONCURRENCY,
    **options: Unpack[WriteOptions],
) -> WriteResult:
    """Store a file. Its content type is guessed from its name, unless given."""
    self._path(key)
    with contextlib.ExitStack() as files:
        file = await off_loop(lambda: files.enter_context(OwnFile(os.fspath(path))))
        if options.get("content_type") is None:
            options["content_type"] = await off_loop(_guess_type, path, options.get("content_encoding"))
        return await put(
            self,
            key,
            file,
            checksum=checksum,
            progress=progress,
            part_size=part_size,
            concurrency=concurrency,
            **options,
        )


def _guess_type(path: str | os.PathLike[str], content_encoding: str | None) -> str:
    import mimetypes  # reads the system's tables on first use

    kind, packing = mimetypes.guess_type(f"file{''.join(os.path.basename(path).lower().partition('.')[1:])}")
    if packing and not content_encoding:  # a .tar.gz is a gzip file, not a tar file
        return "application/gzip" if packing == "gzip" else "application/octet-stream"
    return kind or "application/octet-stream"


@contextlib.asynccontextmanager
async def open_upload(target: Target, key: str, headers: dict[str, str], checksum: str) -> AsyncIterator[str]:
    """A multipart upload that is aborted if the block fails, is cancelled, or outlives the client."""
    local = target._engine.local()
    # An upload whose id we never read could not be aborted.
    creation = local.must_finish(multipart.create(target, key, headers, checksum))
    abortion: asyncio.Task[None] | None = None

    async def abort_now() -> None:
        if creation.done() and not creation.cancelled() and creation.exception() is None:
            try:
                async with asyncio.timeout(_ABORT_SECONDS):
                    await multipart.abort(target, key, creation.result(), is_cleanup=True)
            except (Error, TimeoutError) as error:
                target._engine.telemetry.emit("abort_failed", bucket=target.name, key=key, error=error)

    async def abort() -> None:
        nonlocal abortion
        abortion = abortion or asyncio.create_task(abort_now())
        await outlast(abortion)

    local.cleanups.add(abort)
    try:
        yield await outlast(creation, _ABORT_SECONDS)
    except BaseException:
        await abort()
        raise
    finally:
        local.cleanups.discard(abort)


async def complete(target: Target, key: str, upload_id: str, parts: list[Part], options: WriteOptions) -> WriteResult:
    """Finish an upload under the conditions of `options`."""
    return await multipart.complete_multipart_upload(
        target,
        key,
        upload_id,
        parts,
        if_absent=options.get("if_absent", False),
        if_match=options.get("if_match"),
        encryption=options.get("encryption"),
    )
