"""Finds the incremental runs that delivered late items."""

from itertools import islice

from tickbook.core.events import AttemptEnded
from tickbook.core.values import Window
from tickbook.store.blocks import envelope_of, with_receipt
from tickbook.store.database import Sql
from tickbook.store.receipts import event_of


async def runs_for(
    sql: Sql, schedule_id: str, span: Window, *, among: int, limit: int
) -> list[str]:
    """The newest of a schedule's latest runs that delivered late items dated within the span."""
    rows = await sql.fetch(
        f"""SELECT id, block.* FROM (SELECT * FROM runs WHERE schedule_id = $1 AND due_at > $2
                                     ORDER BY due_at DESC LIMIT $3) AS latest
            JOIN {with_receipt("$1", "ended_seq")} ORDER BY ended_seq DESC""",
        *(schedule_id, span.start, among),
    )
    found = (
        row["id"]
        for row in rows
        if b'"late_windows"' in (payload := envelope_of(row).payload)
        and isinstance(event := event_of(payload), AttemptEnded)
        and event.incremental
        and any(map(span.overlaps, event.incremental.late_windows))
    )
    return list(islice(found, limit))
