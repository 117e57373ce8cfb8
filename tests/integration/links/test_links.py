"""A link allows what it says and no more, whatever the device that holds it sends."""

import asyncio
import io
import pickle
import tarfile
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from sts_sdk import (
    AssumeRole,
    ClientGrants,
    CustomToken,
    InvalidArgument,
    Policy,
    RedisCache,
    TransportError,
    WebIdentity,
)
from sts_sdk._cli.setup import nginx_conf
from sts_sdk._stores.setups import SETUPS
from tests.support.nginx import nginx
from tests.support.scripted import CLOSE

SECRET, HERS = "users/bob/secret", "users/alice/k"
UNCHECKED = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
PASS_ON = "location / { proxy_pass UPSTREAM; proxy_set_header Host $http_host; }"
SOUND = nginx_conf("UPSTREAM", SETUPS["minio"].nginx)
EVERYONE = 'uri="http://acs.amazonaws.com/groups/global/AllUsers"'
ADDED = [
    {"x-amz-tagging": "a=b"},
    {"x-amz-storage-class": "REDUCED_REDUNDANCY"},
    {"x-amz-server-side-encryption": "AES256"},
    {"x-amz-object-lock-legal-hold": "ON"},
    {"x-amz-object-lock-mode": "GOVERNANCE", "x-amz-object-lock-retain-until-date": "2099-01-01T00:00:00Z"},
]
ACCESS = [{"x-amz-acl": "public-read"}, {"x-amz-grant-read": EVERYONE}, {"x-amz-website-redirect-location": "/x"}]
ADDED_ON = {
    "minio": [{"x-minio-source-etag": "abc"}, {"x-minio-source-mtime": "2001-01-01T00:00:00Z"}, {"x-amz-meta-a": "b"}],
    "seaweedfs": ACCESS,
    "ceph": [*ACCESS, {"x-goog-tagging": "a=b"}],
}
MD5_OF_OWN = {"content-md5": "tRXhiqP759Jk18pale9z4Q=="}

on_minio = pytest.mark.parametrize("setup", ["minio"], indirect=True)


@pytest.fixture(scope="module")
def phone():
    with httpx.Client(verify=False, trust_env=False, timeout=30) as http:
        yield http


@pytest.fixture(scope="module")
def sound_minio(minio):
    with nginx(minio.endpoint, SOUND) as url:
        yield url


def alice(sandbox, policy=None, **claims):
    return WebIdentity(sandbox.token("alice", **claims), role_arn=sandbox.role_arn, policy=policy)


def home(bucket_name):
    return Policy.for_prefix(bucket_name, "users/{sub}/")


@pytest.fixture(params=["role", "confined", "static"])
async def signer(request, sandbox, bucket, witness):
    """A bucket of a client that has made no call yet."""
    witness.write(SECRET, b"his")
    options = {"identity": alice(sandbox, home(bucket.name) if request.param == "confined" else None)}
    if request.param == "static":
        options = {"identity": sandbox.root_credentials}
        if sandbox.store == "minio":
            options["endpoint"] = request.getfixturevalue("sound_minio")
    async with sandbox.client(**options) as backend:
        yield backend.bucket(bucket.name)


def write_unchecked(phone, url, link, in_query=False):
    """Upload with only the access key and session token that a link or form shows."""
    shown = {name.lower(): value for name, value in [*parse_qsl(urlsplit(link.url).query), *link.fields.items()]}
    headers = {
        "x-amz-content-sha256": UNCHECKED,
        "content-encoding": "aws-chunked",
        "x-amz-decoded-content-length": "1",
        "x-amz-trailer": "x-amz-checksum-crc32",
        "x-amz-date": shown["x-amz-date"],
        "x-amz-security-token": shown.get("x-amz-security-token", ""),
    }
    if in_query:
        url += f"?X-Amz-Credential={shown['x-amz-credential']}"
    else:
        signature = f"Credential={shown['x-amz-credential']}, SignedHeaders=host, Signature={'0' * 64}"
        headers["authorization"] = f"AWS4-HMAC-SHA256 {signature}"
    return phone.put(url, headers=headers, content=b"1\r\nx\r\n0\r\nx-amz-checksum-crc32:jNwWgw==\r\n\r\n").status_code


@pytest.mark.parametrize("kind", ["whole", "part"])
async def test_a_link_cannot_be_turned_into_a_copy(signer, bucket, witness, phone, kind):
    ticket = await bucket.begin_upload(HERS, 3)
    link = await signer.presign_put(HERS) if kind == "whole" else (await signer.presign_parts(ticket))[0]
    assert set(link.headers) <= {"content-length"}
    assert (
        phone.put(link.url, headers={"x-amz-copy-source": f"/{bucket.name}/{SECRET}"}, content=b"own").status_code
        == 403
    )
    assert (witness.keys(), await bucket.missing_parts(ticket)) == ([SECRET], [1])
    phone.put(link.url, content=b"own").raise_for_status()
    if kind == "part":
        await bucket.complete_upload(ticket)
    assert witness.read(HERS) == b"own"


async def test_a_device_can_add_no_header_that_the_store_acts_on(sandbox, signer, witness, phone):
    link = await signer.presign_put(HERS)
    added = [*ADDED, *ADDED_ON[sandbox.store]]
    assert [
        one for one in added if phone.put(link.url, headers=one, content=b"own").status_code not in (400, 403)
    ] == []
    assert witness.keys() == [SECRET]


async def test_a_device_can_add_no_lock_in_a_bucket_that_has_them(client, name, witness, phone):
    link = await (await client.create_bucket(name, object_lock=True)).presign_put(HERS)
    assert {phone.put(link.url, headers=one | MD5_OF_OWN, content=b"own").status_code for one in ADDED[-2:]} == {403}
    assert witness.keys() == []


async def test_no_part_of_a_link_can_be_changed(signer, witness, phone):
    url = (await signer.presign_put(HERS, size=3)).url
    listed = dict(parse_qsl(urlsplit(url).query))["X-Amz-SignedHeaders"].replace(";", "%3B")
    changed = [
        url.replace(HERS, "users/alice/other"),
        url.replace("X-Amz-Expires=900", "X-Amz-Expires=9000"),
        url.replace(listed, "content-length%3Bhost"),
        f"{url}&x-amz-tagging=a%3Db",
        f"{url}&x-amz-acl=public-read",
        f"{url}&tagging",
    ]
    assert [one for one in changed if phone.put(one, content=b"own").status_code < 400] == []
    assert phone.put(url, content=b"longer").status_code == 403
    assert [phone.request(method, url).status_code < 400 for method in ("GET", "DELETE")] == [False, False]
    assert witness.keys() == [SECRET]


@pytest.mark.parametrize("setup", ["seaweedfs"], indirect=True)
@pytest.mark.parametrize("method", ["GET", "PUT"])
async def test_a_forwarded_prefix_moves_no_link(signer, witness, phone, method):
    prefix = f"/{signer.name}/users/alice"
    key = f"users/alice/{signer.name}/{SECRET}"
    link = await (signer.presign_get if method == "GET" else signer.presign_put)(key)
    assert (
        phone.request(method, link.url.replace(prefix, "", 1), headers={"x-forwarded-prefix": prefix}).status_code
        == 403
    )
    assert witness.read(SECRET) == b"his"


@pytest.mark.parametrize("setup", ["seaweedfs"], indirect=True)
async def test_a_proxy_that_serves_the_store_under_a_path_may_say_so(sandbox, bucket, witness, phone):
    witness.write(HERS, b"hers")
    under_a_path = PASS_ON.replace("/ {", "/s3/ { proxy_set_header X-Forwarded-Prefix /s3;").replace(
        "UPSTREAM", "UPSTREAM/"
    )
    with nginx(sandbox.endpoint, under_a_path) as url:
        async with sandbox.client(public_endpoint=f"{url}/s3") as backend:
            assert phone.get((await backend.bucket(bucket.name).presign_get(HERS)).url).content == b"hers"


@pytest.mark.parametrize("setup", ["seaweedfs"], indirect=True)
async def test_a_first_link_is_refused_a_key_that_the_store_rewrites(sandbox):
    async with sandbox.client(identity=sandbox.root_credentials) as backend:
        with pytest.raises(InvalidArgument, match="backslash"):
            await backend.bucket("box").presign_get("users/alice/a\\b")


@on_minio
@pytest.mark.parametrize("who", ["role", "confined", "grants"])
async def test_what_a_link_shows_writes_nothing(sandbox, client, bucket, witness, phone, who):
    witness.write(HERS, b"hers")
    identity = alice(sandbox, home(bucket.name) if who == "confined" else None)
    if who == "grants":
        identity = ClientGrants(sandbox.token("alice"), role_arn=sandbox.role_arn)
    mine = client.with_identity(identity).bucket(bucket.name)
    (part,) = await mine.presign_parts(await mine.begin_upload(HERS, 1))
    links = [await mine.presign_get(HERS), await mine.presign_put(HERS), await mine.presign_post(HERS), part]
    url = f"{sandbox.endpoint}/{bucket.name}/{HERS}"
    assert {write_unchecked(phone, url, link, in_query) for link in links for in_query in (False, True)} == {403}
    assert phone.get(links[0].url).content == b"hers"


@on_minio
@pytest.mark.parametrize("in_query", [False, True])
async def test_without_strict_links_it_does(sandbox, bucket, witness, phone, in_query):
    async with sandbox.client(identity=sandbox.root_credentials, strict_links=False) as backend:
        link = await backend.bucket(bucket.name).presign_get(HERS)
    write_unchecked(phone, f"{sandbox.endpoint}/{bucket.name}/{SECRET}", link, in_query)
    assert witness.keys() == [SECRET]


@on_minio
@pytest.mark.parametrize("who", ["static", "narrowed", "assumed", "temporary", "custom"])
async def test_credentials_that_take_no_guard_sign_only_where_signatures_are_checked(
    sandbox, sound_minio, client, bucket, witness, phone, who
):
    witness.write(HERS, b"hers")
    identity = {
        "static": sandbox.root_credentials,
        "narrowed": AssumeRole(sandbox.root_credentials, policy=Policy.for_prefix(bucket.name, "users/alice/", "read")),
        "assumed": AssumeRole(sandbox.root_credentials),
        "temporary": await client.credentials(),
        "custom": CustomToken(sandbox.custom_token("alice"), role_arn=sandbox.custom_role_arn),
    }[who]
    mine, ticket = client.with_identity(identity).bucket(bucket.name), await bucket.begin_upload(HERS, 1)
    calls = [mine.presign_get(HERS), mine.presign_put(HERS), mine.presign_post(HERS)]
    for call in calls + ([] if who == "narrowed" else [mine.presign_parts(ticket)]):
        with pytest.raises(InvalidArgument, match=r"WebIdentity.*proxy.*strict_links=False"):
            await call
    assert (witness.keys(), witness.read(HERS)) == ([HERS], b"hers")
    async with sandbox.client(identity=identity, endpoint=sound_minio) as backend:
        assert phone.get((await backend.bucket(bucket.name).presign_get(HERS)).url).content == b"hers"


@on_minio
@pytest.mark.parametrize("is_sound", [True, False])
async def test_the_store_is_asked_once_and_never_at_the_public_endpoint(sandbox, sound_minio, bucket, server, is_sound):
    options = {"endpoint": sound_minio if is_sound else sandbox.endpoint, "public_endpoint": server.url}
    async with sandbox.client(identity=sandbox.root_credentials, **options) as backend:
        for _ in range(2):
            calls = [backend.bucket(bucket.name).presign_get(f"k{number}") for number in range(25)]
            results = await asyncio.gather(*calls, return_exceptions=True)
            assert {isinstance(result, InvalidArgument) for result in results} == {not is_sound}
        assert backend.stats().requests == 2
    assert server.connections == 0


@pytest.mark.parametrize("dialect", [None, "minio"])
async def test_a_store_out_of_reach_gets_no_link_from_static_keys(server, dialect):
    bucket = server.bucket(dialect=dialect, max_attempts=1)
    server.on_s3 = CLOSE
    with pytest.raises(TransportError, match="strict_links=False"):
        await bucket.presign_get("k")


@on_minio
async def test_a_gallery_makes_no_request_and_new_views_share_the_credentials(sandbox, client, bucket):
    token = sandbox.token("alice")

    def view():
        return client.with_identity(WebIdentity(token, role_arn=sandbox.role_arn, policy=home(bucket.name)))

    before = client.stats().requests
    for number in range(50):
        await view().bucket(bucket.name).presign_get(f"{HERS}{number}")
    assert client.stats().requests - before == 1


@on_minio
async def test_links_work_in_a_bucket_with_default_retention(sandbox, client, name, witness, phone):
    await client.create_bucket(name, object_lock=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    witness.put_object_lock_configuration(ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule})
    phone.put((await client.bucket(name).presign_put(HERS)).url, headers=MD5_OF_OWN, content=b"own").raise_for_status()
    assert witness.head_object(Key=HERS)["ObjectLockMode"] == "GOVERNANCE"


@on_minio
async def test_a_link_keeps_the_denials_and_conditions_of_its_view(sandbox, client, bucket, witness, phone):
    arn = f"arn:aws:s3:::{bucket.name}"
    statements = [
        {"Effect": "Allow", "Action": "s3:*", "Resource": f"{arn}/open/*"},
        {"Effect": "Deny", "Action": "s3:Get*", "Resource": f"{arn}/open/denied"},
        {
            "Effect": "Allow",
            "Action": "s3:*",
            "Resource": f"{arn}/far",
            "Condition": {"IpAddress": {"aws:SourceIp": "192.0.2.0/24"}},
        },
        {"Effect": "Allow", "Action": "s3:DeleteObject", "Resource": f"{arn}/other"},
    ]
    mine = client.with_policy({"Statement": statements}).bucket(bucket.name)
    statuses = {}
    for key in ("open/k", "open/denied", "far", "other"):
        witness.write(key)
        statuses[key] = phone.get((await mine.presign_get(key)).url).status_code
    assert statuses == {"open/k": 200, "open/denied": 403, "far": 403, "other": 403}


@on_minio
async def test_the_guard_takes_no_room_from_a_homes_token(sandbox, bucket, witness, phone):
    witness.write(HERS, b"hers")
    identity = alice(sandbox, home(bucket.name), note="x" * 1900)
    async with sandbox.client(identity=identity) as backend:
        link = await backend.bucket(bucket.name).presign_get(HERS)
        own_token = (await backend.credentials()).session_token
    assert len(dict(parse_qsl(urlsplit(link.url).query))["X-Amz-Security-Token"]) <= len(own_token)
    assert phone.get(link.url).content == b"hers"


async def test_a_policy_with_no_room_for_the_guard_is_refused(server):
    resources = [f"arn:aws:s3:::box/{number:030}/*" for number in range(37)]
    policy = {"Statement": [{"Effect": "Allow", "Action": "s3:GetObject", "Resource": resources}]}
    client = server.client(WebIdentity("token", policy=policy), dialect="minio")
    with pytest.raises(InvalidArgument, match="with the guard that a link needs"):
        await client.bucket("box").presign_get("k")
    client.forget()


@on_minio
async def test_a_fleet_shares_link_credentials_until_they_are_forgotten(sandbox, bucket, valkey):
    identity = alice(sandbox, home(bucket.name))

    async def worker(forgets=False):
        async with sandbox.client(identity=identity, shared_cache=RedisCache(valkey.url, secret="s" * 32)) as backend:
            if forgets:
                return backend.forget()
            link = await backend.bucket(bucket.name).presign_get(HERS, stable_for=86400)
            return dict(parse_qsl(urlsplit(link.url).query))["X-Amz-Credential"], backend.stats().exchanges

    key, exchanges = await worker()
    assert (exchanges, await worker()) == (1, (key, 0))
    await worker(forgets=True)
    assert (await worker())[0] != key


@on_minio
async def test_forget_drops_link_credentials(client, bucket):
    await bucket.presign_get(HERS)
    client.forget()
    assert client.stats().identities == 0


@on_minio
def test_a_pickled_blocking_client_signs_guarded_links(sandbox, box, phone):
    with sandbox.blocking_client(identity=alice(sandbox)) as backend:
        backend.bucket(box.bucket).presign_get(HERS)
        link = pickle.loads(pickle.dumps(backend)).bucket(box.bucket).presign_get(HERS)
    assert write_unchecked(phone, f"{sandbox.endpoint}/{box.bucket}/{HERS}", link) == 403


@on_minio
def test_the_command_line_refuses_static_keys_unless_told_otherwise(sandbox, box, sts_sdk, monkeypatch):
    keys = sandbox.root_credentials
    monkeypatch.setenv("AWS_ENDPOINT_URL", sandbox.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys.secret_key)
    assert "--no-strict-links" in sts_sdk("presign", f"s3://{box.bucket}/k", code=1).err
    assert keys.access_key in sts_sdk("presign", "--no-strict-links", f"s3://{box.bucket}/k").out


@on_minio
async def test_a_doubled_header_does_not_unpack_an_archive(bucket, witness, phone):
    witness.write(SECRET, b"his")
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo(SECRET))
    link, name = await bucket.presign_put(HERS), "X-Amz-Meta-Snowball-Auto-Extract"
    assert phone.put(link.url, content=archive.getvalue(), headers=[(name, ""), (name, "true")]).status_code == 403
    assert witness.read(SECRET) == b"his"
    phone.put(link.url, content=b"hers").raise_for_status()
    assert (await bucket.stat(HERS)).metadata == {}
