"""Attempts at entries that the journal already has: waiting ticks, retries, holes and backfills."""

from tickbook.core import events as e
from tickbook.core.facts import Target
from tickbook.core.rules.turn import Turn
from tickbook.core.runs import Attempt, Cause
from tickbook.core.state import Backfill, State

RETRIES_AT_ONCE = 4
WAITING_PER_TURN = 32


def recovers_itself(state: State) -> bool:
    policy = state.terms.policy
    return state.status == "ACTIVE" and bool(policy.retries or policy.auto_recover)


def has_targets(state: State) -> bool:
    """Whether any entry could be due for an attempt."""
    return bool(state.has_requests or state.waiting or recovers_itself(state))


def recover(turn: Turn) -> None:
    state, facts = turn.state, turn.facts
    if not has_targets(state):
        return
    if not all(map(_only_covers, turn.events)):
        turn.look_again = True  # Those events may have made or mended holes.
        return
    ended = len(turn.events)
    for target in facts.waiting:
        _attempt(turn, target, "tick", at_once=None)
    for target in facts.queued_reruns:
        _attempt(turn, target, "request", at_once=None)
    for target in facts.retries:
        if target.retry_at and target.retry_at > turn.now:
            turn.wake(target.retry_at)
        else:
            _attempt(turn, target, "retry", RETRIES_AT_ONCE)
    for target in facts.holes:
        _attempt(turn, target, "auto_recover", 1)
    opened = len(turn.events) - ended
    if opened and (state.running_backfill or opened >= WAITING_PER_TURN):
        turn.look_again = True  # A backfill's targets may be the ones that were just taken.
    elif state.running_backfill:
        _continue_backfill(turn, state.running_backfill)


def _only_covers(event: e.Event) -> bool:
    """Such an event changes no entry but its own, so the targets in the facts still stand."""
    return isinstance(event, e.AttemptEnded) and event.covers and not event.mends


def _continue_backfill(turn: Turn, backfill: Backfill) -> None:
    for target in turn.facts.backfill:
        _attempt(turn, target, "backfill", backfill.concurrency)
    state = turn.state
    # An attempt that has become stale will leave a hole, which is this backfill's to mend.
    coming = any(state.stale.keys() & state.attempts_in(span) for span in backfill.spans)
    if not (
        turn.facts.backfill or turn.facts.backfill_waits or coming or state.count_active("backfill")
    ):
        turn.record(e.BackfillEnded(at=turn.now, id=backfill.id, cancelled=False))


def _attempt(turn: Turn, target: Target, cause: Cause, at_once: int | None) -> None:
    state = turn.state
    if turn.full or turn.closings or (at_once and state.count_active(cause) >= at_once):
        return
    if state.attempts_in(target.window):
        return
    rivals = _rivals(state, cause)
    if len(rivals) == 1 and rivals[0] is turn.ahead:
        # Otherwise a schedule that always has its next run open would never recover.
        turn.close(rivals[0], "CANCELLED", "an earlier window goes first")
    elif not rivals:
        turn.open(
            "scheduled" if cause == "tick" else "rerun",
            cause,
            target.window,
            max(turn.now, target.window.end + state.terms.policy.delay),
            attempt=target.attempts + 1,
            retry=target.retry + 1 if cause == "retry" else 0,
            waited=cause == "tick",
            upstream=turn.facts.upstream,
        )


def _rivals(state: State, cause: Cause) -> list[Attempt]:
    """The open runs that must end before an attempt with this cause starts."""
    writers = state.terms.job.incremental
    automatic = state.terms.exclusive and cause not in ("backfill", "request")
    runs = state.active.values()
    return [
        run for run in runs if (writers and run.writes_position) or (automatic and run.automatic)
    ]
