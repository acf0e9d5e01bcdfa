"""How runs end, and what follows from that."""

from datetime import datetime, timedelta

from tickbook.core import events as e
from tickbook.core.position import advance
from tickbook.core.rules.turn import GRACE, Turn
from tickbook.core.runs import A_FREE_SLOT, Attempt, Claim, IncrementalBlock, Outcome, Report, Tally
from tickbook.core.state import Position
from tickbook.core.values import Window

FAILED_STARTS_TO_DISABLE = 5
LONGEST_BACKOFF_SECONDS = 24 * 3600

_NOTES = {
    "manual_run": "A manual run writes no position, so these items will come again.",
    "position_set": "The position was set by hand during this run, so the run did not write it.",
}


def end_runs(turn: Turn) -> None:
    for run in list(turn.state.active.values()):
        claim = turn.claims[run.id]
        if claim.report and claim.ahead:
            _withdraw(turn, run, claim.report.outcome)
        elif claim.report:
            _end(turn, run, claim.report)
        elif claim.ahead and turn.now > run.not_before + GRACE:
            turn.close(run, "CANCELLED", "no runner took it at its tick")
        elif claim.waiting and not claim.queued and turn.now >= start_deadline(run):
            _give_up(turn, run, claim)


def start_deadline(run: Attempt) -> datetime:
    return run.not_before + timedelta(seconds=run.job.timeout_seconds)


def recall_unwanted(turn: Turn) -> None:
    """Take back waiting runs whose schedule stopped, backfill was cancelled or input changed."""
    if turn.state.status != "ACTIVE":
        recall_automatic(turn, "the schedule stopped before it started")
    for run in turn.waiting_runs():
        if run.upstream and run.id in turn.state.stale and not run.forced:
            turn.close(run, "CANCELLED", "an input changed before it started")
    if not turn.state.running_backfill:
        for run in turn.waiting_runs():
            if run.cause == "backfill":
                turn.close(run, "CANCELLED", "the backfill was cancelled before it started")


def recall_automatic(turn: Turn, reason: str) -> None:
    """Take back each waiting run that nobody asked for by hand."""
    for run in turn.waiting_runs():
        if run.automatic:
            turn.close(run, "CANCELLED", reason)


def _give_up(turn: Turn, run: Attempt, claim: Claim) -> None:
    """A run that only lacked a worker or a slot is no failed start, so it disables nothing."""
    awaited = claim.waiting_for or "its worker"
    if claim.stage != "held":
        code, awaited = "no_worker", f"a worker in region {run.job.region}"
    else:
        code = "no_slot" if awaited.startswith(A_FREE_SLOT) else "not_started"
    reason = f"{code}: it waited out its timeout of {run.job.timeout_seconds} s for {awaited}"
    turn.close(run, "FAILED", reason, waited=code != "not_started" or not claim.waiting_for)


def _withdraw(turn: Turn, run: Attempt, outcome: Outcome) -> None:
    assert run.window
    turn.record(
        e.AttemptWithdrawn(
            at=turn.now,
            run_id=run.id,
            window=run.window,
            reason=outcome.reason,
            failed_start=outcome.failed_start,
        )
    )
    turn.look_again = True


def _end(turn: Turn, run: Attempt, report: Report) -> None:
    position, outcome = turn.state.position, report.outcome
    block = _account(run, report, position) if position and run.job.incremental else None
    mends, stale = None, turn.state.stale.get(run.id)
    # With an upstream, each entry has inputs of its own, so one run speaks for no other.
    complete = block and block.held_reason is None and not (stale or run.upstream)
    if position and complete and outcome.started_at:
        mends = Window(start=position.set_at, end=outcome.started_at)
    turn.record(
        e.AttemptEnded(
            at=turn.now,
            run=run,
            outcome=outcome,
            incremental=block,
            mends=mends,
            stale=stale,
            retry_at=_retry_at(turn, run, outcome),
        )
    )
    if outcome.failed and run.speaks_of_health and turn.state.status == "ACTIVE":
        _stop_if_hopeless(turn, outcome)


def _account(run: Attempt, report: Report, position: Position) -> IncrementalBlock:
    fetched, outcome = report.position, report.outcome
    held = fetched.held_reason if fetched else None
    before = after = position.watermark
    remembered_for = None
    if fetched is None or outcome.state != "SUCCEEDED" or outcome.started_at is None:
        held = held if held and held != "truncated" else "run_failed"
    elif not run.writes_position or fetched.generation != position.generation:
        held = (held or "position_set") if run.writes_position else "manual_run"
        before = after = fetched.watermark
    else:
        remembered_for = fetched.seen_window_seconds
        after = before if held else advance(before, fetched.newest, outcome.started_at)
    return IncrementalBlock(
        **dict(fetched.tally if fetched else Tally()),
        watermark_before=before,
        watermark_after=after,
        held_reason=held,
        note=_NOTES.get(held or ""),
        ids_remembered_for_seconds=remembered_for,
    )


def _retry_at(turn: Turn, run: Attempt, outcome: Outcome) -> datetime | None:
    policy = turn.state.terms.policy
    if not (outcome.failed and run.entry_window and run.retry < policy.retries):
        return None
    backoff = min(policy.retry_backoff_seconds * 2**run.retry, LONGEST_BACKOFF_SECONDS)
    return outcome.ended_at + timedelta(seconds=backoff)


def _stop_if_hopeless(turn: Turn, outcome: Outcome) -> None:
    state = turn.state
    most_failures = state.terms.policy.pause_after_failures
    if state.failed_starts >= FAILED_STARTS_TO_DISABLE:
        turn.record(e.AutoDisabled(at=turn.now, reason=outcome.reason))
    elif most_failures and state.failures >= most_failures:
        forced_by = "paused_after_failures"
        turn.record(e.Paused(at=turn.now, effective_at=state.cursor, forced_by=forced_by))
