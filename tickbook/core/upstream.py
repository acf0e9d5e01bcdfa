"""What a schedule's events mean for the schedules that rely on it. Only time is compared."""

from collections.abc import Sequence

from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.runs import IncrementalBlock
from tickbook.core.spans import hull, union
from tickbook.core.state import State
from tickbook.core.terms import Edge
from tickbook.core.values import ALL_TIME, Window

BACKFILL_EVENTS = (e.BackfillStarted, e.BackfillExtended, e.BackfillEnded)


def changed_time(event: e.Event) -> list[Window]:
    """The time whose data the event changes, or that it stops being covered."""
    match event:
        case e.AttemptOpened(run=run):
            return [run.entry_window] if run.entry_window else []
        case e.AttemptEnded(run=run, incremental=block):
            # A manual run fills no entry, but a script still writes its window again.
            rewritten = run.window if event.outcome.started_at and not block else None
            own = None if event.leaves_entry_alone else run.entry_window or rewritten
            return union([*filter(None, [own]), *(block.late_windows if block else [])])
        case e.Invalidated() | e.Gap():
            return [event.window]
        case e.PauseReclaimed():
            return [event.cuts.window]
        case _:
            return []


def freed_time(events: Sequence[e.Event]) -> Window | None:
    """The time that a dependant may no longer have to wait for after these events."""
    return hull([window for event in events for window in _freed_by(event)])


def input_changed(
    schedule_id: str, state: State, changed: Sequence[Window], edge: Edge
) -> c.InputChanged:
    windows = union(map(edge.affected_by, changed))
    return c.InputChanged(upstream=schedule_id, name=state.terms.name, windows=windows)


def following(state: State, event: e.Event, edge: Edge) -> c.Order | None:
    """The command by which a dependant follows a backfill that goes downstream."""
    if not (state.backfill and (root := state.backfill.root)):
        return None
    if isinstance(event, e.BackfillStarted | e.BackfillExtended) and event.downstream:
        span, concurrency = edge.affected_by(event.downstream), state.backfill.concurrency
        return c.StartBackfill(range=span, concurrency=concurrency, downstream=True, root=root)
    if isinstance(event, e.BackfillEnded) and event.cancelled:
        return c.CancelBackfill(root=root)
    return None


def _freed_by(event: e.Event) -> list[Window]:
    match event:
        case e.AttemptEnded(incremental=IncrementalBlock(), run=run) if run.entry_window:
            return [ALL_TIME]  # It may have mended any hole, or be the first complete run.
        case e.AttemptEnded(run=run) if run.entry_window:
            return [run.entry_window]
        case e.Excluded() | e.Invalidated():
            return [event.window]
        case e.Paused() | e.Edited() | e.BackfillEnded():
            return [ALL_TIME]
        case _:
            return []
