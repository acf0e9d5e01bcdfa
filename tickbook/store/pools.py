"""Pools, and the line of runs that wait for a place in each.

A place is a claim that is launched, or submitted to a cluster. It is therefore free again exactly
when its run is reported or written off.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tickbook.store.database import Connection, Sql
from tickbook.store.heartbeats import ALIVE

_HAS_A_PLACE = "stage IN ('submitted', 'launched')"
_TICKS_THEN_OLDEST = "runs.trigger <> 'scheduled', runs.due_at, runs.opened_seq, runs.id"


class Member(NamedTuple):
    """A run that holds a place in a pool, or waits for one."""

    pool: str
    run_id: str
    schedule_name: str
    running: bool


async def put(connection: Connection, org_id: str, name: str, size: int) -> int | None:
    """Returns the size that it had before, if it existed."""
    before: int | None = await connection.fetchval(
        """INSERT INTO pools VALUES ($1, $2, $3) ON CONFLICT (org_id, name) DO UPDATE SET size = $3
           RETURNING (SELECT size FROM pools WHERE org_id = $1 AND name = $2)""",
        org_id,
        name,
        size,
    )
    return before


async def delete(sql: Sql, org_id: str, name: str) -> None:
    await sql.execute("DELETE FROM pools WHERE org_id = $1 AND name = $2", org_id, name)


async def sizes(sql: Sql, org_id: str) -> dict[str, int]:
    rows = await sql.fetch("SELECT name, size FROM pools WHERE org_id = $1 ORDER BY name", org_id)
    return {row[0]: row[1] for row in rows}


async def members(sql: Sql, org_id: str) -> list[Member]:
    """Those that wait are in the order in which they will start."""
    rows = await sql.fetch(
        f"""SELECT pool, run_id, schedules.name, {_HAS_A_PLACE}
            FROM claims JOIN runs ON runs.id = run_id
                JOIN schedules ON schedules.id = claims.schedule_id
            WHERE claims.org_id = $1 AND pool NOTNULL AND NOT ahead AND stage <> 'closed'
            ORDER BY {_TICKS_THEN_OLDEST}""",
        org_id,
    )
    return [Member(*row) for row in rows]


async def join_line(sql: Sql, runner_id: str, run_ids: Sequence[str]) -> None:
    await sql.execute(
        """UPDATE claims SET in_line = true, waiting_for = 'a place in the pool ' || pool,
               start_by = NULL, nudge_at = NULL
           WHERE run_id = ANY($2) AND runner_id = $1 AND stage = 'held' AND NOT in_line""",
        runner_id,
        run_ids,
    )


async def next_in_line(sql: Sql, runner_id: str) -> set[str]:
    """Those of a runner's waiting runs for which there is a place now.

    The runs of a silent worker are passed over. If a pool was deleted after its last schedule left
    it, the runs that still name it go one at a time.
    """
    rows = await sql.fetch(
        f"""SELECT run_id FROM (
                SELECT run_id, runner_id, stage, claims.org_id, pool, row_number() OVER (
                    PARTITION BY claims.org_id, pool
                    ORDER BY stage = 'held', {_TICKS_THEN_OLDEST}) AS place
                FROM claims JOIN runs ON runs.id = run_id
                WHERE pool NOTNULL AND ({_HAS_A_PLACE} OR stage = 'held' AND in_line
                    AND (runner_id = $1 OR runner_id IN (SELECT id FROM runners WHERE {ALIVE})))
            ) AS line LEFT JOIN pools ON pools.org_id = line.org_id AND name = pool
            WHERE runner_id = $1 AND stage = 'held' AND place <= coalesce(size, 1)""",
        runner_id,
    )
    return {row[0] for row in rows}


async def must_wait(connection: Connection, runner_id: str, run_ids: Sequence[str]) -> set[str]:
    """Those that may not be launched yet. The caller launches the rest in the same transaction.

    A pool admits runs for one worker at a time. The others do not wait for its lock but ask again,
    so that a worker that freezes here cannot hold up their runs that have no pool.
    """
    await join_line(connection, runner_id, run_ids)
    rows = await connection.fetch(
        """SELECT run_id,
               pg_try_advisory_xact_lock(hashtextextended('pool ' || org_id || ' ' || pool, 0))
           FROM claims WHERE run_id = ANY($2) AND runner_id = $1 AND stage = 'held'""",
        runner_id,
        run_ids,
    )
    # This is a statement of its own, so that it sees what the lock's last holder committed.
    admitted = await next_in_line(connection, runner_id)
    return {run_id for run_id, locked in rows if not (locked and run_id in admitted)}
