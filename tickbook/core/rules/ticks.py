"""What becomes of each tick: it runs, waits, is skipped or is missed."""

from datetime import datetime, timedelta

from tickbook.core import events as e
from tickbook.core.facts import MISSED_PER_EVENT
from tickbook.core.leads import opening_lead, preparing_lead
from tickbook.core.rules import overlap
from tickbook.core.rules.turn import GRACE, Turn
from tickbook.core.state import State
from tickbook.core.values import Window

TOO_LATE_WITHOUT_CATCH_UP = timedelta(minutes=1)
HANDOVER = timedelta(milliseconds=200)
"""How long a runner is given to take a run at its tick before the schedule looks."""


def take_due(turn: Turn) -> None:
    due = _due(turn)
    if due and turn.state.status != "ACTIVE":
        pass_over(turn, due)
    elif due and not turn.ahead:
        _take_due(turn, due)


def prepare_next(turn: Turn) -> None:
    ticks = ticks_ahead(turn) if turn.state.has_ticks else []
    if ticks and turn.state.status != "ACTIVE":
        turn.wake(ticks[0])
    elif ticks and (turn.ahead or not _due(turn)):
        _prepare(turn, ticks)


def ticks_ahead(turn: Turn) -> list[datetime]:
    return [tick for tick in turn.facts.ticks if tick > turn.state.cursor]


def lateness(turn: Turn, tick: datetime) -> timedelta:
    return turn.now - tick - turn.state.terms.policy.delay


def miss(turn: Turn, ticks: list[datetime], reason: str) -> None:
    state, page = turn.state, ticks[:MISSED_PER_EVENT]
    turn.record(
        e.Missed(at=turn.now, start=state.cursor, ticks=page, epoch=state.epoch, reason=reason)
    )
    turn.look_again = True


def pass_over(turn: Turn, ticks: list[datetime]) -> None:
    """Give each tick of a stopped schedule its whole window. It is a hole if nobody chose that."""
    state, page = turn.state, ticks[:MISSED_PER_EVENT]
    if state.stopped_by:
        miss(turn, page, state.stopped_by)
        return
    window = Window(start=state.cursor, end=page[-1])
    turn.record(
        e.Excluded(at=turn.now, window=window, epoch=state.epoch, reason="paused", ticks=page)
    )
    turn.look_again = True


def serve(turn: Turn, tick: datetime) -> None:
    if overlap.overlaps(turn, tick):
        _skip(turn, tick, "overlap")
    elif _must_wait(turn, tick):
        miss(turn, [tick], "late")
    elif reason := _reason_to_wait(turn.state):
        _wait(turn, tick, reason)
    elif turn.full:
        _skip(turn, tick, "too_many_runs")
    else:
        _open(turn, tick)
    turn.look_again = True


def _due(turn: Turn) -> list[datetime]:
    state = turn.state
    delay = state.terms.policy.delay if state.status == "ACTIVE" else timedelta()
    return [tick for tick in ticks_ahead(turn) if tick + delay <= turn.now and state.has_ticks]


def _take_due(turn: Turn, due: list[datetime]) -> None:
    catch_up, late = turn.state.terms.policy.catch_up, lateness(turn, due[0]) > GRACE
    if turn.state.catching_up or (late and catch_up == "all"):
        _work_through_backlog(turn, due[0], late)
        return
    if catch_up == "none":
        missed = [tick for tick in due if lateness(turn, tick) > TOO_LATE_WITHOUT_CATCH_UP]
    else:
        missed = due[:-1] if late else []
    if missed:
        miss(turn, missed, _why_missed(turn, missed[0]))
    if missed and (len(due) >= MISSED_PER_EVENT or missed == due):
        return  # The facts may lack the newest due tick, or none is left to serve.
    tick = due[len(missed)]
    if _must_wait(turn, tick):
        turn.wake(overlap.next_look(turn, tick))
    else:
        serve(turn, tick)
        # The facts hold two ticks beyond those that are due, which is enough to prepare the next.
        turn.look_again = tick != due[-1]


def _why_missed(turn: Turn, tick: datetime) -> str:
    since = turn.facts.overloaded_since
    return "late" if (since and since <= tick) or overlap.held_up(turn, tick) else "outage"


def _work_through_backlog(turn: Turn, tick: datetime, late: bool) -> None:
    backlog = late or overlap.was_busy(turn.state, tick)
    if overlap.blocking_runs(turn.state) or turn.full:
        return  # The end of the run in the way wakes the schedule, so the tick needs no timer.
    if reason := _reason_to_wait(turn.state):
        _wait(turn, tick, reason, backlog=backlog)
    else:
        _open(turn, tick, backlog=backlog)
    turn.look_again = True


def _prepare(turn: Turn, ticks: list[datetime]) -> None:
    """Open the next tick's run early if nothing is in its way, and say when to look again."""
    state, tick = turn.state, ticks[0]
    starts_at = tick + state.terms.policy.delay
    open_at = starts_at - _lead(turn, tick - state.cursor)
    in_the_way = overlap.blocking_runs(state) and (state.terms.exclusive or state.catching_up)
    if in_the_way and _opened_a_tick(turn):
        return  # A worker wakes the schedule when that run ends, or lasts until this tick.
    if in_the_way or _reason_to_wait(state) or turn.full or state.failed_ahead == tick:
        turn.wake(max(starts_at, turn.now + HANDOVER))
    elif turn.ahead:
        taken_at = max(turn.ahead.not_before, turn.now) + HANDOVER
        turn.wake(max(taken_at, starts_at - preparing_lead(turn.schedule_id)))
    elif turn.now < open_at:
        turn.wake(open_at)
    else:
        _open(turn, tick, ahead=True)
        if ticks[1:]:
            _prepare(turn, ticks[1:])


def _opened_a_tick(turn: Turn) -> bool:
    return any(isinstance(event, e.AttemptOpened) and event.run.adds_entry for event in turn.events)


def _lead(turn: Turn, window: timedelta) -> timedelta:
    # A run that waits to write the position holds back retries, so it must not wait for long.
    if turn.state.terms.job.incremental:
        return preparing_lead(turn.schedule_id)
    return opening_lead(turn.schedule_id, window)


def _reason_to_wait(state: State) -> str | None:
    if state.terms.after:
        return "upstream"
    recovering = any(run.recovers for run in state.active.values())
    return "recovery" if state.terms.exclusive and (recovering or state.waiting) else None


def _must_wait(turn: Turn, tick: datetime) -> bool:
    """The run before it is still open, but only because it started late."""
    return bool(overlap.blocking_runs(turn.state)) and overlap.held_up(turn, tick)


def _open(turn: Turn, tick: datetime, *, ahead: bool = False, backlog: bool = False) -> None:
    state = turn.state
    # An overdue run's wait for a slot is counted from now, not from its tick.
    not_before = max(tick + state.terms.policy.delay, turn.now)
    window = Window(start=state.cursor, end=tick)
    turn.open("scheduled", "tick", window, not_before, ahead=ahead, backlog=backlog)


def _wait(turn: Turn, tick: datetime, reason: str, *, backlog: bool = False) -> None:
    state = turn.state
    window = Window(start=state.cursor, end=tick)
    turn.record(
        e.Waiting(at=turn.now, window=window, epoch=state.epoch, reason=reason, backlog=backlog)
    )


def _skip(turn: Turn, tick: datetime, reason: str) -> None:
    window = Window(start=turn.state.cursor, end=tick)
    turn.record(e.Skipped(at=turn.now, window=window, epoch=turn.state.epoch, reason=reason))
