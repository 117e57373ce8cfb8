"""The ticket of a resumable upload, and its stored formats. Each ticket is written in the oldest that can hold it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Self

from ..._s3.write.multipart import MAX_PART, MAX_PARTS, MIN_PART
from ...errors import InvalidArgument

MAX_TICKET = 16 << 10

# A device could alter the size in its ticket, and processes share no secret to sign it with. So the backend
# records the size in the upload itself (the "seal"): as three digits, each the length of a small part that is
# left out of the final object. Part lengths, unlike ETags, do not depend on the encryption.
SIZE_PARTS = (MAX_PARTS - 2, MAX_PARTS - 1, MAX_PARTS)
_SIZE_BASE = 1 << 15
MAX_SIZE = _SIZE_BASE ** len(SIZE_PARTS) - 1
MAX_DEVICE_PARTS = SIZE_PARTS[0] - 1  # no link is ever signed for a higher number
# Where no part may be left out, a second upload to the same key holds the ticket's digest as this part (the "record").
RECORD_PART = MAX_PARTS

# What format 2 adds, each of them optional, with the field that holds it.
_ADDED = {"part_size": "_part_size", "record_id": "_record_id", "tags": "_tags"}
_OWNED = {"key": str, "upload_id": str, "size": int, "content_type": str, "nonce": str, "record_id": str}


@dataclass(frozen=True, slots=True)
class UploadTicket:
    """All that is needed to resume an upload. It holds no secret, and grants nothing by itself.

    Attributes:
        bucket: The bucket's name.
        key: The object's key.
        upload_id: The store's id for the upload.
        size: The object's exact size in bytes.
    """

    bucket: str
    key: str
    upload_id: str
    size: int
    _part_size: int | None = field(default=None, init=False, repr=False)  # if the caller chose it
    _record_id: str | None = field(default=None, init=False, repr=False)
    _tags: str | None = field(default=None, init=False, repr=False)  # set at the end, if the store drops an upload's
    # Also in the object's metadata, to recognise it by. Either format may carry it: older readers pass over it.
    _write_id: str | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        optional = [name for name in ("_record_id", "_write_id") if getattr(self, name) is not None]
        for name in ("bucket", "key", "upload_id", *optional):
            if not isinstance(value := getattr(self, name), str) or not 0 < len(value) <= 2048:
                raise InvalidArgument(f"the upload ticket has no valid {name.lstrip('_')}")
        if type(self.size) is not int or not 0 <= self.size <= MAX_SIZE:
            raise InvalidArgument("the upload ticket has no valid size")
        if self._part_size is not None and not (
            type(self._part_size) is int and smallest_part(self.size) <= self._part_size <= MAX_PART
        ):
            raise InvalidArgument("the upload ticket has no valid part_size")
        if self._tags is not None and not (isinstance(self._tags, str) and self._record_id):
            raise InvalidArgument("the upload ticket has no valid tags")

    def _with(self, *values: object) -> Self:
        """Finish a new ticket: set and check its part size, record id, tags and write id."""
        for name, value in zip((*_ADDED.values(), "_write_id"), values, strict=True):
            object.__setattr__(self, name, value)
        self.__post_init__()
        return self

    @property
    def part_size(self) -> int:
        """The size of every part but the last. By default 5 MiB, or more, in whole MiB, for a very large file."""
        return self._part_size or -(-smallest_part(self.size) >> 20) << 20

    @property
    def part_count(self) -> int:
        """Parts are numbered from 1 to this."""
        return max(1, -(-self.size // self.part_size))

    def to_dict(self) -> dict[str, Any]:
        """Return the ticket as JSON-ready values."""
        names = {"bucket": self.bucket, "key": self.key, "upload_id": self.upload_id}
        added = {name: value for name, kept_in in _ADDED.items() if (value := getattr(self, kept_in)) is not None}
        mark = {"write_id": self._write_id} if self._write_id else {}
        return {"version": 2 if added else 1, **names, "size": self.size, **added, **mark}

    def to_json(self) -> str:
        """Return the ticket as JSON text."""
        return json.dumps(self.to_dict())

    @classmethod
    def parse(cls, ticket: "TicketLike") -> Self:
        """Read a ticket that came back from a device. This checks its form, and the calls that take it check the rest.

        Args:
            ticket: JSON text, a dict or a ticket.

        Returns:
            The ticket.

        Raises:
            InvalidArgument: If it is malformed, over 16 KiB, or of a later format.
        """
        fields = _fields(ticket.to_dict() if isinstance(ticket, UploadTicket) else ticket, (1, 2))
        version = fields["version"]
        added = [fields.get(name) if version == 2 else None for name in _ADDED]
        if version == 2 and added == [None] * len(added):
            raise InvalidArgument(f"the upload ticket has format version 2, but none of {', '.join(_ADDED)}")
        values: list[Any] = [fields.get(name) for name in ("bucket", "key", "upload_id", "size")]
        return cls(*values)._with(*added, fields.get("write_id"))

    def _record(self) -> bytes:
        """A digest of every field but the record's own id."""
        return sha256(
            json.dumps([self.bucket, self.key, self.upload_id, self.size, self.part_size, self._tags]).encode()
        ).digest()

    def _span(self, number: int) -> tuple[int, int]:
        """A part's offset and size."""
        offset = (number - 1) * self.part_size
        return offset, min(self.part_size, self.size - offset)


@dataclass(frozen=True, slots=True)
class OwnedTicket(UploadTicket):
    """Format 3, which only `upload_routes` takes: a `Bucket` would finish the upload without its hooks."""

    content_type: str
    nonce: str
    record_id: str

    @property
    def part_size(self) -> int:
        """As Uppy cuts a file."""
        return max(MIN_PART, -(-self.size // MAX_PARTS))

    def to_dict(self) -> dict[str, Any]:
        """Return the ticket as JSON-ready values."""
        return {"version": 3} | {name: getattr(self, name) for name in _OWNED}

    @classmethod
    def read(cls, bucket: str, text: str) -> Self:
        """Check the form of a ticket that came back from a device."""
        fields = _fields(text, (3,))
        if any(type(fields.get(name)) is not kind for name, kind in _OWNED.items()):
            raise InvalidArgument("the upload ticket was altered")
        return cls(bucket, **{name: fields[name] for name in _OWNED})


TicketLike = UploadTicket | Mapping[str, Any] | str | bytes
"""An `UploadTicket`, or its dict or JSON text."""


def smallest_part(size: int) -> int:
    """The smallest part size with which `size` bytes stay within the limit on parts."""
    return max(MIN_PART, -(-size // MAX_DEVICE_PARTS))


def seal(size: int) -> dict[int, int]:
    """The lengths of the parts that record `size`, by part number."""
    return {number: 1 + size // _SIZE_BASE**place % _SIZE_BASE for place, number in enumerate(SIZE_PARTS)}


def _fields(ticket: object, versions: tuple[int, ...]) -> Mapping[str, Any]:
    if isinstance(ticket, str | bytes):
        if len(ticket) > MAX_TICKET:
            raise InvalidArgument(f"the upload ticket is longer than the limit of {MAX_TICKET:,} bytes")
        try:
            ticket = json.loads(ticket)
        except (ValueError, RecursionError):
            raise InvalidArgument("the upload ticket is not JSON") from None
    if not isinstance(ticket, Mapping):
        raise InvalidArgument("the upload ticket is not a JSON object")
    if type(version := ticket.get("version")) is not int or version not in versions:
        known = " and ".join(map(str, versions))
        raise InvalidArgument(f"the upload ticket has format version {version!r:.20}, and this call reads {known}")
    return ticket
