"""Completes a turn's facts with what must be read from the journal or the calendar."""

from datetime import datetime

from tickbook.core import backfills
from tickbook.core import commands as c
from tickbook.core.deadlines import find_deadlines
from tickbook.core.entries import ANY, covered_by
from tickbook.core.facts import Facts, Preparation, ticks_to_weigh
from tickbook.core.reader import Reader
from tickbook.core.readiness import Upstreams
from tickbook.core.rules.handling import catch_up_of, effective_at
from tickbook.core.spans import union
from tickbook.core.state import State
from tickbook.core.targets import Targets
from tickbook.core.terms import Terms
from tickbook.core.timing.windows import Grid
from tickbook.core.values import Window


async def gather(reader: Reader, schedule_id: str, state: State | None, facts: Facts) -> Facts:
    """`facts` has the time, the commands and the claims. An ordinary tick reads no entry."""
    prepared = next((each for each in facts.commands if _needs_preparing(each.order)), None)
    preparation = prepared and await _prepare(reader, schedule_id, state, prepared)
    found: dict[str, object] = {"preparation": preparation}
    if state:
        targets = Targets(reader, schedule_id, state, Upstreams(reader, state, facts.now))
        ending = {run_id for run_id, claim in facts.claims.items() if claim.report}
        found |= {
            "ticks": ticks_to_weigh(state, facts.now, commanded=bool(facts.commands)),
            "reruns": {
                command.id: target
                for command in facts.commands
                if isinstance(command.order, c.Rerun)
                for target in await targets.to_rerun(command.order)
            },
            "waiting": await targets.waiting(),
            "queued_reruns": await targets.queued_reruns(),
            "retries": await targets.to_retry(),
            "holes": await targets.to_recover(),
            "backfill": await targets.to_backfill(ending),
            "backfill_waits": targets.backfill_waits,
            "upstream": await targets.upstreams.heads() if targets.found else [],
            "deadlines": await find_deadlines(reader, schedule_id, state, facts),
        }
    return facts.model_copy(update=found)


def _needs_preparing(order: c.Order) -> bool:
    return isinstance(order, c.Create | c.Edit | c.StartBackfill | c.Resume | c.InputChanged)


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
    if state and isinstance(order, c.InputChanged):
        stale = await _relying_entries(reader, schedule_id, state, order)
        return Preparation(command_id=command.id, stale=stale)
    backfill = (
        order if isinstance(order, c.StartBackfill) else state and catch_up_of(command, state)
    )
    if not (state and backfill):
        return Preparation(command_id=command.id)
    if history := backfills.next_history(state, backfills.earliest(backfill)):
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


async def _relying_entries(
    reader: Reader, schedule_id: str, state: State, order: c.InputChanged
) -> list[Window]:
    found = []
    for window in order.windows:
        attempted = state.attempts_in(window, relying_on=order.upstream)
        where = ANY if attempted else covered_by(order.upstream)
        found.append(await reader.touching(schedule_id, window, where))
    return union(filter(None, found))


def _window_in_progress(terms: Terms, moment: datetime) -> datetime | None:
    """An interval has no tick before it is saved, so its first window starts then."""
    if not (terms.whole and terms.timing):
        return None
    return moment if terms.timing.interval_seconds else Grid(terms.timing, None).last_tick(moment)
