"""Reads what a schedule's next decision needs."""

from datetime import datetime

from pydantic import TypeAdapter

from tickbook.core.facts import Facts
from tickbook.core.gathering import gather
from tickbook.core.rules.recovery import has_targets
from tickbook.core.runs import Claim
from tickbook.core.state import State
from tickbook.store import commands
from tickbook.store.database import Pool, Sql, snapshot
from tickbook.store.entries import StoredJournals
from tickbook.store.receipts import state_of

_CLAIMS = TypeAdapter(dict[str, Claim])


async def read(pool: Pool, schedule_id: str, overloaded_since: datetime | None) -> Facts:
    """In the usual case this is one query. Upstream journals are read as of a single moment."""
    state, facts = await _read_own(pool, schedule_id, overloaded_since)
    if state and state.terms.after and (facts.commands or has_targets(state)):
        async with snapshot(pool) as connection:
            state, facts = await _read_own(connection, schedule_id, overloaded_since)
            return await gather(StoredJournals(connection), schedule_id, state, facts)
    return await gather(StoredJournals(pool), schedule_id, state, facts)


async def _read_own(
    sql: Sql, schedule_id: str, overloaded_since: datetime | None
) -> tuple[State | None, Facts]:
    (row,) = await sql.fetch(
        """SELECT clock_timestamp() AS now, seq, state,
               EXISTS (SELECT FROM commands WHERE schedule_id = $1 AND answer IS NULL) AS commanded,
               (SELECT json_object_agg(run_id, json_build_object(
                           'stage', stage, 'ahead', ahead, 'waiting_for', waiting_for,
                           'queued', start_by ISNULL, 'launched_at', launched_at,
                           'report', report::json))
                FROM claims WHERE schedule_id = $1) AS claims
           FROM (SELECT) AS always LEFT JOIN heads ON schedule_id = $1""",
        schedule_id,
    )
    facts = Facts(
        now=row["now"],
        seq=row["seq"] or 0,
        overloaded_since=overloaded_since,
        commands=await commands.unanswered(sql, schedule_id) if row["commanded"] else [],
        claims=_CLAIMS.validate_json(row["claims"] or "{}"),
    )
    return state_of(row), facts
