"""Recognising stores, and keeping what is known of them in one package."""

import ast
import re
from pathlib import Path

import pytest

import sts_sdk
from sts_sdk import Client, InvalidArgument, ServiceError, WebIdentity, blocking, testing
from tests.support import api
from tests.support.scripted import Answer, stored

SOURCE = Path(sts_sdk.__file__).parent


@pytest.mark.parametrize(
    ("headers", "dialect"),
    [
        ({"Server": "MinIO"}, "minio"),
        ({"Server": "nginx", "X-Amz-Request-Id": "18F4C3211CD8DFB1", "X-Amz-Id-2": "9c" * 32}, "minio"),
        ({"Server": "cloudflare", "X-Amz-Request-Id": "18F4C32532042F9852653A9C"}, "seaweedfs"),
        ({"x-amz-request-id": "tx00000a1b2c3d4e5f60718-0067a1b2c3-1018-default"}, "ceph"),
        ({"x-amz-request-id": "4442587FB7D0A2F9", "x-amz-id-2": "ef8yU9AS1ed4OpIszj7UDNEHGran+/="}, "generic"),
        ({"x-amz-request-id": (SWIFT := "tx0a1b2c3d4e5f607182930-0067a1b2c3")}, "generic"),
        ({"x-amz-request-id": f"{SWIFT}-west", "X-Trans-Id": f"{SWIFT}-west"}, "generic"),
        ({}, "generic"),
    ],
)
async def test_detection_outlasts_a_proxys_own_error(server, headers, dialect):
    server.s3.extend([Answer(404, headers={"Server": "nginx"}), Answer(200, "data", stored().headers | headers)])
    client = server.client()
    assert [await client.bucket("box").exists("k") for _ in range(2)] == [False, True]
    assert client.dialect == dialect


@pytest.mark.parametrize(
    ("endpoint", "dialect"),
    [
        ("s3.eu-west-1.amazonaws.com", "aws"),
        ("0123456789abcdef.r2.cloudflarestorage.com", "r2"),
        ("storage.googleapis.com", "gcs"),
        ("minio-1.us-east-1.elb.amazonaws.com", None),
    ],
)
def test_clouds_are_known_by_their_host_names(endpoint, dialect):
    assert Client(endpoint).dialect == dialect


@pytest.mark.slow
def test_only_stores_names_a_vendor_in_its_code():
    """Prose may name one: docstrings, comments, and messages (text with a space in it)."""
    vendor = re.compile(r"minio|seaweed|ceph|rgw|amazonaws|cloudflare|googleapis|\b(aws|gcs|r2)$", re.IGNORECASE)
    found = []
    for path in SOURCE.rglob("*.py"):
        # The sandbox runs stores, its command chooses one, and minio-py is a client that we bridge to.
        if not {"_stores", "testing", "interop", "commands.py"} & set(path.relative_to(SOURCE).parts):
            for node in ast.walk(ast.parse(path.read_text())):
                texts = [value for _, value in ast.iter_fields(node) if isinstance(value, str | bytes)]
                found += [(path.name, text) for text in map(str, texts) if " " not in text and vendor.search(text)]
    assert found == []


@pytest.mark.parametrize("module", [sts_sdk, blocking, testing], ids=lambda module: module.__name__)
def test_exports_name_a_public_module(module):
    exports = [getattr(module, name) for name in module.__all__]
    assert {one.__module__ for one in exports if not api.is_alias(one)} == {module.__name__}


async def test_s3_has_the_last_word_on_the_dialect(server):
    def grant(request):
        answer = server.grant(request)
        answer.headers["Server"] = "MinIO"
        return answer

    server.on_sts, server.on_s3 = grant, stored(Server="SeaweedFS 30GB 4.18")
    client = server.client(WebIdentity("t"))
    await client.credentials()
    assert client.dialect == "minio"
    await client.bucket("box").get("k")
    assert client.dialect == "seaweedfs"


async def test_a_proxys_error_does_not_pass_for_a_store_on_which_key_prefix_holds(server):
    server.s3.extend([Answer(503), Answer(403, headers={"Server": "SeaweedFS"})])
    bucket = server.bucket(max_attempts=1)
    with pytest.raises(ServiceError, match="dialect="):
        await bucket.presign_post(key_prefix="a/")
    for _ in range(2):
        with pytest.raises(InvalidArgument, match="does not hold"):
            await bucket.presign_post(key_prefix="a/")
    assert len(server.requests) == 2
