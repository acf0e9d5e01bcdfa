"""An organization's channels. Their URLs and signing secrets are encrypted."""

import json
from typing import NamedTuple

from tickbook.notify.channels import Channel
from tickbook.notify.notices import CHANNEL_PREFIX
from tickbook.store.database import Sql
from tickbook.store.vault import Vault


class Listed(NamedTuple):
    name: str
    kind: str
    last_error: str | None
    queued: int
    schedules: list[str]


async def put(sql: Sql, vault: Vault, org_id: str, name: str, channel: Channel) -> None:
    secrets = json.dumps([channel.url, channel.secret]).encode()
    await sql.execute(
        """INSERT INTO channels VALUES ($1, $2, $3, $4) ON CONFLICT (org_id, name)
           DO UPDATE SET kind = $3, secrets = $4, last_error = NULL""",
        *(org_id, name, channel.kind, vault.encrypt(secrets, _owner(org_id, name))),
    )


async def find(sql: Sql, vault: Vault, org_id: str, name: str) -> Channel | None:
    query = "SELECT kind, secrets FROM channels WHERE org_id = $1 AND name = $2"
    if row := await sql.fetchrow(query, org_id, name):
        url, secret = json.loads(vault.decrypt(row["secrets"], _owner(org_id, name)))
        return Channel(row["kind"], url, secret)
    return None


async def listed(sql: Sql, org_id: str) -> list[Listed]:
    rows = await sql.fetch(
        """SELECT name, kind, last_error,
               (SELECT count(*) FROM outbox WHERE queue = outbox_queue($1, $2 || name)),
               ARRAY(SELECT name FROM schedules WHERE org_id = $1 AND NOT archived
                     AND $2 || channels.name = ANY(notify) ORDER BY name)
           FROM channels WHERE org_id = $1 ORDER BY name""",
        org_id,
        CHANNEL_PREFIX,
    )
    return [Listed(*row) for row in rows]


async def set_last_error(sql: Sql, org_id: str, name: str, error: str | None) -> None:
    query = "UPDATE channels SET last_error = $3 WHERE org_id = $1 AND name = $2"
    await sql.execute(query, org_id, name, error)


async def delete(sql: Sql, org_id: str, name: str) -> None:
    """Its unsent notices and its incidents go with it."""
    await sql.execute(
        """WITH unsent AS (DELETE FROM outbox WHERE queue = outbox_queue($1, $3)),
                open AS (DELETE FROM incidents WHERE queue = outbox_queue($1, $3))
           DELETE FROM channels WHERE org_id = $1 AND name = $2""",
        *(org_id, name, CHANNEL_PREFIX + name),
    )


def _owner(org_id: str, name: str) -> str:
    return f"channel {org_id} {name}"
