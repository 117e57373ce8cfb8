"""One adapter for each client, with the same methods as far as the client can do the work.

All of them are given the region, use path-style addresses, verify TLS, and sign the SHA-256 of what they upload.
"""

OURS = "sts-sdk"
MODULES = {
    OURS: "ours",
    "obstore": "obstore",
    "miniopy-async": "miniopy",
    "aiobotocore": "aiobotocore",
    "boto3": "boto3",
}

# What sts_sdk allows by default.
CONNECTIONS = 100
