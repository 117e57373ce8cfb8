"""What each kind of store can do and how it answers. Only this package and `testing` know vendors' names."""

from .aws import default_endpoint, policy_style, sts_region
from .dialect import Dialect, PolicyStyle, StsRule
from .profiles import COMMAND_METADATA, DIALECT_NAMES, GENERIC, choose, detect
from .writes import CRC32, MD5, SHA256, Digests, Need, Route, Table, is_special_key

__all__ = [
    "COMMAND_METADATA",
    "CRC32",
    "DIALECT_NAMES",
    "GENERIC",
    "MD5",
    "SHA256",
    "Dialect",
    "Digests",
    "Need",
    "PolicyStyle",
    "Route",
    "StsRule",
    "Table",
    "choose",
    "default_endpoint",
    "detect",
    "is_special_key",
    "policy_style",
    "sts_region",
]
