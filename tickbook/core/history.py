"""The time before a journal's start, which a backfill covers with manual runs."""

from collections.abc import Iterator
from datetime import datetime

from tickbook.core.state import State
from tickbook.core.timing.ticks import ticks_after
from tickbook.core.values import SECOND, Window


def history_end(state: State, span: Window) -> datetime:
    """Where the part of `span` that precedes the journal ends."""
    if state.terms.job.incremental:
        return span.start  # It fetches by its position, so past windows mean nothing to it.
    return max(span.start, min(span.end, state.journal_start or state.cursor))


def cut_into_windows(state: State, start: datetime, end: datetime) -> Iterator[Window]:
    """The windows that the schedule's timing would have made. The outer two may be partial."""
    timing, anchor = state.terms.timing, state.anchor
    if timing is None:
        return
    if anchor and timing.interval_seconds:
        anchor = start + (anchor - start) % (timing.interval_seconds * SECOND)
    ticks = ticks_after(timing, anchor, start)
    while start < end:
        window = Window(start=start, end=min(next(ticks, end), end))
        yield window
        start = window.end
