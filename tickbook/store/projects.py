"""Projects, and the bundles that have been deployed to each."""

import json
from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import NamedTuple

from tickbook.store import catalog
from tickbook.store.database import Connection, Sql


class Bundle(NamedTuple):
    project: str
    sha256: str
    commit: str | None
    files: int
    size_bytes: int
    deployed_by: str
    deployed_at: datetime


class NewBundle(NamedTuple):
    sha256: str
    parts: list[str]
    size_bytes: int
    listing: dict[str, str]
    commit: str | None


_SELECT = f"SELECT {', '.join(Bundle._fields)} FROM bundles WHERE org_id = $1"
_CURRENT = f"{_SELECT} AND replaced_at IS NULL"


async def deploy(connection: Connection, org_id: str, name: str, new: NewBundle, by: str) -> None:
    await connection.execute(
        """UPDATE bundles SET replaced_at = clock_timestamp()
           WHERE org_id = $1 AND project = $2 AND replaced_at IS NULL""",
        org_id,
        name,
    )
    await connection.execute(
        """INSERT INTO bundles VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
           ON CONFLICT (org_id, project, sha256) DO UPDATE
           SET commit = $7, deployed_by = $8, deployed_at = clock_timestamp(),
               replaced_at = NULL""",
        *(org_id, name, new.sha256, new.parts, len(new.listing), new.size_bytes, new.commit, by),
    )
    await connection.execute(
        """INSERT INTO projects AS old VALUES ($1, $2, $3, $4) ON CONFLICT (org_id, name) DO UPDATE
           SET sha256 = $3, listing = $4, updated_at =
               CASE old.sha256 WHEN $3 THEN old.updated_at ELSE clock_timestamp() END""",
        *(org_id, name, new.sha256, json.dumps(new.listing)),
    )


async def remove(connection: Connection, org_id: str, name: str) -> None:
    """Its bundles stay, since receipts name them."""
    await connection.execute(
        """WITH gone AS (DELETE FROM projects WHERE org_id = $1 AND name = $2)
           UPDATE bundles SET replaced_at = clock_timestamp()
           WHERE org_id = $1 AND project = $2 AND replaced_at IS NULL""",
        org_id,
        name,
    )


async def current(sql: Sql, org_id: str, name: str) -> Bundle | None:
    row = await sql.fetchrow(f"{_CURRENT} AND project = $2", org_id, name)
    return Bundle(*row) if row else None


async def all_current(sql: Sql, org_id: str) -> list[Bundle]:
    rows = await sql.fetch(f"{_CURRENT} ORDER BY deployed_at DESC", org_id)
    return [Bundle(*row) for row in rows]


async def history(sql: Sql, org_id: str, name: str) -> list[Bundle]:
    rows = await sql.fetch(f"{_SELECT} AND project = $2 ORDER BY deployed_at DESC", org_id, name)
    return [Bundle(*row) for row in rows]


async def listing(sql: Sql, org_id: str, name: str) -> dict[str, str]:
    query = "SELECT listing FROM projects WHERE org_id = $1 AND name = $2"
    return dict(json.loads(await sql.fetchval(query, org_id, name) or "{}"))


async def parts(sql: Sql, org_id: str, name: str, sha256: str) -> list[str] | None:
    query = "SELECT parts FROM bundles WHERE org_id = $1 AND project = $2 AND sha256 = $3"
    found: list[str] | None = await sql.fetchval(query, org_id, name, sha256)
    return found


async def read_bundle(sql: Sql, org_id: str, name: str, sha256: str) -> AsyncIterator[bytes]:
    for part in await parts(sql, org_id, name, sha256) or []:
        async for chunk in catalog.read_blob(sql, org_id, part):
            yield chunk


async def expire(sql: Sql, age: timedelta) -> None:
    """Remove a replaced bundle once every run that could have used it ended `age` ago."""
    await sql.execute(
        """DELETE FROM bundles WHERE replaced_at < now() - $1::interval AND NOT EXISTS (
               SELECT FROM runs WHERE runs.org_id = bundles.org_id
               AND due_at < replaced_at + interval '1 minute'
               AND coalesce(ended_at, now()) >= now() - $1::interval)""",
        age,
    )
