"""Lists the public API, one line for each name. `scripts/snapshot-api` writes the list to tests/unit/api.txt."""

import dataclasses
import importlib
import inspect
import typing
from functools import cached_property
from pathlib import Path

import click

from sts_sdk._cli.commands import cli
from sts_sdk.testing._pytest import plugin

SNAPSHOT = Path(__file__).parents[1] / "unit/api.txt"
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
}
# The special methods behind `with`, `for`, `await` and calls. Python generates different others in each version.
PROTOCOLS = {
    f"__{name}__" for name in ("aenter", "aexit", "aiter", "anext", "await", "call", "enter", "exit", "iter", "next")
}


def exports():
    """Every exported object, by its full public name."""
    modules = map(importlib.import_module, MODULES)
    return {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in sorted(module.__all__)}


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


def describe():
    lines = []
    for name, exported in exports().items():
        lines += _class_lines(name, exported) if inspect.isclass(exported) else [_function_line(name, exported)]
    lines += [f"fixture {name}" for name in fixtures()]
    lines += [_command_line("sts-sdk", cli)]
    lines += [_command_line(f"sts-sdk {name}", command) for name, command in sorted(cli.commands.items())]
    return "\n".join(lines) + "\n"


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


def _class_lines(name, cls):
    is_dataclass = dataclasses.is_dataclass(cls)
    kind = "class" if not is_dataclass else "frozen dataclass" if cls.__dataclass_params__.frozen else "dataclass"
    constructors = [key for owner in _own_classes(cls) for key in ("__init__", "__new__") if key in vars(owner)]
    is_built_by_users = constructors and cls.__name__ not in NOT_BUILT_BY_USERS
    parameters = _parameters(getattr(cls, constructors[0]), skip=1) if is_built_by_users else ""
    bases = ", ".join(base.__name__ for base in _public_bases(cls))
    yield f"{kind} {name}{parameters}" + (f" extends {bases}" if bases else "")
    found = members(cls)
    if attributes := [key for key, member in found.items() if not inspect.isfunction(member)]:
        yield f"    attributes {', '.join(attributes)}"
    for key, member in found.items():
        if inspect.isfunction(member):
            decorator = type(inspect.getattr_static(cls, key))
            prefix = f"{decorator.__name__} " if decorator in (classmethod, staticmethod) else ""
            yield f"    {prefix}{_function_line(f'{cls.__name__}.{key}', member, skip=decorator is not staticmethod)}"


def _function_line(name, function, skip=0):
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return f"{'async def' if is_async else 'def'} {name}{_parameters(function, skip)}"


def _parameters(function, skip):
    """The signature without annotations. `**options: Unpack[SomeTypedDict]` becomes `**{its, keys}`."""
    shown, options = [], None
    for parameter in list(inspect.signature(function).parameters.values())[skip:]:
        annotation = parameter.annotation
        if isinstance(annotation, str) and "Unpack[" in annotation:
            annotation = eval(annotation, inspect.unwrap(function).__globals__)
        if typing.get_origin(annotation) is typing.Unpack:
            [keys] = typing.get_args(annotation)
            names = sorted([*keys.__optional_keys__, *(f"{key} (required)" for key in keys.__required_keys__)])
            options = f"**{parameter.name})", f"**{{{', '.join(names)}}})"
        shown.append(parameter.replace(annotation=parameter.empty, default=_default(parameter.default)))
    text = str(inspect.Signature(shown))
    return text.replace(*options) if options else text


class _Opaque:
    """Stands for a default whose repr could hold an address or a private name."""

    def __repr__(self):
        return "..."


def _default(value):
    is_literal = isinstance(value, str | bytes | int | float | tuple | None)
    return value if is_literal or value is inspect.Parameter.empty else _Opaque()


def _command_line(name, command):
    words = []
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            word = parameter.name.upper() + ("..." if parameter.nargs == -1 else "")
        else:
            word = "|".join(parameter.opts + parameter.secondary_opts)
            if not parameter.is_flag:
                word += f" {'|'.join(getattr(parameter.type, 'choices', ['VALUE']))}"
                word += f"={parameter.default}" if isinstance(parameter.default, str | int | float) else ""
        words.append(word if parameter.required else f"[{word}]")
    return " ".join(["command", name, *words])


if __name__ == "__main__":
    SNAPSHOT.write_text(describe())
