"""`with_policy` against MinIO's own decisions: the result is never wider than either policy, and never invalid.

`STS_SDK_POLICY_PAIRS=3000` makes it a long run, and `STS_SDK_POLICY_SEED` picks other pairs.
"""

import asyncio
import os
import random

import pytest

from sts_sdk import AccessDenied, ExchangeMisconfigured, InvalidArgument, Policy, ServiceError, WebIdentity

PAIRS = int(os.environ.get("STS_SDK_POLICY_PAIRS", "50"))
SEED = int(os.environ.get("STS_SDK_POLICY_SEED", "0"))

pytestmark = pytest.mark.parametrize("setup", ["minio"], indirect=True)

WIDE_ACTIONS = ["*", "s3:*", "s3:Get*", "s3:Put*", "s3:List*", "s3:*Object", "s3:GetObject*", "s3:*Tagging"]
ACTIONS = [
    *["s3:GetObject", "s3:GetObjectVersion", "s3:GetObjectVersion*", "s3:GetObjectTagging", "s3:?etObject"],
    *["s3:PutObject", "s3:DeleteObject", "s3:DeleteObjectVersion", "s3:Delete*", "s3:*Version", "s3:*Multipart*"],
    *["s3:ListBucket", "s3:ListBucketVersions", "s3:ListBucketMultipartUploads", "s3:AbortMultipartUpload"],
    *["s3:GetBucketLocation", "s3:GetObjectAttributes", "s3:PutObjectRetention"],
]
PATHS = ["", "*", "/*", "/*", "/a/*", "/a*", "/a/x/*", "/a/k", "/b/*", "/?/*", "/*/k", "/${jwt:sub}/*"]
CONDITIONS = [
    *[{"StringLike": {"s3:prefix": one}} for one in ("a/*", ["a/x/*", "b/*"], ["*"], ["", "a*"])],
    {"StringEquals": {"s3:prefix": ["a/", ""]}},
    {"StringNotLike": {"s3:prefix": "a/x/*"}},
    {"StringEquals": {"s3:delimiter": "/"}},
    {"NumericLessThanEquals": {"s3:max-keys": "10"}},
    {"Null": {"s3:versionid": True}},
    {"StringLike": {"s3:versionid": "*"}},
    {"StringEquals": {"s3:ExistingObjectTag/kind": "photo"}},
    {"StringEquals": {"s3:RequestObjectTag/kind": "photo"}},
    {"StringEquals": {"s3:x-amz-storage-class": "STANDARD"}},
    {"StringEquals": {"s3:x-amz-server-side-encryption": "AES256"}},
    {"StringEquals": {"s3:object-lock-mode": "GOVERNANCE"}},
    {"StringLike": {"s3:x-amz-copy-source": "*"}},
    {"StringEquals": {"s3:authType": "REST-HEADER"}},
    {"Bool": {"aws:SecureTransport": "false"}},
    {"IpAddress": {"aws:SourceIp": "10.0.0.0/8"}},
]
ON_KEYS = [("GET", {}), ("GET", {"versionId": "null"}), ("PUT", {}), ("DELETE", {})]
ON_KEYS += [("DELETE", {"versionId": "null"}), ("DELETE", {"uploadId": "none"})]
REQUESTS = [(method, key, query) for method, query in ON_KEYS for key in ("a/k", "a/x/k", "b/k", "al/k")]
TAGGED = ("a/t", "a/x/t", "b/t")  # never deleted: for a missing key, MinIO answers 404 to anyone
REQUESTS += [("GET", key, {"tagging": ""}) for key in TAGGED]
REQUESTS += [
    ("GET", "", {"prefix": prefix, **kind})
    for kind in ({"list-type": "2"}, {"delimiter": "/", "max-keys": "5"}, {"versions": ""}, {"uploads": ""})
    for prefix in ("", "a/", "a/x/", "b/")
]


def random_policy(chance, name):
    def statement(effect):
        actions = chance.sample(chance.choice([WIDE_ACTIONS, ACTIONS]), chance.randint(1, 3))
        resources = [f"arn:aws:s3:::{name}{path}" for path in chance.sample(PATHS, chance.randint(1, 3))]
        condition = {"Condition": chance.choice(CONDITIONS)} if chance.random() < 0.4 else {}
        return {"Effect": effect, "Action": actions, "Resource": resources, **condition}

    def part():
        access = chance.choice(["read", "write", "read-write"])
        written = Policy({"Statement": [statement("Allow"), *[statement("Deny")] * (chance.random() < 0.2)]})
        prefix = Policy.for_prefix(name, chance.choice(["a/", "a/x/", "b/", "{sub}/"]), access)
        made = [written, prefix, Policy.for_bucket(name, access), Policy.for_key(name, "a/k", access)]
        return chance.choices(made, [6, 2, 1, 1])[0]

    return part() | part() if chance.random() < 0.4 else part()


async def allowed(view, name, requests):
    async def passes(method, key, query):
        try:
            await view.bucket(name).request(method, key, query=query)
        except ServiceError as error:
            return not isinstance(error, AccessDenied)
        return True

    answers = await asyncio.gather(*[passes(*request) for request in requests])
    return [request for request, answer in zip(requests, answers, strict=True) if answer]


@pytest.fixture
def user(sandbox, client, bucket):
    return client.with_identity(WebIdentity(sandbox.token("al"), role_arn=sandbox.role_arn))


@pytest.mark.slow
async def test_random_pairs_are_never_wider_and_never_invalid(user, bucket, name):
    for key in TAGGED:
        await bucket.put(key, b"", tags={"kind": "photo"})
    useful = 0
    for number in range(PAIRS):
        chance = random.Random(f"{SEED}/{number}")
        policies = random_policy(chance, name), random_policy(chance, name)
        views = [user.with_policy(policy) for policy in policies]
        try:
            both = views[0].with_policy(policies[1])
            for view in views:
                await view.credentials()
        except (InvalidArgument, ExchangeMisconfigured):  # nothing in common, or one is invalid by itself
            continue
        await both.credentials()
        passed = await allowed(both, name, REQUESTS)
        useful += bool(passed)
        for view in views:
            assert await allowed(view, name, passed) == passed, (number, policies)
    assert useful > PAIRS / 5


def allowing(name, action, **more):
    resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
    return {"Statement": {"Effect": "Allow", "Action": action, "Resource": resources, **more}}


@pytest.mark.parametrize("wide", ["s3:GetObjectVersion*", "s3:*Version"])
@pytest.mark.parametrize("order", [1, -1])
async def test_an_action_that_implies_another_does_not_widen(user, name, wide, order):
    first, second = [allowing(name, action) for action in (wide, "s3:GetObjectVersion")][::order]
    assert await allowed(user.with_policy(first).with_policy(second), name, [("GET", "k", {})]) == []


async def test_a_condition_on_the_prefix_stays_with_the_listing(user, name):
    first = allowing(name, "s3:*", Condition={"StringLike": {"s3:prefix": "a/*"}})
    both = user.with_policy(first).with_policy(Policy.for_prefix(name, "a/x/"))
    inside = ("GET", "", {"prefix": "a/x/"})
    assert await allowed(both, name, [inside, ("GET", "", {"prefix": "a/"}), ("GET", "a/x/k", {})]) == [inside]


async def test_a_condition_that_cannot_be_carried_over_is_refused(user, name):
    first = user.with_policy(allowing(name, "s3:*", Condition={"StringNotLike": {"s3:prefix": "a/x/*"}}))
    with pytest.raises(InvalidArgument, match="s3:prefix"):
        first.with_policy(Policy.for_prefix(name, "a/"))


async def test_a_star_for_one_bucket_does_not_become_administration(user, name):
    with pytest.raises(InvalidArgument, match="cannot widen"):
        user.with_policy(allowing(name, "*")).with_policy(allowing(name, "admin:*"))
