"""AWS's host names and partitions, and what its roles need in a session policy."""

import re
from functools import lru_cache

from .._base.arguments import parse_origin
from .dialect import CloudEndpoint, PolicyStyle

# SeaweedFS's and Ceph's role ARNs start like AWS's, but have no account.
ROLE_PATTERN = r"arn:(aws[a-z-]*):iam::\d{12}:role/"

_DEFAULT_DOMAIN = "amazonaws.com"
_DOMAIN_BY_REGION = {
    "cn-": "amazonaws.com.cn",
    "eusc-": "amazonaws.eu",
    "us-iso-": "c2s.ic.gov",
    "us-isob-": "sc2s.sgov.gov",
    "us-isof-": "csp.hci.ic.gov",
    "eu-isoe-": "cloud.adc-e.uk",
}
_DOMAIN = "|".join(map(re.escape, [_DEFAULT_DOMAIN, *_DOMAIN_BY_REGION.values()]))
_REGION = r"(?P<region>[a-z]{2,4}(?:-[a-z]+)+-\d+)"
# Strict on purpose: a MinIO behind an AWS load balancer also ends in amazonaws.com.
_S3_HOST = re.compile(
    r"(?:bucket\.vpce-[a-z0-9-]+\.)?s3(?P<kind>-fips|-accelerate|-external-1)?(?:\.dualstack)?"
    rf"(?:[.-]{_REGION})?(?:\.vpce)?\.(?P<domain>{_DOMAIN})"
)
_STS_HOST = re.compile(
    rf"(?:vpce-[a-z0-9-]+\.)?sts(?:-fips)?(?:\.{_REGION})?(?:\.vpce)?"
    rf"\.(?:{_DOMAIN}|api\.aws|api\.amazonwebservices\.(?:com\.cn|eu))"
)


def read_host(host: str, region: str | None) -> CloudEndpoint | None:
    """The region and STS of an S3 host of AWS, or `None` for any other host."""
    if not (match := _S3_HOST.fullmatch(host)):
        return None
    region, domain = region or match["region"] or "us-east-1", match["domain"]
    # In GovCloud, the ordinary STS endpoint is the FIPS one.
    fips = "-fips" if match["kind"] == "-fips" and not region.startswith("us-gov-") else ""
    # Transfer acceleration cannot create, delete or list buckets.
    regional = parse_origin(f"s3.{region}.{domain}", "region") if match["kind"] == "-accelerate" else None
    return CloudEndpoint(region, parse_origin(f"sts{fips}.{region}.{domain}", "region"), True, regional)


def sts_region(host: str) -> str | None:
    """The region that requests to an STS host of AWS are signed for, or `None` for any other host."""
    return match["region"] or "us-east-1" if (match := _STS_HOST.fullmatch(host)) else None


def default_endpoint(region: str, role_arn: str | None, fips: bool, dualstack: bool) -> str | None:
    """The endpoint that the `AWS_*` variables mean when they name none. `None` if the role is another store's."""
    if role_arn is not None and not re.match(ROLE_PATTERN, role_arn):
        return None
    domain = next((domain for start, domain in _DOMAIN_BY_REGION.items() if region.startswith(start)), _DEFAULT_DOMAIN)
    return f"https://s3{'-fips' * fips}{'.dualstack' * dualstack}.{region}.{domain}"


@lru_cache(maxsize=64)
def policy_style(role_arn: str) -> PolicyStyle | None:
    """What a policy for a prefix needs with this role, if it is one of AWS. Other stores refuse some of it."""
    if not (match := re.match(ROLE_PATTERN, role_arn)):
        return None
    return PolicyStyle(
        partition=match[1],
        read=("s3:GetObjectVersionTagging",),
        write=("s3:PutObjectVersionTagging",),
        keys_to_read=("kms:Decrypt",),
        keys_to_write=("kms:GenerateDataKey", "kms:Decrypt"),  # uploads in parts decrypt too
    )
