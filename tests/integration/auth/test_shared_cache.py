"""`RedisCache`, on a real Valkey. MinIO is the store, unless a test must control STS."""

import asyncio
import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import redis

from sts_sdk import AssumeRole, Credentials, Policy, RedisCache, TokenRejected, WebIdentity
from sts_sdk._auth.cache import fleet
from tests.support.scripted import HANG, error, until

WORKER = Path(__file__).parents[2] / "support/fleet_worker.py"
SECRET = "s" * 32


@pytest.fixture
def stored(valkey):
    with redis.from_url(valkey.url) as connection:
        yield connection


@pytest.fixture
def worker(server, valkey):
    def new(identity=None, secret=SECRET, **options):
        identity = identity or WebIdentity("token")
        return server.client(identity, shared_cache=RedisCache(valkey.url, secret=secret), **options)

    return new


def entries(stored):
    return [key for key in stored.keys() if not key.endswith(b":lease")]


@contextlib.asynccontextmanager
async def process(minio, valkey, sts_endpoint=None):
    arguments = (minio.endpoint, sts_endpoint or minio.endpoint, minio.role_arn, valkey.url)
    child = await asyncio.create_subprocess_exec(sys.executable, WORKER, *arguments, stdin=-1, stdout=-1, limit=1 << 20)
    try:
        yield child
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.wait()


async def ask(child, tokens):
    child.stdin.write(f"{' '.join(tokens)}\n".encode())
    return json.loads(await child.stdout.readline())


@pytest.mark.slow
async def test_worker_processes_make_one_exchange_and_the_same_links(minio, valkey):
    tokens = [minio.token(f"user{number}") for number in range(20)]
    async with contextlib.AsyncExitStack() as stack:
        children = [await stack.enter_async_context(process(minio, valkey)) for _ in range(4)]
        for child in children:
            await child.stdout.readline()
        answers = await asyncio.gather(*(ask(child, tokens) for child in children))
    assert sum(exchanges for _, exchanges in answers) == 20
    assert all(links == answers[0][0] for links, _ in answers)
    assert len(set(answers[0][0])) == 20


@pytest.mark.slow
async def test_a_worker_that_dies_in_mid_exchange_holds_nobody_up(minio, valkey, server, stored, monkeypatch):
    monkeypatch.setattr(fleet, "_LONGEST_WAIT", 1000)
    server.sts.append(HANG)
    async with process(minio, valkey, server.url) as child:
        child.stdin.write(b"token\n")
        await until(lambda: server.exchanges, 60)
    assert stored.keys()
    client = server.client(
        WebIdentity("token", role_arn=minio.role_arn), shared_cache=RedisCache(valkey.url, secret=SECRET)
    )
    assert (await asyncio.wait_for(client.credentials(), 20)).access_key == "KEY1"


async def test_the_cache_shows_nothing_and_expires_with_the_credentials(minio, valkey, stored):
    identity = WebIdentity(token := minio.token("alice", ttl=1000), role_arn=minio.role_arn)
    clients = [
        minio.client(identity=identity, shared_cache=RedisCache(valkey.url, secret=s)) for s in (SECRET, f"{SECRET}\n")
    ]
    async with clients[0] as first, clients[1] as second:
        keys = await first.credentials()
        assert (await second.credentials(), second.stats().exchanges, second.dialect) == (keys, 0, "minio")
        assert (await second.credentials()).claims["sub"] == "alice"
        await second.list_buckets()
    [key] = entries(stored)
    assert 900 < stored.ttl(key) <= 1000
    texts = (token[-30:], "alice", keys.access_key, keys.secret_key, keys.session_token[-30:])
    assert not any(text.encode() in key + stored.get(key) for text in texts)


async def test_only_the_same_proof_finds_an_entry(worker, server, tmp_path):
    (file := tmp_path / "token").write_text("token\n")
    await worker().credentials()
    await worker(WebIdentity(file)).credentials()
    assert len(server.exchanges) == 1
    others = [
        worker(secret=SECRET.upper()),
        worker(WebIdentity("other")),
        worker(WebIdentity(lambda: "third")),
        worker(WebIdentity("token", role_arn="arn:role")),
        worker(WebIdentity("token", duration=900)),
        worker().with_policy(Policy.for_bucket("box")),
        worker(endpoint=f"http://localhost:{server.port}"),
        worker(AssumeRole(Credentials("key", "right"))),
        worker(AssumeRole(Credentials("key", "wrong"))),
    ]
    assert len({(await other.credentials()).access_key for other in others} - {"KEY1"}) == len(others)


async def test_writing_to_the_cache_signs_nobody_in(worker, server, stored):
    await worker().credentials()
    [alices] = entries(stored)
    await worker(WebIdentity("mallory")).credentials()
    [mallorys] = set(entries(stored)) - {alices}
    value = stored.get(alices)
    for junk in (value, b"", b"\1", value[:-1], b"\2" + value[1:], bytes(1 << 20), None):
        stored.delete(mallorys)
        stored.lpush(mallorys, "x") if junk is None else stored.set(mallorys, junk)
        stored.set(mallorys + b":lease", junk or b"junk")
        assert (await worker(WebIdentity("mallory")).credentials()).access_key == f"KEY{server.granted}"
    assert server.granted == 9


@pytest.mark.slow
async def test_workers_share_one_refresh(worker, server, travel):
    async def keys():
        return {(await one.credentials()).access_key for one in workers}

    workers = [worker() for _ in range(3)]
    assert await keys() == {"KEY1"}
    travel(3200)
    await keys()
    await until(lambda: not any(one.stats().exchanges_in_flight for one in workers))
    assert (await keys(), len(server.exchanges)) == ({"KEY2"}, 2)


async def test_a_worker_never_shares_credentials_under_another_users_token(worker, server, travel):
    tokens = iter(["alice", "bob"])
    switching = worker(WebIdentity(lambda: next(tokens)))
    await switching.credentials()
    travel(3200)
    server.lifetime = 300  # so that bob's end before alice's
    await switching.credentials()
    await until(lambda: not switching.stats().exchanges_in_flight)
    assert (await worker(WebIdentity("bob")).credentials()).access_key == "KEY2"


async def test_a_refresh_that_gains_no_time_keeps_the_links_the_same(worker, server, travel):
    end = time.time() + 3600
    server.on_sts = lambda seen: server.grant(seen, end)
    await (first := worker()).credentials()
    travel(3200)
    await first.credentials()
    await until(lambda: not first.stats().exchanges_in_flight)
    assert ((await worker().credentials()).access_key, server.granted) == ("KEY1", 2)


async def test_a_link_has_its_time_left_though_the_shared_credentials_are_old(worker, travel):
    await worker().credentials()
    travel(3500)
    link = await worker().bucket("box").presign_get("k", expires=900, stable_for=1200)
    assert link.expires_at.timestamp() - time.time() >= 899


async def test_workers_change_to_new_credentials_together(worker, travel):
    workers = []
    for _ in range(4):
        workers.append(worker())
        await workers[-1].credentials()
        travel(600)
    for _ in range(20):
        travel(50)
        await asyncio.gather(*(one.credentials() for one in workers))
        await until(lambda: not any(one.stats().exchanges_in_flight for one in workers))
        keys = {(await one.credentials()).access_key for one in workers}
        assert len(keys) == 1
    assert keys == {"KEY2"}


async def test_an_entry_from_before_an_outage_does_not_end_refreshing(worker, server, travel, monkeypatch):
    await worker().credentials()
    travel(100)
    second = worker()
    with monkeypatch.context() as patch:
        patch.setattr(second._cache.source.sharing, "_probe_at", float("inf"))
        assert (await second.credentials()).access_key == "KEY2"
    travel(3200)
    await second.credentials()
    await until(lambda: not second.stats().exchanges_in_flight)
    assert (await second.credentials()).access_key == "KEY3"


async def test_rejected_credentials_are_not_read_back(worker, server):
    server.on_s3 = lambda seen: (
        error(403, "InvalidAccessKeyId") if seen.access_key == "KEY1" else server.like_a_store(seen)
    )
    first, second = worker(), worker()
    await asyncio.gather(first.credentials(), second.credentials())
    for one in (first, second, worker()):
        await one.bucket("box").get("k")
    assert [seen.access_key for seen in server.requests] == ["KEY1", "KEY2", "KEY1", "KEY2", "KEY2"]


async def test_a_refused_token_stores_nothing(minio, valkey, stored):
    identity = WebIdentity(minio.forged_token("alice"), role_arn=minio.role_arn)
    async with minio.client(identity=identity, shared_cache=RedisCache(valkey.url, secret=SECRET)) as client:
        with pytest.raises(TokenRejected):
            await client.credentials()
    assert stored.keys() == []


def test_forget_removes_an_entry_that_another_worker_made(minio, valkey, stored):
    options = {"identity": WebIdentity(minio.token("alice"), role_arn=minio.role_arn)}
    options["shared_cache"] = RedisCache(valkey.url, secret=SECRET)
    with minio.blocking_client(**options) as first, minio.blocking_client(**options) as second:
        old = first.credentials()
        second.forget()
        assert entries(stored) == []
        assert second.credentials() != old


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.slow
async def test_an_outage_fails_nobody_and_is_waited_for_once(worker, valkey, monkeypatch, fault):
    async def sign_in(token):
        return await client.with_identity(WebIdentity(token)).credentials()

    events = []
    client = worker(on_event=lambda event: event.kind.startswith("shared") and events.append(event.kind))
    await sign_in("before")
    getattr(valkey, fault)()
    await asyncio.gather(*(sign_in(f"during{number}") for number in range(50)))
    with monkeypatch.context() as patch:
        patch.setattr(fleet, "WAIT_SECONDS", 1000)
        patch.setattr(fleet, "_PROBE_WAIT", 1000)
        await asyncio.wait_for(sign_in("later"), 20)
    valkey.kill()
    valkey.start()
    for number in range(200):
        await sign_in(f"after{number}")
        if len(events) > 1:
            break
        await asyncio.sleep(0.05)
    assert events == ["shared_cache_down", "shared_cache_up"]


async def test_a_cache_of_ones_own(server):
    class InMemory(dict):
        secret = SECRET

        async def get(self, key):
            return super().get(key)

        async def set(self, key, value, seconds):
            self[key] = value

        async def add(self, key, value, seconds):
            return self.setdefault(key, value) is value

        async def delete(self, key):
            self.pop(key, None)

    cache = InMemory()
    await asyncio.gather(*(server.client(WebIdentity("token"), shared_cache=cache).credentials() for _ in range(3)))
    assert len(server.exchanges) == 1


@pytest.mark.slow
def test_greenlets_that_forget_at_once_remove_every_entry(minio, valkey, stored):
    program = """from gevent import monkey; monkey.patch_all()
import asyncio, sys, gevent
from sts_sdk import RedisCache, WebIdentity, blocking
from sts_sdk._auth.cache import fleet
fleet.WAIT_SECONDS = 10
endpoint, role, url, *tokens = sys.argv[1:]
with blocking.Client(endpoint, shared_cache=RedisCache(url, secret="s" * 32)) as client:
    users = [client.with_identity(WebIdentity(token, role_arn=role)) for token in tokens]
    [user.credentials() for user in users]
    jobs = [gevent.spawn(lambda user: user.forget() or asyncio._get_running_loop(), user) for user in users]
    assert not any(job.get() for job in jobs)
"""
    tokens = [minio.token(f"user{number}") for number in range(5)]
    command = [sys.executable, "-c", program, minio.endpoint, minio.role_arn, valkey.url, *tokens]
    subprocess.run(command, check=True, timeout=30)
    assert entries(stored) == []


async def test_a_slow_cache_with_a_long_queue_counts_as_down(server, monkeypatch):
    class Slow:
        secret = SECRET

        async def get(self, *_):
            await asyncio.sleep(0.05)
            return True

        set = add = delete = get

    monkeypatch.setattr(fleet, "_LONGEST_QUEUE", 0.1)
    events = []
    client = server.client(None, shared_cache=Slow(), on_event=lambda event: events.append(event.kind))
    await asyncio.gather(*(client.with_identity(WebIdentity(f"t{number}")).credentials() for number in range(200)))
    assert "shared_cache_down" in events
