"""Organizations, the people and service identities in them, and people's API keys."""

import hashlib
import secrets
from typing import Literal

import asyncpg

from tickbook.core.errors import Conflict
from tickbook.core.identity import Secrets
from tickbook.store.database import Connection, Row, Sql
from tickbook.store.ids import new_id
from tickbook.store.vault import Vault

Role = Literal["owner", "admin", "member"]

_CALLERS = """
    SELECT who.id, who.org_id, who.name, who.role, who.operator, key.id AS key_id
    FROM api_keys AS key JOIN identities AS who ON who.id = key.identity_id
    WHERE key.revoked_at IS NULL AND NOT who.disabled"""


async def create_organization(connection: Connection, name: str) -> Row:
    try:
        (row,) = await connection.fetch(
            "INSERT INTO organizations (id, name) VALUES ($1, $2) RETURNING *", new_id("org"), name
        )
    except asyncpg.UniqueViolationError:
        raise Conflict("an organization has this name", code="name_taken", field="name") from None
    return row


async def organizations(sql: Sql, only: str | None = None) -> list[Row]:
    return await sql.fetch(
        "SELECT * FROM organizations WHERE id = coalesce($1, id) ORDER BY created_at DESC", only
    )


async def create(
    connection: Connection, org_id: str, name: str, role: Role | None, *, operator: bool = False
) -> Row:
    """A person has a role, and a service identity none."""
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
    return row


async def find(sql: Sql, org_id: str, id_or_name: str) -> Row | None:
    return await sql.fetchrow(
        "SELECT * FROM identities WHERE org_id = $1 AND $2 IN (id, name) ORDER BY id <> $2",
        org_id,
        id_or_name,
    )


async def first_owner(sql: Sql) -> Row | None:
    return await sql.fetchrow("SELECT * FROM identities WHERE operator ORDER BY created_at")


async def of_organization(sql: Sql, org_id: str) -> list[Row]:
    return await sql.fetch(
        "SELECT * FROM identities WHERE org_id = $1 ORDER BY created_at DESC", org_id
    )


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
    sealed = vault.encrypt(held.model_dump_json().encode(), identity_id)
    await sql.execute("UPDATE identities SET secrets = $2 WHERE id = $1", identity_id, sealed)


def secrets_of(vault: Vault, identity_id: str, row: Row) -> Secrets:
    if row["secrets"] is None:
        return Secrets()
    return Secrets.model_validate_json(vault.decrypt(row["secrets"], identity_id))


async def issue_key(sql: Sql, person: Row, name: str) -> tuple[Row, str]:
    """The key's row, and its token, of which only a digest is kept."""
    token = f"tbk_{secrets.token_urlsafe(32)}"
    (row,) = await sql.fetch(
        """INSERT INTO api_keys (id, org_id, identity_id, name, token_sha256)
           VALUES ($1, $2, $3, $4, $5) RETURNING *""",
        new_id("key"),
        person["org_id"],
        person["id"],
        name,
        _digest(token),
    )
    return row, token


async def keys(sql: Sql, org_id: str) -> list[Row]:
    return await sql.fetch(
        "SELECT * FROM api_keys WHERE org_id = $1 ORDER BY created_at DESC", org_id
    )


async def revoke_key(sql: Sql, key_id: str) -> Row:
    (row,) = await sql.fetch(
        "UPDATE api_keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1 RETURNING *",
        key_id,
    )
    return row


async def caller_with_token(sql: Sql, token: str) -> Row | None:
    return await sql.fetchrow(f"{_CALLERS} AND key.token_sha256 = $1", _digest(token))


async def caller_with_key(sql: Sql, key_id: str) -> Row | None:
    return await sql.fetchrow(f"{_CALLERS} AND key.id = $1", key_id)


def _digest(token: str) -> bytes:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).digest()
