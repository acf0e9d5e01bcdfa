"""What a remote run's agent and its worker tell each other.

Neither keeps anything that the other needs, so any API process can serve the agent, and any worker
can take over. A worker's writes count only while the run's claim is its own.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from tickbook.store.database import Connection, Sql
from tickbook.store.heartbeats import ALIVE
from tickbook.store.rows import typed

Step = Literal["main", "deliver"]

_OPEN = "stage IN ('submitted', 'launched')"
_OURS = f"run_id = $1 AND run_id IN (SELECT run_id FROM claims WHERE runner_id = $2 AND {_OPEN})"


@dataclass(frozen=True)
class Standing:
    org_id: str
    follower_id: str
    """The worker whose claim it is."""
    version: int
    job_created: bool
    agent_sha256: bytes | None
    seen_at: datetime | None
    """When the agent last asked for its orders."""
    started_at: datetime | None
    stopped_at: datetime | None
    stopped_for: str | None
    stop_detail: str
    deliver_seconds: float | None
    checkpoint: str | None
    main_ending: str | None
    deliver_ending: str | None
    now: datetime


class Finished(NamedTuple):
    run_id: str
    cluster: str


async def standing(sql: Sql, run_id: str) -> Standing | None:
    """None unless the run has been submitted and is still open."""
    row = await sql.fetchrow(
        f"""SELECT claims.org_id, claims.runner_id AS follower_id, version, job_created,
                agent_sha256, seen_at, started_at, stopped_at, stopped_for, stop_detail,
                deliver_seconds, checkpoint, main_ending, deliver_ending, clock_timestamp() AS now
            FROM remote_runs JOIN claims USING (run_id) WHERE run_id = $1 AND {_OPEN}""",
        run_id,
    )
    return typed(Standing, row) if row else None


async def versions(sql: Sql, run_ids: Collection[str]) -> dict[str, int]:
    """Of those that are still open."""
    rows = await sql.fetch(
        f"""SELECT run_id, version FROM remote_runs JOIN claims USING (run_id)
            WHERE run_id = ANY($1) AND {_OPEN}""",
        run_ids,
    )
    return {row[0]: row[1] for row in rows}


async def encrypted_plan(sql: Sql, run_id: str) -> bytes | None:
    plan: bytes | None = await sql.fetchval(
        "SELECT plan FROM remote_runs WHERE run_id = $1", run_id
    )
    return plan


# The worker's side.


async def prepare(
    connection: Connection, run_id: str, runner_id: str, cluster: str, plan: bytes
) -> bool:
    """Replace whatever was prepared before. Returns False unless the runner holds the run."""
    claim = await connection.fetchrow(
        """SELECT org_id, region FROM claims
           WHERE run_id = $1 AND runner_id = $2 AND stage = 'held'""",
        run_id,
        runner_id,
    )
    if claim:
        await forget(connection, run_id)
        await connection.execute(
            "INSERT INTO remote_runs VALUES ($1, $2, $3, $4, $5, $6)",
            *(run_id, claim["org_id"], claim["region"], runner_id, cluster, plan),
        )
    return claim is not None


async def take_over(sql: Sql, run_id: str, runner_id: str) -> None:
    await sql.execute(f"UPDATE remote_runs SET runner_id = $2 WHERE {_OURS}", run_id, runner_id)


async def note_job_created(sql: Sql, run_id: str, runner_id: str, created: bool) -> None:
    query = f"UPDATE remote_runs SET job_created = $3 WHERE {_OURS}"
    await sql.execute(query, run_id, runner_id, created)


async def stop(sql: Sql, run_id: str, runner_id: str, why: str, detail: str) -> None:
    """Only the first call counts. A script that has not started by then never does."""
    await sql.execute(
        f"""UPDATE remote_runs SET stopped_for = $3, stop_detail = $4,
                stopped_at = clock_timestamp(), version = version + 1
            WHERE {_OURS} AND stopped_for ISNULL""",
        *(run_id, runner_id, why, detail),
    )


async def save_checkpoint(connection: Connection, run_id: str, runner_id: str, text: str) -> bool:
    """Returns whether it is the first."""
    query = f"UPDATE remote_runs SET checkpoint = $3 WHERE {_OURS} AND checkpoint ISNULL"
    return await connection.execute(query, run_id, runner_id, text) == "UPDATE 1"


async def release_deliver(sql: Sql, run_id: str, runner_id: str, seconds: float) -> None:
    await sql.execute(
        f"""UPDATE remote_runs SET deliver_seconds = $3, version = version + 1
            WHERE {_OURS} AND deliver_seconds ISNULL""",
        *(run_id, runner_id, seconds),
    )


async def finished(sql: Sql, runner_id: str, region: str) -> list[Finished]:
    """The ended runs whose jobs this worker should remove: its own, and those of silent workers."""
    rows = await sql.fetch(
        f"""SELECT run_id, cluster FROM remote_runs
            WHERE region = $2
                AND (runner_id = $1 OR runner_id NOT IN (SELECT id FROM runners WHERE {ALIVE}))
                AND NOT EXISTS (SELECT FROM claims
                                WHERE claims.run_id = remote_runs.run_id AND stage <> 'closed')""",
        runner_id,
        region,
    )
    return [Finished(*row) for row in rows]


async def forget(sql: Sql, run_id: str) -> None:
    await sql.execute("DELETE FROM remote_runs WHERE run_id = $1", run_id)


# The agent's side.


async def claim(sql: Sql, run_id: str, agent_sha256: bytes) -> bool:
    """Only one agent ever gets a run, however often its job is started. That agent may repeat."""
    done = await sql.execute(
        """UPDATE remote_runs SET agent_sha256 = $2, seen_at = clock_timestamp(),
               version = version + 1
           WHERE run_id = $1 AND coalesce(agent_sha256, $2) = $2""",
        run_id,
        agent_sha256,
    )
    return done == "UPDATE 1"


async def note_seen(sql: Sql, run_id: str) -> None:
    query = "UPDATE remote_runs SET seen_at = clock_timestamp() WHERE run_id = $1"
    await sql.execute(query, run_id)


async def start(connection: Connection, run_id: str) -> datetime | None:
    """The time, if the script may start. This either beats a pause or a cancel, or loses to it."""
    query = """SELECT coalesce(started_at, clock_timestamp()) FROM remote_runs
               WHERE run_id = $1 AND (stopped_for ISNULL OR started_at NOTNULL) FOR UPDATE"""
    if (started_at := await connection.fetchval(query, run_id)) is None:
        return None
    now: datetime | None = await connection.fetchval(
        f"""WITH launched AS (
                UPDATE claims SET stage = 'launched', waiting_for = NULL,
                    start = (submission::jsonb || jsonb_build_object('at', $3::text))::text
                WHERE run_id = $1 AND {_OPEN} RETURNING run_id)
            UPDATE remote_runs SET started_at = $2 WHERE run_id IN (SELECT run_id FROM launched)
            RETURNING clock_timestamp()""",
        *(run_id, started_at, started_at.isoformat()),
    )
    return now


async def end_step(sql: Sql, run_id: str, step: Step, ending: str) -> None:
    column = {"main": "main_ending", "deliver": "deliver_ending"}[step]
    await sql.execute(
        f"""UPDATE remote_runs SET {column} = $2, version = version + 1
            WHERE run_id = $1 AND {column} ISNULL""",
        run_id,
        ending,
    )
