"""Files that go to a plain socket without passing through memory."""

import asyncio
import contextlib
import errno
import gc
import hashlib
import os
import random
import signal
import threading
import time

import pytest

from sts_sdk import AccessDenied, Client, IntegrityError, ProtocolError, TransportError
from sts_sdk._http import sendfile
from tests.support.scripted import KEYS, RESET, error, reset, serve, until

pytestmark = [
    pytest.mark.skipif(not sendfile.HAS_SENDFILE, reason="this system uploads from memory"),
    pytest.mark.usefixtures("quick_retries"),
]

MIB = 1 << 20
DATA = random.Random(0).randbytes(8 * MIB + 1)  # a whole part, and one of a single byte
BEGUN = b"<InitiateMultipartUploadResult><UploadId>U</UploadId></InitiateMultipartUploadResult>"
DONE = b"<CompleteMultipartUploadResult><ETag>e-2</ETag></CompleteMultipartUploadResult>"


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "source").write_bytes(DATA)
    os.utime(path, (0, 0))
    return path


def senders():
    return [thread for thread in threading.enumerate() if thread.name == "sts_sdk: sendfile"]


def parts(server):
    return sorted((sent for sent in server.requests if sent.method == "PUT"), key=lambda sent: sent.target)


def reply(status, body=b""):
    return b'HTTP/1.1 %d X\r\nETag: "e"\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s' % (
        status,
        len(body),
        body,
    )


@contextlib.asynccontextmanager
async def store_with(on_first_part, **options):
    """A client of a store that leaves the body of part 1 to `on_first_part`."""

    async def handle(reader, writer):
        writers.append(writer)
        head = await reader.readuntil(b"\r\n\r\n")
        if b"partNumber=1" in head:
            return await on_first_part(reader, writer)
        await reader.readexactly(int(head.partition(b"content-length:")[2].partition(b"\r\n")[0] or 0))
        writer.write(reply(200, BEGUN if b"?uploads" in head else DONE))

    writers = []
    listener, url = await serve(handle)
    async with listener:
        try:
            async with Client(url, KEYS, dialect="minio", max_attempts=1, **options) as client:
                yield client
        finally:
            for writer in writers:
                writer.transport.abort()


async def test_each_attempt_sends_the_signed_bytes_off_the_loop(server, source, monkeypatch):
    def spy(*arguments):
        threads.add(threading.current_thread())
        return sendfile(*arguments)

    threads, sendfile = set(), os.sendfile
    monkeypatch.setattr(os, "sendfile", spy)
    server.s3.extend([server.like_a_store, RESET, error(500, "InternalError")])
    await server.bucket(dialect="ceph").upload_file("k", source, concurrency=1)
    assert [sent.body for sent in parts(server)] == [DATA[:-1]] * 3 + [DATA[-1:]]
    assert all(sent.headers["x-amz-content-sha256"] == hashlib.sha256(sent.body).hexdigest() for sent in parts(server))
    assert (len(threads), threading.current_thread() in threads, server.connections) == (3, False, 2)


async def test_a_callers_own_file_is_never_used_by_its_descriptor(server, source, monkeypatch):
    monkeypatch.delattr(os, "dup")
    with source.open("rb") as file:
        await server.bucket().put("k", file)
    assert b"".join(part.body for part in parts(server)) == DATA


async def test_a_file_system_without_sendfile(server, source, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "sendfile", unsupported)
    await server.bucket().upload_file("k", source, part_size=5 * MIB)
    assert b"".join(part.body for part in parts(server)) == DATA


async def test_a_disk_error_names_the_file(server, source, monkeypatch):
    def failing(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "pread", failing)
    with pytest.raises(TransportError, match=r"source.*Input/output error"):
        await server.bucket(dialect="minio").upload_file("k", source)
    assert [sent.method for sent in server.requests] == ["POST", "DELETE"]


@pytest.mark.parametrize("refusal", [None, error(400, "XAmzContentSHA256Mismatch")], ids=["accepted", "refused"])
async def test_a_change_while_the_kernel_still_sends_is_caught(server, source, refusal):
    def change_at_the_end(request):
        if request.query.get("partNumber") != "2":
            return server.like_a_store(request)
        source.write_bytes(DATA[::-1])
        return refusal or server.like_a_store(request)

    server.on_s3 = change_at_the_end
    with pytest.raises(IntegrityError, match="changed during"):
        await server.bucket(dialect="generic").upload_file("k", source, concurrency=1, checksum="none")
    assert [sent.method for sent in server.requests] == ["POST", "PUT", "PUT", "DELETE"]


@pytest.mark.slow
async def test_a_slow_disk_is_not_timed_out(server, source, monkeypatch):
    def slowly(target, file, offset, count):
        time.sleep(0.05 if offset < MIB else 0)
        return sendfile(target, file, offset, min(count, 32 << 10))

    sendfile = os.sendfile
    monkeypatch.setattr(os, "sendfile", slowly)
    await server.bucket(timeout=0.6, max_attempts=1).upload_file("k", source)
    assert b"".join(part.body for part in parts(server)) == DATA


@pytest.mark.slow
async def test_a_slow_server_is_not_timed_out(source):
    async def sip(reader, writer):
        for _ in range(64):
            await reader.readexactly(128 << 10)
            await asyncio.sleep(0.03)
        writer.write(reply(200))

    async with store_with(sip, timeout=0.6) as client:
        assert (await client.bucket("box").upload_file("k", source)).etag == "e-2"


async def test_an_early_refusal_is_read_although_the_write_fails(source):
    async def refuse(reader, writer):
        writer.write(reply(403))
        reset(writer)

    async with store_with(refuse) as client:
        for _ in range(20):
            with pytest.raises(AccessDenied):
                await client.bucket("box").upload_file("k", source, checksum="none")


@pytest.mark.parametrize(
    ("status", "ending", "raised"),
    [
        (None, "cancel", asyncio.CancelledError),
        (None, "close", TransportError),
        (None, "wait", TransportError),
        (403, "wait", AccessDenied),
        (200, "wait", ProtocolError),
    ],
)
@pytest.mark.slow
async def test_a_server_that_stops_reading_leaves_no_thread_file_or_signal(source, status, ending, raised, request):
    async def stall(reader, writer):
        stalled.set()
        if status:
            writer.write(reply(status))

    signals = []
    previous = signal.signal(signal.SIGPIPE, lambda *_: signals.append("SIGPIPE"))
    request.addfinalizer(lambda: signal.signal(signal.SIGPIPE, previous))
    gc.collect()
    stalled, files = asyncio.Event(), len(os.listdir("/dev/fd"))
    async with store_with(stall, timeout=0.6) as client:
        upload = asyncio.create_task(client.bucket("box").upload_file("k", source))
        await until(stalled.is_set)
        assert status or senders()
        if ending == "cancel":
            upload.cancel()
        elif ending == "close":
            await client.aclose()
        with pytest.raises(raised):
            await upload
        await until(lambda: not senders())
    await until(lambda: len(os.listdir("/dev/fd")) <= files)
    assert signals == []


@pytest.mark.slow
async def test_file_uploads_leave_connections_for_other_calls(server, source):
    async def slowly(request):
        if request.query.get("partNumber") == "1":
            in_flight.append(request)
            counts.append(len(in_flight))
            await asyncio.sleep(0.1)
            in_flight.remove(request)
        return server.like_a_store(request)

    in_flight, counts, server.on_s3 = [], [], slowly
    bucket = server.bucket(transfer_memory=2 * MIB)  # each part of a file counts for 1 MiB
    await asyncio.gather(*[bucket.upload_file("k", source) for _ in range(6)])
    assert max(counts) <= 2
