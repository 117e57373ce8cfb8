"""How stores name their roles."""

import base64
import hashlib
import re

# SeaweedFS's ARNs start like AWS's, but need no account.
is_aws_role = re.compile(r"arn:aws[a-z-]*:iam::\d{12}:role/").match


def minio_role(region: str, client_id: str) -> str:
    """MinIO derives the role of an OIDC provider from its client id."""
    digest = hashlib.sha1(client_id.encode(), usedforsecurity=False).digest()
    return f"arn:minio:iam:{region}::role/{base64.urlsafe_b64encode(digest).decode().rstrip('=')}"
