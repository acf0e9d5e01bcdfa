"""Keeps the entries and runs tables in step with the events."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tickbook.core import events as e
from tickbook.core.entries import Change, Delete, Insert, Update, changes_of
from tickbook.store.database import Connection, Statement, run_side_by_side
from tickbook.store.entries import Query


class NewEvents(NamedTuple):
    org_id: str
    schedule_id: str
    first_seq: int
    events: Sequence[e.Event]


async def project(connection: Connection, journals: Sequence[NewEvents]) -> Counter[str]:
    """Apply the events, and return by how many they change each schedule's count of holes."""
    sequences: list[list[Statement]] = []
    for org_id, schedule_id, first_seq, events in journals:
        numbered = list(enumerate(events, first_seq))
        runs = (_on_runs(org_id, schedule_id, seq, event) for seq, event in numbered)
        changes = (change for seq, event in numbered for change in changes_of(event, seq))
        sequences.append([*filter(None, runs)])
        sequences.append([_on_entries(Query(schedule_id), change) for change in changes])
    new_holes = Counter[str]()
    for schedule_id, count in await run_side_by_side(connection, sequences):
        new_holes[schedule_id] += count
    return new_holes


async def erase(connection: Connection, schedule_id: str) -> None:
    await connection.execute("DELETE FROM entries WHERE schedule_id = $1", schedule_id)
    await connection.execute("DELETE FROM runs WHERE schedule_id = $1", schedule_id)


def _on_entries(query: Query, change: Change) -> Statement:
    match change:
        case Insert():
            return _insert(query, change), query.values
        case Update():
            return _update(query, change), query.values
        case Delete():
            return f"DELETE FROM entries WHERE {query.inside(change.window)}", query.values


def _insert(query: Query, change: Insert) -> str:
    # In seconds, because an interval of days would follow the session's clock changes.
    stretches = [(start, end, step.total_seconds()) for start, end, step in change.cuts.stretches()]
    starts, ends, seconds = map(query.add, zip(*stretches, strict=True))
    return f"""
        WITH inserted AS (
            INSERT INTO entries (schedule_id, window_start, window_end, {", ".join(change.values)})
            SELECT $1, tick - step, tick, {", ".join(map(query.add, change.values.values()))}
            FROM unnest({starts}::timestamptz[], {ends}::timestamptz[], {seconds}::float[])
                    AS stretch (first, last, seconds),
                make_interval(secs => seconds) AS step,
                generate_series(first + step, last, step) AS tick
            RETURNING status)
        SELECT $1, count(*) FROM inserted WHERE status = 'hole'"""


def _update(query: Query, change: Update) -> str:
    chosen = f"{query.inside(change.window)} AND {query.matching(change.where)}"
    assignments = [f"{name} = {query.add(value)}" for name, value in change.values.items()]
    if change.new_attempts:
        assignments.append(f"attempts = attempts || {query.add(change.new_attempts)}::text[]")
    # The second count sees the table as it was before the update.
    return f"""
        WITH updated AS (
            UPDATE entries SET {", ".join(assignments)} WHERE {chosen} RETURNING status)
        SELECT $1, (SELECT count(*) FROM updated WHERE status = 'hole')
            - (SELECT count(*) FROM entries WHERE {chosen} AND status = 'hole')"""


def _on_runs(org_id: str, schedule_id: str, seq: int, event: e.Event) -> Statement | None:
    match event:
        case e.AttemptOpened(run=run):
            return (
                """INSERT INTO runs (id, org_id, schedule_id, trigger, due_at, opened_seq)
                   VALUES ($1, $2, $3, $4, $5, $6)""",
                (run.id, org_id, schedule_id, run.trigger, run.not_before, seq),
            )
        case e.AttemptWithdrawn():
            return "DELETE FROM runs WHERE id = $1", (event.run_id,)
        case e.AttemptEnded(run=run, outcome=end):
            return (
                """UPDATE runs SET ended_seq = $2, state = $3, started_at = $4, ended_at = $5,
                       cost_micros = $6
                   WHERE id = $1""",
                (run.id, seq, end.state, end.started_at, end.ended_at, end.cost_micros),
            )
    return None
