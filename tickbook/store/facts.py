"""Reads what a schedule's next decision needs."""

from pydantic import TypeAdapter

from tickbook.core.facts import Facts
from tickbook.core.gathering import gather
from tickbook.core.runs import Claim
from tickbook.store import commands
from tickbook.store.database import Sql
from tickbook.store.entries import StoredJournals
from tickbook.store.receipts import state_of

_CLAIMS = TypeAdapter(dict[str, Claim])


async def read(sql: Sql, schedule_id: str, schedule_count: int) -> Facts:
    """In the usual case this is one query."""
    (row,) = await sql.fetch(
        """SELECT clock_timestamp() AS now, seq, state,
               EXISTS (SELECT FROM commands WHERE schedule_id = $1 AND answer IS NULL) AS commanded,
               (SELECT json_object_agg(run_id, json_build_object(
                           'stage', stage, 'ahead', ahead, 'waiting_for', waiting_for,
                           'queued', start_by ISNULL, 'report', report::json))
                FROM claims WHERE schedule_id = $1) AS claims
           FROM (SELECT) AS always LEFT JOIN heads ON schedule_id = $1""",
        schedule_id,
    )
    facts = Facts(
        now=row["now"],
        seq=row["seq"] or 0,
        schedule_count=schedule_count,
        commands=await commands.unanswered(sql, schedule_id) if row["commanded"] else [],
        claims=_CLAIMS.validate_json(row["claims"] or "{}"),
    )
    return await gather(StoredJournals(sql), schedule_id, state_of(row), facts)
