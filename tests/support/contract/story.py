"""One story: a few random calls on a new bucket, each held against the model."""

import asyncio
import io
from collections import Counter
from datetime import UTC, datetime

from sts_sdk import BatchError, Error, NotFound, NotModified, ObjectVersion, PreconditionFailed
from tests.support.contract import inputs
from tests.support.contract.model import Fault, Version, brief, same

WEIGHTS = {
    "put": 22,
    "upload_file": 3,
    "upload_by_hand": 6,
    "copy": 13,
    "delete": 7,
    "delete_many": 4,
    "get": 8,
    "stream": 3,
    "download_file": 3,
    "stat": 3,
    "exists": 3,
    "list": 10,
    "list_versions": 3,
    "set_tags": 4,
    "get_tags": 2,
    "set_versioning": 1,
}
LOCK_CALLS = ("set_retention", "get_retention", "set_legal_hold", "get_legal_hold")


class Raised(Exception):
    """The call raised, as it was free or bound to. The store must be as it was."""


class Story:
    """Each name in `WEIGHTS` and `LOCK_CALLS` is a method that draws one call, makes it and updates the model."""

    def __init__(self, random, bucket, audit, folder, large_share):
        self.random, self.bucket, self.audit, self.model = random, bucket, audit, audit.model
        self.file, self.large_share = folder / bucket.name, large_share
        self.keys = inputs.keys(random)
        self.lines = []
        self.outcomes = Counter()  # by call, and "done", "rightly raised" or "refused: why"
        self.name = "create_bucket"
        self.touched = None  # the keys that the present call may change, or None for a read
        self.version_ids = []  # the versions that it names

    async def tell(self, admin, length):
        """Raises `Fault` at the first call that breaks the contract."""
        await self.create_bucket(admin)
        weights = WEIGHTS | dict.fromkeys(LOCK_CALLS, 5 if self.model.has_lock else 0.3)
        for name in ["put", "put", *self.random.choices([*weights], [*weights.values()], k=length - 2)]:
            self.name, self.touched, self.version_ids, outcome = name, None, [], "done"
            try:
                await getattr(self, name)()
            except Raised as raised:
                outcome = str(raised)
            self.outcomes[name, outcome] += 1
            if self.touched is not None:
                await asyncio.to_thread(self.audit.check, self.touched, self.version_ids)
        self.name = "at the end"
        await asyncio.to_thread(self.audit.check, [*self.model.history])
        await asyncio.to_thread(self.audit.check_no_uploads)

    async def create_bucket(self, admin):
        kind = self.random.choice(["plain", "plain", "versioned", "locked"])
        if kind == "locked":
            try:
                await self.call(admin.create_bucket, self.bucket.name, object_lock=True)
                return await self._confirm_versioning("Enabled", has_lock=True)
            except Raised:
                pass
        await admin.create_bucket(self.bucket.name, exist_ok=True)
        if kind == "versioned":
            try:
                await self.call(admin.bucket(self.bucket.name).set_versioning, True)
                await self._confirm_versioning("Enabled")
            except Raised:
                pass

    async def _confirm_versioning(self, status, has_lock=False):
        stored = (await asyncio.to_thread(self.audit.witness.get_bucket_versioning)).get("Status")
        if stored or self.model.versioning or status == "Enabled":  # suspending what was never on may change nothing
            same("stored versioning", stored, status)
        self.model.versioning, self.model.has_lock = stored, has_lock

    async def call(self, function, *arguments, raises=(), **options):
        """Make one call. It must raise if `raises` has classes, and only those may claim a fact about an object."""
        shown = [*map(brief, arguments), *(f"{name}={brief(value)}" for name, value in options.items())]
        self.lines.append(f"{function.__name__.lstrip('_')}({', '.join(shown)})")
        try:
            result = await function(*arguments, **options)
        except Error as error:
            self.lines[-1] += f"  # {type(error).__name__}: {str(error)!a:.200}"
            if isinstance(error, raises):
                raise Raised("rightly raised") from None
            if isinstance(error, NotFound | PreconditionFailed):
                raise Fault(f"invented {type(error).__name__}") from None
            raise Raised(f"refused: {getattr(error, 'code', '') or type(error).__name__}") from None
        except Exception as error:
            raise Fault(f"raised {type(error).__name__}", brief(error)) from error
        if raises:
            raise Fault(f"returned, and should raise {raises[0].__name__}", brief(result))
        return result

    def chance(self, share):
        return self.random.random() < share

    def some_key(self):
        """Mostly one that has been written."""
        return self.random.choice([*self.model.history] if self.model.history and self.chance(0.75) else self.keys)

    def some_version(self, key, share=0.4):
        known = [each.id for each in self.model.history.get(key, []) if each.id]
        if known and self.model.versioning and self.chance(share):
            self.version_ids.append(self.random.choice(known))
            return self.version_ids[-1]
        return self.random.choice(inputs.UNKNOWN_VERSIONS) if self.chance(0.06) else None

    def some_object(self):
        """A key, the option that names a version, what the model has there, and what to raise if that is nothing."""
        version_id = self.some_version(key := self.some_key())
        found = self.model.find(key, version_id)
        missing = (Error,) if self.model.entry(key, version_id) else (NotFound,)  # S3 has two answers for a marker
        return key, {"version_id": version_id} if version_id else {}, found, () if found else missing

    def some_etag(self, version):
        return version.etag if version and version.etag and self.chance(0.6) else inputs.STALE_ETAG

    def some_prefix(self):
        key = self.some_key()
        return self.random.choice(["", "", key, key[: key.rfind("/") + 1], key[: self.random.randint(0, len(key))]])

    # Writes

    def plan_write(self):
        """A key, the options for a write to it, and what that must raise."""
        key = self.random.choice(self.keys)
        current, options, raises = self.model.find(key), inputs.object_options(self.random, self.model.has_lock), ()
        if self.chance(0.12):
            options["if_absent"] = True
            raises = (PreconditionFailed,) if current else ()
        elif self.chance(0.2 if current else 0.04):
            options["if_match"] = self.some_etag(current)
            raises = () if current and current.etag == options["if_match"] else (PreconditionFailed,)
        if not self.model.has_lock and options.keys() & {"retention", "legal_hold"}:
            raises = (Error,)
        self.touched = [key]
        return key, options, raises

    def record(self, key, version, result):
        same("the result's key", result.key, key)
        version.etag, version.id = result.etag, result.version_id or "null"
        if self.model.versioning_of(key) != "Enabled":
            same("the result's version id", version.id, "null")
        elif version.id == "null" or self.model.entry(key, version.id):
            raise Fault("the result's version id", f"got {result.version_id}, wanted a new one")
        self.model.add(key, version)

    def some_checksum(self):
        return {"checksum": self.random.choice(["md5", "crc32", "none"])} if self.chance(0.2) else {}

    async def put(self):
        (key, options, raises), body = self.plan_write(), inputs.body(self.random, self.large_share)

        async def chunks():
            yield body[:3]
            yield body[3:]

        data = self.random.choice([body, body, body, io.BytesIO(body), chunks()])
        try:
            result = await self.call(self.bucket.put, key, data, raises=raises, **options, **self.some_checksum())
        finally:
            self.lines[-1] = self.lines[-1].replace(ascii(data), f"<{len(body)} bytes, {type(data).__name__}>")
        self.record(key, Version.written(body, options), result)

    async def upload_file(self):
        (key, options, raises), body = self.plan_write(), inputs.body(self.random, self.large_share)

        async def upload_file(key, body, **options):
            self.file.write_bytes(body)
            return await self.bucket.upload_file(key, self.file, **options)

        result = await self.call(upload_file, key, body, raises=raises, **options, **self.some_checksum())
        self.record(key, Version.written(body, options), result)

    async def upload_by_hand(self):
        """The route of a large body, at the price of a small one."""
        (key, options, raises), body = self.plan_write(), inputs.body(self.random, 0)

        async def upload_in_one_part(key, body, if_absent=False, if_match=None, **options):
            upload_id = await self.bucket.create_multipart_upload(key, **options)
            try:
                parts = [await self.bucket.upload_part(key, upload_id, 1, body)]
                conditions = {"if_absent": if_absent, "if_match": if_match}
                return await self.bucket.complete_multipart_upload(key, upload_id, parts, **conditions)
            except Error:
                await self.bucket.abort_multipart_upload(key, upload_id)
                raise

        result = await self.call(upload_in_one_part, key, body, raises=raises, **options)
        self.record(key, Version.written(body, options), result)

    async def copy(self):
        (source_key, which, source, missing), (key, options, raises) = self.some_object(), self.plan_write()
        self.touched = sorted({key, source_key})
        origin = {f"source_{name}": value for name, value in which.items()}
        result = await self.call(self.bucket.copy, source_key, key, raises=missing + raises, **origin, **options)
        self.record(key, Version.written(source.body, options, source), result)

    def is_locked(self, key, version_id, bypass=False):
        version = self.model.find(key, version_id) if version_id else None
        return bool(version) and (version.legal_hold or version.is_retained(bypass))

    def some_bypass(self):
        return {"bypass_governance": True} if self.model.has_lock and self.chance(0.4) else {}

    async def delete(self):
        version_id, bypass = self.some_version(key := self.some_key(), 0.6), self.some_bypass()
        self.touched = [key]
        raises = (Error,) if self.is_locked(key, version_id, bypass) else ()
        which = {"version_id": version_id} if version_id else {}
        await self.call(self.bucket.delete, key, raises=raises, **which, **bypass)
        self.model.delete(key, version_id)

    async def delete_many(self):
        """A `BatchError` names the keys that stay, and the others must be gone."""
        failures = {}

        async def delete_many(keys=None, versions=None, listing=None):
            now = datetime.now(UTC)
            entries = [*(keys or []), *(ObjectVersion(*each, 0, "", now, False, False) for each in versions or [])]
            try:
                return await self.bucket.delete_many(entries if listing is None else self.bucket.list(listing))
            except BatchError as error:
                failures.update(error.failures)
                self.lines[-1] += f"  # BatchError: {brief(failures)}"

        if self.chance(0.25):
            prefix = self.some_prefix()
            self.touched = named = {key: None for key in self.model.keys() if key.startswith(prefix)}
            if self.model.versioning and any(map(self.audit.may_hide, named)):
                raise Raised("not made")  # a delete marker `x` goes on hiding `x/y`: an accepted limit
            count = await self.call(delete_many, listing=prefix)
        else:
            self.touched = named = {key: self.some_version(key) for key in self.random.sample(self.keys, 3)}
            keys = [key for key, version_id in named.items() if not version_id]
            count = await self.call(delete_many, keys, [each for each in named.items() if each[1]])
        for key, version_id in named.items():
            if key not in failures:
                same("a locked version counts as deleted", self.is_locked(key, version_id), False)
                self.model.delete(key, version_id)
        if failures:
            is_right = all(self.is_locked(key, named.get(key)) for key in failures)
            raise Raised("rightly raised" if is_right else "refused: BatchError")
        same("the count", count, len(named))

    async def set_tags(self):
        (key, which, version, missing), tags = self.some_object(), inputs.tags(self.random)
        self.touched = [key]
        await self.call(self.bucket.set_tags, key, tags, raises=missing, **which)
        version.tags = tags

    async def set_retention(self):
        (key, which, version, raises), bypass = self.some_object(), self.some_bypass()
        self.touched = [key]
        new = inputs.retention(self.random) if self.chance(0.8) or not self.model.has_lock else None
        if not self.model.has_lock:
            raises = (Error,)
        elif version and version.is_retained(bypass):
            old = version.retention
            is_weaker = not new or new.until < old.until or (old.mode, new.mode) == ("compliance", "governance")
            raises = (Error,) if is_weaker else ()
        await self.call(self.bucket.set_retention, key, new, raises=raises, **which, **bypass)
        version.retention = new

    async def set_legal_hold(self):
        (key, which, version, missing), on = self.some_object(), self.chance(0.6) or not self.model.has_lock
        self.touched = [key]
        await self.call(
            self.bucket.set_legal_hold, key, on, raises=missing if self.model.has_lock else (Error,), **which
        )
        version.legal_hold = on

    async def set_versioning(self):
        enabled, self.touched = self.model.versioning != "Enabled", []
        await self.call(self.bucket.set_versioning, enabled, raises=(Error,) if self.model.has_lock else ())
        await self._confirm_versioning("Enabled" if enabled else "Suspended")

    # Reads

    def plan_read(self):
        """A key, the options for a read of it, what the model has there, and what the read must raise."""
        key, options, version, raises = self.some_object()
        if version and self.chance(0.25):
            etag, moment = self.some_etag(version), self.random.choice([inputs.PAST, inputs.TOMORROW])
            name, value, fails, error = self.random.choice(
                [
                    ("if_match", etag, etag != version.etag, PreconditionFailed),
                    ("if_none_match", etag, etag == version.etag, NotModified),
                    ("if_unmodified_since", moment, moment == inputs.PAST, PreconditionFailed),
                    ("if_modified_since", moment, moment != inputs.PAST, NotModified),
                ]
            )
            options[name], raises = value, (error,) if fails else ()
        return key, options, version, raises

    def check_info(self, info, version):
        same("size", info.size, len(version.body))
        same("ETag", info.etag, version.etag)
        same("version id", info.version_id or "null", version.id)
        version.check_headers("read", {name: getattr(info, name) for name in inputs.HEADERS}, info.metadata)

    async def read(self, function, takes_range=True):
        key, options, version, raises = self.plan_read()
        start, stop = 0, None
        if version and takes_range and self.chance(0.45):
            start, stop = options["range"] = inputs.byte_range(self.random, len(version.body))
            raises = (Error,) if start >= len(version.body) else raises
        elif self.chance(0.2):
            options["verify"] = True
        data, info = await self.call(function, key, raises=raises, **options)
        same("bytes", data, version.body[start:stop])
        self.check_info(info, version)

    async def get(self):
        async def get(key, **options):
            found = await self.bucket.get(key, **options)
            return found.data, found.info

        await self.read(get)

    async def stream(self):
        async def stream(key, **options):
            async with self.bucket.stream(key, **options) as body:
                return await body.read(2) + b"".join([chunk async for chunk in body]), body.info

        await self.read(stream)

    async def download_file(self):
        async def download_file(key, **options):
            info = await self.bucket.download_file(key, self.file, **options)
            return self.file.read_bytes(), info

        await self.read(download_file, takes_range=False)

    async def stat(self):
        key, options, version, raises = self.plan_read()
        self.check_info(await self.call(self.bucket.stat, key, raises=raises, **options), version)

    async def exists(self):
        key, which, version, _ = self.some_object()
        same("the answer", await self.call(self.bucket.exists, key, **which), version is not None)

    async def read_setting(self, function, name):
        key, which, version, missing = self.some_object()
        same(name, await self.call(function, key, raises=missing, **which), getattr(version, name, None))

    async def get_tags(self):
        await self.read_setting(self.bucket.get_tags, "tags")

    async def get_retention(self):
        await self.read_setting(self.bucket.get_retention, "retention")

    async def get_legal_hold(self):
        await self.read_setting(self.bucket.get_legal_hold, "legal_hold")

    async def collect(self, method, prefix, **options):
        async def listing(*arguments, **options):
            items = []
            async for item in getattr(self.bucket, method)(*arguments, **options):
                items.append(item)
                if len(items) > 200:
                    raise OverflowError("the listing does not end")
            return items

        listing.__name__ = method
        options["page_size"] = self.random.choice([None, None, 1, 2])
        return await self.call(listing, prefix, **{name: value for name, value in options.items() if value})

    async def list(self):
        prefix, delimiter = self.some_prefix(), self.random.choice(["", "", "", "/", "/", "/", "-"])
        cursor = self.random.choice(["", "", "", self.some_key(), self.some_prefix()])
        items = await self.collect("list", prefix, delimiter=delimiter, start_after=cursor)
        got, wanted = self.audit.ordered([(item.key, item.is_folder) for item in items]), []
        got = [entry for entry in got if not self.audit.may_linger(entry)]
        for entry, keys in sorted(self.model.listing(prefix, delimiter, cursor).items()):
            is_around_cursor = entry[0] <= cursor  # S3 lets a store choose whether to repeat that folder
            if entry in got or not (is_around_cursor or all(map(self.audit.may_hide, keys))):
                wanted.append(entry)
        same("entries", got, wanted)
        for item in items:
            if not item.is_folder:
                same("listed size", item.size, len(self.model.find(item.key).body))
                same("listed ETag", item.etag, self.model.find(item.key).etag)

    async def list_versions(self):
        items = await self.collect("list_versions", prefix := self.some_prefix())
        got = [
            (item.key, item.version_id, item.is_latest, None if item.is_delete_marker else (item.size, item.etag))
            for item in self.audit.ordered(items, key=lambda item: item.key)
        ]
        wanted = [
            (key, each.id, index == 0, None if each.body is None else (len(each.body), each.etag))
            for key, versions in sorted(self.model.history.items())
            if key.startswith(prefix) and (any(item.key == key for item in items) or not self.audit.may_hide(key))
            for index, each in enumerate(versions)
        ]
        same("entries", got, wanted)
