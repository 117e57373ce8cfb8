"""What a stranger writes into a token is the token's fault, whatever the store's message quotes of it."""

import base64
import json

import jwt
import pytest

from sts_sdk import ExchangeMisconfigured, Policy, TokenRejected, WebIdentity
from sts_sdk.testing import Sandbox

WORDS = ["timeout", "EOF", "role", "policy", "dial tcp", "connection refused", "invalid character", "503 Service"]
WORDS += ["timeoutx" * 200]


def unsigned(*segments):
    return ".".join(base64.urlsafe_b64encode(json.dumps(one).encode()).decode().rstrip("=") for one in segments) + ".AA"


@pytest.mark.slow
async def test_every_forged_token_is_rejected_at_once(sandbox, client):
    good = sandbox.token("a")
    header, claims = jwt.get_unverified_header(good), jwt.decode(good, options={"verify_signature": False})
    odd_claims = [
        {"x": float("nan")},
        {"x": float("-inf")},
        {"sub": "x" * 1000},
        {"role": 10**400},
        {"x": "y" * 40_000},
    ]
    tokens = [unsigned(header, claims | odd) for odd in odd_claims]
    first, second, signature = good.split(".")
    tokens += [f"{first}..", f"{first}.{second[:40]}.{signature}", f"{first[:20]}.{second}.{signature}"]
    for word in WORDS:
        tokens += [unsigned(header | {name: word}, claims) for name in ("kid", "alg")]
        tokens += [unsigned(header | {"kid": [word]}, claims), unsigned(header | {"kid": {word: 1}}, claims)]
        tokens += [unsigned(header, claims | {name: word}) for name in ("iss", "aud", "exp")]
    home = Policy.for_prefix("box", "users/{sub}/")
    for token in tokens:
        with pytest.raises(TokenRejected):
            await client.with_identity(WebIdentity(token, role_arn=sandbox.role_arn, policy=home)).credentials()
    assert client.stats().retries == 0


@pytest.mark.slow
async def test_a_refused_exchange_is_not_blamed_on_the_region():
    async with Sandbox(server_env={"MINIO_SITE_REGION": "eu-test-1"}) as sandbox, sandbox.client(region=None) as client:
        for token, role, kind in (
            ("junk", sandbox.role_arn, TokenRejected),
            (sandbox.token("a"), "arn:x", ExchangeMisconfigured),
        ):
            with pytest.raises(kind) as caught:
                await client.with_identity(WebIdentity(token, role_arn=role)).credentials()
            assert "The bucket is in region" not in str(caught.value)
