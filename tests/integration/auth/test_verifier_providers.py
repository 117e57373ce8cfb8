"""`OidcVerifier` with the key sets, addresses and tokens of many providers, played by a mock transport."""

import asyncio
import base64
import json
import pickle
import time

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed448
from cryptography.hazmat.primitives.serialization import Encoding

from sts_sdk import Client, ExchangeUnavailable, InvalidArgument, OidcVerifier, TokenRejected
from sts_sdk._auth import tokens
from sts_sdk._auth.oidc import verifier
from sts_sdk.testing._issuer.jwts import new_key

pytestmark = pytest.mark.usefixtures("quick_retries")

ISSUER, DISCOVERY = "https://id.example/realms/app", "/.well-known/openid-configuration"
(_, KEY, SELF_SIGNED), OTHER = new_key(), new_key().private
CURVE, EDWARDS = ec.generate_private_key(ec.SECP384R1()), ed448.Ed448PrivateKey.generate()
ALGORITHMS = {KEY: "RS256", OTHER: "RS256", CURVE: "ES384", EDWARDS: "EdDSA"}
CERTIFICATE = base64.b64encode(SELF_SIGNED.public_bytes(Encoding.DER)).decode()


def jwk(key, **fields):
    return jwt.get_algorithm_by_name(ALGORITHMS[key]).to_jwk(key.public_key(), as_dict=True) | fields


def token(key=KEY, claims=None, **header):
    claims = {"iss": ISSUER, "sub": "alice", "aud": "app", "exp": time.time() + 3600} | (claims or {})
    signed = b".".join(
        jwt.utils.base64url_encode(json.dumps(part).encode()) for part in ({"alg": ALGORITHMS[key]} | header, claims)
    )
    signature = jwt.get_algorithm_by_name(ALGORITHMS[key]).sign(signed, key)
    return (signed + b"." + jwt.utils.base64url_encode(signature)).decode()


class Provider:
    def __init__(self):
        self.keys, self.fetches, self.is_down = [jwk(KEY, kid="a")], 0, False
        self.verifier = OidcVerifier(ISSUER, "app")
        self.discovery_url, self.keys_url = ISSUER + DISCOVERY, f"{ISSUER}/certs"
        self.metadata = {"issuer": ISSUER, "jwks_uri": self.keys_url}
        self.http = httpx.AsyncClient(transport=httpx.MockTransport(self._answer), trust_env=False)
        self.client = Client("https://store.example", http_client=self.http)

    def _answer(self, request):
        url = f"{request.url.scheme}://{request.headers['host']}{request.url.raw_path.decode()}"
        if url == self.discovery_url:
            return httpx.Response(200, json=self.metadata)
        if url != self.keys_url:
            return httpx.Response(404)
        if "application/jwk-set+json" not in request.headers["accept"]:  # as Kubernetes
            return httpx.Response(406)
        self.fetches += 1
        return httpx.Response(503) if self.is_down else httpx.Response(200, json={"keys": self.keys})

    async def verify(self, text):
        await self.verifier._verify(text, tokens.Summary.of(text), self.client._cache.source.context)


@pytest.fixture
async def provider():
    async with (provider := Provider()).http, provider.client:
        yield provider


UNREADABLE = [None, "key", {}, {"kty": "AKP", "pub": "AA"}, {"kty": "RSA", "n": "!"}, {"kty": "RSA", "x5c": ["AA"]}]
SETS = {
    "no kid in the set": ([jwk(OTHER), jwk(KEY)], token(kid="a")),
    "no kid in the token": ([*[jwk(OTHER, kid=str(n)) for n in range(150)], jwk(KEY, kid="a")], token()),
    "one kid for many": ([*[jwk(OTHER, kid="a")] * 5, jwk(CURVE, kid="a"), jwk(KEY, kid="a")], token(kid="a")),
    "another kid": ([jwk(KEY, kid="a")], token(kid="b")),
    "null members": ([jwk(KEY, kid=None, alg=None, use=None, key_ops=None, d=None)], token(kid="a")),
    "a certificate alone": ([{"kty": "RSA", "x5c": [CERTIFICATE]}], token()),
    "unreadable neighbours": ([*UNREADABLE, {"kty": "EC", "crv": "new", "x": "AA", "y": "AA"}, jwk(KEY)], token()),
    "P-384": ([jwk(KEY), jwk(EDWARDS), jwk(CURVE)], token(CURVE)),
    "Ed448": ([jwk(KEY), jwk(CURVE), jwk(EDWARDS)], token(EDWARDS)),
    "a curve as alg": ([jwk(EDWARDS, alg="Ed448")], token(EDWARDS)),
}


@pytest.mark.parametrize("case", SETS)
async def test_a_token_passes_if_a_listed_key_signed_it(provider, case):
    provider.keys, good = SETS[case]
    await provider.verify(good)
    with pytest.raises(TokenRejected):
        await provider.verify(f"{good.rpartition('.')[0]}.{token(claims={'sub': 'bob'}).rpartition('.')[2]}")


@pytest.mark.parametrize("fields", [{"use": "enc"}, {"key_ops": ["encrypt"]}, {"alg": "RSA-OAEP"}, {"d": "AQAB"}])
async def test_a_key_that_is_not_a_public_one_for_signatures_proves_nothing(provider, fields):
    provider.keys = [jwk(KEY, **fields), jwk(OTHER)]
    with pytest.raises(TokenRejected):
        await provider.verify(token())


@pytest.mark.parametrize("name", [{"kid": "a"}, {}])
async def test_a_key_that_is_replaced_under_its_name_costs_one_fetch(provider, name):
    provider.keys = [jwk(KEY, **name)]
    await provider.verify(token(**name))
    provider.keys = [jwk(OTHER, **name)]
    await asyncio.gather(*[provider.verify(token(OTHER, **name)) for _ in range(5)])
    for _ in range(5):
        with pytest.raises(TokenRejected):
            await provider.verify(token(**name))
    assert provider.fetches == 2


async def test_a_forged_token_does_not_hold_up_a_rotation(provider):
    await provider.verify(token(kid="a"))
    with pytest.raises(TokenRejected):
        await provider.verify(token(OTHER, kid="a"))
    provider.keys = [jwk(OTHER, kid="b")]
    await provider.verify(token(OTHER, kid="b"))


async def test_a_new_key_during_an_outage_signs_nobody_out(provider):
    await provider.verify(token(kid="a"))
    provider.keys, provider.is_down = [jwk(OTHER, kid="b")], True
    for _ in range(2):  # the second makes no request
        with pytest.raises(ExchangeUnavailable, match="503"):
            await provider.verify(token(OTHER, kid="b"))
    await provider.verify(token(kid="a"))


@pytest.mark.parametrize(("left", "error"), [([jwk(OTHER)], TokenRejected), ([], ExchangeUnavailable)])
async def test_a_withdrawn_key_fails_at_its_first_use_after_a_quiet_spell(provider, monkeypatch, left, error):
    await provider.verify(token())
    provider.keys = left
    monkeypatch.setattr(verifier, "MAX_AGE_SECONDS", 0)
    with pytest.raises(error):
        await provider.verify(token())


@pytest.mark.parametrize(
    "made",
    [
        {"crit": ["x"], "x": 1},
        {"crit": []},
        {"typ": "logout+jwt"},
        {"typ": "application/SecEvent+JWT"},
        {"claims": {"events": {"http://schemas.openid.net/event/backchannel-logout": {}}}},
        {"claims": {"typ": "Refresh"}},
    ],
)
async def test_what_else_a_provider_signs_is_no_sign_in(provider, made):
    with pytest.raises(TokenRejected, match=r"crit|logout"):
        await provider.verify(token(**made))


@pytest.mark.parametrize("kind", ["JWT", "JOSE", "at+jwt", "application/at+JWT", "id_token+jwt"])
async def test_id_and_access_tokens_pass(provider, kind):
    await provider.verify(token(typ=kind, claims={"typ": "Bearer", "events": {"concert": 1}}))


INTERNAL = "http://keycloak:8080/realms/app"


@pytest.mark.parametrize(
    ("discovery_url", "stated", "listed", "served"),
    [
        (f"https://id.example/b2c{DISCOVERY}?p=in", f"{ISSUER}/", *["https://id.example/b2c/keys?p=in"] * 2),
        (INTERNAL + DISCOVERY, ISSUER, f"{INTERNAL}/certs", f"{INTERNAL}/certs"),
        (INTERNAL + DISCOVERY, ISSUER, f"{ISSUER}/certs", f"{INTERNAL}/certs"),
        (INTERNAL + DISCOVERY, INTERNAL, f"{INTERNAL}/certs", f"{INTERNAL}/certs"),
        (f"https://cdn.example{DISCOVERY}", ISSUER, f"{ISSUER}/certs", f"{ISSUER}/certs"),
    ],
)
async def test_discovery_that_is_not_under_the_issuer(provider, discovery_url, stated, listed, served):
    provider.verifier = pickle.loads(pickle.dumps(OidcVerifier(ISSUER, "app", discovery_url=f"{discovery_url}\n")))
    provider.discovery_url, provider.keys_url = discovery_url, served
    provider.metadata = {"issuer": stated, "jwks_uri": listed}
    await provider.verify(token())
    with pytest.raises(TokenRejected, match="issuer"):
        await provider.verify(token(claims={"iss": INTERNAL}))


async def test_another_issuers_discovery_is_not_believed(provider):
    provider.verifier = OidcVerifier([ISSUER, "b.example"], "app", discovery_url={"b.example": ISSUER + DISCOVERY})
    await provider.verify(token())
    with pytest.raises(ExchangeUnavailable, match="calls itself"):
        await provider.verify(token(claims={"iss": "https://b.example"}))


@pytest.mark.parametrize("url", ["https://a.example/x", {"c.example": "https://c.example/x"}, {"a.example": "ftp://x"}])
def test_a_discovery_url_that_fits_no_one_issuer_is_refused(url):
    with pytest.raises(InvalidArgument, match="discovery_url"):
        OidcVerifier(["a.example", "b.example"], "app", discovery_url=url)


def test_two_spellings_are_one_issuer():
    assert not OidcVerifier(["accounts.example", "https://accounts.example/"], "app")._has_several_issuers
    assert OidcVerifier(["a.example", "b.example"], "app")._has_several_issuers
