"""How each event changes the state. The workflow, the store and the verifier all fold with it."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from tickbook.core import events as e
from tickbook.core.spans import difference, union
from tickbook.core.state import Backfill, Position, State
from tickbook.core.terms import Terms
from tickbook.core.values import ALL_TIME, SECOND

Changes = dict[str, Any]


def evolve(state: State | None, event: e.Event) -> State:
    if state is not None:
        return state.model_copy(update=_changes(state, event) | {"seq": state.seq + 1})
    if not isinstance(event, e.Created):
        raise ValueError(f"a journal begins with `created`, not `{event.type}`")
    cursor = event.window_start or event.effective_at
    return State(seq=1, cursor=cursor, **_settled(None, event))


def fold(state: State | None, events: Iterable[e.Event]) -> State | None:
    for event in events:
        state = evolve(state, event)
    return state


def _changes(state: State, event: e.Event) -> Changes:
    match event:
        case e.AttemptOpened():
            return _opened(state, event)
        case e.AttemptEnded():
            return _ended(state, event) | _health(state, event) | _covered(state, event)
        case e.AttemptWithdrawn():
            return _withdrawn(state, event)
        case e.Gap() | e.Skipped():
            return _entered(state, event.window.start, event.window.end, hole=True)
        case e.Missed():
            return _entered(state, event.start, event.ticks[-1], hole=True)
        case e.Excluded():
            return _entered(state, event.window.start, event.window.end, hole=False)
        case e.Waiting():
            entered = _entered(state, event.window.start, event.window.end, hole=False)
            return entered | {"waiting": state.waiting + 1, "catching_up": event.backlog}
        case e.HistoryAdded():
            window = event.cuts.window
            cursor = state.cursor if state.journal_start else window.end
            return {"journal_start": window.start, "cursor": cursor}
        case e.Invalidated():
            return _invalidated(state, event) | _past_deadlines_closed(state, event)
        case e.PauseReclaimed():
            return _past_deadlines_closed(state, event)
        case e.Late():
            return dict.fromkeys(["judged_until", "last_late"], event.windows[-1].end)
        case e.RerunQueued():
            return {"queued_reruns": [*state.queued_reruns, event.window]}
        case e.Edited():
            return _edited(state, event)
        case e.Paused():
            return {"status": "PAUSED", "stopped_by": event.forced_by} | _stopped(state, event)
        case e.AutoDisabled():
            return {"status": "AUTO_DISABLED", "stopped_by": "auto_disabled"} | _stopped(
                state, event
            )
        case e.Resumed():
            afresh = {"status": "ACTIVE", "stopped_by": None, "stopped_at": None}
            healthy = {"failed_starts": 0, "failures": 0, "waited_out": False}
            return afresh | healthy | _restarted(state, state.terms, event.effective_at)
        case e.Archived():
            return {"status": "ARCHIVED", "stopped_by": None, "waiting": 0, "queued_reruns": []}
        case e.PositionSet():
            generation = state.position.generation + 1 if state.position else 1
            watermark = event.watermark_after
            return {
                "position": Position(
                    watermark=watermark, set_at=event.effective_at, generation=generation
                )
            }
        case e.BackfillStarted():
            plan = {name: value for name, value in event if name in Backfill.model_fields}
            return {"backfill": Backfill(**plan, seq=state.seq + 1, spans=[event.range])}
        case e.BackfillExtended():
            spans = union([*(state.backfill.spans if state.backfill else []), event.downstream])
            return _backfill(
                state, state="RUNNING", spans=spans, root=event.root, total=event.total
            )
        case e.BackfillEnded():
            return _backfill(state, state="CANCELLED" if event.cancelled else "DONE")
        case e.Restored():
            # What was waiting may have run in the time that was lost.
            return {
                "waiting": sum(run.waited for run in state.active.values()),
                "queued_reruns": [],
            }
        case e.Created() | e.CommandRefused():
            return {}


def _entered(state: State, start: datetime, end: datetime, *, hole: bool) -> Changes:
    extent = {"cursor": end, "journal_start": state.journal_start or start}
    return extent | ({"last_hole": end} if hole else {})


def _settled(state: State | None, event: e.Settled) -> Changes:
    upstream = bool(event.terms.after or (state and state.has_had_upstream))
    terms = {"terms": event.terms, "epoch": event.epoch, "anchor": event.anchor}
    return terms | {"has_had_upstream": upstream} | _deadline_settled(state, event)


def _deadline_settled(state: State | None, event: e.Settled) -> Changes:
    """History is never late, nor is a tick whose deadline had passed before it was set."""
    deadline = event.terms.policy.deadline
    if state is None:
        return {"judged_until": event.effective_at}
    if deadline is None:
        return {"last_late": None}
    if state.terms.policy.deadline:
        return {}
    return {"judged_until": max(state.judged_until, event.effective_at - deadline)}


def _past_deadlines_closed(state: State, event: e.Stamped) -> Changes:
    """An entry that becomes a hole only after its deadline is not late."""
    if (deadline := state.terms.policy.deadline) is None:
        return {}
    return {"judged_until": max(state.judged_until, min(state.cursor, event.at - deadline))}


def _covered(state: State, event: e.AttemptEnded) -> Changes:
    if not (event.covers and (window := event.run.window)):
        return {}
    changes: Changes = {"succeeded_at": event.outcome.ended_at}
    if state.last_failed and window.start < state.last_failed <= window.end:
        changes["trouble"] = None
    # The next tick of a backlog is not in the journal yet, and may be just as late.
    if state.last_late and state.last_late <= window.end and not event.run.backlog:
        changes["last_late"] = None
    return changes


def _edited(state: State, event: e.Edited) -> Changes:
    changes = _settled(state, event)
    if event.epoch != state.epoch:
        changes |= _restarted(state, event.terms, event.effective_at)
    else:
        same_catch_up = event.terms.policy.catch_up == state.terms.policy.catch_up
        changes["catching_up"] = event.backlog or (state.catching_up and same_catch_up)
    if event.terms.timing != state.terms.timing:
        changes["timing_since"] = event.effective_at
    return changes | ({"cursor": event.window_start} if event.window_start else {})


def _restarted(state: State, terms: Terms, effective_at: datetime) -> Changes:
    # Once the journal has begun, only an entry moves the cursor.
    cursor = state.cursor if state.journal_start or terms.whole else effective_at
    return {"cursor": cursor, "catching_up": False, "failed_ahead": None}


def _stopped(state: State, event: e.Paused | e.AutoDisabled) -> Changes:
    # A pause that cuts a window leaves a gap just before it, which belongs to the pause.
    cuts_a_window = isinstance(event, e.Paused) and not (event.forced_by or state.terms.whole)
    start = state.cursor - SECOND if cuts_a_window and state.journal_start else state.cursor
    return {"stopped_at": state.stopped_at or start}


def _invalidated(state: State, event: e.Invalidated) -> Changes:
    overtaken = dict.fromkeys(state.attempts_in(event.window, event.upstream), event.reason)
    # Whoever asks for a redo knows of its holes. Those that an upstream causes are news.
    news = event.upstream and not state.terms.policy.auto_recover
    return {"stale": overtaken | state.stale} | ({"last_hole": state.cursor} if news else {})


def _opened(state: State, event: e.AttemptOpened) -> Changes:
    run, backfill = event.run, state.backfill
    changes: Changes = {"active": state.active | {run.id: run}}
    if run.window and run.adds_entry:
        changes |= _entered(state, run.window.start, run.window.end, hole=False)
        changes["catching_up"] = run.backlog
    if run.window and run.cause == "backfill" and backfill:
        # 0.1.3 ran history as manual runs. A backfill that it began must not repeat those.
        left = backfill.spans if run.entry_window else difference(backfill.spans, [run.window])
        changes |= _backfill(state, spans=left, started=backfill.started + 1)
    if state.queued_reruns and (window := run.entry_window):
        changes["queued_reruns"] = [
            each for each in state.queued_reruns if not each.overlaps(window)
        ]
    return changes


def _withdrawn(state: State, event: e.AttemptWithdrawn) -> Changes:
    was_first_entry = state.journal_start == event.window.start
    return _without(state, event.run_id) | {
        "cursor": event.window.start,
        "judged_until": min(state.judged_until, event.window.end - SECOND),
        "journal_start": None if was_first_entry else state.journal_start,
        "failed_ahead": event.window.end if event.failed_start else None,
    }


def _ended(state: State, event: e.AttemptEnded) -> Changes:
    run, outcome = event.run, event.outcome
    changes = _without(state, run.id) | {"spent_micros": state.spent_micros + outcome.cost_micros}
    last_to_end = state.busy_until is None or state.busy_until <= outcome.ended_at
    if run.blocks_ticks and outcome.started_at and last_to_end:
        due = run.window.end + state.terms.policy.delay if run.window and run.adds_entry else None
        changes["busy_until"] = outcome.ended_at
        changes["started_late_by"] = max(outcome.started_at - (due or ALL_TIME.end), timedelta())
    if run.waited and not event.leaves_entry_alone:
        changes["waiting"] = max(0, state.waiting - 1)
    block = event.incremental
    if block and block.held_reason is None and state.position:
        moved = {"watermark": block.watermark_after}
        changes["position"] = state.position.model_copy(update=moved)
        changes["fetched_from"] = min(block.watermark_before, state.fetched_from or ALL_TIME.end)
    # It was taken back because an input changed, and is still wanted.
    postponed = event.stale and event.leaves_entry_alone and not outcome.cancelled_by_hand
    if postponed and run.cause == "request" and not run.waited and state.status != "ARCHIVED":
        changes["queued_reruns"] = [*state.queued_reruns, run.window]
    if postponed and run.cause == "backfill" and state.backfill:
        changes |= _backfill(state, started=state.backfill.started - 1)
    elif run.cause == "backfill" and state.backfill:
        count = "succeeded" if outcome.state == "SUCCEEDED" else "failed"
        changes |= _backfill(state, **{count: getattr(state.backfill, count) + 1})
    return changes


def _health(state: State, event: e.AttemptEnded) -> Changes:
    run, outcome = event.run, event.outcome
    changes: Changes = {}
    if run.trigger == "scheduled" and (outcome.failed_start or outcome.started_at):
        changes["failed_starts"] = state.failed_starts + 1 if outcome.failed_start else 0
    if run.trigger == "scheduled" and (outcome.failed or outcome.started_at):
        changes["waited_out"] = outcome.waited_out
    if not run.speaks_of_health or run.window is None:
        return changes
    if outcome.state == "SUCCEEDED":
        changes |= {"failures": 0, "trouble": None}
        if state.last_hole and state.last_hole <= run.window.start:
            changes["last_hole"] = None
    elif outcome.failed and event.retry_at is None:
        stalled = event.incremental is not None and event.incremental.held_reason == "stalled"
        changes["trouble"] = "stalled" if stalled else "failing"
        changes["last_failed"] = run.window.end
        changes["failures"] = state.failures + (not outcome.waited_out)
    return changes


def _without(state: State, run_id: str) -> Changes:
    return {
        "active": {key: run for key, run in state.active.items() if key != run_id},
        "stale": {key: reason for key, reason in state.stale.items() if key != run_id},
    }


def _backfill(current: State, /, **changes: object) -> Changes:
    return {"backfill": current.backfill and current.backfill.model_copy(update=changes)}
