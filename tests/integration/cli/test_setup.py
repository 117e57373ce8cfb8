"""What `sts-sdk setup` writes is installed on each store, and `doctor --home` tells it from a role with holes."""

import asyncio
import json
import re
import shlex
import subprocess
from pathlib import Path

import httpx
import pytest

from sts_sdk import AccessDenied, Policy, WebIdentity, segment
from sts_sdk.testing import Issuer, Sandbox
from sts_sdk.testing._cluster.store import ROLE
from tests.support import setups
from tests.support.backend import share_upload_and_revoke
from tests.support.nginx import PLAIN, nginx
from tests.support.witness import Witness

pytestmark = pytest.mark.slow

HOME, ORIGIN, TYPED_ORIGIN = "users/{sub}/", "https://app.example.com", "HTTPS://App.Example.com:443/"
BOBS = "users/bob/secret"


def read(name):
    return json.loads(Path(name).read_text())


def allow(actions, *resources):
    return Policy({"Statement": {"Effect": "Allow", "Action": actions, "Resource": list(resources)}})


def failed(said):
    return "\n".join(re.findall(r"^FAIL +(.*)", said, re.MULTILINE))


def with_versions(witness):
    witness.create_bucket()
    witness.put_bucket_versioning(VersioningConfiguration={"Status": "Enabled"})
    witness.write(BOBS)
    return witness


def everything_in(witness):
    found = witness.list_object_versions()
    return [one["Key"] for one in found.get("Versions", []) + found.get("DeleteMarkers", [])] + witness.uploads()


@pytest.fixture(scope="module")
def own_minio():
    """The tests replace its role's policy."""
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def homes(own_minio, name, root_s3):
    return with_versions(Witness(root_s3(own_minio), name))


@pytest.fixture
def set_up(sts_sdk, name):
    def run(store, *flags, bucket=name, home=HOME, code=0):
        printed = sts_sdk("setup", "--store", store, "--bucket", bucket, "--home", home, *flags, code=code)
        return printed.err if code else printed.out

    return run


@pytest.fixture
def doctor(sts_sdk, name, own_minio):
    def run(endpoint, *flags, role=own_minio.role_arn, issuer=own_minio.issuer, bucket=name, home=HOME, code):
        Path("alice").write_text(issuer.token("alice"))
        Path("backend").write_text(issuer.token("backend"))
        identity = ["--endpoint", endpoint, "--role-arn", role, "--token-file", "alice"]
        return sts_sdk("doctor", *identity, "--bucket", bucket, "--home", home, *flags, code=code).out

    return run


def upload_as_a_browser(bucket, key):
    """By a part link, which `doctor` does not try."""
    ticket = bucket.begin_upload(key, 1)
    [part] = bucket.presign_parts(ticket)
    asked = {"access-control-request-method": "PUT", "access-control-request-headers": "content-type"}
    with httpx.Client(verify=False) as browser:
        preflight = browser.options(part.url, headers={"origin": ORIGIN, **asked}).raise_for_status()
        sent = browser.put(part.url, headers={"origin": ORIGIN, **part.headers}, content=b"x").raise_for_status()
        foreign = browser.options(part.url, headers={"origin": "https://app.example.org", **asked})
    assert preflight.headers["access-control-allow-origin"] == sent.headers["access-control-allow-origin"] == ORIGIN
    assert "etag" in sent.headers["access-control-expose-headers"].lower()
    assert "access-control-allow-origin" not in foreign.headers
    bucket.complete_upload(ticket)


async def serve_users(sandbox, url, role, issuer, witness):
    async with sandbox.client(endpoint=url, identity=WebIdentity(Path("backend"), role_arn=role)) as service:
        await share_upload_and_revoke(sandbox, service, issuer, witness)


def test_minio_keeps_users_to_their_homes(own_minio, homes, name, set_up, doctor):
    home, issuer = 'my "users"; #é\'s/{iss}/{sub}/', own_minio.issuer.url
    printed = set_up("MinIO", "--issuer", issuer, "--upstream", own_minio.endpoint, "--origin", TYPED_ORIGIN, home=home)
    own_minio.add_policy(ROLE, Path("role-policy.json").read_text())
    assert f"--home={home}" in shlex.split(printed.splitlines()[-1])
    with nginx("", Path("nginx.conf").read_text()) as url:
        said = doctor(own_minio.endpoint, "--public-endpoint", url, "--origin", TYPED_ORIGIN, home=home, code=0)
        assert re.search(r"(?s)ok +own home.*ok +strangers +read.*ok +role.*ok +link.*ok +browser", said)
        assert "clean-up" not in said
        assert everything_in(homes) == [BOBS]

        hers = home.format(iss=segment(issuer), sub="alice")
        with own_minio.blocking_client("alice", endpoint=url) as alice:
            upload_as_a_browser(alice.bucket(name), f"{hers}photo")
    with own_minio.blocking_client("alice", claims={"iss": "https://other.example.com"}) as namesake:
        for headers in ({}, {"iss": issuer}):
            with pytest.raises(AccessDenied):
                namesake.bucket(name).request("PUT", f"{hers}photo", headers=headers)
    with own_minio.blocking_client("alice/photos") as nested, pytest.raises(AccessDenied):
        nested.bucket(name).put(f"{hers}photos/x", b"x")
    without_nginx = failed(doctor(own_minio.endpoint, home=home, code=1))
    assert re.fullmatch("role .*Prefix in the headers.*\nrole .*Prefix in the query.*", without_nginx)


def test_minio_can_give_the_role_to_a_service(own_minio, homes, set_up, doctor):
    set_up("minio", "--service", "backend", "--issuer", own_minio.issuer.url, "--upstream", own_minio.endpoint)
    own_minio.add_policy(ROLE, read("role-policy.json"))
    assert "ok    role" in doctor(own_minio.endpoint, "--service-token-file", "backend", code=0)
    with nginx("", Path("nginx.conf").read_text()) as url:
        asyncio.run(serve_users(own_minio, url, own_minio.role_arn, own_minio.issuer, homes))
    own_minio.add_policy(ROLE, Policy.for_bucket(homes.bucket))
    assert "past the backend" in failed(doctor(own_minio.endpoint, "--service-token-file", "backend", code=1))
    assert everything_in(homes) == [BOBS]


def prove_service(sandbox, issuer, role, witness, printed, doctor):
    assert re.search(r"cannot confine a role by subject(?s:.*)SignedIn\(via=", printed)
    setups.run_aws_lines(printed, sandbox, YOUR_THUMBPRINT=issuer._signer.thumbprint)
    known = {"role": role, "issuer": issuer, "bucket": witness.bucket}
    with nginx("", Path("nginx.conf").read_text()) as url:
        said = doctor(url, "--service-token-file", "backend", "--origin", ORIGIN, **known, code=0)
        assert re.search(r"(?s)STS refuses.*ok +own home.*ok +strangers +read.*ok +link.*ok +browser", said)
        assert everything_in(witness) == [BOBS], said
        assert "sts-sdk-doctor" not in str(witness.list_objects_v2(Prefix="users/", Delimiter="/"))
        assert "--service-token-file" in failed(doctor(url, **known, code=1))
        with sandbox.blocking_client(endpoint=url, identity=WebIdentity(Path("backend"), role_arn=role)) as service:
            confined = service.with_policy(Policy.for_prefix(witness.bucket, "users/a/"))
            upload_as_a_browser(confined.bucket(witness.bucket), "users/a/b")
            with pytest.raises(AccessDenied):
                service.bucket(witness.bucket).put("outside", b"x")
            service.bucket(witness.bucket).delete_folder("users/a/", versions=True)
        asyncio.run(serve_users(sandbox, url, role, issuer, witness))
    assert everything_in(witness) == [BOBS]


def test_ceph_gets_a_role_for_a_service(ceph, name, root_s3, set_up, doctor):
    witness, role = with_versions(Witness(root_s3(ceph), name)), f"arn:aws:iam:::role/{name}"
    with Issuer() as issuer:
        flags = ["--issuer", issuer.url, "--client-id", issuer.client_id, "--upstream", ceph.endpoint]
        printed = set_up("ceph", *flags, "--service", "backend", "--origin", TYPED_ORIGIN)
        prove_service(ceph, issuer, role, witness, printed, doctor)
        flags = ["--service-token-file", "backend", "--origin", ORIGIN]
        without_nginx = doctor(ceph.endpoint, *flags, role=role, issuer=issuer, code=1)
    assert re.fullmatch("browser +OPTIONS gets 403.*", failed(without_nginx))


def test_seaweedfs_gets_a_role_for_a_service(seaweedfs, root_s3, set_up, doctor):
    witness = with_versions(Witness(root_s3(seaweedfs), bucket := setups.SEAWEEDFS_BUCKET))
    flags = ["--issuer", seaweedfs.issuer.url, "--upstream", seaweedfs.endpoint, "--service", "backend"]
    printed = set_up("seaweedfs", *flags, "--origin", TYPED_ORIGIN, bucket=bucket)
    prove_service(seaweedfs, seaweedfs.issuer, f"arn:aws:iam::role/{bucket}", witness, printed, doctor)


@pytest.mark.parametrize(
    ("action", "resource", "hole"),
    [
        ("s3:*", "*", "can write, read, list, delete in users/sts"),
        ("s3:GetObject", "/users/*", "can read in users/sts(?s:.*)can copy"),
        ("s3:PutObject", "/*", "can write in the root(?s:.*)clean-up +delete s3://.*/object yourself"),
        ("s3:ListBucket", "", "can list in users/sts"),
        ("s3:DeleteObject", "/users/*", "can delete in users/sts(?s:.*)in a batch"),
        ("s3:GetObject", "/users/${jwt:sub}*", "can read in users/alice-"),
    ],
)
def test_doctor_finds_a_hole(own_minio, homes, name, set_up, doctor, action, resource, hole):
    set_up("minio")
    own_minio.add_policy(ROLE, read("role-policy.json") | allow([action], f"arn:aws:s3:::{name}{resource}"))
    said = doctor(own_minio.endpoint, code=1)
    assert re.search(hole, failed(said))
    assert "ok    strangers" not in said
    named = re.findall(rf"clean-up .*s3://{name}/(\S+) yourself", said)
    assert set(everything_in(homes)) == {BOBS, *named}
    assert homes.read(BOBS) == b"x"


def test_doctor_passes_nothing_for_a_role_that_allows_nothing(own_minio, homes, doctor):
    own_minio.add_policy(ROLE, Policy.for_bucket("another"))
    said = doctor(own_minio.endpoint, "--origin", ORIGIN, code=1)
    assert "cannot write to users/alice/" in failed(said)
    assert not re.search("ok +(own home|strangers|role|link|browser)|clean-up", said)


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        ("if ($arg_prefix = users%2F) { return 409; }", "strangers +could not be finished"),
        ("if ($http_x_amz_copy_source) { return 502; }", "link +not proved: .* a copy gets 502"),
        ("if ($content_length = 2) { return 200; }", "link +a link can be stretched to a larger body"),
        ("proxy_hide_header Access-Control-Expose-Headers;", "browser .*needs ETag"),
        ("add_header Access-Control-Allow-Origin *;", f"browser .*needs {ORIGIN}"),
    ],
)
def test_doctor_finds_what_a_proxy_breaks(own_minio, homes, set_up, doctor, rule, fault, quick_retries):
    set_up("minio")
    own_minio.add_policy(ROLE, read("role-policy.json"))
    with nginx(own_minio.endpoint, PLAIN.replace("proxy_buffering off;", rule)) as url:
        assert re.search(fault, failed(doctor(url, "--origin", ORIGIN, code=1)))
    assert everything_in(homes) == [BOBS]


def test_aws_gets_a_role_for_one_provider_and_audience(set_up, name):
    flags = ["--issuer", "login.example.com", "--account", "123456789012", "--client-id", "a'; b $(c)"]
    printed = set_up("aws", *flags, "--origin", TYPED_ORIGIN, "--out", "my files")
    [trust] = read("my files/trust-policy.json")["Statement"]
    assert trust["Principal"] == {"Federated": ["arn:aws:iam::123456789012:oidc-provider/login.example.com"]}
    assert trust["Condition"]["StringEquals"] == {"login.example.com:aud": "a'; b $(c)"}
    objects = read("my files/role-policy.json")["Statement"][0]
    assert objects["Resource"] == [f"arn:aws:s3:::{name}/users/${{login.example.com:sub}}/*"]
    assert read("my files/cors.json")["CORSRules"][0]["AllowedOrigins"] == [ORIGIN]
    Path("steps").write_text(printed.rpartition("sts-sdk doctor")[0])
    ran = subprocess.run(["sh", "-ec", 'aws() { printf "%s\\n" "$@"; }; . ./steps; ls'], capture_output=True, text=True)
    assert {"a'; b $(c)", "https://login.example.com", "nginx.conf"} <= set(ran.stdout.splitlines()), ran


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--home", "users/"], "all users would share"),
        (["--home", "users/{sub}"], "end it with '/'"),
        (["--home", "*/{sub}/"], "wildcard"),
        (["--bucket", "a;b"], "not a bucket name"),
        (["--origin", 'https://a"; return 200; #'], "--origin"),
        (["--origin", "https://app.example.com/page"], f"give {ORIGIN}"),
        (["--upstream", "http://$host"], "--upstream"),
        (["--issuer", "https://id.example.com/${jwt:iss}"], "--issuer"),
    ],
)
def test_setup_writes_nothing_from_bad_input(set_up, flags, message):
    assert message in set_up("minio", *flags, code=1)
    assert not list(Path().iterdir())


def test_setup_replaces_a_file_only_if_asked(set_up):
    Path("nginx.conf").write_text("mine")
    assert "--force" in set_up("ceph", code=1)
    assert [file.read_text() for file in Path().iterdir()] == ["mine"]
    assert "Replace YOUR_SERVICE" in set_up("ceph", "--force")
    assert "YOUR_SERVICE" in Path("trust-policy.json").read_text()
