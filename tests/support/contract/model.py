"""What a bucket should hold: a dictionary from each key to its versions. It knows nothing of any store."""

from dataclasses import dataclass, field

from sts_sdk import Encryption, Retention
from tests.support.contract.inputs import HEADERS


class Fault(Exception):
    """A call broke the contract. `kind` is the same for all faults that look alike."""

    def __init__(self, kind, detail=""):
        super().__init__(f"{kind}: {detail}" if detail else kind)
        self.kind = kind


def same(kind, got, wanted):
    if got != wanted:
        raise Fault(kind, f"got {brief(got)}, wanted {brief(wanted)}")


def brief(value):
    if isinstance(value, bytes) and len(value) > 8:
        return f"<{len(value)} bytes>"
    if isinstance(value, str) and len(value) > 60:
        return f"<{len(value)} characters: {value[:8]!a}...{value[-8:]!a}>"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{brief(name)}: {brief(each)}' for name, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(brief, value))}]"
    if isinstance(value, Retention):
        return f"Retention({value.mode}, {value.until:%dT%H:%M:%S})"
    return f"{value!a:.300}"


@dataclass
class Version:
    body: bytes | None = None  # None for a delete marker
    id: str | None = "null"  # None until a listing shows it: `delete` does not return a marker's id
    etag: str = ""
    headers: dict = field(default_factory=dict)
    metadata: dict = field(default_factory=dict)
    tags: dict = field(default_factory=dict)
    storage_class: str | None = None
    encryption: Encryption | None = None
    retention: Retention | None = None
    legal_hold: bool = False
    is_optional: bool = False  # S3 lets a store choose whether deleting what is not there leaves a marker

    @classmethod
    def written(cls, body, options, source=None):
        """What a write stores. A copy has its source's headers, metadata and tags, unless they are given."""
        source = source or cls()
        return cls(
            body,
            headers=source.headers | {name: options[name] for name in HEADERS if name in options},
            metadata={name.lower(): value for name, value in options.get("metadata", source.metadata).items()},
            tags=options.get("tags", source.tags),
            storage_class=options.get("storage_class"),
            encryption=options.get("encryption"),
            retention=options.get("retention"),
            legal_hold=options.get("legal_hold", False),
        )

    def is_retained(self, bypass):
        return self.retention is not None and not (bypass and self.retention.mode == "governance")

    def check_headers(self, who, headers, metadata):
        for name, value in headers.items():
            if name == "content_type" and name not in self.headers and value not in HEADERS[name]:
                continue  # the store's default
            same(f"{who} {name}", value, self.headers.get(name))
        same(f"{who} metadata", metadata, self.metadata)


class Model:
    def __init__(self):
        self.history = {}  # newest first
        self.versioning = None  # or "Enabled" or "Suspended"
        self.has_lock = False
        self.has_versions_of_markers = True

    def versioning_of(self, key):
        return self.versioning if self.has_versions_of_markers or not key.endswith("/") else None

    def entry(self, key, version_id=None):
        """That version or else the latest, which may be a delete marker."""
        return next((each for each in self.history.get(key, []) if version_id in (None, each.id)), None)

    def find(self, key, version_id=None):
        entry = self.entry(key, version_id)
        return entry if entry and entry.body is not None else None

    def keys(self):
        return sorted(key for key in self.history if self.find(key))

    def add(self, key, version):
        if version.id == "null":
            self.remove(key, "null")
        self.history.setdefault(key, []).insert(0, version)

    def remove(self, key, version_id):
        if left := [each for each in self.history.pop(key, []) if each.id != version_id]:
            self.history[key] = left

    def delete(self, key, version_id=None):
        marker = Version(id=None, is_optional=not self.find(key))
        if version_id or self.versioning_of(key) != "Enabled":
            self.remove(key, version_id or "null")
        if self.versioning_of(key) and not version_id:
            self.add(key, marker)

    def listing(self, prefix, delimiter, start_after):
        """The keys and folders, as `(name, is_folder)`, each with the keys that it stands for."""
        entries = {}
        for key in self.keys():
            if key.startswith(prefix) and key > start_after:
                head, found, _ = key[len(prefix) :].partition(delimiter) if delimiter else ("", "", "")
                entries.setdefault((prefix + head + found, True) if found else (key, False), []).append(key)
        return entries
