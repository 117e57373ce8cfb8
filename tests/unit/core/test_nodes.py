"""Choosing among the nodes of a cluster, with faults on demand."""

import asyncio
import itertools

import pytest

from sts_sdk import TransportError, WebIdentity
from sts_sdk._core import nodes
from tests.support.scripted import CLOSE, HANG, Answer, error, sts_error, until


@pytest.fixture
async def other(server):
    async with type(server)() as second:
        yield second


async def test_the_least_busy_node_gets_the_request(server, other):
    server.on_s3 = HANG
    bucket = server.bucket(endpoint=[server.url, other.url])
    stuck = asyncio.create_task(bucket.get("k"))
    await until(lambda: server.requests)
    for _ in range(10):
        await bucket.get("k")
    assert (len(server.requests), len(other.requests)) == (1, 10)
    stuck.cancel()


@pytest.mark.parametrize(
    "fault", [CLOSE, HANG, error(503, "XMinioServerNotInitialized", Retry_After=60)], ids=["dead", "paused", "booting"]
)
async def test_a_failing_node_is_skipped_and_tried_again_later(server, other, fault, caplog, monkeypatch):
    server.on_s3, events = fault, []
    client = server.client(
        endpoint=[server.url, other.url], timeout=0.2, on_event=lambda event: events.append(event.kind)
    )
    now, ticks = 0.0, itertools.count(1)  # the nodes' clock moves only when we say so
    monkeypatch.setattr(nodes, "monotonic", lambda: now + next(ticks) / 1e6)
    for _ in range(20):
        await client.bucket("box").put("k", b"x")
    assert (len(server.requests), client.stats().nodes_down) == (1, (server.url,))
    assert f"node_down: endpoint={server.url}" in caplog.text
    server.on_s3 = server.like_a_store
    now += 1.05
    for _ in range(20):
        await client.bucket("box").put("k", b"x")
    assert (len(server.requests), client.stats().nodes_down, events.count("node_up")) == (11, (), 1)


@pytest.mark.parametrize(
    "fault", [CLOSE, Answer(503), sts_error(400, "InvalidParameterValue", "RoleARN x is not defined")]
)
async def test_exchanges_fail_over(server, other, fault):
    server.on_sts = fault
    assert await server.client(WebIdentity("t"), endpoint=[server.url, other.url]).credentials()
    assert (len(server.exchanges), len(other.exchanges)) == (1, 1)


async def test_a_node_that_is_behind_causes_no_exchange(server, other):
    other.on_s3 = error(403, "InvalidAccessKeyId")
    bucket = server.user_bucket(endpoint=[server.url, other.url])
    for _ in range(5):
        await asyncio.gather(*[bucket.get("k") for _ in range(20)])
    assert len(server.exchanges) + len(other.exchanges) == 1
    assert len(other.requests) <= 10


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.slow
async def test_a_cluster_that_is_slow_gets_more_time_but_not_for_ever(server, other):
    server.on_s3 = other.on_s3 = Answer(body="late", delay=0.6)
    bucket = server.bucket(endpoint=[server.url, other.url], timeout=0.25)
    assert (await bucket.get("k")).data == b"late"
    server.on_s3 = other.on_s3 = HANG
    server.requests.clear()
    other.requests.clear()
    with pytest.raises(TransportError, match="silent for 1 s"):
        await bucket.get("k")
    assert len(server.requests) + len(other.requests) == 4
