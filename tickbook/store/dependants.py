"""Tells a schedule's dependants of its events, in the transaction that signs them."""

from collections.abc import Sequence
from typing import NamedTuple

from tickbook.core import events as e
from tickbook.core import upstream
from tickbook.core.commands import Order
from tickbook.core.spans import hull, union
from tickbook.core.state import State
from tickbook.core.terms import Edge
from tickbook.core.values import ALL_TIME, Window
from tickbook.store import commands
from tickbook.store.database import Connection, Sql

# Whether an edge's dependant has an attempt or a covered entry that needs time from $2 to $3.
_RELIES = """EXISTS (
    SELECT FROM entries, LATERAL (SELECT $3::timestamptz + make_interval(secs => lookback_seconds))
        AS affected (until)
    WHERE entries.schedule_id = edges.schedule_id AND window_end > $2 AND window_start < until
        AND window_end <= coalesce((SELECT min(window_end) FROM entries AS last
            WHERE last.schedule_id = edges.schedule_id AND window_end >= until), until)
        AND (run_id IS NOT NULL OR status = 'covered' AND upstream_id = ANY(inputs)))"""
_HAS_COMMAND = """EXISTS (
    SELECT FROM commands WHERE schedule_id = edges.schedule_id AND answer IS NULL)"""
# Whether it has an entry that is yet to be run, and needs time within a wakeup's span.
_WAITS = """EXISTS (
    SELECT FROM unnest(ARRAY['pending', 'hole']) AS wanted, LATERAL (
        SELECT window_start FROM entries
        WHERE schedule_id = edges.schedule_id AND status = wanted AND window_end > lower(span)
        ORDER BY window_end LIMIT 1) AS next
    WHERE window_start - make_interval(secs => lookback_seconds) < upper(span))"""


class Wakeup(NamedTuple):
    n: int
    upstream_id: str


async def record_edges(connection: Connection, schedule_id: str, edges: Sequence[Edge]) -> None:
    ids = [edge.schedule_id for edge in edges]
    await connection.execute(
        """WITH removed AS (UPDATE edges SET current = false
                            WHERE schedule_id = $1 AND upstream_id <> ALL($2)),
                marked AS (UPDATE heads SET has_dependants = true
                           WHERE schedule_id = ANY($2) AND NOT has_dependants)
           INSERT INTO edges SELECT $1, *, true FROM unnest($2::text[], $3::bigint[])
           ON CONFLICT (schedule_id, upstream_id) DO UPDATE SET current = true,
               lookback_seconds = greatest(edges.lookback_seconds, excluded.lookback_seconds)""",
        *(schedule_id, ids, [edge.lookback_seconds for edge in edges]),
    )


async def mark_if_relied_on(connection: Connection, schedule_id: str) -> None:
    await connection.execute(
        """UPDATE heads SET has_dependants = EXISTS (SELECT FROM edges WHERE upstream_id = $1)
           WHERE schedule_id = $1""",
        schedule_id,
    )


async def tell(
    connection: Connection, schedule_id: str, state: State, events: Sequence[e.Event]
) -> Wakeup | None:
    """Queue their commands, and note that they must be woken once the transaction has committed."""
    orders: list[tuple[str, Order]] = []
    changed = union(window for event in events for window in upstream.changed_time(event))
    if span := hull(changed):
        for dependant, edge in await _edges(connection, schedule_id, _RELIES, span.start, span.end):
            orders.append((dependant, upstream.input_changed(schedule_id, state, changed, edge)))
    if any(isinstance(event, upstream.BACKFILL_EVENTS) for event in events):
        for dependant, edge in await _edges(connection, schedule_id, "current"):
            following = (upstream.following(state, event, edge) for event in events)
            orders += [(dependant, order) for order in following if order]
    await commands.enqueue_from_upstream(connection, orders)
    freed = upstream.freed_time(events)
    if not (orders or freed):
        return None
    n = await connection.fetchval(
        "INSERT INTO wakeups (upstream_id, span) VALUES ($1, tstzrange($2, $3)) RETURNING n",
        *(schedule_id, *_bounds(freed)),
    )
    return Wakeup(n, schedule_id)


async def to_wake(sql: Sql, wakeup: Wakeup) -> list[str]:
    """The dependants that have a command to read, or an entry that may have become ready.

    This is asked after the commit. A dependant that begins to wait later will see the news itself.
    """
    rows = await sql.fetch(
        f"""SELECT schedule_id FROM wakeups JOIN edges USING (upstream_id)
            JOIN heads USING (schedule_id)
            WHERE n = $1 AND ({_HAS_COMMAND}
                OR current AND NOT (isempty(span) OR finished) AND (has_requests OR {_WAITS}))""",
        wakeup.n,
    )
    return [row[0] for row in rows]


async def note_woken(sql: Sql, wakeup: Wakeup) -> None:
    await sql.execute("DELETE FROM wakeups WHERE n = $1", wakeup.n)


async def due_for_nudge(sql: Sql) -> list[Wakeup]:
    rows = await sql.fetch(
        """UPDATE wakeups SET nudge_at = now() + interval '10 seconds'
           WHERE n IN (SELECT n FROM wakeups WHERE nudge_at <= now() FOR UPDATE SKIP LOCKED)
           RETURNING n, upstream_id"""
    )
    return [Wakeup(*row) for row in rows]


async def _edges(
    connection: Connection, upstream_id: str, condition: str, *values: object
) -> list[tuple[str, Edge]]:
    rows = await connection.fetch(
        f"SELECT schedule_id, lookback_seconds FROM edges WHERE upstream_id = $1 AND {condition}",
        *(upstream_id, *values),
    )
    return [(row[0], Edge(schedule_id=upstream_id, lookback_seconds=row[1])) for row in rows]


def _bounds(span: Window | None) -> tuple[object, object]:
    """An empty range stands for none."""
    return (span.start, span.end) if span else (ALL_TIME.start, ALL_TIME.start)
