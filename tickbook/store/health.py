"""Questions about the whole service, across organizations."""

from datetime import timedelta

from tickbook.store.database import Sql


async def open_journals(sql: Sql) -> set[str]:
    """The schedules that should have a running workflow."""
    return {row[0] for row in await sql.fetch("SELECT schedule_id FROM heads WHERE NOT finished")}


async def count_open_journals(sql: Sql) -> int:
    return int(await sql.fetchval("SELECT count(*) FROM heads WHERE NOT finished"))


async def overdue(sql: Sql, by: timedelta) -> list[str]:
    """The schedules with a tick that should have been served longer ago than `by`."""
    rows = await sql.fetch(
        """SELECT schedule_id FROM heads WHERE NOT finished AND due_at < now() - $1::interval
           UNION SELECT schedule_id FROM claims WHERE ahead AND take_by < now() - $1::interval""",
        by,
    )
    return [row[0] for row in rows]


async def has_journal(sql: Sql, schedule_id: str) -> bool:
    return bool(await sql.fetchval("SELECT true FROM schedules WHERE id = $1", schedule_id))
