"""npm's `oidc-provider` on loopback: an OpenID-certified server that shares no code with this project."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from filelock import FileLock

from sts_sdk._stores.profiles import minio_role
from sts_sdk.testing._cluster.store import ROLE
from sts_sdk.testing._host.install import cache_folder, find_program
from tests.support import programs

VERSION = "9.16.1"
AUDIENCE = "terminal"  # Also the id of the public client, because that is the audience of its ID tokens.
_INSTALL_TIMEOUT = 180
ROLE_ARN = minio_role("", AUDIENCE)


@dataclass(frozen=True)
class OidcProvider:
    url: str

    @property
    def server_env(self):
        """Makes a MinIO trust this provider."""
        settings = {
            "CONFIG_URL": f"{self.url}/.well-known/openid-configuration",
            "CLIENT_ID": AUDIENCE,
            "ROLE_POLICY": ROLE,
        }
        return {f"MINIO_IDENTITY_OPENID_{name}_CERTIFIED": value for name, value in settings.items()}

    def answer(self, prompt, user):
        """Fill in the provider's own pages as a browser would: sign in as `user`, or decline with None."""
        with httpx.Client(base_url=self.url, follow_redirects=True, trust_env=False) as browser:
            page = browser.get(prompt.url)
            for _ in range(8):
                if not (form := re.search(r'<form[^>]* action="([^"]+)"(.*?)</form>', page.text, re.DOTALL)):
                    return
                fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form[2]))
                if user is None and "confirm" in fields:
                    browser.post(form[1], data=fields | {"abort": "yes"})
                    return
                if fields.get("prompt") == "login":
                    fields |= {"login": user, "password": "any"}
                page = browser.post(form[1], data=fields)
        pytest.fail(f"the provider keeps showing forms:\n{page.text}")


def _install():
    """The node program, and the package's entry file."""
    npm = find_program("npm", "nodejs")
    node = shutil.which("node", path=npm.parent) or find_program("node", "nodejs")
    root = cache_folder() / f"npm-oidc-provider-{VERSION}"
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{root}.lock", timeout=_INSTALL_TIMEOUT):
        if not root.exists():
            with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
                tree = Path(scratch, "tree")
                tree.mkdir()
                quiet = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
                subprocess.run(
                    [npm, "install", "--prefix", tree, *quiet, f"oidc-provider@{VERSION}"],
                    env=os.environ | {"PATH": f"{Path(node).parent}{os.pathsep}{os.environ['PATH']}"},
                    check=True,
                    timeout=_INSTALL_TIMEOUT,
                )
                tree.rename(root)  # In one step, so that an interrupted install leaves no `root`.
    return programs.Program(Path(node), Path("/"), {}), root / "node_modules/oidc-provider/lib/index.js"


@contextmanager
def oidc_provider(services):
    """Run the provider with a public client, and with `services`: the registration of each, by its id."""
    node, entry = _install()
    device_grants = ["urn:ietf:params:oauth:grant-type:device_code", "refresh_token"]
    clients = {AUDIENCE: {"token_endpoint_auth_method": "none", "grant_types": device_grants}, **services}
    defaults = {"grant_types": ["client_credentials"], "response_types": [], "redirect_uris": []}
    registered = [{"client_id": name, **defaults, **fields} for name, fields in clients.items()]
    with programs.daemon() as server:
        settings = server.folder / "settings.json"
        settings.write_text(json.dumps({"port": server.port, "audience": AUDIENCE, "clients": registered}))
        server.start(node, Path(__file__).with_suffix(".mjs"), entry, settings)
        yield OidcProvider(f"http://127.0.0.1:{server.port}")
