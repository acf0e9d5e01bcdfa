"""The ids that an incremental schedule has delivered.

A run stages the ids it returned. They join the position in the transaction of its receipt.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import BinaryIO

from tickbook.core.events import AttemptEnded
from tickbook.core.position import Item
from tickbook.store.database import Connection, Sql
from tickbook.store.vault import Vault

_IDS_PER_ROW = 10_000
_ENCRYPTED_ID = re.compile(rb"^~(\w+)$", re.MULTILINE)
"""An id is stored as its JSON, or encrypted after a sign that no JSON begins with."""


def encrypt_id(vault: Vault, schedule_id: str, id_json: str) -> str:
    """For an id that holds a secret, such as a URL with a token in it."""
    return f"~{vault.encrypt(id_json.encode(), schedule_id).hex()}"


async def count(sql: Sql, schedule_id: str) -> int:
    remembered: int = await sql.fetchval(
        "SELECT count(*) FROM seen_ids WHERE schedule_id = $1", schedule_id
    )
    return remembered


async def copy_ids(connection: Connection, vault: Vault, schedule_id: str, file: BinaryIO) -> None:
    """Write the remembered ids as the members of a JSON array."""
    separator = unfinished = b""

    def decrypt(found: re.Match[bytes]) -> bytes:
        return vault.decrypt(bytes.fromhex(found[1].decode()), schedule_id)

    async def write(chunk: bytes) -> None:
        nonlocal separator, unfinished
        lines, _, unfinished = (unfinished + chunk).rpartition(b"\n")
        if lines:
            lines = _ENCRYPTED_ID.sub(decrypt, lines) if b"~" in lines else lines
            file.write(separator + lines.replace(b"\n", b","))
            separator = b","

    # JSON holds neither control character, so CSV with these quotes and escapes nothing.
    await connection.copy_from_query(
        "SELECT id FROM seen_ids WHERE schedule_id = $1",
        schedule_id,
        output=write,
        format="csv",
        quote="\x01",
        delimiter="\x02",
    )


async def unknown(sql: Sql, schedule_id: str, items: Sequence[Item]) -> list[Item]:
    """The items whose ids are not remembered."""
    keys = [_key_of(item) for item in items]
    rows = await sql.fetch(
        "SELECT key FROM seen_ids WHERE schedule_id = $1 AND key = ANY($2)", schedule_id, keys
    )
    known = {row[0] for row in rows}
    return [item for item, key in zip(items, keys, strict=True) if key not in known]


def sort_for_staging(items: list[Item]) -> None:
    """In the index's order, the commit touches each of its pages once."""
    items.sort(key=_key_of)


async def stage(
    connection: Connection,
    org_id: str,
    run_id: str,
    items: Sequence[Item],
    stored_id: Callable[[Item], str],
) -> None:
    await connection.execute("DELETE FROM staged_ids WHERE run_id = $1", run_id)
    parts = (items[at : at + _IDS_PER_ROW] for at in range(0, len(items), _IDS_PER_ROW))
    rows = (
        (org_id, run_id, [*map(_key_of, part)], [*map(stored_id, part)], [i.time for i in part])
        for part in parts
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


async def clear(connection: Connection, schedule_id: str) -> None:
    await connection.execute("DELETE FROM seen_ids WHERE schedule_id = $1", schedule_id)


async def drop_abandoned(sql: Sql) -> None:
    """A worker that was written off may stage ids for a run that has already ended."""
    await sql.execute("DELETE FROM staged_ids WHERE run_id NOT IN (SELECT run_id FROM claims)")


def _key_of(item: Item) -> bytes:
    return hashlib.blake2b(item.key.encode(errors="surrogatepass"), digest_size=16).digest()
