"""Mixed work on MinIO with 5 s credentials, random cancellations and cut connections."""

import asyncio
import filecmp
import gc
import itertools
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from sts_sdk import Client, WebIdentity
from sts_sdk.testing import Sandbox

from ..rig import data
from ..rig.meters import memory_mib, open_files
from ..rig.servers import MINIO_ENV
from ..rig.tables import figure, table

_USERS = 6
_SMALL_TASKS = 16
_LARGE_TASKS = 2
_LARGE_MIB = 24
_CANCEL_SHARE = 0.15
_ERRORS_SHOWN = 20


class Soak:
    """No key is used twice: a cancelled write may still land, later than the next one."""

    def __init__(self, folder):
        self.folder = folder
        self.counts, self.errors = Counter(), Counter()
        self.large_keys, self.samples = [], {}
        self._numbers = itertools.count()

    async def call(self, awaitable, usual_seconds=0.05):
        """The result, or None after an error or a cancellation."""
        self.counts["calls"] += 1
        limit = asyncio.timeout(random.uniform(0, usual_seconds) if random.random() < _CANCEL_SHARE else None)
        try:
            async with limit:
                return await awaitable
        except Exception as error:
            if isinstance(error, TimeoutError) and limit.expired():
                self.counts["cancelled"] += 1
            else:
                self.errors[name := type(error).__name__] += 1
                if self.errors[name] <= _ERRORS_SHOWN:
                    print(f"{name}: {error}", file=sys.stderr)
        return None

    def compare(self, same):
        self.counts["right" if same else "wrong"] += 1

    async def small(self, bucket):
        key, body = f"small/{next(self._numbers)}/object", random.randbytes(random.choice([0, 100, 4096, 300_000]))
        if await self.call(bucket.put(key, body)) is not None:
            if (got := await self.call(bucket.get(key))) is not None:
                self.compare(got.data == body)
            if (streamed := await self.call(_read(bucket, key))) is not None:
                self.compare(streamed == body)
            if (entries := await self.call(_list(bucket, key))) is not None:
                self.compare(entries == [(key, len(body))])
        await self.call(bucket.delete(key))

    async def large(self, bucket):
        number = next(self._numbers)
        self.large_keys.append(key := f"large/{number}")
        source, copy = self.folder / f"{number}.sent", self.folder / f"{number}.received"
        await asyncio.to_thread(data.write_large, source, _LARGE_MIB)
        if (written := await self.call(bucket.upload_file(key, source), 1)) is not None:
            self.counts["multipart"] += "-" in written.etag
            if await self.call(bucket.download_file(key, copy), 0.5) is not None:
                self.compare(await asyncio.to_thread(filecmp.cmp, source, copy, shallow=False))
        await self.call(bucket.delete(key))
        source.unlink()
        copy.unlink(missing_ok=True)

    def sample(self, moment):
        gc.collect()
        self.samples[moment] = [figure(memory_mib()), len(open_files()), len(asyncio.all_tasks()) - 1]

    async def run(self, sandbox, url, seconds):
        async def work(step):
            while time.monotonic() < deadline:
                await step(random.choice(buckets))

        self.sample("Before the client")

        def note(event):
            if event.kind == "retry" and event.details["operation"] == "CreateMultipartUpload":
                self.counts["creations"] += 1

        async with Client(url, on_event=note) as client:
            tokens = [partial(sandbox.token, f"user{number}", ttl=5) for number in range(_USERS)]
            users = [client.with_identity(WebIdentity(token, role_arn=sandbox.role_arn)) for token in tokens]
            await users[0].create_bucket(data.BUCKET, exist_ok=True)
            buckets = [user.bucket(data.BUCKET) for user in users]
            deadline = time.monotonic() + seconds
            async with asyncio.timeout(seconds + 120), asyncio.TaskGroup() as group:
                for step in [self.small] * _SMALL_TASKS + [self.large] * _LARGE_TASKS:
                    group.create_task(work(step))
                for moment, share in (("Start", 0.05), ("Middle", 0.45), ("End", 0.45)):
                    await asyncio.sleep(seconds * share)
                    self.sample(moment)
            await asyncio.sleep(2)  # for aborts and refreshes in the background
            self.sample("Idle")
            stats = client.stats()
        self.sample("Closed")
        return stats


async def _read(bucket, key):
    async with bucket.stream(key) as stream:
        return b"".join([chunk async for chunk in stream])


async def _list(bucket, prefix):
    return [(item.key, item.size) async for item in bucket.list(prefix)]


def _uploads_left(sandbox, keys):
    import boto3  # after measuring, so that it does not affect the samples

    root = sandbox.root_credentials
    witness = boto3.client(
        "s3",
        endpoint_url=sandbox.endpoint,
        region_name=data.REGION,
        aws_access_key_id=root.access_key,
        aws_secret_access_key=root.secret_key,
    )
    count = 0
    for key in keys:  # MinIO lists uploads by their whole key, not by a prefix.
        for upload in witness.list_multipart_uploads(Bucket=data.BUCKET, Prefix=key).get("Uploads", ()):
            with suppress(witness.exceptions.NoSuchUpload):  # It also lists some that have ended.
                witness.list_parts(Bucket=data.BUCKET, Key=key, UploadId=upload["UploadId"])
                count += 1
    return count


def main(seconds):
    with Sandbox(server_env=MINIO_ENV) as sandbox, tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder))
        command = [sys.executable, "-m", "benchmarks.rig.relay", str(urlsplit(sandbox.endpoint).port)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
            stats = asyncio.run(soak.run(sandbox, f"http://127.0.0.1:{int(relay.stdout.readline())}", seconds))
            cuts = int(relay.communicate(timeout=30)[0])
        counts = {
            "Calls": soak.counts["calls"],
            "Calls cancelled": soak.counts["cancelled"],
            "Connections cut": cuts,
            "Retries": stats.retries,
            "Exchanges": stats.exchanges,
            "Multipart uploads completed": soak.counts["multipart"],
            "Results verified": soak.counts["right"],
            "Results with wrong bytes": soak.counts["wrong"],
            "Errors": soak.errors.total(),
            **{f"Errors: {name}": count for name, count in soak.errors.most_common()},
            "Connections still in use": stats.connections_in_use,
            "Upload creations sent again": soak.counts["creations"],
            "Uploads left behind": _uploads_left(sandbox, soak.large_keys),
            "Temporary files left behind": len(list(soak.folder.iterdir())),
        }
    text = table(f"Soak of {seconds} s", ["What", "Count"], [[name, f"{count:,}"] for name, count in counts.items()])
    samples = [[moment, *values] for moment, values in soak.samples.items()]
    text += "\n\n" + table("The process during the soak", ["Moment", "RSS, MiB", "Open files", "Tasks"], samples)
    if soak.counts["wrong"] or soak.errors:
        raise SystemExit(f"{text}\n\nThe soak saw errors or wrong bytes.")
    return text
