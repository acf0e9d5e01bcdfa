"""The journal's entries, as events imply them. The read tables and the verifier both follow it."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from tickbook.core import events as e
from tickbook.core.runs import RunState

EntryKind = Literal["tick", "gap", "paused"]
EntryState = Literal[RunState, "SKIPPED", "MISSED", "UNCOVERED", "EXCLUDED"]

_ID_TIME = "%Y%m%dT%H%M%SZ"


class Entry(NamedTuple):
    start: datetime
    end: datetime
    kind: EntryKind
    epoch: int
    state: EntryState
    reason: str | None
    needs_recovery: bool


def entries_of(event: e.Event) -> list[Entry]:
    """The entries that an event appends to the journal."""
    match event:
        case e.AttemptOpened(run=run) if run.trigger == "scheduled" and run.window:
            span = run.window
            return [Entry(span.start, span.end, "tick", run.epoch, "PENDING", None, False)]
        case e.Missed(ticks=ticks):
            return [
                Entry(start, end, "tick", event.epoch, "MISSED", event.reason, True)
                for start, end in zip([event.start, *ticks], ticks, strict=False)
            ]
        case e.Skipped():
            return [_unrun(event, "tick", "SKIPPED")]
        case e.Gap():
            return [_unrun(event, "gap", "UNCOVERED")]
        case e.Excluded():
            return [_unrun(event, "paused", "EXCLUDED")]
        case _:
            return []


def entry_id(schedule_id: str, start: datetime) -> str:
    """Readable, and needs no table. The prefix keeps one schedule's id from fitting another."""
    return f"{schedule_id[-6:]}-{start.astimezone(UTC).strftime(_ID_TIME)}"


def entry_start(schedule_id: str, entry: str) -> datetime | None:
    """The inverse of `entry_id`."""
    prefix, _, start = entry.partition("-")
    try:
        moment = datetime.strptime(start, _ID_TIME).replace(tzinfo=UTC)
    except ValueError:
        return None
    return moment if prefix == schedule_id[-6:] else None


def _unrun(event: e.Unrun, kind: EntryKind, state: EntryState) -> Entry:
    span = event.window
    return Entry(span.start, span.end, kind, event.epoch, state, event.reason, kind != "paused")
