"""obstore: one store for all calls. It signs the payload's SHA-256 by default."""

import asyncio
from contextlib import nullcontext
from datetime import timedelta
from functools import cache
from pathlib import Path

import obstore
from obstore.store import S3Store

from ..rig.data import BUCKET, MIB, PAGE_KEYS, REGION
from . import CONNECTIONS
from .exchange import Exchange

_LINK_LIFE = timedelta(seconds=600)


class Adapter:
    async def open(self, server, tasks, stack):
        self.server, self.exchange = server, Exchange(server, stack)
        keys = server.access_key, server.secret_key, server.session_token
        self.store_for = cache(lambda bucket: self._store(bucket, *keys))
        self.store = self.store_for(BUCKET)
        # The process can abort if Python exits while obstore's threads still finish their last calls.
        stack.push_async_callback(asyncio.sleep, 0.1)
        if tasks > CONNECTIONS:  # It has no limit of its own, and would open a socket for each task.
            self.slots, self.get = asyncio.Semaphore(CONNECTIONS), self._queued_get

    def _store(self, bucket, access_key, secret_key, session_token):
        ca_file = self.server.ca_file
        return S3Store(
            bucket,
            endpoint=self.server.url,
            region=REGION,
            access_key_id=access_key,
            secret_access_key=secret_key,
            session_token=session_token,
            client_options={"root_certificate": Path(ca_file).read_text()} if ca_file else {"allow_http": True},
        )

    async def get(self, key):
        return await (await obstore.get_async(self.store, key)).bytes_async()

    async def _queued_get(self, key):
        async with self.slots:
            return await Adapter.get(self, key)

    async def put(self, key, body):
        return (await obstore.put_async(self.store, key, body))["e_tag"]

    async def get_as(self, token, key):
        """A store has one identity, so each user needs a new one, with a connection of its own."""
        keys = await self.exchange.keys_for(token)
        return await (await obstore.get_async(self._store(BUCKET, *keys), key)).bytes_async()

    async def presign(self, key):
        # With ready credentials nothing blocks, and this avoids a switch to another thread.
        return obstore.sign(self.store, "GET", key, _LINK_LIFE)

    async def list(self, bucket):
        count = 0
        async for chunk in obstore.list(self.store_for(bucket), chunk_size=PAGE_KEYS):
            for item in chunk:
                count += 1
                last = item["path"], item["size"], item["last_modified"], item["e_tag"]
        return count, last

    async def upload(self, key, path):
        tuned = {} if self.server.is_far else {"chunk_size": 8 * MIB, "max_concurrency": 8}
        await obstore.put_async(self.store, key, path, **tuned)

    async def download(self, key, path):
        # On loopback this takes less CPU than parallel ranges or other chunk sizes, and about as long.
        with path.open("wb") as file:
            async for chunk in (await obstore.get_async(self.store, key)).stream(min_chunk_size=MIB):
                file.write(chunk)

    def blocking_get(self):
        return nullcontext(lambda key: obstore.get(self.store, key).bytes())
