"""Identities, and the secrets that they hold for their runs. No reply has a secret in it."""

import re
from datetime import datetime
from typing import Annotated, Literal, Self

from fastapi import APIRouter
from pydantic import AfterValidator, AnyHttpUrl, BaseModel, Field, model_validator

from api.models.fields import Body, Document, Name
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, page_from_all
from api.session import Authenticated, Session
from tickbook.core.errors import Forbidden, NotFound, TooLarge
from tickbook.core.identity import Secrets, Storage
from tickbook.core.limits import KIB, size_in_words
from tickbook.core.quoting import brief
from tickbook.store import identities
from tickbook.store.database import Connection, Sql, transaction

router = APIRouter(tags=["identities"])

SECRETS_BYTES = 64 * KIB


def _endpoint(text: str) -> str:
    try:
        AnyHttpUrl(text)
    except ValueError:
        raise ValueError("must be a URL like https://s3.example.com:9000") from None
    return text


def _variables(env: dict[str, str | None]) -> dict[str, str | None]:
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,199}", name):
            raise ValueError("a variable's name has only letters, digits and _, and no digit first")
        if name.upper().startswith(("WBC_", "TICKBOOK_")):
            raise ValueError(f"{name}: names that begin with WBC_ or TICKBOOK_ are Tickbook's own")
        if value and re.search("[\0\ud800-\udfff]", value):
            raise ValueError(f"{name}: a value must be Unicode text with no NUL character")
    return env


_Variables = Annotated[dict[str, str | None], Field(fail_fast=True), AfterValidator(_variables)]
_Endpoint = Annotated[
    str, Field(pattern=r"^https?://[\w.:\[\]/~-]+$", max_length=500), AfterValidator(_endpoint)
]
_Key = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=8192)]


class StorageCredentials(Body):
    endpoint: _Endpoint | None = None
    region: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] | None = None
    access_key_id: _Key | None = None
    secret_access_key: _Key | None = None
    session_token: _Key | None = None

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        if (self.access_key_id is None) != (self.secret_access_key is None):
            raise ValueError("give both access_key_id and secret_access_key, or neither")
        return self


class IdentitySecrets(Body):
    storage: StorageCredentials | None = None
    connections: Document | None = Field(None, description="By name. Null removes that one.")
    env: _Variables | None = Field(None, description="For its runs. Null removes a variable.")
    plain: list[Annotated[str, Field(min_length=1, max_length=200)]] | None = Field(
        None,
        max_length=200,
        description="Further keys whose values are no secret. It replaces the earlier list.",
    )


class NewIdentity(IdentitySecrets):
    name: Name


class IdentityEdit(IdentitySecrets):
    disabled: bool | None = None


class StorageShown(BaseModel):
    endpoint: str | None
    region: str | None
    has_credentials: bool


class Identity(BaseModel):
    id: str
    name: str
    kind: Literal["person", "service"]
    disabled: bool
    storage: StorageShown
    connections: list[str]
    env: list[str]
    plain: list[str]
    created_at: datetime


@router.post("/identities", status_code=201)
async def create_identity(session: Authenticated, new: NewIdentity) -> Identity:
    """A service identity, which any admin may have a schedule run as."""
    session.require("admin")

    async def create(connection: Connection) -> Identity:
        row = await identities.create(connection, session.org_id, new.name, None)
        return await _update(session, connection, row, new)

    return await session.write(Identity, create)


@router.get("/identities")
async def list_identities(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Identity]:
    rows = await identities.of_organization(session.pool, session.org_id)
    return page_from_all(rows, limit, cursor, lambda row: _shown(session, row))


@router.get("/identities/{identity}")
async def get_identity(session: Authenticated, identity: str) -> Identity:
    """By id or name; `me` is your own."""
    return _shown(session, await _find(session, session.pool, identity))


@router.patch("/identities/{identity}")
async def edit_identity(session: Authenticated, identity: str, patch: IdentityEdit) -> Identity:
    """An admin changes a service identity's secrets, or their own."""
    session.require("admin")
    async with transaction(session.pool) as connection:
        await session.lock_settings(connection)
        return await _edit(session, connection, await _find(session, connection, identity), patch)


@router.delete("/identities/{identity}")
async def disable_identity(session: Authenticated, identity: str) -> Identity:
    """It is disabled, not erased, since receipts name it. Its schedules fail to start."""
    return await edit_identity(session, identity, IdentityEdit(disabled=True))


async def change_storage(session: Session, identity: str, changes: dict[str, str | None]) -> None:
    """Change some of the storage settings and keep the others, which the console cannot resend."""
    session.require("admin")
    async with transaction(session.pool) as connection:
        await session.lock_settings(connection)
        row = await _find(session, connection, identity)
        held = identities.decrypt_secrets(session.service.vault, row.id, row.secrets).storage
        storage = StorageCredentials.model_validate(held.model_dump() | changes)
        await _edit(session, connection, row, IdentityEdit(storage=storage))


async def _edit(
    session: Session, connection: Connection, row: identities.Identity, patch: IdentityEdit
) -> Identity:
    if row.role and (row.id != session.caller.id or patch.disabled is not None):
        raise Forbidden("only that person changes their secrets, and /v1/members removes them")
    if patch.disabled is not None:
        await identities.set_disabled(connection, row.id, patch.disabled)
    return await _update(session, connection, row, patch)


async def _update(
    session: Session, connection: Connection, row: identities.Identity, given: IdentitySecrets
) -> Identity:
    vault = session.service.vault
    held = identities.decrypt_secrets(vault, row.id, row.secrets)
    storage, connections = held.storage, held.connections | (given.connections or {})
    if "storage" in given.model_fields_set:
        storage = Storage(**given.storage.model_dump()) if given.storage else Storage()
    kept = {name: value for name, value in connections.items() if value is not None}
    plain = (given.plain or []) if "plain" in given.model_fields_set else held.plain
    env = {name: text for name, text in (held.env | (given.env or {})).items() if text is not None}
    secrets = Secrets(storage=storage, connections=kept, env=env, plain=sorted(set(plain)))
    if len(secrets.model_dump_json()) > SECRETS_BYTES:
        limit = size_in_words(SECRETS_BYTES)
        field = "env" if given.env else "connections"
        raise TooLarge(f"an identity's secrets are past the limit of {limit}", field=field)
    await identities.set_secrets(connection, vault, row.id, secrets)
    return _shown(session, await _find(session, connection, row.id))


async def _find(session: Session, sql: Sql, identity: str) -> identities.Identity:
    wanted = session.caller.id if identity == "me" else identity
    if row := await identities.find(sql, session.org_id, wanted):
        return row
    raise NotFound(f"no identity {brief(identity)}")


def _shown(session: Session, row: identities.Identity) -> Identity:
    held = identities.decrypt_secrets(session.service.vault, row.id, row.secrets)
    storage = held.storage
    return Identity(
        **vars(row),
        kind="person" if row.role else "service",
        storage=StorageShown(
            endpoint=storage.endpoint,
            region=storage.region,
            has_credentials=storage.access_key_id is not None,
        ),
        connections=sorted(held.connections),
        env=sorted(held.env),
        plain=held.plain,
    )
