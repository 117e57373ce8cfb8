"""A multipart upload that leaves nothing behind, however its call ends."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import cache

from ..._base.threads import CANCEL_WAIT_SECONDS, wait_despite_cancel
from ..._s3.base.options import Write
from ..._s3.base.target import Target
from ..._s3.write import multipart
from ...errors import Error

_ABORT_SECONDS = 10


@contextlib.asynccontextmanager
async def open_upload(target: Target, write: Write) -> AsyncIterator[multipart.Upload]:
    """Yields an upload, and aborts it if the block fails, is cancelled, or outlives the client.

    A cancelled call waits only briefly for the abort, which then goes on in the background.
    """
    state, attempts = target.loop_state(), target.attempts()
    # Once it is sent, its reply is needed even if the call is cancelled: an abort needs the upload id.
    creation = state.must_finish(multipart.create(target, write, attempts))

    async def abort() -> None:
        try:
            async with asyncio.timeout(_ABORT_SECONDS):
                await asyncio.wait([creation])
                if not creation.cancelled() and creation.exception() is None:
                    await multipart.abort(target, write.key, creation.result().id, is_cleanup=True)
        except (Error, TimeoutError) as error:
            target.telemetry.emit("abort_failed", bucket=target.name, key=write.key, error=error)
        finally:
            creation.cancel()

    @cache
    def start_abort() -> asyncio.Task[None]:
        attempts.abandon(creation)
        return state.must_finish(abort())

    state.cleanups.add(start_abort)
    try:
        yield await asyncio.shield(creation)
    except BaseException:
        # A part's error can take the place of a cancellation, so ask the task.
        if (task := asyncio.current_task()) and task.cancelling():
            await wait_despite_cancel(start_abort(), CANCEL_WAIT_SECONDS)
        else:
            await asyncio.wait([start_abort()])
        raise
    finally:
        state.cleanups.discard(start_abort)
