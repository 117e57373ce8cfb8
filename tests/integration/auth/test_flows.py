"""Every flow of MinIO's STS, and every OAuth token source."""

import asyncio

import jwt
import pytest

from sts_sdk import (
    AccessDenied,
    AssumeRole,
    CertificateIdentity,
    Client,
    ClientCredentials,
    ClientGrants,
    Credentials,
    CustomToken,
    DeviceCode,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    LdapIdentity,
    OidcVerifier,
    Policy,
    RefreshToken,
    TokenRejected,
    WebIdentity,
)
from sts_sdk._backend.access import AccessRules
from sts_sdk.testing import Sandbox
from tests.support import ldap
from tests.support.witness import Witness, boto3_client


async def works(sandbox, name, identity, narrowed=False, **options):
    """Write with `identity`, see it with boto3, and return the subject."""
    witness = Witness(boto3_client(sandbox), name)
    witness.create_bucket()
    async with sandbox.client(identity=identity, **options) as client:
        await client.bucket(name).put("in/k", b"proof")
        assert witness.read("in/k") == b"proof"
        if narrowed:
            with pytest.raises(AccessDenied):
                await client.bucket(name).put("out/k", b"")
        return (await client.credentials()).subject


async def fails(sandbox, identity, kind, **options):
    async with sandbox.client(identity=identity, **options) as client:
        with pytest.raises(kind) as caught:
            await client.credentials()
    return str(caught.value)


def claims_of(credentials):
    """MinIO copies the claims of the exchanged token into the session token."""
    return jwt.decode(credentials.session_token, options={"verify_signature": False})


@pytest.mark.differs(
    "seaweedfs", "No `ClientGrants`, `CertificateIdentity` or `CustomToken`", raises=ExchangeMisconfigured
)
@pytest.mark.differs("ceph", "No `ClientGrants`, `CertificateIdentity` or `CustomToken`", raises=ExchangeMisconfigured)
async def test_client_grants(sandbox, name):
    identity = ClientGrants(sandbox.token("service"), role_arn=sandbox.role_arn, policy=Policy.for_prefix(name, "in/"))
    assert await works(sandbox, name, identity, narrowed=True) == "service"


@pytest.mark.slow
async def test_assume_role(minio, name):
    keys = minio.add_user(name, "readwrite")
    await works(minio, name, AssumeRole(keys, duration=900, policy=Policy.for_prefix(name, "in/")), narrowed=True)
    await fails(minio, AssumeRole(Credentials(keys.access_key, "wrong")), TokenRejected)
    await fails(minio, AssumeRole(Credentials("unknown", "wrong")), TokenRejected)
    await fails(minio, AssumeRole(WebIdentity(minio.token("a"), role_arn=minio.role_arn)), ExchangeMisconfigured)


async def test_assume_role_with_a_skewed_clock(minio, travel):
    travel(1200)
    async with minio.client(identity=AssumeRole(minio.root_credentials)) as client:
        assert (await client.credentials()).session_token


@pytest.mark.slow
async def test_ldap(minio, name):
    with ldap.ldap_server() as directory, Sandbox(server_env=directory.server_env) as sandbox:
        ldap.attach_policy(sandbox, "alice")
        identity = LdapIdentity("alice", directory.passwords["alice"] + "\n", policy=Policy.for_prefix(name, "in/"))
        assert await works(sandbox, name, identity, narrowed=True) == "alice"
        verifier = OidcVerifier(minio.issuer.url, minio.issuer.client_id)
        async with sandbox.client(identity=identity, verifier=verifier) as service:
            access = AccessRules(service, None, Policy.for_prefix(name, "in/{sub}/"), service)
            files = (await access.view_for(minio.token("zoe"), None)).bucket(name)
            await files.put("in/zoe/k", b"x")
            with pytest.raises(AccessDenied):
                await files.put("in/alice/k", b"x")
        assert "hunter2" not in await fails(sandbox, LdapIdentity("alice", "hunter2"), TokenRejected)
        await fails(sandbox, LdapIdentity("nobody", "hunter2"), TokenRejected)
        await fails(sandbox, LdapIdentity("bob", directory.passwords["bob"]), ExchangeMisconfigured)
    await fails(minio, LdapIdentity("alice", "hunter2"), ExchangeMisconfigured)


async def test_certificate(minio_tls, name):
    await works(minio_tls, name, CertificateIdentity(duration=900), ssl_context=minio_tls.ssl_context("readwrite"))
    assert "certificate" in await fails(minio_tls, CertificateIdentity(), ExchangeMisconfigured)
    await fails(minio_tls, CertificateIdentity(), ExchangeMisconfigured, ssl_context=minio_tls.ssl_context("no-policy"))


async def test_custom_token(minio, name):
    role = minio.custom_role_arn
    assert await works(minio, name, CustomToken(minio.custom_token("zoe"), role_arn=role, duration=60)) == "custom:zoe"
    assert "hunter2" not in await fails(minio, CustomToken("hunter2", role_arn=role), TokenRejected)


async def test_client_credentials_with_one_ca_for_store_and_provider(minio_tls, name):
    issuer = minio_tls.issuer
    source = ClientCredentials(issuer.url, issuer.client_id, issuer.client_secret)
    assert await works(minio_tls, name, WebIdentity(source, role_arn=minio_tls.role_arn)) == issuer.client_id
    wrong = WebIdentity(ClientCredentials(issuer.url, issuer.client_id, "wrong"))
    assert "invalid_client" in await fails(minio_tls, wrong, ExchangeMisconfigured)
    assert "certificate" in await fails(minio_tls, wrong, ExchangeMisconfigured, ssl_context=None)


@pytest.mark.parametrize(("use", "token_use"), [("id_token", "id"), ("access_token", "access")])
@pytest.mark.slow
async def test_refresh_token_follows_rotation(minio, use, token_use):
    issuer, kept = minio.issuer, []
    first = issuer.refresh_token("rita")
    source = RefreshToken(issuer.url, issuer.client_id, first, use=use, on_rotate=kept.append)
    async with minio.client() as store:
        views = [store.with_identity(WebIdentity(source, role_arn=minio.role_arn)) for _ in range(4)]
        for credentials in await asyncio.gather(*[view.credentials() for view in views]):
            assert (credentials.subject, claims_of(credentials)["token_use"]) == ("rita", token_use)
        assert len(set(kept)) == 4
        resumed = WebIdentity(RefreshToken(issuer.url, issuer.client_id, kept[-1]), role_arn=minio.role_arn)
        assert (await store.with_identity(resumed).credentials()).subject == "rita"
    await fails(minio, WebIdentity(RefreshToken(issuer.url, issuer.client_id, first)), TokenRejected)


@pytest.mark.slow
async def test_device_code_asks_once(minio):
    issuer, prompts = minio.issuer, []

    async def prompt(shown):
        prompts.append(shown)
        asyncio.get_running_loop().call_later(1.3, issuer.approve_device, shown.code, "dora")

    source = DeviceCode(issuer.url, issuer.client_id, prompt=prompt)
    async with minio.client(identity=WebIdentity(source, role_arn=minio.role_arn)) as client:
        first = await client.credentials()
        client.forget()
        second = await client.credentials()
    assert (first.subject, second.subject, len(prompts)) == ("dora", "dora", 1)
    assert first != second
    declined = DeviceCode(issuer.url, issuer.client_id, prompt=lambda shown: issuer.deny_device(shown.code))
    await fails(minio, WebIdentity(declined), TokenRejected)


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.slow
async def test_key_rotation_and_a_provider_outage():
    async with Sandbox() as sandbox:
        issuer = sandbox.issuer
        identity = WebIdentity(
            ClientCredentials(issuer.url, issuer.client_id, issuer.client_secret), role_arn=sandbox.role_arn
        )
        sandbox.stop_issuer()
        await fails(sandbox, identity, ExchangeUnavailable)
        sandbox.start_issuer()
        issuer.rotate_keys()
        assert await works(sandbox, "rotated", identity) == issuer.client_id


async def test_from_env_signs_in_with_a_token_file(minio_tls, name, monkeypatch):
    for variable, value in minio_tls.environ("system:serviceaccount:ns:pod").items():
        monkeypatch.setenv(variable, value)
    async with Client.from_env() as client:
        await client.create_bucket(name)
        assert (await client.credentials()).subject == "system:serviceaccount:ns:pod"
