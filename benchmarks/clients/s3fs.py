"""s3fs with its defaults."""

import s3fs

from ..rig.data import BUCKET, REGION


class Adapter:
    async def open(self, server, tasks, stack):
        keys = {"key": server.access_key, "secret": server.secret_key, "token": server.session_token}
        self.protocol = "s3"
        self.storage_options = {**keys, "endpoint_url": server.url, "client_kwargs": {"region_name": REGION}}

    def open_file(self, key):
        return s3fs.S3FileSystem(**self.storage_options).open(f"{BUCKET}/{key}")
