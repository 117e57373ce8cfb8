"""AWS's hosts, STS and S3 on a stand-in, with boto3 as the witness."""

import json
import re
from base64 import b64encode
from contextlib import nullcontext
from urllib.parse import parse_qs, urlsplit

import botocore.session
import pytest
from botocore.exceptions import ClientError
from botocore.httpchecksum import _CHECKSUM_CLS
from botocore.retries import standard

from sts_sdk import (
    AccessDenied,
    AssumeRole,
    Client,
    Encryption,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    IntegrityError,
    InvalidArgument,
    LifecycleRule,
    NotFound,
    Policy,
    ServiceError,
    TokenRejected,
    WebIdentity,
)
from sts_sdk._s3.read import digests
from sts_sdk.interop import polars_options
from tests.support.clouds import ROLE, Aws, Item, md5, needs_recent_boto3, signing_region
from tests.support.scripted import KEYS, Answer, error, sts_error

pytestmark = pytest.mark.usefixtures("quick_retries")

PART = 5 << 20
USER = WebIdentity("token", role_arn=ROLE)
ASSUME = {"RoleArn": ROLE, "RoleSessionName": "witness"}
BOTOCORE = botocore.session.get_session()
ALGORITHMS = [name.lower() for name in BOTOCORE.get_service_model("s3").shape_for("ChecksumAlgorithm").enum]
# One region of each partition.
REGIONS = [
    next(name for name in partition["regions"] if "global" not in name)
    for partition in BOTOCORE.get_data("partitions")["partitions"]
]


@pytest.fixture
async def aws():
    async with Aws() as cloud:
        yield cloud


def place(link):
    url = urlsplit(link)
    return url.netloc, url.path, parse_qs(url.query)["X-Amz-Credential"][0].split("/")[2]


@pytest.mark.parametrize(
    ("region", "fips", "options"),
    [
        *[(region, False, {}) for region in [*REGIONS, "us-east-1"]],
        *[(region, True, {}) for region in ["us-gov-west-1", "us-east-2", "us-iso-east-1"]],
        ("us-gov-east-1", True, {"use_dualstack_endpoint": True}),
        ("cn-north-1", False, {"use_dualstack_endpoint": True}),
        ("eu-west-1", False, {"use_accelerate_endpoint": True}),
        ("eu-west-1", False, {"use_accelerate_endpoint": True, "use_dualstack_endpoint": True}),
    ],
    ids=str,
)
@needs_recent_boto3
async def test_sts_hosts_and_links_are_those_of_boto3(aws, region, fips, options):
    s3 = aws.boto3(
        region=region, signature_version="s3v4", use_fips_endpoint=fips, s3={"addressing_style": "virtual", **options}
    )
    theirs = place(s3.generate_presigned_url("get_object", {"Bucket": "box", "Key": "k"}))
    aws.boto3("sts", region, use_fips_endpoint=fips).assume_role(**ASSUME)
    endpoint = theirs[0].removeprefix("box.")
    bucket = aws.bucket(
        AssumeRole(KEYS, role_arn=ROLE), endpoint=endpoint, region=None if region in endpoint else region
    )
    assert place((await bucket.presign_get("k")).url) == theirs
    witness, ours = [(request.headers["host"], signing_region(request)) for request in aws.exchanges]
    assert ours == witness


def test_from_env_finds_the_endpoint_in_each_partition(aws, monkeypatch):
    for name, value in KEYS.to_env().items():
        monkeypatch.setenv(name, value)
    for region in REGIONS:
        monkeypatch.setenv("AWS_REGION", region)
        assert Client.from_env().endpoints == [aws.boto3(region=region).meta.endpoint_url]


async def test_what_acceleration_cannot_do_goes_to_the_region(aws):
    s3 = aws.boto3()
    client = aws.client(endpoint="s3-accelerate.amazonaws.com", region="eu-west-1")
    s3.create_bucket(Bucket="new"), s3.list_buckets()
    aws.buckets.remove("new")
    await client.create_bucket("new"), await client.list_buckets()
    hosts = [request.headers["host"] for request in aws.requests]
    assert hosts[2:] == hosts[:2]


@pytest.mark.parametrize(
    ("host", "region"),
    [
        ("sts.amazonaws.com", "us-east-1"),
        ("sts.ap-south-1.amazonaws.com", "ap-south-1"),
        ("sts-fips.us-west-2.amazonaws.com", "us-west-2"),
        ("sts.us-west-2.api.aws", "us-west-2"),
        ("vpce-0a1b-c2d3.sts.us-west-2.vpce.amazonaws.com", "us-west-2"),
    ],
)
async def test_assume_role_is_signed_for_the_region_of_its_sts(aws, host, region):
    with pytest.raises(ClientError, match="scoped to a valid region"):
        aws.boto3("sts", "eu-west-1", f"https://{host}").assume_role(**ASSUME)
    aws.boto3("sts", region, f"https://{host}").assume_role(**ASSUME)
    await aws.bucket(AssumeRole(USER, role_arn=ROLE), sts_endpoint=host).put("k", b"data")
    assert [signing_region(log[-1]) for log in (aws.exchanges, aws.requests)] == [region, "eu-west-1"]


async def test_assume_role_corrects_a_wrong_clock(aws):
    aws.skew = 1800
    with pytest.raises(ClientError, match="Signature expired"):
        aws.boto3("sts").assume_role(**ASSUME)
    assert (await aws.client(AssumeRole(KEYS, role_arn=ROLE)).credentials()).session_token
    assert len(aws.exchanges) == 3


def invalid(value, name, limit):
    return f"1 validation error detected: Value {value}at '{name}' failed to satisfy constraint: Member must {limit}"


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        ("InvalidIdentityToken", "Couldn't retrieve verification key from your identity provider", ExchangeUnavailable),
        ("InvalidIdentityToken", "HTTPS certificate doesn't match configured thumbprint", ExchangeMisconfigured),
        ("IDPCommunicationError", "", ExchangeUnavailable),
        ("InvalidIdentityToken", "Incorrect token audience", TokenRejected),
        ("InvalidIdentityToken", "No OpenIDConnect provider found in your account for https://a.test", TokenRejected),
        ("ValidationError", invalid("", "webIdentityToken", "have length less than or equal to 20000"), TokenRejected),
        ("ValidationError", invalid("'60' ", "durationSeconds", "be at least 900"), ExchangeMisconfigured),
        ("ValidationError", "The requested DurationSeconds exceeds the MaxSessionDuration", ExchangeMisconfigured),
        ("PackedPolicyTooLarge", "Packed policy consumes 104% of allotted space", ExchangeMisconfigured),
        ("MalformedPolicyDocument", "Syntax errors in policy.", ExchangeMisconfigured),
    ],
)
async def test_errors_of_sts(aws, code, message, kind):
    aws.sts.extend([sts_error(400, code, message)] * 4)
    token = "t" * (20_001 if "20000" in message else 20)
    with pytest.raises(ClientError, match=code):
        aws.boto3("sts").assume_role_with_web_identity(**ASSUME, WebIdentityToken=token)
    with pytest.raises(kind) as caught:
        await aws.client(WebIdentity(token, role_arn=ROLE), max_attempts=3).credentials()
    assert (type(caught.value), caught.value.code) == (kind, code)
    assert len(aws.exchanges) - 1 == (3 if kind is ExchangeUnavailable else 1)


async def test_what_botocore_retries_is_retried(aws):
    legacy = BOTOCORE.get_data("_retry")
    policies = {**legacy["retry"]["__default__"]["policies"], **legacy["retry"]["s3"]["__default__"]["policies"]}
    rules = [legacy["definitions"].get(policy.get("$ref"), policy)["applies_when"] for policy in policies.values()]
    replies = [rule["response"] for rule in rules if {"http_status_code"} <= rule.get("response", {}).keys()]
    cases = {(reply["http_status_code"], reply.get("service_error_code", "Other")) for reply in replies}
    codes = standard.TransientRetryableChecker._TRANSIENT_ERROR_CODES
    cases |= {(400, code) for code in codes + standard.ThrottledRetryableChecker._THROTTLED_ERROR_CODES}
    assert {(400, "BadDigest"), (509, "Other"), (400, "PriorRequestNotComplete")} <= cases
    cases = {case for case in cases if not re.match("EC2|Provisioned|Transaction", case[1])}  # EC2's and DynamoDB's
    given_up = []
    for status, code in sorted(cases):
        aws.s3.append(error(status, code))
        try:
            await aws.bucket().put("k", b"data")
        except ServiceError:
            given_up.append((status, code))
    assert given_up == []


@pytest.mark.parametrize("region", ["eu-west-1", "cn-north-1", "us-gov-west-1"])
@pytest.mark.parametrize("access", ["read", "write", "read-write"])
async def test_a_prefix_policy_suits_the_role(aws, region, access):
    partition = BOTOCORE.get_partition_for_region(region)
    role, policy = ROLE.replace("aws", partition), Policy.for_prefix("box", "home/", access)
    await aws.client(WebIdentity("token", role_arn=role, policy=policy)).credentials()
    allowed = {
        action: (statement["Resource"], statement.get("Condition"))
        for statement in json.loads(aws.exchanges[0].form["Policy"])["Statement"]
        for action in statement["Action"]
    }
    box, reads, writes = f"arn:{partition}:s3:::box", "read" in access, "write" in access
    objects, keys = ([f"{box}/home/*"], None), (["*"], {"StringLike": {"kms:ViaService": ["s3.*"]}})
    listing = ([box, f"{box}/"], {"StringLike": {"s3:prefix": ["home/*"]}})
    expected = {
        **dict.fromkeys(["s3:GetObject", "s3:GetObjectVersionTagging"], reads and objects),
        **dict.fromkeys(["s3:PutObject", "s3:PutObjectVersionTagging"], writes and objects),
        "s3:ListBucket*": reads and listing,
        "kms:GenerateDataKey": writes and keys,
        "kms:Decrypt": keys,
    }
    assert {action: allowed.get(action, False) for action in expected} == expected


async def test_a_store_that_only_borrows_the_form_of_the_role_gets_the_plain_policy(server):
    refusal = sts_error(400, "InvalidParameterValue", "unsupported Resource found [*] for action kms:Decrypt")
    refusal.headers["Server"] = "MinIO"
    server.sts.append(refusal)
    policy = Policy.for_prefix("box", "home/")
    await server.client(WebIdentity("token", role_arn=ROLE, policy=policy)).credentials()
    assert "kms:" in server.exchanges[0].form["Policy"]
    assert server.exchanges[1].form["Policy"] == policy.to_json()


@pytest.mark.parametrize("size", [0, 4, 2 * PART + 1])
@pytest.mark.parametrize("options", [{}, {"if_absent": True}, {"checksum": "none"}, {"checksum": "crc32"}], ids=str)
async def test_default_retention_gets_its_digest(aws, size, options):
    aws.has_default_retention = True
    bucket, data = aws.bucket(), b"x" * size
    await bucket.put("k", iter([data]), part_size=PART, **options)
    assert aws.objects["k"].body == data
    aws.methods()
    await bucket.put("next", b"data", checksum="sha256")
    assert len(aws.methods()) == (1 if options.get("checksum") == "none" else 2)


def test_default_retention_takes_boto3s_default_and_nothing_less(aws):
    aws.has_default_retention = True
    with pytest.raises(ClientError, match="InvalidRequest"):
        aws.boto3().put_object(Bucket="box", Key="k", Body=b"data")
    aws.boto3(request_checksum_calculation="when_supported").put_object(Bucket="box", Key="k", Body=b"data")


async def test_a_complete_that_lost_a_race_is_not_repeated_but_a_put_is(aws):
    conflict, bucket = error(409, "ConditionalRequestConflict"), aws.bucket()
    aws.s3.extend([None, None, None, conflict])
    with pytest.raises(ServiceError) as caught:
        await bucket.put("k", bytes(PART + 1), part_size=PART, if_absent=True)
    assert caught.value.code == "ConditionalRequestConflict"
    assert aws.methods() == ["POST", "PUT", "PUT", "POST", "DELETE"]
    aws.s3.append(conflict)
    await bucket.put("k", b"data", if_absent=True)
    assert aws.methods() == ["PUT", "PUT"]


@needs_recent_boto3
async def test_a_write_keeps_the_parts_of_a_setting_that_it_does_not_name(aws):
    s3, bucket = aws.boto3(), aws.bucket()
    rule = {
        "ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": "alias/a&b"},
        "BucketKeyEnabled": True,
        "BlockedEncryptionTypes": {"EncryptionType": ["SSE-C"]},
    }
    s3.put_bucket_encryption(Bucket="box", ServerSideEncryptionConfiguration={"Rules": [rule]})
    move = {"ID": "r", "Status": "Enabled", "Filter": {"Prefix": "a/"}}
    move["Transitions"] = [{"Days": 30, "StorageClass": "GLACIER"}]
    minimum = {"TransitionDefaultMinimumObjectSize": "varies_by_storage_class"}
    s3.put_bucket_lifecycle_configuration(Bucket="box", LifecycleConfiguration={"Rules": [move]}, **minimum)
    encryption, rules = await bucket.get_encryption(), await bucket.get_lifecycle()
    aws.settings.clear()
    await bucket.set_encryption(encryption)
    await bucket.set_lifecycle(rules)
    assert s3.get_bucket_encryption(Bucket="box")["ServerSideEncryptionConfiguration"] == {"Rules": [rule]}
    assert s3.get_bucket_lifecycle_configuration(Bucket="box").items() >= {"Rules": [move], **minimum}.items()

    await bucket.set_lifecycle([LifecycleRule(id="new", expire_days=1)])
    stored = s3.get_bucket_lifecycle_configuration(Bucket="box")
    assert stored["Rules"][0]["ID"] == "new" and stored.items() >= minimum.items()
    for fresh, algorithm in ((Encryption.kms(), "aws:kms"), (None, "AES256")):
        await bucket.set_encryption(fresh)
        [stored] = s3.get_bucket_encryption(Bucket="box")["ServerSideEncryptionConfiguration"]["Rules"]
        assert stored == rule | {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": algorithm}}


async def test_a_setting_that_may_not_be_read_is_not_replaced(aws):
    bucket = aws.bucket()
    for change in (bucket.set_encryption(Encryption.s3()), bucket.set_lifecycle([LifecycleRule(expire_days=1)])):
        aws.s3.append(error(403, "AccessDenied"))
        with pytest.raises(AccessDenied):
            await change
        assert aws.methods() == ["GET"]


async def test_data_tools_reach_the_bucket_that_their_url_names(aws):
    options = polars_options(aws.client(), bucket="box")["storage_options"]
    assert options["aws_endpoint"] == f"https://{aws.endpoint}"
    assert options["aws_virtual_hosted_style_request"] == "false"


@pytest.mark.parametrize("size", [4096, 2 << 20])
async def test_without_awscrt_an_md5_etag_stands_in_for_the_checksum(aws, size, monkeypatch, tmp_path):
    monkeypatch.setattr(digests, "find_spec", lambda name: None)
    headers = {"x-amz-checksum-crc64nvme": b64encode(bytes(8)).decode()}
    aws.objects["k"], bucket = Item(b"x" * size, headers, md5(bytes(size)).hexdigest()), aws.bucket()
    for read in (bucket.get("k"), bucket.download_file("k", tmp_path / "k")):
        with pytest.raises(IntegrityError, match="do not match its ETag"):
            await read


@pytest.mark.parametrize("name", ALGORITHMS)
async def test_a_kms_object_is_verified_by_any_checksum_of_s3(aws, name, monkeypatch, tmp_path):
    data = bytes(range(256)) * 1000
    # botocore can compute all but MD5.
    value = b64encode(md5(data).digest()).decode() if name == "md5" else _CHECKSUM_CLS[name]().handle(data)
    headers = {"x-amz-server-side-encryption": "aws:kms", f"x-amz-checksum-{name}": value}
    aws.objects = {"good": Item(data, headers, "0" * 32), "bad": Item(data[::-1], headers, "0" * 32)}
    s3, bucket = aws.boto3(), aws.bucket()
    assert s3.get_object(Bucket="box", Key="good")["Body"].read() == (await bucket.get("good", verify=True)).data
    await bucket.download_file("good", tmp_path / "good", verify=True)
    with pytest.raises(IntegrityError, match=f"do not match its {name}"):
        await bucket.get("bad", verify=True)
    monkeypatch.setattr(digests, "find_spec", lambda name: None)
    with nullcontext() if name in digests.BUILT_IN else pytest.raises(IntegrityError, match="'crt' extra"):
        await bucket.get("good", verify=True)


async def test_an_old_bucket_name_goes_in_the_path(aws):
    aws.buckets.append("Old_Photos")
    aws.boto3().put_object(Bucket="Old_Photos", Key="k", Body=b"data")
    client = aws.client()
    assert (await client.bucket("Old_Photos").get("k")).data == b"data"
    assert {(one.headers["host"], one.path) for one in aws.requests} == {(aws.endpoint, "/Old_Photos/k")}
    with pytest.raises(InvalidArgument):
        client.bucket("Old/Photos")


async def test_a_delete_marker_is_not_found(aws):
    marker = {"x-amz-delete-marker": "true"}
    aws.s3.extend([Answer(405, headers=marker), error(405, "MethodNotAllowed", **marker), Answer(405)])
    bucket = aws.bucket()
    assert not await bucket.exists("k", version_id="v1")
    with pytest.raises(NotFound):
        await bucket.get("k", version_id="v1")
    with pytest.raises(ServiceError, match="405"):
        await bucket.exists("k", version_id="v1")


@pytest.mark.parametrize("region", ["us-east-1", "eu-west-1"])
async def test_creating_ones_own_bucket_again_is_the_same_in_every_region(aws, region):
    client = aws.client(endpoint=f"s3.{region}.amazonaws.com")
    await client.create_bucket("new")
    await client.create_bucket("new", exist_ok=True)
    with pytest.raises(ServiceError) as caught:
        await client.create_bucket("new")
    assert (caught.value.status, caught.value.code) == (409, "BucketAlreadyOwnedByYou")


@pytest.mark.slow
async def test_an_account_with_over_10_000_buckets_is_listed(aws):
    aws.bucket_quota, aws.buckets = 20_000, [f"b-{number}" for number in range(10_001)]
    pages = aws.boto3().get_paginator("list_buckets").paginate(PaginationConfig={"PageSize": 10_000})
    assert (
        [one.name for one in await aws.client().list_buckets()] == list(pages.search("Buckets[].Name")) == aws.buckets
    )
