"""Organizations, the people and service identities in them, and people's API keys."""

import hashlib
import secrets
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import asyncpg

from tickbook.core.errors import Conflict
from tickbook.core.identity import Secrets
from tickbook.store.database import Connection, Sql
from tickbook.store.ids import new_id
from tickbook.store.vault import Vault

Role = Literal["owner", "admin", "member"]

_RANK: dict[Role, int] = {"member": 0, "admin": 1, "owner": 2}
_KEY_COLUMNS = "id, identity_id, name, created_at, revoked_at"
_CALLERS = """
    SELECT who.id, who.org_id, who.name, who.role, who.operator, key.id AS key_id
    FROM api_keys AS key JOIN identities AS who ON who.id = key.identity_id
    WHERE key.revoked_at IS NULL AND NOT who.disabled"""


@dataclass(frozen=True)
class Organization:
    id: str
    name: str
    created_at: datetime


@dataclass(frozen=True)
class Identity:
    id: str
    org_id: str
    name: str
    role: Role | None
    """A person has a role, and a service identity has none."""
    operator: bool
    disabled: bool
    secrets: bytes | None = field(repr=False)
    """Encrypted. `decrypt_secrets` reads them."""
    created_at: datetime
    access_reset_at: datetime | None


@dataclass(frozen=True)
class ApiKey:
    id: str
    identity_id: str
    name: str
    created_at: datetime
    revoked_at: datetime | None


@dataclass(frozen=True)
class Caller:
    """A person, and the API key that they came with."""

    id: str
    org_id: str
    name: str
    role: Role
    operator: bool
    key_id: str

    def ranks_as(self, role: Role) -> bool:
        return _RANK[self.role] >= _RANK[role]


async def create_organization(connection: Connection, name: str) -> Organization:
    try:
        (row,) = await connection.fetch(
            "INSERT INTO organizations (id, name) VALUES ($1, $2) RETURNING id, name, created_at",
            new_id("org"),
            name,
        )
    except asyncpg.UniqueViolationError:
        raise Conflict("an organization has this name", code="name_taken", field="name") from None
    return Organization(**row)


async def organizations(sql: Sql, only: str | None = None) -> list[Organization]:
    rows = await sql.fetch(
        """SELECT id, name, created_at FROM organizations WHERE id = coalesce($1, id)
           ORDER BY created_at DESC""",
        only,
    )
    return [Organization(**row) for row in rows]


async def create(
    connection: Connection, org_id: str, name: str, role: Role | None, *, operator: bool = False
) -> Identity:
    try:
        (row,) = await connection.fetch(
            """INSERT INTO identities (id, org_id, name, role, operator)
               VALUES ($1, $2, $3, $4, $5) RETURNING *""",
            new_id("mem" if role else "svc"),
            org_id,
            name,
            role,
            operator,
        )
    except asyncpg.UniqueViolationError:
        taken = "a member or an identity has this name"
        raise Conflict(taken, code="name_taken", field="name") from None
    return Identity(**row)


async def find(sql: Sql, org_id: str, id_or_name: str) -> Identity | None:
    row = await sql.fetchrow(
        "SELECT * FROM identities WHERE org_id = $1 AND $2 IN (id, name) ORDER BY id <> $2",
        org_id,
        id_or_name,
    )
    return Identity(**row) if row else None


async def first_owner(sql: Sql) -> Identity | None:
    row = await sql.fetchrow("SELECT * FROM identities WHERE operator ORDER BY created_at")
    return Identity(**row) if row else None


async def of_organization(sql: Sql, org_id: str) -> list[Identity]:
    rows = await sql.fetch(
        "SELECT * FROM identities WHERE org_id = $1 ORDER BY created_at DESC", org_id
    )
    return [Identity(**row) for row in rows]


async def set_role(sql: Sql, identity_id: str, role: Role) -> None:
    await sql.execute("UPDATE identities SET role = $2 WHERE id = $1", identity_id, role)


async def set_disabled(sql: Sql, identity_id: str, disabled: bool) -> None:
    """Disabling revokes a person's keys, so that enabling revives none of them."""
    await sql.execute(
        """WITH revoked AS (UPDATE api_keys SET revoked_at = coalesce(revoked_at, now())
                            WHERE identity_id = $1 AND $2)
           UPDATE identities SET disabled = $2 WHERE id = $1""",
        identity_id,
        disabled,
    )


async def set_secrets(sql: Sql, vault: Vault, identity_id: str, held: Secrets) -> None:
    encrypted = vault.encrypt(held.model_dump_json().encode(), identity_id)
    await sql.execute("UPDATE identities SET secrets = $2 WHERE id = $1", identity_id, encrypted)


def decrypt_secrets(vault: Vault, identity_id: str, encrypted: bytes | None) -> Secrets:
    if encrypted is None:
        return Secrets()
    return Secrets.model_validate_json(vault.decrypt(encrypted, identity_id))


async def reset_access(connection: Connection, person_id: str) -> None:
    """Revoke a person's keys and erase their secrets, and enable them if they were removed."""
    await set_disabled(connection, person_id, True)
    await connection.execute(
        """UPDATE identities SET disabled = false, secrets = NULL,
               access_reset_at = clock_timestamp() WHERE id = $1""",
        person_id,
    )


async def issue_key(sql: Sql, person: Identity, name: str) -> tuple[ApiKey, str]:
    """The key, and its token, of which only a digest is kept."""
    token = f"tbk_{secrets.token_urlsafe(32)}"
    (row,) = await sql.fetch(
        f"""INSERT INTO api_keys (id, org_id, identity_id, name, token_sha256)
            VALUES ($1, $2, $3, $4, $5) RETURNING {_KEY_COLUMNS}""",
        new_id("key"),
        person.org_id,
        person.id,
        name,
        _digest(token),
    )
    return ApiKey(**row), token


async def keys(sql: Sql, org_id: str) -> list[ApiKey]:
    rows = await sql.fetch(
        f"SELECT {_KEY_COLUMNS} FROM api_keys WHERE org_id = $1 ORDER BY created_at DESC", org_id
    )
    return [ApiKey(**row) for row in rows]


async def revoke_key(sql: Sql, key_id: str) -> ApiKey:
    (row,) = await sql.fetch(
        f"""UPDATE api_keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1
            RETURNING {_KEY_COLUMNS}""",
        key_id,
    )
    return ApiKey(**row)


async def caller_with_token(sql: Sql, token: str) -> Caller | None:
    row = await sql.fetchrow(f"{_CALLERS} AND key.token_sha256 = $1", _digest(token))
    return Caller(**row) if row else None


async def caller_with_key(sql: Sql, key_id: str) -> Caller | None:
    row = await sql.fetchrow(f"{_CALLERS} AND key.id = $1", key_id)
    return Caller(**row) if row else None


def _digest(token: str) -> bytes:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).digest()
