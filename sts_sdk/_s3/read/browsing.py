"""What a file browser needs of a listing: one page at a time, and the total size."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from dataclasses import dataclass
from zlib import crc32

from ..._base.arguments import integer
from ...errors import InvalidArgument, ProtocolError
from ..base.names import MAX_KEY, before_any_rewrite
from ..base.target import Target
from .listing import MAX_PAGE, ListedObject, ObjectVersion, folded, list_objects, list_versions


@dataclass(frozen=True, slots=True)
class ObjectPage:
    """The result of `page`.

    Attributes:
        items: The entries, in the order of their keys' bytes.
        cursor: URL-safe text that asks for the next page. `None` if no entry follows.
    """

    items: list[ListedObject]
    cursor: str | None


@dataclass(frozen=True, slots=True)
class Usage:
    """The result of `usage`.

    Attributes:
        bytes: The sum of the sizes.
        objects: How many objects, or versions, there are.
    """

    bytes: int
    objects: int


async def page(target: Target, prefix: str, size: int, cursor: str | None, delimiter: str | None) -> ObjectPage:
    """The first `size` entries after the cursor's key. One more is read, to learn whether this is the end."""
    wanted, scope = integer(size, "size", 1, MAX_PAGE) + 1, ascii((target.name, prefix, delimiter or "")).encode()
    target.checked(prefix, "the prefix")
    after = "" if cursor is None or cursor == "" else prefix + _name_in(cursor, scope)
    await target.learn_store()
    is_sorted = target.dialect.has_real_folders is not None  # an unknown store may send the smallest key last
    start, page_size = before_any_rewrite(after), min(wanted, MAX_PAGE) if is_sorted else MAX_PAGE

    async def smallest(grouped_by: str | None) -> list[ListedObject]:
        items: list[ListedObject] = []
        async for more in list_objects(
            target, prefix, delimiter=grouped_by, start_after=start, page_size=page_size
        ).pages():
            by_key = {
                entry.key: entry for item in items + more if (entry := folded(prefix, delimiter, item)).key > after
            }
            items = [by_key[key] for key in sorted(by_key)[:wanted]]
            if is_sorted and len(items) == wanted:
                break
        return items

    try:
        items = await smallest(delimiter)
    except ProtocolError:
        if is_sorted or not delimiter:
            raise
        items = await smallest(None)  # it overlooks this delimiter, or loses its place among many folders
    return ObjectPage(items[:size], _cursor(items[-2].key[len(prefix) :], scope) if len(items) == wanted else None)


def _cursor(name: str, scope: bytes) -> str:
    """It needs no secret: it holds only what follows the prefix, so a forged one stays inside."""
    data = name.encode()
    return "1" + urlsafe_b64encode(crc32(scope + data).to_bytes(4) + data).decode().rstrip("=")


def _name_in(cursor: str, scope: bytes) -> str:
    if isinstance(cursor, str) and len(cursor := cursor.strip()) < 2 * MAX_KEY:
        with suppress(ValueError):
            if _cursor(name := urlsafe_b64decode(f"{cursor[1:]}==")[4:].decode(), scope) == cursor:
                return name
    raise InvalidArgument("the cursor is not from a page of this bucket, prefix and delimiter: start with cursor=None")


async def usage(target: Target, prefix: str, versions: bool) -> Usage:
    """Add up a listing."""
    size = count = 0
    async for entries in (list_versions if versions else list_objects)(target, prefix).pages():
        sizes = [one.size for one in entries if not (isinstance(one, ObjectVersion) and one.is_delete_marker)]
        size, count = size + sum(sizes), count + len(sizes)
    return Usage(size, count)
