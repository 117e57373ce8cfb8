"""Runs the user's own program for a token, or for credentials. Its arguments and output never reach an error."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys

from .._core.reply_parsing import excerpt
from ..errors import ExchangeMisconfigured, ExchangeUnavailable, InvalidArgument
from ..models import Credentials
from . import tokens
from .context import Context
from .external import ExternalCredentials

_MAX_OUTPUT = 1 << 20
_PROMPT_SECONDS = 300
_RUNNING = "STS_SDK_RUNNING_PROFILES"


class Command:
    """A command line, split as a shell would, and run without one."""

    def __init__(self, line: str, name: str):
        try:
            self._words = shlex.split(line, posix=os.name != "nt")
        except ValueError:
            raise InvalidArgument(f"{name} has a quote that is not closed") from None
        if not self._words or "\0" in line:
            raise InvalidArgument(f"{name} names no program")
        if re.match(r"\w+=", self._words[0]) or {"|", "||", "&&", ">", "<"} & set(line.split()) & set(self._words):
            raise InvalidArgument(f"{name} is not run by a shell: put it inside sh -c '...'")
        self._line, self.name = line, f"{name} ({excerpt(self._words[0])})"

    async def output(self, context: Context, **variables: str) -> str:
        """Its stdout. Its stderr is ours. At a terminal it may prompt; elsewhere it has the client's timeout."""
        is_at_terminal, started = any(map(os.isatty, (0, 1, 2))), list[subprocess.Popen[bytes]]()
        is_own_group = os.name != "nt" and not is_at_terminal

        def run() -> bytes:
            try:
                child = subprocess.Popen(
                    self._line if os.name == "nt" else self._words,
                    stdin=None if os.isatty(0) else subprocess.DEVNULL,  # piped input is our caller's data
                    stdout=subprocess.PIPE,
                    env=os.environ | variables,
                    start_new_session=is_own_group,
                )
            except OSError as error:
                raise ExchangeMisconfigured(f"cannot run {self.name}: {error.strerror}") from None
            with child:
                started.append(child)
                assert child.stdout is not None
                if len(printed := child.stdout.read(_MAX_OUTPUT + 1)) > _MAX_OUTPUT:
                    stop()
                    raise ExchangeMisconfigured(f"{self.name} printed over {_MAX_OUTPUT:,} bytes")
            if child.returncode:
                raise ExchangeUnavailable(f"{self.name} exited with {child.returncode}: its stderr may say why")
            return printed

        def stop() -> None:
            if started and started[0].returncode is None:
                with contextlib.suppress(OSError):
                    os.killpg(started[0].pid, signal.SIGKILL) if is_own_group else started[0].kill()

        try:
            printed: bytes = await context.call_user(self.name, run, at_least=_PROMPT_SECONDS * is_at_terminal)
        finally:
            stop()
        return printed.decode("utf-8-sig", errors="replace")


class TokenCommand(tokens.TokenSource):
    """A program that prints a token. It runs for each exchange."""

    def __init__(self, line: str):
        self._command = Command(line, "--token-command")

    async def _fetch(self, context: Context) -> str:
        return tokens.clean(await self._command.output(context), f"the output of {self._command.name}")


class ProcessCredentials(ExternalCredentials):
    """A profile's `credential_process`."""

    __slots__ = ("_command", "_profile")

    _action = "CredentialProcess"

    def __init__(self, line: str, profile: str):
        self._command, self._profile = Command(line, f"the credential_process of profile {profile!r}"), profile
        super().__init__(self._command.name)

    async def _fetch(self, context: Context) -> Credentials:
        running = f"{os.environ.get(_RUNNING, '')}\n{self._profile}"
        printed = await self._command.output(context, **{_RUNNING: running})
        with contextlib.suppress(ValueError, RecursionError, AttributeError):
            if (fields := json.loads(printed)).get("Version") == 1:
                return self._read(fields, context)
        raise ExchangeMisconfigured(f'{self._source} must print one JSON object, with "Version": 1')


def is_this_process(line: str, profile: str | None) -> bool:
    """Whether this program runs as the profile's `credential_process`, which would then call itself for ever."""
    ours = sys.argv[1:]
    with contextlib.suppress(ValueError):
        if ours[:1] == ["credentials"] and shlex.split(line)[-len(ours) :] == ours:
            return True
    return profile in os.environ.get(_RUNNING, "").split("\n")
