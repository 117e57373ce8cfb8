"""Back a folder up, with no `await`.

scripts/example backup                  this folder, to a throw-away MinIO
scripts/example backup FOLDER BUCKET    to the store that the AWS_* variables name
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

from sts_sdk import blocking
from sts_sdk.testing import Sandbox


def back_up(bucket, folder):
    prefix = f"backups/{datetime.now(UTC):%Y-%m-%dT%H%M%S}/"
    sizes = []
    count = bucket.upload_folder(prefix, folder, checksum="crc32", progress=sizes.append)
    print(f"stored {count} files, {sum(sizes):,} bytes")
    for item in bucket.list(prefix):
        print(" ", item.key)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [folder, bucket]:
            with blocking.Client.from_env() as client:
                back_up(client.bucket(bucket), folder)
        case []:
            with Sandbox() as sandbox, sandbox.blocking_client() as client:
                back_up(client.create_bucket("vault"), Path(__file__).parent)
        case _:
            sys.exit(__doc__)
