"""The commands that ask for runs: run now, rerun and backfill."""

from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.rules.handling import Handling, NotYet, Refused
from tickbook.core.rules.turn import MAX_ACTIVE_RUNS
from tickbook.core.runs import Attempt

NO_REDO = (
    "an incremental command fetches only what is new; to process its past again, "
    "set its position back and clear its ids"
)


def run_now(handling: Handling, order: c.RunNow) -> Attempt:
    _need_room(handling)
    return handling.turn.open("manual", "request", order.window, handling.now, handling.actor)


def rerun(handling: Handling) -> Attempt:
    turn, state = handling.turn, handling.state
    target = turn.facts.reruns.get(handling.command.id)
    if target is None or target.waiting:
        raise Refused("not_rerunnable", "only an ended tick or a gap can be rerun")
    if state.terms.job.incremental:
        handling.withdraw_run_ahead("a rerun takes the position")
    for run_id in state.attempts_in(target.window):
        raise Refused("attempt_active", f"the entry's attempt {run_id} has not ended")
    for run in state.active.values():
        if run.writes_position and state.terms.job.incremental:
            raise Refused("position_busy", f"run {run.id} is writing the position")
    _need_room(handling)
    not_before, number = max(handling.now, target.window.end), target.attempts + 1
    return turn.open("rerun", "request", target.window, not_before, handling.actor, attempt=number)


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
    handling.record(
        e.BackfillStarted,
        **order.model_dump(include={"range", "concurrency", "batch"}),
        id=handling.command.id,
        total=prepared.runs,
    )


def refuse_second_backfill(handling: Handling) -> None:
    if handling.state.running_backfill or handling.state.count_active("backfill"):
        raise Refused("backfill_running", "a backfill is running: cancel it, or let it end")


def cancel_backfill(handling: Handling) -> None:
    if backfill := handling.state.running_backfill:
        handling.record(e.BackfillEnded, id=backfill.id, cancelled=True)


def _need_room(handling: Handling) -> None:
    if handling.turn.full:
        raise Refused("too_many_runs", f"a schedule has at most {MAX_ACTIVE_RUNS} open runs")
