"""aiobotocore: one session, and one client for all calls of an identity. It has no file transfers."""

from aiobotocore.config import AioConfig
from aiobotocore.session import get_session

from ..rig.data import BUCKET
from . import CONNECTIONS
from .botocore import arguments, config


class Adapter:
    async def open(self, server, tasks, stack):
        self.server, self.session = server, get_session()
        self.client = await stack.enter_async_context(self._s3())
        sts = AioConfig(max_pool_connections=CONNECTIONS, parameter_validation=False)
        self.sts = await stack.enter_async_context(self.session.create_client("sts", config=sts, **arguments(server)))

    def _s3(self, **keys):
        settings = AioConfig(**config(self.server))
        return self.session.create_client("s3", config=settings, **arguments(self.server) | keys)

    async def get(self, key):
        return await (await self.client.get_object(Bucket=BUCKET, Key=key))["Body"].read()

    async def put(self, key, body):
        return (await self.client.put_object(Bucket=BUCKET, Key=key, Body=body))["ETag"]

    async def get_as(self, token, key):
        reply = await self.sts.assume_role_with_web_identity(
            RoleArn=self.server.role_arn, RoleSessionName="bench", WebIdentityToken=token
        )
        keys = reply["Credentials"]
        async with self._s3(
            aws_access_key_id=keys["AccessKeyId"],
            aws_secret_access_key=keys["SecretAccessKey"],
            aws_session_token=keys["SessionToken"],
        ) as client:
            return await (await client.get_object(Bucket=BUCKET, Key=key))["Body"].read()

    async def presign(self, key):
        return await self.client.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": key}, 600)

    async def list(self, bucket):
        count = 0
        async for page in self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket):
            for item in page["Contents"]:
                count += 1
                last = item["Key"], item["Size"], item["LastModified"], item["ETag"]
        return count, last
