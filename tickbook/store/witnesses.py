"""The database's side of the check for lost commits. `tickbook.witness` explains the check."""

from datetime import datetime, timedelta

from tickbook.core.facts import Closing
from tickbook.core.rules.turn import GRACE
from tickbook.core.runs import never_started
from tickbook.store import claims, runners
from tickbook.store.database import Connection, Sql

_UNHEARD = """SELECT runners.* FROM witnesses JOIN runners ON id = runner_id, server_start
    WHERE server_started_at <> started_at AND NOT stopped
        AND seen_at > last_beat_at - $1::interval"""
_MAY_HAVE_STARTED = (
    "worker_lost: its worker fell silent when the database restarted, and may have started it"
)


async def database_id(sql: Sql) -> str:
    """The first signing key is made with the database, and is in every copy of it."""
    first: str = await sql.fetchval("SELECT id FROM signing_keys ORDER BY n LIMIT 1")
    return first


async def count_commit(
    connection: Connection, runner_id: str, known: int
) -> tuple[int, datetime] | None:
    """The new count and the time, or None if the database has fewer than `known` commits."""
    row = await connection.fetchrow(
        """UPDATE witnesses SET commits = commits + 1 WHERE runner_id = $1 AND commits >= $2
           RETURNING commits, clock_timestamp()""",
        runner_id,
        known,
    )
    return (row[0], row[1]) if row else None


async def commits_of(sql: Sql, runner_id: str) -> int:
    return await sql.fetchval("SELECT commits FROM witnesses WHERE runner_id = $1", runner_id) or 0


async def has_receipt(sql: Sql, schedule_id: str, seq: int) -> bool:
    query = "SELECT EXISTS (SELECT FROM receipts WHERE schedule_id = $1 AND last_seq >= $2)"
    return bool(await sql.fetchval(query, schedule_id, seq))


async def note_server(connection: Connection) -> None:
    await connection.execute(
        """DELETE FROM server_start WHERE started_at <> pg_postmaster_start_time();
           INSERT INTO server_start (started_at, last_beat_at)
           SELECT pg_postmaster_start_time(), max(seen_at) FROM runners ON CONFLICT DO NOTHING"""
    )


async def note_checked(sql: Sql, runner_id: str, commits: int) -> None:
    await sql.execute(
        """INSERT INTO witnesses VALUES ($1, $2, pg_postmaster_start_time())
           ON CONFLICT (runner_id) DO UPDATE SET server_started_at = excluded.server_started_at,
               commits = greatest(witnesses.commits, $2)""",
        runner_id,
        commits,
    )


async def last_kept_moment(
    sql: Sql, *, runner_id: str | None = None, schedule_id: str | None = None
) -> datetime:
    """A moment before the loss that was found by this runner, or by this schedule's workflow."""
    moment: datetime = await sql.fetchval(
        """SELECT coalesce(greatest(
               (SELECT last_beat_at FROM server_start),
               (SELECT seen_at FROM runners WHERE id = $1),
               (SELECT max(ended_at) FROM runs WHERE schedule_id = $2)), now())""",
        runner_id,
        schedule_id,
    )
    return moment


async def all_heard(connection: Connection, timeout: timedelta) -> bool:
    """Whether each worker that was alive when the server changed has checked the new one.

    Past `timeout` the others are given up on. Nothing then shows a loss, but nothing rules out
    that they launched the runs that were theirs to launch, so those are recorded as attempts.
    """
    unheard = await connection.fetch(_UNHEARD, runners.LOST_AFTER)
    if not unheard:
        return True
    ((found_at, now),) = await connection.fetch("SELECT found_at, now() FROM server_start")
    if now < found_at + timeout:
        return False
    report = never_started("INTERRUPTED", _MAY_HAVE_STARTED, now)
    for runner in unheard:
        due = await connection.fetch(
            """UPDATE claims SET ahead = false
               WHERE (stage = 'held' AND runner_id = $1 OR stage = 'offered' AND region = $2)
                   AND take_by <= $3
               RETURNING run_id""",
            runner["id"],
            runner["region"],
            found_at + GRACE,
        )
        await claims.close_unlaunched(
            connection, [Closing(run_id=row[0], only_if_ahead=False, report=report) for row in due]
        )
        await note_checked(connection, runner["id"], 0)
    return True
