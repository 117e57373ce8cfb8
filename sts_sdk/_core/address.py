"""Where a bucket lives: path-style or virtual-host addressing, and what an AWS endpoint implies."""

import re
from functools import lru_cache
from typing import NamedTuple

from .._input import Origin, parse_origin

# Strict on purpose: a MinIO behind an AWS load balancer also ends in amazonaws.com.
_AWS_S3 = re.compile(
    r"(?:bucket\.vpce-[a-z0-9-]+\.)?s3(?P<fips>-fips)?(?:\.dualstack)?"
    r"(?:[.-](?P<region>[a-z]{2}(?:-[a-z]+)+-\d+))?(?:\.vpce)?\.(?P<domain>amazonaws\.com(?:\.cn)?)"
)
DEFAULT_REGION = "us-east-1"


class AwsEndpoint(NamedTuple):
    """What the name of an AWS S3 endpoint implies."""

    region: str
    sts: Origin


def aws_endpoint(origin: Origin, region: str | None) -> AwsEndpoint | None:
    """`None` for every store but AWS."""
    if not (match := _AWS_S3.fullmatch(origin.host)):
        return None
    region = region or match["region"] or DEFAULT_REGION
    return AwsEndpoint(region, parse_origin(f"sts{match['fips'] or ''}.{region}.{match['domain']}", "region"))


@lru_cache(maxsize=64)
def _is_aws(host: str) -> bool:
    return _AWS_S3.fullmatch(host) is not None


def locate(origin: Origin, addressing: str, bucket: str, path: str) -> tuple[Origin, str]:
    """The origin and full path for `path` within `bucket`."""
    if not bucket:
        return origin, path or "/"
    # A bucket with dots would not match AWS's wildcard certificate.
    if addressing == "path" or (addressing == "auto" and ("." in bucket or not _is_aws(origin.host))):
        return origin, f"/{bucket}{path}"
    return origin._replace(host=f"{bucket}.{origin.host}", authority=f"{bucket}.{origin.authority}"), path or "/"
