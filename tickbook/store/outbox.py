"""Notices that wait to be sent.

A notice is written with its receipt, as one row for each destination in the schedule's `notify`.
Each destination has its own queue, which is sent in order. A row is removed once it has been sent.
"""

from tickbook.notify.notices import CHANNEL_PREFIX, Notice, NoticeKind
from tickbook.store.blocks import envelope_of, with_receipt
from tickbook.store.database import Connection, Sql
from tickbook.store.rows import typed


async def post(connection: Connection, schedule_id: str, seq: int, kind: NoticeKind) -> None:
    await connection.execute(
        """INSERT INTO outbox (org_id, schedule_id, seq, kind, destination, queue)
           SELECT org_id, id, $2, $3, destination, outbox_queue(org_id, destination)
           FROM schedules, unnest(notify) AS destination WHERE id = $1""",
        schedule_id,
        seq,
        kind,
    )


async def due_for_nudge(sql: Sql, *, mail: bool) -> dict[str, bool]:
    """The queues that may have no workflow sending them, and whether each is a channel's.

    Each is due again ten seconds later. Notices for a channel that does not exist wait for it.
    """
    rows = await sql.fetch(
        """UPDATE outbox SET nudge_at = now() + interval '10 seconds'
           WHERE n IN (
               SELECT n FROM outbox WHERE nudge_at <= now() AND CASE
                   WHEN starts_with(destination, $2)
                   THEN (org_id, destination) IN (SELECT org_id, $2 || name FROM channels)
                   ELSE $1 END
               FOR UPDATE SKIP LOCKED)
           RETURNING queue, starts_with(destination, $2) AS is_channel""",
        mail,
        CHANNEL_PREFIX,
    )
    return {row["queue"]: row["is_channel"] for row in rows}


async def drop_unsendable(sql: Sql) -> None:
    """Remove notices that no destination has taken for a week."""
    await sql.execute("DELETE FROM outbox WHERE posted_at < now() - interval '7 days'")


async def oldest(sql: Sql, queue: str) -> Notice | None:
    row = await sql.fetchrow(
        f"""SELECT outbox.*, name, block.* FROM outbox JOIN schedules ON id = schedule_id
            JOIN {with_receipt("outbox.schedule_id", "seq")}
            WHERE queue = $1 ORDER BY outbox.n LIMIT 1""",
        queue,
    )
    return typed(Notice, row, payload=envelope_of(row).payload) if row else None


async def remove(sql: Sql, notice: Notice) -> None:
    await sql.execute("DELETE FROM outbox WHERE n = $1", notice.n)
