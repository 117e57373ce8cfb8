"""The awkward keys, bodies and options that stories draw from."""

import gzip
from datetime import UTC, datetime, timedelta

from sts_sdk import Encryption, Retention

PAST = datetime(2001, 1, 1, tzinfo=UTC)
TOMORROW = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
IN_PARTS = (8 << 20) + 1000

PLAIN_KEYS = ["a", "b", "a-b", "d/a", "d/b", "d-e", "d/e/f", "d.e/f", "z"]
NAMES = [
    *["a b", " a", "a ", "a+b", "a%20b", "a%2Fb", "100%", "a&b=c", "a?b", "a#b", "a;b", "a:b", "a*", "[a]", "a,b"],
    *["<a>", "&amp;", '"a"', "it's", "~a", "$a", "{a}", "a|b", "a^`", "a@b!", "a.", ".a", "...", "-a", "A", "null"],
    *["a\\b", "a\\", "\\a", "a\tb", "a\nb", "a\rb", "a\x01b", "a\x1b", "a\x7f", "a\x85", "a\u2028"],
    *["é", "e\u0301", "日本", "😀", "\uff5e", "\ufffd", "\uffff", "\u2400", "\u201ba", "\u00a0"],
    *[".uploads", ".versions", "db.versions", "a__XLDIR__", "xl.meta", ".minio.sys", "_a", "__a", "_multipart_a"],
    *["n" * 250, "n" * 256, "é" * 200, "/".join(["n" * 200] * 5), "a?versionId=1", "a.part", ".", "..", ""],
]
HEADERS = {
    "content_type": [
        "text/html",
        "image/png",
        "text/x-a;charset=UTF-8",
        'Text/X-B; v="a b"',
        "application/x-directory",
    ],
    "content_encoding": ["gzip", "br", "identity", "gzip, br"],
    "content_disposition": ["inline", 'attachment; filename="a  b.txt"', "attachment; filename*=UTF-8''%C3%A9"],
    "content_language": ["de", "en-GB, fr"],
    "cache_control": ["no-store", "public, max-age=60"],
}
METADATA_NAMES = ["a", "b", "Author", "a-b", "user_id", "a.b", "9", "a+b", "a%41", "mtime", "content-type", "x-amz-a"]
METADATA_VALUES = ["v", "w", "", " v ", "a  b", "Zoë", "=?UTF-8?B?YQ==?=", "a,b", "a%20b+c", '"q"', "1.5", "v" * 600]
TAG_NAMES = ["k", "l", "K", "a b", "a+b", "a/b:c@d", "a=b", "é", "a_b"]
TAG_VALUES = ["v", "w", "", "a b", "a+b", "a=b", "é", "a/b:c@d", "a&b", "%41"]
UNKNOWN_VERSIONS = ["null", "3f1b0c52-7a54-4c1e-9d0e-5b6a7c8d9e0f", "0123456789abcdef0123456789abcdef"]
STALE_ETAG = "0123456789abcdef0123456789abcdef"


def keys(random):
    """A few keys for one story: so few that calls meet, and related in the ways that stores confuse."""
    found = random.sample(PLAIN_KEYS, 3)
    if random.random() < 0.3:
        return found
    if random.random() < 0.25:
        key = found[0]
        return [*found, *random.sample([f"{key}/", f"{key}/y", f"{key}/y/z", f"{key}-y", key.upper(), "d", "d/"], 2)]
    name = random.choice(NAMES)
    shapes = [name, f"d/{name}", f"{name}/y", f"d/{name}/y"]
    twin = name.replace("\\", "/").replace("+", " ").replace("%20", " ").replace("%2F", "/").strip()
    return list(dict.fromkeys([*found[:2], *random.sample(shapes, 2), *([twin] if twin != name else [])]))


def body(random, large_share):
    if random.random() < large_share:
        return (random.randbytes(4099) * (IN_PARTS // 4099 + 1))[:IN_PARTS]
    if random.random() < 0.1:
        return gzip.compress(random.randbytes(8) * 20, mtime=0)
    if random.random() < 0.1:
        return random.randbytes(4).hex().encode() * 300
    return random.randbytes(random.choice([0, 1, 5, 5, 5, 100, 3000, 140_000]))


def pairs(random, names, values):
    return {name: random.choice(values) for name in random.sample(names, random.choice([0, 1, 1, 2]))}


def tags(random):
    return pairs(random, TAG_NAMES, TAG_VALUES)


def retention(random):
    return Retention(random.choice(["governance", "compliance"]), TOMORROW + timedelta(hours=random.randrange(3)))


def object_options(random, has_lock):
    """What to store with an object. Half of all writes have next to nothing."""
    scale = random.choice([0.1, 1])
    lock_chance = 0.25 if has_lock else 0.02 * scale
    options = {name: random.choice(values) for name, values in HEADERS.items() if random.random() < 0.2 * scale}
    drawn = [
        ("metadata", 0.5 * scale, pairs(random, METADATA_NAMES, METADATA_VALUES)),
        ("tags", 0.3 * scale, tags(random)),
        ("storage_class", 0.06 * scale, random.choice(["STANDARD", "REDUCED_REDUNDANCY", "STANDARD_IA"])),
        ("encryption", 0.06 * scale, random.choice([Encryption.s3(), Encryption.kms()])),
        ("retention", lock_chance, retention(random)),
        ("legal_hold", lock_chance, True),
    ]
    return options | {name: value for name, chance, value in drawn if random.random() < chance}


def byte_range(random, size):
    start = random.choice([0, 1, size // 2, max(size - 1, 0), size, size + 3])
    return random.choice([(start, start + random.choice([1, 2, size + 5])), (start, None), (-start - 1, None)])
