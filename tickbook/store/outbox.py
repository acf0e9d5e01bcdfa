"""Notices that wait to be sent.

A notice is written with its receipt, as one row for each destination in the schedule's `notify`.
Each destination has its own queue, which is sent in order. A row is removed once it has been sent.
"""

from tickbook.notify.notices import Notice, NoticeKind
from tickbook.store.database import Connection, Sql


async def post(connection: Connection, schedule_id: str, seq: int, kind: NoticeKind) -> None:
    await connection.execute(
        """INSERT INTO outbox (org_id, schedule_id, seq, kind, destination, queue)
           SELECT org_id, id, $2, $3, destination, outbox_queue(org_id, destination)
           FROM schedules, unnest(notify) AS destination WHERE id = $1""",
        schedule_id,
        seq,
        kind,
    )


async def due_for_nudge(sql: Sql) -> set[str]:
    """The queues that may have no workflow sending them. Each is due again ten seconds later."""
    rows = await sql.fetch(
        """UPDATE outbox SET nudge_at = now() + interval '10 seconds'
           WHERE n IN (SELECT n FROM outbox WHERE nudge_at <= now() FOR UPDATE SKIP LOCKED)
           RETURNING queue"""
    )
    return {row["queue"] for row in rows}


async def drop_unsendable(sql: Sql) -> None:
    """Remove notices that no worker has tried for a week, because no mail server is set."""
    await sql.execute("DELETE FROM outbox WHERE nudge_at < now() - interval '7 days'")


async def oldest(sql: Sql, queue: str) -> Notice | None:
    row = await sql.fetchrow(
        """SELECT outbox.n, destination, outbox.kind, schedule_id, name, seq, payload
           FROM outbox JOIN receipts USING (schedule_id, seq)
           JOIN schedules ON schedules.id = schedule_id
           WHERE queue = $1 ORDER BY outbox.n LIMIT 1""",
        queue,
    )
    return Notice(**row) if row else None


async def remove(sql: Sql, notice: Notice) -> None:
    await sql.execute("DELETE FROM outbox WHERE n = $1", notice.n)
