"""The names of the profiles, as a type for the public API."""

from typing import Literal

DialectName = Literal["minio", "seaweedfs", "ceph", "aws", "r2", "gcs", "generic"]
"""A kind of store. `"generic"` is any other."""
