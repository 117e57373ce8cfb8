"""`rclone serve s3` on loopback. It plays the store that the SDK does not know, and has no STS."""

import secrets
from contextlib import contextmanager

from sts_sdk import Client, Credentials
from sts_sdk.testing._host.install import find_program
from tests.support import programs

VERSION = "1.73.3"


class Rclone:
    """As much of a sandbox as the `client`, `bucket` and `witness` fixtures use. A bucket is a folder in `folder`."""

    store = "rclone"
    ca_file = None

    def __init__(self, endpoint, folder):
        self.endpoint, self.folder = endpoint, folder
        self.root_credentials = Credentials(f"root{secrets.token_hex(8)}", secrets.token_hex(20))

    def client(self, **options):
        return Client(self.endpoint, self.root_credentials, **options)


@contextmanager
def serve():
    path = find_program("rclone", version=VERSION)
    with programs.daemon() as server:
        address = f"127.0.0.1:{server.port}"
        store = Rclone(f"http://{address}", server.folder / "data")
        store.folder.mkdir()
        keys = store.root_credentials
        server.start(
            programs.Program(path, path.parents[1], {}),
            *("serve", "s3", store.folder, "--addr", address, "--auth-key", f"{keys.access_key},{keys.secret_key}"),
            *("--config", "/dev/null", "--cache-dir", server.folder / "cache"),
        )
        yield store
