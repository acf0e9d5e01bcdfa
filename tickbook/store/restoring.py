"""Takes one moment of the database, and makes a database that was put back to it safe to start."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import NamedTuple

from tickbook.core.commands import Answer, Refusal, Restore, RestoreCause
from tickbook.core.events import OUTCOME_UNKNOWN, SCHEDULER
from tickbook.core.facts import Closing
from tickbook.core.runs import never_started
from tickbook.store import claims, commands, runners
from tickbook.store.database import Connection, Pool, Sql, snapshot, take_turns, transaction

ACTOR = "operator"

_LAUNCHING = ("run-now", "rerun-gap", "backfill")
_MAY_HAVE_RUN = Refusal(
    code="restored",
    message="the database was restored, and this may have run since the backup; "
    "send it again if it is still wanted",
)


class Hold(NamedTuple):
    """The last restore, and how many schedules nobody has resumed since."""

    cause: RestoreCause
    at: datetime
    backed_up_at: datetime
    schedules: int


async def lock(connection: Connection) -> None:
    await take_turns(connection, "restoring")


async def hold_schedules(pool: Pool, backed_up_at: datetime) -> int:
    """Leave nothing that would start a run. Returns how many schedules will be held."""
    async with transaction(pool) as connection:
        await lock(connection)
        return await _hold(connection, "backup", backed_up_at)


async def hold_once(
    connection: Connection, cause: RestoreCause, backed_up_at: datetime, *, since: datetime
) -> bool:
    """For a cause that many may find: do nothing if the schedules were held after `since`."""
    await lock(connection)
    if await connection.fetchval("SELECT EXISTS (SELECT FROM restores WHERE at > $1)", since):
        return False
    await _hold(connection, cause, backed_up_at)
    return True


async def hold_copy(pool: Pool, found_at: datetime) -> bool:
    async with transaction(pool) as connection:
        copied_at = await connection.fetchval("SELECT coalesce(max(seen_at), now()) FROM runners")
        return await hold_once(connection, "copied_home", copied_at, since=found_at)


async def last_hold(sql: Sql) -> Hold | None:
    row = await sql.fetchrow(
        """SELECT cause, at, backed_up_at,
               (SELECT count(*) FROM heads JOIN schedules ON id = schedule_id
                WHERE NOT direct AND NOT archived AND (
                    obstacle = 'held'
                    OR schedule_id IN (SELECT schedule_id FROM commands WHERE answer IS NULL
                                       AND starts_with(body, '{"kind":"restore"'))))
           FROM restores ORDER BY at DESC LIMIT 1"""
    )
    return Hold(*row) if row else None


async def _hold(connection: Connection, cause: RestoreCause, backed_up_at: datetime) -> int:
    await _close_claims(connection, backed_up_at)
    await _refuse_launches(connection)
    # An ended direct run's journal takes no command, so it cannot have grown since.
    journals = await connection.fetch(
        """SELECT id, archived FROM schedules LEFT JOIN heads ON schedule_id = id
           WHERE NOT direct OR finished IS NOT TRUE"""
    )
    order = Restore(backed_up_at=backed_up_at, cause=cause)
    actor = ACTOR if cause == "backup" else SCHEDULER
    for journal in journals:
        await commands.enqueue(connection, journal["id"], actor, order)
    await connection.execute("UPDATE commands SET nudge_at = now() WHERE answer IS NULL")
    await connection.execute(
        "INSERT INTO restores (cause, backed_up_at) VALUES ($1, $2)", cause, backed_up_at
    )
    return sum(not journal["archived"] for journal in journals)


async def _close_claims(connection: Connection, backed_up_at: datetime) -> None:
    """Even a run that had not been launched at the backup may have been launched after it."""
    for (runner_id,) in await connection.fetch(
        "SELECT DISTINCT runner_id FROM claims WHERE runner_id IS NOT NULL"
    ):
        await runners.interrupt_runs(
            connection, runner_id, OUTCOME_UNKNOWN, backed_up_at, remote_too=True
        )
    report = never_started("INTERRUPTED", OUTCOME_UNKNOWN, backed_up_at)
    waiting = await connection.fetch("SELECT run_id FROM claims WHERE stage <> 'closed'")
    await claims.close_unlaunched(
        connection, [Closing(run_id=row[0], only_if_ahead=False, report=report) for row in waiting]
    )
    await connection.execute("UPDATE runners SET stopped = true")


async def _refuse_launches(connection: Connection) -> None:
    """The other queued commands start nothing, and are still carried out before the restore."""
    rows = await connection.fetch(
        "SELECT id FROM commands WHERE answer IS NULL AND body::json ->> 'kind' = ANY($1)",
        _LAUNCHING,
    )
    await commands.answer(
        connection, [Answer(command_id=row["id"], refusal=_MAY_HAVE_RUN) for row in rows]
    )


@asynccontextmanager
async def exported_snapshot(pool: Pool) -> AsyncIterator[tuple[str, datetime]]:
    """The name under which `pg_dump` can read one moment of the database, and that moment."""
    async with snapshot(pool) as connection:
        await connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        ((name, moment),) = await connection.fetch("SELECT pg_export_snapshot(), now()")
        yield name, moment
