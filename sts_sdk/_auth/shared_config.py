"""Reads the profiles in AWS's shared config and credentials files."""

import contextlib
import os
import shlex
from collections.abc import Mapping

from ..errors import InvalidArgument

Section = dict[str, str]
_MAX_FILE = 16 << 20


class SharedConfig:
    """Both files. A nested setting is named with a dot, as in `s3.endpoint_url`."""

    def __init__(self, variables: Mapping[str, str]):
        config = variables.get("AWS_CONFIG_FILE", "~/.aws/config")
        self.paths = config, variables.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")
        self.config, self.credentials = map(read_sections, self.paths)
        self.profiles: dict[str, Section] = {}
        self.services: dict[str, Section] = {}
        for title, section in self.config.items():
            with contextlib.suppress(ValueError):  # a section of another kind
                kind, name = ("profile", title) if title == "default" else shlex.split(title)
                {"profile": self.profiles, "services": self.services}.get(kind, {})[name] = section
        for name, section in self.credentials.items():
            self.profiles[name] = self.profiles.get(name, {}) | section

    def no_such_profile(self, name: str) -> InvalidArgument:
        """The error for a profile that neither file has."""
        hint = f"They have {', '.join(map(repr, self.profiles)):.300}" if self.profiles else "They have none"
        if name in self.config or f"profile {name}" in self.credentials:
            hint = f"Its title must be [profile {name}] in the first, and [{name}] in the second"
        return InvalidArgument(f"profile {name!r} is no saved login, and not in {' or '.join(self.paths)}. {hint}")


def read_sections(path: str) -> dict[str, Section]:
    """An INI file's sections, if it exists. An error never quotes a line, which may hold a key."""
    if not os.path.isfile(path := os.path.expanduser(os.path.expandvars(path))):
        return {}
    import configparser  # slow to import

    parser = configparser.RawConfigParser()
    try:
        if os.path.getsize(path) > _MAX_FILE:
            raise InvalidArgument(f"{path} is larger than the limit of {_MAX_FILE:,} bytes")
        with open(path, encoding="utf-8-sig") as file:
            parser.read_file(file)
        return {title.strip(): _flattened(parser[title]) for title in parser.sections()}
    except OSError as error:
        problem = error.strerror
    except UnicodeError:
        problem = "save it as UTF-8"
    except (configparser.DuplicateSectionError, configparser.DuplicateOptionError) as error:
        problem = f"line {error.lineno} repeats a section or setting"
    except configparser.ParsingError as error:
        problem = f"line {getattr(error, 'lineno', 0) or error.errors[0][0]} is not `name = value` under a [section]"
    raise InvalidArgument(f"cannot read {path}: {problem}")


def _flattened(section: Mapping[str, str]) -> Section:
    flat: Section = {}
    for name, value in section.items():
        if value.startswith("\n"):
            lines = (line.partition("=") for line in value.splitlines())
            flat |= {f"{name}.{inner.strip()}": text.strip() for inner, _, text in lines}
        else:
            flat[name] = value
    return {name: value for name, value in flat.items() if value}
