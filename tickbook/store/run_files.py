"""A run's log, output and new items, in parts, so that any machine can serve them.

An output or a list of items that holds a secret is stored masked, and beside that is an exact copy
under the secret key. A function that is given the vault reads that copy.
"""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import chain
from typing import Literal

from tickbook.core.limits import MIB
from tickbook.store.database import Connection, Sql
from tickbook.store.vault import Vault

Kind = Literal["log", "output", "items"]
LogPart = tuple[str, str, int, bytes]
"""Organization, run, offset and bytes."""

_Parts = Iterable[tuple[int, bytes]]

_PART_BYTES = MIB
_LINES_PER_PART = 1000
_PARTS_PER_READ = 8
_EXPIRED_PER_STATEMENT = 1000
_EXISTS = "SELECT EXISTS (SELECT FROM run_files WHERE run_id = $1 AND kind = $2)"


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


async def put_output(
    connection: Connection, vault: Vault, org_id: str, run_id: str, exact: bytes, masked: bytes
) -> None:
    secret = _byte_parts(exact) if exact != masked else ()
    await _replace(connection, vault, org_id, run_id, "output", _byte_parts(masked), secret)


async def put_items(
    connection: Connection,
    vault: Vault,
    org_id: str,
    run_id: str,
    exact: list[bytes],
    masked: list[bytes],
) -> None:
    secret = _line_parts(exact) if exact != masked else ()
    await _replace(connection, vault, org_id, run_id, "items", _line_parts(masked), secret)


async def exists(sql: Sql, run_id: str, kind: Kind) -> bool:
    return bool(await sql.fetchval(_EXISTS, run_id, kind))


async def holds_secrets(sql: Sql, run_id: str, kind: Kind) -> bool:
    """Whether something in the file was masked, so that it has an exact copy."""
    return bool(await sql.fetchval(_EXISTS, run_id, _exact(kind)))


async def read(
    sql: Sql, run_id: str, kind: Kind, offset: int = 0, *, vault: Vault | None = None
) -> AsyncIterator[bytes]:
    """The bytes from `offset` to the present end."""
    async for place, part in _parts_from(sql, run_id, kind, offset, vault):
        if fresh := part[max(0, offset - place) :]:
            offset = place + len(part)
            yield fresh


async def items(
    sql: Sql, run_id: str, first: int, limit: int, *, vault: Vault | None = None
) -> list[bytes]:
    lines: list[bytes] = []
    async for place, part in _parts_from(sql, run_id, "items", first, vault):
        lines += part.split(b"\n")[max(0, first - place) :]
        if len(lines) >= limit:
            break
    return lines[:limit]


async def expire(sql: Sql, kind: Kind, age: timedelta) -> None:
    """Remove whole files, of ended runs only, that were begun longer ago than `age`."""
    while await sql.fetchval(
        """WITH gone AS (
               DELETE FROM run_files WHERE kind IN ($1, $4) AND run_id IN (
                   SELECT run_id FROM run_files
                   WHERE kind = $1 AND created_at < now() - $2::interval
                   AND run_id NOT IN (SELECT run_id FROM claims) LIMIT $3)
               RETURNING 1)
           SELECT count(*) FROM gone""",
        kind,
        age,
        _EXPIRED_PER_STATEMENT,
        _exact(kind),
    ):
        pass


async def _parts_from(
    sql: Sql, run_id: str, kind: Kind, start: int, vault: Vault | None
) -> AsyncIterator[tuple[int, bytes]]:
    """The part that holds `start`, and those after it."""
    while True:
        rows = await sql.fetch(
            """SELECT place, bytes FROM run_files WHERE run_id = $1 AND kind = $2 AND place >= (
                   SELECT coalesce(max(place), 0) FROM run_files
                   WHERE run_id = $1 AND kind = $2 AND place <= $3)
               ORDER BY place LIMIT $4""",
            run_id,
            _exact(kind) if vault else kind,
            start,
            _PARTS_PER_READ + 1,
        )
        for place, part in rows[:_PARTS_PER_READ]:
            yield place, vault.decrypt(part, _address(run_id, kind, place)) if vault else part
        if len(rows) <= _PARTS_PER_READ:
            return
        start = rows[-1]["place"]


def _line_parts(lines: list[bytes]) -> Iterator[tuple[int, bytes]]:
    first = size = 0
    for after, line in enumerate(lines, start=1):
        size += len(line)
        if size >= _PART_BYTES or after - first == _LINES_PER_PART or after == len(lines):
            yield first, b"\n".join(lines[first:after])
            first, size = after, 0


def _byte_parts(data: bytes) -> Iterator[tuple[int, bytes]]:
    return ((at, data[at : at + _PART_BYTES]) for at in range(0, len(data), _PART_BYTES))


async def _replace(
    connection: Connection,
    vault: Vault,
    org_id: str,
    run_id: str,
    kind: Kind,
    masked: _Parts,
    exact: _Parts,
) -> None:
    await connection.execute(
        "DELETE FROM run_files WHERE run_id = $1 AND kind IN ($2, $3)", run_id, kind, _exact(kind)
    )
    rows = chain(
        ((kind, place, part) for place, part in masked),
        (
            (_exact(kind), place, vault.encrypt(part, _address(run_id, kind, place)))
            for place, part in exact
        ),
    )
    await connection.copy_records_to_table(
        "run_files",
        columns=("org_id", "run_id", "kind", "place", "bytes"),
        records=((org_id, run_id, *row) for row in rows),
    )


def _exact(kind: Kind) -> str:
    return f"exact_{kind}"


def _address(run_id: str, kind: Kind, place: int) -> str:
    return f"{run_id} {kind} {place}"
