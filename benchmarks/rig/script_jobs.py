"""The measured work of scripts: file objects, Parquet, zip files and sync."""

import os
import tempfile
import zipfile
import zlib
from pathlib import Path

from . import data
from .meters import check, timed

PARQUET_KEY, ZIP_KEY = "table.parquet", "archive.zip"
COLUMNS = ["c7", "c31"]


def _warm_up(client):
    with client.open_file(data.small_key(0)) as file:
        check(file.read() == data.SMALL, "the body")


def _loopback_mib():
    """All that crossed the relay, halved since each byte takes the loopback interface twice."""
    [line] = [line for line in Path("/proc/net/dev").read_text().splitlines() if line.split()[0] == "lo:"]
    return int(line.split()[1]) / 2 / data.MIB


async def read_file(client, options):
    _warm_up(client)
    crc = 0
    with timed() as spent, client.open_file(data.large_key(options.mib)) as file:
        while block := file.read(data.MIB):
            crc = zlib.crc32(block, crc)
    check(crc == zlib.crc32(options.servers.with_name(f"{options.mib}.bin").read_bytes()), "the bytes")
    return spent


async def parquet(client, options):
    import pandas

    expected = pandas.read_parquet(options.servers.with_name(PARQUET_KEY), columns=COLUMNS)
    _warm_up(client)
    with timed() as spent:
        url = f"{client.protocol}://{data.BUCKET}/{PARQUET_KEY}"
        table = pandas.read_parquet(url, columns=COLUMNS, storage_options=client.storage_options)
    check(table.equals(expected), "the columns")
    return spent


async def zip_member(client, options):
    _warm_up(client)
    before = _loopback_mib()
    with timed() as spent, client.open_file(ZIP_KEY) as file:
        check(len(zipfile.ZipFile(file).read("20")) == data.MIB, "the member")
    return spent | {"fetched": _loopback_mib() - before}


async def sync(client, options):
    with timed() as spent:
        check(await client.sync_up(options.folder, options.servers.with_name(options.folder)) == 0, "nothing to copy")
    return spent


async def long_sync(client, options):
    """Against nginx's fixed listing, with sparse files that a record says were synced. sts_sdk only."""
    from sts_sdk._transfer.folders.local_tree import state_at
    from sts_sdk._transfer.folders.record import SyncRecord

    bucket = client.client.bucket(f"from-page-{data.PAGES - options.pages}")
    with tempfile.TemporaryDirectory(dir=options.servers.parent) as folder:
        entries = [data.listed(0, index) for index in range(data.PAGE_KEYS)]
        record = SyncRecord(bucket._target.config.endpoints, bucket.name, "", os.path.realpath(folder))
        for page in range(data.PAGES - options.pages, data.PAGES):
            Path(folder, album := os.path.dirname(data.listed(page, 0)[0])).mkdir(parents=True)
            for key, size, _, etag in entries:
                with open(file := f"{folder}/{(name := f'{album}/{os.path.basename(key)}')}", "wb") as opened:
                    opened.truncate(size)
                record.add(name, etag, state_at(file))
        record.save()
        del record
        with timed() as spent:
            result = await bucket.sync_down("", folder)
    check(result.unchanged == options.pages * data.PAGE_KEYS, "nothing to copy")
    return spent


JOBS = {job.__name__: job for job in (read_file, parquet, zip_member, sync, long_sync)}
