"""The servers of a run, and the workers that are measured against them."""

import asyncio
import io
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import urllib3
from minio import Minio

from sts_sdk import WebIdentity
from sts_sdk.testing import Sandbox
from sts_sdk.testing._host.net import Port, wait_until_listening
from sts_sdk.testing._host.workspace import Workspace

from . import data, nginx

# By default MinIO keeps deleted data for minutes, in which a run can fill a disk.
MINIO_ENV = {"MINIO_API_DELETE_CLEANUP_INTERVAL": "5s"}
ROUND_TRIP = 0.05


@contextmanager
def running(rounds=None, quick=False):
    with (
        closing(Workspace()) as workspace,
        Sandbox(server_env=MINIO_ENV) as plain,
        Sandbox(server_env=MINIO_ENV, tls=True) as tls,
    ):
        yield Servers(workspace, plain, tls, rounds, quick)


class Servers:
    def __init__(self, workspace, plain, tls, rounds, quick):
        self.rounds, self.quick, self.plain = rounds, quick, plain
        self._workspace, self.folder = workspace, workspace.folder
        os.environ["STS_SDK_SYNC_CACHE"] = str(self.folder / "sync-records")  # workers inherit it
        self._minios = [_root_client(sandbox) for sandbox in (plain, tls)]
        for minio in self._minios:
            minio.make_bucket(data.BUCKET)
            for number in range(data.STORED_KEYS):
                minio.put_object(data.BUCKET, data.small_key(number), io.BytesIO(data.SMALL), len(data.SMALL))
        found = {"minio": asyncio.run(_sign_in(plain)), "minio-tls": asyncio.run(_sign_in(tls))}
        found |= nginx.start(workspace, found["minio"])
        for name, near in (("far", "minio"), ("far-tls", "minio-tls"), ("strict-far", "strict")):
            found[name] = self._far_from(found[near], 1e6)
        found["slow"] = self._far_from(found["minio"], 2)
        self.file = self.folder / "servers.json"
        self.file.write_text(json.dumps(found))

    def _far_from(self, server, mib_in_all):
        start, _, port = server["url"].rpartition(":")
        with closing(Port()) as own:
            settings = [str(value) for value in (port, own.number, ROUND_TRIP, 8, mib_in_all)]
            command = [sys.executable, Path(__file__).with_name("distance.py"), *settings]
            relay = self._workspace.spawn(command, {}, self.folder / "relay.log")
            if not wait_until_listening(relay, own.number):
                raise SystemExit(f"the relay did not start:\n{(self.folder / 'relay.log').read_text()}")
        return server | {"url": f"{start}:{own.number}", "is_far": True}

    @contextmanager
    def large_object(self, mib, copies=1):
        """A file of this size, and the same bytes in each MinIO."""
        # Beside those three there are the workers' copies, which MinIO frees a little late.
        needed = (3 + 2 * copies) * mib * data.MIB
        if shutil.disk_usage(self.folder).free < needed:
            raise SystemExit(f"{needed >> 20:,} MiB must be free in {self.folder.parent}. TMPDIR names another place.")
        path = self.folder / f"{mib}.bin"
        data.write_large(path, mib)
        for minio in self._minios:
            minio.fput_object(data.BUCKET, data.large_key(mib), str(path), part_size=8 * data.MIB)
        yield
        for minio in self._minios:
            minio.remove_object(data.BUCKET, data.large_key(mib))
        path.unlink()

    @contextmanager
    def small_files(self):
        """The folder `files`, and the same under that prefix in the plain MinIO."""
        data.write_folder(folder := self.folder / "files")
        for file in folder.rglob("*.bin"):
            self._minios[0].fput_object(data.BUCKET, str(file.relative_to(self.folder)), str(file))
        yield
        shutil.rmtree(folder)

    def rounds_for(self, usual):
        """A job with one round is never repeated: it measures a size, which has no noise."""
        return 1 if usual == 1 else self.rounds or (1 if self.quick else usual)

    def measure(self, job, clients, rounds=3, **options):
        """Each client's medians. Every round gives each client a new process, in a new order.

        The order changes because a transfer's cost depends on the memory that the previous process freed.
        """
        if self.quick:
            options["seconds"] = 0.3
        flags = [f"--{name}={value}" for name, value in options.items()]
        print(job, *flags, file=sys.stderr)
        results = {client: [] for client in clients}
        order = random.Random(0)
        for _ in range(self.rounds_for(rounds)):
            for client in order.sample(clients, len(clients)):
                command = [sys.executable, "-m", "benchmarks.rig.worker", self.file, job, client, *flags]
                results[client].append(json.loads(subprocess.check_output(command, timeout=600)))
        return {
            client: {name: statistics.median(run[name] for run in runs) for name in runs[0]}
            for client, runs in results.items()
        }


def _root_client(sandbox):
    root, http = sandbox.root_credentials, urllib3.PoolManager(ca_certs=sandbox.ca_file)
    host = sandbox.endpoint.partition("//")[2]
    return Minio(host, root.access_key, root.secret_key, secure=bool(sandbox.ca_file), http_client=http)


async def _sign_in(sandbox):
    """MinIO copies the claims into the session token, so a padding claim brings that to the usual length."""

    async def exchange(padding):
        token = sandbox.token("bench", ttl=12 * 3600, padding="x" * padding)
        async with sandbox.client(identity=WebIdentity(token, role_arn=sandbox.role_arn)) as client:
            return token, await client.credentials()

    _, keys = await exchange(0)
    token, keys = await exchange((data.TOKEN_BYTES - len(keys.session_token)) * 3 // 4)
    return {
        "url": sandbox.endpoint,
        "direct_host": sandbox.endpoint.partition("//")[2],
        "ca_file": sandbox.ca_file and str(sandbox.ca_file),
        "token": token,
        "role_arn": sandbox.role_arn,
        "access_key": keys.access_key,
        "secret_key": keys.secret_key,
        "session_token": keys.session_token,
    }
