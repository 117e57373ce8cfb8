"""`client.verify`, and `SignedIn` with a policy function, a role for each issuer, and `via`."""

import asyncio
import json
import pickle
import threading
from urllib.parse import parse_qs, urlsplit

import boto3
import httpx
import jwt
import pytest
from fastapi import HTTPException, Request

from sts_sdk import (
    AccessDenied,
    AssumeRole,
    CertificateIdentity,
    Client,
    ClientCredentials,
    ClientGrants,
    Credentials,
    CustomToken,
    InvalidArgument,
    OidcVerifier,
    Policy,
    TokenExpired,
    TokenRejected,
    WebIdentity,
    segment,
)
from sts_sdk._auth.container import ContainerCredentials
from sts_sdk.interop.fastapi import SignedIn
from sts_sdk.testing import Issuer
from tests.support.scripted import sts_error

HOME = Policy.for_prefix("photos", "users/{sub}/")
ROLE = "arn:aws:iam:::role/a"


@pytest.fixture(scope="session")
def issuer():
    """No store trusts it."""
    with Issuer() as issuer:
        yield issuer


def verifier_of(*issuers):
    return OidcVerifier([issuer.url for issuer in issuers], issuers[0].client_id)


@pytest.fixture
async def store(issuer):
    """It only verifies: nothing listens at its endpoint."""
    async with Client("http://127.0.0.1:1", verifier=verifier_of(issuer)) as store:
        yield store


def view_of(signed_in, token, query=""):
    headers = [(b"authorization", f"Bearer {token}".encode())]
    return signed_in(Request({"type": "http", "headers": headers, "query_string": query.encode()}))


async def status_of(signed_in, token):
    with pytest.raises(HTTPException) as refusal:
        await view_of(signed_in, token)
    return refusal.value.status_code


async def denied(*calls):
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(outcome, AccessDenied)


async def test_verify_gives_claims_until_the_token_expires(server, issuer, travel):
    client, token = server.client(None, verifier=verifier_of(issuer)), issuer.token("alice", 100, groups=["a"])
    (await client.verify(f"{token}\n"))["groups"].append("admins")
    assert (await client.verify(token))["groups"] == ["a"]
    for bad in (None, "", issuer.forged_token("alice"), issuer.token("alice", aud="other"), token[:-9] + "A" * 9):
        with pytest.raises(TokenRejected):
            await client.verify(bad)
    travel(101)
    with pytest.raises(TokenExpired):
        await client.verify(token)
    with pytest.raises(InvalidArgument, match="verifier"):
        await server.client(None).verify(token)
    assert not server.exchanges


async def test_a_function_decides_for_each_request(sandbox, bucket, witness):
    logged_out = set()

    def access(claims, request):
        assert threading.current_thread() is not threading.main_thread()
        if claims["sub"] in logged_out:
            raise TokenRejected("logged out")
        return Policy.for_prefix(bucket.name, f"{segment(claims['sub'])}/{request.query_params['album']}/")

    async with sandbox.client(identity=None, verifier=verifier_of(sandbox.issuer)) as store:
        signed_in = SignedIn(store, role_arn={sandbox.issuer.url: sandbox.role_arn}, policy=access)
        token = sandbox.token("Al")
        first, _, other = [await view_of(signed_in, token, f"album={album}") for album in "aab"]
        assert store.stats().exchanges == 2
        await first.bucket(bucket.name).put("_41l/a/k", b"x")
        await denied(other.bucket(bucket.name).get("_41l/a/k"))
        logged_out.add("Al")
        assert await status_of(signed_in, token) == 401
    assert witness.keys() == ["_41l/a/k"]


@pytest.mark.parametrize("has_via", [False, True])
async def test_a_function_that_gives_no_policy_gives_no_view(server, issuer, has_via):
    client = server.client(verifier=verifier_of(issuer), timeout=0.2)
    via, token, results = client if has_via else None, issuer.token("alice"), []

    async def access(claims, request):
        return results.pop()

    signed_in = SignedIn(client, policy=access, via=via)
    for result in (None, "", " ", {}, [], True, "{", {"Statement": []}, {"Statement": [{"Action": 1}]}, access):
        results.append(result)
        assert await status_of(signed_in, token) == 500
    assert await status_of(signed_in, issuer.forged_token("alice")) == 401  # `results` is empty: it was not called

    release = threading.Event()
    assert await status_of(SignedIn(client, policy=lambda *_: release.wait(9), via=via), token) == 503
    release.set()
    with pytest.raises(RuntimeError, match="StopIteration"):
        await view_of(SignedIn(client, policy=lambda *_: next(iter(())), via=via), token)
    assert not server.exchanges


async def test_plain_functions_wait_side_by_side(server, store, issuer):
    everyone = threading.Barrier(40, timeout=9)  # more than the loop's own executor has threads

    def access(claims, request):
        everyone.wait()
        return HOME

    signed_in, token = SignedIn(store, policy=access, via=server.client()), issuer.token("alice")
    for _ in range(2):
        await asyncio.gather(*[view_of(signed_in, token) for _ in range(everyone.parties)])
    assert len(server.exchanges) == 1


async def test_no_store_takes_a_senseless_policy_for_none(sandbox, client, bucket, witness, store, issuer):
    witness.write("secret")
    token, everything = issuer.token("alice"), {"Action": "s3:*", "Resource": "arn:aws:s3:::*"}
    elsewhere = json.loads(HOME.to_json())
    statements = [{}, {"Effect": "Allow"}, everything, {"Effect": "Allow", "Action": [], "Resource": []}]
    statements += [{"Effect": "Allow", "Action": "s3:*"}, {"Effect": "Allow", "Resource": "arn:aws:s3:::*"}]
    statements += [{"Effect": "Deny", "Action": "s3:PutObject", "Resource": "arn:aws:s3:::x/*"}]
    policies = [{"Statement": [one]} for one in statements] + [elsewhere | {"Version": v} for v in ("", None, "1")]
    unconfined = []
    for policy in policies:
        try:
            user = await view_of(SignedIn(store, policy=lambda *_, policy=policy: policy, via=client), token)
            await user.bucket(bucket.name).get("secret")
            unconfined.append(policy)
        except (HTTPException, AccessDenied) as refusal:
            assert getattr(refusal, "status_code", 500) == 500
    assert not unconfined


@pytest.mark.slow
async def test_each_issuer_has_its_role(server, issuer):
    with Issuer() as second, Issuer() as third:
        client, roles = server.client(None, verifier=verifier_of(issuer, second, third)), {f"{issuer.url}/": ROLE}
        roles[second.url] = f"{ROLE}2"
        for one in (client, server.client(None)):
            signed_in = SignedIn(one, role_arn=roles)
            await view_of(signed_in, issuer.token("1"))
            await view_of(signed_in, second.token("1"))
            assert await status_of(signed_in, third.token("1")) == 401
            with pytest.raises(InvalidArgument, match="iss"):
                SignedIn(one, role_arn=roles, policy=HOME)
        assert await status_of(SignedIn(client, policy=lambda *_: HOME, via=server.client()), issuer.token("1")) == 500
    assert [seen.form["RoleArn"] for seen in server.exchanges] == [ROLE, f"{ROLE}2"] * 2


def test_refusals_at_start_up(issuer):
    def service(identity, **options):
        return {"via": Client("http://127.0.0.1:1", identity, **options), "policy": HOME}

    keys, store = Credentials("key", "secret"), Client("http://127.0.0.1:1", verifier=verifier_of(issuer))
    for options in ({"policy": lambda *_: HOME}, service(keys)):
        with pytest.raises(InvalidArgument, match="verifier"):
            SignedIn(Client("http://127.0.0.1:1"), **options)
    for options, reason in [
        (service(keys) | {"policy": None}, "needs a policy"),
        (service(keys) | {"role_arn": ROLE}, "service's identity"),
        (service(keys) | {"duration": 900}, "service's identity"),
        (service(keys) | {"policy": HOME.to_json().replace("{sub}", "${jwt:sub}")}, "stand for the service"),
        ({"via": keys, "policy": HOME}, "async sts_sdk.Client"),
        (service(None), "no identity"),
        (service(Credentials("key", "secret", "session")), "temporary credentials"),
        (service(CertificateIdentity()), "ignores a policy"),
        (service(CustomToken("t", role_arn=ROLE)), "ignores a policy"),
        (service(ContainerCredentials("http://127.0.0.1:1", None)), "cannot be narrowed"),
        (service(keys, dialect="r2"), "no STS"),
        (service(keys, dialect="ceph"), "needs a role"),
        ({"role_arn": {}}, "one role"),
        ({"role_arn": {issuer.url: None}}, "one role"),
        ({"role_arn": {issuer.url: "photos"}}, "arn:"),
        ({"role_arn": {"http://127.0.0.1:2": ROLE}}, "not an issuer"),
    ]:
        with pytest.raises(InvalidArgument, match=reason):
            SignedIn(store, **options)


async def test_via_confines_users_whom_the_store_does_not_know(sandbox, client, bucket, witness, store, issuer, travel):
    name, home = bucket.name, f"users/{segment(issuer.url)}/alice/"
    for key in (f"{home}a", f"{home}b", home.replace("alice", "bob") + "a", "team/a", "outside/a"):
        witness.write(key)
    own = Policy.for_prefix(name, "users/") | Policy.for_prefix(name, "team/", "read")
    mine = Policy.for_prefix(name, "users/{iss}/{sub}/")
    wanted = mine | Policy.for_prefix(name, "team/") | Policy.for_prefix(name, "outside/")
    async with httpx.AsyncClient(verify=False) as browser:
        signed_in = SignedIn(store, policy=wanted, via=client.with_policy(own))  # it owns the bucket
        alice = await view_of(signed_in, issuer.token("alice", 60, email="private@example.com"))
        photos, bobs = alice.bucket(name), home.replace("alice", "bob") + "a"
        await photos.put(f"{home}new", (await photos.get("team/a")).data)
        await denied(photos.get(bobs), photos.put(bobs, b""), photos.put("team/a", b""), photos.get("outside/a"))
        await denied(anext(photos.list("users/").pages()), photos.delete(bobs), photos.copy(bobs, f"{home}copy"))

        narrow = alice.with_policy(Policy.for_key(name, "users/{iss}/{sub}/a") | Policy.for_key(name, bobs))
        assert (await narrow.bucket(name).get(f"{home}a")).data == b"x"
        await denied(narrow.bucket(name).get(f"{home}b"), narrow.bucket(name).get(bobs))
        for view in (alice, narrow):
            credentials = await view.credentials()
            assert (credentials.subject, credentials.claims["iss"]) == ("alice", issuer.url)

        link, stolen = await photos.presign_get(f"{home}a"), await photos.presign_get(bobs)
        assert [(await browser.get(one.url)).status_code for one in (link, stolen)] == [200, 403]
        if sandbox.store != "ceph":  # which encrypts it
            [token] = parse_qs(urlsplit(link.url).query)["X-Amz-Security-Token"]
            assert "private@" not in str(jwt.decode(token, options={"verify_signature": False}))

        travel(61)
        for call in (photos.get(f"{home}a"), photos.presign_get(f"{home}a"), narrow.credentials()):
            with pytest.raises(TokenExpired):
                await call
        travel(-61)


def role_for_keys(ceph):
    """A role that root's keys may assume."""
    keys, anything = ceph.root_credentials, {"Effect": "Allow", "Action": "s3:*", "Resource": "arn:aws:s3:::*"}
    trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": ["arn:aws:iam:::user/root"]}}
    iam = boto3.client("iam", "us-east-1", None, False, None, ceph.endpoint, keys.access_key, keys.secret_key)
    role = iam.create_role(RoleName="keys", AssumeRolePolicyDocument=Policy({"Statement": trust}).to_json())
    iam.put_role_policy(RoleName="keys", PolicyName="s3", PolicyDocument=Policy({"Statement": anything}).to_json())
    return role["Role"]["Arn"]


@pytest.mark.slow
async def test_each_kind_of_service(sandbox, bucket, witness, store, issuer, tmp_path):
    trusted, role, keys = sandbox.issuer, sandbox.role_arn, sandbox.root_credentials
    (file := tmp_path / "token").write_text(sandbox.token("service"))
    source = ClientCredentials(trusted.url, trusted.client_id, trusted.client_secret)
    identities = [WebIdentity(token, role_arn=role) for token in (file.read_text(), file, source)]
    if sandbox.store == "ceph":
        identities.append(AssumeRole(keys, role_arn=role_for_keys(sandbox)))
    else:
        identities.append(keys)
    if sandbox.store == "minio":
        identities += [ClientGrants(source, role_arn=role), AssumeRole(keys, duration=900)]
    witness.write("bob/a")
    for number, identity in enumerate(identities):
        async with sandbox.client(identity=identity) as service:
            signed_in = SignedIn(store, policy=Policy.for_prefix(bucket.name, "{sub}/"), via=service)
            photos = (await view_of(signed_in, issuer.token("alice"))).bucket(bucket.name)
            await photos.put(f"alice/{number}", b"x")
            await denied(photos.get("bob/a"), photos.put("bob/b", b"x"))
    assert len(witness.keys()) == len(identities) + 1


async def test_equal_policies_share_an_exchange_and_nothing_else(server, store, issuer):
    service = server.client(WebIdentity(issuer.token("service")))
    signed_in = SignedIn(store, policy=lambda claims, _: Policy.for_prefix("photos", "team/"), via=service)
    tokens = {name: issuer.token(name, email=f"{name}@example.com") for name in ("alice", "bob")}
    alice, bob = views = await asyncio.gather(*[view_of(signed_in, token) for token in tokens.values()])
    found = [await view.credentials() for view in views]
    assert [(one.subject, one.claims["email"]) for one in found] == [(name, f"{name}@example.com") for name in tokens]
    [exchange] = server.exchanges
    assert jwt.decode(exchange.form["WebIdentityToken"], options={"verify_signature": False})["sub"] == "service"
    assert repr(alice) != repr(bob)  # fsspec caches by it
    with pytest.raises(InvalidArgument, match="service's own secret"):
        pickle.dumps(alice.bucket("photos"))


async def test_limits_count_each_user(server, store, issuer):
    service = server.client(max_identities=8, max_connections=8)
    signed_in = SignedIn(
        store, policy=lambda _, r: Policy.for_prefix("photos", f"{{sub}}/{r.query_params}/"), via=service
    )
    greedy, modest = issuer.token("greedy"), issuer.token("modest")
    await view_of(signed_in, modest, "a")
    views = [await view_of(signed_in, greedy, str(number)) for number in range(20)]
    views.append(await view_of(signed_in, modest, "a"))
    assert service.stats().exchanges == 21
    users = [service._s3.runtime.user_of(view._login) for view in views]
    assert len(set(users[:-1])) == 1
    assert users[-1] not in (users[0], None)


async def test_who_is_to_blame(server, store, issuer):
    alice, service = issuer.token("alice"), server.client(WebIdentity(issuer.token("service")))
    signed_in = SignedIn(store, policy=HOME, via=service)
    odd = [issuer.token(subject) for subject in ("*", "a/b", "{sub}", "x{iss}", "")]
    for token in (*odd, issuer.token("alice", -5), issuer.forged_token("alice")):
        assert await status_of(signed_in, token) == 401
    assert not server.exchanges

    server.on_sts = lambda request: sts_error(400, "InvalidIdentityToken")
    for token in (issuer.token("service", -3600), lambda: ""):
        assert await status_of(SignedIn(store, policy=HOME, via=server.client(WebIdentity(token))), alice) == 500

    async def reads_shares(claims, request):
        return (await service.bucket("photos").get("shares.json")).data.decode()

    assert await status_of(signed_in, alice) == 500
    assert await status_of(SignedIn(store, policy=reads_shares, via=service), alice) == 500
