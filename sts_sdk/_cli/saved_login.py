"""The file in which `login` keeps a refresh token, and the token source that spends it."""

import contextlib
import dataclasses
import json
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from .._auth.context import Context
from .._auth.oidc.grants import RefreshToken
from .._base.threads import off_loop
from ..errors import ExchangeMisconfigured, ExchangeUnavailable, TokenRejected

VERSION = 1
_LOCK_SECONDS = 120


@dataclasses.dataclass(frozen=True)
class SavedLogin:
    """A sign-in at a provider, and the store that it was made for."""

    issuer: str
    client_id: str
    scope: str
    subject: str | None
    refresh_token: str = dataclasses.field(repr=False)
    endpoints: list[str]
    sts_endpoint: str | None
    region: str | None
    ca_bundle: str | None
    role_arn: str | None
    session_name: str | None
    duration: int | None
    policy: str | None


def path() -> Path:
    """Where the login is kept."""
    folder = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(folder if os.path.isabs(folder) else os.path.expanduser("~/.config"), "sts-sdk", "login.json")


def read(*, ignore_damage: bool = False) -> SavedLogin | None:
    """The saved login, if there is one. It needs no lock, as the file is only ever replaced whole."""
    try:
        fields = json.loads(path().read_bytes())
        if (version := fields["version"]) > VERSION:
            raise ExchangeMisconfigured(
                f"{path()} is of version {version}, from a newer sts-sdk: upgrade this one, or delete the file"
            )
        values = {field.name: fields[field.name] for field in dataclasses.fields(SavedLogin)}
        if not all(_fits(values[field.name], field.type) for field in dataclasses.fields(SavedLogin)):
            raise ValueError
        return SavedLogin(**values)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, LookupError, TypeError):
        if ignore_damage:  # the file holds no login, so nothing is lost by replacing it
            return None
        raise ExchangeMisconfigured(
            f"{path()} is damaged: run `sts-sdk login` with --issuer and --client-id, or `sts-sdk logout`"
        ) from None


def _fits(value: object, kind: object) -> bool:
    if kind == list[str]:
        return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)
    return isinstance(value, kind)  # type: ignore[arg-type]


def write(login: SavedLogin) -> None:
    """Replace the file atomically. Hold the lock."""
    try:
        descriptor, temporary = tempfile.mkstemp(dir=path().parent, prefix=".login-")  # its mode is 0600
        try:
            with open(descriptor, "w") as file:
                json.dump({"version": VERSION, **dataclasses.asdict(login)}, file, indent=2)
                file.flush()
                os.fsync(descriptor)
            os.replace(temporary, path())
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        raise ExchangeUnavailable(f"cannot save the login in {path()}: {error.strerror}") from None


@contextlib.asynccontextmanager
async def locked() -> AsyncIterator[None]:
    """Keep other commands from the file. This polls, so that the wait can be cancelled."""
    from filelock import AsyncFileLock, Timeout  # slow to import, and most commands have no login

    await off_loop(_make_folder)
    lock = AsyncFileLock(path().with_suffix(".lock"), _LOCK_SECONDS, mode=0o600, run_in_executor=False)
    try:
        async with lock:
            yield
    except Timeout:
        raise ExchangeUnavailable(f"another sts-sdk has held {lock.lock_file} for {_LOCK_SECONDS} s") from None


def _make_folder() -> None:
    path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path().parent.chmod(0o700)


class SavedToken(RefreshToken):
    """Reads, spends and replaces the saved refresh token under one lock, since a rotated one works only once."""

    def __init__(self, login: SavedLogin):
        super().__init__(login.issuer, login.client_id, login.refresh_token, on_rotate=self._store)
        self._login = login

    def _store(self, refresh_token: str) -> None:
        write(login := dataclasses.replace(self._login, refresh_token=refresh_token))
        self._login = login

    async def _fetch(self, context: Context) -> str:
        await self._provider.discover(context)
        async with locked():
            ours, saved = self._login, await off_loop(read)
            if saved is None or _user(saved) != _user(ours):
                raise TokenRejected("the saved login was removed, or replaced by another user's, while this ran")
            self._login = saved
            if saved.refresh_token != ours.refresh_token:  # or else keep one that we have yet to save
                self._refresh_token, self._is_unsaved = saved.refresh_token, False
            try:
                return await super()._fetch(context)
            except TokenRejected as error:
                message = f"the saved login at {saved.issuer} has ended ({error.code}): run `sts-sdk login` again"
                raise TokenRejected(message, status=error.status, code=error.code) from None


def _user(login: SavedLogin) -> tuple[str | None, ...]:
    return login.issuer, login.client_id, login.subject
