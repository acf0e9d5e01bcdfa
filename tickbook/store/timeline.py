"""A journal's entries as people see them.

An entry shows the state of its open attempt. One that was opened ahead of its tick is hidden.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from tickbook.core.entries import Entry
from tickbook.core.spans import intersection
from tickbook.core.values import Window
from tickbook.store.database import Row, Sql
from tickbook.store.entries import COLUMNS, end_at, entry_of, next_with

_OF = f"""
    SELECT {COLUMNS}, claims.start IS NOT NULL AS running
    FROM entries LEFT JOIN claims USING (run_id)
    WHERE entries.schedule_id = {{}} AND claims.ahead IS NOT TRUE"""
_SELECT = _OF.format("$1")


class Slice(NamedTuple):
    start: datetime
    end: datetime
    entry: Entry


async def newest(
    sql: Sql, schedule_id: str, *, needs_recovery: bool | None, until: datetime | None, limit: int
) -> list[Entry]:
    """Those that end by `until`, newest first."""
    wanted = {None: "true", True: "status = 'hole'", False: "status <> 'hole'"}[needs_recovery]
    rows = await sql.fetch(
        f"""{_SELECT} AND {wanted} AND window_end <= coalesce($2::timestamptz, 'infinity')
            ORDER BY window_end DESC LIMIT $3""",
        *(schedule_id, until, limit),
    )
    return list(map(_shown, rows))


async def newest_of_each(sql: Sql, schedule_ids: list[str], limit: int) -> list[tuple[str, Entry]]:
    """The last few entries of several journals, oldest first."""
    rows = await sql.fetch(
        f"""SELECT entry.*, journal.id FROM unnest($1::text[]) AS journal (id),
            LATERAL ({_OF.format("journal.id")} ORDER BY window_end DESC LIMIT $2) AS entry
            ORDER BY window_end""",
        *(schedule_ids, limit),
    )
    return [(row["id"], _shown(row)) for row in rows]


async def latest_tick(sql: Sql, schedule_id: str) -> Window | None:
    query = f"{_SELECT} AND kind = 'tick' ORDER BY window_end DESC LIMIT 1"
    row = await sql.fetchrow(query, schedule_id)
    return entry_of(row).window if row else None


async def overlapping(sql: Sql, schedule_id: str, span: Window, limit: int) -> list[Entry]:
    query = f"{_SELECT} AND window_end > $2 ORDER BY window_end LIMIT $3"
    rows = await sql.fetch(query, schedule_id, span.start, limit)
    return [_shown(row) for row in rows if row["window_start"] < span.end]


async def windows_at(sql: Sql, schedule_id: str, moments: list[datetime]) -> dict[datetime, Window]:
    """The window of the entry that holds each moment, if one does."""
    rows = await sql.fetch(
        f"""SELECT entry.*, moment FROM unnest($2::timestamptz[]) AS moment,
            LATERAL ({_SELECT} AND window_end > moment ORDER BY window_end LIMIT 1) AS entry
            WHERE window_start <= moment""",
        *(schedule_id, moments),
    )
    return {row["moment"]: entry_of(row).window for row in rows}


async def sampled(
    sql: Sql, schedule_id: str, bounds: list[datetime], doubtful: Sequence[Window]
) -> list[Slice]:
    """Each slice between the bounds, with the first of its entries that has the worst status.

    A slice takes a few index probes, so a year of entries costs no more than an hour of them. A
    covered entry in one of the `doubtful` windows is preferred, since it is not shown as covered.
    """
    doubt = """greatest(first, (SELECT min(since) FROM unnest($4::timestamptz[], $5::timestamptz[])
               AS doubtful (since, until) WHERE since < last AND until > first))"""
    probes = (
        f"""(SELECT * FROM ({_SELECT} AND {next_with(status, after)}) AS next
             WHERE window_start < last)"""
        for status, after in [
            *((status, "first") for status in ("hole", "pending", "paused")),
            *(("covered", after) for after in (doubt, "first")),
        ]
    )
    rows = await sql.fetch(
        f"""SELECT entry.*, first, last
            FROM unnest($2::timestamptz[], $3::timestamptz[]) AS slice (first, last),
            LATERAL ({" UNION ALL ".join(probes)} LIMIT 1) AS entry ORDER BY first""",
        *(schedule_id, bounds[:-1], bounds[1:]),
        *([each.start for each in doubtful], [each.end for each in doubtful]),
    )
    return [Slice(row["first"], row["last"], _shown(row)) for row in rows]


async def holes_in(sql: Sql, schedule_id: str, span: Window, stale: Sequence[Window]) -> int:
    """How many holes touch the span, counting the covered entries in the `stale` windows."""
    wanted = [("hole", span), *(("covered", each) for each in intersection(stale, [span]))]
    query = f"""SELECT count(*) FROM entries WHERE schedule_id = $1 AND status = $2
                AND window_end > $3 AND window_end <= {end_at("$4")}"""
    counts: list[int] = [
        await sql.fetchval(query, schedule_id, status, each.start, each.end)
        for status, each in wanted
    ]
    return sum(counts)


def _shown(row: Row) -> Entry:
    return entry_of(row).as_shown(running=row["running"])
