"""Completes a turn's facts with what must be read from the journal or the calendar."""

from datetime import datetime

from tickbook.core import backfills
from tickbook.core import commands as c
from tickbook.core.entries import ANY, Below, Entry, Fields
from tickbook.core.facts import Facts, Preparation, Target, ticks_to_weigh
from tickbook.core.reader import Reader
from tickbook.core.rules.handling import catch_up_of, effective_at
from tickbook.core.rules.recovery import RETRIES_AT_ONCE, WAITING_PER_TURN, recovers_itself
from tickbook.core.state import State
from tickbook.core.terms import Terms
from tickbook.core.timing.windows import Grid
from tickbook.core.values import ALL_TIME, SECOND, Window

_IDLE_HOLE: Fields = {"status": "hole", "run_id": None}


async def gather(reader: Reader, schedule_id: str, state: State | None, facts: Facts) -> Facts:
    """`facts` has the time, the commands and the claims. An ordinary tick reads no entry."""
    prepared = next((each for each in facts.commands if _needs_preparing(each.order)), None)
    preparation = prepared and await _prepare(reader, schedule_id, state, prepared)
    found: dict[str, object] = {"preparation": preparation}
    if state:
        targets = _Targets(reader, schedule_id, state)
        found |= {
            "ticks": ticks_to_weigh(state, facts.now, commanded=bool(facts.commands)),
            "reruns": {
                command.id: target
                for command in facts.commands
                if isinstance(command.order, c.Rerun)
                for target in await targets.to_rerun(command.order)
            },
            "waiting": await targets.waiting(),
            "retries": await targets.to_retry(),
            "holes": await targets.to_recover(),
            "backfill": await targets.to_backfill(),
        }
    return facts.model_copy(update=found)


def _needs_preparing(order: c.Order) -> bool:
    return isinstance(order, c.Create | c.Edit | c.StartBackfill | c.Resume)


async def _prepare(
    reader: Reader, schedule_id: str, state: State | None, command: c.Command
) -> Preparation:
    order, at = command.order, effective_at(command, state)
    if isinstance(order, c.Create | c.Edit):
        settled = state is not None and state.terms == order.terms
        return Preparation(
            command_id=command.id,
            window_start=_window_in_progress(order.terms, at),
            history=backfills.next_history(state, order.terms.policy.cover_from)
            if state and settled
            else None,
        )
    backfill = (
        order if isinstance(order, c.StartBackfill) else state and catch_up_of(command, state)
    )
    if not (state and backfill):
        return Preparation(command_id=command.id)
    if history := backfills.next_history(state, backfill.range.start):
        return Preparation(command_id=command.id, history=history)
    if backfill.include_paused and (
        pause := await backfills.next_pause(reader, schedule_id, state, backfill.range)
    ):
        return Preparation(command_id=command.id, pause=pause)
    return Preparation(
        command_id=command.id,
        entries=await reader.touching(schedule_id, backfill.range, ANY),
        runs=(await backfills.plan(reader, schedule_id, state, backfill)).runs,
    )


def _window_in_progress(terms: Terms, moment: datetime) -> datetime | None:
    """An interval has no tick before it is saved, so its first window starts then."""
    if not (terms.whole and terms.timing):
        return None
    return moment if terms.timing.interval_seconds else Grid(terms.timing, None).last_tick(moment)


class _Targets:
    """The entries that each rule could give an attempt."""

    def __init__(self, reader: Reader, schedule_id: str, state: State) -> None:
        self.reader = reader
        self.schedule_id = schedule_id
        self.state = state

    async def to_rerun(self, order: c.Rerun) -> list[Target]:
        first_second = Window(start=order.window_start, end=order.window_start + SECOND)
        window = await self.reader.touching(self.schedule_id, first_second, ANY)
        entries = await self.reader.entries(self.schedule_id, [window], ANY, 1) if window else []
        return [Target.of(entry) for entry in entries if entry.kind != "paused"]

    async def waiting(self) -> list[Target]:
        if not (self.state.waiting and self.state.status == "ACTIVE"):
            return []
        where = {"status": "pending", "run_id": None}
        return list(map(Target.of, await self._find(ALL_TIME, where, WAITING_PER_TURN)))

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
        where = {**_IDLE_HOLE, "tried_seq": Below(1)}
        return list(map(Target.of, await self._find(ALL_TIME, where, 1)))

    async def to_backfill(self) -> list[Target]:
        backfill = self.state.running_backfill
        room = backfill.concurrency - self.state.count_active("backfill") if backfill else 0
        span = (
            room and backfill and await self.reader.touching(self.schedule_id, backfill.range, ANY)
        )
        if not (backfill and span):
            return []
        where = {**_IDLE_HOLE, "tried_seq": Below(backfill.seq)}
        holes = await self._find(span, where, room * backfill.batch)
        return list(backfills.in_batches(holes, backfill.batch))[:room]

    async def _find(self, span: Window, where: Fields, limit: int) -> list[Entry]:
        return await self.reader.entries(self.schedule_id, [span], where, limit)
