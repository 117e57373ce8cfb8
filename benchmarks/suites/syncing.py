"""A second sync of an unchanged folder, beside s5cmd, which compares only sizes and times."""

import asyncio
import shutil

from sts_sdk import Client

from ..clients import OURS
from ..rig import data
from ..rig.tables import figure, table


async def _with_bucket(servers, call):
    async with Client(servers.plain.endpoint, servers.plain.root_credentials) as client:
        await asyncio.sleep(1)  # s5cmd sends a file again if its object is not newer
        await call(client.bucket(data.BUCKET))


def _write_large(folder, count, mib):
    folder.mkdir()
    for number in range(count):
        data.write_large(folder / f"{number}.bin", mib)


def sync(servers):
    def compare(title, name, write):
        write(folder := servers.folder / name)
        asyncio.run(_with_bucket(servers, lambda bucket: bucket.sync_up(name, folder)))
        for server, place in (("minio", "near"), ("far", "50 ms away")):
            # The record belongs to an endpoint, so this is the first sync there. It reads every file.
            servers.measure("sync", [OURS], 1, server=server, folder=name)
            got = servers.measure("sync", [OURS, "s5cmd"], 5, server=server, folder=name)
            ours, theirs, peak = got[OURS]["wall"], got["s5cmd"]["wall"], got[OURS]["peak"]
            ratio = f"{theirs / ours:.2f}"
            rows.append([f"{title}, {place}", figure(ours), figure(theirs), ratio, figure(peak)])
        shutil.rmtree(folder)
        asyncio.run(_with_bucket(servers, lambda bucket: bucket.delete_folder(name)))

    rows, (files, large, mib) = [], (2000, 4, 32) if servers.quick else (20_000, 20, 256)
    if shutil.disk_usage(servers.folder).free < (needed := 3 * large * mib * data.MIB):
        raise SystemExit(f"{needed >> 20:,} MiB must be free in {servers.folder.parent}. TMPDIR names another place.")
    compare(f"{files:,} files of 8 KiB", "small", lambda folder: data.write_folder(folder, files))
    compare(f"{large} files of {mib} MiB", "large", lambda folder: _write_large(folder, large, mib))
    got = servers.measure("long_sync", [OURS], 1, pages=files // 100)[OURS]
    peak = got["peak"]
    rows.append([f"{10 * files:,} files, on nginx", figure(got["wall"]), "", "", figure(peak)])
    columns = ["Folder", f"{OURS}, s", "s5cmd, s", "Our ratio", "Peak RSS, MiB"]
    return table("A second sync of an unchanged folder", columns, rows)
