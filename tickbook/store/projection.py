"""Keeps the entries and runs tables in step with the events. It reads nothing but the event."""

from tickbook.core import events as e
from tickbook.core.entries import entries_of
from tickbook.store.database import Connection


async def project(
    connection: Connection, org_id: str, schedule_id: str, seq: int, event: e.Event
) -> int:
    """Apply one event, and return by how many it changes the count of holes."""
    holes = 0
    if entries := entries_of(event):
        await connection.execute(
            """INSERT INTO entries (org_id, schedule_id, attempts, window_start, window_end, kind,
                                    epoch, state, reason, needs_recovery)
               SELECT $1, $2, $3, * FROM unnest($4::timestamptz[], $5::timestamptz[], $6::text[],
                                                $7::int[], $8::text[], $9::text[], $10::bool[])""",
            org_id,
            schedule_id,
            [event.run.id] if isinstance(event, e.AttemptOpened) else [],
            *zip(*entries, strict=True),
        )
        holes = sum(entry.needs_recovery for entry in entries)
    match event:
        case e.AttemptOpened():
            await _opened(connection, org_id, schedule_id, seq, event)
        case e.AttemptWithdrawn():
            await connection.execute(
                """WITH run AS (DELETE FROM runs WHERE id = $1)
                   DELETE FROM entries WHERE schedule_id = $2 AND window_end = $3""",
                event.run_id,
                schedule_id,
                event.window.end,
            )
        case e.AttemptEnded():
            holes = await _ended(connection, schedule_id, seq, event)
            holes -= await _mended(connection, schedule_id, event)
    return holes


async def erase(connection: Connection, schedule_id: str) -> None:
    await connection.execute("DELETE FROM entries WHERE schedule_id = $1", schedule_id)
    await connection.execute("DELETE FROM runs WHERE schedule_id = $1", schedule_id)


async def _opened(
    connection: Connection, org_id: str, schedule_id: str, seq: int, event: e.AttemptOpened
) -> None:
    run = event.run
    await connection.execute(
        """INSERT INTO runs (id, org_id, schedule_id, trigger, due_at, opened_seq)
           VALUES ($1, $2, $3, $4, $5, $6)""",
        run.id,
        org_id,
        schedule_id,
        run.trigger,
        run.not_before,
        seq,
    )
    if run.trigger == "rerun" and run.window:
        await connection.execute(
            """UPDATE entries SET state = 'PENDING', reason = NULL, attempts = attempts || $3::text,
                   retry = $4, retry_at = NULL
               WHERE schedule_id = $1 AND window_end = $2""",
            schedule_id,
            run.window.end,
            run.id,
            run.retry,
        )


async def _ended(connection: Connection, schedule_id: str, seq: int, event: e.AttemptEnded) -> int:
    window, outcome = event.run.entry_window, event.outcome
    change: int | None = await connection.fetchval(
        """WITH run AS (UPDATE runs SET state = $4, ended_seq = $3, started_at = $8, ended_at = $9,
                            cost_micros = $10
                        WHERE id = $2),
                before AS (SELECT needs_recovery FROM entries
                           WHERE schedule_id = $1 AND window_end = $6)
           UPDATE entries SET state = $4, reason = $5, retry_at = $7,
               needs_recovery = coalesce($11, needs_recovery)
           WHERE schedule_id = $1 AND window_end = $6
           RETURNING needs_recovery::int - (SELECT needs_recovery::int FROM before)""",
        schedule_id,
        event.run.id,
        seq,
        outcome.state,
        outcome.reason,
        window.end if window else None,
        event.retry_at,
        outcome.started_at,
        outcome.ended_at,
        outcome.cost_micros,
        event.leaves_hole,
    )
    return change or 0


async def _mended(connection: Connection, schedule_id: str, event: e.AttemptEnded) -> int:
    if event.mends is None:
        return 0
    count: int = await connection.fetchval(
        """WITH mended AS (
               UPDATE entries SET needs_recovery = false, retry_at = NULL
               WHERE schedule_id = $1 AND needs_recovery AND window_end > $2 AND window_end <= $3
                   AND window_start >= $2
               RETURNING 1)
           SELECT count(*) FROM mended""",
        schedule_id,
        event.mends.start,
        event.mends.end,
    )
    return count
