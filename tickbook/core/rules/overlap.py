"""Whether a tick meets the run before it, and whose fault that is.

A minutely run that takes 70 seconds overlaps the next tick. One that takes a second, but that an
overloaded worker started 60 seconds late, does not: that tick is only held up, and runs late.
"""

from datetime import datetime

from tickbook.core.rules.turn import Turn
from tickbook.core.runs import A_FREE_SLOT, Attempt
from tickbook.core.state import State


def blocking_runs(state: State) -> list[Attempt]:
    """With an upstream, every tick waits its turn as an entry, so no run is in its way."""
    return [] if state.terms.after else [run for run in state.active.values() if run.blocks_ticks]


def was_busy(state: State, tick: datetime) -> bool:
    """A decision may come late, when the run that the tick met has ended."""
    return _is_before(state, tick, state.busy_until)


def overlaps(turn: Turn, tick: datetime) -> bool:
    """Whether a run would have reached the tick even if it had started on time."""
    state = turn.state
    reached = (_reaches_at(turn, run, tick) for run in blocking_runs(state))
    return state.terms.exclusive and (
        _is_before(state, tick, state.busy_until and state.busy_until - state.started_late_by)
        or any(moment and moment <= turn.now for moment in reached)
    )


def held_up(turn: Turn, tick: datetime) -> bool:
    """Whether the tick meets a run only because that run started late, or has yet to."""
    state = turn.state
    met = bool(blocking_runs(state)) or was_busy(state, tick)
    return state.terms.exclusive and met and not overlaps(turn, tick)


def next_look(turn: Turn, tick: datetime) -> datetime:
    """The first moment at which a tick that is held up could turn out to overlap."""
    soonest = turn.now + (tick - turn.state.cursor)
    return min(_reaches_at(turn, run, tick) or soonest for run in blocking_runs(turn.state))


def _reaches_at(turn: Turn, run: Attempt, tick: datetime) -> datetime | None:
    """When an open run will have taken all its time up to the tick. None while it lacks a slot."""
    claim = turn.claims[run.id]
    if not (run.adds_entry and run.window):
        return turn.now
    awaited = claim.waiting_for or A_FREE_SLOT
    if claim.stage == "held" and awaited.startswith(A_FREE_SLOT):
        return None
    return (claim.launched_at or run.not_before) + (tick - run.window.end)


def _is_before(state: State, tick: datetime, moment: datetime | None) -> bool:
    return bool(moment and not state.terms.after and tick + state.terms.policy.delay < moment)
