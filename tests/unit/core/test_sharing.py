"""Calls that share a client do not harm one another, nor the caller's objects."""

import asyncio
import concurrent.futures
import hashlib
import io
import mmap
import os
import threading

import httpx
import pytest

from sts_sdk import (
    AccessDenied,
    CustomToken,
    ExchangeUnavailable,
    InvalidArgument,
    OutcomeUnknown,
    ServiceError,
    TransportError,
    WebIdentity,
    blocking,
)
from tests.support.scripted import HANG, KEYS, Answer, Raw, error, stored, until

MIB = 1 << 20


def parts_of(server, key):
    sent = [one for one in server.requests if one.method == "PUT" and one.path == f"/box/{key}"]
    return b"".join(one.body for one in sorted(sent, key=lambda one: int(one.query.get("partNumber", 0))))


@pytest.mark.slow
async def test_slow_producers_do_not_hold_up_other_transfers(server, tmp_path):
    data, go, waiting = os.urandom(9 * MIB), asyncio.Event(), []
    client = server.client()
    bucket = client.bucket("box")

    async def slow_phone():
        yield data[:MIB]
        waiting.append(True)
        await go.wait()
        yield data[MIB:]

    uploads = asyncio.gather(*[bucket.put(f"k{number}", slow_phone()) for number in range(12)])
    await until(lambda: len(waiting) == 12)
    async with asyncio.timeout(10):
        await bucket.download_file("k", tmp_path / "k")
        await bucket.upload_file("k", tmp_path / "k")
    go.set()
    await uploads
    assert all(parts_of(server, f"k{number}") == data for number in range(12))
    budget = client._s3.runtime.loop_state().memory
    assert (budget.semaphore.free, budget.lent) == (64 * MIB, 0)


@pytest.mark.slow
async def test_a_queue_behind_moving_transfers_is_not_timed_out(server):
    async def slowly(request):
        request.writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 30\r\n\r\n")
        for _ in range(30):
            request.writer.write(b"x")
            await asyncio.sleep(0.03)
        return Raw(then="go on")

    server.s3.append(slowly)
    bucket = server.bucket(max_connections=1, pool_timeout=0.4)
    assert [len(got.data) for got in await asyncio.gather(bucket.get("a"), bucket.get("b"))] == [30, 4]


async def test_an_abort_does_not_queue_behind_other_work(server):
    async def source():
        yield bytes(8 * MIB)
        await until(lambda: len(server.requests) == 2)
        others.append(asyncio.create_task(bucket.get("k")))
        await until(lambda: len(server.requests) == 3)
        raise ZeroDivisionError

    server.on_s3 = lambda request: HANG if request.method == "GET" else server.like_a_store(request)
    bucket, others = server.bucket(dialect="generic", max_connections=1), []
    with pytest.raises(ZeroDivisionError):
        await bucket.put("k", source())
    assert server.requests[-1].method == "DELETE"
    others[0].cancel()


async def test_closing_while_an_upload_is_being_created_aborts_it(server):
    async def late(request):
        await asyncio.sleep(0.1)
        return server.like_a_store(request)

    server.s3.append(late)
    client = server.client(dialect="generic")
    upload = asyncio.create_task(client.bucket("box").put("k", bytes(9 * MIB)))
    await until(lambda: server.requests)
    await client.aclose()
    assert [sent.method for sent in server.requests] == ["POST", "DELETE"]
    with pytest.raises(TransportError, match="closed"):
        await upload


@pytest.mark.slow
async def test_reads_that_time_out_lose_no_bytes(server):
    data, received, timeouts = os.urandom(16 * MIB), [], 0
    server.on_s3 = stored(data, hashlib.md5(data).hexdigest())
    async with server.bucket().stream("k", verify=True) as body:
        while not received or received[-1]:
            try:
                async with asyncio.timeout(0.0002):
                    received.append(await anext(body, b""))
            except TimeoutError:
                timeouts += 1
    assert (b"".join(received) == data, timeouts > 0) == (True, True)


@pytest.mark.parametrize("status", [502, 404])
async def test_one_wrong_date_header_does_not_expire_credentials(server, status):
    server.lifetime = 600
    server.s3.append(Answer(status, headers={"Date": "Fri, 01 Jan 2100 00:00:00 GMT"}))
    store = server.client(max_attempts=1)
    with pytest.raises(ServiceError, match=str(status)):
        await store.bucket("box").get("k")
    assert (await store.with_identity(WebIdentity("t")).credentials()).access_key == "KEY1"


async def test_a_request_that_cannot_be_sent_costs_no_slot(server):
    async with httpx.AsyncClient(verify=False) as http:
        client = server.client(CustomToken("+" * 30_000, role_arn="arn:r"), http_client=http)
        with pytest.raises(InvalidArgument, match="query of over"):
            await client.credentials()
        assert client.stats().connections_in_use == 0


@pytest.mark.slow
async def test_stuck_token_callables_starve_nothing(server):
    release = threading.Event()
    store = server.client(timeout=0.1)
    logins = [store.with_identity(WebIdentity(lambda: release.wait(30))).credentials() for _ in range(20)]
    try:
        assert {type(outcome) for outcome in await asyncio.gather(*logins, return_exceptions=True)} == {
            ExchangeUnavailable
        }
        await asyncio.wait_for(server.bucket().put("k", bytes(MIB)), 10)
    finally:
        release.set()


async def test_a_callers_own_cancelled_error_is_an_ordinary_failure(server):
    def source():
        yield b"x"
        raise concurrent.futures.CancelledError

    def progress(count):
        raise asyncio.CancelledError

    with pytest.raises(RuntimeError, match="callback"):
        await server.bucket().put("k", bytes(9 * MIB), progress=progress)

    def in_a_script():
        with blocking.Client(server.url, KEYS) as client, pytest.raises(concurrent.futures.CancelledError):
            client.bucket("box").put("k", source())

    await asyncio.to_thread(in_a_script)


async def test_a_file_subclass_is_read_through_its_own_methods(server, tmp_path):
    class Shouting(io.BufferedReader):
        def read(self, size=-1):
            return super().read(size).upper()

    (tmp_path / "k").write_bytes(b"quiet")
    with Shouting(io.FileIO(tmp_path / "k")) as file:
        await server.bucket().put("k", file)
    assert server.requests[-1].body == b"QUIET"


@pytest.mark.parametrize("size", [10, 9 * MIB])
async def test_a_failed_upload_releases_an_mmap(server, size):
    server.on_s3 = error(403, "AccessDenied")
    with pytest.raises(AccessDenied), mmap.mmap(-1, size) as mapped:
        await server.bucket().put("k", mapped)


async def test_a_gateway_timeout_leaves_a_conditional_write_unknown(server):
    server.on_s3 = lambda request: Answer(403 if request.method == "HEAD" else 504)
    with pytest.raises(OutcomeUnknown, match="504"):
        await server.bucket(max_attempts=1, dialect="aws").put("k", b"x", if_absent=True)
