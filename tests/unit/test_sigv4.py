import hmac
import json
import re
import string
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qsl, quote

import botocore.auth
import botocore.credentials
import pytest
from botocore.awsrequest import AWSRequest
from hypothesis import given
from hypothesis import strategies as st

from sts_sdk import Credentials
from sts_sdk._sigv4 import EMPTY_HASH, UNSIGNED, SigningKey, encode_path, encode_query, sign_headers, sign_query

SUITE = Path(__file__).parents[3] / "shared/data/sigv4-suite/v4"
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
KEY = SigningKey(Credentials("AK", "s/e+c", "a+b/c="), STAMP[:8], "eu-west-1", "s3")


def signed_by_botocore(signer, key, query, headers, *extra):
    request = AWSRequest("GET", f"https://h.test/{quote(key)}", headers=headers, params=query)
    with mock.patch("botocore.auth.get_current_datetime", return_value=datetime(2015, 8, 30, 12, 36, tzinfo=UTC)):
        signer(botocore.credentials.Credentials("AK", "s/e+c", "a+b/c="), "s3", "eu-west-1", *extra).add_auth(request)
    return request


@given(texts, queries, header_sets)
def test_headers_agree_with_botocore(key, query, headers):
    ours = {"host": "h.test", "x-amz-content-sha256": EMPTY_HASH, **headers}
    sign_headers(KEY, STAMP, "GET", encode_path(f"/{key}"), encode_query(query), ours, EMPTY_HASH)
    theirs = signed_by_botocore(botocore.auth.S3SigV4Auth, key, query, headers)
    assert ours["authorization"] == theirs.headers["Authorization"]


@given(texts, queries, header_sets)
def test_queries_agree_with_botocore(key, query, headers):
    signed = {"host": "h.test", **headers}
    ours = sign_query(KEY, STAMP, "GET", encode_path(f"/{key}"), encode_query(query), signed, UNSIGNED, 60)
    theirs = signed_by_botocore(botocore.auth.S3SigV4QueryAuth, key, query, headers, 60)
    assert ours[-64:] == theirs.url[-64:]


@given(st.text(string.ascii_letters, min_size=1, max_size=90), texts)
def test_our_hmac_is_the_standard_one_for_secrets_of_any_length(secret, text):
    key = f"AWS4{secret}".encode()
    for part in ("20150830", "r", "s3", "aws4_request", text):
        key = hmac.digest(key, part.encode(), "sha256")
    assert SigningKey(Credentials("AK", secret), "20150830", "r", "s3").sign(text) == key.hex()


@given(st.text(string.printable))
def test_our_escaping_is_the_standard_one(text):
    assert encode_query({"name": text}) == f"name={quote(text, '')}"
