import hmac
import json
import re
import string
from base64 import b64decode
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qsl, quote, urlsplit

import botocore.credentials
import pytest
from botocore.auth import S3SigV4Auth, S3SigV4PostAuth, S3SigV4QueryAuth, SigV4Auth
from botocore.awsrequest import AWSRequest
from hypothesis import given
from hypothesis import strategies as st

from sts_sdk import AssumeRole, Credentials, WebIdentity
from sts_sdk._base.sigv4 import UNSIGNED, SigningKey, encode_path, encode_query, sign_headers, sign_query
from tests.support.scripted import KEYS, listing, stored

SUITE = Path(__file__).parents[4] / "shared/data/sigv4-suite/v4"
NOT_FOR_S3 = re.compile(r"post-sts-header-after|get-(relative|slash).*-normalized")
CASES = sorted(path.name for path in SUITE.glob("*") if not NOT_FOR_S3.fullmatch(path.name))
needs_suite = pytest.mark.skipif(not CASES, reason="AWS's SigV4 vectors (awslabs/aws-c-auth) are not beside the clone")
STAMP = "20150830T123600Z"


def load(case):
    context = json.loads((SUITE / case / "context.json").read_text())
    head, _, body = (SUITE / case / "request.txt").read_text().partition("\n\n")
    start, *lines = re.sub(r"\n[ \t]+", " ", head).splitlines()
    method, target = start.removesuffix(" HTTP/1.1").split(" ", 1)
    path, _, query = target.partition("?")
    headers = {}
    for line in lines:
        name, _, value = line.partition(":")
        headers[name.lower()] = ",".join(filter(None, [headers.get(name.lower()), value.strip()]))
    keys = context["credentials"]
    credentials = Credentials(keys["access_key_id"], keys["secret_access_key"], keys.get("token"))
    key = SigningKey(credentials, STAMP[:8], context["region"], context["service"])
    query = encode_query(dict(parse_qsl(query, keep_blank_values=True)))
    return context, (key, STAMP, method, encode_path(path), query, headers, sha256(body.encode()).hexdigest())


@needs_suite
def test_the_suite_has_31_cases_for_s3():
    assert len(CASES) == 31


@needs_suite
@pytest.mark.parametrize("case", CASES)
def test_aws_vectors_in_header_form(case):
    context, arguments = load(case)
    headers, payload_hash = arguments[-2:]
    if context["sign_body"]:
        headers["x-amz-content-sha256"] = payload_hash
    sign_headers(*arguments)
    assert headers["authorization"].endswith(f"Signature={(SUITE / case / 'header-signature.txt').read_text()}")


@needs_suite
@pytest.mark.parametrize("case", CASES)
def test_aws_vectors_in_query_form(case):
    context, arguments = load(case)
    signed = sign_query(*arguments, context["expiration_in_seconds"])
    assert signed.endswith(f"&X-Amz-Signature={(SUITE / case / 'query-signature.txt').read_text()}")


texts = st.text(st.characters(codec="utf-8"), max_size=20)
queries = st.dictionaries(texts.filter(bool), texts, max_size=4)
header_sets = st.dictionaries(
    st.from_regex(r"x-amz-meta-[a-z0-9-]{1,8}", fullmatch=True),
    st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), max_size=20),
    max_size=4,
)
methods = st.sampled_from(["GET", "HEAD", "PUT", "POST", "DELETE"])
hosts = st.sampled_from(["h.test", "h.test:9000", "box.h.test:80", "127.0.0.1:9000", "[::1]:9000"])
regions = st.sampled_from(["us-east-1", "eu-west-1", "auto"])
key_sets = st.builds(Credentials, st.just("AK"), st.just("s/e+c"), st.sampled_from([None, "a+b/c="]))
bodies = st.binary(max_size=40)


def signed_by_botocore(signer, request, keys, service, region, stamp=STAMP, **options):
    keys = botocore.credentials.Credentials(keys.access_key, keys.secret_key, keys.session_token)
    clock = "get_current_datetime" if hasattr(botocore.auth, "get_current_datetime") else "datetime"  # in older ones
    now = mock.Mock(return_value=datetime.fromisoformat(stamp))
    now.datetime.utcnow = now
    with mock.patch.object(botocore.auth, clock, now):
        signer(keys, service, region, **options).add_auth(request)
    return request


@given(key_sets, regions, methods, hosts, texts, queries, header_sets, bodies, st.booleans())
def test_s3_headers_agree_with_botocore(keys, region, method, host, key, query, headers, body, sign_body):
    payload_hash = sha256(body).hexdigest() if sign_body else UNSIGNED
    ours = {"host": host, "x-amz-content-sha256": payload_hash, **headers}
    signing_key = SigningKey(keys, STAMP[:8], region, "s3")
    sign_headers(signing_key, STAMP, method, encode_path(f"/{key}"), encode_query(query), ours, payload_hash)
    theirs = AWSRequest(method, f"https://{host}/{quote(key)}", headers, body, query)
    theirs.context["client_config"] = SimpleNamespace(s3={"payload_signing_enabled": sign_body})
    signed_by_botocore(S3SigV4Auth, theirs, keys, "s3", region)
    assert ours == {"host": host} | {name.lower(): value for name, value in theirs.headers.items()}


@given(key_sets, regions, hosts, queries)
def test_sts_headers_agree_with_botocore(keys, region, host, form):
    body, headers = encode_query(form).encode(), {"content-type": "application/x-www-form-urlencoded"}
    ours = {"host": host, **headers}
    sign_headers(SigningKey(keys, STAMP[:8], region, "sts"), STAMP, "POST", "/", "", ours, sha256(body).hexdigest())
    theirs = signed_by_botocore(SigV4Auth, AWSRequest("POST", f"https://{host}/", headers, body), keys, "sts", region)
    assert ours["authorization"] == theirs.headers["Authorization"]


@given(key_sets, regions, methods, hosts, texts, queries, header_sets, st.integers(1, 604_800))
def test_presigned_queries_agree_with_botocore(keys, region, method, host, key, query, headers, expires):
    signing_key, signed = SigningKey(keys, STAMP[:8], region, "s3"), {"host": host, **headers}
    ours = sign_query(
        signing_key, STAMP, method, encode_path(f"/{key}"), encode_query(query), signed, UNSIGNED, expires
    )
    theirs = AWSRequest(method, f"https://{host}/{quote(key)}", headers, params=query)
    signed_by_botocore(S3SigV4QueryAuth, theirs, keys, "s3", region, expires=expires)
    assert sorted(ours.split("&")) == sorted(urlsplit(theirs.url).query.split("&"))


ODD_KEY = "a b/ü+%2F=&?#~*.txt"
identities = pytest.mark.parametrize("identity", [KEYS, WebIdentity("token")], ids=["static", "temporary"])


def assert_botocore_signs_it_the_same(server, request, keys, service):
    """Sign a request again, as it arrived. botocore works out the host, payload hash and session token itself."""
    authorization = request.headers["authorization"]
    names = set(re.search("SignedHeaders=(.*?),", authorization)[1].split(";"))
    assert names >= {name for name in request.headers if name.startswith("x-amz-")}
    headers = {name: request.headers[name] for name in names - {"host", "x-amz-security-token"}}
    url = server.url + quote(request.path)
    theirs = AWSRequest(request.method, url, headers, request.body, request.query)
    signer = S3SigV4Auth if service == "s3" else SigV4Auth
    signed_by_botocore(signer, theirs, keys, service, "eu-west-1", request.headers["x-amz-date"])
    assert authorization == theirs.headers["Authorization"]


@identities
async def test_requests_that_the_client_sends_agree_with_botocore(server, identity):
    client = server.client(identity, region="eu-west-1", dialect="aws")
    bucket = client.bucket("box")
    await bucket.put(ODD_KEY, b"body", content_type="text/plain;  a=b", metadata={"name": "ü  x"}, tags={"a b": "c&d"})
    server.s3.append(stored(x_amz_version_id="v+1/="))
    await bucket.get(ODD_KEY, version_id="v+1/=")
    await bucket.stat(ODD_KEY)
    await bucket.create_multipart_upload(ODD_KEY)
    await bucket.delete(ODD_KEY)
    server.s3.append(listing([]))
    assert [entry async for entry in bucket.list(ODD_KEY)] == []
    assert [request.method for request in server.requests] == ["PUT", "GET", "HEAD", "POST", "DELETE", "GET"]
    for request in server.requests:
        assert_botocore_signs_it_the_same(server, request, await client.credentials(), "s3")


async def test_an_assume_role_request_agrees_with_botocore(server):
    await server.client(AssumeRole(KEYS, role_arn="arn:aws:iam::1:role/a b"), region="eu-west-1").credentials()
    [request] = server.exchanges
    assert_botocore_signs_it_the_same(server, request, KEYS, "sts")


@identities
async def test_presigned_urls_agree_with_botocore(server, identity):
    client = server.client(identity, region="eu-west-1", dialect="aws")
    bucket, keys = client.bucket("box"), await client.credentials()
    download = await bucket.presign_get(ODD_KEY, expires=60, download_name="ü 1.txt")
    upload = await bucket.presign_put(ODD_KEY, expires=60, size=4, content_type="text/plain", metadata={"a": "b"})
    for link in (download, upload):
        ours = dict(parse_qsl(urlsplit(link.url).query))
        query = {name: value for name, value in ours.items() if not name.startswith("X-Amz-")}
        theirs = AWSRequest(link.method, f"{server.url}/box/{quote(ODD_KEY)}", link.headers, params=query)
        signed_by_botocore(S3SigV4QueryAuth, theirs, keys, "s3", "eu-west-1", ours["X-Amz-Date"], expires=60)
        assert sorted(re.split("[?&]", link.url)) == sorted(re.split("[?&]", theirs.url))


@identities
async def test_a_post_policy_agrees_with_botocore(server, identity):
    client = server.client(identity, region="eu-west-1")
    ours = (await client.bucket("box").presign_post(ODD_KEY, size_range=(1, 9))).fields
    theirs = AWSRequest("POST", f"{server.url}/box")
    signed_by_botocore(S3SigV4PostAuth, theirs, await client.credentials(), "s3", "eu-west-1", ours["x-amz-date"])
    fields, policy = theirs.context["s3-presign-post-fields"], theirs.context["s3-presign-post-policy"]
    # The two policies order their conditions differently, so botocore signs the text of ours.
    signer = SigV4Auth(botocore.credentials.Credentials("", (await client.credentials()).secret_key), "s3", "eu-west-1")
    signature = signer.signature(ours["policy"], theirs)
    assert ours == fields | {"key": ODD_KEY, "policy": ours["policy"], "x-amz-signature": signature}
    conditions = json.loads(b64decode(ours["policy"]))["conditions"]
    assert [condition for condition in policy["conditions"] if condition not in conditions] == []


@given(st.text(string.ascii_letters, min_size=1, max_size=90), texts)
def test_our_hmac_is_the_standard_one_for_secrets_of_any_length(secret, text):
    key = f"AWS4{secret}".encode()
    for part in ("20150830", "r", "s3", "aws4_request", text):
        key = hmac.digest(key, part.encode(), "sha256")
    assert SigningKey(Credentials("AK", secret), "20150830", "r", "s3").sign(text) == key.hex()


@given(st.text(string.printable))
def test_our_escaping_is_the_standard_one(text):
    assert encode_query({"name": text}) == f"name={quote(text, '')}"
