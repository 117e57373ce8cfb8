"""Every wait ends, and nothing is held while waiting for more of the same or for the caller's code."""

import asyncio
import contextlib
import hashlib
import itertools
import math
import os
import socket

import httpx
import pytest

from sts_sdk import Client, ExchangeUnavailable, TransportError, WebIdentity
from sts_sdk._http.connection import Connection
from tests.support.scripted import CLOSE, HANG, KEYS, Answer, Raw, error, serve, stored, until

MIB = 1 << 20
BIG = os.urandom(12 * MIB)
OK = b'HTTP/1.1 200 OK\r\nETag: "v1"\r\n'
RECORD = b'{"Records":[{"eventName":"e","eventTime":"2025-01-01T00:00:00Z","s3":{"object":{"key":"k"}}}]}\n'


@pytest.fixture(params=["own", "httpx"])
async def transport(request):
    async with httpx.AsyncClient(verify=False) as http:
        yield {"http_client": http} if request.param == "httpx" else {}


def trickle(start, piece=b" ", pause=0.02):
    async def answer(request):
        with contextlib.suppress(ConnectionError):
            for data in itertools.chain([start], itertools.repeat(piece, int(60 / pause))):
                request.writer.write(data)
                await request.writer.drain()
                await asyncio.sleep(pause)
        return CLOSE

    return answer


def soon(awaitable, seconds=15):
    """Far longer than the call needs, and shorter than any timeout that would also end it."""
    return asyncio.wait_for(awaitable, seconds)


@pytest.mark.slow
async def test_a_piped_stream_resumes_even_where_range_is_ignored(server, transport, monkeypatch):
    monkeypatch.setattr("sts_sdk._http.pool._FEWEST_PARKED", 1)
    server.on_s3 = lambda request: stored(BIG) if request.method == "GET" else server.like_a_store(request)
    bucket = server.bucket(max_connections=1, **transport)
    async with bucket.stream("takes the one parked place"), bucket.stream("source") as body:
        await soon(bucket.put("k", body, part_size=5 * MIB))
    parts = {int(sent.query["partNumber"]): sent.body for sent in server.requests if sent.method == "PUT"}
    assert b"".join(parts[number] for number in sorted(parts)) == BIG
    assert sum(sent.method == "GET" for sent in server.requests) > 2


@pytest.mark.parametrize("etag", ['"v1"', 'W/"v1"'])
async def test_a_stream_that_made_way_still_reads_the_version_that_it_began(server, transport, etag):
    server.s3.append(Answer(body=BIG, headers={"ETag": etag}))
    bucket = server.bucket(max_connections=1, **transport)
    async with bucket.stream("k") as body:
        await soon(bucket.put("k", b"another version"))
        assert b"".join([chunk async for chunk in body]) == BIG


async def test_a_slow_sign_in_holds_no_transfer_memory(server):
    server.on_sts, client = HANG, server.client(transfer_memory=8 * MIB)
    stuck = asyncio.create_task(client.with_identity(WebIdentity("t")).bucket("box").put("k", bytearray(8 * MIB)))
    await until(lambda: server.exchanges)
    await soon(client.bucket("box").put("k", bytearray(1000)))
    stuck.cancel()


async def test_an_unread_stream_keeps_its_connection_while_nobody_waits(server):
    server.on_s3 = stored(BIG)
    async with server.bucket(max_connections=1).stream("k") as body:
        await asyncio.sleep(0.5)
        assert hashlib.md5(b"".join([chunk async for chunk in body])).digest() == hashlib.md5(BIG).digest()
    assert len(server.requests) == 1


async def test_a_listeners_pings_do_not_keep_a_queue_waiting(server, transport):
    server.on_s3 = trickle(b"HTTP/1.1 200 OK\r\n\r\n")
    bucket = server.bucket(max_connections=1, pool_timeout=0.3, **transport)
    async with bucket.listen():
        with pytest.raises(TransportError, match=r"no connection came free in 0\.3 s"):
            await soon(bucket.get("k"))


@pytest.mark.slow
async def test_a_download_that_barely_moves_does_not_keep_a_queue_waiting_for_ever(server):
    server.on_s3 = trickle(OK + b"Content-Length: 1000000\r\n\r\n", pause=0.005)
    bucket = server.bucket(max_connections=1, pool_timeout=0.2)
    async with bucket.stream("k"):
        with pytest.raises(TransportError, match="no connection came free"):
            await soon(bucket.get("k"))


async def test_a_stalled_producer_and_a_huge_part_stall_nobody(server, tmp_path):
    async def stalled():
        yield bytes(MIB)
        waiting.set()
        await asyncio.Event().wait()

    waiting, bucket = asyncio.Event(), server.bucket(transfer_memory=16 * MIB)
    stuck = asyncio.create_task(bucket.put("stuck", stalled()))
    await waiting.wait()
    await soon(bucket.put("huge", bytearray(17 * MIB), part_size=16 * MIB))
    await soon(bucket.download_file("k", tmp_path / "k"))
    stuck.cancel()


async def test_a_progress_callback_may_start_a_transfer_of_its_own(server, tmp_path):
    bucket = server.bucket(transfer_memory=4 * MIB, max_connections=1)
    await soon(bucket.download_file("k", tmp_path / "a", progress=lambda _: bucket.download_file("k", tmp_path / "b")))
    assert (tmp_path / "b").read_bytes() == b"data"


async def test_cancelling_a_queued_upload_sends_nothing(server):
    server.s3.append(HANG)
    client = server.client(max_connections=1, dialect="generic")
    blocker = asyncio.create_task(client.bucket("box").get("k"))
    upload = asyncio.create_task(client.bucket("box").put("k", bytes(9 * MIB)))
    await until(lambda: server.requests and client.stats().requests_waiting)
    upload.cancel()
    await until(upload.cancelled, 5)
    blocker.cancel()
    await client.bucket("box").get("k")
    assert [sent.method for sent in server.requests] == ["GET", "GET"]


@pytest.mark.slow
async def test_an_upload_that_is_cancelled_while_its_creation_hangs_is_aborted_later(server):
    async def late(request):
        await go.wait()
        return server.like_a_store(request)

    go = asyncio.Event()
    server.s3.append(late)
    upload = asyncio.create_task(server.bucket(dialect="generic").put("k", bytes(9 * MIB)))
    await until(lambda: server.requests)
    upload.cancel()
    await until(upload.cancelled, 5)
    go.set()
    await until(lambda: server.requests[-1].method == "DELETE")


@pytest.mark.slow
async def test_closing_ends_calls_whatever_they_wait_for(server, tmp_path):
    async def never(*_):
        reached.append(True)
        await asyncio.Event().wait()

    async def stalled(first):
        yield first
        await never()

    reached, client = [], server.client()
    server.on_s3 = lambda sent: error(503, "", Retry_After=60) if "busy" in sent.path else server.like_a_store(sent)
    os.mkfifo(fifo := tmp_path / "fifo")
    bucket = client.bucket("box")
    calls = [
        bucket.put("producer", stalled(bytes(9 * MIB))),
        bucket.put("callback", bytes(9 * MIB), progress=never, concurrency=1),
        bucket.download_file("k", tmp_path / "k", progress=never),
        bucket.delete_many(stalled("k")),
        client.with_identity(WebIdentity(never)).credentials(),
        bucket.get("busy"),
        bucket.upload_file("k", fifo),
    ]
    calls = [asyncio.create_task(call) for call in calls]
    await until(lambda: len(reached) == 5)
    await soon(client.aclose(), 4)
    for outcome in await soon(asyncio.gather(*calls, return_exceptions=True), 4):
        assert (type(outcome), "closed" in str(outcome)) == (TransportError, True)
    assert sorted(sent.path for sent in server.requests if sent.method == "DELETE") == [
        "/box/callback",
        "/box/producer",
    ]
    assert os.listdir(tmp_path) == ["fifo"]
    os.close(os.open(fifo, os.O_WRONLY))


@pytest.mark.usefixtures("quick_retries")
async def test_after_a_silent_idle_connection_the_retry_dials_anew(server):
    bucket = server.bucket(timeout=0.5)
    await asyncio.gather(*[bucket.get("k") for _ in range(20)])
    dead = {sent.writer for sent in server.requests}
    server.on_s3 = lambda request: HANG if request.writer in dead else stored()
    assert (await bucket.get("k")).data == b"data"


async def test_the_second_address_is_used_if_the_first_drops_packets(server, monkeypatch):
    with contextlib.ExitStack() as sockets:
        full = sockets.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        for _ in range(3):  # with its backlog full, the kernel drops further SYNs
            (filler := sockets.enter_context(socket.socket())).setblocking(False)
            filler.connect_ex(full.getsockname())
        addresses = [full.getsockname(), ("127.0.0.1", server.port)]
        found = [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", address) for address in addresses]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
        bucket = server.bucket(endpoint="http://store.test", connect_timeout=3, max_attempts=1)
        assert (await bucket.get("k")).data == b"data"


async def test_an_upload_that_a_proxy_has_swallowed_is_not_timed_out(monkeypatch):
    async def proxy(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(2 * MIB)
        await asyncio.sleep(1)  # it passes the bytes on, slowly
        writer.write(OK + b"Content-Length: 0\r\n\r\n")
        writer.close()

    listener, url = await serve(proxy)
    monkeypatch.setenv("HTTP_PROXY", url)
    async with listener, Client("http://store.test", KEYS, timeout=0.3, max_attempts=1) as client:
        assert (await client.bucket("box").put("k", bytes(2 * MIB))).etag == "v1"


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize(
    "start",
    [
        b"HTTP/1.1 200 OK\r\n" + rest
        for rest in (b"Content-Length: 99999\r\n\r\n", b"X-Endless: ", b"Transfer-Encoding: chunked\r\n\r\n1;")
    ],
    ids=["body", "headers", "framing"],
)
async def test_a_reply_that_trickles_in_is_given_up(server, transport, start):
    server.on_sts = server.on_s3 = trickle(start, b"x")
    client = server.client(timeout=0.2, connect_timeout=0.3, max_attempts=1, **transport)
    with pytest.raises(ExchangeUnavailable, match="timeout"):
        await soon(client.with_identity(WebIdentity("t")).credentials())
    with pytest.raises(TransportError, match="timeout"):
        await soon(client.list_buckets())


async def test_a_complete_that_is_padded_for_a_long_time_succeeds(server):
    async def padded(request):
        body = b"<CompleteMultipartUploadResult><ETag>e</ETag></CompleteMultipartUploadResult>"
        request.writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (40 + len(body)))
        for _ in range(40):
            request.writer.write(b" ")
            await asyncio.sleep(0.02)
        return Raw(body, "go on")

    server.on_s3 = lambda sent: padded(sent) if sent.method == "POST" and sent.body else server.like_a_store(sent)
    assert (await server.bucket(timeout=0.4, max_attempts=1).put("k", bytes(9 * MIB))).etag == "e"


@pytest.mark.usefixtures("quick_retries")
async def test_listen_can_be_told_to_keep_trying(server, monkeypatch):
    monkeypatch.setattr("sts_sdk._s3.notifications._RECONNECT_SECONDS", 0.01)
    outage = [Answer(body=b" "), *[CLOSE] * 10, *[Answer(503)] * 10]
    server.s3.extend([*outage, Answer(body=RECORD), *outage])
    server.on_s3 = CLOSE
    assert (await anext(aiter(server.bucket().listen(reconnect_for=math.inf)))).key == "k"
    with pytest.raises(TransportError):
        await soon(anext(aiter(server.bucket().listen(reconnect_for=0.5))))


async def test_a_fault_in_our_timer_stops_no_other_deadline(server, monkeypatch, caplog):
    def watch(connection, elapsed):
        monkeypatch.undo()
        raise OSError("no such descriptor")

    monkeypatch.setattr(Connection, "watch", watch)
    server.on_s3 = HANG
    bucket = server.bucket(timeout=0.2, max_attempts=1)
    outcomes = await soon(asyncio.gather(bucket.get("a"), bucket.get("b"), return_exceptions=True))
    assert ([type(outcome) for outcome in outcomes], "no such descriptor" in caplog.text) == (
        [TransportError] * 2,
        True,
    )
