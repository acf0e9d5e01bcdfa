"""Schedules as they were last asked to be, read together with where their journals stand."""

import json
from dataclasses import dataclass
from datetime import datetime

import asyncpg

from tickbook.core.entries import Entry
from tickbook.core.errors import Conflict
from tickbook.core.facts import next_tick
from tickbook.core.state import State, Status
from tickbook.core.terms import Terms
from tickbook.core.values import ALL_TIME, Window
from tickbook.store.database import Connection, Row, Sql
from tickbook.store.receipts import state_of
from tickbook.store.rows import typed

UPSTREAM_USE = "schedule:"
UPSTREAM_IDS = f"""SELECT substr(used, {len(UPSTREAM_USE) + 1}) AS upstream_id
    FROM unnest(schedules.uses) AS used WHERE starts_with(used, '{UPSTREAM_USE}')"""
"""SQL for the ids in the `after` of a row of `schedules`."""

SELECT = f"""
    SELECT schedules.*, heads.state, heads.status, heads.holes, clock_timestamp() AS now,
        (SELECT run_id FROM claims WHERE schedule_id = id AND ahead LIMIT 1) AS ahead,
        (SELECT json_object_agg(upstream_id,
                    (SELECT name FROM schedules AS upstream WHERE upstream.id = upstream_id))
         FROM ({UPSTREAM_IDS}) AS named) AS upstream_names,
        (SELECT name FROM identities WHERE identities.id = schedules.run_as) AS run_as_name
    FROM schedules JOIN heads ON heads.schedule_id = id
    WHERE schedules.org_id = $1 AND NOT direct"""
"""The rows that `Schedule` reads, of the organization `$1`. Add conditions with AND."""


@dataclass(frozen=True)
class Saved:
    """What the API decides about a schedule before the schedule itself hears of it."""

    spec: str
    terms: Terms
    uses: list[str]
    tracks: str | None
    notify: list[str]


@dataclass(frozen=True)
class Schedule:
    id: str
    n: int
    """Its place in the order of creation."""
    name: str
    archived: bool
    version: int
    created_at: datetime
    run_as_name: str
    upstream_names: dict[str, str]
    """The present name of each schedule in its `after`, by id."""
    saved: Saved
    state: State | None
    """None until the schedule has answered its creation."""
    status: Status
    holes: int
    ahead: str | None
    """The run that was opened ahead of its tick."""
    now: datetime

    @classmethod
    def of(cls, row: Row) -> "Schedule":
        terms = Terms.model_validate_json(row["terms"])
        saved = Saved(row["spec"], terms, row["uses"], row["tracks"], row["notify"])
        names = json.loads(row["upstream_names"] or "{}")
        return typed(cls, row, saved=saved, state=state_of(row), upstream_names=names)

    @property
    def run_as(self) -> str:
        return self.saved.terms.job.run_as

    @property
    def project(self) -> str | None:
        name: str | None = json.loads(self.saved.spec).get("project")
        return name

    @property
    def journal(self) -> Window | None:
        """The span of the entries that people see, which leaves out one opened ahead."""
        if self.state is None or self.state.journal_start is None:
            return None
        start = self.state.journal_start
        end = self._ahead.start if self._ahead else self.state.cursor
        return Window(start=start, end=end) if start < end else None

    @property
    def open_pause(self) -> Entry | None:
        """The pause that still lasts, which is not stored until it ends."""
        if self.state is None or (start := self.state.open_pause) is None:
            return None
        return Entry(
            start, ALL_TIME.end, "paused", self.state.epoch, "paused", "EXCLUDED", "paused"
        )

    @property
    def next_tick(self) -> datetime | None:
        if self.state is None or self.state.status != "ACTIVE":
            return None
        if self._ahead:
            return self._ahead.end
        due = self.now - self.state.terms.policy.delay
        return next_tick(self.state, max(due, self.state.cursor))

    @property
    def _ahead(self) -> Window | None:
        return self.state.active[self.ahead].window if self.state and self.ahead else None


async def insert(
    connection: Connection, org_id: str, schedule_id: str, saved: Saved, *, direct: bool
) -> None:
    try:
        await connection.execute(
            """WITH head AS (INSERT INTO heads (schedule_id, org_id) VALUES ($1, $9))
               INSERT INTO schedules (id, name, run_as, spec, terms, uses, tracks, notify, org_id,
                                      direct, archived)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $10)""",
            *_columns(schedule_id, saved),
            org_id,
            direct,
        )
    except asyncpg.UniqueViolationError:
        raise _name_taken() from None


async def update(connection: Connection, schedule_id: str, saved: Saved) -> None:
    """The same settings in another spelling are kept, but are no new version."""
    try:
        await connection.execute(
            """UPDATE schedules SET name = $2, run_as = $3, spec = $4, terms = $5, uses = $6,
                   tracks = $7, notify = $8, version = version + (terms <> $5)::int,
                   run_as_since = CASE run_as WHEN $3 THEN run_as_since ELSE now() END
               WHERE id = $1""",
            *_columns(schedule_id, saved),
        )
    except asyncpg.UniqueViolationError:
        raise _name_taken() from None


async def archive(connection: Connection, schedule_id: str) -> None:
    await connection.execute("UPDATE schedules SET archived = true WHERE id = $1", schedule_id)


async def find(sql: Sql, org_id: str, id_or_name: str) -> Schedule | None:
    """A name that only archived schedules have names the newest of them."""
    row = await sql.fetchrow(
        f"{SELECT} AND (id = $2 OR name = $2) ORDER BY id <> $2, archived, n DESC LIMIT 1",
        org_id,
        id_or_name,
    )
    return Schedule.of(row) if row else None


async def count_unarchived(sql: Sql, org_id: str) -> int:
    query = "SELECT count(*) FROM schedules WHERE org_id = $1 AND NOT archived"
    return int(await sql.fetchval(query, org_id))


async def unarchived(sql: Sql, org_id: str) -> list[Schedule]:
    rows = await sql.fetch(f"{SELECT} AND NOT archived ORDER BY n", org_id)
    return [Schedule.of(row) for row in rows]


async def using(sql: Sql, org_id: str, things: list[str]) -> list[Schedule]:
    rows = await sql.fetch(f"{SELECT} AND NOT archived AND uses && $2 ORDER BY n", org_id, things)
    return [Schedule.of(row) for row in rows]


async def listed(
    sql: Sql,
    org_id: str,
    *,
    name: str | None,
    search: str | None,
    status: Status | None,
    has_holes: bool | None,
    before: int | None,
    limit: int,
) -> list[Schedule]:
    """Archived ones are listed only when asked for by status."""
    rows = await sql.fetch(
        f"""{SELECT} AND name = coalesce($2, name)
                AND ($3::text IS NULL OR strpos(lower(name), lower($3)) > 0)
                AND coalesce(status = $4, status <> 'ARCHIVED') AND coalesce((holes > 0) = $5, true)
                AND n < coalesce($6, 9e18::bigint)
            ORDER BY n DESC LIMIT $7""",
        org_id,
        name,
        search,
        status,
        has_holes,
        before,
        limit,
    )
    return [Schedule.of(row) for row in rows]


def _columns(schedule_id: str, saved: Saved) -> tuple[object, ...]:
    terms = saved.terms
    document = (saved.spec, terms.model_dump_json(), saved.uses, saved.tracks, saved.notify)
    return (schedule_id, terms.name, terms.job.run_as, *document)


def _name_taken() -> Conflict:
    return Conflict("another schedule has this name", code="name_taken", field="name")
