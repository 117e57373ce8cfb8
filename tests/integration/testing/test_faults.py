"""`sts_faults` on real stores, as boto3, minio-py, plain HTTP and another process see it."""

import io
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import boto3
import httpx
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from minio import Minio

from sts_sdk import AccessDenied, CertificateIdentity, Error, InvalidArgument
from sts_sdk.testing import Sandbox
from sts_sdk.testing._faults.operations import NAMES
from tests.support.expiry import expiring_once, seconds_until_past
from tests.support.witness import Witness, boto3_client

ONCE = Config(retries={"total_max_attempts": 1}, read_timeout=5)
DATA = random.Random(17).randbytes(600_000)


@pytest.fixture
def app(sts_environ, sts_blocking_bucket):
    """A boto3 client that does not retry. It is built before the test's `sts_faults`."""
    return Witness(boto3.client("s3", config=ONCE), sts_blocking_bucket.name)


def log(faults):
    return [(one.operation, one.key, one.status) for one in faults.requests if not one.operation.startswith("Assume")]


def refusal(call, *arguments, **options):
    with pytest.raises(ClientError) as caught:
        call(*arguments, **options)
    return caught.value.response["ResponseMetadata"]["HTTPStatusCode"], caught.value.response["Error"]["Code"]


@pytest.mark.slow
def test_a_failed_request_never_reaches_the_store(app, sts_faults):
    sts_faults.fail("PutObject", status=500, code="Oops<&>", key="a b/é+%", times=2)
    app.write("other")
    assert [refusal(app.write, "a b/é+%", DATA) for _ in range(2)] == [(500, "Oops<&>")] * 2
    assert app.keys() == ["other"]
    app.write("a b/é+%")
    assert log(sts_faults) == [
        ("PutObject", "other", 200),
        *[("PutObject", "a b/é+%", 500)] * 2,
        ("ListObjectsV2", None, 200),
        ("PutObject", "a b/é+%", 200),
    ]
    assert sts_faults.requests[-1].bucket == app.bucket


def test_prefix_and_skip_choose_the_requests(app, sts_faults):
    sts_faults.fail("PutObject", prefix="logs/", skip=1)
    sts_faults.fail("PutObject", status=500, prefix="logs/", skip=2)
    sts_faults.fail("ListObjectsV2", prefix="logs/")
    for key in ("logs/1", "logs2", "logs/2", "logs/3", "logs/4"):
        with suppress(ClientError):
            app.write(key)
    assert [status for *_, status in log(sts_faults)] == [200, 200, 503, 500, 200]
    assert app.keys() == ["logs/1", "logs/4", "logs2"]
    assert refusal(app.list_objects_v2, Prefix="logs/2026/") == (503, "SlowDown")
    for wrong in ({"skip": -1}, {"prefix": b"x"}, {"seconds": 1}):
        with pytest.raises((InvalidArgument, TypeError), match=min(wrong)):
            sts_faults.fail("PutObject", **wrong)


def test_the_log_has_headers_and_no_secret(app, sts_faults):
    sts_faults.fail("PutObject")
    secret = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32}
    refusal(app.put_object, Key="k", CacheControl="no-store", Metadata={"Author": "me"}, **secret)
    headers = sts_faults.requests[-1].headers
    assert (headers["cache-control"], headers["x-amz-meta-author"]) == ("no-store", "me")
    hidden = {name for name, value in headers.items() if value == "***"}
    assert hidden == {"authorization", "x-amz-security-token", "x-amz-server-side-encryption-customer-key"}


def test_a_code_alone_or_a_status_alone_makes_the_usual_error(app, sts_faults):
    sts_faults.fail("PutObject", code="AccessDenied")
    assert refusal(app.write, "k", b"x") == (403, "AccessDenied")
    sts_faults.fail("PutObject")
    assert refusal(app.write, "k", b"x") == (503, "SlowDown")
    sts_faults.fail("ListObjectsV2", status=404)
    assert refusal(app.list_objects_v2) == (404, "NoSuchBucket")


@pytest.mark.slow
def test_boto3s_default_links_work(sts_environ, sts_blocking_bucket):
    sts_blocking_bucket.put("k", b"x")
    url = boto3.client("s3").generate_presigned_url("get_object", {"Bucket": sts_blocking_bucket.name, "Key": "k"})
    assert httpx.get(url).content == b"x"


@pytest.mark.slow
def test_boto3_retries_a_slow_down(sts_faults, sts_environ, sts_blocking_bucket):
    sts_faults.fail("PutObject", status=503, code="SlowDown", times=1)
    reply = boto3.client("s3").put_object(Bucket=sts_blocking_bucket.name, Key="k", Body=DATA)
    assert (reply["ResponseMetadata"]["RetryAttempts"], sts_blocking_bucket.get("k").data == DATA) == (1, True)


def test_sts_fails_in_its_own_form(sts_sandbox, sts_environ, sts_faults):
    sts_faults.fail("AssumeRoleWithWebIdentity", status=400, code="InvalidIdentityToken")
    exchange = boto3.client("sts", config=ONCE).assume_role_with_web_identity
    request = {"RoleArn": sts_sandbox.role_arn, "RoleSessionName": "ab", "WebIdentityToken": sts_sandbox.token("a")}
    assert refusal(exchange, **request) == (400, "InvalidIdentityToken")
    assert exchange(**request)["SubjectFromWebIdentityToken"] == "a"


def test_a_delay_holds_its_own_requests_alone_until_the_faults_end(app, sts_faults):
    app.write("k")
    sts_faults.delay("ListObjectsV2", 0.3)
    start = time.monotonic()
    assert app.keys() == ["k"]
    assert time.monotonic() - start >= 0.3
    sts_faults.delay("PutObject", 3600, key="held")
    with ThreadPoolExecutor() as threads:
        held = threads.submit(app.write, "held")
        while ("PutObject", "held", None) not in log(sts_faults):
            time.sleep(0.01)
        app.write("free")
        sts_faults.clear()
        assert isinstance(held.exception(), BotoCoreError)
    assert app.keys() == ["free", "k"]


@pytest.mark.slow
def test_cut_bodies_and_lost_replies(app, sts_blocking_bucket, sts_faults):
    sts_faults.cut("PutObject", 1000)
    with pytest.raises(BotoCoreError):
        app.write("k", DATA)
    assert app.keys() == []
    sts_faults.lose_reply("PutObject")
    with pytest.raises(BotoCoreError):
        app.write("k", DATA)
    assert app.read("k") == DATA
    sts_faults.cut("GetObject", 1234)
    got = bytearray()
    with (
        pytest.raises(httpx.RemoteProtocolError),
        httpx.stream("GET", sts_blocking_bucket.presign_get("k").url) as body,
    ):
        for chunk in body.iter_raw():
            got += chunk
    assert got == DATA[:1234]


@pytest.mark.parametrize("after", [0, (1 << 18) - 3, len(DATA) - 2])
def test_damaged_bodies_keep_their_length(sts_blocking_bucket, sts_faults, after):
    damaged = DATA[:after] + bytes(byte ^ 0xFF for byte in DATA[after : after + 8]) + DATA[after + 8 :]
    read, write = sts_blocking_bucket.presign_get("k"), sts_blocking_bucket.presign_put("k")
    sts_faults.damage("GetObject", after)
    sts_faults.damage("PutObject", after)
    with httpx.Client() as http:
        assert b"<Code>NoSuchKey</Code>" in http.get(read.url).content
        http.put(write.url, headers=write.headers, content=DATA).raise_for_status()
        assert [http.get(read.url).content for _ in range(2)] == [DATA, damaged]
    assert [one.fault for one in sts_faults.requests[-4:]] == [None, "damage", "damage", None]


@pytest.mark.slow
def test_forms_minio_py_and_child_processes(sts_sandbox, sts_blocking_bucket, sts_environ, sts_faults):
    form, root = sts_blocking_bucket.presign_post(key_prefix="in/"), sts_sandbox.root_credentials
    sts_faults.fail("PostObject", key="in/cat.jpg", status=429)
    posts = [httpx.post(form.url, data=form.fields, files={"file": ("cat.jpg", DATA)}) for _ in range(2)]
    assert [reply.status_code for reply in posts] == [429, 204]
    sts_faults.fail("PutObject")
    other = Minio(sts_sandbox.endpoint.removeprefix("http://"), root.access_key, root.secret_key, secure=False)
    other.put_object(sts_blocking_bucket.name, "k", io.BytesIO(DATA), len(DATA))
    assert [status for operation, _, status in log(sts_faults) if operation == "PutObject"] == [503, 200]
    sts_faults.fail("ListBuckets", status=403, code="OnPurpose")
    child = subprocess.run([sys.executable, "-c", "import boto3; boto3.client('s3').list_buckets()"], stderr=-1)
    assert b"OnPurpose" in child.stderr


@pytest.mark.slow
def test_the_log_names_every_operation_as_botocore_does(app, sts_faults):
    def sample(shape):
        if shape.type_name == "structure":
            return {name: sample(shape.members[name]) for name in shape.required_members}
        plain = {"list": [], "map": {}, "integer": 1, "long": 1, "boolean": True, "blob": b"x", "timestamp": 0}
        return plain.get(shape.type_name, "some-text/long-enough")

    sts_faults.fail("*", status=400, times=None)
    root, named = boto3.client("s3", config=ONCE, aws_access_key_id="a", aws_secret_access_key="b"), {}
    for method, operation in root.meta.method_to_api_mapping.items():
        shape = root.meta.service_model.operation_model(operation).input_shape
        sts_faults.requests.clear()
        with suppress(ClientError, BotoCoreError):
            arguments = sample(shape)
            getattr(root, method)(**arguments | ({"Bucket": "bucket"} if "Bucket" in arguments else {}))
        if sts_faults.requests and operation in NAMES:  # botocore gains operations with each release
            named[operation] = sts_faults.requests[0].operation
    assert len(named) > 90
    assert {operation: name for operation, name in named.items() if name != operation} == {}


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda faults: faults.fail("PutObjekt"), "Did you mean 'PutObject'"),
        (lambda faults: faults.delay("list_objects_v2", 1), "Did you mean 'ListObjectsV2'"),
        (lambda faults: faults.lose_reply("s3:GetObject"), "Did you mean 'GetObject'"),
        (lambda faults: faults.fail("ListObjectsV2", key="k"), "names no key"),
        (lambda faults: faults.fail("GetObject", status="SlowDown"), "status must be"),
        (lambda faults: faults.fail("GetObject", headers={"a": "b\r\nc: d"}), "one line"),
        (lambda faults: faults.cut("GetObject", -1), "after must be"),
        (lambda faults: faults.delay("GetObject", -1), "seconds must be"),
    ],
)
def test_a_mistake_is_an_error_at_once(sts_faults, mistake, advice):
    with pytest.raises(InvalidArgument, match=advice):
        mistake(sts_faults)


@pytest.mark.slow
def test_a_killed_node_refuses_connections_through_the_proxy(sts_sandbox, sts_faults):
    sts_sandbox.kill_node(0)
    with pytest.raises(httpx.ConnectError):
        httpx.get(sts_sandbox.endpoint)


@pytest.mark.slow
class TestOtherSandboxes:
    @pytest.fixture
    def sts_sandbox(self, options):
        short = {"CEPH_ARGS": "--rgw-sts-min-session-duration=1"}
        with Sandbox(**options, server_env=short) as sandbox:
            yield sandbox

    @pytest.mark.parametrize("options", [{"store": name} for name in ("minio", "seaweedfs", "ceph")], ids=str)
    @pytest.mark.waits(20)
    def test_expiry_looks_like_the_stores_own(self, sts_sandbox, sts_blocking_bucket, sts_blocking_client, sts_faults):
        def as_boto3(credentials):
            return Witness(boto3_client(sts_sandbox, credentials), sts_blocking_bucket.name)

        brief = sts_blocking_client.with_identity(expiring_once(sts_sandbox, 4)).credentials()
        sts_blocking_bucket.put("k", b"x")
        before, link = sts_blocking_client.credentials(), sts_blocking_bucket.presign_get("k")
        time.sleep(seconds_until_past(brief) + 1)
        real = refusal(as_boto3(brief).read, "k")
        assert as_boto3(before).read("k") == b"x"
        sts_faults.expire_credentials()
        assert refusal(as_boto3(before).read, "k") == real
        assert httpx.get(link.url).status_code == real[0]
        assert as_boto3(sts_sandbox.root_credentials).read("k") == b"x"
        if sts_sandbox.store == "ceph":  # Its answer is that of a policy's denial, which no client can tell apart.
            with pytest.raises(AccessDenied):
                sts_blocking_bucket.get("k")
            sts_blocking_client.forget()
        assert sts_blocking_bucket.get("k").data == b"x"
        assert sts_blocking_client.credentials().access_key != before.access_key

    @pytest.mark.parametrize("options", [{"tls": True}], ids=str)
    def test_tls_and_client_certificates(self, sts_sandbox, sts_blocking_bucket, sts_faults):
        sts_faults.fail("AssumeRoleWithCertificate")
        sts_faults.cut("GetObject", 100_000)
        context = sts_sandbox.ssl_context("readwrite")
        with sts_sandbox.blocking_client(identity=CertificateIdentity(), ssl_context=context) as client:
            client.bucket(sts_blocking_bucket.name).put("k", DATA)
        assert sts_blocking_bucket.get("k").data == DATA
        assert [request.fault for request in sts_faults.requests if request.fault] == ["fail", "cut"]
        sts_faults._end()
        with pytest.raises(Error, match="ended with their test"):
            sts_faults.fail("GetObject")
