"""Answers the rules' questions about a journal's entries."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, Literal, TypeVar, get_args

from tickbook.core.commands import InputChanged
from tickbook.core.entries import Below, Entry, EntryStatus, Fields, Has
from tickbook.core.reader import Head
from tickbook.core.state import State
from tickbook.core.terms import Edge
from tickbook.core.values import Window
from tickbook.store.database import Connection, Row, Sql

T = TypeVar("T")

COLUMNS = ", ".join(
    f"entries.{name}" for name in ("window_start", "window_end", *Entry._fields[2:])
)
WITH_UPSTREAM = """WITH RECURSIVE reached (schedule_id) AS (
    SELECT $1::text UNION SELECT upstream_id FROM edges JOIN reached USING (schedule_id))"""
"""Gives a query the table `reached`: the schedule `$1`, and every one that it has relied on."""


def entry_of(row: Row) -> Entry:
    """Reads a row that begins with `COLUMNS`."""
    return Entry(*row[: len(Entry._fields)])._replace(
        inputs=tuple(row["inputs"]), attempts=tuple(row["attempts"])
    )


async def latest(sql: Sql, schedule_id: str, limit: int) -> list[Entry]:
    query = (
        f"SELECT {COLUMNS} FROM entries WHERE schedule_id = $1 ORDER BY window_end DESC LIMIT $2"
    )
    return list(map(entry_of, await sql.fetch(query, schedule_id, limit)))


class Query:
    """Collects the parameters of a statement about one journal, whose id is `$1`."""

    def __init__(self, schedule_id: str) -> None:
        self.values: list[object] = [schedule_id]

    def add(self, value: object) -> str:
        self.values.append(value)
        return f"${len(self.values)}"

    def inside(self, window: Window) -> str:
        return _inside(self.add(window.start), self.add(window.end))

    def matching(self, where: Fields) -> str:
        return " AND ".join(self._condition(*each) for each in where.items()) or "true"

    def _condition(self, column: str, wanted: object) -> str:
        if isinstance(wanted, Has):
            return f"{self.add(wanted.value)} = ANY({column})"
        if isinstance(wanted, Below):
            return f"{column} < {self.add(wanted.value)}"
        return f"{column} IS NULL" if wanted is None else f"{column} = {self.add(wanted)}"


class StoredJournals:
    """The `Reader` of the database. Only `counts` costs more for a longer journal."""

    def __init__(self, sql: Sql) -> None:
        self.sql = sql

    async def head(self, schedule_id: str) -> Head | None:
        query = "SELECT state, digest FROM heads WHERE schedule_id = $1 AND seq > 0"
        row = await self.sql.fetchrow(query, schedule_id)
        return Head(State.model_validate_json(row["state"]), row["digest"]) if row else None

    async def edges(self, schedule_id: str) -> list[Edge]:
        query = "SELECT upstream_id, lookback_seconds FROM edges WHERE schedule_id = $1 ORDER BY 1"
        rows = await self.sql.fetch(query, schedule_id)
        return [Edge(schedule_id=row[0], lookback_seconds=row[1]) for row in rows]

    async def queued_changes(self, schedule_id: str) -> list[tuple[str, InputChanged]]:
        rows = await self.sql.fetch(
            f"""{WITH_UPSTREAM} SELECT schedule_id, body
                FROM commands JOIN reached USING (schedule_id)
                WHERE answer IS NULL AND body LIKE '{{"kind":"input-changed",%'""",
            schedule_id,
        )
        return [(row[0], InputChanged.model_validate_json(row[1])) for row in rows]

    async def entries(
        self,
        schedule_id: str,
        within: Sequence[Window],
        where: Fields,
        limit: int,
        order: Literal["end", "retry_at"] = "end",
    ) -> list[Entry]:
        query = Query(schedule_id)
        starts, ends = query.add([w.start for w in within]), query.add([w.end for w in within])
        first = f"ORDER BY {'window_end' if order == 'end' else order} LIMIT {query.add(limit)}"
        rows = await self.sql.fetch(
            f"""SELECT found.*
                FROM unnest({starts}::timestamptz[], {ends}::timestamptz[]) AS span (first, last),
                LATERAL (SELECT {COLUMNS} FROM entries
                         WHERE {_inside("first", "last")} AND {query.matching(where)}
                         {first}) AS found
                {first}""",
            *query.values,
        )
        return list(map(entry_of, rows))

    async def touching(self, schedule_id: str, window: Window, where: Fields) -> Window | None:
        query = Query(schedule_id)
        start, end = query.add(window.start), query.add(window.end)
        chosen = f"""FROM entries WHERE schedule_id = $1 AND {query.matching(where)}
            AND window_start < {end} AND window_end > {start} AND window_end <= {end_at(end)}"""
        ((first, last),) = await self.sql.fetch(
            f"""SELECT (SELECT window_start {chosen} ORDER BY window_end LIMIT 1),
                    (SELECT max(window_end) {chosen})""",
            *query.values,
        )
        return Window(start=first, end=last) if first else None

    async def spans(
        self, schedule_id: str, statuses: Sequence[EntryStatus], within: Window, limit: int | None
    ) -> list[Window]:
        """Jumps along the index from each change of status to the next."""
        others = [status for status in get_args(EntryStatus) if status not in statuses]
        rows = await self.sql.fetch(
            f"""WITH RECURSIVE spans (first, last) AS (
                    SELECT NULL::timestamptz, $2::timestamptz
                    UNION ALL
                    SELECT next.first, least({_next_start(others, "next.first")}, $3)
                    FROM spans, LATERAL (SELECT {_next_start(statuses, "spans.last")} AS first
                                         OFFSET 0) AS next
                    WHERE spans.last < $3 AND next.first < $3)
                SELECT greatest(first, $2), last FROM spans WHERE first IS NOT NULL LIMIT $4""",
            *(schedule_id, within.start, within.end, limit),
        )
        return [Window(start=start, end=end) for start, end in rows]

    async def counts(self, schedule_id: str, within: Sequence[Window], limit: int) -> list[int]:
        rows = await self.sql.fetch(
            """SELECT (SELECT count(*) FROM (SELECT FROM entries WHERE schedule_id = $1
                            AND window_end > first AND window_end <= last LIMIT $4) AS counted)
                FROM unnest($2::timestamptz[], $3::timestamptz[]) AS span (first, last)""",
            *(schedule_id, [w.start for w in within], [w.end for w in within], limit),
        )
        return [row[0] for row in rows]


class SnapshotJournals(StoredJournals):
    """Reads in a transaction that sees one moment. Dependants share what is read of an upstream."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._answers: dict[Hashable, Any] = {}

    async def head(self, schedule_id: str) -> Head | None:
        return await self._once(super().head, schedule_id)

    async def queued_changes(self, schedule_id: str) -> list[tuple[str, InputChanged]]:
        return await self._once(super().queued_changes, schedule_id)

    async def spans(
        self, schedule_id: str, statuses: Sequence[EntryStatus], within: Window, limit: int | None
    ) -> list[Window]:
        return await self._once(super().spans, schedule_id, tuple(statuses), within, limit)

    async def _once(self, ask: Callable[..., Awaitable[T]], *arguments: Hashable) -> T:
        if (key := (ask, arguments)) not in self._answers:
            self._answers[key] = await ask(*arguments)
        answer: T = self._answers[key]
        return answer


def end_at(moment: str) -> str:
    """SQL for the end of the entry of journal `$1` that reaches a moment. It bounds a scan."""
    return f"""coalesce((SELECT min(window_end) FROM entries
                         WHERE schedule_id = $1 AND window_end >= {moment}), {moment})"""


def _inside(start: str, end: str) -> str:
    bounds = f"window_end > {start} AND window_end <= {end} AND window_start >= {start}"
    return f"schedule_id = $1 AND {bounds}"


def next_with(status: str, after: str) -> str:
    """SQL that ends a query with: the first entry of this status to end after a moment.

    Given `status =`, PostgreSQL may walk the primary key past every entry of another status.
    """
    return f"""status <= '{status}' AND (status, window_end) > ('{status}', {after})
        ORDER BY status, window_end LIMIT 1"""


def _next_start(statuses: Sequence[str], after: str) -> str:
    probes = (
        f"(SELECT window_start FROM entries WHERE schedule_id = $1 AND {next_with(status, after)})"
        for status in statuses
    )
    return f"least({', '.join(probes)})"
