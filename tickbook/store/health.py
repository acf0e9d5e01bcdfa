"""Finds the schedules whose ticks are not being served."""

from datetime import timedelta

from tickbook.store.database import Sql

OVERDUE_AFTER = timedelta(minutes=1)
"""A tick that is unserved for this long is worth an alarm."""


async def overdue(sql: Sql, by: timedelta) -> list[str]:
    """The schedules with a tick that should have been served longer ago than `by`."""
    rows = await sql.fetch(
        """SELECT schedule_id FROM heads WHERE NOT finished AND due_at < now() - $1::interval
           UNION SELECT schedule_id FROM claims WHERE ahead AND take_by < now() - $1::interval""",
        by,
    )
    return [row[0] for row in rows]
