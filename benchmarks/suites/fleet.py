"""Workers with a verifier and a shared cache, on MinIO and Valkey."""

import asyncio
import gc
import itertools
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from sts_sdk import Client, OidcVerifier, RedisCache, WebIdentity
from sts_sdk.testing import Sandbox

from ..rig import data
from ..rig.meters import check, memory_mib, repeat
from ..rig.servers import MINIO_ENV
from ..rig.tables import figure, table
from ..rig.valkey import Valkey
from . import flood

_WORKERS, _USERS, _MANY_USERS = 4, 2000, 10_000
_ROUNDS = 21


class Worker:
    """Each of its public methods runs in a new process."""

    def __init__(self, sandbox, options, tokens_file):
        self._url, self._role_arn = sandbox.endpoint, sandbox.role_arn
        self._options, self._tokens_file = options, tokens_file

    def _view(self, client, token):
        return client.with_identity(WebIdentity(token, role_arn=self._role_arn))

    async def _sign_in(self, client, start, stop):
        with self._tokens_file.open() as lines:  # read as they are needed, so that a kept token counts as memory
            tokens = itertools.islice(lines, start, stop)
            await repeat(lambda token: self._view(client, token).credentials(), 64, 500, tokens)

    async def exchanges(self, starts_at):
        """All workers meet the same users, in the same order and at the same time."""
        async with Client(self._url, **self._options) as client:
            await asyncio.sleep(starts_at - time.time())
            await self._sign_in(client, 0, _USERS)
            check(client.stats().identities == _USERS, "the number of users")
            return client.stats().exchanges

    async def kib_each(self):
        async with Client(self._url, **self._options) as client:
            await self._sign_in(client, _USERS, first := _USERS + 500)
            gc.collect()
            before = memory_mib()
            await self._sign_in(client, first, _MANY_USERS)
            gc.collect()
            return (memory_mib() - before) * 1024 / (_MANY_USERS - first)

    async def cpu_ratio(self):
        """The median, over pairs of rounds, of a cached user's GET with both on to that with both off."""

        async def cpu(client):
            async def get(_):
                check((await self._view(client, token).bucket(data.BUCKET).get("k")).data == data.SMALL, "the body")

            return (await repeat(get, 64, 0.3, itertools.count()))["cpu"]

        token = self._tokens_file.read_text().partition("\n")[0]
        async with Client(self._url, **self._options) as on, Client(self._url) as off:
            await (await self._view(off, token).create_bucket(data.BUCKET, exist_ok=True)).put("k", data.SMALL)
            return statistics.median([await cpu(on) / await cpu(off) for _ in range(_ROUNDS)])

    def run(self, name, *arguments):
        return asyncio.run(getattr(self, name)(*arguments))


def _in_processes(count, worker, *arguments):
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as processes:
        return [job.result() for job in [processes.submit(worker.run, *arguments) for _ in range(count)]]


def main(seconds):
    with Sandbox(server_env=MINIO_ENV) as sandbox, Valkey() as valkey, tempfile.TemporaryDirectory() as folder:
        options = {
            "verifier": OidcVerifier(sandbox.issuer.url, sandbox.issuer.client_id),
            "shared_cache": RedisCache(valkey.url, secret="a secret that serves for one run only"),
        }
        flooded = flood.run(sandbox, seconds, **options)
        (tokens := Path(folder, "tokens")).write_text("\n".join(sandbox.token(f"u{n}") for n in range(_MANY_USERS)))
        worker = Worker(sandbox, options, tokens)
        each = sum(_in_processes(_WORKERS, worker, "exchanges", time.time() + 3)) / _USERS
        [ratio], [kib] = _in_processes(1, worker, "cpu_ratio"), _in_processes(1, worker, "kib_each")
    bad, calls, p99 = f"{flooded.bad.total():,} bad tokens in {seconds} s", flooded.bad_exchanges, flooded.p99 * 1e3
    rows = [
        [f"Exchanges per user, with {_WORKERS} workers and {_USERS:,} users", f"{each:.3f}"],
        [f"STS calls for {bad}", calls],
        ["A good sign-in under that flood, p99", f"{figure(p99)} ms"],
        ["CPU of a cached user's GET, to that with both off", f"{ratio:.3f}"],
        ["Memory for a cached user", f"{figure(kib)} KiB"],
    ]
    return table("With a verifier and a shared cache", ["What", "Measured"], rows)
