"""The backend on a throw-away MinIO, and two phones that use it. Run: scripts/example photos"""

import socket
import threading

import uvicorn
from backend import BUCKET, create_app
from phone import Phone, play

from sts_sdk import Client
from sts_sdk.testing import Sandbox

with Sandbox() as sandbox, socket.create_server(("127.0.0.1", 0)) as listener:
    with sandbox.blocking_client(identity=sandbox.root_credentials) as admin:
        admin.create_bucket(BUCKET)
    app = create_app(Client(sandbox.endpoint, sts_endpoint=sandbox.sts_endpoint, trust_env=False), sandbox.role_arn)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    serving = threading.Thread(target=server.run, args=[[listener]])
    serving.start()
    backend = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        alices_token = sandbox.token("alice")
        play(backend, alices_token, sandbox.token("bob"))
        print("a forged token:", Phone(backend, sandbox.forged_token("alice")).api.get("/photos").status_code)
        sandbox.stop_sts()
        print("STS is down, a new user:", Phone(backend, sandbox.token("carol")).api.get("/photos").status_code)
        print("STS is down, alice:", Phone(backend, alices_token).api.get("/photos").status_code)
    finally:
        server.should_exit = True
        serving.join()
