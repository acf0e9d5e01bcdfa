"""Reads runs: each is its latest receipt and, while it is open, its claim."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, NamedTuple, get_args

from pydantic import AwareDatetime, Field

from tickbook.core.events import AttemptEnded, AttemptOpened
from tickbook.core.runs import EndState, RunState, Start, Trigger
from tickbook.receipts.envelope import Envelope
from tickbook.store.blocks import envelope_of, with_receipt
from tickbook.store.database import Row, Sql
from tickbook.store.receipts import event_of
from tickbook.store.rows import typed
from tickbook.store.runners import ALIVE

_SELECT = f"""
    SELECT runs.*, block.*, schedules.direct, schedules.name AS schedule_name,
        claims.start, claims.submission, claims.waiting_for, claims.cancelled_by,
        CASE WHEN claims.in_line THEN ARRAY(
            SELECT name || ' (' || run_id || ')'
            FROM claims AS holder JOIN schedules ON schedules.id = holder.schedule_id
            WHERE holder.org_id = $1 AND holder.pool = claims.pool
                AND holder.stage IN ('submitted', 'launched')
            ORDER BY name, run_id) END AS pool_holders,
        claims.region IN (SELECT region FROM runners WHERE {ALIVE}) AS has_worker,
        clock_timestamp() AS now
    FROM chosen AS runs
    JOIN schedules ON schedules.id = runs.schedule_id
    JOIN {with_receipt("runs.schedule_id", "coalesce(ended_seq, opened_seq)")}
    LEFT JOIN claims ON claims.run_id = runs.id"""
_VISIBLE = """SELECT * FROM runs
    WHERE org_id = $1 AND id NOT IN (SELECT run_id FROM claims WHERE ahead)"""
_ORDER = "ORDER BY due_at DESC, opened_seq DESC, runs.id DESC"
_OPEN = {"PENDING": "start IS NULL", "RUNNING": "start IS NOT NULL"}


class Place(NamedTuple):
    """Where a run stands in the order of listing."""

    due_at: AwareDatetime
    opened_seq: Annotated[int, Field(ge=0, le=2**62)]
    id: str


@dataclass(frozen=True)
class Run:
    id: str
    place: Place
    schedule_id: str
    schedule_name: str
    direct: bool
    state: EndState | None
    """None while it is open."""
    receipt: Envelope
    event: AttemptOpened | AttemptEnded
    start: Start | None
    submission: Start | None
    waiting_for: str | None
    pool_holders: list[str] | None
    """If it waits for a place in its pool, the runs that have one."""
    cancelled_by: str | None
    has_worker: bool
    now: datetime


async def find(sql: Sql, org_id: str, run_ids: list[str]) -> list[Run]:
    query = f"WITH chosen AS ({_VISIBLE} AND id = ANY($2)) {_SELECT}"
    return list(map(_run, await sql.fetch(query, org_id, run_ids)))


async def listed(
    sql: Sql,
    org_id: str,
    *,
    schedule_id: str | None,
    trigger: Trigger | None,
    state: RunState | None,
    before: Place | None,
    limit: int,
) -> list[Run]:
    # Each mix of filters is its own statement, so that each is planned on its own index.
    assert trigger in (None, *get_args(Trigger)) and state in (None, *get_args(RunState))
    values: list[object] = [org_id, limit]
    conditions = []
    if schedule_id:
        values.append(schedule_id)
        conditions.append("runs.schedule_id = $3")
    if trigger:
        conditions.append(f"trigger = '{trigger}'")
    if state in _OPEN:
        conditions.append(f"runs.id = ANY(ARRAY(SELECT run_id FROM claims WHERE {_OPEN[state]}))")
    elif state:
        conditions.append(f"runs.state = '{state}'")
    if before:
        n = len(values)
        values += before
        conditions.append(f"due_at <= ${n + 1}")
        conditions.append(f"(due_at, opened_seq, runs.id) < (${n + 1}, ${n + 2}, ${n + 3})")
    chosen = f"{' AND '.join([_VISIBLE, *conditions])} {_ORDER} LIMIT $2"
    rows = await sql.fetch(f"WITH chosen AS ({chosen}) {_SELECT} {_ORDER}", *values)
    return list(map(_run, rows))


async def usual_cost(sql: Sql, schedule_id: str) -> int | None:
    """The mean cost of a schedule's latest successes."""
    cost: int | None = await sql.fetchval(
        """SELECT ceil(avg(cost_micros) FILTER (WHERE state = 'SUCCEEDED'))::bigint
           FROM (SELECT * FROM runs WHERE schedule_id = $1
                 ORDER BY due_at DESC LIMIT 100) AS latest""",
        schedule_id,
    )
    return cost


def _run(row: Row) -> Run:
    receipt = envelope_of(row)
    return typed(
        Run,
        row,
        place=Place(row["due_at"], row["opened_seq"], row["id"]),
        receipt=receipt,
        event=event_of(receipt.payload),
        start=row["start"] and Start.model_validate_json(row["start"]),
        submission=row["submission"] and Start.model_validate_json(row["submission"]),
    )
