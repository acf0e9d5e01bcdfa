"""Which workers are alive, and what becomes of the runs of one that is not."""

from datetime import datetime

from tickbook.core.runs import Report
from tickbook.core.values import Value
from tickbook.store import claims
from tickbook.store.database import Pool, Sql, transaction
from tickbook.store.heartbeats import ALIVE as ALIVE
from tickbook.store.heartbeats import HEARTBEAT_SECONDS as HEARTBEAT_SECONDS
from tickbook.store.heartbeats import LOST_AFTER as LOST_AFTER


class Worker(Value):
    region: str
    host: str
    sandboxed: bool
    seen_at: datetime


async def beat(sql: Sql, runner_id: str, region: str, host: str, sandboxed: bool) -> None:
    await sql.execute(
        """INSERT INTO runners VALUES ($1, $2, $3, $4, now())
           ON CONFLICT (id) DO UPDATE
           SET region = $2, host = $3, sandboxed = $4, seen_at = now(), stopped = false""",
        runner_id,
        region,
        host,
        sandboxed,
    )


async def sign_off(sql: Sql, runner_id: str) -> None:
    await claims.give_back(sql, runner_id)
    await sql.execute("UPDATE runners SET stopped = true WHERE id = $1", runner_id)


async def alive(sql: Sql) -> list[Worker]:
    rows = await sql.fetch(f"SELECT * FROM runners WHERE {ALIVE} ORDER BY region, host")
    return [Worker(**row) for row in rows]


async def write_off_lost(pool: Pool) -> list[str]:
    """End the local runs of every runner that has been silent too long. Returns their hosts."""
    async with transaction(pool) as connection:
        lost = await connection.fetch(
            """SELECT * FROM runners WHERE seen_at < now() - $1::interval
               AND id IN (SELECT runner_id FROM claims WHERE submission ISNULL)
               FOR UPDATE SKIP LOCKED""",
            LOST_AFTER,
        )
        for runner in lost:
            reason = f"worker_lost: the worker on {runner['host']} fell silent"
            await interrupt_runs(connection, runner["id"], reason, runner["seen_at"])
    return [runner["host"] for runner in lost]


async def interrupt_runs(
    sql: Sql, runner_id: str, reason: str, last_seen: datetime, *, remote_too: bool = False
) -> None:
    reports = [
        (run_id, Report(outcome=start.interrupted(reason, last_seen)))
        for run_id, _, start in await claims.launched_by(sql, runner_id, remote_too=remote_too)
    ]
    await claims.report(sql, runner_id, reports)
    await claims.give_back(sql, runner_id)
