"""Gathers what a schedule's next decision needs."""

from datetime import datetime
from itertools import islice

from pydantic import TypeAdapter

from tickbook.core.commands import Rerun
from tickbook.core.facts import Facts, Target, ticks_to_weigh
from tickbook.core.history import cut_into_windows
from tickbook.core.leads import usual_lead
from tickbook.core.rules.recovery import RETRIES_AT_ONCE, recovers_itself
from tickbook.core.runs import Claim
from tickbook.core.state import Backfill, State
from tickbook.core.values import Window
from tickbook.store import commands
from tickbook.store.database import Sql
from tickbook.store.receipts import state_of

_CLAIMS = TypeAdapter(dict[str, Claim])


async def gather(sql: Sql, schedule_id: str, crowd: int) -> Facts:
    """In the usual case this is one query."""
    (row,) = await sql.fetch(
        """SELECT clock_timestamp() AS now, seq, state,
               EXISTS (SELECT FROM commands WHERE schedule_id = $1 AND answer IS NULL) AS commanded,
               (SELECT json_object_agg(run_id, json_build_object(
                           'stage', stage, 'ahead', ahead, 'waiting_for', waiting_for,
                           'report', report::json))
                FROM claims WHERE schedule_id = $1) AS claims
           FROM (SELECT) AS always LEFT JOIN heads ON schedule_id = $1""",
        schedule_id,
    )
    queued = await commands.unanswered(sql, schedule_id) if row["commanded"] else []
    state = state_of(row)
    if state is None:
        return Facts(now=row["now"], commands=queued)
    targets = _Targets(sql, schedule_id, state)
    return Facts(
        now=row["now"],
        seq=row["seq"],
        crowd=crowd,
        usual_lead=usual_lead(crowd),
        commands=queued,
        claims=_CLAIMS.validate_json(row["claims"] or "{}"),
        ticks=ticks_to_weigh(state, row["now"], commanded=bool(queued)),
        reruns={
            command.id: target
            for command in queued
            if isinstance(command.order, Rerun)
            for target in await targets.starting_at(command.order.window_start)
        },
        retries=await targets.to_retry(),
        holes=await targets.to_recover(),
        backfill=await targets.to_backfill(state.running_backfill),
    )


class _Targets:
    def __init__(self, sql: Sql, schedule_id: str, state: State) -> None:
        self.sql = sql
        self.schedule_id = schedule_id
        self.state = state

    async def starting_at(self, start: datetime) -> list[Target]:
        return await self._where(
            """kind <> 'paused' AND window_start = $2 AND window_end = (
                   SELECT min(window_end) FROM entries
                   WHERE schedule_id = $1 AND window_end > $2)""",
            start,
        )

    async def to_retry(self) -> list[Target]:
        if not (recovers_itself(self.state) and self.state.terms.policy.retries):
            return []
        return await self._where("retry_at IS NOT NULL ORDER BY retry_at LIMIT $2", RETRIES_AT_ONCE)

    async def to_recover(self) -> list[Target]:
        if not (recovers_itself(self.state) and self.state.terms.policy.auto_recover):
            return []
        return await self._where("needs_recovery AND attempts = '{}' ORDER BY window_end LIMIT 1")

    async def to_backfill(self, backfill: Backfill | None) -> list[Target]:
        if backfill is None:
            return []
        history = cut_into_windows(self.state, backfill.cursor, backfill.history_end)
        if windows := list(islice(history, backfill.concurrency)):
            return [Target(window=window, in_journal=False) for window in windows]
        holes = await self._where(
            """needs_recovery AND state <> 'PENDING' AND window_end > $2
               ORDER BY window_end LIMIT $3""",
            backfill.cursor,
            backfill.concurrency,
        )
        return [hole for hole in holes if hole.window.start < backfill.range.end]

    async def _where(self, condition: str, *values: object) -> list[Target]:
        rows = await self.sql.fetch(
            f"SELECT * FROM entries WHERE schedule_id = $1 AND {condition}",
            self.schedule_id,
            *values,
        )
        return [
            Target(
                window=Window(start=row["window_start"], end=row["window_end"]),
                attempts=len(row["attempts"]),
                retry=row["retry"],
                retry_at=row["retry_at"],
            )
            for row in rows
        ]
