"""The OAuth sources against a provider that we did not write, and a MinIO that trusts it."""

import asyncio
import time
import uuid

import jwt
import pytest
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

from sts_sdk import ClientCredentials, DeviceCode, ExchangeMisconfigured, RefreshToken, TokenRejected, WebIdentity
from sts_sdk.testing import Sandbox
from tests.support import keys
from tests.support.oidc_provider import AUDIENCE, ROLE_ARN, oidc_provider
from tests.support.witness import Witness, boto3_client

pytestmark = pytest.mark.slow

SECRET = "a b+c:d%2F&="


@pytest.fixture(scope="module")
def provider():
    public_keys = [
        RSAAlgorithm.to_jwk(keys.RSA.public_key(), as_dict=True) | {"kid": "rsa"},
        ECAlgorithm.to_jwk(keys.EC.public_key(), as_dict=True) | {"kid": "ec"},
    ]
    services = {
        "basic": {"token_endpoint_auth_method": "client_secret_basic", "client_secret": SECRET},
        "body": {"token_endpoint_auth_method": "client_secret_post", "client_secret": SECRET},
        "signer": {"token_endpoint_auth_method": "private_key_jwt", "jwks": {"keys": public_keys}},
    }
    with oidc_provider(services) as running:
        yield running


@pytest.fixture(scope="module")
def store(provider):
    with Sandbox(server_env=provider.server_env) as sandbox:
        yield sandbox


@pytest.fixture
def sign_in(store, name):
    """Writes with a source's credentials, checks the object with boto3, and returns the subject."""
    witness = Witness(boto3_client(store), name)
    witness.create_bucket()

    async def write(source):
        content = uuid.uuid4().bytes
        async with store.client(identity=WebIdentity(source, role_arn=ROLE_ARN)) as client:
            await client.bucket(name).put("k", content)
            assert witness.read("k") == content
            return (await client.credentials()).subject

    return write


@pytest.mark.parametrize("client_id", ["basic", "body"])
async def test_a_secret(provider, sign_in, client_id):
    assert await sign_in(ClientCredentials(provider.url, client_id, SECRET)) == client_id
    with pytest.raises(ExchangeMisconfigured, match="invalid_client"):
        await sign_in(ClientCredentials(provider.url, client_id, "wrong"))


@pytest.mark.parametrize(
    "options",
    [
        {"private_key": keys.pem(keys.RSA).decode(), "key_id": "rsa"},
        {"private_key": keys.pem(keys.RSA), "certificate": keys.certificate(keys.RSA)},
        {"private_key": keys.pem(keys.EC)},
    ],
    ids=["RS256", "PS256", "ES256"],
)
async def test_a_private_key(provider, sign_in, options):
    source = ClientCredentials(provider.url, "signer", **options)
    assert [await sign_in(source), await sign_in(source)] == ["signer", "signer"]


async def test_a_key_file_is_followed(provider, sign_in, tmp_path):
    (file := tmp_path / "key.pem").write_bytes(keys.pem(keys.ED))
    source = ClientCredentials(provider.url, "signer", private_key=file)
    with pytest.raises(ExchangeMisconfigured, match="invalid_client"):
        await sign_in(source)
    file.write_bytes(keys.pem(keys.EC))
    assert await sign_in(source) == "signer"


async def test_an_assertion_file_is_followed(provider, sign_in, tmp_path):
    source = ClientCredentials(provider.url, "signer", client_assertion=(file := tmp_path / "token"))
    for jti in ("first", "second"):
        claims = {"iss": "signer", "sub": "signer", "aud": provider.url, "jti": jti, "exp": int(time.time()) + 60}
        file.write_text(jwt.encode(claims, keys.EC, "ES256") + "\n")
        assert await sign_in(source) == "signer"
    with pytest.raises(ExchangeMisconfigured, match="invalid_client"):  # this provider takes each one once
        await sign_in(source)


async def test_the_device_flow_and_rotating_refresh_tokens(provider, sign_in):
    kept = []
    source = DeviceCode(
        provider.url, AUDIENCE, prompt=lambda shown: provider.answer(shown, "dora"), on_rotate=kept.append
    )
    declined = DeviceCode(provider.url, AUDIENCE, prompt=lambda shown: provider.answer(shown, None))
    # Together, because each waits 5 s for its first poll.
    subject, refusal = await asyncio.gather(sign_in(source), sign_in(declined), return_exceptions=True)
    assert subject == "dora"
    assert (type(refusal), refusal.code) == (TokenRejected, "access_denied")

    assert await sign_in(source) == "dora"
    resumed = RefreshToken(provider.url, AUDIENCE, kept[-1], on_rotate=kept.append)
    assert [await sign_in(resumed), await sign_in(resumed)] == ["dora", "dora"]
    assert len(set(kept)) == 4
    with pytest.raises(TokenRejected, match="invalid_grant"):
        await sign_in(RefreshToken(provider.url, AUDIENCE, kept[0]))
