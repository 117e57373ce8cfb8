"""How each store is set up: what its policies know of a token, what a proxy must do for it, and the steps."""

from typing import NamedTuple


class Setup(NamedTuple):
    """`sts-sdk setup` fills in the fields in braces, except in `nginx`."""

    steps: str  # shell lines
    claim: str  # the condition key of the claim `{name}`, which is also its policy variable
    upstream: str = ""  # its usual address, unless no proxy can stand before it
    nginx: str = ""  # `$allowed_origin` is the request's Origin, if that is one of the app's
    principal: str = ""  # of the trust policy. Without one, the role's own policy holds the conditions
    pins: tuple[str, ...] = ("iss",)  # the claims that need a condition
    cannot_confine: str = ""  # why a role cannot keep each user to a home
    hides_missing_keys: bool = False  # from whoever may read them but not list them


_ROLE_AND_CORS = """\
aws iam create-role --role-name {bucket} --assume-role-policy-document file://trust-policy.json
aws iam put-role-policy --role-name {bucket} --policy-name {bucket} --policy-document file://role-policy.json
aws s3api put-bucket-cors --bucket {bucket} --cors-configuration file://cors.json"""

SETUPS = {
    "minio": Setup(
        steps="""\
# Start MinIO with MINIO_IDENTITY_OPENID_CONFIG_URL, ..._CLIENT_ID and MINIO_IDENTITY_OPENID_ROLE_POLICY={bucket}
mc admin policy create YOUR_ALIAS {bucket} role-policy.json
# MinIO takes no cors.json, so nginx.conf holds the origins. Without nginx.conf, users can also list each other's keys.
# It refuses uploads whose signature MinIO skips, so give AWS SDKs AWS_REQUEST_CHECKSUM_CALCULATION=when_required.""",
        claim="jwt:{name}",
        upstream="http://127.0.0.1:9000",
        nginx="""\
proxy_set_header Origin $allowed_origin;  # MinIO allows any origin that it sees
if ($http_x_amz_content_sha256 ~* STREAMING-UNSIGNED-PAYLOAD-TRAILER) { return 403; }  # MinIO may skip its signature
proxy_set_header X-Amz-Content-Sha256 $http_x_amz_content_sha256;  # only the value that was tested
# MinIO would hold a header or a second parameter against the policy, in place of the prefix that it lists.
proxy_set_header Prefix "";
if ($args ~ "(^|&)(Prefix|[^=&]*%|prefix.*&prefix)") { return 403; }""",
    ),
    "seaweedfs": Setup(
        steps="""\
# In the file of -s3.iam.config, list the issuer under "providers", add these two entries, and restart:
# policies: {{"name": "{bucket}", "document": role-policy.json}}
# roles: {{"roleName": "{bucket}", "roleArn": "arn:aws:iam::role/{bucket}", "attachedPolicies": ["{bucket}"],
#         "trustPolicy": trust-policy.json}}
aws s3api put-bucket-cors --bucket {bucket} --cors-configuration file://cors.json""",
        claim="oidc:{name}",
        upstream="http://127.0.0.1:8333",
        nginx='proxy_set_header X-Forwarded-Prefix "";  # or a link could be moved to another key',
        principal="*",
        cannot_confine="SeaweedFS 4.18 cannot confine a role by subject: a copy or a '..' leaves the home. Its "
        "policies also ignore case, so if subjects may differ only by that, name homes with segment()",
    ),
    "ceph": Setup(
        steps="""\
# Give radosgw rgw_s3_auth_use_sts = true and a 16-character rgw_sts_key. Use keys with the caps roles=*;oidc-provider=*
# The thumbprint is the SHA-1, in hex, of the certificate (x5c) of each of the issuer's keys.
aws iam create-open-id-connect-provider --url {issuer} --client-id-list {client_id} --thumbprint-list YOUR_THUMBPRINT
"""
        + _ROLE_AND_CORS,
        claim="{provider}:{name}",
        upstream="http://127.0.0.1:7480",
        nginx='if ($request_method = OPTIONS) { set $args ""; }  # Ceph refuses the preflight of a signed link',
        principal="arn:aws:iam:::oidc-provider/{provider}",
        pins=(),
        cannot_confine="Ceph 16 cannot confine a role by subject: its policies have no variable for that",
        hides_missing_keys=True,
    ),
    "aws": Setup(
        steps="aws iam create-open-id-connect-provider --url {issuer} --client-id-list {client_id}\n" + _ROLE_AND_CORS,
        claim="{provider}:{name}",
        nginx="# AWS needs no proxy: it takes only links that are signed for its own host.\n",
        principal="arn:aws:iam::{account}:oidc-provider/{provider}",
        pins=("aud",),
        hides_missing_keys=True,
    ),
}
CLOUD_ROLE = "arn:aws:iam::000000000000:role/"  # stands for any role of AWS
