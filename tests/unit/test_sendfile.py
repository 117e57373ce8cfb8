"""Files that go to a plain socket without passing through memory."""

import asyncio
import errno
import gc
import hashlib
import os
import random
import sys
import threading

import pytest

from sts_sdk import AccessDenied, Client, ProtocolError, TransportError
from tests.support.scripted import KEYS, RESET, Answer, error, serve, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems upload from memory")

MIB = 1 << 20
DATA = random.Random(0).randbytes(7 * MIB)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").write_bytes(DATA)
    return tmp_path / "source"


def senders():
    return [thread for thread in threading.enumerate() if thread.name == "sts_sdk: sendfile"]


async def test_each_attempt_sends_the_signed_bytes_off_the_loop(server, source, monkeypatch, quick_retries):
    def spy(*arguments):
        threads.add(threading.current_thread())
        return sendfile(*arguments)

    threads, sendfile = set(), os.sendfile
    monkeypatch.setattr(os, "sendfile", spy)
    server.s3.extend([RESET, error(500, "InternalError")])
    await server.bucket().upload_file("k", source)
    assert [sent.body == DATA for sent in server.requests] == [True] * 3
    assert server.requests[2].headers["x-amz-content-sha256"] == hashlib.sha256(DATA).hexdigest()
    assert (len(threads), threading.current_thread() in threads, server.connections) == (3, False, 2)


async def test_a_file_system_without_sendfile(server, source, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "sendfile", unsupported)
    await server.bucket().upload_file("k", source, part_size=5 * MIB)
    parts = sorted((sent for sent in server.requests if sent.method == "PUT"), key=lambda sent: sent.target)
    assert b"".join(part.body for part in parts) == DATA


async def test_a_disk_error_names_the_file(server, source, monkeypatch, quick_retries):
    def failing(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "pread", failing)
    with pytest.raises(TransportError, match=r"source.*Input/output error"):
        await server.bucket().upload_file("k", source)
    assert server.requests == []


async def test_a_last_part_of_one_byte(server, source):
    await server.bucket().upload_file("k", source, part_size=len(DATA) - 1)
    assert [sent.body for sent in server.requests if sent.query.get("partNumber") == "2"] == [DATA[-1:]]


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
async def test_a_server_that_stops_reading_keeps_no_thread_or_file(source, status, ending, raised):
    async def stall(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writers.append(writer)
        if status:
            writer.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % status)

    gc.collect()
    writers, files = [], len(os.listdir("/dev/fd"))
    listener, url = await serve(stall)
    async with listener, Client(url, KEYS, timeout=0.3, max_attempts=1) as client:
        upload = asyncio.create_task(client.bucket("box").upload_file("k", source))
        await until(lambda: writers)
        assert status or senders()
        if ending == "cancel":
            upload.cancel()
        elif ending == "close":
            await client.aclose()
        with pytest.raises(raised):
            await upload
        await until(lambda: not senders())
        writers[0].transport.abort()
    await until(lambda: len(os.listdir("/dev/fd")) <= files)


async def test_file_uploads_leave_connections_for_other_calls(server, source):
    server.on_s3 = Answer(delay=0.1)
    bucket = server.bucket(transfer_memory=2 * len(DATA))
    await asyncio.gather(*[bucket.upload_file("k", source) for _ in range(6)])
    assert server.connections <= 2
