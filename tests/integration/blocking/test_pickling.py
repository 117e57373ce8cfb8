"""Clients, views and buckets in other processes."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import httpx
import pytest

from sts_sdk import (
    AccessDenied,
    CertificateIdentity,
    Client,
    ClientCredentials,
    DeviceCode,
    InvalidArgument,
    OidcVerifier,
    Policy,
    RedisCache,
    RefreshToken,
    WebIdentity,
)
from tests.support.witness import Witness, boto3_client


@pytest.mark.slow
def test_a_spawned_pool_keeps_the_identity_the_policy_and_the_private_ca(minio_tls, name):
    issuer = minio_tls.issuer
    source = ClientCredentials(issuer.url, issuer.client_id, issuer.client_secret)
    options = {"verifier": OidcVerifier(issuer.url, issuer.client_id), "on_event": lambda event: None}
    with minio_tls.blocking_client(identity=WebIdentity(source, role_arn=minio_tls.role_arn), **options) as client:
        client.create_bucket(name)
        view = client.with_policy(Policy.for_prefix(name, "mine/"))
        (bucket := view.bucket(name)).put("mine/0", b"")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for number in range(1, 4):
                pool.submit(methodcaller("put", f"mine/{number}", b""), bucket).result()
                pool.submit(methodcaller("close"), client).result()
            with pytest.raises(AccessDenied):
                pool.submit(methodcaller("put", "other", b""), bucket).result()
            assert pool.submit(methodcaller("stats"), view).result().exchanges == 1
    assert len(Witness(boto3_client(minio_tls), name).keys()) == 4


async def test_settings_cross_and_connections_do_not(server):
    cache = RedisCache("redis://127.0.0.1:1", secret="s" * 32)
    client = server.client(public_endpoint="https://files.example/s3", region="eu", timeout=3, shared_cache=cache)
    await client.bucket("box").get("k")
    bucket = pickle.loads(pickle.dumps(client.bucket("box")))
    assert bucket._target.config == client.bucket("box")._target.config
    assert ((await bucket.get("k")).data, server.connections, server.requests[1].access_key) == (
        b"data",
        2,
        "STATICKEY",
    )
    assert copy.copy(client).stats() == client.stats()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"identity": WebIdentity(lambda: "secret")}, "lambda"),
        ({"identity": WebIdentity(RefreshToken("https://issuer.example", "app", "secret"))}, "refresh token"),
        ({"identity": WebIdentity(DeviceCode("https://issuer.example", "app"))}, "refresh token"),
        ({"identity": CertificateIdentity()}, "certificate"),
        ({"http_client": httpx.AsyncClient(verify=False)}, "http_client"),
    ],
)
def test_what_cannot_cross_says_so(options, reason):
    with pytest.raises(InvalidArgument, match=reason) as caught:
        pickle.dumps(Client("store.example", **options).bucket("box"))
    assert "secret" not in str(caught.value)
