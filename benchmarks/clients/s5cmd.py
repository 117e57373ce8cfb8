"""s5cmd with its defaults. Each call starts a process, which signs in to nothing and opens its own connections."""

import os
import subprocess

from sts_sdk.testing._host.install import find_program

from ..rig.data import BUCKET, REGION


class Adapter:
    async def open(self, server, tasks, stack):
        self.command = [find_program("s5cmd"), "--log=error", f"--endpoint-url={server.url}"]
        self.env = os.environ | {
            "AWS_ACCESS_KEY_ID": server.access_key,
            "AWS_SECRET_ACCESS_KEY": server.secret_key,
            "AWS_SESSION_TOKEN": server.session_token,
            "AWS_REGION": REGION,
            **({"AWS_CA_BUNDLE": server.ca_file} if server.ca_file else {}),
        }

    def _run(self, *arguments):
        subprocess.run([*self.command, *arguments], env=self.env, check=True, timeout=500)

    async def upload(self, key, path):
        self._run("cp", path, f"s3://{BUCKET}/{key}")

    async def download(self, key, path):
        self._run("cp", f"s3://{BUCKET}/{key}", path)

    async def upload_folder(self, prefix, path):
        self._run("cp", f"{path}/", f"s3://{BUCKET}/{prefix}/")

    async def download_folder(self, prefix, path):
        self._run("cp", f"s3://{BUCKET}/{prefix}/*", f"{path}/")

    async def sync_up(self, prefix, path):
        command = [self.command[0], *self.command[2:], "sync", f"{path}/", f"s3://{BUCKET}/{prefix}/"]
        return len(subprocess.check_output(command, env=self.env, timeout=500).splitlines())
