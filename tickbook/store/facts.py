"""Reads what schedules' next decisions need."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from pydantic import TypeAdapter

from tickbook.core.facts import Facts
from tickbook.core.gathering import gather
from tickbook.core.rules.recovery import has_targets
from tickbook.core.runs import Claim
from tickbook.core.state import State
from tickbook.store import commands
from tickbook.store.database import Pool, Row, Sql, snapshot
from tickbook.store.entries import SnapshotJournals, StoredJournals
from tickbook.store.receipts import state_of

_CLAIMS = TypeAdapter(dict[str, Claim])
_OWN = """
    SELECT $1::text AS id, clock_timestamp() AS now, seq, state,
        EXISTS (SELECT FROM commands WHERE schedule_id = $1 AND answer IS NULL) AS commanded,
        (SELECT json_object_agg(run_id, json_build_object(
                    'stage', stage, 'ahead', ahead, 'waiting_for', waiting_for,
                    'queued', start_by ISNULL, 'launched_at', launched_at, 'report', report::json))
         FROM claims WHERE schedule_id = $1) AS claims
    FROM (SELECT) AS always LEFT JOIN heads ON schedule_id = $1"""


class _Own(NamedTuple):
    """What a schedule's own rows say, before any journal is read."""

    schedule_id: str
    state: State | None
    facts: Facts

    @property
    def needs_upstream(self) -> bool:
        state = self.state
        return bool(state and state.terms.after and (self.facts.commands or has_targets(state)))


async def read(
    pool: Pool,
    schedule_ids: Sequence[str],
    overloaded_since: datetime | None,
    *,
    skip_commanded: bool = False,
) -> dict[str, Facts]:
    """In the usual case this is one round trip. Upstream journals are read as of one moment."""

    async def read_own(sql: Sql) -> list[_Own]:
        rows = await sql.fetchmany(_OWN, [(each,) for each in schedule_ids])
        wanted = (row for row in rows if not (skip_commanded and row["commanded"]))
        return [await _own_of(sql, row, overloaded_since) for row in wanted]

    found = await read_own(pool)
    if any(each.needs_upstream for each in found):
        async with snapshot(pool) as connection:
            return await _complete(SnapshotJournals(connection), await read_own(connection))
    return await _complete(StoredJournals(pool), found)


async def _own_of(sql: Sql, row: Row, overloaded_since: datetime | None) -> _Own:
    facts = Facts(
        now=row["now"],
        seq=row["seq"] or 0,
        overloaded_since=overloaded_since,
        commands=await commands.unanswered(sql, row["id"]) if row["commanded"] else [],
        claims=_CLAIMS.validate_json(row["claims"] or "{}"),
    )
    return _Own(row["id"], state_of(row), facts)


async def _complete(reader: StoredJournals, found: list[_Own]) -> dict[str, Facts]:
    return {each.schedule_id: await gather(reader, *each) for each in found}
