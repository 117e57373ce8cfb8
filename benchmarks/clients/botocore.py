"""The settings that boto3 and aiobotocore share."""

from ..rig.data import REGION
from . import CONNECTIONS


def config(server):
    """No checks of arguments, and one digest of a body: over TLS the default CRC32, otherwise the signed SHA-256."""
    return {
        "signature_version": "s3v4",
        "s3": {"addressing_style": "path"},
        "max_pool_connections": CONNECTIONS,
        "parameter_validation": False,
        "request_checksum_calculation": "when_supported" if server.ca_file else "when_required",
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
