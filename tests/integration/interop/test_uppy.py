"""The manual's JavaScript, with stock Uppy in Chromium. The page, the app and the store are three origins."""

import os
import re
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from sts_sdk import Policy
from sts_sdk.interop.fastapi import SignedIn, upload_routes
from tests.support.browser import browser, open_to_pages, serving, uppy
from tests.support.faults import faults_before
from tests.support.scripted import until

pytestmark = pytest.mark.slow

[SCRIPT] = re.findall(r"```js\n(.*?)```", (Path(__file__).parents[3] / "docs/guides/backend.md").read_text(), re.DOTALL)
PAGE = f"""<!doctype html><meta charset="utf-8"><input type="file">
<script type="importmap">{{"imports": {{"uppy": "/uppy/uppy.min.mjs"}}}}</script>
<script type="module">{SCRIPT}
window.uppy = uppy;
</script>"""
# Uploads the chosen file, and runs `meanwhile` once its first part has arrived.
UPLOAD = """async (meanwhile) => {
  const data = document.querySelector("input").files[0];
  const id = uppy.addFile({ name: data.name, type: data.type, data });
  if (meanwhile) uppy.once("s3-multipart:part-uploaded", () => eval(meanwhile));
  await uppy.upload();
  if (meanwhile && uppy.getFile(id)?.error) await uppy.retryUpload(id);
  const file = uppy.getFile(id);
  return file?.error ?? file?.response.body.key;
}"""
PAUSE = "uppy.pauseResume(id); setTimeout(() => uppy.pauseResume(id), 100)"
ONE_BAD_TOKEN = "const good = getToken; getToken = () => { getToken = good; return 'bad' }"
LARGE = (10 << 20) + 1


def test_the_script_is_short():
    assert len(SCRIPT.splitlines()) <= 15


async def test_uppy(sandbox, bucket, witness, tmp_path):
    finished, aborted, failing = [], [], {"users/alice/hook.png"}

    async def after(upload):
        finished.append(upload)
        if upload.key in failing:
            failing.clear()
            raise OSError

    async def upload(name, size, meanwhile=None):
        (file := tmp_path / name).write_bytes(os.urandom(size))
        await page.set_input_files("input", file)
        faults.requests.clear()
        return await page.evaluate(UPLOAD, meanwhile)

    async def arrives(name, size, meanwhile=None):
        """Returns how many PUTs the browser sent."""
        key = f"users/alice/{name}"
        assert await upload(name, size, meanwhile) == key
        stored = witness.get_object(Key=key)
        assert (stored["Body"].read(), stored["ContentType"]) == ((tmp_path / name).read_bytes(), "image/png")
        assert (finished[-1].key, finished[-1].size) == (key, size)
        return sum(request.operation == "UploadPart" for request in faults.requests)

    site, app = FastAPI(), FastAPI()
    site.get("/")(lambda: HTMLResponse(PAGE))
    site.mount("/uppy", StaticFiles(directory=uppy()))
    async with serving(site) as origin, serving(app) as api, browser() as chromium:
        with open_to_pages(sandbox, witness, origin) as store, faults_before(store) as (public, faults):
            async with sandbox.client(identity=None, public_endpoint=public) as client:
                home = Policy.for_prefix(bucket.name, "users/{sub}/")
                routes = upload_routes(
                    SignedIn(client, role_arn=sandbox.role_arn, policy=home),
                    bucket.name,
                    key=lambda claims, name: f"users/{claims['sub']}/{name}",
                    max_size=LARGE,
                    types=["image/*"],
                    after=after,
                    aborted=aborted.append,
                )
                app.include_router(routes, prefix="/uploads")
                app.add_middleware(CORSMiddleware, allow_origins=[origin], allow_methods=["POST"], allow_headers=["*"])
                page = await chromium.new_page()
                await page.add_init_script(f"api = {api!r}; getToken = async () => {sandbox.token('alice')!r}")
                await page.goto(origin)

                assert await arrives("é <&> #1.png", 100) == 1
                assert await arrives("empty.png", 0) == 0
                assert await arrives("large.png", LARGE) == 3
                assert await arrives("paused.png", LARGE, PAUSE) == 3
                assert await arrives("retried.png", LARGE, ONE_BAD_TOKEN) == 3
                faults.cut("UploadPart", 100_000, body="request", how="reset")
                assert await arrives("dropped.png", LARGE) == 4
                await arrives("hook.png", 100)
                assert (len(finished), finished[-1]) == (8, finished[-2])

                assert await upload("cancelled.png", LARGE, "uppy.removeFile(id)") is None
                await until(lambda: aborted and not witness.uploads())
                assert await upload("oversized.png", LARGE + 1) == f"The file may have at most {LARGE:,} bytes."
                await page.evaluate("uppy.clear()")  # or the next upload would retry it
                assert await upload("page.html", 100) == "The file's type must be image/*."
    assert [upload.key for upload in aborted] == ["users/alice/cancelled.png"]
    assert (len(finished), len(witness.keys()), witness.uploads()) == (8, 7, [])
