"""A node of a real cluster that accepts connections and never answers."""

import asyncio

import pytest

from sts_sdk.testing import Sandbox

pytestmark = pytest.mark.slow


@pytest.mark.timeout(280)
@pytest.mark.waits(60)
async def test_a_paused_node_costs_a_bounded_wait():
    async with Sandbox(nodes=4) as sandbox, sandbox.client(sts_endpoint=None) as store:
        bucket = await store.create_bucket("load")
        await bucket.put("k", b"data")
        await asyncio.sleep(1)  # MinIO lets go of a write's lock after it has answered
        await asyncio.to_thread(sandbox.pause_node, 2)
        # The healthy nodes stall on their peer too, so one timeout is not enough.
        async with asyncio.timeout(225):
            reads = await asyncio.gather(*[bucket.get("k") for _ in range(4)])
        assert {got.data for got in reads} == {b"data"}
        assert sandbox.endpoints[2] in store.stats().nodes_down
