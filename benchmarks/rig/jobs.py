"""The measured work. Every job checks what it got, so a client that fails cannot look fast."""

import asyncio
import filecmp
import gc
import hashlib
import itertools
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from ..clients import OURS
from . import data
from .meters import check, loop_stalls, memory_mib, open_files, p99, per_call, repeat, timed, warm_and_repeat


def _run(call, options, tasks=None):
    return warm_and_repeat(call, tasks or options.tasks, options.seconds, options.count)


async def get(client, options):
    keys = data.STORED_KEYS if options.server.startswith("minio") else 1_000_000

    async def call(number):
        check(await client.get(data.small_key(number % keys)) == data.SMALL, "the body")

    return await _run(call, options)


async def put(client, options):
    async def call(number):
        etag = await client.put(f"new/{data.small_key(number)}", data.SMALL)
        check(options.client == "opendal" or etag.strip('"') == data.SMALL_MD5, "the ETag")

    result = await _run(call, options)
    if options.server.startswith("minio"):
        witness, key = _witness(options), f"new/{data.small_key(1)}"
        check(witness.get_object(data.BUCKET, key).data == data.SMALL, "the stored bytes")
        witness.remove_object(data.BUCKET, key)
    return result


async def identity(client, options):
    async def call(number):
        check(await client.get_as(data.id_token(number), data.small_key(number)) == data.SMALL, "the body")

    return await _run(call, options)


async def presign(client, options):
    async def call(number):
        key = data.small_key(number)
        check(key in await client.presign(key), "the link")

    result = await _run(call, options, tasks=1)
    from urllib.request import urlopen

    with urlopen(await client.presign(data.small_key(0)), timeout=20) as reply:
        check(reply.read() == data.SMALL, "what the link leads to")
    return result


def _lister(client, pages):
    expected = data.listed(data.PAGES - 1, data.PAGE_KEYS - 1)

    async def call(_):
        count, (key, size, moment, etag) = await client.list(f"from-page-{data.PAGES - pages}")
        check(count == pages * data.PAGE_KEYS, "the number of keys")
        check((key, size, moment, etag.strip('"')) == expected, "the last entry")

    return call


async def page(client, options):
    return await _run(_lister(client, 1), options, tasks=1)


async def listing(client, options):
    await _lister(client, 1)(0)
    call = _lister(client, options.pages)
    with timed() as spent:
        await call(0)
    return spent


async def blocking(client, options):
    """GETs from `tasks` threads that share one client."""
    numbers = itertools.count()

    def work(get, deadline):
        latencies = []
        while (started := time.perf_counter()) < deadline and len(latencies) * options.tasks < options.count:
            check(get(data.small_key(next(numbers))) == data.SMALL, "the body")
            latencies.append(time.perf_counter() - started)
        return latencies

    with client.blocking_get() as get, ThreadPoolExecutor(options.tasks) as threads:
        for seconds in (0.2, options.seconds):  # the first pass warms up
            with timed() as spent:
                deadline = time.perf_counter() + seconds
                shares = list(threads.map(work, [get] * options.tasks, [deadline] * options.tasks))
    return per_call(spent, list(itertools.chain(*shares)))


async def _transfer(client, calls, options):
    latencies = []

    async def get_meanwhile():
        for number in itertools.count():
            started = time.perf_counter()
            check(await client.get(data.small_key(number % data.STORED_KEYS)) == data.SMALL, "the body")
            latencies.append(time.perf_counter() - started)

    getting = [asyncio.create_task(get_meanwhile()) for _ in range(4 * options.gets)]
    await asyncio.sleep(0.3 * options.gets)
    latencies.clear()
    before = client.client.stats() if options.client == OURS else None
    # The timers cost CPU, so they run only when asked for.
    async with loop_stalls() if options.stalls else nullcontext() as delays:
        with timed() as spent:
            await asyncio.gather(*calls)
    for task in getting:
        check(task.cancel(), "the small GETs")
    if before is not None:
        after = client.client.stats()
        spent["retried"] = (after.retries - before.retries) / (after.requests - before.requests)
    return spent | ({"stall": max(delays)} if options.stalls else {}) | ({"p99": p99(latencies)} if getting else {})


def _witness(options):
    """minio-py, straight to the store. Imported after measuring, so that it does not raise the peak."""
    import urllib3
    from minio import Minio

    server = options.address
    keys = server.access_key, server.secret_key, server.session_token
    http = urllib3.PoolManager(ca_certs=server.ca_file)
    return Minio(server.direct_host, *keys, secure=bool(server.ca_file), http_client=http)


async def upload(client, options):
    source = options.servers.with_name(f"{options.mib}.bin")
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        # Long enough for every client to load its multipart code and start its threads. Far away, all start cold.
        data.write_large(warm_up := Path(folder, "warm-up"), 0 if options.address.is_far else 24)
        keys = [f"{warm_up.parent.name}/{number}" for number in range(options.copies + 1)]
        await client.upload(keys[0], warm_up)
    result = await _transfer(client, [client.upload(key, source) for key in keys[1:]], options)
    witness = _witness(options)
    for key in keys[1:]:
        with witness.get_object(data.BUCKET, key) as stored, source.open("rb") as file:
            check(all(chunk == file.read(len(chunk)) for chunk in stored.stream(data.MIB)), "the stored bytes")
            check(not file.read(1), "the stored length")
    for key in keys:
        witness.remove_object(data.BUCKET, key)
    return result


async def download(client, options):
    source = options.servers.with_name(f"{options.mib}.bin")
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        await client.download(data.small_key(0), Path(folder, "warm-up"))
        paths = [Path(folder, str(number)) for number in range(options.copies)]
        calls = [client.download(data.large_key(options.mib, options.stored_with), path) for path in paths]
        result = await _transfer(client, calls, options)
        check(all(filecmp.cmp(source, path, shallow=False) for path in paths), "the file")
    return result


def _digests(folder):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    return {str(file.relative_to(folder)): hashlib.md5(file.read_bytes()).hexdigest() for file in files}


async def upload_folder(client, options):
    source, prefix = options.servers.with_name("files"), f"folder-{os.getpid()}"
    await client.upload(f"{prefix}-warm-up", source / "0/0.bin")
    result = await _transfer(client, [client.upload_folder(prefix, source)], options)
    listed = _witness(options).list_objects(data.BUCKET, f"{prefix}/", recursive=True)
    check({item.object_name.partition("/")[2]: item.etag for item in listed} == _digests(source), "the stored files")
    return result


async def download_folder(client, options):
    source = options.servers.with_name("files")
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        await client.download(data.small_key(0), Path(folder, "warm-up"))
        result = await _transfer(client, [client.download_folder("files", Path(folder, "files"))], options)
        check(_digests(Path(folder, "files")) == _digests(source), "the files")
    return result


async def identities(client, options):
    """The cost of a cache hit with many cached identities, and with one. sts_sdk only."""

    async def request(token):
        check(await client.get_as(token, data.small_key(0)) == data.SMALL, "the body")

    async def hit(users):
        # A large prime step visits the users out of their order in the cache.
        runs = [await _run(lambda n: request(data.id_token(n * 7919 % users)), options) for _ in range(3)]
        return statistics.median(run["cpu"] for run in runs)

    def resident():
        gc.collect()
        return memory_mib()

    users = options.users
    hit_one = await hit(1)
    before = resident()
    await repeat(lambda number: request(data.id_token(number)), options.tasks, 500, iter(range(1, users)))
    grown = resident() - before
    hit_many = await hit(users)
    stats = client.client.stats()
    check(stats.identities == stats.exchanges == users, "one exchange and one entry for each identity")

    tokens = [data.id_token(number) for number in range(users)]
    with timed() as spent:
        for token in tokens:
            client.view(token)
    return {
        "kib": grown * 1024 / users,
        "hit_one": hit_one,
        "hit_many": hit_many,
        "view": spent["cpu"] / users,
        "sockets": sum(name.startswith("socket:") for name in open_files()),
        "tasks": len(asyncio.all_tasks()) - 1,
    }


JOBS = {
    job.__name__: job
    for job in (
        get,
        put,
        identity,
        presign,
        page,
        listing,
        blocking,
        upload,
        download,
        upload_folder,
        download_folder,
        identities,
    )
}
