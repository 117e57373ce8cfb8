"""Through a real forward proxy, chosen by the standard variables."""

import logging
import os

import pytest

from sts_sdk import Client, CustomToken, ServiceError
from tests.support.tinyproxy import tinyproxy
from tests.support.witness import Witness, boto3_client


@pytest.fixture
def proxy(monkeypatch):
    with tinyproxy() as running:
        monkeypatch.setenv("HTTP_PROXY", running.url)
        monkeypatch.setenv("https_proxy", running.url.removeprefix("http://"))
        yield running


@pytest.mark.parametrize(("store", "verb"), [("minio", "PUT"), ("minio_tls", "CONNECT")])
@pytest.mark.slow
async def test_objects_through_a_proxy(request, proxy, name, tmp_path, monkeypatch, store, verb):
    sandbox, data = request.getfixturevalue(store), os.urandom(6 << 20)
    async with sandbox.client(trust_env=True) as client:
        bucket = await client.create_bucket(name)
        await bucket.put("a b+ü", data, part_size=5 << 20, content_encoding="gzip")
        await bucket.download_file("a b+ü", tmp_path / "k")
        assert [item.key async for item in bucket.list()] == ["a b+ü"]
        assert client.stats().connections_idle == 0, "none is our own"
    assert any(line.startswith(verb) for line in proxy.requests())
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert (tmp_path / "k").read_bytes() == Witness(boto3_client(sandbox), name).read("a b+ü") == data


@pytest.mark.slow
async def test_no_proxy_and_trust_env(minio, proxy, monkeypatch):
    async with minio.client(trust_env=False) as client:
        await client.list_buckets()
    monkeypatch.setenv("NO_PROXY", "example.test")
    for name, value in minio.environ("a").items():  # these exempt the sandbox
        monkeypatch.setenv(name, value)
    async with Client.from_env() as client:
        await client.list_buckets()
    assert proxy.requests() == []


async def test_httpx_neither_rewrites_a_path_nor_logs_a_token(minio, proxy, name, caplog):
    caplog.set_level(logging.DEBUG)
    identity = CustomToken(token := minio.custom_token("zoe"), role_arn=minio.custom_role_arn)
    async with minio.client(identity=identity, trust_env=True, raw_keys=True) as client:
        bucket = await client.create_bucket(name)
        with pytest.raises(ServiceError, match="XMinioInvalidResourceName"):
            await bucket.put("a/../b", b"")
    assert "HTTP Request" in caplog.text
    assert token not in caplog.text
