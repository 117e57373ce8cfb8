"""A worker of a fleet. For each line of tokens on stdin it prints a link for each, and its count of exchanges."""

import asyncio
import json
import sys

from sts_sdk import Client, RedisCache, WebIdentity
from sts_sdk._auth.cache import fleet

fleet.WAIT_SECONDS = 10  # On a busy machine, a healthy cache would count as down.


async def main(endpoint, sts_endpoint, role_arn, url):
    async def link(token):
        bucket = client.with_identity(WebIdentity(token, role_arn=role_arn)).bucket("photos")
        return (await bucket.presign_get("a", expires=60, stable_for=6 * 86400)).url

    async with Client(endpoint, sts_endpoint=sts_endpoint, shared_cache=RedisCache(url, secret="s" * 32)) as client:
        print(flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            links = await asyncio.gather(*map(link, line.split()))
            print(json.dumps([links, client.stats().exchanges]), flush=True)


asyncio.run(main(*sys.argv[1:]))
