"""An organization's schedules at a glance."""

from typing import NamedTuple

from tickbook.core.entries import Entry, EntryState
from tickbook.core.state import Status
from tickbook.store.database import Sql
from tickbook.store.entries import COLUMNS, entry_of
from tickbook.store.schedules import SELECT, Schedule

_HOLES = "FROM entries WHERE entries.schedule_id = id AND entries.status = 'hole'"
# This jumps along the index from one state to the next, however many holes have each.
_HOLE_STATES = f"""
    WITH RECURSIVE found (state) AS (
        SELECT min(entries.state) {_HOLES}
        UNION ALL
        SELECT (SELECT min(entries.state) {_HOLES} AND entries.state > found.state)
        FROM found WHERE found.state NOTNULL)
    SELECT state FROM found WHERE state NOTNULL"""
# An input may hold a NUL, at which PostgreSQL would refuse to read any field of the JSON.
_PROJECT = r"""CASE WHEN strpos(spec, '"project":') > 0
    THEN replace(spec, '\u0000', '\u0001')::json ->> 'project' END"""


class Glance(NamedTuple):
    """Enough of a schedule to count, filter and order it by."""

    id: str
    name: str
    status: Status
    project: str | None
    uses: list[str]
    holes: int
    hole_states: list[EntryState]
    stopped: bool
    """It stands still, and nobody chose that."""
    waiting: bool
    late: bool


class Named(NamedTuple):
    name: str
    project: str | None
    uses: list[str]


async def glances(sql: Sql, org_id: str) -> list[Glance]:
    """In order of name. Each state is searched as text, which is far quicker than parsing it."""
    rows = await sql.fetch(
        f"""SELECT id, name, status, {_PROJECT}, uses, holes,
                CASE WHEN holes > 0 THEN ARRAY({_HOLE_STATES}) ELSE '{{}}' END,
                status IN ('PAUSED', 'AUTO_DISABLED') AND strpos(state, '"stopped_by":"') > 0,
                CASE WHEN strpos(state, '"waiting":0') = 0 THEN (
                    SELECT window_end FROM entries WHERE entries.schedule_id = id
                    AND entries.status = 'pending' AND run_id ISNULL LIMIT 1) END NOTNULL,
                (strpos(state, '"last_late":"') > 0) IS TRUE
            FROM schedules JOIN heads ON heads.schedule_id = id
            WHERE schedules.org_id = $1 AND NOT direct ORDER BY lower(name), n""",
        org_id,
    )
    return [Glance(*row) for row in rows]


async def unarchived(sql: Sql, org_id: str) -> list[Named]:
    query = f"""SELECT name, {_PROJECT}, uses FROM schedules
                WHERE org_id = $1 AND NOT direct AND NOT archived ORDER BY lower(name)"""
    return [Named(*row) for row in await sql.fetch(query, org_id)]


async def with_ids(sql: Sql, org_id: str, ids: list[str]) -> list[Schedule]:
    """In the order of the ids."""
    query = f"{SELECT} AND id = ANY($2) ORDER BY array_position($2, id)"
    return [Schedule.of(row) for row in await sql.fetch(query, org_id, ids)]


async def newest_holes(sql: Sql, ids: list[str]) -> dict[str, Entry]:
    rows = await sql.fetch(
        f"""SELECT hole.*, id FROM unnest($1::text[]) AS id,
            LATERAL (SELECT {COLUMNS} {_HOLES} ORDER BY window_end DESC LIMIT 1) AS hole""",
        ids,
    )
    return {row["id"]: entry_of(row) for row in rows}


async def with_queued_commands(sql: Sql, ids: list[str]) -> set[str]:
    query = "SELECT schedule_id FROM commands WHERE answer IS NULL AND schedule_id = ANY($1)"
    return {row[0] for row in await sql.fetch(query, ids)}
