import asyncio
import math
import random
import socket
import ssl
import time
from datetime import timedelta

import jwt
import pytest

from sts_sdk import (
    AccessDenied,
    Client,
    Error,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    TokenExpired,
    TokenRejected,
    WebIdentity,
)
from sts_sdk.testing import Sandbox
from tests.support.expiry import expiring_once, seconds_left, seconds_until_past
from tests.support.witness import boto3_client

READ_ALL = {"Statement": [{"Effect": "Allow", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::*"}]}


@pytest.mark.over_httpx
async def test_role_mode_gives_credentials_that_boto3_can_use(sandbox, client, bucket):
    credentials = await client.with_identity(
        WebIdentity(sandbox.token("alice") + "\n", role_arn=sandbox.role_arn, duration=timedelta(minutes=20))
    ).credentials()
    assert credentials.subject == "alice"
    assert 1190 < seconds_left(credentials) <= 1200
    boto3_client(sandbox, credentials).put_object(Bucket=bucket.name, Key="k", Body=b"by boto3")
    assert (await bucket.get("k")).data == b"by boto3"


@pytest.mark.differs("seaweedfs", "No claim mode: `role_arn` is required", raises=ExchangeMisconfigured)
@pytest.mark.differs("ceph", "No claim mode: `role_arn` is required", raises=TokenRejected)
async def test_claim_mode(sandbox, client, bucket):
    await bucket.put("k", b"x")
    reader = client.with_identity(WebIdentity(sandbox.token("claims", policy="readonly"))).bucket(bucket.name)
    assert (await reader.get("k")).data == b"x"
    with pytest.raises(AccessDenied):
        await reader.put("k", b"y")


@pytest.mark.differs(
    "seaweedfs", "Credentials never outlive the token, whatever `duration` says", raises=AssertionError
)
async def test_duration_outlives_the_token(sandbox, client):
    identity = WebIdentity(sandbox.token("a", ttl=60), role_arn=sandbox.role_arn, duration=900)
    assert seconds_left(await client.with_identity(identity).credentials()) > 800


@pytest.mark.over_httpx
@pytest.mark.slow
async def test_every_bad_token_is_rejected_with_or_without_a_policy(sandbox, client):
    good = sandbox.token("a")
    claims, header = jwt.decode(good, options={"verify_signature": False}), jwt.get_unverified_header(good)
    tokens = [
        sandbox.forged_token("a"),
        sandbox.token("a", nbf=4e9),
        sandbox.token("a", aud="other", azp="other"),
        sandbox.token("a", sub=None),
        jwt.encode(claims, "k" * 32, headers={"kid": header["kid"]}),
        jwt.encode(claims, "k" * 32, headers={"kid": "unknown"}),
        jwt.encode(claims, None, "none"),
        "junk",
        "a.b.c",
        "anVuaw." + good.partition(".")[2],
    ]
    for token in tokens:
        for policy in (None, READ_ALL):
            with pytest.raises(TokenRejected) as caught:
                await client.with_identity(WebIdentity(token, role_arn=sandbox.role_arn, policy=policy)).credentials()
            assert type(caught.value) is TokenRejected
            assert len(token) < 20 or token not in str(caught.value)
    with pytest.raises(TokenExpired):
        await client.with_identity(WebIdentity(sandbox.token("a", ttl=-60), role_arn=sandbox.role_arn)).credentials()


@pytest.mark.differs("ceph", "A wrong role is `TokenRejected`, like a bad token", raises=TokenRejected)
@pytest.mark.over_httpx
async def test_a_wrong_role_is_reported_as_misconfiguration(sandbox, client):
    for role in (sandbox.role_arn + "x", "arn:aws:iam::123456789012:role/other", None):
        with pytest.raises(ExchangeMisconfigured):
            await client.with_identity(WebIdentity(sandbox.token("a"), role_arn=role)).credentials()


async def test_a_wrong_policy_is_reported_as_misconfiguration(sandbox, client):
    identity = WebIdentity(sandbox.token("a"), role_arn=sandbox.role_arn, policy={"Statement": [{"Effect": "Perhaps"}]})
    with pytest.raises(ExchangeMisconfigured):
        await client.with_identity(identity).credentials()


@pytest.mark.parametrize("setup", ["minio", "ceph"])
async def test_a_new_user_signs_in_on_several_devices_at_once(sandbox, client, name):
    for subject in (f"{name}-{number}" for number in range(10)):
        devices = [WebIdentity(sandbox.token(subject, device=n), role_arn=sandbox.role_arn) for n in range(4)]
        signed_in = await asyncio.gather(*(client.with_identity(device).credentials() for device in devices))
        assert [each.subject for each in signed_in] == [subject] * 4


@pytest.mark.slow
@pytest.mark.parametrize("setup", ["minio", "seaweedfs", "ceph"])
async def test_a_fresh_token_from_a_clock_that_is_ahead(sandbox, client):
    async def sign_in(claim):
        token = sandbox.token("a", **{claim: math.ceil(time.time() + 1.4)})
        return (await client.with_identity(WebIdentity(token, role_arn=sandbox.role_arn)).credentials()).subject

    assert await asyncio.gather(sign_in("iat"), sign_in("nbf")) == ["a", "a"]


@pytest.mark.parametrize("setup", ["ceph"])
async def test_credentials_that_lapse_a_moment_early_are_renewed(sandbox, client, bucket, witness, monkeypatch):
    witness.write("k", b"read")
    user = client.with_identity(expiring_once(sandbox, 3))
    first = await user.credentials()
    await asyncio.sleep(seconds_left(first) + 1.1)  # Ceph may count in whole seconds
    before = client.stats()
    with monkeypatch.context() as patch:
        patch.setattr(type(client._s3.runtime.clock), "now", lambda _: first.expires_at.timestamp() - 0.3)
        assert (await user.bucket(bucket.name).get("k")).data == b"read"
    assert (client.stats().exchanges - before.exchanges, client.stats().retries - before.retries) == (1, 1)


async def test_a_token_with_no_expiry_is_rejected_not_retried(minio):
    async with minio.client(identity=WebIdentity(minio.token("a", exp=None), role_arn=minio.role_arn)) as client:
        with pytest.raises(TokenRejected):
            await client.credentials()
        assert client.stats().retries == 0


@pytest.mark.waits(10)
async def test_work_goes_on_across_a_real_expiry(sandbox, client, bucket, witness):
    """One user keeps calling. The other is in mid-transfer, and sends nothing until her credentials have expired."""

    async def slowly():
        yield data[: 5 << 20]
        await asyncio.sleep(seconds_until_past(hers))
        yield data[5 << 20 :]

    data = random.Random(0).randbytes(11 << 20)
    user, uploader = client.with_identity(expiring_once(sandbox)), client.with_identity(expiring_once(sandbox))
    first, hers = await user.credentials(), await uploader.credentials()
    upload = asyncio.create_task(uploader.bucket(bucket.name).put("large", slowly(), part_size=5 << 20))
    while seconds_until_past(first) > 0:
        await asyncio.gather(*[user.bucket(bucket.name).put(f"k{number}", b"x") for number in range(5)])
        await asyncio.sleep(0.1)
    await upload
    assert (witness.read("large") == data, await uploader.credentials() != hers) == (True, True)
    assert (await user.credentials()).access_key != first.access_key
    assert client.stats().exchanges == 5  # one was for the fixture's bucket
    with pytest.raises(AccessDenied):
        await client.with_identity(first).bucket(bucket.name).stat("k0")


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.slow
async def test_an_outage_of_the_provider_or_of_sts_is_not_a_bad_token():
    async with Sandbox() as sandbox, sandbox.client() as client:
        sandbox.issuer.rotate_keys()
        user = client.with_identity(WebIdentity(sandbox.token("a"), role_arn=sandbox.role_arn))
        sandbox.stop_issuer()
        with pytest.raises(ExchangeUnavailable):
            await user.credentials()
        with pytest.raises(TokenExpired):
            await client.with_identity(WebIdentity(sandbox.token("a", -9), role_arn=sandbox.role_arn)).credentials()
        sandbox.start_issuer()
        sandbox.stop_sts()
        with pytest.raises(ExchangeUnavailable):
            await user.credentials()
        sandbox.start_sts()
        assert (await user.credentials()).subject == "a"


async def test_a_private_ca_is_set_once(minio_tls, name):
    async with minio_tls.client() as client:
        bucket = await client.create_bucket(name)
        await bucket.put("k", data := bytes(range(256)) * 20_000)
        assert (await bucket.get("k")).data == data


async def test_without_the_ca_the_certificate_is_named(minio_tls, monkeypatch):
    made = []
    monkeypatch.setattr(
        ssl, "create_default_context", lambda: made.append(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)) or made[-1]
    )
    async with Client(minio_tls.endpoint) as client:
        identities = [minio_tls.root_credentials, *[WebIdentity(f"token{number}") for number in range(20)]]
        calls = [client.with_identity(identity).list_buckets() for identity in identities]
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(outcome, Error)
            assert "certificate" in str(outcome)
        assert (client.stats().retries, len(made)) == (0, 1)


async def test_the_wrong_scheme_is_named(minio, minio_tls):
    async with Client(minio.endpoint.replace("http:", "https:"), minio.root_credentials) as client:
        with pytest.raises(Error, match="use http://"):
            await client.list_buckets()
    async with Client(minio_tls.endpoint.replace("https:", "http:"), minio_tls.root_credentials) as client:
        with pytest.raises(Error, match="HTTPS server"):
            await client.list_buckets()


@pytest.mark.slow
async def test_a_wrong_region_is_corrected_from_the_stores_hint(name):
    async with Sandbox(server_env={"MINIO_SITE_REGION": "eu-test-1"}) as sandbox:
        async with sandbox.client(region=None) as client:
            await (await client.create_bucket(name)).put("k", b"x")
            assert client.stats().retries == 0, "the reply of STS names the region"
        async with sandbox.client(identity=sandbox.root_credentials, region=None) as client:
            await client.bucket(name).put("k", b"y")
            assert client.stats().retries == 1
        async with sandbox.client(region="us-west-2") as client:
            assert await client.bucket(name).exists("k")


@pytest.mark.parametrize("skew", [1200, -1200])
@pytest.mark.over_httpx
async def test_a_clock_20_minutes_off(sandbox, bucket, travel, skew):
    await bucket.put("k", b"x")
    identity = WebIdentity(sandbox.token("a", ttl=900), role_arn=sandbox.role_arn)
    travel(skew)
    for who in (identity, sandbox.root_credentials):
        async with sandbox.client(identity=who) as client:
            assert await client.bucket(bucket.name).exists("k")
            assert (await client.bucket(bucket.name).get("k")).data == b"x"
            assert client.stats().exchanges <= 1


@pytest.mark.slow
async def test_virtual_host_addressing(name, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **named: resolve("127.0.0.1", *rest, **named))
    async with Sandbox(server_env={"MINIO_DOMAIN": "store.test"}) as sandbox:
        async with sandbox.client(
            endpoint=sandbox.endpoint.replace("127.0.0.1", "store.test"), addressing="virtual", allow_http=True
        ) as client:
            bucket = await client.create_bucket(name)
            await bucket.put("a b/k", b"data")
            assert [item.key async for item in bucket.list()] == ["a b/k"]
            assert (await bucket.presign_get("a b/k")).url.startswith(f"http://{name}.store.test:")
        assert boto3_client(sandbox).get_object(Bucket=name, Key="a b/k")["Body"].read() == b"data"


async def test_a_subject_that_needs_xml_escapes(minio):
    async with minio.client("o'<&>ü") as client:
        assert (await client.credentials()).subject == "o'<&>ü"
