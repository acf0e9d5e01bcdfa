"""Questions about the whole service, across organizations."""

from collections.abc import AsyncIterator
from datetime import timedelta
from importlib.resources import files

from tickbook.store.database import Sql

OVERDUE_AFTER = timedelta(minutes=1)
"""A tick that is unserved for this long is worth an alarm."""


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


async def every_journal(sql: Sql) -> AsyncIterator[str]:
    last = ""
    while page := await sql.fetch(
        "SELECT id FROM schedules WHERE id > $1 ORDER BY id LIMIT 1000", last
    ):
        for (last,) in page:
            yield last


async def count_underived(sql: Sql) -> int:
    """Schedules whose read tables do not stand at their last receipt."""
    count = await sql.fetchval(
        """SELECT count(*) FROM schedules LEFT JOIN heads ON heads.schedule_id = id
           WHERE NOT archived AND seq IS DISTINCT FROM (
               SELECT coalesce(max(seq), 0) FROM receipts WHERE schedule_id = id)"""
    )
    return int(count)


async def regions_in_use(sql: Sql) -> dict[str, int]:
    """How many active schedules run in each region."""
    rows = await sql.fetch(
        """SELECT terms::json #>> '{job,region}', count(*)
           FROM schedules JOIN heads ON schedule_id = id
           WHERE NOT archived AND status = 'ACTIVE' GROUP BY 1 ORDER BY 1"""
    )
    return {row[0]: row[1] for row in rows}


async def count_notifying(sql: Sql) -> int:
    query = "SELECT count(*) FROM schedules WHERE NOT archived AND notify <> '{}'"
    return int(await sql.fetchval(query))


async def migrations(sql: Sql) -> tuple[int, int]:
    """The database's last migration, which is 0 if it is empty, and this version's."""
    scripts = (files("tickbook.store") / "migrations").iterdir()
    known = max(int(script.name.partition("_")[0]) for script in scripts)
    if await sql.fetchval("SELECT to_regclass('migrations') IS NULL"):
        return 0, known
    return await sql.fetchval("SELECT coalesce(max(n), 0) FROM migrations"), known
