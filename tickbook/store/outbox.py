"""Notices that wait to be mailed. Each is written with its receipt, and removed once sent."""

from tickbook.notify.notices import NoticeKind
from tickbook.store.database import Connection, Row, Sql


async def post(connection: Connection, schedule_id: str, seq: int, kind: NoticeKind) -> None:
    await connection.execute(
        """INSERT INTO outbox (org_id, schedule_id, seq, kind, recipients)
           SELECT org_id, id, $2, $3, notify FROM schedules WHERE id = $1 AND notify <> '{}'""",
        schedule_id,
        seq,
        kind,
    )


async def due_for_nudge(sql: Sql) -> set[str]:
    rows = await sql.fetch(
        """UPDATE outbox SET nudge_at = now() + interval '10 seconds'
           WHERE (schedule_id, seq) IN (SELECT schedule_id, seq FROM outbox WHERE nudge_at <= now()
                                        FOR UPDATE SKIP LOCKED)
           RETURNING schedule_id"""
    )
    return {row["schedule_id"] for row in rows}


async def drop_unsendable(sql: Sql) -> None:
    """With no mail server set, nothing takes notices out."""
    await sql.execute("DELETE FROM outbox WHERE nudge_at < now() - interval '7 days'")


async def oldest(sql: Sql, schedule_id: str) -> Row | None:
    return await sql.fetchrow(
        """SELECT outbox.*, schedules.name, receipts.payload
           FROM outbox JOIN receipts USING (schedule_id, seq)
           JOIN schedules ON schedules.id = schedule_id
           WHERE schedule_id = $1 ORDER BY seq LIMIT 1""",
        schedule_id,
    )


async def remove(sql: Sql, schedule_id: str, seq: int) -> None:
    await sql.execute("DELETE FROM outbox WHERE schedule_id = $1 AND seq = $2", schedule_id, seq)
