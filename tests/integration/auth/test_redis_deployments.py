"""`RedisCache` through slow connects, failovers, a full server, a cluster and TLS, on real Valkey."""

import asyncio
import contextlib
import pickle
import secrets
import types

import pytest

from benchmarks.rig.valkey import Valkey
from sts_sdk import InvalidArgument, RedisCache, WebIdentity
from sts_sdk._auth.cache import fleet as shared
from sts_sdk.testing._host.net import HOST, Port
from sts_sdk.testing._host.tls import Authority
from tests.support.valkeys import Address, cluster, command

pytestmark = pytest.mark.slow

SECRET = "s" * 32


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(shared, "PROBE_SECONDS", 0.02)


@pytest.fixture
def patience(monkeypatch):
    """A busy machine must not pass for a cache that is down."""
    monkeypatch.setattr(shared, "WAIT_SECONDS", 20)
    monkeypatch.setattr(shared, "_LONGEST_QUEUE", 20)


class Fleet:
    """Two workers. The events are the first one's."""

    def __init__(self, server, url):
        self.events, self.reasons = [], []
        self._workers = [
            server.client(None, shared_cache=RedisCache(url, secret=SECRET), on_event=hook)
            for hook in (self._record, None)
        ]

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for worker in self._workers:
            await worker.aclose()

    def _record(self, event):
        if event.kind.startswith("shared_cache_"):
            self.events.append(event.kind.removeprefix("shared_cache_"))
            self.reasons.append(event.details.get("reason"))

    async def shares(self, users=1):
        async def one(identity):
            return len({(await each.with_identity(identity).credentials()).access_key for each in self._workers}) == 1

        return all(await asyncio.gather(*[one(WebIdentity(secrets.token_hex())) for _ in range(users)]))

    async def until_it_shares(self, users=1):
        async with asyncio.timeout(30):
            while not await self.shares(users):
                await asyncio.sleep(0.1)


async def test_a_server_that_is_slow_to_connect(server, valkey):
    async with Address(valkey, delay=0.5) as address, Fleet(server, address.url) as fleet:
        await fleet.until_it_shares()
        assert await fleet.shares(users=20)
        assert fleet.events == ["down", "up"]


@pytest.mark.usefixtures("patience")
async def test_a_failover_that_leaves_the_old_primary_as_a_replica(server, valkey):
    with Valkey() as successor:
        async with Address(valkey) as address, Fleet(server, address.url) as fleet:
            assert await fleet.shares(users=10)
            command(valkey, "REPLICAOF", HOST, successor._port)
            address.target = successor
            assert await fleet.shares(users=10)
            assert fleet.events == []


@pytest.mark.parametrize(
    ("setting", "bad", "good", "reason"),
    [("maxmemory", 1, 0, "maxmemory"), ("min-replicas-to-write", 1, 0, "replicas")],
)
@pytest.mark.usefixtures("patience")
async def test_a_server_that_only_reads_is_down_until_it_writes(server, valkey, setting, bad, good, reason):
    async with Fleet(server, valkey.url) as fleet:
        command(valkey, "CONFIG", "SET", setting, bad)
        for _ in range(10):
            assert not await fleet.shares()
            await asyncio.sleep(shared.PROBE_SECONDS)
        assert fleet.events == ["down"]
        assert reason in fleet.reasons[0]
        command(valkey, "CONFIG", "SET", setting, good)
        await fleet.until_it_shares()
        assert fleet.events == ["down", "up"]


async def test_a_cluster_that_loses_the_node_in_the_url(server):
    async with cluster() as nodes, Fleet(server, f"{nodes[0].url}?retry_on_timeout=true") as fleet:
        await fleet.until_it_shares(users=30)
        assert all(command(node, "DBSIZE") for node in nodes[:3])
        nodes[0].kill()
        await fleet.until_it_shares(users=30)
        assert command(nodes[3], "ROLE")[0] == b"master"


@pytest.mark.parametrize("options", ["decode_responses=True", "max_connections=1&timeout=5", "encoding=utf-16"])
async def test_options_that_are_meant_for_other_code(server, valkey, options):
    async with Fleet(server, f"{valkey.url}?{options}\n") as fleet:
        assert await fleet.shares(users=5)


async def test_tls(server, tmp_path):
    authority = Authority(tmp_path)
    certificate, key = map(str, authority._server_files)
    with contextlib.closing(Port()) as port:
        files = ["--tls-cert-file", certificate, "--tls-key-file", key]
        with Valkey("--tls-port", str(port.number), "--tls-auth-clients", "no", *files):
            url = f"rediss://{HOST}:{port.number}/0?ssl_cert_reqs=CERT_REQUIRED"
            async with Fleet(server, f"{url}&ssl_ca_certs={authority.ca_file}") as fleet:
                await fleet.until_it_shares()
            async with Fleet(server, url) as fleet:
                assert not await fleet.shares()
                assert "certificate verify failed" in fleet.reasons[0]


async def test_a_wrong_password_is_named_but_not_shown(server):
    with Valkey("--requirepass", "right") as valkey:
        async with Fleet(server, valkey.url.replace("//", "//:hunter2@")) as fleet:
            await fleet.shares()
    assert "password" in fleet.reasons[0]
    assert "hunter2" not in fleet.reasons[0]


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "redis://localhost/cache",
        "redis://:hunter2/x@localhost",
        "redis://:12#hunter2@localhost",
        "redis://:12?hunter2=x@localhost",
        "redis://:hunter2@localhost?colour=red",
        "redis://localhost?protocol=9",
        "redis://localhost?ssl_cert_reqs=required",
        "rediss://localhost?ssl_cert_reqs=maybe",
        "rediss://localhost?ssl_ca_certs=/no/such/file",
    ],
)
def test_a_url_that_cannot_work_is_refused_at_the_start(url):
    with pytest.raises(InvalidArgument, match="url") as refusal:
        RedisCache(url, secret=SECRET)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("secret", ["x", b"x" * 31, "x" * 31 + "\n", b"x" + b" " * 40, "é" * 16])
async def test_a_short_secret_is_refused(server, secret):
    with pytest.raises(InvalidArgument, match="32 characters"):
        RedisCache("redis://localhost", secret=secret)
    own = types.SimpleNamespace(secret=secret, **dict.fromkeys(["get", "set", "add", "delete"], print))
    with pytest.raises(InvalidArgument, match="32 characters"):
        server.client(shared_cache=own)


async def test_32_random_bytes_may_end_in_white_space(server):
    cache = RedisCache("redis://localhost", secret=b"\xff" * 31 + b"\n")
    server.client(shared_cache=pickle.loads(pickle.dumps(cache)))
