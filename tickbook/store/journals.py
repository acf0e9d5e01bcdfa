"""Lists and counts the journals of all organizations."""

from collections.abc import AsyncIterator

from tickbook.store.database import Sql


async def open_ids(sql: Sql) -> set[str]:
    """The schedules that should have a running workflow."""
    return {row[0] for row in await sql.fetch("SELECT schedule_id FROM heads WHERE NOT finished")}


async def count_open(sql: Sql) -> int:
    return int(await sql.fetchval("SELECT count(*) FROM heads WHERE NOT finished"))


async def exists(sql: Sql, schedule_id: str) -> bool:
    return bool(await sql.fetchval("SELECT true FROM schedules WHERE id = $1", schedule_id))


async def all_ids(sql: Sql) -> AsyncIterator[str]:
    last = ""
    while page := await sql.fetch(
        "SELECT id FROM schedules WHERE id > $1 ORDER BY id LIMIT 1000", last
    ):
        for (last,) in page:
            yield last
