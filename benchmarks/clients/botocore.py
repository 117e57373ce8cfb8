"""The settings that boto3 and aiobotocore share. They sign the payload's SHA-256."""

from ..rig.data import REGION
from . import CONNECTIONS

# No checks of arguments, and no CRC32 on top of the SHA-256.
CONFIG = {
    "signature_version": "s3v4",
    "s3": {"addressing_style": "path", "payload_signing_enabled": True},
    "max_pool_connections": CONNECTIONS,
    "parameter_validation": False,
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}


def arguments(server):
    return {
        "endpoint_url": server.url,
        "region_name": REGION,
        "verify": server.ca_file,
        "aws_access_key_id": server.access_key,
        "aws_secret_access_key": server.secret_key,
        "aws_session_token": server.session_token,
    }
