"""The `sts-sdk` command."""

import signal
import sys
from typing import NoReturn

from .._base.extras import needs_extra
from ..errors import BatchError, Error
from .output import allow_any_name, say, say_failures


def main() -> None:
    """The entry point. An error prints one line, after one for each failed key, and exits with a non-zero code."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # like Ctrl-C, it aborts uploads and cleans up
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, _hang_up)
    allow_any_name()
    try:
        with needs_extra("cli"):
            import click

            from .commands import cli
        try:
            # On Windows click would expand `--exclude "*.env"` to the files of the working folder.
            sys.exit(cli(prog_name="sts-sdk", standalone_mode=False, windows_expand_args=False))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(2)
        except click.ClickException as error:
            _fail(error.format_message(), error.exit_code)
        except click.Abort:
            _fail("interrupted", 130)
    except (Error, OSError, ModuleNotFoundError) as error:
        if isinstance(error, BatchError):
            say_failures(error)
        _fail(str(error), 1)


def _hang_up(number: int, frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # the terminal and the shell each send one, and a second would end clean-up
    raise KeyboardInterrupt


def _fail(message: str, code: int) -> NoReturn:
    say(message)
    sys.exit(code)
