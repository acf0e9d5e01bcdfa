"""One row for each open attempt: offered, held by a runner, launched, closed.

A remote run's launch only makes it `submitted`. Its agent takes the last step to `launched`.

Every step is one conditional update, so a launch happens at most once, a withdrawal either beats
the launch or loses to it, and only the first report counts.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from tickbook.core import events as e
from tickbook.core.facts import Closing
from tickbook.core.rules.outcomes import start_deadline
from tickbook.core.rules.turn import GRACE
from tickbook.core.runs import CANCELLED_BY, Attempt, Report, Start, never_started
from tickbook.core.state import State
from tickbook.store import pools
from tickbook.store.database import Connection, Sql, now
from tickbook.store.heartbeats import ALIVE
from tickbook.store.projection import NewEvents

_DEADLINE = "CASE WHEN ahead THEN take_by ELSE start_by END"
_SOON = "interval '5 seconds'"
_MUCH_LATER = "interval '30 seconds'"


async def follow(connection: Connection, journals: Sequence[NewEvents]) -> None:
    """Offer each attempt that the events open, and remove the claim of each that they close."""
    offers = [
        (org_id, schedule_id, run.id, run.job.region, run.ahead, run.pool, *_deadlines(run))
        for org_id, schedule_id, _, events in journals
        for run in (event.run for event in events if isinstance(event, e.AttemptOpened))
    ]
    if offers:
        await connection.executemany(
            """INSERT INTO claims (org_id, schedule_id, run_id, region, ahead, pool, take_by,
                                   start_by, nudge_at)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8,
                       CASE WHEN $5 THEN $7::timestamptz ELSE $8 END)""",
            offers,
        )
    events = [event for journal in journals for event in journal.events]
    closed = [event.run_id for event in events if isinstance(event, e.AttemptWithdrawn)]
    closed += [event.run.id for event in events if isinstance(event, e.AttemptEnded)]
    if closed:
        await connection.execute("DELETE FROM claims WHERE run_id = ANY($1)", closed)


def _deadlines(run: Attempt) -> tuple[datetime, datetime]:
    return run.not_before + GRACE, start_deadline(run)


async def hold(sql: Sql, runner_id: str, run_ids: Sequence[str]) -> set[str]:
    """Returns the runs that the runner now holds."""
    rows = await sql.fetch(
        f"""UPDATE claims SET stage = 'held', runner_id = $1, nudge_at = {_DEADLINE}
            WHERE run_id = ANY($2) AND (stage = 'offered' OR stage = 'held' AND runner_id = $1)
            RETURNING run_id""",
        runner_id,
        run_ids,
    )
    return {row[0] for row in rows}


async def pick_up(
    sql: Sql, runner_id: str, region: str, run_ids: Sequence[str]
) -> list[tuple[str, Attempt]]:
    """Hold again, each with its schedule's id, runs that were given back ahead of their tick.

    A schedule that has a command to read, or that has stopped, must decide for itself.
    """
    rows = await sql.fetch(
        """UPDATE claims SET stage = 'held', runner_id = $1, nudge_at = take_by
           FROM heads
           WHERE run_id = ANY($3) AND stage = 'offered' AND region = $2
               AND ahead AND clock_timestamp() < take_by
               AND heads.schedule_id = claims.schedule_id AND status = 'ACTIVE'
               AND NOT EXISTS (SELECT FROM commands
                               WHERE schedule_id = claims.schedule_id AND answer IS NULL)
           RETURNING claims.schedule_id, run_id, state""",
        runner_id,
        region,
        run_ids,
    )
    return [(row[0], State.model_validate_json(row[2]).active[row[1]]) for row in rows]


async def take(sql: Sql, runner_id: str, run_ids: Sequence[str]) -> dict[str, int]:
    """At their tick, make runs that were held ahead real. Gives each one's catalog version.

    A run that is taken late is not taken at all: the schedule must first read its commands.
    """
    rows = await sql.fetch(
        """UPDATE claims SET ahead = false, nudge_at = start_by
           WHERE run_id = ANY($2) AND runner_id = $1
               AND stage IN ('held', 'submitted', 'launched')
               AND (NOT ahead OR clock_timestamp() < take_by)
           RETURNING run_id, (SELECT catalog_version FROM organizations WHERE id = org_id)""",
        runner_id,
        run_ids,
    )
    return {row[0]: row[1] for row in rows}


async def say_waiting(sql: Sql, waits: Sequence[tuple[str, str]]) -> None:
    """A run that waits for something else lets the others in its pool's line go first."""
    await sql.execute(
        """UPDATE claims SET waiting_for = what, in_line = false
           FROM unnest($1::text[], $2::text[]) AS said (id, what) WHERE run_id = id""",
        [run_id for run_id, _ in waits],
        [what for _, what in waits],
    )


Admission = Literal["launched", "waiting", "outdated", "gone"]


class Launch(NamedTuple):
    run: Attempt
    start: Start
    take_at_version: int | None = None
    """Set if the run must first be taken. It is `outdated` if its catalog has another version."""


async def launch(
    connection: Connection, runner_id: str, asked: Sequence[Launch]
) -> dict[str, Admission]:
    """The answer for each run. Asking again is safe, since a runner launches only once."""
    refused = await _refusals(connection, runner_id, asked)
    starts = {run.id: start.model_dump_json() for run, start, _ in asked if run.id not in refused}
    remote = [run.id for run, start, _ in asked if start.is_remote]
    rows = await connection.fetch(
        """UPDATE claims SET stage = CASE WHEN remote THEN 'submitted' ELSE 'launched' END,
               start = CASE WHEN NOT remote THEN asked.start END,
               submission = CASE WHEN remote THEN asked.start END, launched_at = now(),
               waiting_for = NULL, in_line = false, start_by = NULL, nudge_at = NULL
           FROM (SELECT *, run_id = ANY($4) AS remote
                 FROM unnest($2::text[], $3::text[]) AS given (run_id, start)) AS asked
           WHERE claims.run_id = asked.run_id AND runner_id = $1
               AND stage IN ('held', 'submitted', 'launched')
           RETURNING claims.run_id""",
        runner_id,
        list(starts),
        list(starts.values()),
        remote,
    )
    launched = {row["run_id"] for row in rows}
    return {
        run.id: "launched" if run.id in launched else refused.get(run.id, "gone")
        for run, *_ in asked
    }


async def _refusals(
    connection: Connection, runner_id: str, asked: Sequence[Launch]
) -> dict[str, Admission]:
    refused: dict[str, Admission] = {}
    if expected := {run.id: version for run, _, version in asked if version is not None}:
        found = await take(connection, runner_id, list(expected))
        for run_id, version in expected.items():
            if found.get(run_id) != version:
                refused[run_id] = "outdated" if run_id in found else "gone"
    if pooled := [run.id for run, *_ in asked if run.pool]:
        refused |= dict.fromkeys(await pools.must_wait(connection, runner_id, pooled), "waiting")
    return refused


async def report(sql: Sql, runner_id: str, reports: Sequence[tuple[str, Report]]) -> None:
    """The runner announces each report itself, so the reminder is set for well after that."""
    await sql.execute(
        f"""UPDATE claims SET stage = 'closed', report = told.report,
                nudge_at = now() + {_MUCH_LATER}
            FROM unnest($2::text[], $3::text[]) AS told (run_id, report)
            WHERE claims.run_id = told.run_id AND runner_id = $1
                AND stage IN ('held', 'submitted', 'launched')""",
        runner_id,
        [run_id for run_id, _ in reports],
        [report.model_dump_json() for _, report in reports],
    )


async def close_unlaunched(sql: Sql, closings: Sequence[Closing]) -> None:
    await sql.executemany(
        """UPDATE claims SET stage = 'closed', report = $3, nudge_at = now() + interval '2 seconds'
           WHERE run_id = $1 AND stage IN ('offered', 'held', 'submitted') AND (ahead OR NOT $2)""",
        [(each.run_id, each.only_if_ahead, each.report.model_dump_json()) for each in closings],
    )


async def cancel(connection: Connection, run_id: str, actor: str) -> None:
    """Close a run that waits, or ask the runner to stop one that does not."""
    report = never_started("CANCELLED", CANCELLED_BY + actor, await now(connection))
    await close_unlaunched(connection, [Closing(run_id=run_id, only_if_ahead=False, report=report)])
    await connection.execute(
        "UPDATE claims SET cancelled_by = coalesce(cancelled_by, $2) WHERE run_id = $1",
        run_id,
        actor,
    )


async def cancellations(sql: Sql, runner_id: str) -> dict[str, str]:
    """Who cancelled each of a runner's cancelled runs."""
    query = "SELECT run_id, cancelled_by FROM claims WHERE runner_id = $1 AND cancelled_by NOTNULL"
    return {row[0]: row[1] for row in await sql.fetch(query, runner_id)}


async def owned_by(sql: Sql, runner_id: str) -> set[str]:
    query = "SELECT run_id FROM claims WHERE runner_id = $1 AND stage <> 'closed'"
    return {row[0] for row in await sql.fetch(query, runner_id)}


async def still_open(sql: Sql, run_ids: Sequence[str]) -> set[str]:
    """Those whose end has no receipt yet."""
    rows = await sql.fetch("SELECT run_id FROM claims WHERE run_id = ANY($1)", run_ids)
    return {row[0] for row in rows}


async def launched_by(
    sql: Sql, runner_id: str, *, remote_too: bool = False
) -> list[tuple[str, str, Start]]:
    """The run id, schedule id and start of each run that a runner must answer for."""
    rows = await sql.fetch(
        """SELECT run_id, schedule_id, start FROM claims
           WHERE runner_id = $1 AND stage = 'launched' AND (submission ISNULL OR $2)""",
        runner_id,
        remote_too,
    )
    return [(row[0], row[1], Start.model_validate_json(row[2])) for row in rows]


async def adopt_remote(
    sql: Sql, runner_id: str, region: str, followed: Collection[str]
) -> list[tuple[str, str, Start]]:
    """Take the region's remote runs that no worker follows. Returns them as `launched_by` does."""
    rows = await sql.fetch(
        f"""UPDATE claims SET runner_id = $1 WHERE run_id IN (
                SELECT run_id FROM claims
                WHERE submission NOTNULL AND region = $2 AND stage <> 'closed'
                    AND (runner_id = $1 AND run_id <> ALL($3) OR runner_id <> $1
                         AND runner_id NOT IN (SELECT id FROM runners WHERE {ALIVE}))
                FOR UPDATE SKIP LOCKED)
            RETURNING run_id, schedule_id, coalesce(start, submission)""",
        runner_id,
        region,
        followed,
    )
    return [(row[0], row[1], Start.model_validate_json(row[2])) for row in rows]


async def give_back(sql: Sql, runner_id: str) -> None:
    """Offer again what a runner held, and have what it reported signalled."""
    await sql.execute(
        """UPDATE claims SET stage = CASE stage WHEN 'held' THEN 'offered' ELSE stage END,
               runner_id = NULL, waiting_for = NULL, in_line = false, nudge_at = now()
           WHERE runner_id = $1 AND stage IN ('held', 'closed')""",
        runner_id,
    )


class Reminder(NamedTuple):
    """Of a claim that its schedule should look at."""

    schedule_id: str
    run_id: str
    report: Report | None
    again_at: datetime


async def due_for_nudge(sql: Sql) -> list[Reminder]:
    rows = await sql.fetch(
        f"""UPDATE claims SET nudge_at = now() + {_SOON}
            WHERE run_id IN (SELECT run_id FROM claims WHERE nudge_at <= now()
                             FOR UPDATE SKIP LOCKED)
            RETURNING schedule_id, run_id, report, nudge_at"""
    )
    return [
        Reminder(schedule_id, run_id, report and Report.model_validate_json(report), again_at)
        for schedule_id, run_id, report, again_at in rows
    ]


async def note_delivered(sql: Sql, reminder: Reminder) -> None:
    """Temporal keeps a signal that it took, and repeating it only slows a worker that is behind.

    A deadline that the reminder came before still gets its own.
    """
    await sql.execute(
        f"""UPDATE claims SET nudge_at = least(
                now() + {_MUCH_LATER},
                CASE WHEN stage <> 'closed' AND {_DEADLINE} > nudge_at - {_SOON}
                     THEN {_DEADLINE} END)
            WHERE run_id = $1 AND nudge_at = $2""",
        reminder.run_id,
        reminder.again_at,
    )


async def meeting_a_tick(sql: Sql) -> dict[str, list[str]]:
    """By schedule, the runs that have lasted until its next tick without its being told.

    Ticks are at least a second apart, so a run that is younger than that is merely late.
    """
    rows = await sql.fetch(
        """SELECT schedule_id, array_agg(run_id) FROM claims JOIN heads USING (schedule_id)
           WHERE due_at <= now() AND stage <> 'closed' AND NOT (ahead OR met_next_tick)
               AND coalesce(launched_at, take_by - $1::interval) < now() - interval '1 second'
           GROUP BY schedule_id""",
        GRACE,
    )
    return {row[0]: row[1] for row in rows}


async def note_met(sql: Sql, run_ids: Sequence[str]) -> None:
    await sql.execute("UPDATE claims SET met_next_tick = true WHERE run_id = ANY($1)", run_ids)
