"""Attempts that the schedule makes by itself: retries, recovery of holes and backfills."""

from tickbook.core import events as e
from tickbook.core.facts import Target
from tickbook.core.rules.turn import Turn
from tickbook.core.runs import Cause, Trigger
from tickbook.core.state import Backfill, State

RETRIES_AT_ONCE = 4


def recovers_itself(state: State) -> bool:
    policy = state.terms.policy
    return state.status == "ACTIVE" and bool(policy.retries or policy.auto_recover)


def recover(turn: Turn) -> None:
    backfill = turn.state.running_backfill
    if not (backfill or recovers_itself(turn.state)):
        return
    if turn.events:
        turn.look_again = True  # Those events may have made or mended holes.
        return
    if recovers_itself(turn.state):
        for target in turn.facts.retries:
            if target.retry_at and target.retry_at > turn.now:
                turn.wake(target.retry_at)
            else:
                _attempt(turn, target, "retry", RETRIES_AT_ONCE)
        for target in turn.facts.holes:
            _attempt(turn, target, "auto_recover", 1)
    if backfill and turn.events:
        turn.look_again = True  # Its targets may be the ones that were just taken.
    elif backfill:
        _continue_backfill(turn, backfill)


def _continue_backfill(turn: Turn, backfill: Backfill) -> None:
    for target in turn.facts.backfill:
        if not _attempt(turn, target, "backfill", backfill.concurrency):
            return  # The oldest goes first, so no later one may overtake it.
    if not turn.facts.backfill and not _active(turn, "backfill"):
        turn.record(e.BackfillEnded(at=turn.now, id=backfill.id, cancelled=False))


def _active(turn: Turn, cause: Cause) -> int:
    return sum(run.cause == cause for run in turn.state.active.values())


def _attempt(turn: Turn, target: Target, cause: Cause, at_once: int) -> bool:
    state = turn.state
    in_the_way = any(
        run.entry_window == target.window or (run.writes_position and state.terms.job.incremental)
        for run in state.active.values()
    )
    if in_the_way or turn.full or _active(turn, cause) >= at_once:
        return False
    trigger: Trigger = "rerun" if target.in_journal else "manual"
    turn.open(
        trigger,
        cause,
        target.window,
        max(turn.now, target.window.end + state.terms.policy.delay),
        attempt=target.attempts + 1,
        retry=target.retry + 1 if cause == "retry" else 0,
    )
    return True
