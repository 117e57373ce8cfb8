"""A photo app for two users, on a throw-away MinIO and identity provider. Run: scripts/example photos"""

import secrets
import shlex
import signal
import socket
import sysconfig
from contextlib import suppress
from functools import partial
from pathlib import Path

import uvicorn
from accounts import Accounts, account_routes
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from storage import storage_routes

from sts_sdk import Client, OidcVerifier
from sts_sdk.interop.fastapi import add_error_handlers
from sts_sdk.testing import Sandbox

AUDIENCE = "photos-page"  # the store refuses tokens for it, so users cannot go to STS themselves


def create_app(sandbox: Sandbox, url: str) -> FastAPI:
    store = Client(sandbox.endpoint, verifier=OidcVerifier(sandbox.issuer.url, AUDIENCE), trust_env=False)
    service, accounts = sandbox.client("photos-backend"), Accounts()
    add_error_handlers(app := FastAPI(openapi_url=None))
    app.include_router(storage_routes(store, service, accounts, url, secret=secrets.token_hex(32)))
    app.include_router(account_routes(store, accounts, partial(sandbox.token, aud=AUDIENCE)))
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    return app


def command_to_list(sandbox: Sandbox) -> str:
    environ = sandbox.environ("admin", ttl=24 * 3600)
    names = ("AWS_ENDPOINT_URL", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE")
    command = shlex.join([f"{sysconfig.get_path('scripts')}/sts-sdk", "ls", "-r", "s3://photos"])
    return " ".join([*(f"{name}={shlex.quote(environ[name])}" for name in names), command])


signal.signal(signal.SIGTERM, signal.default_int_handler)
with suppress(KeyboardInterrupt), Sandbox() as sandbox, socket.create_server(("127.0.0.1", 0)) as listener:
    with sandbox.blocking_client("admin") as admin:
        admin.create_bucket("photos").set_versioning(True)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    config = uvicorn.Config(create_app(sandbox, url), log_level="warning", timeout_graceful_shutdown=5)
    print(f"Open {url} in two tabs, as Alice and as Bob. Ctrl-C stops it and removes all photos.")
    print(f"To see what the store holds:\n  {command_to_list(sandbox)}", flush=True)
    uvicorn.Server(config).run([listener])
