"""boto3: one client, and its transfer manager's 10 threads with 8 MiB parts. Its calls block."""

from contextlib import closing, nullcontext

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config

from ..rig.data import BUCKET, MIB
from .botocore import arguments, config

# Fewer and larger writes than its default of 256 KiB.
_TRANSFERS = TransferConfig(io_chunksize=MIB)


class Adapter:
    async def open(self, server, tasks, stack):
        self.transfers = None if server.is_far else _TRANSFERS
        settings = Config(s3={"addressing_style": "path"}) if server.is_far else Config(**config(server))
        self.client = stack.enter_context(closing(boto3.client("s3", config=settings, **arguments(server))))

    async def upload(self, key, path):
        self.client.upload_file(str(path), BUCKET, key, Config=self.transfers)

    async def download(self, key, path):
        self.client.download_file(BUCKET, key, str(path), Config=self.transfers)

    def blocking_get(self):
        return nullcontext(lambda key: self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read())
