"""One user beside another who is stalled or throttled; stalled readers; large tokens.

The store is a scripted one, in its own process, since a real one cannot be slow for one user.
"""

import asyncio
import base64
import contextlib
import json
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from starlette.requests import Request

from sts_sdk import Client, WebIdentity
from sts_sdk.interop.fastapi import object_response

from ..rig.meters import check, memory_mib
from ..rig.tables import figure, table

_MIB = 1 << 20
_DELAY = 0.1  # of each PUT
_OBJECT = bytes(2 * _MIB)
_SPAWN = multiprocessing.get_context("spawn")
_GRANT = (
    b"<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult>"
    b"<Credentials><AccessKeyId>K</AccessKeyId><SecretAccessKey>S</SecretAccessKey>"
    b"<SessionToken>T</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration></Credentials>"
    b"</AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
)


async def _answer(method, target):
    """The status and the body."""
    if target == "/":
        return 200, _GRANT
    if method == "PUT":
        await asyncio.sleep(19 if "/stalled/" in target else _DELAY)
        return (429, b"<Error><Code>SlowDown</Code></Error>") if "/throttled/" in target else (200, b"")
    if method == "POST":
        tag, field = ("Complete", "ETag") if "uploadId" in target else ("Initiate", "UploadId")
        return 200, f"<{tag}MultipartUploadResult><{field}>e</{field}></{tag}MultipartUploadResult>".encode()
    if method == "GET":
        return 200, b"<ListBucketResult/>" if "list-type" in target else _OBJECT
    return (404 if method == "HEAD" else 204), b""


async def _serve(reader, writer):
    with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError), contextlib.closing(writer):
        while head := (await reader.readuntil(b"\r\n\r\n")).decode():
            left = int(head.partition("content-length: ")[2].partition("\r")[0] or 0)
            while left:
                left -= len(await reader.readexactly(min(left, _MIB)))
            status, body = await _answer(*head.split()[:2])
            fields = f'ETag: "e"\r\nLast-Modified: Wed, 01 Jan 2025 00:00:00 GMT\r\nContent-Length: {len(body)}'
            writer.write(f"HTTP/1.1 {status} X\r\n{fields}\r\n\r\n".encode() + body)
            await writer.drain()


def _store(ports):
    async def run():
        server = await asyncio.start_server(_serve, "127.0.0.1", 0, backlog=1024, limit=_MIB)
        ports.put(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(run())


def _view(client, subject, **claims):
    payload = base64.urlsafe_b64encode(json.dumps({"sub": subject, **claims}).encode()).decode().rstrip("=")
    return client.with_identity(WebIdentity(f"e30.{payload}.c2ln"))


async def _beside(url, neighbour, folder, work):
    """Seconds that `work` takes, while the neighbour uploads a folder again and again."""

    async def disturb():
        while neighbour:
            with contextlib.suppress(Exception):
                await _view(client, neighbour).bucket("box").upload_folder(f"{neighbour}/", folder)

    async with Client(url, dialect="aws") as client:
        disturbing = asyncio.create_task(disturb())
        await asyncio.sleep(0.5)
        started = time.perf_counter()
        await work(_view(client, "bob").bucket("box"))
        seconds = time.perf_counter() - started
        disturbing.cancel()
        await asyncio.wait([disturbing])
    return seconds


async def neighbours(url, scale):
    rows = []
    with tempfile.TemporaryDirectory() as root:
        (folder := Path(root, "folder")).mkdir()
        for number in range(60):
            (folder / str(number)).write_bytes(bytes(1000))
        (large := Path(root, "large")).write_bytes(bytes(size := max(16, int(192 * scale)) * _MIB))
        for name, work in {
            "A folder of 60 files": lambda bucket: bucket.upload_folder("bob/", folder),
            f"A file of {size // _MIB} MiB": lambda bucket: bucket.upload_file("bob/large", large, checksum="none"),
        }.items():
            seconds = {
                who: statistics.median([await _beside(url, who, folder, work) for _ in range(3 if scale >= 1 else 1)])
                for who in ("", "stalled", "throttled")
            }
            for who in ("stalled", "throttled"):
                ratio = seconds[who] / seconds[""]
                what = f"{name} beside a {who} user, against {figure(seconds[''])} s alone"
                rows.append([what, f"{ratio:.2f} times"])
    return rows


def _growth(what, before):
    growth = memory_mib("VmHWM") - before
    return [[f"{what}: growth of RSS", f"{figure(growth)} MiB"]]


async def readers(url, scale):
    """Expect at most 32 MiB for all, a piece of 32 KiB for each, and as much again for its objects and tasks."""
    count, scope = int(3000 * scale), {"type": "http", "method": "GET", "headers": []}
    stalled, never = asyncio.Semaphore(0), asyncio.Event()

    async def send(message):
        if message.get("body"):
            stalled.release()
            await never.wait()

    async def phone(number):
        response = await object_response(_view(client, f"user{number}").bucket("box"), "k", Request(scope))
        await response(scope, never.wait, send)

    async with Client(url, dialect="aws") as client, asyncio.timeout(55), asyncio.TaskGroup() as group:
        before, phones = memory_mib(), [group.create_task(phone(number)) for number in range(count)]
        for _ in phones:
            await stalled.acquire()
        await asyncio.sleep(0.5)
        for task in phones:
            task.cancel()
    return _growth(f"{count:,} stalled readers", before)


async def _tokens(url, count, subject_of):
    async def sign_in():
        for number in numbers:
            await _view(client, subject_of(number), jti=number, padding="x" * 33_700).credentials()

    async with Client(url, dialect="aws") as client:
        await _view(client, "bob").credentials()
        before, numbers = memory_mib(), iter(range(count))
        await asyncio.gather(*[sign_in() for _ in range(8)])
        await _view(client, "bob").credentials()
        return before, client.stats().exchanges == count + 1


async def tokens_of_one(url, scale):
    """Expect at most the 8 MiB of one user, and as much again for exchanges in flight."""
    before, is_cached = await _tokens(url, count := int(20_000 * scale), lambda number: "alice")
    check(is_cached, "the other user is still cached")
    return _growth(f"{count:,} tokens of 45 kB, of one user", before)


async def tokens_of_many(url, scale):
    """Expect at most the cache's 256 MiB, and an eighth for the allocator."""
    before, _ = await _tokens(url, count := int(20_000 * scale), lambda number: f"user{number}")
    return _growth(f"{count:,} tokens of 45 kB, of as many users", before)


_PARTS = neighbours, readers, tokens_of_one, tokens_of_many


def _measure(part, url, scale):
    return asyncio.run(part(url, scale))


def main(scale):
    ports, rows = _SPAWN.Queue(), []
    (store := _SPAWN.Process(target=_store, args=(ports,), daemon=True)).start()
    try:
        url = f"http://127.0.0.1:{ports.get(timeout=30)}"
        for part in _PARTS:
            with ProcessPoolExecutor(1, _SPAWN) as process:  # a new one for each, so that the peak is its own
                rows += process.submit(_measure, part, url, scale).result()
    finally:
        store.terminate()
    return table("Between users", ["What", "Measured"], rows)
