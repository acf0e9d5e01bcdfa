"""Completes a turn's facts with what must be read from the journal or the calendar."""

from itertools import islice

from tickbook.core.commands import Rerun
from tickbook.core.entries import Below, Fields
from tickbook.core.facts import Facts, Target, ticks_to_weigh
from tickbook.core.history import cut_into_windows
from tickbook.core.reader import Reader
from tickbook.core.rules.recovery import RETRIES_AT_ONCE, recovers_itself
from tickbook.core.state import Backfill, State
from tickbook.core.values import ALL_TIME, SECOND, Window

_IDLE_HOLE: Fields = {"status": "hole", "run_id": None}


async def gather(reader: Reader, schedule_id: str, state: State, facts: Facts) -> Facts:
    """`facts` has the time, the commands and the claims. An ordinary tick reads no entry."""
    targets = _Targets(reader, schedule_id, state)
    found = {
        "ticks": ticks_to_weigh(state, facts.now, commanded=bool(facts.commands)),
        "reruns": {
            command.id: target
            for command in facts.commands
            if isinstance(command.order, Rerun)
            for target in await targets.to_rerun(command.order)
        },
        "retries": await targets.to_retry(),
        "holes": await targets.to_recover(),
        "backfill": await targets.to_backfill(state.running_backfill),
    }
    return facts.model_copy(update=found)


class _Targets:
    def __init__(self, reader: Reader, schedule_id: str, state: State) -> None:
        self.reader = reader
        self.schedule_id = schedule_id
        self.state = state

    async def to_rerun(self, order: Rerun) -> list[Target]:
        first_second = Window(start=order.window_start, end=order.window_start + SECOND)
        window = await self.reader.touching(self.schedule_id, first_second, {})
        entries = await self.reader.entries(self.schedule_id, [window], {}, 1) if window else []
        return [Target.of(entry) for entry in entries if entry.kind != "paused"]

    async def to_retry(self) -> list[Target]:
        if not (recovers_itself(self.state) and self.state.terms.policy.retries):
            return []
        where = {**_IDLE_HOLE, "retry_at": Below(ALL_TIME.end)}
        entries = await self.reader.entries(
            self.schedule_id, [ALL_TIME], where, RETRIES_AT_ONCE, "retry_at"
        )
        return list(map(Target.of, entries))

    async def to_recover(self) -> list[Target]:
        if not (recovers_itself(self.state) and self.state.terms.policy.auto_recover):
            return []
        return await self._holes(ALL_TIME, untried_since=1, limit=1)

    async def to_backfill(self, backfill: Backfill | None) -> list[Target]:
        if backfill is None:
            return []
        history = cut_into_windows(self.state, backfill.cursor, backfill.history_end)
        if windows := list(islice(history, backfill.concurrency)):
            return [Target(window=window, in_journal=False) for window in windows]
        span = await self.reader.touching(self.schedule_id, backfill.range, {})
        return await self._holes(span, backfill.seq, backfill.concurrency) if span else []

    async def _holes(self, span: Window, untried_since: int, limit: int) -> list[Target]:
        where = {**_IDLE_HOLE, "tried_seq": Below(untried_since)}
        entries = await self.reader.entries(self.schedule_id, [span], where, limit)
        return list(map(Target.of, entries))
