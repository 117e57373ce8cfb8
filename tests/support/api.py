"""The public API as it is at run time."""

import importlib
import inspect
import typing
from functools import cached_property

from sts_sdk.testing._pytest import plugin

MODULES = ["sts_sdk", "sts_sdk.blocking", "sts_sdk.interop", "sts_sdk.interop.fastapi", "sts_sdk.testing"]
# The SDK builds these itself, so their constructors are private.
NOT_BUILT_BY_USERS = {
    "Bucket",
    "Faults",
    "Identity",
    "Listing",
    "LoggedRequest",
    "Notifications",
    "Object",
    "ObjectInfo",
    "ObjectStream",
    "TokenSource",
}
# The special methods behind `with`, `for`, `await` and calls. Python generates different others in each version.
PROTOCOLS = {
    f"__{name}__" for name in ("aenter", "aexit", "aiter", "anext", "await", "call", "enter", "exit", "iter", "next")
}


def exports():
    """Every exported object, by its full public name."""
    modules = map(importlib.import_module, MODULES)
    return {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in sorted(module.__all__)}


def is_alias(exported):
    return typing.get_origin(exported) is not None


def members(cls):
    """A class's public members, including those of private bases. An attribute that is only annotated is None."""
    found = {}
    for owner in reversed(_own_classes(cls)):
        found |= dict.fromkeys(inspect.get_annotations(owner)) | dict(vars(owner))
    public = sorted(name for name in found if not name.startswith("_") or name in PROTOCOLS)
    return {name: getattr(found[name], "__func__", found[name]) for name in public}


def is_property(member):
    return isinstance(member, property | cached_property)


def fixtures():
    """The pytest plugin's fixtures, as plain functions."""
    return {name: inspect.unwrap(value) for name, value in sorted(vars(plugin).items()) if name.startswith("sts_")}


def _is_ours(cls):
    return cls.__module__.partition(".")[0] == "sts_sdk"


def _public_bases(cls):
    """The nearest bases that a user can name: exported classes, and built-in ones such as `ValueError`."""
    exported = list(exports().values())
    named = [base for base in cls.__mro__[1:-1] if base in exported or base.__module__ == "builtins"]
    return [base for base in named if not any(base in other.__mro__[1:] for other in named)]


def _own_classes(cls):
    """The class and its private bases. What a public base defines is listed under that base."""
    listed_elsewhere = {ancestor for base in _public_bases(cls) for ancestor in base.__mro__}
    return [owner for owner in cls.__mro__ if _is_ours(owner) and owner not in listed_elsewhere]
