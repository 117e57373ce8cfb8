"""A script's work, 50 ms from the store, beside s3fs with its defaults."""

import asyncio
import random
import zipfile

from sts_sdk import Client

from ..clients import OURS
from ..rig import data
from ..rig.script_jobs import PARQUET_KEY, ZIP_KEY
from ..rig.tables import figure, table
from .headline import FAR_MIB as MIB


async def _store_inputs(servers):
    import numpy
    import pandas

    folder = servers.folder
    numbers = numpy.random.default_rng(0).random((MIB * data.MIB // 8 // 40, 40))
    pandas.DataFrame(numbers).add_prefix("c").to_parquet(folder / PARQUET_KEY, use_dictionary=False)
    with zipfile.ZipFile(folder / ZIP_KEY, "w") as archive:
        for number in range(64):
            archive.writestr(str(number), random.randbytes(data.MIB))
    async with Client(servers.plain.endpoint, servers.plain.root_credentials) as client:
        bucket = client.bucket(data.BUCKET)
        for key in (PARQUET_KEY, ZIP_KEY):
            await bucket.upload_file(key, folder / key)


def scripts(servers):
    def row(title, job, peer, rounds=3):
        got = servers.measure(job, [OURS, peer], rounds, mib=MIB, server="far")
        ours, theirs = got[OURS]["wall"], got[peer]["wall"]
        rows.append([f"{title}, s", figure(ours), f"{peer}: {figure(theirs)}"])

    rows = []
    asyncio.run(_store_inputs(servers))
    with servers.large_object(MIB):
        row(f"Read {MIB} MiB in order through `open`", "read_file", "s3fs", rounds=1)
    row(f"Two of 40 columns of a Parquet file of {MIB} MiB", "parquet", "s3fs")
    got = servers.measure("zip_member", [OURS, "s3fs"], 1, server="far")
    ours, theirs = got[OURS]["fetched"], got["s3fs"]["fetched"]
    title = "One 1 MiB member of a 64 MiB zip, MiB fetched"
    rows.append([title, figure(ours), f"s3fs: {figure(theirs)}"])
    return table("Scripts, 50 ms from the store", ["Work", OURS, "Peer"], rows)
