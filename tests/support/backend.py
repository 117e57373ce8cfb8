"""A backend with sharing, uploads and media links together, as its users meet it."""

from functools import partial

import httpx
from fastapi import FastAPI

from sts_sdk import OidcVerifier, Policy, segment
from sts_sdk.interop.fastapi import MediaLinks, SignedIn, upload_routes

OWNER, GUEST = "repo:Acme/*", "${jwt:sub} é"
NAME = "é &Prefix=%2F?#{sub}*$.png"


async def share_upload_and_revoke(sandbox, service, issuer, witness):
    """`service` needs no right outside `users/`. Leaves the bucket as it was."""
    name, album, shared, arrived = witness.bucket, f"users/{segment(OWNER)}/album/", {GUEST}, []

    async def access(bucket, claims, request):
        home = Policy.for_prefix(bucket, f"users/{segment(claims['sub'])}/")
        return home | Policy.for_prefix(bucket, album) if claims["sub"] in shared else home

    async def post(user, path, **body):
        headers = {"Authorization": f"Bearer {issuer.token(user)}"}
        return await http.post(f"http://app/uploads{path}", json=body, headers=headers)

    async def sent(user, file):
        ticket = (await post(user, "", name=file, size=4, content_type="image/png")).raise_for_status().json()
        [part] = (await post(user, "/parts", **ticket)).raise_for_status().json()["parts"]
        (await http.put(part["url"], headers=part["headers"], content=b"data")).raise_for_status()
        return ticket

    app, verifier = FastAPI(), OidcVerifier(issuer.url, issuer.client_id)
    async with (
        sandbox.client(identity=None, verifier=verifier) as store,
        httpx.AsyncClient(mounts={"all://app": httpx.ASGITransport(app)}, verify=False) as http,
    ):
        signed_in = SignedIn(store, policy=partial(access, name), via=service)
        routes = upload_routes(signed_in, name, key=lambda _, file: album + file, max_size=4, after=arrived.append)
        media = MediaLinks(service.bucket(name), "http://app/m", secret="s" * 32, check=lambda _, tag: tag in shared)
        app.include_router(routes, prefix="/uploads")
        app.include_router(media.router)

        async with app.router.lifespan_context(app):
            early, late = await sent(GUEST, NAME), await sent(GUEST, "late.png")
        assert [(await post(user, "/complete", **early)).status_code for user in (OWNER, GUEST)] == [404, 200]
        link = media.url(album + NAME, tag=GUEST)
        assert (await http.get(link, follow_redirects=True)).content == b"data"

        shared.clear()
        assert (await http.get(link)).status_code == 404
        assert [(await post(GUEST, path, **late)).status_code for path in ("/parts", "/complete")] == [403, 403]
        assert (await post(GUEST, "", name="new.png", size=1)).status_code == 403
    assert [(one.key, one.claims["sub"]) for one in arrived] == [(album + NAME, GUEST)]
    assert [item.key for item in (await service.bucket(name).page(album)).items] == [album + NAME]
    await service.bucket(name).delete_folder(f"users/{segment(OWNER)}/", versions=True)
