"""Complete listings of a store that walks a tree of folders, and so gets to keys out of order.

It lists `a/b` before `a-b`. It keeps the versions of `a` in a folder of their own, which it lists after `a-b`.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from ...errors import ProtocolError
from ..base.paging import MAX_EMPTY_PAGES, Entry, Listing, Marker, Page, under

Ask = Callable[[Marker], Awaitable[Page[Entry]]]  # sends the listing's query, with these changes

_VERSIONS = ".versions"
_AT_ONCE = 16
_SMALLEST_WINDOW = 64  # entries to ask for


async def page_in_key_order(
    ask: Ask[Entry], fold: Callable[[Entry], Entry], prefix: str, delimiter: str | None, after: str, size: int
) -> Page[Entry]:
    """Up to `size` of the entries that follow `after`, in the order of their keys. `fold` puts a key in its folder."""

    async def walk(root: str, start: str) -> tuple[list[Entry], str | None]:
        """Entries under `root`, and up to which key they are complete. `None` if all are there."""
        query = {
            "prefix": root,
            "delimiter": "/" if delimiter == "/" and root == prefix else None,
            "max-keys": str(window),
        }
        seen: list[Entry] = []
        for _ in range(MAX_EMPTY_PAGES):
            items, following = await ask({**query, "start-after": start or None})
            seen += [item for item in items if item.key > after]
            last, token = items[-1].key if items else start, (following or {}).get("continuation-token") or ""
            # Folders' markers upset the store's count, and it then takes a page that is nearly full for the last.
            if not token and (len(items) <= window // 2 or last <= start):
                return seen, None
            if last > after:  # a folder above it may have a neighbour like `a-b` still to come
                above = (last[:end] for end in range(len(root), len(last)) if last[end] == "/")
                return seen, next((name for name in above if name > after), last)
            # Its token can name the wrong folder, so only the end of that is used.
            if query["delimiter"] and token:
                start = root[: root.rfind("/") + 1] + token.rstrip("/").rpartition("/")[2]
            else:
                start = last + _VERSIONS * token.endswith(_VERSIONS)
        raise ProtocolError("the store's listing does not advance: try a larger page_size")

    async def drop_if_empty(folder: str) -> None:
        if await ask({"prefix": folder, "delimiter": None, "max-keys": "1"}) == ([], None):
            del found[folder]  # it is listed for a while after its last object has gone

    window = max(size, _SMALLEST_WINDOW)
    start = after if after > prefix or (after == prefix and not prefix.endswith("/")) else ""
    # The store has passed these folders when it gets to `start`, but their keys come later.
    passed = [f"{stem}/" for stem in _stems(start, prefix) if not start.startswith(f"{stem}/")]
    routes = [(prefix, start)]
    if delimiter == "/" and "/" in start[len(prefix) :]:
        routes = [(prefix, start[: start.index("/", len(prefix))])]
    elif start.startswith(f"{prefix}/"):  # the store would take the prefix for that folder, and stop after it
        routes = [(f"{prefix}/", start), (prefix, f"{prefix}.\U0010ffff")]
    walks = [await walk(*route) for route in routes + [(root, "") for root in passed]]
    limit = min((limit for _, limit in walks if limit is not None), default=None)
    items = [item for items, _ in walks for item in items]
    for stem in _stems(limit or "", prefix):
        if stem > after and all(item.key != stem for item in items):
            query = {"prefix": stem, "start-after": stem + _VERSIONS[:-1], "delimiter": None, "max-keys": "2"}
            items += [item for item in (await ask(query))[0] if item.key == stem]
    found = {entry.key: entry for entry in map(fold, under(prefix, items))}
    keys = sorted(key for key in found if key > after and (limit is None or key <= limit))
    if len(keys) > size:
        keys, limit = keys[:size], keys[size - 1]
    folders = [key for key in keys if key.endswith("/") and key != prefix] if delimiter == "/" else []
    for at in range(0, len(folders), _AT_ONCE):
        await asyncio.gather(*map(drop_if_empty, folders[at : at + _AT_ONCE]))
    return [found[key] for key in keys if key in found], None if limit is None else {"start-after": limit}


async def all_versions(
    ask: Ask[Entry], list_markers: Callable[[str], Awaitable[Page[Entry]]], prefix: str
) -> AsyncIterator[list[Entry]]:
    """Every version under `prefix`. A next page would skip keys that the store had not reached, so go by folder.

    The store leaves out folder markers that have a content type, so those come from `list_markers`.
    """

    async def level(marker: Marker) -> Page[Entry]:
        items, following = await ask({"prefix": prefix, "delimiter": "/", **marker})
        after, last = marker.get("key-marker") or "", (following or {}).get("key-marker") or ""
        if last.endswith("/") and last[:-1] > after:  # `a-b` may be still to come
            items, following = [item for item in items if item.key <= last[:-1]], {"key-marker": (last := last[:-1])}
        for stem in _stems(last, prefix):
            if after < stem and (stem != last or not (following or {}).get("version-id-marker")):
                own = Listing(lambda marker, stem=stem: ask({"prefix": f"{stem}{_VERSIONS}/", **marker}))  # type: ignore[misc]
                items += [item async for item in own if item.key == stem and item not in items]
        return under(prefix, items), following

    items, following = await ask({"prefix": prefix})
    markers, more_markers = await list_markers(prefix)
    if following is None and more_markers is None:
        listed = {item.key for item in items}
        yield await _exact(ask, under(prefix, items)) + [one for one in markers if one.key not in listed]
        return
    if own_marker := [one for one in markers if one.key == prefix]:
        yield own_marker
    async for items in Listing(level).pages():
        items = [item for item in items if not (own_marker and item.key == prefix)]
        folders = {item.key for item in items if item.key.endswith("/") and item.key != prefix}
        yield await _exact(ask, [item for item in items if item.key not in folders])
        for folder in sorted(folders):
            async for page in all_versions(ask, list_markers, folder):
                yield page


async def _exact(ask: Ask[Entry], items: list[Entry]) -> list[Entry]:
    """The store writes U+FFFD for a character that XML cannot carry."""
    for key in {item.key for item in items if "\ufffd" in item.key}:
        if not (await ask({"prefix": key}))[0]:
            raise ProtocolError(
                f"this store cannot list the versions of a key like {key!r:.200}: it has a control character"
            )
    return items


def _stems(key: str, prefix: str) -> list[str]:
    """`key`, and each start of it whose folder the store would put on the wrong side of `key`."""
    ends = range(max(len(prefix), 1), len(key) + 1)
    return [key[:end] for end in ends if key[end : end + 1] <= "/" and key[end - 1] != "/"]
