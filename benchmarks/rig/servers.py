"""The servers of a run, and the workers that are measured against them."""

import asyncio
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import boto3
from botocore.config import Config

from sts_sdk import WebIdentity
from sts_sdk.testing import Sandbox
from sts_sdk.testing._host.net import Port, wait_until_listening
from sts_sdk.testing._host.workspace import Workspace

from ..clients import BARE, OURS
from . import data, nginx
from .meters import check

# By default MinIO keeps deleted data for minutes, in which a run can fill a disk.
MINIO_ENV = {"MINIO_API_DELETE_CLEANUP_INTERVAL": "5s"}
ROUND_TRIP = 0.05
# After so many rounds, a peer stops if it has always cost this many times what the best peer does.
FAR_BEHIND = {1: 4, 2: 2}


@contextmanager
def running(rounds=None, quick=False, peers=None):
    with (
        closing(Workspace()) as workspace,
        Sandbox(server_env=MINIO_ENV) as plain,
        Sandbox(server_env=MINIO_ENV, tls=True) as tls,
    ):
        yield Servers(workspace, plain, tls, rounds, quick, peers)


class Servers:
    def __init__(self, workspace, plain, tls, rounds, quick, peers):
        self.rounds, self.quick, self.peers, self.plain = rounds, quick, peers, plain
        self._workspace, self.folder = workspace, workspace.folder
        os.environ["STS_SDK_SYNC_CACHE"] = str(self.folder / "sync-records")  # workers inherit it
        self.rounds_used, self._stored = set(), set()
        self._minios = [_root_client(sandbox) for sandbox in (plain, tls)]
        small = {"Bucket": data.BUCKET, "Body": data.SMALL, "ChecksumCRC32": data.crc32_header([data.SMALL])}
        for minio in self._minios:
            minio.create_bucket(Bucket=data.BUCKET)
            for number in range(data.STORED_KEYS):
                minio.put_object(Key=data.small_key(number), **small)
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

    def large_file(self, mib, copies=1):
        """A file of this size, made once."""
        if not (path := self.folder / f"{mib}.bin").exists():
            # Beside it there are one in each MinIO and the workers' copies, which MinIO frees a little late.
            if shutil.disk_usage(self.folder).free < (needed := (3 + 2 * copies) * mib * data.MIB):
                raise SystemExit(f"{needed >> 20:,} MiB must be free in {self.folder.parent}. Or set TMPDIR.")
            data.write_large(path, mib)
        return path

    def store_large(self, mib, has_tls, stored_with="crc32"):
        """Store that file once: in parts with a CRC32 of the whole, or in one piece whose ETag is its MD5."""
        if (mib, has_tls, stored_with) in self._stored:
            return
        minio, where = self._minios[has_tls], {"Bucket": data.BUCKET, "Key": data.large_key(mib, stored_with)}
        with self.large_file(mib).open("rb") as file:
            if stored_with == "md5":
                crc = None
                minio.put_object(Body=file, **where)
            else:
                crc = _store_in_parts(minio, where, file)
        check(minio.head_object(ChecksumMode="ENABLED", **where).get("ChecksumCRC32") == crc, "the stored CRC32")
        self._stored.add((mib, has_tls, stored_with))

    @contextmanager
    def large_object(self, mib, copies=1):
        """That file, and the same bytes in each MinIO, for as long as the block lasts."""
        path = self.large_file(mib, copies)
        for has_tls in (False, True):
            self.store_large(mib, has_tls)
        yield
        for minio in self._minios:
            minio.delete_object(Bucket=data.BUCKET, Key=data.large_key(mib))
        self._stored = {entry for entry in self._stored if entry[0] != mib}
        path.unlink()

    def store_small_files(self):
        """The folder `files`, and the same under that prefix in the plain MinIO. Made once."""
        if not (folder := self.folder / "files").exists():
            data.write_folder(folder)
            for file in folder.rglob("*.bin"):
                key, body = str(file.relative_to(self.folder)), file.read_bytes()
                crc = data.crc32_header([body])
                self._minios[0].put_object(Bucket=data.BUCKET, Key=key, Body=body, ChecksumCRC32=crc)

    def rounds_for(self, usual):
        """A job with one round is never repeated: it measures a size, which has no noise."""
        self.rounds_used.add(rounds := 1 if usual == 1 else self.rounds or (1 if self.quick else usual))
        return rounds

    def measure(self, job, clients, rounds=3, ranked_by=None, kept=(), **options):
        """Each client's medians. Every round gives each client a new process, in a new order.

        The order changes because a transfer's cost depends on the memory that the previous process freed.
        With `ranked_by`, peers that are far behind by that figure stop early, unless they are `kept`.
        """
        if self.quick:
            options["seconds"] = 0.3
        if ranked_by and self.peers is not None:
            clients = [client for client in clients if client in (OURS, *self.peers)]
        flags = [f"--{name}={value}" for name, value in options.items()]
        print(job, *flags, file=sys.stderr)
        results = {client: [] for client in clients}
        order = random.Random(0)
        for number in range(self.rounds_for(rounds)):
            if ranked_by and number in FAR_BEHIND:
                costs = {client: [run[ranked_by] for run in results[client]] for client in clients}
                clients = [client for client in clients if client in kept or goes_on(client, costs, number)]
            for client in order.sample(clients, len(clients)):
                command = [sys.executable, "-m", "benchmarks.rig.worker", self.file, job, client, *flags]
                results[client].append(json.loads(subprocess.check_output(command, timeout=600)))
        return {
            client: {name: statistics.median(run[name] for run in runs) for name in runs[0]} | {"rounds": len(runs)}
            for client, runs in results.items()
        }


def goes_on(client, costs, rounds_done):
    if client == BARE:  # only a yardstick
        return rounds_done < max(FAR_BEHIND)
    best = min(statistics.median(each) for name, each in costs.items() if name not in (OURS, BARE))
    return client == OURS or min(costs[client]) < FAR_BEHIND[rounds_done] * best


def _root_client(sandbox):
    root = sandbox.root_credentials
    return boto3.client(
        "s3",
        endpoint_url=sandbox.endpoint,
        region_name=data.REGION,
        verify=sandbox.ca_file and str(sandbox.ca_file),
        aws_access_key_id=root.access_key,
        aws_secret_access_key=root.secret_key,
        config=Config(request_checksum_calculation="when_required"),
    )


def _store_in_parts(minio, where, file):
    def blocks():
        file.seek(0)
        return iter(lambda: file.read(8 * data.MIB), b"")

    upload = minio.create_multipart_upload(ChecksumAlgorithm="CRC32", ChecksumType="FULL_OBJECT", **where)
    where, parts = where | {"UploadId": upload["UploadId"]}, []
    for number, block in enumerate(blocks(), 1):
        part = {"PartNumber": number, "ChecksumCRC32": data.crc32_header([block])}
        parts.append(part | {"ETag": minio.upload_part(Body=block, **part, **where)["ETag"]})
    whole = {"ChecksumCRC32": data.crc32_header(blocks()), "ChecksumType": "FULL_OBJECT"}
    minio.complete_multipart_upload(MultipartUpload={"Parts": parts}, **whole, **where)
    return whole["ChecksumCRC32"]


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
