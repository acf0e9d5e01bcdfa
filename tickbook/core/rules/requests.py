"""The commands that ask for runs, or say that some are needed again."""

from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.entries import INPUT_CHANGED
from tickbook.core.facts import Preparation
from tickbook.core.rules.handling import Handling, NotYet, Refused
from tickbook.core.rules.turn import MAX_ACTIVE_RUNS
from tickbook.core.runs import Attempt
from tickbook.core.spans import difference, hull

NO_REDO = (
    "an incremental command fetches only what is new; to process its past again, "
    "set its position back and clear its ids"
)


def run_now(handling: Handling, order: c.RunNow) -> Attempt:
    _need_room(handling)
    return handling.turn.open("manual", "request", order.window, handling.now, handling.actor)


def rerun(handling: Handling, order: c.Rerun) -> Attempt | None:
    """None if the entry's inputs are not covered, so that the rerun waits."""
    turn, state = handling.turn, handling.state
    target = turn.facts.reruns.get(handling.command.id)
    if target is None:
        raise Refused("not_rerunnable", "only an ended tick or a gap can be rerun")
    if target.waiting and not order.force:
        raise Refused("waiting", "the entry is still waiting for its first run; force runs it now")
    if turn.events and state.terms.after:
        raise NotYet  # A run that has just ended may have been this entry's.
    for run_id in state.attempts_in(target.window):
        raise Refused("attempt_active", f"the entry's attempt {run_id} has not ended")
    _need_room(handling)
    if not (target.ready or order.force):
        if target.window not in state.queued_reruns:
            handling.record(e.RerunQueued, window=target.window)
        return None
    if state.terms.job.incremental:
        handling.withdraw_run_ahead("a rerun takes the position")
    for run in state.active.values():
        if run.writes_position and state.terms.job.incremental:
            raise Refused("position_busy", f"run {run.id} is writing the position")
    return turn.open(
        "rerun",
        "request",
        target.window,
        max(handling.now, target.window.end),
        handling.actor,
        attempt=target.attempts + 1,
        waited=target.waiting,
        upstream=turn.facts.upstream,
        forced=order.force and bool(state.terms.after),
    )


def input_changed(handling: Handling, order: c.InputChanged) -> None:
    reason = f"{INPUT_CHANGED}: {order.name}"
    for window in handling.preparation().stale:
        handling.record(e.Invalidated, window=window, reason=reason, upstream=order.upstream)


def follow_backfill(handling: Handling, order: c.StartBackfill, root: str) -> None:
    """It may arrive by several paths through the graph, and joins a backfill that is running."""
    prepared, backfill = handling.preparation(), handling.state.backfill
    if prepared.entries is None:
        return
    joins = backfill and (backfill.state == "RUNNING" or backfill.root == root)
    if not (backfill and (joins or handling.state.count_active("backfill"))):
        _record_start(handling, order, prepared)
    elif backfill.root != root or (
        backfill.state != "CANCELLED" and difference([prepared.entries], backfill.spans)
    ):
        total = max(backfill.total, backfill.started + prepared.runs)
        handling.record(e.BackfillExtended, downstream=prepared.entries, root=root, total=total)


def start_backfill(handling: Handling, order: c.StartBackfill) -> None:
    """First makes holes of all that the order asks for, and then sets the runs going."""
    refuse_second_backfill(handling)
    if order.redo and handling.state.terms.job.incremental:
        raise Refused("incremental", NO_REDO)
    if order.redo:
        handling.withdraw_run_ahead("its schedule is being redone")
    if order.include_paused and handling.state.open_pause:
        handling.close_tail("paused")
    handling.add_history()
    prepared = handling.preparation()
    if pause := prepared.pause:
        handling.record(e.PauseReclaimed, **dict(pause), epoch=handling.state.epoch)
        raise NotYet
    if order.redo and prepared.entries:
        handling.record(e.Invalidated, window=prepared.entries, reason="redo")
    _record_start(handling, order, prepared)


def refuse_second_backfill(handling: Handling) -> None:
    if handling.state.running_backfill or handling.state.count_active("backfill"):
        raise Refused("backfill_running", "a backfill is running: cancel it, or let it end")


def cancel_backfill(handling: Handling, root: str | None = None) -> None:
    if (backfill := handling.state.running_backfill) and root in (None, backfill.root):
        handling.record(e.BackfillEnded, id=backfill.id, cancelled=True)


def _record_start(handling: Handling, order: c.StartBackfill, prepared: Preparation) -> None:
    entries = [prepared.entries] if prepared.entries else []
    handling.record(
        e.BackfillStarted,
        id=handling.command.id,
        range=prepared.entries if order.root else order.range,
        concurrency=order.concurrency,
        batch=order.batch,
        total=prepared.runs,
        root=order.root or (handling.command.id if order.downstream else None),
        downstream=hull(entries if order.root else [order.range, *entries])
        if order.downstream
        else None,
    )


def _need_room(handling: Handling) -> None:
    if handling.turn.full or len(handling.state.queued_reruns) >= MAX_ACTIVE_RUNS:
        raise Refused("too_many_runs", f"a schedule has at most {MAX_ACTIVE_RUNS} open runs")
