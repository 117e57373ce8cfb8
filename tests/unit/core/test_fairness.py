"""What one user's calls meet does not slow or evict another, and all users together stay within the limits."""

import asyncio
import base64
import json
import random
from collections import Counter

import pytest
from starlette.requests import Request

from sts_sdk import BatchError, Credentials, Policy, ServiceError, WebIdentity
from sts_sdk._auth.cache import eviction
from sts_sdk._auth.cache.local import _size_of
from sts_sdk._auth.link_identity import LinkIdentity
from sts_sdk._base.semaphore import FairSemaphore
from sts_sdk._core import loop_state, retry
from sts_sdk._http.reply import SMALL_READ
from sts_sdk._transfer.download.read_ahead import ReadAhead
from sts_sdk._transfer.jobs.limiter import limiter_of
from sts_sdk._transfer.jobs.tuner import START
from sts_sdk.interop.fastapi import object_response
from tests.support.scripted import HANG, error, listing, stored, until

MIB = 1 << 20


def token(subject, issuer="https://a.example", **claims):
    payload = json.dumps({"iss": issuer, "sub": subject, **claims}).encode()
    return f"e30.{base64.urlsafe_b64encode(payload).decode().rstrip('=')}.c2ln"


def view(client, subject, **claims):
    return client.with_identity(WebIdentity(token(subject, **claims)))


def keys(client, name):
    return client.with_identity(Credentials(name, "secret")).bucket("box")


@pytest.fixture
def store(server):
    """A client whose store names no subject, so that the token's counts."""
    server.on_sts = lambda request: server.grant(request, subject="")
    return lambda **options: server.client(None, dialect="aws", **options)


@pytest.fixture
def folder(tmp_path):
    for number in range(30):
        (tmp_path / str(number)).write_bytes(b"x")
    return tmp_path


@pytest.fixture
async def background():
    tasks = []
    yield lambda *calls: tasks.extend(map(asyncio.ensure_future, calls))
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def for_alice(server, answer, for_others=None):
    """Answer so for the keys under `alice/`, and return a function that counts those requests."""

    def is_hers(request):
        return request.path.startswith("/box/alice/") and request.method != "HEAD"

    def reply(request):
        if request.method == "HEAD" or "list-type" in request.query:
            return error(404, "NoSuchKey") if request.method == "HEAD" else listing([])
        return answer if is_hers(request) else for_others(request) if for_others else server.like_a_store(request)

    server.on_s3 = reply
    return lambda: sum(map(is_hers, server.requests))


async def test_a_stalled_folder_does_not_hold_up_another_users(server, store, folder, background):
    async def six_at_once(request):
        await together.wait()
        return stored(b"")

    client, stalled, together = store(), for_alice(server, HANG, six_at_once), asyncio.Barrier(6)
    background(view(client, "alice").bucket("box").upload_folder("alice/", folder))
    await until(lambda: stalled() >= START)
    assert await asyncio.wait_for(view(client, "bob").bucket("box").upload_folder("bob/", folder), 10) == 30


async def test_throttling_narrows_all_views_of_that_user_and_nobody_else(server, store, folder):
    client = store(max_attempts=1)
    for_alice(server, error(429, "SlowDown"))
    with pytest.raises((ServiceError, BatchError)):
        await view(client, "alice").bucket("box").upload_folder("alice/", folder)
    views = {
        "her other token": view(client, "alice", jti="2"),
        "her policy": view(client, "alice").with_policy(Policy.for_prefix("box", "alice/")),
        "her keys": client.with_identity(await view(client, "alice").credentials()),
        "bob": view(client, "bob"),
        "another provider's alice": view(client, "alice", issuer="https://b.example"),
    }
    await asyncio.gather(*[one.credentials() for one in views.values()])
    narrowed = {name for name, one in views.items() if limiter_of(one.bucket("box")._target).concurrency < START}
    assert narrowed == {"her other token", "her policy", "her keys"}


@pytest.mark.parametrize("stalled_users", [1, 2])
async def test_stalled_users_leave_connections_to_others(server, store, background, stalled_users):
    client, stalled = store(max_connections=40), for_alice(server, HANG)
    background(*[keys(client, f"A{user}").get("alice/k") for user in range(stalled_users) for _ in range(50)])
    await until(lambda: stalled() >= 32)
    assert (await asyncio.wait_for(keys(client, "BOB").get("bob/k"), 10)).data == b"data"


@pytest.mark.parametrize("users", [0, 30], ids=["a client with no views", "many users"])
async def test_max_connections_is_reached_and_kept(server, background, users):
    client, stalled = server.client(max_connections=10), for_alice(server, HANG)
    buckets = [keys(client, f"U{user}") for user in range(users)] or [client.bucket("box")] * 30
    background(*[bucket.get("alice/k") for bucket in buckets])
    await until(lambda: stalled() >= 10)
    assert client.stats().requests_waiting == 20


async def test_stalled_downloads_leave_memory_to_others(server, store, background, tmp_path):
    client, stalled = store(), for_alice(server, HANG)
    background(*[keys(client, "ALICE").download_file("alice/k", tmp_path / str(number)) for number in range(40)])
    await until(lambda: stalled() and client._s3.runtime.loop_state().memory.semaphore.waiting + stalled() == 40)
    await asyncio.wait_for(keys(client, "BOB").download_file("bob/k", tmp_path / "bob"), 10)
    assert (tmp_path / "bob").read_bytes() == b"data"


async def test_a_users_stalled_producer_does_not_block_their_large_part(server, store, background):
    bucket, is_stalled = keys(store(transfer_memory=16 * MIB), "ALICE"), asyncio.Event()

    async def phone():
        yield bytes(MIB)
        is_stalled.set()
        await asyncio.Event().wait()

    background(bucket.put("slow", phone()))
    await is_stalled.wait()
    await asyncio.wait_for(bucket.put("k", bytearray(8 * MIB), checksum="none"), 10)


async def test_a_throttled_user_does_not_spend_anothers_retries(server, store, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY", 0)
    client = store(max_attempts=2)
    for_alice(server, error(429, "SlowDown"))
    await asyncio.gather(*[keys(client, "ALICE").get("alice/k") for _ in range(250)], return_exceptions=True)
    server.s3.append(error(503, "SlowDown"))
    assert (await keys(client, "BOB").get("bob/k")).data == b"data"


@pytest.mark.slow
async def test_the_retries_of_many_users_are_limited_together(server, store, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY", 0)
    client, refused = store(), for_alice(server, error(503, "SlowDown"))
    await asyncio.gather(*[keys(client, f"U{user}").get("alice/k") for user in range(200)], return_exceptions=True)
    assert refused() < 600  # of 1,200 with no budget


@pytest.mark.parametrize("seed", range(10))
async def test_a_gate_keeps_its_limit_and_serves_every_user(seed):
    gate, chance, held = FairSemaphore(20), random.Random(seed), Counter()

    async def hold(user, amount):
        await gate.wait(amount, chance.random() < 0.2, user)
        held[user] += amount
        try:
            assert held.total() <= 20
            assert user is None or held[user] == amount or held[user] <= 16
            for _ in range(chance.randrange(5)):
                await asyncio.sleep(0)
        finally:
            held[user] -= amount
            gate.give(amount, user)

    tasks = []
    for _ in range(200):
        tasks.append(asyncio.create_task(hold(chance.choice([None, "a", "a", "b"]), chance.choice([1, 1, 3, 20]))))
        if chance.random() < 0.3:
            await asyncio.sleep(0)
            chance.choice(tasks).cancel()
    outcomes = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 10)
    assert [outcome for outcome in outcomes if isinstance(outcome, Exception)] == []
    assert (gate.free, gate._held, gate.waiting) == (20, {}, 0)


async def is_cached(server, user):
    before = len(server.exchanges)
    await user.credentials()
    return len(server.exchanges) == before


@pytest.mark.slow
async def test_a_user_with_many_large_tokens_evicts_only_their_own(server, store, monkeypatch):
    monkeypatch.setattr(eviction, "MAX_EXTRA_BYTES", MIB)
    client = store()
    await view(client, "bob").credentials()
    for number in range(40):
        await view(client, "alice", jti=number, padding="x" * 45_000).credentials()
    assert client.stats().identities == 1 + MIB // (120_000 - eviction.USUAL_BYTES)
    assert await is_cached(server, view(client, "bob"))
    assert await is_cached(server, view(client, "alice", jti=39, padding="x" * 45_000))


async def test_a_user_who_has_filled_the_cache_makes_room_for_newcomers(server, store):
    client = store(max_identities=10)
    for user in [view(client, "bob"), *[view(client, "alice", jti=number) for number in range(20)], view(client, "c")]:
        await user.credentials()
    assert await is_cached(server, view(client, "bob"))


async def test_the_large_tokens_of_many_users_are_limited_in_bytes(store, monkeypatch):
    monkeypatch.setattr(eviction, "MAX_BYTES", MIB)
    client = store()
    for number in range(20):
        await view(client, f"user{number}", padding="x" * 45_000).credentials()
    assert client.stats().identities == MIB // 120_000


def test_the_token_behind_link_credentials_counts_towards_the_limit():
    identity = WebIdentity(token("alice", padding="x" * 45_000))
    assert _size_of(LinkIdentity(identity)) >= _size_of(identity) > 45_000


@pytest.fixture
def request_with():
    def build(method="GET", **headers):
        pairs = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]
        return Request({"type": "http", "method": method, "headers": pairs})

    return build


async def test_stalled_readers_share_a_limit_and_lose_no_bytes(server, store, monkeypatch, request_with):
    monkeypatch.setattr(loop_state, "UNREAD_BYTES", MIB)
    client, data = store(), random.Random(0).randbytes(600_000)
    server.on_s3 = stored(data)
    bodies = [(await object_response(keys(client, f"U{user}"), "k", request_with())) for user in range(30)]
    firsts = [await anext(response.body_iterator) for response in bodies]
    replies = [response.body_iterator._reader._reply for response in bodies]
    await until(lambda: all(reply.complete or reply.paused_for is not None for reply in replies))
    assert sum(reply.buffered for reply in replies) + sum(map(len, firsts)) <= MIB + 30 * SMALL_READ
    assert {first + await one.body_iterator.read() for first, one in zip(firsts, bodies, strict=True)} == {data}
    assert client._s3.runtime.loop_state().unread.free == MIB


async def test_one_users_stalled_readers_leave_another_a_window(server, store, request_with):
    client = store()
    server.on_s3 = stored(bytes(100_000))
    stalled = [await object_response(keys(client, "ALICE"), "k", request_with()) for _ in range(60)]
    async with keys(client, "BOB").stream("k") as body:
        assert body._reader._reply.window >= MIB // 2
    for response in stalled:
        await response.body_iterator.__aexit__()
    assert client._s3.runtime.loop_state().unread.free == loop_state.UNREAD_BYTES


async def test_open_files_share_a_limit_on_reading_ahead(server):
    first = stored(bytes(128 << 10), status=206, Content_Range=f"bytes 0-{(128 << 10) - 1}/{64 * MIB}")
    server.on_s3 = lambda request: first if request.headers["range"].startswith("bytes=0-") else HANG
    bucket = server.bucket(transfer_memory=4 * MIB)
    files = [await ReadAhead.open(bucket._target, "k", None, {}) for _ in range(12)]
    for file in files:
        await file.read(0, 64 * MIB)
    assert sum(file._blocks[-1].stop for file in files) <= 8 * MIB + 12 * (128 << 10)
    for file in files:
        file.drop()
    assert bucket._target.loop_state().read_ahead.free == 8 * MIB


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize(("tags", "status"), [('W/"v1"', 412), ('"x", W/"v1"', 412), ('W/"x", "v1"', 200), ("*", 200)])
async def test_if_match_takes_only_a_strong_tag(server, request_with, method, tags, status):
    assert (await object_response(server.bucket(), "k", request_with(method, if_match=tags))).status_code == status
