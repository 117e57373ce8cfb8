"""miniopy-async on one plain aiohttp session: 100 connections in place of its 10, and no retry wrapper.

It signs the payload's SHA-256 over HTTP.
"""

import io
import ssl
from datetime import timedelta

import aiohttp
from miniopy_async import Minio
from miniopy_async.credentials import WebIdentityProvider

from ..rig.data import BUCKET, MIB, REGION
from . import CONNECTIONS

_LINK_LIFE = timedelta(seconds=600)


class Adapter:
    async def open(self, server, tasks, stack):
        self.server = server
        context = ssl.create_default_context(cafile=server.ca_file) if server.ca_file else True
        connector = aiohttp.TCPConnector(limit=CONNECTIONS, ssl=context)
        self.session = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        self.client = self._client(
            access_key=server.access_key, secret_key=server.secret_key, session_token=server.session_token
        )

    def _client(self, **keys):
        return Minio(self.server.host, secure=bool(self.server.ca_file), region=REGION, session=self.session, **keys)

    async def get(self, key):
        return await (await self.client.get_object(BUCKET, key)).read()

    async def put(self, key, body):
        return (await self.client.put_object(BUCKET, key, io.BytesIO(body), len(body))).etag

    async def get_as(self, token, key):
        async def jwt():
            return {"id_token": token}

        provider = WebIdentityProvider(jwt, self.server.url, role_arn=self.server.role_arn, session=self.session)
        return await (await self._client(credentials=provider).get_object(BUCKET, key)).read()

    async def presign(self, key):
        return await self.client.presigned_get_object(BUCKET, key, _LINK_LIFE)

    async def list(self, bucket):
        count = 0
        async for item in self.client.list_objects(bucket, recursive=True):
            count += 1
            last = item.object_name, item.size, item.last_modified, item.etag
        return count, last

    async def upload(self, key, path):
        await self.client.fput_object(BUCKET, key, str(path), part_size=8 * MIB, num_parallel_uploads=8)

    async def download(self, key, path):
        await self.client.fget_object(BUCKET, key, str(path))
