"""`OidcVerifier` and `credentials.claims`, with a real issuer before MinIO."""

import asyncio
import base64
import json
import logging
import pickle

import jwt
import pytest

from sts_sdk import ExchangeUnavailable, OidcVerifier, TokenExpired, TokenRejected, WebIdentity
from sts_sdk._auth.oidc import verifier as verify
from sts_sdk.testing import Issuer


def count_requests(issuer, monkeypatch):
    paths, answer = [], issuer._answer
    monkeypatch.setattr(issuer, "_answer", lambda *request: paths.append(request[1]) or answer(*request))
    return paths


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def sign_in(server, issuer):
    """The scripted STS accepts any token, so only the verifier can refuse one."""
    client = server.client(None, verifier=OidcVerifier([f"{issuer.url}/"], ["other-app", issuer.client_id]))
    return lambda token: client.with_identity(WebIdentity(token)).credentials()


def with_header(token, **fields):
    header = json.dumps(jwt.get_unverified_header(token) | fields).encode()
    return f"{base64.urlsafe_b64encode(header).decode().rstrip('=')}.{token.partition('.')[2]}"


@pytest.mark.parametrize("is_verified", [False, True])
async def test_claims_are_those_of_the_accepted_token_and_stay_out_of_logs(minio, caplog, is_verified):
    caplog.set_level(logging.DEBUG)
    verifier = OidcVerifier(minio.issuer.url, minio.issuer.client_id) if is_verified else None
    identity = WebIdentity(minio.token("alice", email="private@example.com"), role_arn=minio.role_arn)
    async with minio.client(identity=identity, verifier=verifier) as client:
        keys = await client.credentials()
        with pytest.raises(TokenRejected):
            await client.with_identity(WebIdentity(minio.forged_token("a"), role_arn=minio.role_arn)).credentials()
        assert client.stats().exchanges == (1 if is_verified else 2)
    assert keys.claims["email"] == "private@example.com"
    assert "private@" not in f"{keys!r}{keys.claims!r}{caplog.text}"
    assert pickle.loads(pickle.dumps(keys)) == keys
    with pytest.raises(TypeError):
        keys.claims["email"] = "other"


@pytest.mark.slow
async def test_bad_tokens_never_reach_sts(server, issuer, sign_in, monkeypatch):
    good = issuer.token("alice")
    claims = jwt.decode(good, options={"verify_signature": False})
    with Issuer() as stranger:
        asked = count_requests(stranger, monkeypatch)
        for token, reason in [
            ("junk", "not a JWT"),
            (issuer.forged_token("alice"), "signature"),
            (issuer.token("alice", aud="third-app"), "audience"),
            (issuer.token("alice", aud=None), "no aud"),
            (issuer.token("alice", exp=None), "no exp"),
            (issuer.token("alice", nbf=claims["exp"] - 60), "not valid yet"),
            (stranger.token("alice"), "issuer"),
            (issuer.token("alice", iss=f"{issuer.url}/other"), "issuer"),
            (jwt.encode(claims, None, "none"), "algorithm"),
            (jwt.encode(claims, "k" * 32, "HS256", {"kid": jwt.get_unverified_header(good)["kid"]}), "algorithm"),
            (with_header(good, alg="ES256"), "signature"),
            (with_header(good, alg=["RS256"]), "algorithm"),
            (with_header(good, kid={"a": 1}, jku=f"{stranger.url}/jwks"), "does not list"),
        ]:
            with pytest.raises(TokenRejected, match=reason):
                await sign_in(token)
    with pytest.raises(TokenExpired):
        await sign_in(issuer.token("alice", ttl=-1))
    assert (server.exchanges, asked) == ([], [])
    assert (await sign_in(issuer.token("alice", aud=["x", "other-app"]))).claims["sub"] == "alice"


async def test_keys_are_fetched_once_and_a_token_is_verified_once(issuer, sign_in, monkeypatch):
    asked, decoded, decode = count_requests(issuer, monkeypatch), [], jwt.decode
    monkeypatch.setattr(jwt, "decode", lambda *given, **more: decoded.append(decode(*given, **more)))
    tokens = [issuer.token(f"user{number}") for number in range(10)]
    for _ in range(2):
        await asyncio.gather(*map(sign_in, tokens * 3))
    assert (asked, len(decoded)) == (["/.well-known/openid-configuration", "/jwks"], 10)


@pytest.mark.slow
async def test_rotation_works_and_unknown_keys_refetch_at_a_bounded_rate(issuer, sign_in, monkeypatch):
    await sign_in(issuer.token("alice"))
    issuer.rotate_keys()
    asked = count_requests(issuer, monkeypatch)
    await sign_in(token := issuer.token("bob"))
    for number in range(50):
        with pytest.raises(TokenRejected):
            await sign_in(with_header(token, kid=str(number)))
    assert asked == ["/jwks"]


@pytest.mark.usefixtures("quick_retries")
async def test_an_outage_matters_only_until_there_are_keys(server, issuer, sign_in, monkeypatch):
    monkeypatch.setattr(verify, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(verify, "MAX_AGE_SECONDS", 0)
    issuer.stop()
    with pytest.raises(ExchangeUnavailable, match="without its keys"):
        await sign_in(issuer.token("alice"))
    issuer.start()
    await sign_in(issuer.token("alice"))
    issuer.stop()
    for name in ("bob", "carol"):
        await sign_in(issuer.token(name))
    assert len(server.exchanges) == 3
