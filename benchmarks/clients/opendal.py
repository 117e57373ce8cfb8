"""OpenDAL: one operator for all calls, with no layers. It sends no digest of an upload, and checks no download."""

import asyncio
import os
from contextlib import nullcontext
from functools import cache

import opendal

from ..rig.data import BUCKET, MIB, REGION
from . import CONNECTIONS
from .exchange import Exchange

# It has no file transfers, and by default uses one connection. Far away it gets 128 MiB in flight, our bound on RSS.
_FAR = {"chunk": 8 * MIB, "concurrent": 16}
_NEAR_UPLOAD = {"chunk": 8 * MIB, "concurrent": 8}


class Adapter:
    async def open(self, server, tasks, stack):
        self.server, self.exchange = server, Exchange(server, stack)
        if server.ca_file:  # It has no option for this.
            os.environ["SSL_CERT_FILE"] = server.ca_file
        keys = server.access_key, server.secret_key, server.session_token
        self.operator_for = cache(lambda bucket: self._operator(bucket, *keys))
        self.operator = self.operator_for(BUCKET)
        # The process can abort if Python exits while OpenDAL's threads still finish their last calls.
        stack.push_async_callback(asyncio.sleep, 0.05)
        if tasks > CONNECTIONS:  # It has no limit by default, and would open a socket for each task.
            self.slots, self.get = asyncio.Semaphore(CONNECTIONS), self._queued_get

    def _operator(self, bucket, access_key, secret_key, session_token):
        return opendal.AsyncOperator(
            "s3",
            bucket=bucket,
            endpoint=self.server.url,
            region=REGION,
            access_key_id=access_key,
            secret_access_key=secret_key,
            session_token=session_token,
            disable_config_load="true",
            disable_ec2_metadata="true",
        )

    async def get(self, key):
        return await self.operator.read(key)

    async def _queued_get(self, key):
        async with self.slots:
            return await self.operator.read(key)

    async def put(self, key, body):
        """It returns no ETag."""
        await self.operator.write(key, body)

    async def get_as(self, token, key):
        """An operator has one identity, but all of them share their connections."""
        return await self._operator(BUCKET, *await self.exchange.keys_for(token)).read(key)

    async def presign(self, key):
        return (await self.operator.presign_read(key, 600)).url

    async def list(self, bucket):
        count = 0
        # Its blocking iterator, since the other crosses threads for each entry.
        for entry in self.operator_for(bucket).to_operator().list("/", recursive=True):
            count += 1
            info = entry.metadata
            last = entry.path, info.content_length, info.last_modified, info.etag
        return count, last

    async def upload(self, key, path):
        with path.open("rb") as file:
            async with await self.operator.open(key, "wb", **_FAR if self.server.is_far else _NEAR_UPLOAD) as writer:
                while block := file.read(8 * MIB):
                    await writer.write(block)

    async def download(self, key, path):
        # Its blocking file reads into one buffer, which takes less CPU than async reads, ranges or parallel chunks.
        block, settings = memoryview(bytearray(MIB)), _FAR if self.server.is_far else {}
        with path.open("wb") as file, self.operator.to_operator().open(key, "rb", **settings) as reader:
            while count := reader.readinto(block):
                file.write(block[:count])

    def blocking_get(self):
        return nullcontext(self.operator.to_operator().read)
