"""What the servers hold and the workers expect."""

import base64
import hashlib
import random
import zlib
from datetime import UTC, datetime, timedelta

MIB = 1 << 20
BUCKET = "bench"
REGION = "us-east-1"
TOKEN_BYTES = 700
SMALL = random.Random(0).randbytes(4096)
STORED_KEYS = 64
FOLDER_FILES = 1000
PAGES = 1000
PAGE_KEYS = 1000
SMALL_MD5 = hashlib.md5(SMALL).hexdigest()


def crc32_header(blocks):
    crc = 0
    for block in blocks:
        crc = zlib.crc32(block, crc)
    return base64.b64encode(crc.to_bytes(4)).decode()


def small_key(number):
    return f"photos/2026/IMG_{number:06}.jpg"


def large_key(mib, stored_with="crc32"):
    return f"videos/{mib}-{stored_with}.bin"


def listed(page, index):
    """The key, size, time and ETag of a listing's entry."""
    key = f"users/7c9e6679-7425-40de-944b-e07fc1f90ae7/album-{page:04}/IMG_{index:04}.jpg"
    moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(milliseconds=index * 7_654_321)
    return key, 1_000_000 + index * 3571, moment, random.Random(index).randbytes(16).hex()


def _base64(raw):
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


_HEADER = _base64(b'{"alg":"RS256","typ":"JWT","kid":"2026-01"}')
_SIGNATURE = _base64(random.Random(1).randbytes(256))
_CLAIMS = (
    b'{"iss":"https://login.example.com/realms/photos","sub":"7c9e6679-7425-40de-944b-%012d","aud":"photos-app",'
    b'"exp":4102444800,"iat":1767225600,"email":"someone@example.com","email_verified":true,"name":"Some One"}'
)


def id_token(user):
    """About 700 bytes in the shape of a JWT. Only nginx accepts it."""
    return f"{_HEADER}.{_base64(_CLAIMS % user)}.{_SIGNATURE}"


def write_large(path, mib):
    """Every MiB is different, so a misplaced part is detected."""
    block = random.randbytes(MIB - 8)
    with path.open("wb") as file:
        for number in range(mib):
            file.write(number.to_bytes(8) + block)


def write_folder(path, count=FOLDER_FILES):
    """Files of 8 KiB, a hundred to a subfolder."""
    for number in range(count):
        (file := path / f"{number // 100}/{number}.bin").parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(number.to_bytes(8) * 1024)
