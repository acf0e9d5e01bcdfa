"""A run's log, output and new items, in parts, so that any machine can serve them."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Literal

from tickbook.core.limits import MIB
from tickbook.store.database import Connection, Sql

Kind = Literal["log", "output", "items"]
LogPart = tuple[str, str, int, bytes]
"""Organization, run, offset and bytes."""

_PART_BYTES = MIB
_LINES_PER_PART = 1000
_PARTS_PER_READ = 8
_EXPIRED_PER_STATEMENT = 1000


async def append_logs(sql: Sql, parts: Sequence[LogPart]) -> None:
    """A part that is sent again, after a restart, may have grown."""
    await sql.executemany(
        """INSERT INTO run_files (org_id, run_id, kind, place, bytes) VALUES ($1, $2, 'log', $3, $4)
           ON CONFLICT (run_id, kind, place) DO UPDATE SET bytes = excluded.bytes""",
        parts,
    )


async def log_length(sql: Sql, run_id: str) -> int:
    length = await sql.fetchval(
        """SELECT place + octet_length(bytes) FROM run_files WHERE run_id = $1 AND kind = 'log'
           ORDER BY place DESC LIMIT 1""",
        run_id,
    )
    return int(length or 0)


async def put_output(connection: Connection, org_id: str, run_id: str, output: bytes) -> None:
    view = memoryview(output)
    parts = ((at, view[at : at + _PART_BYTES]) for at in range(0, len(view), _PART_BYTES))
    await _replace(connection, org_id, run_id, "output", parts)


async def put_items(connection: Connection, org_id: str, run_id: str, lines: list[bytes]) -> None:
    await _replace(connection, org_id, run_id, "items", _in_parts(lines))


async def erase(sql: Sql, run_id: str, kind: Kind) -> None:
    await sql.execute("DELETE FROM run_files WHERE run_id = $1 AND kind = $2", run_id, kind)


async def exists(sql: Sql, run_id: str, kind: Kind) -> bool:
    query = "SELECT EXISTS (SELECT FROM run_files WHERE run_id = $1 AND kind = $2)"
    return bool(await sql.fetchval(query, run_id, kind))


async def read(sql: Sql, run_id: str, kind: Kind, offset: int = 0) -> AsyncIterator[bytes]:
    """The bytes from `offset` to the present end."""
    async for place, part in _parts_from(sql, run_id, kind, offset):
        if fresh := part[max(0, offset - place) :]:
            offset = place + len(part)
            yield fresh


async def items(sql: Sql, run_id: str, first: int, limit: int) -> list[bytes]:
    lines: list[bytes] = []
    async for place, part in _parts_from(sql, run_id, "items", first):
        lines += part.split(b"\n")[max(0, first - place) :]
        if len(lines) >= limit:
            break
    return lines[:limit]


async def expire(sql: Sql, kind: Kind, age: timedelta) -> None:
    """Remove whole files, of ended runs only, that were begun longer ago than `age`."""
    while await sql.fetchval(
        """WITH gone AS (
               DELETE FROM run_files WHERE kind = $1 AND run_id IN (
                   SELECT run_id FROM run_files
                   WHERE kind = $1 AND created_at < now() - $2::interval
                   AND run_id NOT IN (SELECT run_id FROM claims) LIMIT $3)
               RETURNING 1)
           SELECT count(*) FROM gone""",
        kind,
        age,
        _EXPIRED_PER_STATEMENT,
    ):
        pass


async def _parts_from(
    sql: Sql, run_id: str, kind: Kind, start: int
) -> AsyncIterator[tuple[int, bytes]]:
    """The part that holds `start`, and those after it."""
    while True:
        rows = await sql.fetch(
            """SELECT place, bytes FROM run_files WHERE run_id = $1 AND kind = $2 AND place >= (
                   SELECT coalesce(max(place), 0) FROM run_files
                   WHERE run_id = $1 AND kind = $2 AND place <= $3)
               ORDER BY place LIMIT $4""",
            run_id,
            kind,
            start,
            _PARTS_PER_READ + 1,
        )
        for row in rows[:_PARTS_PER_READ]:
            yield row["place"], row["bytes"]
        if len(rows) <= _PARTS_PER_READ:
            return
        start = rows[-1]["place"]


def _in_parts(lines: list[bytes]) -> Iterator[tuple[int, bytes]]:
    first = size = 0
    for after, line in enumerate(lines, start=1):
        size += len(line)
        if size >= _PART_BYTES or after - first == _LINES_PER_PART or after == len(lines):
            yield first, b"\n".join(lines[first:after])
            first, size = after, 0


async def _replace(
    connection: Connection,
    org_id: str,
    run_id: str,
    kind: Kind,
    parts: Iterable[tuple[int, bytes | memoryview]],
) -> None:
    await erase(connection, run_id, kind)
    await connection.copy_records_to_table(
        "run_files",
        columns=("org_id", "run_id", "kind", "place", "bytes"),
        records=((org_id, run_id, kind, place, part) for place, part in parts),
    )
