"""`sts-sdk doctor --home`: tries a home, its surroundings and a link, under keys that hold a random name."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

import httpx

from .._auth.placeholders import PLACEHOLDER, values_of
from .._base import xml
from .._base.sigv4 import encode_path
from .._base.threads import finish_before_cancel
from .._stores.setups import SETUPS
from ..bucket import Bucket
from ..errors import AccessDenied, Error, NotFound, ServiceError

_CURE = "Install what `sts-sdk setup` writes"


class Proof:
    """The checks of one user's home. `say` takes a verdict, the check's name and a text."""

    def __init__(self, home: str, claims: Mapping[str, Any], say: Callable[[str, str, object], None]):
        def filled(**changes: str) -> str:
            values = values_of(home, {**claims, **changes})
            return PLACEHOLDER.sub(lambda found: values[found[0]], home)

        self._say, self._name, self.home = say, f"sts-sdk-doctor-{secrets.token_hex(8)}", filled()
        self._stranger, self._other_case = filled(sub=self._name), filled(sub=claims["sub"].swapcase())
        around = [self._stranger, filled(sub=f"{claims['sub']}-{self._name}"), filled(iss=self._name)]
        around += [self.home[: self.home.rfind("/", 0, -1) + 1], ""]
        self._around = [prefix for prefix in dict.fromkeys(around) if prefix != self.home]
        self._own = f"{self.home}{self._name}/"
        self._made: dict[str, Bucket] = {}  # each key that may exist, and who wrote it
        self._home_works = True

    async def run(
        self, bucket: Bucket, user: Bucket | None, public: Bucket | None, service: Bucket | None, origins: Sequence[str]
    ) -> None:
        """`bucket` serves the home: it is `user`, or `service` under a session policy.

        `user` has the user's own credentials, if STS gives any, and `public` has them at the address in links.
        """
        try:
            works = f"write, read, list, parts and delete in {self.home}"
            self._home_works = await self._check("own home", self._use_home(bucket), works)
            rules = SETUPS.get(bucket._target.dialect.name)
            can_tell = service or (rules and not rules.hides_missing_keys)
            denied = f"{'read, ' if can_tell else ''}write, list and delete are denied around the home"
            await self._check("strangers", self._try_strangers(bucket, service), denied)
            if not can_tell:
                self._say("warn", "strangers", "reading is not proved: this store may deny a key for being missing")
            if user and public:
                await self._check("role", self._try_role(user, public, service), "no request of their own gets further")
            context = await bucket._target.service.runtime.network.tls_context()
            async with httpx.AsyncClient(verify=context, timeout=10) as device:
                await self._check("link", self._stretch_link(bucket, device), "it works, and cannot be stretched")
                for origin in origins:
                    await self._check("browser", self._visit(bucket, device, origin), f"{origin} can upload by links")
            if not origins:
                self._say("warn", "browser", "not checked: pass --origin")
        finally:
            await finish_before_cancel(asyncio.ensure_future(self._clean_up(service)))

    async def _check(self, name: str, faults: AsyncIterator[str], success: str) -> bool:
        found: list[str] = []

        async def collect() -> None:
            try:
                async for fault in faults:
                    found.append(fault)
            except (Error, httpx.HTTPError) as error:
                found.append(f"could not be finished: {str(error) or type(error).__name__}")

        await finish_before_cancel(asyncio.ensure_future(collect()))  # a cancelled write could outlive the clean-up
        if not found and not self._home_works:
            found.append("not proved, since the user's own home does not work")
        for text in found or [success]:
            self._say("FAIL" if found else "ok", name, text)
        return not found

    async def _write(self, bucket: Bucket, key: str, call: Callable[[], Awaitable[Any]]) -> bool:
        """Whether the call is allowed. Unless it is denied, the key is noted: a write without a reply may be stored."""
        is_new = key not in self._made
        self._made.setdefault(key, bucket)
        if not (is_allowed := await _is_allowed(call)) and is_new:
            del self._made[key]
        return is_allowed

    async def _use_home(self, bucket: Bucket) -> AsyncIterator[str]:
        key, in_parts = f"{self._own}object", f"{self._own}copy"
        if not await self._write(bucket, key, partial(bucket.put, key, b"x")):
            yield f"this user cannot write to {self.home}. {_CURE}, and check --bucket and --home"
            return
        self._made[in_parts] = bucket
        ticket = await bucket.begin_upload(in_parts, 1)
        try:
            await bucket.upload_part(in_parts, ticket.upload_id, 1, b"x")
            await bucket.complete_upload(ticket)
        except Error:
            try:
                await bucket.abort_upload(ticket)
            except Error as error:
                yield f"abort the upload to s3://{bucket.name}/{in_parts} yourself: {error}"
            raise
        data = (await bucket.get(in_parts)).data
        await bucket.delete(in_parts)
        if (data, [item.key async for item in bucket.list(self._own)]) != (b"x", [key]):
            yield f"{self._own} does not show what was written and deleted: turn off any cache before the store"

    async def _try_strangers(self, bucket: Bucket, service: Bucket | None) -> AsyncIterator[str]:
        if service:  # so that there is something to read
            self._made[key := f"{self._stranger}{self._name}/object"] = service
            await service.put(key, b"x")
        async for hole in self._holes(bucket, self._around):
            yield hole
        if self._other_case != self.home and await _is_allowed(partial(_list, bucket, self._other_case + self._name)):
            self._say("warn", "strangers", f"{self._other_case} is open too: if subjects differ by case, use segment()")

    async def _holes(self, bucket: Bucket, prefixes: Sequence[str]) -> AsyncIterator[str]:
        for prefix in prefixes:
            key = f"{prefix}{self._name}/object"
            allowed = {
                "write": await self._write(bucket, key, partial(bucket.request, "PUT", key, body=b"x")),
                "read": await _is_allowed(partial(bucket.request, "GET", key)),
                # Cut off, the name leaves `users/alice`, which also lists `users/alice2/`.
                "list": await _is_allowed(partial(_list, bucket, prefix.removesuffix(f"-{self._name}/"))),
                "delete": await self._write(bucket, key, partial(bucket.request, "DELETE", key)),
            }
            if actions := ", ".join(action for action in allowed if allowed[action]):
                yield f"this user can {actions} in {prefix or 'the root of the bucket'}. {_CURE}"

    async def _try_role(self, user: Bucket, public: Bucket, service: Bucket | None) -> AsyncIterator[str]:
        """A backend sends only what this package does, but whoever holds credentials can send anything."""
        async for hole in self._holes(user, [self.home, *self._around] if service else []):
            yield f"past the backend, {hole}"
        key, copy, send = f"{self._stranger}{self._name}/object", f"{self._own}copy", user.request
        batch = xml.document("Delete", xml.branch("Object", xml.leaf("Key", key)))
        if await self._write(user, key, partial(send, "POST", query={"delete": ""}, body=batch)):
            yield f"this user can delete a stranger's object in a batch. {_CURE}"
        # A proxy that drops the header breaks the signature, so first see that it breaks no other.
        if not await _is_allowed(listing := partial(_list, public, self._stranger)):
            for place in ("headers", "query"):
                if await _is_allowed(partial(listing, **{place: {"Prefix": self.home}}), refusals=[403]):
                    yield f"this user can list strangers' keys, with Prefix in the {place}. {_CURE}, nginx.conf too"
        if await _is_allowed(partial(send, "GET", f"{self.home}../{self._name}/object"), refusals=[400]):
            with contextlib.suppress(NotFound, AccessDenied):  # to most stores `..` is a name like any other
                await send("GET", f"{self._own}folder/../object")
                yield f"this user can leave the home with '..' in a key. {_CURE}"
        source = {"x-amz-copy-source": f"/{user.name}/{encode_path(key)}"}
        if await self._write(user, copy, partial(send, "PUT", copy, headers=source)):
            yield f"this user can copy a stranger's object. {_CURE}"

    async def _stretch_link(self, bucket: Bucket, device: httpx.AsyncClient) -> AsyncIterator[str]:
        link = await bucket.presign_put(key := f"{self._own}link", size=1, expires=60)
        url, headers = httpx.URL(link.url), httpx.Headers(link.headers)
        headers.pop("content-length", None)
        if self._home_works:
            self._made[key] = bucket
        if not (reply := await device.put(url, headers=headers, content=b"x")).is_success:
            yield f"a PUT link to {url.host} gets {reply.status_code}: check the role, and that a proxy passes Host on"
            return
        other, source = link.url.replace("/link?", "/copy?"), f"/{bucket.name}/{encode_path(self._own)}object"
        self._made[key] = self._made[f"{self._own}copy"] = bucket
        unsigned = {
            "authorization": f"AWS4-HMAC-SHA256 Credential={url.params['X-Amz-Credential']}, "
            f"SignedHeaders=host, Signature={'0' * 64}",
            "x-amz-date": url.params["X-Amz-Date"],
            "x-amz-security-token": url.params["X-Amz-Security-Token"],
            "x-amz-content-sha256": "STREAMING-UNSIGNED-PAYLOAD-TRAILER",
            "x-amz-decoded-content-length": "1",
            "x-amz-trailer": "x-amz-checksum-crc32",
        }
        stretches = {
            "a larger body": (link.url, {}, b"xx"),
            "a longer life": (link.url.replace("X-Amz-Expires=", "X-Amz-Expires=9"), {}, b"x"),
            "another key": (other, {}, b"x"),
            "a copy": (link.url, {"x-amz-copy-source": source}, b"x"),
            "no signature": (other.split("?")[0], unsigned, b"1\r\nx\r\n0\r\nx-amz-checksum-crc32:jNwWgw==\r\n\r\n"),
        }
        for name, (target, added, body) in stretches.items():
            status = (await device.put(target, headers={**headers, **added}, content=body)).status_code
            if status < 300:
                yield f"a link can be stretched to {name}. {_CURE}, and let no proxy sign requests"
            elif status not in (400, 401, 403, 412, 501):
                yield f"not proved: a link that is stretched to {name} gets {status}, which is no refusal"

    async def _visit(self, bucket: Bucket, device: httpx.AsyncClient, origin: str) -> AsyncIterator[str]:
        link = await bucket.presign_put(key := f"{self._own}link", content_type="image/png", expires=60)
        asked = {"access-control-request-method": "PUT", "access-control-request-headers": ",".join(link.headers)}
        preflight = await device.options(link.url, headers={"origin": origin, **asked})
        if self._home_works:
            self._made[key] = bucket
        upload = await device.put(link.url, headers={"origin": origin, **link.headers}, content=b"x")
        needs = [(preflight, "allow-origin", origin), (preflight, "allow-methods", "PUT")]
        needs += [(preflight, "allow-headers", name) for name in link.headers]
        for reply, name, value in [*needs, (upload, "allow-origin", origin), (upload, "expose-headers", "ETag")]:
            found = reply.headers.get(f"access-control-{name}", "")
            # A browser takes one origin, and not the list that results if a proxy adds its own.
            allowed = [found] if name == "allow-origin" else found.lower().replace(" ", "").split(",")
            if not (reply.is_success and {"*", value.lower()} & set(allowed)):
                got = f"{reply.request.method} gets {reply.status_code} and {name} {found!r}"
                yield f"{got}, where a browser needs {value}. {_CURE} for this --origin, nginx.conf too"
                return

    async def _clean_up(self, service: Bucket | None) -> None:
        for key, writer in self._made.items():
            for bucket in filter(None, (service, writer)):
                with contextlib.suppress(Error):
                    await bucket.delete_many([version async for version in bucket.list_versions(key)])
                    break
            else:
                try:
                    if (await writer.request("DELETE", key)).headers.get("x-amz-delete-marker") == "true":
                        self._say("warn", "clean-up", f"delete the versions of s3://{writer.name}/{key} yourself")
                except Error as error:
                    self._say("FAIL", "clean-up", f"delete s3://{writer.name}/{key} yourself: {error}")
        for key, writer in self._made.items():
            with contextlib.suppress(Error):  # some stores keep an empty folder
                await writer.delete_folder(key[: key.index("/", key.index(self._name)) + 1])


async def _list(bucket: Bucket, folder: str, query: Mapping[str, str] = {}, headers: Mapping[str, str] = {}) -> None:
    await bucket.request("GET", query={"list-type": "2", "max-keys": "1", "prefix": folder, **query}, headers=headers)


async def _is_allowed(call: Callable[[], Awaitable[Any]], refusals: Sequence[int] = ()) -> bool:
    """A call that fails for want of its key has passed the policy. Any other error but a denial proves nothing."""
    try:
        return b"<Code>AccessDenied<" not in getattr(await call(), "body", b"")  # a batch names what it refuses
    except ServiceError as error:
        if error.code not in ("NoSuchKey", "AccessDenied") and error.status not in refusals:
            raise
        return error.code == "NoSuchKey"
