"""Who is signed in, and who shares what. In your app, an identity provider and a database do this."""

import secrets
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Depends, Path
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from sts_sdk import Client, TokenRejected

Name = Literal["alice", "bob"]
Album = Annotated[str, Path(pattern=r"^[\w -]{1,40}$")]  # it goes into a policy, so it has no wildcard


class Share(NamedTuple):
    owner: str
    album: str
    guest: str


class Accounts:
    def __init__(self):
        self.sessions: dict[str, str] = {}  # the user's name, by a token's `sid`
        self.shares: dict[Share, str] = {}  # sharing again makes a new id, so revoked links stay dead

    def name_of(self, claims) -> str:
        if claims.get("sid") not in self.sessions:
            raise TokenRejected("this session has ended")
        return claims["sub"]

    def share_id(self, owner, album, guest) -> str | None:
        return self.shares.get(Share(owner, album, guest))

    async def allows_link(self, key: str, share_id: str | None) -> bool:
        """A guest's links carry the id of their share, and an owner's carry none."""
        return share_id is None or share_id in self.shares.values()

    def remove(self, name: str) -> None:
        self.sessions = {sid: user for sid, user in self.sessions.items() if user != name}
        self.shares = {share: id for share, id in self.shares.items() if name not in (share.owner, share.guest)}


def account_routes(store: Client, accounts: Accounts, issue_token: Callable[..., str]) -> APIRouter:
    async def caller(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
        return accounts.name_of(await store.verify(bearer.credentials))

    router, Caller = APIRouter(), Annotated[str, Depends(caller)]

    @router.post("/sign-in/{name}")
    async def sign_in_with_no_password(name: Name):
        accounts.sessions[sid := secrets.token_urlsafe()] = name
        return {"name": name, "token": issue_token(name, sid=sid)}

    @router.get("/shares")
    async def list_shares(me: Caller):
        return [share._asdict() for share in accounts.shares if me in (share.owner, share.guest)]

    @router.put("/shares/{album}/{guest}")
    async def share(me: Caller, album: Album, guest: Name):
        accounts.shares.setdefault(Share(me, album, guest), secrets.token_urlsafe(9))

    @router.delete("/shares/{album}/{guest}")
    async def revoke(me: Caller, album: Album, guest: Name):
        accounts.shares.pop(Share(me, album, guest), None)

    return router
