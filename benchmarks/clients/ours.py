"""sts_sdk with default settings. It runs on a web identity, while the peers are handed ready credentials."""

import ssl
from contextlib import contextmanager

from sts_sdk import Client, WebIdentity

from ..rig.data import BUCKET


class Adapter:
    async def open(self, server, tasks, stack):
        self.server = server
        self.client = await stack.enter_async_context(self._build(Client))
        self.bucket = self.client.bucket(BUCKET)

    def _build(self, kind):
        server = self.server
        context = ssl.create_default_context(cafile=server.ca_file) if server.ca_file else None
        return kind(server.url, WebIdentity(server.token, role_arn=server.role_arn), ssl_context=context)

    async def get(self, key):
        return (await self.bucket.get(key)).data

    async def put(self, key, body):
        return (await self.bucket.put(key, body)).etag

    def view(self, token):
        return self.client.with_identity(WebIdentity(token, role_arn=self.server.role_arn))

    async def get_as(self, token, key):
        return (await self.view(token).bucket(BUCKET).get(key)).data

    async def presign(self, key):
        return (await self.bucket.presign_get(key, expires=600)).url

    async def list(self, bucket):
        count = 0
        async for item in self.client.bucket(bucket).list():
            count += 1
            last = item.key, item.size, item.last_modified, item.etag
        return count, last

    async def upload(self, key, path):
        await self.bucket.upload_file(key, path)

    async def download(self, key, path):
        await self.bucket.download_file(key, path)

    async def upload_folder(self, prefix, path):
        await self.bucket.upload_folder(prefix, path)

    async def download_folder(self, prefix, path):
        await self.bucket.download_folder(prefix, path)

    async def sync_up(self, prefix, path):
        return len((await self.bucket.sync_up(prefix, path)).copied)

    protocol = "sts"

    @property
    def storage_options(self):
        return {"client": self.client}

    def open_file(self, key):
        from sts_sdk import blocking

        return blocking.Bucket(self.bucket).open(key)

    @contextmanager
    def blocking_get(self):
        from sts_sdk import blocking

        with self._build(blocking.Client) as client:
            bucket = client.bucket(BUCKET)
            yield lambda key: bucket.get(key).data
