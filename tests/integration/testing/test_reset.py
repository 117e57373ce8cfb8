"""`Sandbox.reset`, with boto3 and minio-py's admin client as the witnesses."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError
from minio import MinioAdmin
from minio.credentials import StaticProvider

from sts_sdk import Policy, Retention
from sts_sdk.testing import Sandbox
from tests.support.witness import Witness, boto3_client

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("store", ["minio", "seaweedfs", "ceph"])
@pytest.mark.waits(20)
def test_buckets_go_with_their_versions_uploads_and_locks(store):
    with Sandbox(store) as sandbox, sandbox.blocking_client("alice") as client:
        plain, versioned = client.create_bucket("plain"), client.create_bucket("versioned")
        locked = client.create_bucket("locked", object_lock=True)
        versioned.set_versioning(True)
        for bucket in (plain, versioned):
            bucket.put("a/é b", b"1")
            bucket.put("a/é b", b"2")
            bucket.upload_part("open", bucket.create_multipart_upload("open"), 1, b"x")
        versioned.delete("a/é b")
        locked.put("k", b"x", retention=Retention("compliance", datetime.now(UTC) + timedelta(days=1)))
        sandbox.stop_sts()
        sandbox.issuer.token_ttl = 1

        sandbox.reset()

        assert client.list_buckets() == []
        assert sandbox.issuer.token_ttl != 1
        with sandbox.blocking_client("bob") as newcomer:
            for name in ("plain", "versioned", "locked"):
                witness = Witness(boto3_client(sandbox), newcomer.create_bucket(name).name)
                assert (witness.list_object_versions().get("Versions", []), witness.uploads()) == ([], [])
                assert "Status" not in witness.get_bucket_versioning()


def test_users_and_policies_go_and_the_role_is_as_it_was():
    with Sandbox() as sandbox:
        root = sandbox.root_credentials
        credentials = StaticProvider(root.access_key, root.secret_key)
        admin = MinioAdmin(endpoint=sandbox.endpoint.removeprefix("http://"), credentials=credentials, secure=False)
        policies = json.loads(admin.policy_list()).keys()
        sandbox.add_policy("mine", Policy.for_bucket("photos"))
        sandbox.add_policy("sandbox-role", Policy.for_bucket("photos", "read"))
        user = sandbox.add_user("carol", "mine")
        admin.user_add("dave", "a long secret")

        sandbox.reset()

        assert (json.loads(admin.user_list()), json.loads(admin.policy_list()).keys()) == ({}, policies)
        with pytest.raises(ClientError, match="InvalidAccessKeyId"):
            boto3_client(sandbox, user).list_buckets()
        with sandbox.blocking_client() as client:
            assert client.create_bucket("allowed-again").put("k", b"x").etag
