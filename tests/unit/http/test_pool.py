"""The pool's invariants, on both transports."""

import asyncio
import contextlib
import gc
import os
import random
import socket
import time
from datetime import UTC, datetime

import httpx
import pytest

from sts_sdk import AccessDenied, Client, ProtocolError, TransportError, WebIdentity
from sts_sdk._http import pool
from tests.support.scripted import CLOSE, HANG, KEYS, Answer, Raw, reset, serve, stored, until

MIB = 1 << 20


@pytest.fixture(params=["own", "httpx"])
async def transport(request):
    if request.param == "own":
        yield {}
    else:
        limits = httpx.Limits(max_connections=10, keepalive_expiry=None)  # or a stall would cost a connection
        async with httpx.AsyncClient(verify=False, limits=limits) as http:
            yield {"http_client": http}


async def test_connections_are_reused_and_bounded(server, transport):
    bucket = server.bucket(max_connections=5, **transport)
    await asyncio.gather(*[bucket.get("k") for _ in range(40)])
    assert server.connections == 5


async def test_waiters_are_served_in_order(server):
    bucket = server.bucket(max_connections=1)
    await asyncio.gather(*[bucket.get(str(number)) for number in range(30)])
    assert [sent.path for sent in server.requests] == [f"/box/{number}" for number in range(30)]


async def test_the_newest_idle_connection_is_used(server):
    bucket = server.bucket()
    server.s3.extend([stored(), Answer(body="late", delay=0.1)])
    await asyncio.gather(bucket.get("a"), bucket.get("b"))
    await bucket.get("c")
    assert server.requests[2].writer is server.requests[1].writer


async def test_the_limit_holds_across_hosts(server):
    async with type(server)() as other:
        client = server.client(endpoint=[server.url, other.url], max_connections=1)
        for _ in range(6):
            await client.bucket("box").get("k")
            assert client.stats().connections_idle == 1
        assert len(other.requests) == 3


async def test_idle_connections_are_closed_and_then_no_timer_runs(server, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.1)
    client = server.client(timeout=0.4)
    await client.bucket("box").get("k")
    await until(lambda: not server.open)
    assert client._s3.runtime.loop_state().pool._timer is None


@pytest.mark.slow
async def test_queued_requests_are_signed_when_they_leave(server, travel):
    def slowly(request):
        signed = datetime.strptime(request.headers["x-amz-date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
        ages.append(time.time() - signed.timestamp())
        travel(4)
        return stored()

    ages, server.on_s3 = [], slowly
    bucket = server.user_bucket(max_connections=10)
    await asyncio.gather(*[bucket.get("k") for _ in range(1250)])
    assert len(ages) == 1250
    assert max(ages) < 240
    assert len(server.exchanges) == 2


async def test_a_connection_closed_as_it_is_reused_is_replaced(server, transport):
    bucket = server.bucket(**transport)
    server.s3.extend([stored(), CLOSE])
    await bucket.get("k")
    await bucket.put("k", b"again")
    assert [sent.body for sent in server.requests] == [b"", b"again", b"again"]


@pytest.mark.slow
@pytest.mark.parametrize(("server", "transport"), [(None, "own"), (None, "httpx"), ("tls", "own")], indirect=True)
async def test_a_storm_of_cancellations_leaks_nothing_and_mixes_nothing(server, transport):
    chance = random.Random(1)

    async def echo(request):
        await asyncio.sleep(chance.uniform(0, 0.003))
        return stored(request.path.encode() * chance.choice([1, 20_000]))

    async def worker(name):
        for turn in range(50):
            key = f"{name}-{turn};"
            try:
                async with asyncio.timeout(chance.uniform(0, 0.005 if turn % 10 else 1)):
                    if turn % 3 == 1:
                        await bucket.put(key, bytes(300_000))
                    else:
                        assert not (await bucket.get(key)).data.replace(f"/box/{key}".encode(), b"")
                outcomes.add("done")
            except TimeoutError:
                outcomes.add("cancelled")

    gc.collect()
    outcomes, server.on_s3 = set(), echo
    files, tasks = len(os.listdir("/dev/fd")), len(asyncio.all_tasks())
    client = server.client(max_connections=10, **transport)
    bucket = client.bucket("box")
    await asyncio.gather(*map(worker, range(20)))
    assert outcomes == {"done", "cancelled"}
    await until(lambda: not client.stats().connections_in_use)

    # All ten slots can be held at once.
    server.requests.clear()

    async def wait_for_ten(request):
        await until(lambda: sum(sent.path == "/box/last" for sent in server.requests) >= 10)
        return stored()

    server.on_s3 = wait_for_ten
    await asyncio.gather(*[bucket.get("last") for _ in range(10)])
    assert sum(sent.path == "/box/last" for sent in server.requests) == 10
    await client.aclose()
    if transport:
        await transport["http_client"].aclose()
    await until(lambda: len(os.listdir("/dev/fd")) <= files and len(asyncio.all_tasks()) == tasks)


@pytest.mark.slow
async def test_a_slow_reader_holds_the_server_back(server, transport):
    async def flood(request):
        request.writer.write(f"HTTP/1.1 200 OK\r\nContent-Length: {64 * MIB}\r\n\r\n".encode())
        for _ in range(64):
            request.writer.write(bytes(MIB))
            await request.writer.drain()
            sent.append(MIB)
        return Raw(then="go on")

    sent, server.on_s3 = [], flood
    async with server.bucket(timeout=2, **transport).stream("k") as body:
        await asyncio.sleep(3)  # longer than the timeout, but the silence is ours
        assert sum(sent) < 32 * MIB
        assert sum([len(chunk) async for chunk in body]) == 64 * MIB


@pytest.mark.slow
async def test_a_slow_upload_is_neither_buffered_nor_timed_out():
    async def sip(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        for _ in range(80):
            await reader.readexactly(64 << 10)
            buffered.extend(
                link._transport.get_write_buffer_size() for link in client._s3.runtime.loop_state().pool._open
            )
            await asyncio.sleep(0.02)
        writer.write(b'HTTP/1.1 200 OK\r\nETag: "e"\r\nContent-Length: 0\r\n\r\n')
        writer.close()

    buffered = []
    listener, url = await serve(sip)
    async with listener, Client(url, KEYS, timeout=0.5, max_attempts=1) as client:
        assert (await client.bucket("box").put("k", bytes(5 * MIB))).etag == "e"
    assert max(buffered) < 2 * MIB


async def test_an_early_refusal_is_read_although_the_write_fails():
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        body = b"<Error><Code>AccessDenied</Code></Error>"
        writer.write(b"HTTP/1.1 403 No\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        reset(writer)

    listener, url = await serve(refuse)
    async with listener, Client(url, KEYS, max_attempts=1) as client:
        for _ in range(20):
            with pytest.raises(AccessDenied):
                await client.bucket("box").put("k", bytes(5 * MIB), checksum="none")


@pytest.mark.slow
async def test_a_silent_server_times_out(server, transport):
    server.on_s3 = HANG
    with pytest.raises(TransportError, match=r"silent for 0\.2 s"):
        await server.bucket(timeout=0.2, **transport).get("k")
    assert len(server.requests) == 2


async def test_the_wait_for_a_slot_is_bounded_and_exchanges_have_their_own(server, transport):
    server.on_s3 = Raw(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart", "hang")
    client = server.client(max_connections=1, pool_timeout=0.2, **transport)
    async with client.bucket("box").stream("k"):
        assert (await client.with_identity(WebIdentity("t")).credentials()).access_key == "KEY1"
        with pytest.raises(TransportError, match="no connection came free"):
            await client.bucket("box").get("k")


async def test_connecting_is_bounded():
    with socket.create_server(("127.0.0.1", 0)) as mute:  # accepts, and never starts TLS
        async with Client(f"https://127.0.0.1:{mute.getsockname()[1]}", KEYS, connect_timeout=0.1) as client:
            with pytest.raises(TransportError, match="timed out"):
                await client.list_buckets()


@pytest.mark.slow
async def test_closing_fails_work_in_flight_and_leaves_nothing(server, transport):
    server.on_s3 = server.on_sts = HANG
    client = server.client(max_connections=2, **transport)
    calls = [asyncio.create_task(client.bucket("box").get("k")) for _ in range(5)]
    calls.append(asyncio.create_task(client.with_identity(WebIdentity("t")).credentials()))
    await until(lambda: len(server.requests) == 2 and server.exchanges)
    await client.aclose()
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(outcome, TransportError)
        assert "closed" in str(outcome)
    await until(lambda: not server.open)
    with pytest.raises(TransportError, match="client is closed"):
        await client.bucket("box").get("k")
    assert not transport or not transport["http_client"].is_closed


@pytest.mark.parametrize("server", ["plain", "tls"], indirect=True)
@pytest.mark.parametrize("is_late", [False, True])
async def test_stray_bytes_are_not_the_next_reply(server, transport, is_late, quick_retries):
    first, stray = (b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n" + body for body in (b"first", b"stray"))
    server.s3.append(Raw(first if is_late else first + stray, then="go on"))
    bucket = server.bucket(**transport)
    with contextlib.suppress(ProtocolError):  # our own transport sees them at once
        assert (await bucket.get("a")).data == b"first"
    if is_late:
        server.requests[0].writer.write(stray)
        await asyncio.sleep(0.03)
    assert (await bucket.get("b")).data == b"data"
