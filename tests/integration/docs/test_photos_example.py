"""examples/photos as its users meet it: the command, the page in Chromium, and Ctrl-C."""

import base64
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import boto3
import httpx
import pytest
from botocore.exceptions import ClientError

from tests.support.browser import browser

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[3] / "examples/photos"
MARKUP = "<img src=x onerror=alert(1)> 100%: #é.png"
DRAW = "document.createElement('canvas').toDataURL().split(',')[1]"
ALL_SHOWN = "count => [...document.images].filter(image => image.naturalWidth).length === count"
LOADS = "url => Object.assign(new Image(), { src: url }).decode().then(() => true, () => false)"


@contextmanager
def example():
    """Yields the page's address and the store's variables, as printed. Then it presses Ctrl-C."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-W", "always::ResourceWarning", EXAMPLE], process_group=0, **pipes) as app:
        try:
            said = "".join(app.stdout.readline() for _ in range(3))
            assert said, app.stderr.read()
            store = dict(word.split("=", 1) for word in shlex.split(said) if "=" in word)
            yield re.search(r"http://\S+", said)[0], store
        finally:
            os.killpg(app.pid, signal.SIGINT)
            complaints = app.communicate(timeout=30)[1]
    assert (app.returncode, re.sub(r"sts_sdk: downloading .*\n", "", complaints)) == (0, "")
    assert not Path(store["AWS_WEB_IDENTITY_TOKEN_FILE"]).parent.exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", httpx.URL(store["AWS_ENDPOINT_URL"]).port))


def boto3_as(token, store):
    options = {"endpoint_url": store["AWS_ENDPOINT_URL"], "region_name": "us-east-1"}
    sts = boto3.client("sts", aws_access_key_id="none", aws_secret_access_key="none", **options)
    role = {"RoleArn": store["AWS_ROLE_ARN"], "RoleSessionName": "witness", "DurationSeconds": 900}
    keys = sts.assume_role_with_web_identity(WebIdentityToken=token, **role)["Credentials"]
    return boto3.Session(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]).client("s3", **options)


def everything_in(witness):
    found = witness.list_object_versions(Bucket="photos") | witness.list_multipart_uploads(Bucket="photos")
    return {kind: [one["Key"] for one in found.get(kind, [])] for kind in ("Versions", "DeleteMarkers", "Uploads")}


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


async def sign_in(page, url, name):
    """Returns the user's token."""
    await page.goto(url)
    await press(page, f"Sign in as {name}")
    await page.get_by_text("No photos yet").wait_for()
    return await page.evaluate("JSON.parse(sessionStorage.user).token")


async def add(page, files):
    chosen = [
        {"name": name, "mimeType": f"image/{name.split('.')[-1]}", "buffer": data} for name, data in files.items()
    ]
    await page.get_by_label("Add photos").set_input_files(chosen)


async def test_two_users_upload_share_revoke_and_leave():
    with example() as (url, store):
        witness = boto3_as(Path(store["AWS_WEB_IDENTITY_TOKEN_FILE"]).read_text(), store)
        async with browser() as chromium, httpx.AsyncClient(base_url=url, trust_env=False) as api:

            async def status(token, method, path, body=None):
                headers = {"Authorization": f"Bearer {token}"}
                return (await api.request(method, path, json=body, headers=headers)).status_code

            tabs, origins, crashes = await chromium.new_context(viewport={"width": 360, "height": 740}), set(), []
            tabs.set_default_timeout(20_000)
            tabs.on("request", lambda request: origins.add(re.match(r"\w+://[^/]+", request.url)[0]))
            tabs.on("weberror", lambda crash: crashes.append(crash.error))
            alice, bob = await tabs.new_page(), await tabs.new_page()
            alices, bobs = await sign_in(alice, url, "Alice"), await sign_in(bob, url, "Bob")
            with pytest.raises(ClientError):
                boto3_as(bobs, store)

            png = base64.b64decode(await alice.evaluate(DRAW))
            two_parts = png + os.urandom(5 << 20)
            await add(bob, {"dog.png": png})
            await alice.get_by_label("New album").fill("Été 26")
            await press(alice, "Create")
            await alice.get_by_role("heading", name="Été 26").wait_for()
            await add(alice, {f"{n}.png": png for n in range(12)} | {"raw.tiff": png, MARKUP: two_parts})
            await alice.wait_for_function("document.querySelector('#uploads li:last-child progress')?.value > 0")
            await alice.wait_for_function(ALL_SHOWN, arg=12)
            assert "raw.tiff\nNot a JPEG" in await alice.get_by_label("Uploads").inner_text()
            assert await alice.locator("#gallery span").all_inner_texts() == [MARKUP] + [
                f"{n}.png" for n in range(11, 0, -1)
            ]
            assert await alice.evaluate("document.documentElement.scrollWidth") == 360
            newest = everything_in(witness)["Versions"][0]
            assert witness.get_object(Bucket="photos", Key=newest)["Body"].read() == two_parts
            await press(alice, "Older")
            await alice.wait_for_function(ALL_SHOWN, arg=1)
            assert await alice.locator("#gallery span").all_inner_texts() == ["0.png"]

            assert await status(bobs, "GET", "/users/alice/Été 26") == 403
            await press(alice, "Share with Bob")
            await alice.get_by_text("Shared with Bob").wait_for()
            await bob.reload()
            await bob.get_by_role("button", name="Été 26").click()
            await bob.wait_for_function(ALL_SHOWN, arg=12)
            picture = await bob.locator("#gallery img").last.get_attribute("src")
            assert await bob.evaluate(LOADS, picture)
            for method, path in [("GET", "/users/alice"), ("GET", "/users/alice/Été"), ("DELETE", "/users/alice")]:
                assert await status(bobs, method, path) == 403

            await press(alice, "Stop sharing")
            await alice.get_by_text("Only you can see").wait_for()
            await press(bob, "Older")
            await bob.get_by_text("This album is no longer shared").wait_for()
            await press(bob, "Camera roll")
            await bob.wait_for_function(ALL_SHOWN, arg=1)
            assert (await api.get(picture)).status_code == 404
            await bob.reload()  # an open page keeps the pictures that it has shown
            assert not await bob.evaluate(LOADS, picture)

            # A plain delete would leave these: an old version under a marker, and an unfinished upload.
            witness.delete_object(Bucket="photos", Key=newest)
            unfinished = {"name": "Other:late.png", "size": 9, "content_type": "image/png"}
            assert await status(alices, "POST", "/uploads", unfinished) == 200
            assert all(everything_in(witness).values())
            await press(alice, "Delete account")
            await press(alice, "Delete everything")
            await alice.get_by_text("all its photos are deleted").wait_for()
            assert await status(alices, "POST", "/uploads", unfinished) == 401
            left = everything_in(witness)
            assert ([key.split("/")[1] for key in left.pop("Versions")], any(left.values())) == (["bob"], False)
            assert (origins, crashes) == ({url, store["AWS_ENDPOINT_URL"]}, [])
