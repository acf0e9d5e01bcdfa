"""Events in a few words, for the Temporal UI's timeline and for logs."""

from collections.abc import Sequence

from tickbook.core import events as e

_SHOWN = 3


def summarize(events: Sequence[e.Event]) -> str:
    lines = [_in_words(event) for event in events[:_SHOWN]]
    if len(events) > _SHOWN:
        lines.append(f"and {len(events) - _SHOWN} more")
    return "; ".join(lines) or "no new event"


def _in_words(event: e.Event) -> str:
    match event:
        case e.AttemptOpened(run=run):
            return f"opened {run.trigger} run {run.window or run.id}"
        case e.AttemptEnded(run=run):
            return f"{event.outcome.state} {run.window or run.id}"
        case e.AttemptWithdrawn() | e.Gap() | e.Excluded() | e.Skipped() | e.Waiting():
            return f"{event.type} {event.window}"
        case e.HistoryAdded() | e.PauseReclaimed():
            return f"{event.type} {event.cuts.window}"
        case e.Invalidated():
            return f"stale {event.window}"
        case e.Missed():
            return f"missed {len(event.ticks)} tick(s)"
        case e.Late():
            return f"{event.count} tick(s) late, from {event.windows[0]}"
        case e.Edited():
            return f"edited, epoch {event.epoch}"
        case _:
            return event.type
