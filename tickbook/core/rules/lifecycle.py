"""The commands that change a schedule: create, edit, pause, resume, archive and restore."""

from datetime import datetime

from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.facts import Decision, Facts
from tickbook.core.rules import outcomes, requests, ticks
from tickbook.core.rules.handling import Handling, NotYet, Refused, catch_up_of, effective_at
from tickbook.core.rules.turn import GRACE
from tickbook.core.state import Position
from tickbook.core.terms import PositionChange, Terms
from tickbook.core.timing.ticks import first_tick
from tickbook.core.values import UNIX_EPOCH, ceil_second


def create(facts: Facts) -> Decision:
    if not facts.commands or not isinstance(order := facts.commands[0].order, c.Create):
        return Decision()
    assert facts.preparation
    command, terms = facts.commands[0], order.terms
    at, actor = effective_at(command, None), command.actor
    events: list[e.Event] = [
        e.Created(
            at=facts.now,
            actor=actor,
            effective_at=at,
            epoch=1,
            terms=terms,
            anchor=_anchor(terms, at),
            window_start=facts.preparation.window_start,
        )
    ]
    if order.position:
        events.append(_position_set(None, order.position, facts.now, at, actor))
    if order.paused:
        events.append(e.Paused(at=facts.now, actor=actor, effective_at=at))
    # With history to add, the command is read again and answered when that is done.
    answers = [] if terms.policy.cover_from else [c.Answer(command_id=command.id)]
    return Decision(events=events, answers=answers, look_again=True)


def edit(handling: Handling, order: c.Edit) -> None:
    state, terms = handling.state, order.terms
    new_epoch = terms.start_an_epoch_after(state.terms)
    if new_epoch or order.position or terms.policy != state.terms.policy:
        handling.withdraw_run_ahead("the settings changed")
    resets_position = order.position is not None and state.terms.job.incremental
    if resets_position:
        _recall_writers(handling)
    _pass_over_earlier_ticks(handling)
    if new_epoch and state.status == "ACTIVE":
        _serve_earlier_ticks(handling, none_may_run=resets_position)
    window_start = _first_window_start(handling, terms)
    if new_epoch and state.status == "ACTIVE" and not terms.whole:
        handling.close_tail("edited")
    if terms != state.terms:
        same_phase = terms.timing == state.terms.timing
        handling.record(
            e.Edited,
            effective_at=handling.effective_at,
            epoch=state.epoch + new_epoch,
            terms=terms,
            anchor=state.anchor if same_phase else _anchor(terms, handling.effective_at),
            window_start=window_start,
            backlog=not new_epoch and _makes_ticks_overdue(handling, terms),
        )
    if order.position:
        _write_position(handling, order.position)
    elif terms.policy.cover_from:
        handling.add_history()


def pause(handling: Handling) -> None:
    if handling.state.status != "PAUSED" or handling.state.stopped_by:
        _stop(handling, "paused")
        handling.record(e.Paused, effective_at=handling.effective_at)


def resume(handling: Handling, order: c.Resume) -> None:
    state = handling.state
    if state.status == "ACTIVE":
        return
    if order.catch_up:
        requests.refuse_second_backfill(handling)
    handling.withdraw_run_ahead("the schedule had stopped")
    _pass_over_earlier_ticks(handling)
    if not state.terms.whole:
        handling.close_tail("paused")
        if order.catch_up:  # A pause before the first tick leaves no entry by itself.
            handling.enter(e.Excluded, handling.effective_at, "paused")
    if backfill := catch_up_of(handling.command, handling.state):
        requests.start_backfill(handling, backfill)
    handling.record(e.Resumed, effective_at=handling.effective_at)


def archive(handling: Handling) -> None:
    if handling.state.status != "ARCHIVED":
        _stop(handling, "archived")
        requests.cancel_backfill(handling)
        handling.record(e.Archived, effective_at=handling.effective_at)


def restore(handling: Handling, order: c.Restore) -> None:
    """Whatever ran since the backup is unknown, also on a schedule that was paused then."""
    handling.withdraw_run_ahead("the database was restored")
    state = handling.state
    if state.terms.whole and (earlier := handling.earlier_ticks()):
        ticks.miss(handling.turn, earlier, e.OUTCOME_UNKNOWN)
        raise NotYet
    handling.record(e.Restored, **order.model_dump(exclude={"kind"}))
    if state.status == "ARCHIVED":
        return
    requests.cancel_backfill(handling)
    if not state.terms.whole:
        if state.status != "ACTIVE":
            handling.close_tail("paused", until=ceil_second(order.backed_up_at))
        if state.status == "ACTIVE" or state.journal_start:
            handling.enter(e.Gap, handling.effective_at, e.OUTCOME_UNKNOWN)
    chosen = state.status == "PAUSED" and not state.stopped_by
    forced_by = None if chosen else "held_after_restore"
    handling.record(e.Paused, effective_at=handling.effective_at, forced_by=forced_by)


def set_position(handling: Handling, change: PositionChange) -> None:
    if handling.state.position is None:
        raise Refused("not_incremental", "the schedule has no position")
    handling.withdraw_run_ahead("the position was set")
    _write_position(handling, change)


def _write_position(handling: Handling, change: PositionChange) -> None:
    position, at = handling.state.position, handling.effective_at
    handling.turn.record(_position_set(position, change, handling.now, at, handling.actor))


def _first_window_start(handling: Handling, terms: Terms) -> datetime | None:
    """Until the journal has begun, an edit may still move the start of the first whole window."""
    state = handling.state
    new_timing = terms.timing != state.terms.timing
    if state.journal_start or not terms.whole or (state.terms.whole and not new_timing):
        return None
    start = handling.preparation().window_start
    return start if new_timing or start is None else min(start, state.cursor)


def _serve_earlier_ticks(handling: Handling, *, none_may_run: bool) -> None:
    """A tick that has just come keeps its settings. An overdue one must not run on them.

    Of those that wait out a delay only the first can, since nothing would keep them apart.
    """
    turn, earlier = handling.turn, handling.earlier_ticks()
    waiting = (run for run in turn.waiting_runs() if run.trigger == "scheduled")
    if none_may_run or any(run.not_before > turn.now + GRACE for run in waiting):
        superseded = earlier
    else:
        superseded = [tick for tick in earlier if ticks.lateness(turn, tick) > GRACE]
    if superseded:
        ticks.miss(turn, superseded, "superseded")
    elif earlier:
        ticks.serve(turn, earlier[0])
    if earlier:
        raise NotYet


def _pass_over_earlier_ticks(handling: Handling) -> None:
    if handling.state.status != "ACTIVE" and (earlier := handling.earlier_ticks()):
        ticks.pass_over(handling.turn, earlier)
        raise NotYet


def _recall_writers(handling: Handling) -> None:
    """A run that has yet to read the position would take the new one for its own."""
    for run in handling.turn.waiting_runs():
        if run.writes_position:
            handling.turn.close(run, "CANCELLED", "the position was reset before it started")
    if handling.turn.closings:
        raise NotYet


def _makes_ticks_overdue(handling: Handling, terms: Terms) -> bool:
    shortened_by = handling.state.terms.policy.delay - terms.policy.delay
    late = [ticks.lateness(handling.turn, tick) for tick in handling.earlier_ticks()[:1]]
    return any(before <= GRACE < before + shortened_by for before in late)


def _stop(handling: Handling, reason: str) -> None:
    """Make sure that no scheduled run starts from here on, and close the journal's tail."""
    outcomes.recall_automatic(handling.turn, f"the schedule was {reason} before it started")
    if handling.turn.closings:
        raise NotYet
    _pass_over_earlier_ticks(handling)
    if earlier := handling.earlier_ticks():
        ticks.miss(handling.turn, earlier, reason)
        raise NotYet
    if not handling.state.terms.whole:
        handling.close_tail(reason)


def _anchor(terms: Terms, saved_at: datetime) -> datetime | None:
    return first_tick(terms.timing, saved_at) if terms.timing else None


def _position_set(
    position: Position | None, change: PositionChange, now: datetime, at: datetime, actor: str
) -> e.PositionSet:
    before = position.watermark if position else None
    return e.PositionSet(
        at=now,
        actor=actor,
        effective_at=at,
        watermark_before=before,
        watermark_after=change.watermark or before or UNIX_EPOCH,
        ids_cleared=change.clear_ids,
    )
