"""Tokens, passwords and secrets go by plain HTTP only to hosts that are not on the internet."""

import httpx
import pytest

from sts_sdk import (
    Client,
    ClientCredentials,
    Credentials,
    ExchangeError,
    ExchangeMisconfigured,
    InvalidArgument,
    LdapIdentity,
    OidcVerifier,
    WebIdentity,
)
from sts_sdk.testing import Issuer

PUBLIC = ["store.example.com", "STORE.example.com.", "8.8.8.8", "134744072", "[2001:4860::1]", "local.example.com"]
PRIVATE = [
    "127.0.0.1",
    "[::1]",
    "10.1.2.3",
    "192.168.0.9",
    "minio",
    "s3.ns.svc",
    "s3.ns.svc.cluster.local",
    "a.internal.",
]


@pytest.fixture
async def network():
    def answer(request):
        http.seen.append(request.url.host)
        return httpx.Response(400)

    async with httpx.AsyncClient(transport=httpx.MockTransport(answer)) as http:
        http.seen = []
        yield http


@pytest.mark.parametrize("host", PUBLIC)
def test_a_public_store_is_refused(host):
    with pytest.raises(InvalidArgument, match="allow_http"):
        Client(f"http://{host}", WebIdentity("token"))
    with pytest.raises(InvalidArgument, match="allow_http"):
        Client("https://store.example.com", sts_endpoint=f"http://{host}").with_identity(LdapIdentity("al", "secret"))


@pytest.mark.parametrize("host", PRIVATE)
def test_a_private_store_is_accepted(host):
    assert Client(f"http://{host}", WebIdentity("token")).endpoints == [f"http://{host}"]


def test_static_keys_send_no_secret_and_are_accepted():
    assert Client("http://store.example.com", Credentials("key", "secret")).endpoints == ["http://store.example.com"]


def test_the_environment_can_allow_it(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://store.example.com")
    monkeypatch.setenv("AWS_ALLOW_HTTP", "True\n")
    assert Client.from_env(identity=WebIdentity("token")).endpoints == ["http://store.example.com"]


@pytest.mark.parametrize("allow_http", [False, True])
async def test_a_public_issuer_is_asked_only_if_allowed(network, allow_http):
    identity = WebIdentity(ClientCredentials("http://id.example.com", "me", "secret"))
    async with Client("https://store.example.com", identity, http_client=network, allow_http=allow_http) as client:
        with pytest.raises(ExchangeMisconfigured):
            await client.credentials()
    assert bool(network.seen) is allow_http


async def test_keys_that_anyone_could_replace_are_not_fetched(network):
    with Issuer() as issuer:
        token = issuer.token("al", iss="http://id.example.com", aud="app")
    verifier = OidcVerifier("http://id.example.com", "app")
    async with Client(
        "https://store.example.com", WebIdentity(token), http_client=network, verifier=verifier
    ) as client:
        with pytest.raises(ExchangeError, match="allow_http"):
            await client.credentials()
    assert network.seen == []
