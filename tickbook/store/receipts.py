"""Reads the chain of receipts, and the state that it has led to."""

from collections.abc import AsyncIterator

from tickbook.core import events as e
from tickbook.core.state import State
from tickbook.receipts.envelope import Envelope
from tickbook.receipts.payloads import CHECKPOINT_TYPE, Checkpoint, Receipt
from tickbook.store import blocks
from tickbook.store.database import Row, Sql
from tickbook.store.entries import WITH_UPSTREAM
from tickbook.store.keyring import Keyring

PAGE = 1000


def state_of(row: Row) -> State | None:
    return State.model_validate_json(row["state"]) if row["state"] else None


async def load_state(sql: Sql, schedule_id: str) -> State | None:
    row = await sql.fetchrow("SELECT state FROM heads WHERE schedule_id = $1", schedule_id)
    return state_of(row) if row else None


def event_of(payload: bytes) -> e.Event:
    return Receipt.model_validate_json(payload).event


async def heads(sql: Sql, schedule_id: str, *, with_upstream: bool) -> list[tuple[str, int]]:
    """The id and last sequence number of a journal, and then of all that lie upstream of it."""
    rows = await sql.fetch(
        f"""{WITH_UPSTREAM} SELECT schedule_id, seq FROM reached JOIN heads USING (schedule_id)
            WHERE $2 OR schedule_id = $1 ORDER BY schedule_id <> $1, schedule_id""",
        *(schedule_id, with_upstream),
    )
    return [(row[0], row[1]) for row in rows]


async def pages(sql: Sql, schedule_id: str, until: int = 2**62) -> AsyncIterator[list[Envelope]]:
    seq = 0
    while page := await blocks.read(sql, schedule_id, seq, min(PAGE, until - seq)):
        yield page
        seq += len(page)


async def checkpoint(sql: Sql, keyring: Keyring, schedule_id: str) -> Envelope | None:
    row = await sql.fetchrow(
        """SELECT schedule_id, seq, digest AS sha256, clock_timestamp() AS at
           FROM heads WHERE schedule_id = $1 AND seq > 0""",
        schedule_id,
    )
    if row is None:
        return None
    signer = await keyring.signer(sql)
    return signer.sign(CHECKPOINT_TYPE, Checkpoint(**row).model_dump_json().encode())
