"""Fills a stack's database with a long history, in SQL, since running one would take a year.

Each run has the receipt of its end, which reads as a real one but is neither signed nor chained.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import asyncpg

from api.models.specs import Definition, ScheduleSpec
from tickbook.core.events import AttemptEnded
from tickbook.core.facts import next_due
from tickbook.core.recipe import Recipe, Script
from tickbook.core.runs import Attempt, Outcome
from tickbook.core.state import State
from tickbook.core.terms import Job, Terms
from tickbook.core.timing.ticks import parse_timing
from tickbook.core.values import UNIX_EPOCH, Window, iso
from tickbook.receipts.payloads import Receipt
from tickbook.store import catalog, identities, schedules
from tickbook.store.database import Connection, Row
from tickbook.store.ids import new_journal_id

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
MINUTES_IN_A_YEAR = 365 * DAY // MINUTE
SCRIPT = "store://seeded.sh"

_FAILS_EVERY = 997
_COST_MICROS = 10
_START, _END = UNIX_EPOCH, UNIX_EPOCH + DAY
"""These are placeholders for a window's bounds in a receipt. SQL fills in those of each run."""
_ISO = """to_char({} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')"""
_HISTORY = f"""
    WITH ticks AS (
        SELECT n, 'run_' || right($2, 8) || lpad(n::text, 8, '0') AS id,
            $3::timestamptz + (n - 1) * $4::interval AS start, $3 + n * $4 AS tick,
            (n + $8) % {_FAILS_EVERY} = 0 AS failed,
            CASE (n + $8) % {_FAILS_EVERY} WHEN 0 THEN 'FAILED' ELSE 'SUCCEEDED' END AS state
        FROM generate_series(1, $5) AS n),
    entered AS (
        INSERT INTO entries (schedule_id, window_start, window_end, kind, epoch, state, reason,
                             status, attempts)
        SELECT $2, start, tick, 'tick', 1, state, CASE WHEN failed THEN 'exit code 1' END,
            CASE WHEN failed THEN 'hole' ELSE 'covered' END, ARRAY[id] FROM ticks),
    ran AS (
        INSERT INTO runs (id, org_id, schedule_id, trigger, state, due_at, opened_seq, ended_seq,
                          started_at, ended_at, cost_micros)
        SELECT id, $1, $2, 'scheduled', state, tick, n, n, tick, tick, {_COST_MICROS} FROM ticks),
    receipted AS (
        INSERT INTO receipts (schedule_id, last_seq, payloads, key_id, signatures)
        SELECT $2, n, convert_to(
            format(CASE WHEN failed THEN $7 ELSE $6 END,
                   n, id, {_ISO.format("start")}, {_ISO.format("tick")}), 'UTF8'),
            'unsigned', '' FROM ticks)
    SELECT count(*) FILTER (WHERE failed) FROM ticks"""


@dataclass(frozen=True)
class Seeded:
    longest: str
    """The id of the schedule with a year of minute ticks."""
    others: list[str]


async def seed(database_url: str, *, schedule_count: int = 1000, runs: int = 600_000) -> Seeded:
    """The runs beyond one schedule's year of minutes are shared among the others, as daily ticks.

    The schedules are active, so a worker takes them up. Their script is not stored.
    """
    connection = await asyncpg.connect(database_url)
    try:
        owner = await identities.first_owner(connection)
        assert owner
        recipe = Recipe(script=Script(uri=SCRIPT), runtime="default")
        job = Job(
            script=SCRIPT,
            recipe_sha256=await catalog.put_recipe(connection, owner.org_id, recipe),
            run_as=owner.id,
            region="local",
            timeout_seconds=3600,
        )
        minutes = min(runs, MINUTES_IN_A_YEAR)
        days = max(1, -((minutes - runs) // max(1, schedule_count - 1)))
        async with connection.transaction():
            others = [
                await _seed_one(connection, owner, job, n, DAY, days)
                for n in range(1, schedule_count)
            ]
            longest = await _seed_one(connection, owner, job, 0, MINUTE, minutes)
        await connection.execute("VACUUM ANALYZE")
        return Seeded(longest, others)
    finally:
        await connection.close()


async def _seed_one(
    connection: Connection, owner: Row, job: Job, number: int, step: timedelta, ticks: int
) -> str:
    schedule_id, name = new_journal_id(direct=False), f"seeded-{number:04}"
    interval, end = f"{step // MINUTE}m", datetime.now(UTC).replace(second=0, microsecond=0)
    terms = Terms(name=name, timing=parse_timing(interval=interval), job=job)
    spec = ScheduleSpec(
        name=name, interval=interval, definition=Definition(uri=SCRIPT), run_as=job.run_as
    )
    saved = schedules.Saved(spec.model_dump_json(exclude_none=True), terms, [SCRIPT], None, [])
    await schedules.insert(connection, owner.org_id, schedule_id, saved, direct=False)
    start = end - ticks * step
    receipts = (_receipt_format(schedule_id, job, failed=failed) for failed in (False, True))
    holes = await connection.fetchval(
        _HISTORY, owner.org_id, schedule_id, start, step, ticks, *receipts, number
    )
    state = State(
        seq=ticks,
        terms=terms,
        epoch=1,
        anchor=start + step,
        cursor=end,
        journal_start=start,
        spent_micros=ticks * _COST_MICROS,
    )
    await connection.execute(
        """UPDATE heads SET seq = $2, digest = repeat('0', 64), state = $3, holes = $4, due_at = $5
           WHERE schedule_id = $1""",
        schedule_id,
        state.seq,
        state.model_dump_json(),
        holes,
        next_due(state),
    )
    return schedule_id


def _receipt_format(schedule_id: str, job: Job, *, failed: bool) -> str:
    """A template for SQL's `format`, taking the sequence number, the run's id and the bounds."""
    window = Window(start=_START, end=_END)
    run = Attempt(
        id="%2$s",
        trigger="scheduled",
        cause="tick",
        epoch=1,
        window=window,
        not_before=_END,
        job=job,
    )
    outcome = Outcome(
        state="FAILED" if failed else "SUCCEEDED",
        reason="exit code 1" if failed else None,
        exit_code=int(failed),
        started_at=_END,
        ended_at=_END,
        cost_micros=_COST_MICROS,
    )
    event = AttemptEnded(at=_END, run=run, outcome=outcome)
    text = Receipt(schedule_id=schedule_id, seq=0, previous=None, event=event).model_dump_json()
    text = text.replace('"seq":0', '"seq":%1$s')
    return text.replace(iso(_START), "%3$s").replace(iso(_END), "%4$s")
