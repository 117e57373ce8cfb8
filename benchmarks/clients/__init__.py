"""One adapter for each client, with the same methods as far as the client can do the work.

All of them are given the region, use path-style addresses and verify TLS. For a far server, each keeps its default
transfer settings, if it has any.
"""

OURS = "sts-sdk"
MODULES = {
    OURS: "ours",
    "opendal": "opendal",
    "obstore": "obstore",
    "miniopy-async": "miniopy",
    "aiobotocore": "aiobotocore",
    "boto3": "boto3",
}
# Measured on the clock alone.
TRANSFER_TOOLS = {"awscrt": "crt", "s5cmd": "s5cmd", "s3fs": "s3fs"}
# Yardsticks, not peers.
BARE, UNCHECKED = "bare socket", "sts-sdk, verify=False"

# What sts_sdk allows by default.
CONNECTIONS = 100
