"""`MediaLinks`."""

import io
import re
import threading
import wave
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from fastapi import FastAPI

from sts_sdk import Client, Credentials, InvalidArgument, Policy, WebIdentity
from sts_sdk.interop.fastapi import MediaLinks
from tests.support.browser import browser, serving
from tests.support.nginx import PLAIN, nginx

BASE, SECRET = "https://api.example.com/m", "s" * 32
PAGE = b"<html><script>alert(1)</script></html>"


@asynccontextmanager
async def visitor(media):
    """Requests for the links' host go to the app, and the others to the store."""
    (app := FastAPI()).include_router(media.router)
    async with httpx.AsyncClient(mounts={"all://api.example.com": httpx.ASGITransport(app)}) as http:
        yield http


async def status(media, url):
    async with visitor(media) as http:
        return (await http.get(url)).status_code


@pytest.fixture
async def offline():
    """A client that signs links with no request."""
    async with Client("http://127.0.0.1:1", Credentials("access", "secret"), dialect="ceph") as client:
        yield client


@pytest.fixture
def photos(offline):
    return offline.bucket("photos")


async def test_a_link_serves_any_key_with_ranges_and_head(client, bucket):
    service = client.with_policy(Policy.for_prefix(bucket.name, "u/", "read")).bucket(bucket.name)
    media = MediaLinks(service, BASE, secret=SECRET)
    async with visitor(media) as http:
        for key in ("u/clip.mp4", "u/猫 %2F+?#&\"'<>;.MP4", "u/" + "/".join(["é" * 100] * 5) + ".mp4"):
            await bucket.put(key, b"0123456789")
            url = media.url(key)
            part = await http.get(url, headers={"Range": "bytes=2-4"}, follow_redirects=True)
            assert (part.status_code, part.content, part.headers["content-type"]) == (206, b"234", "video/mp4")
            head = await http.head(url, follow_redirects=True)
            assert (head.status_code, head.headers["content-length"]) == (200, "10")

        before = client.stats()
        for number in range(20):
            assert (await http.get(media.url(f"u/{number}.jpg"))).status_code == 307
        assert (client.stats().requests, client.stats().exchanges) == (before.requests, before.exchanges)


async def test_an_uploaded_page_cannot_run_or_stay_cached(bucket, witness):
    media, download = MediaLinks(bucket, BASE, secret=SECRET), ("application/octet-stream", "attachment")
    chosen = {"ContentType": "text/html", "ContentDisposition": "inline", "CacheControl": "public, max-age=31536000"}
    served = dict.fromkeys(("a.html", "a.xhtml", "a.xml", "a.js", "a.png.htm", "bare"), download)
    served |= {"a.svg": ("image/svg+xml", "attachment"), "a.png": ("image/png", "inline")}
    async with visitor(media) as http:
        for key, expected in served.items():
            witness.write(key, PAGE, **chosen)
            for headers in ({}, {"Range": "bytes=0-"}, {"Sec-Fetch-Dest": "video"}):
                reply = await http.get(media.url(key), headers=headers, follow_redirects=True)
                assert reply.content == PAGE
                assert (reply.headers["content-type"], reply.headers["content-disposition"]) == expected
                assert reply.headers["cache-control"] in ("private, max-age=100", "private, max-age=0")
        target = httpx.URL((await http.get(media.url("a.html"))).headers["location"])
        assert (await http.get(target.copy_set_param("response-content-type", "text/html"))).status_code == 403


@pytest.mark.slow
@pytest.mark.parametrize("setup", ["minio"], indirect=True)
async def test_in_chromium_with_the_store_on_the_sites_origin(sandbox, bucket, witness):
    script = "<script xmlns='http://www.w3.org/1999/xhtml'>localStorage.ran = location.pathname</script>"
    drawing = f"<svg xmlns='http://www.w3.org/2000/svg' width='1' height='1'>{script}</svg>"
    pages = {"a.html": "text/html", "a.svg": "image/svg+xml", "a.xml": "text/xml", "a.png": "text/html", "a": "*/*"}
    for key, kind in pages.items():
        witness.write(key, drawing if "xml" in kind else script, ContentType=kind)
    pixel = b"GIF89a\1\0\1\0\x80\0\0" + bytes(6) + b",\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
    with wave.open(sound := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(16000))
    for key, data in {"b.gif": pixel, "b": pixel, "b.wav": sound.getvalue()}.items():
        witness.write(key, data)
    load = """([tag, url]) => new Promise(done => {
        const element = document.body.appendChild(Object.assign(document.createElement(tag), {src: url}));
        element.onload = element.onerror = element.onloadeddata = () => done(element.naturalWidth ?? element.duration);
    })"""

    async with serving(app := FastAPI()) as backend, browser() as chromium:
        with nginx(sandbox.endpoint, f"{PLAIN} location /m/ {{ proxy_pass {backend}; }}") as site:
            async with sandbox.client(public_endpoint=site) as service:
                media = MediaLinks(service.bucket(bucket.name), f"{site}/m", secret=SECRET)
                app.include_router(media.router)
                await (tab := await chromium.new_page()).goto(f"{site}/m/home")
                for tag, key in (("img", "b.gif"), ("img", "b"), ("img", "a.svg"), ("video", "b.wav")):
                    assert await tab.evaluate(load, [tag, media.url(key)]) == (2 if tag == "video" else 1), key
                for key in pages:
                    async with tab.expect_event("framenavigated" if key == "a.png" else "download"):
                        await tab.evaluate("url => { location = url }", media.url(key))
                    await tab.wait_for_load_state()
                    assert await tab.evaluate("localStorage.ran") is None
                await tab.goto((await service.bucket(bucket.name).presign_get("a.html")).url)
                assert await tab.evaluate("localStorage.ran")  # as it would with a plain link


@pytest.mark.parametrize("setup", ["minio"], indirect=True)
async def test_a_browsers_player_is_checked_at_each_range(bucket):
    await bucket.put("a.mp4", b"0123456789")
    shares, asked = {"s"}, {"Sec-Fetch-Dest": "video", "Range": "bytes=8-"}
    media = MediaLinks(bucket, BASE, secret=SECRET, check=lambda key, tag: tag in shares)
    async with visitor(media) as http:
        reply = await http.get(url := media.url("a.mp4", tag="s"), headers=asked)
        assert (reply.status_code, reply.content) == (206, b"89")
        shares.clear()
        assert (await http.get(url, headers=asked)).status_code == 404
    async with visitor(MediaLinks(bucket, BASE, secret=SECRET, stream_to_players=False)) as http:
        assert (await http.get(url, headers=asked)).status_code == 307


async def test_the_services_refused_token_is_not_the_visitors_fault(minio):
    async with minio.client(identity=WebIdentity(minio.forged_token("service"), role_arn=minio.role_arn)) as client:
        media = MediaLinks(client.bucket("photos"), BASE, secret=SECRET)
        assert await status(media, media.url("a.jpg")) == 500


async def test_format_1_stays_valid(photos):
    seen = []
    media = MediaLinks(photos, BASE, secret=SECRET, check=lambda *link: not seen.append(link))
    assert await status(media, f"{BASE}/12C1oqRyup4pLP1ojbsaCcgD0hlcAdXNlcnMvem_Dqy9jYXQuanBn_3NoYXJlLTE3") == 307
    assert seen == [("users/zoë/cat.jpg", "share-17")]


async def test_a_link_is_short_and_stable_and_lasts_as_asked(photos, travel):
    media, week = MediaLinks(photos, BASE, secret=SECRET), timedelta(days=7)
    key, urls = "users/0b6f6c5e-6f5a-4d0e-9c57-1f0e5d9a7b11/0b6f6c5e-6f5a-4d0e-9c57-1f0e5d9a7b11.jpg", set()
    for _ in range(10):
        travel(3600)
        urls.add(url := media.url(key, expires=week, tag="share-17"))
    assert len(urls) <= 2 and len(url) < 200
    travel(week.total_seconds() - 5)
    assert await status(media, url) == 307
    travel(week.total_seconds() / 10 + 5)
    assert await status(media, url) == 404


async def test_a_link_is_good_only_as_it_was_signed(offline, photos):
    media = MediaLinks(photos, BASE, secret=SECRET)
    token = (url := media.url("a.jpg", tag="t")).rpartition("/")[2]
    changed = [token[:at] + ("B" if token[at] == "A" else "A") + token[at + 1 :] for at in range(len(token))]
    async with visitor(media) as http:
        for bad in (*changed, token[:-1], f"{token}A", f"{token}=", f"{token}%0A", "1", "1A", "1é", "1" * 9000):
            assert (await http.get(f"{BASE}/{bad}")).status_code == 404, bad
    assert await status(MediaLinks(offline.bucket("other"), BASE, secret=SECRET), url) == 404
    assert await status(MediaLinks(photos, f"{BASE}2", secret=SECRET), f"{BASE}2/{token}") == 404
    assert await status(MediaLinks(photos, "https://API.example.com/m/\n", secret=f"{SECRET}\n"), url) == 307

    rotated, new = MediaLinks(photos, BASE, secret=[b"n" * 32, SECRET]), MediaLinks(photos, BASE, secret="n" * 32)
    assert (await status(rotated, url), await status(new, url)) == (307, 404)
    assert await status(new, rotated.url("a.jpg")) == 307


async def test_check_may_be_plain_or_async(photos):
    async def is_shared(key, tag):
        return tag == "on"

    def blocks(key, tag):
        return tag == "on" and threading.current_thread() is not threading.main_thread()

    for check in (is_shared, blocks, lambda key, tag: is_shared(key, tag)):
        media = MediaLinks(photos, BASE, secret=SECRET, check=check)
        assert [await status(media, media.url("a", tag=tag)) for tag in ("on", "off", None)] == [307, 404, 404]


@pytest.mark.parametrize(("expires", "check"), [(3600, None), (3600, lambda *_: True), (150, None), (2, None)])
async def test_a_redirect_and_its_target_end_in_time(photos, expires, check):
    def max_age(text):
        return int(re.fullmatch(r"private, max-age=(\d+)|no-store", text)[1] or 0)

    media = MediaLinks(photos, BASE, secret=SECRET, check=check)
    async with visitor(media) as http:
        replies = [await http.get(media.url("a.jpg", expires=expires)) for _ in range(3)]
    assert len({reply.headers["location"] for reply in replies}) <= 2
    query, cached = httpx.URL(replies[0].headers["location"]).params, max_age(replies[0].headers["cache-control"])
    works = (datetime.fromisoformat(query["X-Amz-Date"]) - datetime.now(UTC)).total_seconds() + int(
        query["X-Amz-Expires"]
    )
    assert cached < works and not (check and cached)
    assert works + max_age(query["response-cache-control"]) <= min(300, expires * 1.1 + 2)


async def test_mistakes_are_refused_at_once(photos):
    for wrong in ({"secret": "short"}, {"secret": []}, {"secret": [SECRET, None]}, {"revoke_within": 1}, {"check": 1}):
        with pytest.raises(InvalidArgument, match=next(iter(wrong))):
            MediaLinks(photos, BASE, **{"secret": SECRET} | wrong)
    for wrong in ({"key": ""}, {"key": "a/../b"}, {"expires": 0}, {"expires": 1e12}, {"tag": "t" * 256}, {"tag": 17}):
        with pytest.raises(InvalidArgument, match=next(iter(wrong))):
            MediaLinks(photos, BASE, secret=SECRET).url(**{"key": "a"} | wrong)
