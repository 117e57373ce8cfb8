"""Stand-ins for AWS, GCS and R2, written from their documents. Our client and boto3 reach them with no socket."""

import gzip
import hashlib
import io
import re
import time
from base64 import b64encode
from collections import deque
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import cache
from urllib.parse import unquote, urlsplit

import boto3
import httpx
import pytest
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from urllib3 import HTTPResponse

from sts_sdk import Client
from tests.support.scripted import KEYS, LAST_MODIFIED, Answer, Scripted, Seen, error, sts_error

ROLE = "arn:aws:iam::123456789012:role/photos"
NOT_IMPLEMENTED = error(501, "NotImplemented", "Not implemented")
NO_SUCH_KEY = error(404, "NoSuchKey", "The specified key does not exist.")
PRECONDITION_FAILED = error(412, "PreconditionFailed")

needs_recent_boto3 = pytest.mark.skipif(
    tuple(map(int, boto3.__version__.split(".")[:2])) < (1, 42),
    reason="this boto3 is older than the parts of AWS's API that it should witness, as under scripts/test-lowest",
)


@cache
def _session():
    return boto3.Session(KEYS.access_key, KEYS.secret_key)


def md5(data):
    return hashlib.md5(data, usedforsecurity=False)


def xml(tag, *children, **leaves):
    return f"<{tag}>{''.join(children)}{''.join(f'<{name}>{text}</{name}>' for name, text in leaves.items())}</{tag}>"


def signing_region(request):
    return request.headers["authorization"].split("/")[2]


@dataclass
class Item:
    """A stored object. `size` lets a few bytes pass for a large one in a HEAD."""

    body: bytes
    headers: dict = field(default_factory=dict)
    etag: str = ""
    size: int | None = None

    def __post_init__(self):
        self.etag = self.etag or md5(self.body).hexdigest()


class Cloud:
    """What the three share. An answer in the `s3` or `sts` queue comes before the stand-in's own."""

    endpoint = region = ""
    lacks = frozenset()  # subresources
    inflates_gzip = False

    def __init__(self):
        self.objects, self.uploads, self.settings = {}, {}, {}
        self.buckets = ["box"]
        self.s3, self.sts, self.requests, self.exchanges = deque(), deque(), [], []
        self.skew = 0
        self._http = httpx.AsyncClient(transport=httpx.MockTransport(self._for_httpx), trust_env=False)
        self._clients = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for client in [*self._clients, self._http]:
            await client.aclose()

    def client(self, identity=KEYS, endpoint=None, **options):
        self._clients.append(Client(endpoint or self.endpoint, identity, http_client=self._http, **options))
        return self._clients[-1]

    def bucket(self, identity=KEYS, **options):
        return self.client(identity, **options).bucket("box")

    def boto3(self, service="s3", region=None, endpoint=None, **config):
        """Its requests end in `_for_boto3`. Unless told otherwise, it finds AWS's hosts by its own rules."""
        config = {"retries": {"total_max_attempts": 1}, "request_checksum_calculation": "when_required", **config}
        endpoint = endpoint or (None if isinstance(self, Aws) else f"https://{self.endpoint}")
        client = _session().client(service, region or self.region, endpoint_url=endpoint, config=Config(**config))
        client.meta.events.register("before-send", self._for_boto3)
        return client

    def methods(self):
        """The methods of the S3 requests since the last call."""
        methods, self.requests = [request.method for request in self.requests], []
        return methods

    def _for_httpx(self, request):
        seen = Seen(request.method, request.url.raw_path.decode(), dict(request.headers), request.content, None)
        status, headers, body = self._serve(seen)
        return httpx.Response(status, headers=headers, stream=httpx.ByteStream(body))

    def _for_boto3(self, request, **_):
        url, body = urlsplit(request.url), request.body or b""
        body = body.read() if hasattr(body, "read") else body.encode() if isinstance(body, str) else body
        sent = {
            name.lower(): text if isinstance(text, str) else text.decode() for name, text in request.headers.items()
        }
        seen = Seen(request.method, f"{url.path}?{url.query}", {"host": url.netloc, **sent}, body, None)
        status, headers, body = self._serve(seen)
        return AWSResponse(request.url, status, headers, HTTPResponse(io.BytesIO(body), preload_content=False))

    def _serve(self, request):
        is_sts = re.search(r"(^|\.)sts[.-]", request.headers["host"])
        (self.exchanges if is_sts else self.requests).append(request)
        queue, own = (self.sts, self.exchange) if is_sts else (self.s3, self.answer)
        answer = (queue.popleft() if queue else None) or own(request)
        body = answer.body.encode() if isinstance(answer.body, str) else answer.body
        date = formatdate(time.time() + self.skew, usegmt=True)
        headers = {"date": date, "content-length": str(len(body)), **answer.headers}
        return answer.status, headers, b"" if request.method == "HEAD" else body

    def exchange(self, request):
        return Scripted().grant(request)

    def answer(self, request):
        host = re.match(r"(.+)\.s3[.-]", request.headers["host"])
        bucket, _, key = (f"{host[1]}{request.path}" if host else request.path[1:]).partition("/")
        query = request.query
        if self.lacks & query.keys():
            return NOT_IMPLEMENTED
        if not bucket:
            return self.list_buckets(query)
        if request.method == "PUT" and not key and not query:
            return self.create_bucket(bucket)
        if bucket not in self.buckets:
            return error(404, "NoSuchBucket")
        if "uploads" in query or "uploadId" in query:
            return self.multipart(request, key)
        if "delete" in query:
            for name in re.findall("<Key>(.*?)</Key>", request.body.decode()):
                self.objects.pop(name, None)
            return Answer(body=xml("DeleteResult"))
        if not key:
            return self.setting(request)
        return {"PUT": self.put, "DELETE": self.delete}.get(request.method, self.get)(request, key)

    def list_buckets(self, query, size=1000):
        start = int(query.get("continuation-token", 0))
        page = xml("Buckets", *[xml("Bucket", Name=name) for name in self.buckets[start : start + size]])
        more = self.next_page(start + size) if start + size < len(self.buckets) else {}
        return Answer(body=xml("ListAllMyBucketsResult", page, **more))

    def next_page(self, token):
        return {"ContinuationToken": token}

    def create_bucket(self, name):
        if name in self.buckets:
            return error(409, "BucketAlreadyOwnedByYou")
        self.buckets.append(name)
        return Answer()

    def setting(self, request):
        name = next(iter(request.query), "")
        if request.method == "PUT":
            kept = {header: text for header, text in request.headers.items() if "-transition-" in header}
            self.settings[name] = Answer(body=request.body, headers=kept)
            return Answer()
        return self.settings.get(name, error(404, "NoSuchConfiguration")) if name else Answer()

    def get(self, request, key):
        if (item := self.objects.get(key)) is None:
            return NO_SUCH_KEY
        body, headers = item.body, {"etag": f'"{item.etag}"', "last-modified": LAST_MODIFIED, **item.headers}
        if request.headers.get("if-match", item.etag).strip('"') != item.etag:
            return PRECONDITION_FAILED
        if request.headers.get("if-none-match", "").strip('"') in (item.etag, "*"):
            return Answer(304, headers=headers)
        if "x-amz-checksum-mode" not in request.headers:
            headers = {name: text for name, text in headers.items() if "-checksum-" not in name}
        takes_gzip = "gzip" in request.headers.get("accept-encoding", "")
        if self.inflates_gzip and headers.get("content-encoding") == "gzip" and not takes_gzip:
            del headers["content-encoding"]
            return Answer(200, gzip.decompress(body), headers)  # whole, whatever the range
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", "")):
            start, stop = int(span[1]), min(int(span[2] or len(body)) + 1, len(body))
            return Answer(206, body[start:stop], headers | {"content-range": f"bytes {start}-{stop - 1}/{len(body)}"})
        return Answer(200, body, headers | {"content-length": str(item.size or len(body))})

    def unmet_condition(self, request, key):
        item, wanted = self.objects.get(key), request.headers.get("if-match")
        if wanted and not item:
            return PRECONDITION_FAILED
        is_unmet = item and ("if-none-match" in request.headers or (wanted and wanted.strip('"') != item.etag))
        return PRECONDITION_FAILED if is_unmet else None

    def bad_body(self, request):
        digest = b64encode(md5(request.body).digest()).decode()
        return error(400, "BadDigest") if request.headers.get("content-md5", digest) != digest else None

    def source(self, request):
        name = request.headers.get("x-amz-copy-source")
        return name and self.objects[unquote(name).lstrip("/").partition("/")[2]]

    def put(self, request, key):
        if refusal := self.bad_body(request) or self.unmet_condition(request, key):
            return refusal
        if source := self.source(request):
            self.objects[key] = source
            return Answer(body=xml("CopyObjectResult", ETag=source.etag))
        kept = {name: text for name, text in request.headers.items() if re.match("content-enc|x-amz-meta-", name)}
        self.objects[key] = Item(request.body, kept)
        return Answer(headers={"etag": f'"{self.objects[key].etag}"'})

    def delete(self, request, key):
        self.objects.pop(key, None)
        return Answer(204)

    def multipart(self, request, key):
        if "uploads" in request.query:
            self.uploads[upload_id := f"upload-{len(self.requests)}"] = {}
            echoed = {name: text for name, text in request.headers.items() if "-checksum-" in name}
            return Answer(body=xml("InitiateMultipartUploadResult", UploadId=upload_id), headers=echoed)
        if (parts := self.uploads.get(upload_id := request.query["uploadId"])) is None:
            return error(404, "NoSuchUpload")
        if request.method == "PUT":
            if refusal := self.bad_body(request):
                return refusal
            source = self.source(request)
            parts[request.query["partNumber"]] = body = source.body if source else request.body
            etag = f'"{md5(body).hexdigest()}"'
            return Answer(body=xml("CopyPartResult", ETag=etag) if source else "", headers={"etag": etag})
        if request.method == "DELETE":
            del self.uploads[upload_id]
            return Answer(204)
        if request.method == "GET":
            rows = [xml("Part", PartNumber=n, ETag=md5(part).hexdigest(), Size=len(part)) for n, part in parts.items()]
            return Answer(body=xml("ListPartsResult", *rows))
        chosen = [parts[number] for number in re.findall(r"<PartNumber>(\d+)", request.body.decode())]
        return self.unmet_condition(request, key) or self.complete(key, upload_id, chosen)

    def complete(self, key, upload_id, parts):
        etag = f"{md5(b''.join(md5(part).digest() for part in parts)).hexdigest()}-{len(parts)}"
        self.objects[key] = Item(b"".join(parts), etag=etag)
        del self.uploads[upload_id]
        return Answer(body=xml("CompleteMultipartUploadResult", ETag=etag))


class Aws(Cloud):
    endpoint, region = "s3.eu-west-1.amazonaws.com", "eu-west-1"
    has_default_retention = False
    bucket_quota = 10_000  # with a higher one, only a paged ListBuckets is allowed

    def exchange(self, request):
        if "authorization" in request.headers:
            named = re.search(r"\.([a-z-]+-\d)\.", request.headers["host"])
            if signing_region(request) != (named[1] if named else "us-east-1"):
                return sts_error(403, "SignatureDoesNotMatch", "Credential should be scoped to a valid region.")
            signed_at = request.headers["x-amz-date"]
            if signed_at < time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() + self.skew - 900)):
                return sts_error(403, "SignatureDoesNotMatch", f"Signature expired: {signed_at} is now too early")
        return super().exchange(request)

    def list_buckets(self, query):
        if self.bucket_quota > 10_000 and "max-buckets" not in query:
            return error(400, "InvalidRequest", "Unpaginated requests are not supported for this account")
        return super().list_buckets(query, int(query.get("max-buckets", 10_000)))

    def create_bucket(self, name):
        is_lenient = name in self.buckets and signing_region(self.requests[-1]) == "us-east-1"
        return Answer() if is_lenient else super().create_bucket(name)

    def unmet_condition(self, request, key):
        is_missing = "if-match" in request.headers and key not in self.objects
        return NO_SUCH_KEY if is_missing else super().unmet_condition(request, key)

    def bad_body(self, request):
        has_digest = any(re.match("content-md5|x-amz-(checksum-|trailer|copy)", name) for name in request.headers)
        if self.has_default_retention and not has_digest:
            wanted = "Content-MD5 OR x-amz-checksum- HTTP header is required for requests with Object Lock parameters"
            return error(400, "InvalidRequest", wanted)
        return super().bad_body(request)


class Gcs(Cloud):
    endpoint, region = "storage.googleapis.com", "auto"
    lacks = frozenset(["tagging", "policy", "retention", "legal-hold"])
    inflates_gzip = True

    def answer(self, request):
        # Its front end rewrites that header before the signature is checked.
        if "accept-encoding" in request.headers.get("authorization", ""):
            return error(403, "SignatureDoesNotMatch")
        return super().answer(request)

    def unmet_condition(self, request, key):
        return None  # ETag conditions count only on reads

    def delete(self, request, key):
        return super().delete(request, key) if key in self.objects else NO_SUCH_KEY

    def multipart(self, request, key):
        is_unknown = {"x-amz-copy-source", "x-amz-checksum-type"} & request.headers.keys()
        return NOT_IMPLEMENTED if is_unknown else super().multipart(request, key)


class R2(Cloud):
    endpoint, region = "0123456789abcdef.r2.cloudflarestorage.com", "auto"
    lacks = frozenset(["tagging", "policy", "retention", "legal-hold", "object-lock", "versioning", "versions"])
    inflates_gzip = True

    def next_page(self, token):
        return {"IsTruncated": "true", "NextContinuationToken": token}

    def unmet_condition(self, request, key):
        if "x-amz-copy-source" in request.headers:
            return None  # a copy has condition headers of its own
        if refusal := super().unmet_condition(request, key):
            self.uploads.pop(request.query.get("uploadId"), None)
        return refusal

    def multipart(self, request, key):
        is_whole_crc = request.headers.get("x-amz-checksum-type") == "FULL_OBJECT"
        is_pinned = "x-amz-copy-source-if-match" in request.headers
        return NOT_IMPLEMENTED if is_whole_crc or is_pinned else super().multipart(request, key)

    def complete(self, key, upload_id, parts):
        if len(set(map(len, parts[:-1]))) > 1 or len(parts[-1]) > len(parts[0]):
            return error(400, "InvalidPart", "All non-trailing parts must have the same length.")
        return super().complete(key, upload_id, parts)
