"""Providers that behave in ways that the sandbox's issuer does not."""

import asyncio
import hashlib
import json
import ssl
import sys
import time
import traceback
from base64 import urlsafe_b64encode
from pathlib import Path
from types import SimpleNamespace

import jwt
import pytest

from sts_sdk import (
    ClientCredentials,
    DeviceCode,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    InvalidArgument,
    RefreshToken,
    TokenExpired,
    TokenRejected,
    TransportError,
    WebIdentity,
)
from sts_sdk._auth.oidc import grants
from tests.support import keys
from tests.support.scripted import CLOSE, Answer, until

pytestmark = pytest.mark.usefixtures("quick_retries")


def reply(status=200, **fields):
    return Answer(status, json.dumps(fields))


def discovery(server, **fields):
    endpoints = {"token_endpoint": f"{server.url}/token", "device_authorization_endpoint": f"{server.url}/device"}
    return reply(**{"issuer": server.url, **endpoints, **fields})


async def sign_in(server, source):
    return await server.client(WebIdentity(source)).credentials()


async def test_a_provider_that_takes_the_secret_only_in_the_body(server):
    methods = {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
    server.s3.extend([discovery(server, **methods), Answer(503), reply(access_token="granted")])
    await sign_in(server, ClientCredentials(f"{server.url}/\n", "me", "s&cret\n", audience="store"))
    sent = server.requests[-1]
    assert "authorization" not in sent.headers
    assert sent.form == {
        "grant_type": "client_credentials",
        "client_id": "me",
        "client_secret": "s&cret",
        "audience": "store",
    }
    assert server.exchanges[0].form["WebIdentityToken"] == "granted"


async def test_a_refresh_token_is_not_sent_twice_when_its_fate_is_unknown(server):
    server.s3.extend([discovery(server), CLOSE])
    with pytest.raises(ExchangeUnavailable):
        await sign_in(server, RefreshToken(server.url, "me", "once"))
    assert len(server.requests) == 2


async def test_a_rotated_token_is_kept_even_if_the_grant_is_unusable(server):
    kept = []
    server.s3.extend([discovery(server), reply(access_token="a", refresh_token="next")])
    with pytest.raises(ExchangeMisconfigured, match="no id_token"):
        await sign_in(server, RefreshToken(server.url, "me", "first", on_rotate=kept.append))
    assert kept == ["next"]


async def test_discovery_must_be_about_the_issuer(server):
    server.s3.append(discovery(server, issuer="https://other.test"))
    with pytest.raises(ExchangeMisconfigured, match="calls itself"):
        await sign_in(server, ClientCredentials(server.url, "me", "secret"))


async def test_an_echoed_client_secret_is_redacted(server):
    server.s3.extend([discovery(server), reply(401, error="invalid_client", error_description="hush is wrong")])
    with pytest.raises(ExchangeMisconfigured, match=r"invalid_client: \[secret\] is wrong"):
        await sign_in(server, source := ClientCredentials(server.url, "me", "hush"))
    assert "hush" not in repr(source)


@pytest.mark.slow
async def test_device_sign_in_times_out(server, capsys):
    offer = reply(device_code="d", user_code="AB-CD", verification_uri="https://v.test", expires_in=1, interval=0)
    server.s3.extend([discovery(server), offer])
    server.on_s3 = reply(400, error="authorization_pending")
    with pytest.raises(TokenExpired, match="nobody signed in"):
        await sign_in(server, DeviceCode(server.url, "me"))
    assert "open https://v.test and enter the code AB-CD" in capsys.readouterr().err


async def test_closing_does_not_lose_a_rotated_token(server):
    kept, slow = [], reply(id_token="granted", refresh_token="next")
    slow.delay = 0.2
    server.s3.extend([discovery(server), slow])
    client = server.client(WebIdentity(RefreshToken(server.url, "me", "first", on_rotate=kept.append)))
    call = asyncio.create_task(client.credentials())
    await until(lambda: len(server.requests) == 2)
    await client.aclose()
    assert kept == ["next"]
    with pytest.raises(TransportError, match="closed"):
        await call


BOTH_WAYS = {"token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"]}
GRANTED = reply(access_token="granted", id_token="granted")
TENANT = "0a1b2c3d-0000-4000-8000-0123456789ab"


def offer(**fields):
    return reply(**{"device_code": "d", "user_code": "U", "verification_uri": "https://v.test", **fields})


def device(server, **options):
    return DeviceCode(server.url, "me", **{"prompt": lambda shown: None, **options})


def base64url(digest):
    return urlsafe_b64encode(digest.digest()).decode().rstrip("=")


@pytest.fixture
def waits(monkeypatch):
    """The device flow's waits, which pass at once on a clock of their own."""
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    monkeypatch.setattr(grants, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(grants, "time", SimpleNamespace(monotonic=lambda: sum(slept)))
    return slept


async def test_a_client_names_itself_once(server):
    server.s3.extend([discovery(server, **BOTH_WAYS), GRANTED] * 2)
    await sign_in(server, RefreshToken(server.url, "me", "r", client_secret="secret"))
    await sign_in(server, RefreshToken(server.url, "me", "r"))
    sent = [("authorization" in each.headers, each.form.get("client_id")) for each in server.requests[1::2]]
    assert sent == [(True, None), (False, "me")]


@pytest.mark.parametrize(
    "refusal",
    [
        reply(401, error="invalid_client"),
        reply(400, error="unauthorized_client"),
        reply(400, error="invalid_request"),
        reply(400, errorCode="invalid_client"),
        reply(401, error="access_denied", error_description="Unauthorized"),
        Answer(401),
    ],
)
async def test_a_client_registered_for_the_body_alone(server, refusal):
    server.s3.append(discovery(server, **BOTH_WAYS))
    server.on_s3 = lambda sent: refusal if "authorization" in sent.headers else GRANTED
    source = RefreshToken(server.url, "me", "r", client_secret="secret")
    await sign_in(server, source)
    await sign_in(server, source)
    assert [sent.form.get("client_secret") for sent in server.requests[1:]] == [None, "secret", "secret"]


async def test_a_bad_request_is_not_resent_once_the_clients_style_is_known(server):
    server.s3.extend([discovery(server, **BOTH_WAYS), GRANTED, reply(400, error="invalid_request")])
    await sign_in(server, source := RefreshToken(server.url, "me", "r", client_secret="secret"))
    with pytest.raises(ExchangeMisconfigured, match="invalid_request"):
        await sign_in(server, source)
    assert len(server.requests) == 3


async def test_a_provider_that_wants_the_id_beside_basic(server):
    server.s3.append(discovery(server))
    server.on_s3 = lambda sent: GRANTED if "client_id" in sent.form else reply(400, error="invalid_request")
    await sign_in(server, ClientCredentials(server.url, "me", "secret"))
    assert "authorization" in server.requests[-1].headers


@pytest.mark.parametrize(
    ("given", "stated", "is_accepted"),
    [
        ("organizations", "URL/{tenantid}/v2.0", True),
        ("contoso.example", f"URL/{TENANT}/v2.0", True),
        ("organizations", "https://other.test/{tenantid}/v2.0", False),
        ("organizations", "URL/{tenantid}", False),
        ("organizations", "URL/other/v2.0", False),
        ("organizations", "", False),
        (TENANT.replace("a", "f"), f"URL/{TENANT}/v2.0", False),
    ],
)
async def test_an_issuer_may_resolve_a_tenants_alias(server, given, stated, is_accepted):
    server.s3.extend([discovery(server, issuer=stated.replace("URL", server.url)), GRANTED])
    signing_in = sign_in(server, ClientCredentials(f"{server.url}/{given}/v2.0", "me", "secret"))
    if is_accepted:
        assert (await signing_in).access_key
    else:
        with pytest.raises(ExchangeMisconfigured, match="calls itself"):
            await signing_in


@pytest.mark.parametrize(
    ("status", "fields", "kind"),
    [
        (200, {"error": "invalid_grant"}, TokenRejected),
        (403, {"error": "invalid_grant"}, TokenRejected),
        (400, {"error": "interaction_required"}, TokenRejected),
        (400, {"error": "consent_required"}, TokenRejected),
        (403, {"error": "mfa_required"}, TokenRejected),
        (400, {"error": "server_error"}, ExchangeUnavailable),
        (200, {"error": "temporarily_unavailable"}, ExchangeUnavailable),
        (429, {"errorCode": "E0000047", "errorSummary": "rate limit"}, ExchangeUnavailable),
        (400, {"errorCode": "invalid_client", "errorSummary": "no such client"}, ExchangeMisconfigured),
        (401, {"error": "access_denied", "error_description": "Unauthorized"}, ExchangeMisconfigured),
    ],
)
async def test_the_class_and_code_of_a_refused_refresh(server, status, fields, kind):
    server.s3.append(discovery(server))
    server.on_s3 = reply(status, **fields)
    with pytest.raises(kind, match=fields.get("errorSummary")) as caught:
        await sign_in(server, RefreshToken(server.url, "me", "once"))
    assert (caught.value.status, caught.value.code) == (status, fields.get("error") or fields["errorCode"])
    assert len(server.requests) == 2 or status == 429


async def test_a_service_retries_an_outage_code_and_its_denial_is_misconfiguration(server):
    answers = [reply(400, error="temporarily_unavailable"), reply(403, error="access_denied")]
    server.s3.extend([discovery(server), *answers])
    with pytest.raises(ExchangeMisconfigured, match="access_denied"):
        await sign_in(server, ClientCredentials(server.url, "me", "secret"))


@pytest.mark.usefixtures("waits")
@pytest.mark.parametrize("listed", [["plain", "S256"], None])
async def test_the_device_flow_with_pkce(server, listed):
    demand = reply(400, error="invalid_request", error_description="Missing parameter: code_challenge_method")
    server.s3.extend([discovery(server, code_challenge_methods_supported=listed), *([] if listed else [demand])])
    server.s3.extend([offer(), GRANTED])
    await sign_in(server, device(server))
    asked, polled = (sent.form for sent in server.requests[-2:])
    assert asked["code_challenge_method"] == "S256"
    assert asked["code_challenge"] == base64url(hashlib.sha256(polled["code_verifier"].encode()))


@pytest.mark.usefixtures("waits")
async def test_a_device_endpoint_that_refuses_pkce(server):
    listing = discovery(server, code_challenge_methods_supported=["S256"])
    server.s3.extend([listing, reply(400, error="invalid_request"), offer(), GRANTED])
    await sign_in(server, device(server))
    assert "code_verifier" not in server.requests[-1].form


@pytest.mark.parametrize("status", [200, 400, 403, 429])
async def test_polling_goes_by_the_code_and_not_the_status(server, waits, status):
    polls = [reply(status, error=code) for code in ("authorization_pending", "slow_down", "authorization_pending")]
    server.s3.extend([discovery(server), offer(interval=70), *polls, GRANTED])
    await sign_in(server, device(server))
    assert waits == [70, 70, 75, 75]


async def test_polling_outlasts_an_outage(server, waits):
    polls = [Answer(502), CLOSE, Answer(429, headers={"Retry-After": 90}), reply(400, error="authorization_pending")]
    server.s3.extend([discovery(server), offer(), *polls, GRANTED])
    await sign_in(server, device(server))
    assert waits == [5, 10, 20, 90, 5]


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (reply(400, error="authorization_declined"), TokenRejected),
        (reply(400, error="bad_verification_code"), TokenRejected),
        (reply(403, error="expired_token"), TokenExpired),
        (reply(400, error="authorization_pending"), TokenExpired),
        (Answer(503), ExchangeUnavailable),
    ],
)
async def test_how_polling_ends(server, waits, answer, kind):
    server.s3.extend([discovery(server), offer(expires_in=32)])
    server.on_s3 = answer
    with pytest.raises(kind) as caught:
        await sign_in(server, device(server))
    assert type(caught.value) is kind
    assert sum(waits) <= 32


@pytest.mark.usefixtures("waits")
async def test_the_user_is_asked_again_when_a_refresh_needs_them(server):
    first = reply(id_token="granted", refresh_token="r")
    server.s3.extend([discovery(server), offer(), first, reply(400, error="interaction_required"), offer(), GRANTED])
    source = device(server, prompt=(prompts := []).append)
    await sign_in(server, source)
    await sign_in(server, source)
    assert len(prompts) == 2


@pytest.mark.parametrize(("key", "algorithm"), [(keys.RSA, "RS256"), (keys.EC, "ES256"), (keys.ED, "EdDSA")])
async def test_each_attempt_has_a_new_assertion(server, key, algorithm):
    server.s3.extend([discovery(server), Answer(503), CLOSE, GRANTED])
    await sign_in(server, ClientCredentials(server.url, "me", private_key=keys.pem(key), key_id="k1"))
    sent = [each.form["client_assertion"] for each in server.requests[1:]]
    expected = {"audience": f"{server.url}/token", "issuer": "me"}
    claims = [jwt.decode(assertion, key.public_key(), [algorithm], **expected) for assertion in sent]
    assert len({each["jti"] for each in claims}) == 3
    assert (claims[0]["sub"], jwt.get_unverified_header(sent[0])["kid"]) == ("me", "k1")
    assert claims[0]["exp"] <= time.time() + 300


async def test_new_assertions_stop_at_max_attempts(server):
    server.s3.append(discovery(server))
    server.on_s3 = Answer(503)
    identity = WebIdentity(ClientCredentials(server.url, "me", private_key=keys.pem(keys.EC)))
    with pytest.raises(ExchangeUnavailable):
        await server.client(identity, max_attempts=2).credentials()
    assert len(server.requests) == 3


async def test_thumbprints_and_the_issuer_as_audience(server):
    own = keys.certificate(keys.RSA)
    server.s3.extend([discovery(server, issuer=f"{server.url}/"), reply(401, error="invalid_client"), GRANTED])
    chain = keys.certificate(keys.EC) + own
    await sign_in(server, ClientCredentials(server.url, "me", private_key=keys.pem(keys.RSA), certificate=chain))
    assertion, der = server.requests[-1].form["client_assertion"], ssl.PEM_cert_to_DER_cert(own.decode())
    jwt.decode(assertion, keys.RSA.public_key(), ["PS256"], audience=f"{server.url}/")
    header = jwt.get_unverified_header(assertion)
    assert (header["x5t"], header["x5t#S256"]) == (base64url(hashlib.sha1(der)), base64url(hashlib.sha256(der)))


async def test_an_assertion_whose_subject_is_not_the_client(server):
    server.s3.extend([discovery(server), reply(400, error="invalid_client"), GRANTED])
    await sign_in(server, ClientCredentials(server.url, "me", client_assertion=iter(["one", "two"]).__next__))
    sent = [(each.form["client_assertion"], each.form.get("client_id")) for each in server.requests[1:]]
    assert sent == [("one", "me"), ("two", None)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"private_key": keys.pem(keys.EC)}, r"\[secret\] is wrong"),
        ({"client_assertion": "an-opaque-assertion"}, r"\[secret\] is wrong"),
        ({"client_assertion": lambda: " "}, "is empty"),
        ({"private_key": keys.pem(keys.EC, b"phrase")}, "passphrase"),
        ({"private_key": keys.pem(keys.EC), "algorithm": "RS256"}, "ES256"),
        ({"private_key": keys.pem(keys.EC), "certificate": keys.certificate(keys.RSA)}, "made for that key"),
        ({"private_key": Path(keys.pem(keys.EC).decode())}, "cannot read"),
    ],
)
async def test_a_failure_shows_no_key_or_assertion(server, caplog, options, message):
    caplog.set_level("DEBUG")
    server.s3.append(discovery(server))
    server.on_s3 = lambda sent: reply(401, error="e", error_description=f"{sent.form['client_assertion']} is wrong")
    with pytest.raises(ExchangeMisconfigured, match=message) as caught:
        await sign_in(server, source := ClientCredentials(server.url, "me", **options))
    shown = "".join([repr(source), caplog.text, *traceback.format_exception(caught.value)])
    assert not [secret for secret in ("PRIVATE KEY", "eyJ", "an-opaque") if secret in shown]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"client_secret": "s", "client_assertion": "a"},
        {"client_secret": "s", "key_id": "k"},
        {"private_key": "key.pem"},
        {"private_key": keys.pem(keys.EC), "algorithm": "HS256"},
    ],
)
def test_a_client_has_exactly_one_usable_credential(options):
    with pytest.raises(InvalidArgument):
        ClientCredentials("https://issuer.test", "me", **options)


def test_a_private_key_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jwt", None)
    with pytest.raises(ModuleNotFoundError, match="'jwt' extra"):
        ClientCredentials("https://issuer.test", "me", private_key=keys.pem(keys.EC))
