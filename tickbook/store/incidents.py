"""What each destination has been told is wrong. Only its queue's sender reads and writes this.

A schedule's own trouble is an incident under its id. The schedules that are late or stale because
of one upstream share an incident, so that a destination hears of them once and not of each.
"""

from datetime import timedelta

from tickbook.notify.notices import Notice
from tickbook.store.database import Sql

QUIET_FOR = timedelta(hours=1)
"""How long after a notice of a shared incident other schedules join it without one."""


async def was_told(sql: Sql, queue: str, key: str) -> bool:
    query = """SELECT true FROM incidents
               WHERE queue = $1 AND key = $2 AND told_at > now() - $3::interval"""
    return bool(await sql.fetchval(query, queue, key, QUIET_FOR))


async def join(sql: Sql, queue: str, key: str, schedule_id: str, *, told: bool) -> None:
    await sql.execute(
        """INSERT INTO incidents
           SELECT $1, $2, $3, CASE WHEN $4 THEN now() ELSE coalesce(max(told_at), now()) END
           FROM incidents WHERE queue = $1 AND key = $2
           ON CONFLICT (queue, key, schedule_id) DO UPDATE SET told_at = excluded.told_at""",
        *(queue, key, schedule_id, told),
    )


async def ended_by(sql: Sql, queue: str, recovery: Notice) -> list[str]:
    """The incidents that a recovery ends: those in which no other active schedule is left."""
    rows = await sql.fetch(
        """SELECT key, NOT EXISTS (
               SELECT FROM incidents AS other JOIN heads USING (schedule_id)
               WHERE queue = $1 AND key = own.key AND schedule_id <> $2 AND status = 'ACTIVE'
                   AND (state::json ->> 'last_late' IS NOT NULL OR schedule_id IN (
                       SELECT schedule_id FROM outbox WHERE queue = $1))) AS ended
           FROM incidents AS own WHERE queue = $1 AND schedule_id = $2 ORDER BY key""",
        queue,
        recovery.schedule_id,
    )
    return [row["key"] for row in rows if row["ended"]] if rows else [recovery.schedule_id]


async def leave(sql: Sql, queue: str, schedule_id: str, ended: list[str]) -> None:
    query = "DELETE FROM incidents WHERE queue = $1 AND (schedule_id = $2 OR key = ANY($3))"
    await sql.execute(query, queue, schedule_id, ended)
