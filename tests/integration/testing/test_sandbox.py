"""The sandbox on real servers, with httpx and boto3 as the witnesses."""

import socket
import ssl
import sys
from datetime import timedelta
from urllib.parse import urlsplit

import boto3
import httpx
import jwt
import pytest
from botocore.exceptions import ClientError

from sts_sdk.errors import Error, InvalidArgument
from sts_sdk.testing import Issuer, Sandbox
from sts_sdk.testing._issuer import grants
from tests.support.by_hand import LIST_ONLY, connect, exchange, http, listens, round_trip, s3, s3_from, sts
from tests.support.ldap import attach_policy, ldap_server
from tests.support.tinyproxy import tinyproxy
from tests.support.witness import boto3_client

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def minio():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def secure():
    with Sandbox(tls=True, server_env={"MINIO_SITE_REGION": "eu-west-1"}) as sandbox:
        yield sandbox


def claims_of(token):
    return jwt.decode(token, options={"verify_signature": False})


@pytest.mark.parametrize("store", ["minio", "seaweedfs", "ceph"])
def test_only_good_tokens_are_exchanged(store, request):
    sandbox = request.getfixturevalue(store)
    assert sandbox.store == store
    assert round_trip(s3_from(sandbox, exchange(sandbox, sandbox.token("alice"))))
    for bad in (sandbox.forged_token("a"), sandbox.token("a", -60), sandbox.token("a", aud="other")):
        assert exchange(sandbox, bad).status_code in (400, 403)


@pytest.mark.parametrize("store", ["minio", "secure", "seaweedfs", "ceph"])
def test_boto3_needs_only_environ(store, request, monkeypatch):
    sandbox = request.getfixturevalue(store)
    environ = sandbox.environ("../odd/name", ttl=timedelta(hours=2))
    assert "odd" not in environ["AWS_WEB_IDENTITY_TOKEN_FILE"]
    for variable, value in environ.items():
        monkeypatch.setenv(variable, value)
    assert round_trip(boto3.Session().client("s3", endpoint_url=environ["AWS_ENDPOINT_URL"]))


def test_claims(minio):
    claims = claims_of(minio.token("alice", timedelta(seconds=90), email="a@example.test", iss=None))
    assert (claims["sub"], claims["email"], claims["exp"] - claims["iat"]) == ("alice", "a@example.test", 90)
    assert "iss" not in claims
    assert minio.token("alice") != minio.token("alice")


def test_named_policies_for_claims_and_users(minio):
    minio.add_policy("list-only", LIST_ONLY)
    user = minio.add_user("carol", "list-only")
    token = minio.token("dave", policy="list-only")
    claimed = s3_from(minio, sts(minio.endpoint, "AssumeRoleWithWebIdentity", WebIdentityToken=token))
    for client in (claimed, s3(minio, user.access_key, user.secret_key)):
        assert "Buckets" in client.list_buckets()
        with pytest.raises(ClientError, match="AccessDenied"):
            client.create_bucket(Bucket="refused")
    with pytest.raises(InvalidArgument, match="no-such-policy"):
        minio.add_user("erin", "no-such-policy")


def test_root_can_encrypt(minio):
    root = s3(minio, minio.root_credentials.access_key, minio.root_credentials.secret_key)
    assert round_trip(root, ServerSideEncryption="AES256")
    assert round_trip(root, ServerSideEncryption="aws:kms", SSEKMSKeyId=minio.kms_key_id)
    assert minio.root_credentials.secret_key not in minio.logs() + repr(minio)


def test_custom_token(minio):
    def send(token):
        fields = {"Token": token, "RoleArn": minio.custom_role_arn}
        return sts(minio.endpoint, "AssumeRoleWithCustomToken", sent_as="params", **fields)

    assert round_trip(s3_from(minio, send(minio.custom_token("alice"))))
    assert "did not issue" in send("made-up").text


def test_tls_is_strict_and_gives_client_certificates(secure, minio):
    assert minio.ca_file is None and minio.ssl_context() is None
    assert ":eu-west-1:" in secure.role_arn
    context = secure.ssl_context("readwrite")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with httpx.Client(verify=context, trust_env=False) as client:
        assert secure.issuer.url.startswith("https://")
        assert client.get(f"{secure.issuer.url}/jwks").json()["keys"]
        reply = sts(secure.sts_endpoint, "AssumeRoleWithCertificate", client=client, sent_as="params")
    assert "<SessionToken>" in reply.text
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        http.get(secure.endpoint)


def test_sts_goes_down_while_the_store_stays_up(minio):
    with connect(minio.sts_endpoint) as connection:
        connection.sendall(b"HEAD /minio/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        minio.stop_sts()
        assert connection.recv(4096) == b""
    assert not listens(minio.sts_endpoint)
    assert exchange(minio, minio.token("a")).status_code == 200
    if sys.platform == "linux":
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(("127.0.0.1", urlsplit(minio.sts_endpoint).port))
    minio.start_sts()
    assert exchange(minio, minio.token("a"), minio.sts_endpoint).status_code == 200


def test_a_rotated_key_needs_the_issuer(minio):
    minio.stop_issuer()
    minio.issuer.rotate_keys()
    assert not listens(minio.issuer.url)
    assert exchange(minio, minio.token("a")).status_code == 400
    minio.start_issuer()
    assert exchange(minio, minio.token("a")).status_code == 200


def test_node_faults(minio):
    client = s3_from(minio, exchange(minio, minio.token("a")))
    client.create_bucket(Bucket="survivor")
    minio.pause_node(0)
    with pytest.raises(httpx.ReadTimeout):
        http.get(minio.endpoint, timeout=0.3)
    minio.resume_node(0)
    assert http.get(minio.endpoint).status_code == 403
    minio.kill_node(0)
    assert not listens(minio.endpoint)
    minio.restart_node(0)
    assert client.list_objects_v2(Bucket="survivor")["KeyCount"] == 0
    with pytest.raises(InvalidArgument, match="no node 1"):
        minio.kill_node(1)


def test_environ_exempts_the_sandbox_from_a_proxy(minio, monkeypatch):
    assert "no_proxy" not in minio.environ("a")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    assert minio.environ("a")["no_proxy"] == "127.0.0.1"
    monkeypatch.setenv("NO_PROXY", "other.test")
    assert [minio.environ("a")[name] for name in ("no_proxy", "NO_PROXY")] == ["other.test,127.0.0.1"] * 2
    monkeypatch.setenv("NO_PROXY", "*")
    assert "NO_PROXY" not in minio.environ("a")


def test_a_write_that_misses_a_drive_does_not_count_as_ready(minio, tmp_path):
    before = boto3_client(minio).list_buckets()["Buckets"]
    with pytest.raises(Error, match=r"did not reach absent$"):
        minio._cluster.nodes[0].client.check_writing([minio._cluster.folder / "drive0", tmp_path / "absent"])
    assert boto3_client(minio).list_buckets()["Buckets"] == before


def test_a_single_node_may_keep_its_data_elsewhere(tmp_path):
    with Sandbox(server_env={"MINIO_VOLUMES": str(tmp_path)}) as sandbox:
        boto3_client(sandbox).create_bucket(Bucket="kept")
    assert (tmp_path / "kept").is_dir()


def grant(issuer, kind, **form):
    url = http.get(f"{issuer.url}/.well-known/openid-configuration").json()["token_endpoint"]
    return http.post(url, data={"grant_type": kind, "client_id": issuer.client_id, **form}).json()


def test_client_credentials(minio):
    issuer = minio.issuer
    posted = grant(issuer, "client_credentials", client_secret=issuer.client_secret)
    auth = (issuer.client_id, issuer.client_secret)
    basic = http.post(f"{issuer.url}/token", data={"grant_type": "client_credentials"}, auth=auth).json()
    for reply in (posted, basic):
        assert set(reply) == {"access_token", "token_type", "expires_in"}
        assert claims_of(reply["access_token"])["sub"] == issuer.client_id
        assert exchange(minio, reply["access_token"]).status_code == 200
    assert grant(issuer, "client_credentials") == {"error": "invalid_client"}


def test_refresh_tokens_rotate_and_are_bounded(monkeypatch):
    with Issuer() as issuer:
        issuer.token_ttl = 7
        first = issuer.refresh_token("alice")
        wrong = grant(issuer, "refresh_token", refresh_token=first, client_secret="wrong")
        assert wrong == {"error": "invalid_client"}
        reply = grant(issuer, "refresh_token", refresh_token=first)
        assert reply["expires_in"] == 7
        assert [claims_of(reply[f"{use}_token"])["token_use"] for use in ("id", "access")] == ["id", "access"]
        assert grant(issuer, "refresh_token", refresh_token=first) == {"error": "invalid_grant"}
        latest = grant(issuer, "refresh_token", refresh_token=reply["refresh_token"])["refresh_token"]
        monkeypatch.setattr(grants, "_LIMIT", 1)
        issuer.refresh_token("bob")
        assert grant(issuer, "refresh_token", refresh_token=latest) == {"error": "invalid_grant"}


def test_device_code(minio):
    issuer = minio.issuer
    discovery = http.get(f"{issuer.url}/.well-known/openid-configuration").json()
    url = discovery["device_authorization_endpoint"]
    approved, denied = (http.post(url, data={"client_id": issuer.client_id}).json() for _ in range(2))

    def poll(device):
        return grant(issuer, grants.DEVICE_GRANT, device_code=device["device_code"])

    assert poll(approved) == {"error": "authorization_pending"}
    issuer.approve_device(approved["user_code"], "alice")
    issuer.deny_device(denied["user_code"])
    assert claims_of(poll(approved)["id_token"])["sub"] == "alice"
    assert poll(approved) == {"error": "invalid_grant"}
    assert poll(denied) == {"error": "access_denied"}


def test_ldap_beside_openid():
    with ldap_server() as directory, Sandbox(server_env=directory.server_env) as sandbox:
        attach_policy(sandbox, "alice")

        def sign_in(password):
            action = "AssumeRoleWithLDAPIdentity"
            return sts(sandbox.endpoint, action, LDAPUsername="alice", LDAPPassword=password)

        assert round_trip(s3_from(sandbox, sign_in(directory.passwords["alice"])))
        assert sign_in(directory.passwords["bob"]).status_code == 400
        assert round_trip(s3_from(sandbox, exchange(sandbox, sandbox.token("carol"))))


def test_tinyproxy_forwards_and_tunnels(minio, secure):
    with tinyproxy() as proxy, httpx.Client(proxy=proxy.url, verify=secure.ssl_context()) as client:
        for sandbox in (minio, secure):
            assert client.get(f"{sandbox.endpoint}/minio/health/live").status_code == 200
        assert [line.split()[0] for line in proxy.requests()] == ["GET", "CONNECT"]
