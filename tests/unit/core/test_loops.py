"""One async client in programs with several loops, threads and processes."""

import asyncio
import gc
import os
import sys
import threading
import warnings

import pytest

from sts_sdk import Client, WebIdentity
from tests.support.scripted import until


async def test_each_loop_gets_its_own_connections_and_closes_them(server):
    bucket = Client(server.url, WebIdentity("t")).bucket("box")
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        for _ in range(3):
            assert (await asyncio.to_thread(asyncio.run, bucket.get("k"))).data == b"data"
            await until(lambda: not server.open)
        gc.collect()
    assert (caught, server.connections, len(server.exchanges), len(bucket._target.service.runtime._states)) == (
        [],
        3,
        1,
        1,
    )


@pytest.mark.slow
async def test_loops_on_several_threads_at_once(server):
    store, together = Client(server.url, max_identities=5), threading.Barrier(4)

    async def work():
        together.wait()
        views = [store.with_identity(WebIdentity(f"t{number % 10}")) for number in range(100)]
        return {got.data for got in await asyncio.gather(*[view.bucket("box").get("k") for view in views])}

    assert await asyncio.gather(*[asyncio.to_thread(asyncio.run, work()) for _ in range(4)]) == [{b"data"}] * 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_forked_child_leaves_the_parents_connections_alone(server):
    client = server.client(WebIdentity("t"))
    await client.bucket("box").get("parent")

    async def in_child():
        async with client:
            return (await client.bucket("box").get("child")).data

    if (child := os.fork()) == 0:
        try:
            os._exit(0 if asyncio.run(in_child()) == b"data" and gc.collect() >= 0 else 1)
        finally:
            os._exit(2)
    assert (await asyncio.to_thread(os.waitpid, child, 0))[1] == 0
    await client.bucket("box").get("parent")
    first, forked, last = (sent.writer for sent in server.requests)
    assert first is last is not forked


async def test_blocking_sources_and_callables_do_not_block_the_loop(server):
    loop_ran = threading.Event()

    def wait_for_the_loop(result):
        loop_ran.clear()
        loop.call_soon_threadsafe(loop_ran.set)
        assert loop_ran.wait(5)
        return result

    loop = asyncio.get_running_loop()
    await server.bucket(WebIdentity(lambda: wait_for_the_loop("t"))).put("k", map(wait_for_the_loop, [b"a", b"b"]))
    assert server.requests[-1].body == b"ab"


@pytest.mark.slow
async def test_a_source_that_is_stuck_does_not_hold_up_cancellation(server):
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as stuck, open(writer, "wb"):
        upload = asyncio.create_task(server.bucket().put("k", stuck))
        await asyncio.sleep(0.1)
        upload.cancel()
        await until(upload.cancelled)


async def test_the_callers_buffer_is_released(server):
    data = bytearray(6 << 20)
    await server.bucket(dialect="aws").put("k", data, part_size=5 << 20)
    data.clear()  # a view that we still held would make this raise
    assert len(server.requests) == 4


@pytest.mark.slow
async def test_a_forked_child_that_keeps_the_parents_loop_still_gets_its_own_connection(server):
    program = f"""if True:
        import asyncio, os, sts_sdk
        loop, bucket = asyncio.new_event_loop(), sts_sdk.Client("{server.url}").bucket("box")
        loop.run_until_complete(bucket.get("parent"))
        if os.fork() == 0:
            loop.run_until_complete(bucket.get("child"))
            os._exit(0)
        os._exit(os.wait()[1])
    """
    assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", program)).wait() == 0
    assert (len(server.requests), server.connections) == (2, 2)
