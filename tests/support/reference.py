"""Turns the docstrings into the API reference. `scripts/make-reference` writes it to docs/reference/api.md.

griffe reads the source, not live objects, so the text is the same under every Python.
"""

import re
import textwrap
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import click
import griffe

from sts_sdk._cli.commands import cli
from tests.support.api import NOT_BUILT_BY_USERS

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/reference/api.md"
_WIDTH = 120
_HEADER = """# API reference

<!-- Generated from the docstrings by scripts/make-reference. Do not edit. -->

[`Bucket`](#bucket) lists the errors that any call can raise. The keys of `**options` are under
[`WriteOptions`](#writeoptions), [`ObjectOptions`](#objectoptions) and [`ReadOptions`](#readoptions)."""
# The prefix of a module's headings, and the module that lists its exports.
_MODULES = {
    "sts_sdk": ("", "_api"),
    "sts_sdk.blocking": ("blocking.", "blocking"),
    "sts_sdk.interop": ("interop.", "interop"),
    "sts_sdk.interop.fastapi": ("fastapi.", "interop.fastapi"),
    "sts_sdk.testing": ("testing.", "testing"),
}
_SECTION_TITLES = {"parameters": "Arguments"}


@dataclass
class Entry:
    """A public class, function or fixture, or a member of such a class."""

    title: str
    source: griffe.Object
    members: list["Entry"] = field(default_factory=list)
    is_method: bool = False

    @property
    def sections(self):
        docstring = self.source.docstring
        return docstring.parse("google", warnings=False, returns_multiple_items=False) if docstring else []

    @property
    def parameters(self):
        """A function's parameters, or a class's if users build it from them."""
        if self.source.is_function:
            return list(self.source.parameters)[self.is_method and "staticmethod" not in self.source.labels :]
        if not self.source.is_class or not _is_built_by_users(self.source):
            return []
        found = list(self.source.all_members["__init__"].parameters)[1:]
        return [*found[:-1], *_client_options()] if self.title == "Client" else found

    @property
    def is_options(self):
        """Whether it is a `TypedDict`."""
        classes = (self.source, *self.source.mro()) if self.source.is_class else ()
        return any("TypedDict" in map(str, one.bases) for one in classes)


def _client_options():
    """`ClientOptions` as parameters, with the defaults that `_Config` holds."""
    settings = _find("sts_sdk._base.config._Config").members
    for name, key in _find("sts_sdk.client.ClientOptions").members.items():
        value = settings[name].value if name in settings else "None"
        default = value.arguments[0] if isinstance(value, griffe.ExprCall) else value
        yield griffe.Parameter(name, annotation=key.annotation, kind=griffe.ParameterKind.keyword_only, default=default)


@cache
def _package():
    return griffe.load("sts_sdk", search_paths=[ROOT], allow_inspection=False)


def _find(path):
    """The object at a dotted path, behind any imports. `None` if it is not ours."""
    if not path.startswith("sts_sdk."):
        return None
    try:
        found = _package()[path.removeprefix("sts_sdk.")]
        return found.final_target if found.is_alias else found
    except (KeyError, griffe.AliasResolutionError):
        return None


def _exports(path):
    return _package()[path].exports or [name for name in _package()[path].members if not name.startswith("_")]


def our_names(annotation):
    """The names in an annotation that this package defines."""
    words = annotation.iterate(flat=True) if isinstance(annotation, griffe.Expr) else ()
    found = [_find(word.canonical_path) for word in words if isinstance(word, griffe.ExprName)]
    return {one.name for one in found if one and not one.is_module}


def _is_built_by_users(cls):
    constructor = cls.all_members.get("__init__")
    if constructor is None or cls.path.startswith(("sts_sdk.errors.", "sts_sdk.blocking.")):
        return False
    return cls.name not in NOT_BUILT_BY_USERS


def _members(cls, title, exported):
    """Public methods and documented attributes, with those of private bases, in the order of the source."""
    owners = [base for base in reversed(cls.mro()) if base.path not in exported]
    found = {name: one for owner in (*owners, cls) for name, one in owner.members.items() if not one.is_alias}
    for name, member in found.items():
        if (name == "__call__" or not name.startswith("_")) and (member.is_function or member.docstring):
            yield Entry(f"{title}.{name}", member, is_method=True)


def _differs_from_async(member):
    """Whether a member of a blocking class has no async twin."""
    _, owner, name = member.title.split(".")
    twin = _find(f"sts_sdk._api.{owner}")
    return twin is None or name not in twin.members


@cache
def chapters():
    """Each chapter's title, with its introduction and entries."""
    result = {}
    for title, (prefix, path) in _MODULES.items():
        sources = {str(name): _find(f"sts_sdk.{path}.{name}") for name in _exports(path)}
        exported, entries = {source.path for source in sources.values()}, []
        for name, source in sorted(sources.items(), key=_reading_order):
            members = list(_members(source, prefix + name, exported)) if source.is_class else []
            members = list(filter(_differs_from_async, members)) if path == "blocking" else members
            entries.append(Entry(prefix + name, source, members))
        introduction = (_package() if path == "_api" else _package()[path]).docstring.value
        if path == "blocking":
            introduction += "\n\nOnly what differs is listed. `Client.close()` takes the place of `aclose()`."
        result[title] = introduction, entries
    names = [name for name in _package()["testing._pytest.plugin"].members if name.startswith("sts_")]
    fixtures = [Entry(name, _find(f"sts_sdk.testing._pytest.plugin.{name}")) for name in sorted(names)]
    return result | {"pytest fixtures": ("Installing the `testing` extra makes these available.", fixtures)}


def _reading_order(export):
    """The client and the bucket, the other classes and functions by name, the aliases, and last the errors."""
    name, source = export
    return name != "Client", name != "Bucket", source.module.name == "errors", source.is_attribute, name


def render():
    """The text of the page."""
    index, body = [], []
    for title, (introduction, entries) in chapters().items():
        index.append(_item(f"{_link(title)}: {_links(entries)}"))
        body += [f"## {title}", introduction]
        for entry in entries:
            body += _fixture(entry) if title == "pytest fixtures" else _entry(entry, "###")
    index.append(_item("[Command line](#command-line)"))
    body += [
        "## Command line",
        "Defaults are in round brackets. [The guide](../guides/command-line.md) explains the flags.",
        _commands(),
    ]
    return "\n\n".join([_HEADER, "\n".join(index), *body]) + "\n"


def _entry(entry, level):
    yield f"{level} {entry.title}"
    if entry.source.is_attribute:
        yield _item(f"Stands for `{_definition(entry.source)}`.", bullet="")  # ruff would reformat a code block
    elif entry.source.is_function or entry.parameters:
        overloads = getattr(entry.source, "overloads", None) if entry.source.is_function else None
        yield _code("\n".join(_signature(replace(entry, source=one)) for one in overloads or [entry.source]))
    if entry.source.is_class and (bases := list(_public_bases(entry.source))):
        yield f"Extends {' and '.join(bases)}."
    yield from map(_section, entry.sections)
    if properties := [member for member in entry.members if member.source.is_attribute]:
        items = [(_name(one), one.source.annotation, one.source.docstring.value) for one in properties]
        yield _list("Properties", items)
    methods = [member for member in entry.members if member.source.is_function]
    if len(methods) > 5:
        yield _item(f"Methods: {_links(methods)}", bullet="")
    for method in methods:
        yield from _entry(method, "####")


def _fixture(entry):
    yield f"### {entry.title}"
    scope = re.search(r"scope=['\"](\w+)", " ".join(str(one.value) for one in entry.source.decorators))
    value = re.sub(r"^Iterator\[(.*)\]$", r"\1", _type(entry.source.returns))
    yield f"Gives `{value}`. Scope: {scope[1] if scope else 'function'}."
    yield from map(_section, entry.sections)


def _public_bases(cls):
    public = {entry.source.path: entry.title for _, entries in chapters().values() for entry in entries}
    for base in cls.bases:
        if (ours := _find(base.canonical_path)) is None:
            if str(base).endswith(("Error", "Exception")):
                yield f"`{base}`"
        elif found := [one for one in (ours, *ours.mro()) if one.path in public]:
            yield _link(public[found[0].path])


def _signature(entry):
    source, words, kinds = entry.source, [], griffe.ParameterKind
    for parameter in entry.parameters:
        if parameter.kind is kinds.keyword_only and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        default = "" if stars or parameter.default is None else f" = {_default(parameter.default)}"
        words.append(f"{stars}{parameter.name}: {_type(parameter.annotation)}{default}")
    last = max((i for i, one in enumerate(entry.parameters) if one.kind is kinds.positional_only), default=None)
    if last is not None:
        words.insert(last + 1, "/")
    start = f"{'class' if source.is_class else 'async def' if 'async' in source.labels else 'def'} {_name(entry)}("
    end = ")" if source.is_class else f") -> {_type(source.returns)}"
    line = start + ", ".join(words) + end
    if len(line) > _WIDTH:
        line = "\n".join([start, *(f"    {word}," for word in words), end])
    decorators = sorted(source.labels & {"classmethod", "staticmethod"})
    if "dataclass" in source.labels:
        decorators.append("dataclass(frozen=True)" if "frozen=True" in str(source.decorators[0].value) else "dataclass")
    return "".join(f"@{decorator}\n" for decorator in decorators) + line


def _default(value):
    """A constant's value in place of its name, and dots for what is computed."""
    if isinstance(value, griffe.ExprName) and (constant := _find(value.canonical_path)) and constant.is_attribute:
        return _default(constant.value)
    return "..." if isinstance(value, griffe.ExprCall | griffe.ExprName) else value


def _type(annotation):
    return re.sub(r"\b_(?=[A-Z])|\b_\w+\.", "", str(annotation))


def _definition(alias):
    """What a type alias stands for, with any unexported alias in it spelled out."""
    words = []
    for word in alias.value.iterate(flat=True):
        inner = isinstance(word, griffe.ExprName) and _find(word.canonical_path)
        is_private = inner and inner.is_attribute and inner.name not in _exports("_api")
        words.append(_definition(inner) if is_private else str(word))
    return "".join(words)


def _commands():
    """The usage of each command. The flags that most of them share are listed once."""
    usages = {name: [_usage(one) for one in command.params] for name, command in sorted(cli.commands.items())}
    uses = Counter(word for words in usages.values() for word in words)
    shared = [word for word, count in uses.items() if count > len(usages) / 2]
    lines = [["sts-sdk", *map(_usage, cli.params)]]
    for name, words in usages.items():
        is_shared = set(shared) <= set(words)
        own = [word for word in words if word not in shared] if is_shared else words
        lines.append(["sts-sdk", name, *own, *["[SETTINGS]"] * is_shared])
    wrapped = (_item(" ".join(line), bullet="").replace("\n", "\n    ") for line in (*lines, ["SETTINGS:", *shared]))
    return "```text\n" + "\n".join(wrapped) + "\n```"


def _usage(parameter):
    if isinstance(parameter, click.Argument):
        word = parameter.name.upper() + ("..." if parameter.nargs == -1 else "")
    else:
        word = "|".join(parameter.opts + parameter.secondary_opts)
        if not parameter.is_flag:
            word += f"={'|'.join(getattr(parameter.type, 'choices', ['VALUE']))}"
            word += f"({parameter.default})" if isinstance(parameter.default, str | int | float) else ""
    return word if parameter.required else f"[{word}]"


def _section(section):
    kind = section.kind.value
    if kind == "text":
        return section.value
    if kind in ("returns", "yields"):
        return _item(f"**{kind.title()}:** {section.value[0].description}", bullet="")
    if kind == "admonition":  # a list under a title of our own, such as "Any call can raise"
        items = [item.partition(": ") for item in re.split(r"\n(?! )", section.value.description)]
        return _list(section.title, [(names.replace(", ", "`, `"), None, text) for names, _, text in items])
    if kind == "raises":
        return _list("Raises", [(item.annotation, None, item.description) for item in section.value])
    items = [(item.name, item.annotation if kind == "attributes" else None, item.description) for item in section.value]
    return _list(_SECTION_TITLES.get(kind, kind.title()), items)


def _list(title, items):
    lines = [_item(f"`{name}`{f' (`{_type(kind)}`)' if kind else ''}: {text}") for name, kind, text in items]
    return "\n".join([f"**{title}:**", "", *lines])


def _item(text, bullet="- "):
    options = {"break_long_words": False, "break_on_hyphens": False, "subsequent_indent": " " * len(bullet)}
    return textwrap.fill(bullet + " ".join(text.split()), _WIDTH, **options)


def _code(text):
    return f"```py\n{text}\n```"  # not `python`, which marks a snippet that the tests run


def _name(entry):
    return entry.title.rpartition(".")[2]


def anchors(headings):
    """Each heading's anchor, as GitHub makes it. `Client.credentials` and `ClientCredentials` differ by a number."""
    seen, result = Counter(), {}
    for heading in headings:
        anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
        result[heading] = f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1
    return result


@cache
def _page_anchors():
    titles = []
    for title, (_, entries) in chapters().items():
        titles.append(title)
        for entry in entries:
            titles += [entry.title, *(one.title for one in entry.members if one.source.is_function)]
    return anchors(titles)


def _link(title, text=None):
    return f"[{text or title}](#{_page_anchors()[title]})"


def _links(entries):
    return ", ".join(_link(entry.title, _name(entry)) for entry in entries)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
