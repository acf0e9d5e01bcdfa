"""People at the console: their sign-in links, signed-in browsers and time zones."""

import hashlib
import secrets
from datetime import timedelta
from typing import Literal

from tickbook.store.database import Sql

Pass = Literal["link", "browser"]

LIFETIMES: dict[Pass, timedelta] = {"link": timedelta(minutes=15), "browser": timedelta(days=14)}

_MATCHES = "token_sha256 = $1 AND kind = $2 AND expires_at > now()"


def new_token() -> str:
    return secrets.token_urlsafe(32)


async def issue(sql: Sql, kind: Pass, key_id: str) -> str:
    """A token that stands for an API key for a while. Only its digest is kept."""
    token = new_token()
    await sql.execute(
        """WITH expired AS (DELETE FROM passes WHERE expires_at < now())
           INSERT INTO passes VALUES ($1, $2, $3, now() + $4::interval)""",
        *_lookup(kind, token),
        key_id,
        LIFETIMES[kind],
    )
    return token


async def key_behind(sql: Sql, kind: Pass, token: str, *, use_up: bool = False) -> str | None:
    query = f"SELECT key_id FROM passes WHERE {_MATCHES}"
    if use_up:
        query = f"DELETE FROM passes WHERE {_MATCHES} RETURNING key_id"
    key_id: str | None = await sql.fetchval(query, *_lookup(kind, token))
    return key_id


async def zone_of(sql: Sql, identity_id: str) -> str | None:
    query = "SELECT zone FROM viewer_zones WHERE identity_id = $1"
    name: str | None = await sql.fetchval(query, identity_id)
    return name


async def set_zone(sql: Sql, identity_id: str, name: str) -> None:
    await sql.execute(
        """INSERT INTO viewer_zones VALUES ($1, $2)
           ON CONFLICT (identity_id) DO UPDATE SET zone = $2""",
        identity_id,
        name,
    )


def _lookup(kind: Pass, token: str) -> tuple[bytes, Pass]:
    return hashlib.sha256(token.encode()).digest(), kind
