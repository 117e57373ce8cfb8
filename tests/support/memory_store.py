"""A bucket in memory behind a scripted server, whose connections can fail at any step of a transfer."""

import asyncio
import json
import re
from collections import deque
from dataclasses import dataclass, field, replace
from hashlib import md5
from itertools import count
from typing import NamedTuple

from tests.support.scripted import CLOSE, RESET, Answer, Raw, Scripted, error, listing, reset, stored, sts_error

FAULTS = ("slow", "reset", "lost reply", "cut", "silent")


class Item(NamedTuple):
    data: bytes
    etag: str
    part_sizes: tuple = ()

    @classmethod
    def whole(cls, data):
        return cls(data, md5(data).hexdigest())

    @classmethod
    def joined(cls, parts):
        digest = md5(b"".join(bytes.fromhex(part.etag) for part in parts)).hexdigest()
        sizes = tuple(len(part.data) for part in parts)
        return cls(b"".join(part.data for part in parts), f"{digest}-{len(parts)}", sizes)


@dataclass
class Upload:
    key: str
    parts: dict = field(default_factory=dict)
    id_may_be_lost: bool = False


class MemoryStore(Scripted):
    """Honours ranges, If-Match, multipart uploads and copies. STS refuses the tokens that start with "bad".

    `faults[folder]` is a queue with an entry for each coming request about that top folder: one of `FAULTS`, or `None`.
    """

    def __init__(self):
        super().__init__()
        self.requests = deque(maxlen=0)  # their bodies are too large to keep
        self.on_s3, self.on_sts = self._with_fault, self._sign_in
        self.objects, self.uploads, self.faults = {}, {}, {}
        self.silenced = set()
        self._writers, self._forgotten = set(), set()
        self._ids = count(1)

    def reset_connections(self):
        for upload in self.uploads.values():
            upload.id_may_be_lost |= not upload.parts
        for writer in self._writers:
            reset(writer)

    def forget_connections(self):
        """As a NAT does: the connections stay open, and nothing that is sent on them arrives."""
        self._forgotten |= self._writers

    def reset_silenced(self):
        while self.silenced:
            reset(self.silenced.pop())

    def _sign_in(self, request):
        self._writers.add(request.writer)
        if request.writer in self._forgotten:
            return Raw(then="hang")
        is_bad = request.form["WebIdentityToken"].startswith("bad")
        return sts_error(400, "InvalidIdentityToken") if is_bad else self.grant(request)

    async def _with_fault(self, request):
        self._writers.add(request.writer)
        if request.writer in self._forgotten:
            return Raw(then="hang")
        key = request.path.removeprefix("/box").removeprefix("/")
        queue = self.faults.get((key or request.query.get("prefix", "")).partition("/")[0])
        fault = queue.popleft() if queue else None
        if fault == "reset":
            return RESET
        if fault == "silent":
            self.silenced.add(request.writer)
            return Raw(then="hang")
        if "events" in request.query:
            return await self._notify(request)
        if "uploads" in request.query:
            is_lost = fault in ("lost reply", "cut") or request.writer.is_closing()
            self.uploads[upload_id := f"U{next(self._ids)}"] = Upload(key, id_may_be_lost=is_lost)
            answer = _document("InitiateMultipartUploadResult", f"<UploadId>{upload_id}</UploadId>")
        elif "uploadId" in request.query:
            answer = self._on_upload(request)
        else:
            answer = self._on_object(request, key) if key else self._on_bucket(request)
        if fault == "lost reply":
            return CLOSE
        if fault == "cut":
            return replace(answer, cut_after=len(answer.body) // 2)
        return replace(answer, delay=0.05) if fault == "slow" else answer

    def _on_bucket(self, request):
        if "delete" in request.query:
            for key in re.findall("<Key>(.*?)</Key>", request.body.decode()):
                self.objects.pop(key, None)
            return _document("DeleteResult", "")
        prefix, after = request.query.get("prefix", ""), request.query.get("continuation-token", "")
        keys = sorted(key for key in self.objects if key.startswith(prefix) and key > after)
        page = keys[: int(request.query["max-keys"])]
        return listing(page, page[-1] if 0 < len(page) < len(keys) else None)

    def _on_object(self, request, key):
        if request.method == "PUT":
            source = self._copy_source(request)
            item = self.objects[key] = source or Item.whole(request.body)
            return _document("CopyObjectResult", f"<ETag>{item.etag}</ETag>") if source else stored(b"", item.etag)
        if (item := self.objects.get(key)) is None:
            return error(404, "NoSuchKey")
        if request.headers.get("if-match", item.etag).strip('"') != item.etag:
            return error(412, "PreconditionFailed")
        if number := request.query.get("partNumber"):
            return stored(b"", item.etag, 206, Content_Length=item.part_sizes[int(number) - 1])
        if not (wanted := request.headers.get("range")):
            return stored(item.data, item.etag)
        first, last = wanted.removeprefix("bytes=").split("-")
        start, size = int(first), len(item.data)
        stop = min(int(last) + 1, size) if last else size
        if start >= size:
            return error(416, "InvalidRange")
        return stored(item.data[start:stop], item.etag, 206, Content_Range=f"bytes {start}-{stop - 1}/{size}")

    def _on_upload(self, request):
        if (upload := self.uploads.get(upload_id := request.query["uploadId"])) is None:
            return error(404, "NoSuchUpload")
        upload.id_may_be_lost = False
        if request.method == "GET":
            return _document("ListPartsResult", "")
        if request.method == "PUT":
            source = self._copy_source(request)
            part = upload.parts[request.query["partNumber"]] = Item.whole(source.data if source else request.body)
            return _document("CopyPartResult", f"<ETag>{part.etag}</ETag>") if source else stored(b"", part.etag)
        del self.uploads[upload_id]
        if request.method == "DELETE":
            return Answer(204)
        numbers = re.findall(r"<PartNumber>(\d+)<", request.body.decode())
        item = self.objects[upload.key] = Item.joined([upload.parts[number] for number in numbers])
        return _document("CompleteMultipartUploadResult", f"<ETag>{item.etag}</ETag>")

    def _copy_source(self, request):
        return self.objects.get(request.headers.get("x-amz-copy-source", "").removeprefix("/box/"))

    async def _notify(self, request):
        """One event, and then pings until the client hangs up."""
        record = {
            "eventName": "s3:ObjectCreated:Put",
            "eventTime": "2025-01-01T00:00:00Z",
            "s3": {"object": {"key": request.query["prefix"] + "new"}},
        }
        line = json.dumps({"Records": [record]}).encode() + b"\n"
        request.writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(line), line))
        while not request.writer.is_closing():
            request.writer.write(b"1\r\n \r\n")
            await asyncio.sleep(0.02)
        return CLOSE


def _document(tag, content):
    return Answer(body=f"<{tag}>{content}</{tag}>")
