"""Four workers of the backend, on a throw-away MinIO and Valkey, and two phones. Run: scripts/example photos"""

import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path

from phone import Phone, play

from sts_sdk.testing import Sandbox
from sts_sdk.testing._host.valkey import Valkey  # not public API: in your app, use your own Redis or Valkey

with Sandbox() as sandbox, Valkey() as valkey, socket.create_server(("127.0.0.1", 0)) as listener:
    with sandbox.blocking_client(identity=sandbox.root_credentials) as admin:
        admin.create_bucket("photos")
    settings = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    settings |= sandbox.environ("unused") | {
        "OIDC_ISSUER": sandbox.issuer.url,
        "OIDC_CLIENT_ID": sandbox.issuer.client_id,
        "REDIS_URL": valkey.url,
        "CACHE_SECRET": secrets.token_hex(32),
    }
    options = ["--factory", "--workers=4", f"--fd={listener.fileno()}", "--log-level=warning"]
    command = [sys.executable, "-m", "uvicorn", *options, "backend:app_from_env"]
    with subprocess.Popen(command, cwd=Path(__file__).parent, env=settings, pass_fds=[listener.fileno()]) as workers:
        try:
            backend, alices_token = f"http://127.0.0.1:{listener.getsockname()[1]}", sandbox.token("alice")
            play(backend, alices_token, sandbox.token("bob"))
            print("a forged token:", Phone(backend, sandbox.forged_token("alice")).api.get("/photos").status_code)
            sandbox.stop_sts()
            print("STS is down, a new user:", Phone(backend, sandbox.token("carol")).api.get("/photos").status_code)
            print("STS is down, alice:", Phone(backend, alices_token).api.get("/photos").status_code)
        finally:
            workers.terminate()
