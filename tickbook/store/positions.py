"""The ids that an incremental schedule has delivered.

A run stages the ids it returned. They join the position in the transaction of its receipt.
"""

import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import BinaryIO

from tickbook.core.events import AttemptEnded
from tickbook.store import run_files
from tickbook.store.database import Connection, Sql

_IDS_PER_ROW = 10_000

StagedId = tuple[bytes, str, datetime]
"""An id's key, its JSON, and its item's time."""


def key_of(item_key: str) -> bytes:
    return hashlib.blake2b(item_key.encode(errors="surrogatepass"), digest_size=16).digest()


async def count(sql: Sql, schedule_id: str) -> int:
    remembered: int = await sql.fetchval(
        "SELECT count(*) FROM seen_ids WHERE schedule_id = $1", schedule_id
    )
    return remembered


async def copy_ids(connection: Connection, schedule_id: str, file: BinaryIO) -> None:
    """Write the remembered ids as the members of a JSON array."""
    separator = b""

    async def write(lines: bytes) -> None:
        nonlocal separator
        file.write(separator + lines.removesuffix(b"\n").replace(b"\n", b","))
        separator = b"," if lines.endswith(b"\n") else b""

    # JSON holds neither control character, so CSV with these quotes and escapes nothing.
    await connection.copy_from_query(
        "SELECT id FROM seen_ids WHERE schedule_id = $1",
        schedule_id,
        output=write,
        format="csv",
        quote="\x01",
        delimiter="\x02",
    )


async def known(sql: Sql, schedule_id: str, keys: Sequence[bytes]) -> set[bytes]:
    rows = await sql.fetch(
        "SELECT key FROM seen_ids WHERE schedule_id = $1 AND key = ANY($2)", schedule_id, keys
    )
    return {row[0] for row in rows}


async def stage(connection: Connection, org_id: str, run_id: str, ids: list[StagedId]) -> None:
    await connection.execute("DELETE FROM staged_ids WHERE run_id = $1", run_id)
    if ids:
        ids = sorted(ids)  # In the index's order, the commit touches each of its pages once.
        rows = (
            (org_id, run_id, *zip(*ids[start : start + _IDS_PER_ROW], strict=True))
            for start in range(0, len(ids), _IDS_PER_ROW)
        )
        await connection.copy_records_to_table("staged_ids", records=rows)


async def conclude(connection: Connection, schedule_id: str, event: AttemptEnded) -> None:
    """Remember an ended run's ids if its receipt says so, and drop them if not."""
    run_id, block, ended_at = event.run.id, event.incremental, event.outcome.ended_at
    if block and block.ids_remembered_for_seconds is not None:
        await connection.execute(
            """INSERT INTO seen_ids
               SELECT org_id, $1, item.*, $3 FROM staged_ids, unnest(keys, ids, times) AS item
               WHERE run_id = $2
               ON CONFLICT (schedule_id, key) DO UPDATE SET returned_at = $3,
                   item_time = greatest(seen_ids.item_time, excluded.item_time)""",
            schedule_id,
            run_id,
            ended_at,
        )
        await connection.execute(
            """DELETE FROM seen_ids WHERE schedule_id = $1
               AND returned_at < $2::timestamptz - $4::interval
               AND item_time < $3::timestamptz - $4::interval""",
            schedule_id,
            ended_at,
            block.watermark_after,
            timedelta(seconds=block.ids_remembered_for_seconds),
        )
    await connection.execute("DELETE FROM staged_ids WHERE run_id = $1", run_id)
    if event.outcome.state != "SUCCEEDED":
        await run_files.erase(connection, run_id, "items")


async def clear(connection: Connection, schedule_id: str) -> None:
    await connection.execute("DELETE FROM seen_ids WHERE schedule_id = $1", schedule_id)


async def drop_abandoned(sql: Sql) -> None:
    """A worker that was written off may stage ids for a run that has already ended."""
    await sql.execute("DELETE FROM staged_ids WHERE run_id NOT IN (SELECT run_id FROM claims)")
