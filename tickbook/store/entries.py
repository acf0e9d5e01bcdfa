"""Reads a journal's entries. One that was opened ahead of its tick is in none of the answers."""

from datetime import datetime

from tickbook.core.values import Window
from tickbook.store.database import Row, Sql

_OF = """
    SELECT window_start, window_end, kind, epoch, reason, attempts, needs_recovery,
        CASE WHEN claims.start IS NULL THEN state ELSE 'RUNNING' END AS state
    FROM entries LEFT JOIN claims ON claims.run_id = attempts[cardinality(attempts)]
    WHERE entries.schedule_id = {} AND claims.ahead IS NOT TRUE"""
_SELECT = _OF.format("$1")


async def newest(
    sql: Sql, schedule_id: str, *, needs_recovery: bool | None, until: datetime | None, limit: int
) -> list[Row]:
    """Those that end by `until`, newest first."""
    wanted = {None: "true", True: "needs_recovery", False: "NOT needs_recovery"}[needs_recovery]
    return await sql.fetch(
        f"""{_SELECT} AND {wanted} AND window_end <= coalesce($2::timestamptz, 'infinity')
            ORDER BY window_end DESC LIMIT $3""",
        schedule_id,
        until,
        limit,
    )


async def newest_of_each(sql: Sql, schedule_ids: list[str], limit: int) -> list[Row]:
    """The last few of several journals, oldest first."""
    return await sql.fetch(
        f"""SELECT journal.id, kind, state, needs_recovery FROM unnest($1::text[]) AS journal (id),
            LATERAL ({_OF.format("journal.id")} ORDER BY window_end DESC LIMIT $2) AS entry
            ORDER BY window_end""",
        schedule_ids,
        limit,
    )


async def latest_tick(sql: Sql, schedule_id: str) -> Window | None:
    query = f"{_SELECT} AND kind = 'tick' ORDER BY window_end DESC LIMIT 1"
    row = await sql.fetchrow(query, schedule_id)
    return Window(start=row["window_start"], end=row["window_end"]) if row else None


async def overlapping(sql: Sql, schedule_id: str, span: Window, limit: int) -> list[Row]:
    rows = await sql.fetch(
        f"{_SELECT} AND window_end > $2 ORDER BY window_end LIMIT $3",
        schedule_id,
        span.start,
        limit,
    )
    return [row for row in rows if row["window_start"] < span.end]


async def sampled(sql: Sql, schedule_id: str, bounds: list[datetime]) -> list[Row]:
    """One entry for each slice between the bounds: its first hole, or else its first entry.

    Two index probes a slice, so a year of entries costs no more than an hour of them.
    """
    probe = f"{_SELECT} AND window_end > slice_start {{}} ORDER BY window_end LIMIT 1"
    return await sql.fetch(
        f"""SELECT slice_start, slice_end, entry.*
            FROM unnest($2::timestamptz[], $3::timestamptz[]) AS slice (slice_start, slice_end),
            LATERAL (SELECT * FROM (({probe.format("AND needs_recovery")})
                                    UNION ALL ({probe.format("")})) AS found
                     WHERE window_start < slice_end ORDER BY needs_recovery DESC LIMIT 1) AS entry
            ORDER BY slice_start""",
        schedule_id,
        bounds[:-1],
        bounds[1:],
    )


async def holes_in(sql: Sql, schedule_id: str, span: Window, *, idle: bool = False) -> int:
    """How many entries that touch the span need recovery; with `idle`, and have no open attempt."""
    count: int = await sql.fetchval(
        f"""SELECT count(*) FROM entries
            WHERE schedule_id = $1 AND needs_recovery {"AND state <> 'PENDING'" if idle else ""}
                AND window_end > $2 AND window_end <= coalesce(
                    (SELECT min(window_end) FROM entries
                     WHERE schedule_id = $1 AND window_end >= $3), $3)""",
        schedule_id,
        span.start,
        span.end,
    )
    return count


async def first_unprocessed(
    sql: Sql, schedule_id: str, after: datetime, *, pauses: bool
) -> datetime | None:
    """The start of the first hole, or pause, that ends after a moment."""
    first = """(SELECT window_start FROM entries WHERE schedule_id = $1 AND window_end > $2 AND {}
                ORDER BY window_end LIMIT 1)"""
    hole, pause = first.format("needs_recovery"), first.format("kind = 'paused' AND $3")
    start: datetime | None = await sql.fetchval(
        f"SELECT least({hole}, {pause})", schedule_id, after, pauses
    )
    return start
