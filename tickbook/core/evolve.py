"""How each event changes the state. The workflow, the store and the verifier all fold with it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from tickbook.core import events as e
from tickbook.core.state import Backfill, Position, State

Changes = dict[str, Any]


def evolve(state: State | None, event: e.Event) -> State:
    if state is not None:
        return state.model_copy(update=_changes(state, event) | {"seq": state.seq + 1})
    if not isinstance(event, e.Created):
        raise ValueError(f"a journal begins with `created`, not `{event.type}`")
    return State(
        seq=1, terms=event.terms, epoch=event.epoch, anchor=event.anchor, cursor=event.effective_at
    )


def fold(state: State | None, events: Iterable[e.Event]) -> State | None:
    for event in events:
        state = evolve(state, event)
    return state


def _changes(state: State, event: e.Event) -> Changes:
    match event:
        case e.AttemptOpened():
            return _opened(state, event)
        case e.AttemptEnded():
            return _ended(state, event) | _health(state, event)
        case e.AttemptWithdrawn():
            return _withdrawn(state, event)
        case e.Gap() | e.Skipped():
            return _entered(state, event.window.start, event.window.end, hole=True)
        case e.Missed():
            return _entered(state, event.start, event.ticks[-1], hole=True)
        case e.Excluded():
            return _entered(state, event.window.start, event.window.end, hole=False)
        case e.Edited():
            return _edited(state, event)
        case e.Paused():
            return {"status": "PAUSED", "stopped_by": event.forced_by}
        case e.AutoDisabled():
            return {"status": "AUTO_DISABLED", "stopped_by": "auto_disabled"}
        case e.Resumed():
            afresh = {"status": "ACTIVE", "stopped_by": None, "failed_starts": 0, "failures": 0}
            return afresh | _restarted(state, event.effective_at)
        case e.Archived():
            return {"status": "ARCHIVED", "stopped_by": None}
        case e.PositionSet():
            generation = state.position.generation + 1 if state.position else 1
            watermark = event.watermark_after
            return {
                "position": Position(
                    watermark=watermark, set_at=event.effective_at, generation=generation
                )
            }
        case e.BackfillStarted():
            plan = event.model_dump(include={"id", "range", "history_end", "concurrency", "total"})
            return {"backfill": Backfill(**plan, seq=state.seq + 1, cursor=event.range.start)}
        case e.BackfillEnded():
            return _backfill(state, state="CANCELLED" if event.cancelled else "DONE")
        case e.Created() | e.Restored() | e.CommandRefused():
            return {}


def _entered(state: State, start: datetime, end: datetime, *, hole: bool) -> Changes:
    extent = {"cursor": end, "journal_start": state.journal_start or start}
    return extent | ({"last_hole": end} if hole else {})


def _edited(state: State, event: e.Edited) -> Changes:
    terms = {"terms": event.terms, "epoch": event.epoch, "anchor": event.anchor}
    if event.epoch != state.epoch:
        return terms | _restarted(state, event.effective_at)
    same_catch_up = event.terms.policy.catch_up == state.terms.policy.catch_up
    return terms | {"catching_up": event.backlog or (state.catching_up and same_catch_up)}


def _restarted(state: State, effective_at: datetime) -> Changes:
    # Once the journal has begun, only an entry moves the cursor.
    cursor = state.cursor if state.journal_start else effective_at
    return {"cursor": cursor, "catching_up": False, "failed_ahead": None}


def _opened(state: State, event: e.AttemptOpened) -> Changes:
    run = event.run
    changes: Changes = {"active": state.active | {run.id: run}}
    if run.window and run.trigger == "scheduled":
        changes |= _entered(state, run.window.start, run.window.end, hole=False)
        changes["catching_up"] = run.backlog
    if run.window and run.cause == "backfill" and state.backfill:
        changes |= _backfill(state, cursor=run.window.end, started=state.backfill.started + 1)
    return changes


def _withdrawn(state: State, event: e.AttemptWithdrawn) -> Changes:
    was_first_entry = state.journal_start == event.window.start
    return _without(state, event.run_id) | {
        "cursor": event.window.start,
        "journal_start": None if was_first_entry else state.journal_start,
        "failed_ahead": event.window.end if event.failed_start else None,
    }


def _ended(state: State, event: e.AttemptEnded) -> Changes:
    run, outcome = event.run, event.outcome
    changes = _without(state, run.id) | {"spent_micros": state.spent_micros + outcome.cost_micros}
    if run.blocks_ticks and outcome.started_at:
        changes["busy_until"] = max(outcome.ended_at, state.busy_until or outcome.ended_at)
    block = event.incremental
    if block and block.held_reason is None and state.position:
        moved = {"watermark": block.watermark_after}
        changes["position"] = state.position.model_copy(update=moved)
    if run.cause == "backfill" and state.backfill:
        count = "succeeded" if outcome.state == "SUCCEEDED" else "failed"
        changes |= _backfill(state, **{count: getattr(state.backfill, count) + 1})
    return changes


def _health(state: State, event: e.AttemptEnded) -> Changes:
    run, outcome = event.run, event.outcome
    changes: Changes = {}
    if run.trigger == "scheduled" and (outcome.failed_start or outcome.started_at):
        changes["failed_starts"] = state.failed_starts + 1 if outcome.failed_start else 0
    if not run.speaks_of_health or run.window is None:
        return changes
    if outcome.state == "SUCCEEDED":
        changes |= {"failures": 0, "trouble": None}
        if state.last_hole and state.last_hole <= run.window.start:
            changes["last_hole"] = None
    elif outcome.failed and event.retry_at is None:
        stalled = event.incremental is not None and event.incremental.held_reason == "stalled"
        changes |= {"failures": state.failures + 1, "trouble": "stalled" if stalled else "failing"}
    return changes


def _without(state: State, run_id: str) -> Changes:
    return {"active": {key: run for key, run in state.active.items() if key != run_id}}


def _backfill(current: State, /, **changes: object) -> Changes:
    return {"backfill": current.backfill and current.backfill.model_copy(update=changes)}
