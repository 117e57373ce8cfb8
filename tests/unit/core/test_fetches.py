"""A fetch that many callers wait on."""

import asyncio

import pytest

from sts_sdk import ClientCredentials, Policy, TransportError, WebIdentity
from sts_sdk._core.fetches import Demand, Fetches
from tests.support.scripted import HANG, until


async def test_one_caller_leaves_and_the_other_gets_the_result():
    fetches, demand, ready = Fetches(), Demand(), asyncio.Event()

    async def work():
        await demand.wait(ready.wait)
        return "result"

    first, second = [asyncio.create_task(fetches.start("key", work, demand).result()) for _ in range(2)]
    await until(lambda: demand.is_waiting)
    first.cancel()
    await asyncio.wait([first])
    ready.set()
    assert await second == "result"


@pytest.mark.parametrize("is_background", [False, True])
async def test_it_is_dropped_from_a_queue_when_the_last_caller_leaves(is_background):
    fetches, demand = Fetches(), Demand()
    demand.is_background = is_background
    fetch = fetches.start("key", lambda: demand.wait(asyncio.Event().wait), demand)
    caller = asyncio.create_task(fetch.result())
    await until(lambda: demand.is_waiting)
    caller.cancel()
    await asyncio.wait([caller])
    assert ("key" in fetches) is is_background
    fetch.stop()
    await asyncio.wait([fetch.task])


async def test_views_wait_on_one_request_to_the_provider_until_the_client_closes(server):
    server.on_s3 = lambda request: HANG
    client = server.client(WebIdentity(ClientCredentials(server.url, "me", "secret")))
    views = [client.with_policy(Policy.for_prefix("box", f"{name}/")) for name in "abc"]
    calls = [asyncio.create_task(view.credentials()) for view in views]
    await until(lambda: server.requests)
    await client.aclose()
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(error) for error in errors] == [TransportError] * 3
    assert len(server.requests) == 1
