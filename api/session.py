"""Who is calling, and what every operation needs on their behalf."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import TypeAdapter
from temporalio.client import Client

from tickbook.core.errors import Forbidden, Invalid, NotFound, PreconditionFailed, Unauthenticated
from tickbook.core.quoting import brief
from tickbook.service import Service
from tickbook.settings import Settings
from tickbook.store import idempotency, identities, schedules
from tickbook.store.database import Connection, Pool, Sql, take_turns, transaction
from tickbook.store.identities import Caller, Role
from tickbook.temporal.signals import Signals

T = TypeVar("T")

_LONGEST_IDEMPOTENCY_KEY = 255


@dataclass(frozen=True)
class Backend:
    service: Service
    temporal: Client
    signals: Signals


@dataclass(frozen=True)
class Session:
    backend: Backend
    caller: Caller
    request: Request | None = None
    response: Response | None = None

    @property
    def org_id(self) -> str:
        return self.caller.org_id

    @property
    def service(self) -> Service:
        return self.backend.service

    @property
    def settings(self) -> Settings:
        return self.service.settings

    @property
    def pool(self) -> Pool:
        return self.service.pool

    def require(self, role: Role) -> None:
        if not self.caller.ranks_as(role):
            raise Forbidden(f"this needs the role {role}, and yours is {self.caller.role}")

    def require_operator(self) -> None:
        if not self.caller.operator:
            raise Forbidden("only the service's operator may do this")

    async def schedule(self, id_or_name: str, sql: Sql | None = None) -> schedules.Schedule:
        found = await schedules.find(sql or self.pool, self.org_id, id_or_name)
        if found is None:
            raise NotFound(f"no schedule {brief(id_or_name)}")
        return found

    async def write(self, result: type[T], change: Callable[[Connection], Awaitable[T]]) -> T:
        """Make a change in one transaction, and only once for each `Idempotency-Key`."""
        request, vault, caller = self.request, self.service.vault, self.caller
        key = request and request.method == "POST" and request.headers.get("Idempotency-Key")
        if not (request and key):
            async with transaction(self.pool) as connection:
                return await change(connection)
        if len(key) > _LONGEST_IDEMPOTENCY_KEY:
            limit = f"has at most {_LONGEST_IDEMPOTENCY_KEY} characters"
            raise Invalid(limit, field="Idempotency-Key")
        asked = f"{request.url.path}?{request.url.query}\0".encode() + await request.body()
        digest, shape = hashlib.sha256(asked).digest(), TypeAdapter(result)
        async with transaction(self.pool) as connection:
            if earlier := await idempotency.begin(connection, self.org_id, caller.id, key, digest):
                return shape.validate_json(vault.decrypt(earlier, caller.id))
            outcome = await change(connection)
            # The result is stored encrypted, because it may hold a new token.
            encrypted = vault.encrypt(shape.dump_json(outcome), caller.id)
            await idempotency.finish(connection, caller.id, key, encrypted)
            return outcome

    async def lock_settings(self, connection: Connection) -> None:
        """Wait for other changes to this organization's settings, which this one must see."""
        await take_turns(connection, f"settings {self.org_id}")

    def tag(self, version: int) -> None:
        if self.response:
            self.response.headers["ETag"] = f'"{version}"'


def check_version(if_match: str | None, version: int) -> None:
    tags = {tag.strip().removeprefix("W/").strip('"') for tag in (if_match or "*").split(",")}
    if not tags & {"*", str(version)}:
        raise PreconditionFailed(
            f"it has been edited since: its version is now {version}", field="If-Match"
        )


_bearer = HTTPBearer(auto_error=False)


async def _authenticate(
    request: Request,
    response: Response,
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> Session:
    backend: Backend = request.app.state.backend
    if credentials is None:
        raise Unauthenticated("send an API key as `Authorization: Bearer TOKEN`")
    caller = await identities.caller_with_token(backend.service.pool, credentials.credentials)
    if caller is None:
        raise Unauthenticated("the API key is unknown or revoked")
    return Session(backend, caller, request, response)


Authenticated = Annotated[Session, Depends(_authenticate)]
