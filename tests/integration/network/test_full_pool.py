"""Ordinary patterns that need a second connection, with every connection in use."""

import asyncio
import os

import httpx
import pytest

from sts_sdk import PreconditionFailed

DATA = os.urandom(17 << 20)
pytestmark = pytest.mark.parametrize("setup", ["minio", "minio+httpx"])


@pytest.fixture
async def narrow(sandbox, setup, bucket):
    """The bucket, through two connections. A deadlock shows as `pool_timeout`."""
    async with httpx.AsyncClient(verify=False) as http:
        options = {"http_client": http} if "httpx" in setup else {}
        async with sandbox.client(max_connections=2, pool_timeout=10, **options) as client:
            yield client.bucket(bucket.name)


@pytest.mark.slow
async def test_verified_reads_of_an_object_in_parts(narrow):
    async def streamed():
        async with narrow.stream("k", verify=True) as body:
            return b"".join([chunk async for chunk in body])

    await narrow.put("k", DATA)
    assert all(got.data == DATA for got in await asyncio.gather(*[narrow.get("k", verify=True) for _ in range(4)]))
    assert all(got == DATA for got in await asyncio.gather(*[streamed() for _ in range(4)]))


@pytest.mark.slow
async def test_streams_piped_into_uploads(narrow, witness):
    async def pipe(key):
        async with narrow.stream("source", range=(1, None)) as body:
            await narrow.put(key, body)

    witness.write("source", DATA)
    await asyncio.gather(*map(pipe, "abcd"))
    assert all(witness.read(key) == DATA[1:] for key in "abcd")


async def test_a_raw_write_just_after_a_412(narrow):
    await narrow.put("k", b"old")
    for _ in range(30):
        with pytest.raises(PreconditionFailed):
            await narrow.request("PUT", "k", headers={"If-None-Match": "*"}, body=b"new")
