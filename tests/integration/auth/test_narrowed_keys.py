"""`with_policy` on static keys, where the store narrows them only through a role."""

import json
from functools import partial

import pytest

from sts_sdk import AssumeRole, ExchangeMisconfigured, Policy, blocking
from sts_sdk.testing._cluster.store import ALLOW_ALL


@pytest.mark.slow
def test_ceph_is_told_a_way_that_works(ceph, name):
    policy, keys = Policy.for_prefix(name, "a/"), ceph.root_credentials
    with blocking.Client(ceph.endpoint, keys) as client:
        with pytest.raises(ExchangeMisconfigured, match=r"AssumeRole\(keys, role_arn="):
            client.with_policy(policy).credentials()
        trust = {"Effect": "Allow", "Principal": {"AWS": ["arn:aws:iam:::user/root"]}, "Action": ["sts:AssumeRole"]}
        iam = partial(ceph._store._call_iam, ceph._cluster.live_node().client)
        iam("CreateRole", RoleName=name, AssumeRolePolicyDocument=json.dumps(ALLOW_ALL | {"Statement": [trust]}))
        iam("PutRolePolicy", RoleName=name, PolicyName=name, PolicyDocument=json.dumps(ALLOW_ALL))
        view = client.with_identity(AssumeRole(keys, role_arn=f"arn:aws:iam:::role/{name}")).with_policy(policy)
        assert view.credentials().session_token
