"""Reads what `doctor` and the other admin commands check about an installation."""

from importlib.resources import files

from tickbook.store.database import Sql


async def count_underived(sql: Sql) -> int:
    """Schedules whose read tables do not stand at their last receipt."""
    count = await sql.fetchval(
        """SELECT count(*) FROM schedules LEFT JOIN heads ON heads.schedule_id = id
           WHERE NOT archived AND seq IS DISTINCT FROM (
               SELECT coalesce(max(last_seq), 0) FROM receipts WHERE schedule_id = id)"""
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
    query = """SELECT count(*) FROM schedules
               WHERE NOT archived AND array_to_string(notify, ' ') LIKE '%@%'"""
    return int(await sql.fetchval(query))


async def migrations(sql: Sql) -> tuple[int, int]:
    """The database's last migration, which is 0 if it is empty, and this version's."""
    scripts = (files("tickbook.store") / "migrations").iterdir()
    known = max(int(script.name.partition("_")[0]) for script in scripts)
    if await sql.fetchval("SELECT to_regclass('migrations') IS NULL"):
        return 0, known
    return await sql.fetchval("SELECT coalesce(max(n), 0) FROM migrations"), known
