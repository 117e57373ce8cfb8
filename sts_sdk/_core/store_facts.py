"""What a client knows of its store: the dialect, regions, addressing and what links need."""

import sys
from dataclasses import dataclass, replace
from functools import lru_cache

from .._base.arguments import Origin, is_dns_name
from .._base.config import _Config
from .._http.reply import Reply
from .._stores import DIALECT_NAMES, GENERIC, choose, detect
from ..errors import InvalidArgument
from .telemetry import Telemetry

DEFAULT_REGION = "us-east-1"
_MAX_BUCKETS = 1024


@dataclass(slots=True)
class LinkFacts:
    """What probes have shown about presigned links."""

    longest_token: int = 0  # the longest session token known to fit in a link
    too_long_token: int = sys.maxsize  # the shortest known not to
    checks_signatures: bool | None = None


class StoreFacts:
    """Starts from the client's settings, and is updated from ordinary replies, with no extra request."""

    def __init__(self, config: _Config, telemetry: Telemetry):
        self._config, self._telemetry = config, telemetry
        host = config.endpoints[0].host
        chosen = choose(config.dialect, host)
        self.dialect = chosen or GENERIC
        self._is_settled = chosen is not None  # by the caller, the host name, or a reply of S3 itself
        self.has_dialect = self._is_settled  # also by a reply of STS, or one of a store that we do not know
        cloud = self.dialect.read_host(host, config.region)
        self.region = config.region or (cloud and cloud.region) or DEFAULT_REGION
        if cloud is not None and (path := config.endpoints[0].path):
            raise InvalidArgument(
                f"the endpoint has the path {path!r}, which this store would take for a bucket: leave it out"
            )
        self.endpoint_for_buckets = cloud.for_buckets if cloud else None
        self.has_tls = all(origin.scheme == "https" for origin in config.endpoints)
        self.buckets_needing_md5: set[str] = set()
        self.refuses_wildcard_actions = False  # in a session policy, as its STS has said
        self.default_sts = cloud.sts if cloud else None
        self.link_facts = LinkFacts()
        self._regions: dict[str, str] = {}
        self.has_bucket_hosts = lru_cache(maxsize=64)(self._has_bucket_hosts)

    def recognise(self, reply: Reply, is_from_s3: bool) -> None:
        """Detect the dialect from a reply. STS may be another kind of server, so S3 has the last word."""
        if not self._is_settled and (self.dialect is GENERIC or is_from_s3):
            if (dialect := detect(reply.header)) is not None:
                self.dialect, self.has_dialect, self._is_settled = dialect, True, is_from_s3
            elif is_from_s3 and (reply.status < 300 or reply.header(b"x-amz-request-id")):  # not a proxy's own error
                self.has_dialect = True
        if self.dialect.writes.releases and is_from_s3 and (rules := self.dialect.writes.shown_by(reply.header)):
            self.dialect = replace(self.dialect, writes=rules)

    def adopt(self, dialect: str | None, region: str) -> None:
        """Take what another worker has learned, unless the store has told this one too."""
        if not self.has_dialect and dialect in DIALECT_NAMES:
            self.dialect, self.has_dialect = choose(dialect, "") or GENERIC, True
        if self._config.region is None and self.region == DEFAULT_REGION:
            self.learn_region("", region)

    def locate(self, origin: Origin, bucket: str, path: str) -> tuple[Origin, str]:
        """The origin and full path for `path` within `bucket`."""
        if not bucket:
            return origin, origin.path + (path or "/")
        # A bucket with dots would not match a wildcard certificate.
        is_dotted = "." in bucket and self._config.addressing == "auto"
        if not self.has_bucket_hosts(origin.host) or is_dotted or not is_dns_name(bucket):
            return origin, f"{origin.path}/{bucket}{path}"
        own_host = origin._replace(host=f"{bucket}.{origin.host}", authority=f"{bucket}.{origin.authority}")
        return own_host, origin.path + (path or "/")

    def _has_bucket_hosts(self, host: str) -> bool:
        if self._config.addressing != "auto":
            return self._config.addressing == "virtual"
        return self.is_cloud_with_bucket_hosts(host)

    def is_cloud_with_bucket_hosts(self, host: str) -> bool:
        """Whether the store itself serves each bucket under a subdomain of `host`."""
        cloud = (choose(self._config.dialect, host) or GENERIC).read_host(host, self._config.region)
        return cloud is not None and cloud.has_bucket_hosts

    def note_needs_md5(self, bucket: str) -> None:
        """Remember that uploads to `bucket` must carry an MD5 or a CRC."""
        if len(self.buckets_needing_md5) >= _MAX_BUCKETS:
            self.buckets_needing_md5.clear()
        self.buckets_needing_md5.add(bucket)

    def region_of(self, bucket: str) -> str:
        return self._regions.get(bucket, self.region)

    def learn_region(self, bucket: str, region: str) -> None:
        """Use the region that the store named from now on."""
        if self.region_of(bucket) == region:
            return
        if not self.dialect.has_region_per_bucket:
            self.region = region
        else:
            if len(self._regions) >= _MAX_BUCKETS:
                self._regions.clear()
            self._regions[bucket] = region
        self._telemetry.emit("region", bucket=bucket, region=region)
